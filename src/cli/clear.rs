//! `clear`: takes a node's identity and secrets off a machine that is to become an image.

use anyhow::{Context, Result, bail};
use clap::Args;

use super::arguments::Root;
use super::print;
use crate::agent::units;
use crate::apply::clear::{self, Clearing};
use crate::apply::inspection::FileAction;
use crate::host::lock::{self, Lock};
use crate::host::{Host, systemd};
use crate::input::BadConfiguration;

#[derive(Args)]
pub struct Clear {
    /// Stop the kubelet and remove the files; without this they are only listed
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    root: Root,
}

impl Clear {
    pub async fn execute(self) -> Result<String> {
        let host = self.root.host();
        let listed = describe(
            &host,
            &clear::inspect(&host).await?,
            "Would remove",
            "Would restore",
        );
        if listed.is_empty() {
            return Ok("There is nothing to clear.\n".to_owned());
        }
        if !self.yes {
            print(&listed);
            bail!(BadConfiguration::new(
                "nothing was changed; add --yes to stop the kubelet and remove these"
            ));
        }
        // An image that is only mounted has no services, and this machine's are not its own.
        let has_services = systemd::is_running(&host);
        let take_lock = || Lock::named(&host, lock::MACHINE)?.try_take();
        let mut lock = take_lock()?;
        let is_by_unit = lock.is_none() && units::holds_lock(&host);
        if has_services && (lock.is_some() || is_by_unit) {
            units::stop_all(&host).await?;
            lock = lock.map_or_else(take_lock, |lock| Ok(Some(lock)))?;
        }
        let _lock = lock.context("another nodeboot is running; nothing was changed")?;
        Ok(describe(
            &host,
            &clear::apply(&host).await?,
            "Removed",
            "Restored",
        ))
    }
}

fn describe(host: &Host, clearing: &Clearing, removed: &str, restored: &str) -> String {
    let mounts = (clearing.mounts.iter())
        .map(|path| format!("{removed} the fstab line for {}\n", path.display()));
    let files = clearing.found.files().filter_map(|file| match file.action {
        FileAction::Remove => Some((removed, host.path(&file.path))),
        FileAction::Restore => Some((restored, host.path(&file.path))),
        _ => None,
    });
    let files = files.chain(clearing.records.iter().map(|path| (removed, path.clone())));
    mounts
        .chain(files.map(|(verb, path)| format!("{verb} {}\n", path.display())))
        .collect()
}
