//! `clear`: takes a node's identity and secrets off a machine that is to become an image.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;

use super::arguments::Root;
use super::print;
use crate::boot::units;
use crate::host::lock::Lock;
use crate::host::state::INSTANCE_FOLDER;
use crate::host::{Host, belongings, files};
use crate::input::BadConfiguration;
use crate::kubelet::gate;
use crate::storage::managed_files;

/// They tie the kubelet to this machine's size, and it will not start with them on another.
const CHECKPOINTS: [&str; 2] = [
    "/var/lib/kubelet/cpu_manager_state",
    "/var/lib/kubelet/memory_manager_state",
];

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
        let found = Remains::find(&host)?;
        if found.files.is_empty() && found.mounts.is_empty() {
            return Ok("There is nothing to clear.\n".to_owned());
        }
        if !self.yes {
            print(&found.describe("Would remove"));
            bail!(BadConfiguration::new(
                "nothing was changed; add --yes to stop the kubelet and remove these"
            ));
        }
        // An image that is only mounted has no services, and this machine's are not its own.
        if host.path("/run/systemd/system").is_dir() {
            units::stop(&host).await?;
            gate::shut_all(&host).await?;
        }
        let _lock = Lock::try_take(&host)?.context("another nodeboot is running")?;
        let found = Remains::find(&host)?;
        managed_files::remove_fstab_lines(&host)?;
        for file in &found.files {
            files::remove(file)?;
        }
        Ok(found.describe("Removed"))
    }
}

struct Remains {
    mounts: Vec<PathBuf>,
    /// The records come last, so that a clearing that was killed can be repeated.
    files: Vec<PathBuf>,
}

impl Remains {
    fn find(host: &Host) -> Result<Self> {
        let mut files = managed_files::guards(host);
        let mut noted = belongings::list(host)?;
        if !noted.is_empty() {
            noted.extend(CHECKPOINTS.map(str::to_owned));
        }
        for path in noted {
            files.extend(generations(&host.path(path)));
        }
        let records = files_in(&host.path(INSTANCE_FOLDER)).into_iter();
        files.extend(
            records.filter(|path| path.file_stem() != Some(managed_files::LEDGER.as_ref())),
        );
        let mounts = managed_files::fstab_targets(host)?;
        Ok(Self { mounts, files })
    }

    fn describe(&self, verb: &str) -> String {
        let mounts = self.mounts.iter();
        let mounts = mounts.map(|path| format!("{verb} the fstab line for {}\n", path.display()));
        let files = self.files.iter();
        let files = files.map(|path| format!("{verb} {}\n", path.display()));
        mounts.chain(files).collect()
    }
}

/// The file if it exists. The kubelet's `NAME-current.pem` is a link to the newest of several
/// `NAME-DATE.pem`, each with a key that may still be valid, so it stands for them all.
fn generations(path: &Path) -> Vec<PathBuf> {
    let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
    let own_name = name(path).unwrap_or_default();
    match (own_name.strip_suffix("current.pem"), path.parent()) {
        (Some(stem), Some(folder)) => (files_in(folder).into_iter())
            .filter(|other| name(other).is_some_and(|name| name.starts_with(stem)))
            .collect(),
        _ => Vec::from_iter(path.symlink_metadata().map(|_| path.to_owned())),
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let walk = walkdir::WalkDir::new(folder).min_depth(1).max_depth(1);
    (walk.sort_by_file_name().into_iter().flatten())
        .filter(|entry| !entry.file_type().is_dir())
        .map(walkdir::DirEntry::into_path)
        .collect()
}
