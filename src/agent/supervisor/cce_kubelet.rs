//! A kubelet that CCE installed is CCE's, so a failure neither stops it nor leaves it gated.
//!
//! The failure may be that the configuration cannot be read, or that the disk takes no write. So
//! nothing here needs a Plan or saves a record.

use std::time::Duration;

use anyhow::Result;

use crate::agent::last_good::LastGood;
use crate::agent::sources::{self, NamedFile};
use crate::apply::inventory::Inventory;
use crate::apply::node::registration;
use crate::host::process::Program;
use crate::host::progress::{step, tolerate};
use crate::host::{Host, files, systemd};
use crate::plan::inventory::HostInventory;
use crate::plan::systemd::RUN_UNIT;
use crate::plan::{self, flavor, gate};
use crate::spec::{Cloud, FlavorName, Spec};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It is CCE's, and goes on.
    Spared,
    /// It is nodeboot's to hold back, by its flavor or on request.
    Held,
    /// Nothing says whose it is, and CCE has installed none so far.
    Unknown,
}

/// A configuration, and whether a node may boot from it.
pub type Evidence<'a> = (&'a Spec, bool);

/// `read` is what the run had read by the time that it failed.
pub fn fate(host: &Host, config: &[NamedFile], read: Option<Evidence>) -> Fate {
    let from_files = || {
        let loaded = plan::load(&sources::files(host, config));
        judge((&loaded.spec, loaded.validate().is_ok()))
    };
    let from_last_good = || judge((&LastGood::of_this_machine(host).ok()??.spec, true));
    let from_disk = || {
        let is_installed = gate::CCE_FOLDERS.iter().any(|it| host.path(it).exists());
        is_installed.then_some(Fate::Spared)
    };
    (read.and_then(judge).or_else(from_files))
        .or_else(from_last_good)
        .or_else(from_disk)
        .unwrap_or(Fate::Unknown)
}

/// A bad configuration may have the default flavor only because its own was not understood.
fn judge((spec, is_valid): Evidence) -> Option<Fate> {
    let kubelet = spec.node()?;
    if kubelet.outlasts_failure() {
        return Some(Fate::Spared);
    }
    (is_valid || kubelet.flavor == FlavorName::Cce).then_some(Fate::Held)
}

/// Whether the gate would turn a kubelet away now.
pub fn is_gated(host: &Host) -> bool {
    systemd::is_enabled(host, RUN_UNIT) && !host.path(gate::KEY).exists()
}

/// Lets CCE's kubelet run, now or once it is installed. Says whether it may have started. `cloud`
/// is `None` where the failure is that the cloud is not known.
pub async fn release(host: &Host, cloud: Option<Cloud>, fate: Fate) -> bool {
    match fate {
        Fate::Spared => {
            let started = tolerate(step("release kubelet", start(host)).await);
            // systemd may have taken a job that it gave no answer for.
            started.unwrap_or_else(|| host.path(gate::KEY).exists())
        }
        Fate::Unknown if cloud.is_none_or(|it| it == Cloud::Cce) && is_gated(host) => {
            tolerate(exempt(host).await);
            false
        }
        Fate::Unknown | Fate::Held => false,
    }
}

/// For a run that cannot go on, and has changed nothing but the gate.
pub async fn release_if_gated(host: &Host, cloud: Option<Cloud>, config: &[NamedFile]) {
    if cloud.is_none_or(|it| it == Cloud::Cce) && is_gated(host) {
        release(host, cloud, fate(host, config, None)).await;
    }
}

fn unit() -> &'static str {
    flavor::named(FlavorName::Cce).unit().name()
}

/// One that is neither enabled nor has a credential is left for the installer to start.
async fn start(host: &Host) -> Result<bool> {
    files::write(&host.path(gate::KEY), b"", files::PUBLIC)?;
    let has_run =
        registration::last_kubelet(host).is_some_and(|it| host.path(it.kubeconfig).is_file());
    let is_due = Inventory::as_it_is(host).has_unit(unit())
        && (has_run || systemd::is_enabled(host, unit()));
    if is_due {
        ask_systemd(host, &["start", "--no-block", unit()]).await?;
    }
    Ok(is_due)
}

async fn exempt(host: &Host) -> Result<()> {
    let (path, text) = gate::exemption_for_cce(unit());
    files::write(&host.path(path), text.as_bytes(), files::PUBLIC)?;
    if Inventory::as_it_is(host).has_unit(unit()) {
        ask_systemd(host, &["daemon-reload"]).await?;
    }
    Ok(())
}

/// Gives up soon, since the failed run still holds the lock that `watch` needs for a termination.
async fn ask_systemd(host: &Host, words: &[&str]) -> Result<String> {
    let program = Program::new("systemctl").args(words);
    host.run(program.timeout(Duration::from_secs(10))).await
}
