//! What the EKS image has done by the time that nodeadm would start the kubelet. nodeboot gets
//! there sooner, and so has to wait for it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};

use super::cloud_init;
use super::inspection::{Change, Inspection};
use crate::host::state::State;
use crate::host::systemd::{self, systemctl};
use crate::host::{Host, files, progress, retry};
use crate::plan::flavor::eks::{MARKER, NODEADM_CONFIG_UNIT, NODEADM_RUN_UNIT};
use crate::plan::resource::EksImageWait;
use crate::plan::systemd::RUN_UNIT;

/// Left by the stand-in for `nodeadm-run.service`, once all that comes before it has ended.
pub const RUN_UNIT_REACHED: &str = "/run/nodeboot/nodeadm-run-reached";

/// Under nodeadm the kubelet follows each of these, and so all that they follow.
pub const LEADERS: [&str; 7] = [
    NODEADM_RUN_UNIT,
    NODEADM_CONFIG_UNIT,
    "cloud-init-local.service",
    "cloud-init.service",
    "cloud-init-network.service",
    "cloud-config.service",
    "cloud-final.service",
];

/// The image orders these before nothing of nodeadm's, and counts on cloud-init being slower.
pub const UNORDERED: [&str; 2] = ["nvidia-kmod-load.service", "cni-cache-reset.service"];

const VERDICTS: &str = "/etc/eks/nodeadm/udev-net-manager";
/// The image's udev rule starts its helper for an interface with one of these.
const DRIVERS: [&str; 3] = ["ena", "vif", "ixgbevf"];
/// The helper needs only metadata, which has answered nodeboot by now.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const PAUSE_FOR_STAND_IN: Duration = Duration::from_millis(500);

pub(super) async fn inspect(found: &mut Inspection, wait: EksImageWait) -> Result<()> {
    let awaited = Awaited::of(&found.state, wait).await?;
    if let Some(what) = awaited.outstanding().await? {
        found.changes.push(Change::Wait(format!("for {what}")));
    }
    Ok(())
}

pub(super) async fn apply(state: &State, wait: EksImageWait) -> Result<()> {
    let awaited = Awaited::of(state, wait).await?;
    let (timeout, began) = (awaited.timeout(), tokio::time::Instant::now());
    let mut last = String::new();
    let check = async || {
        let Some(what) = awaited.outstanding().await? else {
            return Ok(Some(()));
        };
        progress::waiting(&what);
        last = what;
        awaited.pause(began.elapsed()).await.map(|()| None)
    };
    if retry::poll(Duration::ZERO, timeout, check).await?.is_none() {
        let limit = humantime::format_duration(timeout);
        let why = format!("gave up waiting for {last} after {limit}");
        if !awaited.may_be_left().await? {
            bail!(why);
        }
        progress::warn(format!("{why}; going on"));
    }
    awaited.conclude().await
}

enum Awaited<'a> {
    Nothing,
    Units(&'a Host, Order),
    Interfaces(&'a State),
}

impl<'a> Awaited<'a> {
    async fn of(state: &'a State, wait: EksImageWait) -> Result<Self> {
        let host = &state.host;
        Ok(match wait {
            // Some of them may follow the stage of cloud-init that is waiting for this run.
            EksImageWait::Units if cloud_init::is_our_caller(host) => Self::Nothing,
            EksImageWait::Units => Self::Units(host, Order::ask(host).await?),
            EksImageWait::Interfaces if host.path(MARKER).exists() => Self::Nothing,
            EksImageWait::Interfaces => Self::Interfaces(state),
        })
    }

    fn timeout(&self) -> Duration {
        match self {
            Self::Interfaces(_) => HELPER_TIMEOUT,
            _ => cloud_init::TIMEOUT,
        }
    }

    async fn outstanding(&self) -> Result<Option<String>> {
        let (words, names) = match self {
            Self::Nothing => return Ok(None),
            Self::Units(host, order) => ("", order.pending(host).await?),
            Self::Interfaces(state) => ("udev-net-manager to judge ", unjudged(state).await?),
        };
        Ok((!names.is_empty()).then(|| format!("{words}{}", names.join(", "))))
    }

    /// Each look may start a program, so a long wait looks less often. Nor can the wait end before
    /// the stand-in is reached, unless that fails, and a file tells of that for nothing.
    async fn pause(&self, waited: Duration) -> Result<()> {
        let pause = (waited / 10).clamp(SHORTEST_PAUSE, Duration::from_secs(1));
        match self {
            Self::Units(host, order) if order.has_stand_in() && !is_reached(host) => {
                let check = async || Ok(is_reached(host).then_some(()));
                retry::poll(SHORTEST_PAUSE, pause.max(PAUSE_FOR_STAND_IN), check).await?;
            }
            _ => tokio::time::sleep(pause).await,
        }
        Ok(())
    }

    /// A helper that is not even trying has been turned off. And one that cannot reach metadata
    /// on a later boot has judged the primary interface before.
    async fn may_be_left(&self) -> Result<bool> {
        let Self::Interfaces(state) = self else {
            return Ok(false);
        };
        let jobs = systemd::units_with_jobs(&state.host).await?;
        let is_trying = |name: &String| {
            let started = format!("/run/systemd/units/invocation:{}", helper_of(name));
            jobs.contains(&helper_of(name)) || state.host.path(started).is_symlink()
        };
        Ok(!unjudged(state).await?.iter().any(is_trying)
            || super::node::registration::has_joined(state))
    }

    /// Under nodeadm, a failure that `nodeadm-run.service` depends on keeps the kubelet down.
    async fn conclude(&self) -> Result<()> {
        let Self::Units(host, order) = self else {
            return Ok(());
        };
        for unit in order.required.iter().filter(|_| !is_reached(host)) {
            if systemd::active_state(host, unit).await? == "failed" {
                bail!("{unit} failed, and the kubelet depends on it; see `journalctl -u {unit}`");
            }
        }
        Ok(())
    }
}

/// The units that the kubelet follows, and those among them that must succeed.
#[derive(Default)]
struct Order {
    earlier: BTreeSet<String>,
    required: BTreeSet<String>,
}

impl Order {
    async fn ask(host: &Host) -> Result<Self> {
        let words = [&["show", "--property=Id,After,Requires"], &LEADERS[..]].concat();
        Ok(Self::read(&systemctl(host, &words).await?))
    }

    fn read(shown: &str) -> Self {
        let mut order = Self::default();
        order.earlier.extend(UNORDERED.map(str::to_owned));
        for unit in shown.split("\n\n") {
            let value = |key| unit.lines().find_map(|line| line.strip_prefix(key));
            let units = |key| {
                let all = value(key).unwrap_or_default().split_whitespace();
                all.filter(|unit| is_awaited(unit)).map(str::to_owned)
            };
            order.earlier.extend(units("After="));
            let id = value("Id=").unwrap_or_default();
            if id.starts_with("nodeadm-") {
                order.required.extend(units("Requires="));
            }
            // Only the stand-in follows nodeboot. The original would wait for the kubelet.
            if id == NODEADM_RUN_UNIT && value("After=").is_some_and(|all| all.contains(RUN_UNIT)) {
                order.earlier.insert(id.to_owned());
                order.required.insert(id.to_owned());
            }
        }
        order
    }

    fn has_stand_in(&self) -> bool {
        self.earlier.contains(NODEADM_RUN_UNIT)
    }

    async fn pending(&self, host: &Host) -> Result<Vec<String>> {
        let mut jobs = systemd::units_with_jobs(host).await?;
        jobs.retain(|unit| self.earlier.contains(unit));
        // It goes last, so naming it beside the others would say nothing.
        if jobs.len() > 1 || is_reached(host) {
            jobs.retain(|unit| unit != NODEADM_RUN_UNIT);
        }
        Ok(jobs)
    }
}

/// Whether a unit that one of the leaders follows is waited for. Targets are left out: they come
/// after cloud-init's earlier stages, and wait for no more.
pub fn is_awaited(unit: &str) -> bool {
    let is_own = ["cloud-init", "nodeboot"]
        .iter()
        .any(|it| unit.starts_with(it));
    (unit.ends_with(".service") || unit.ends_with(".mount")) && !is_own && !LEADERS.contains(&unit)
}

fn is_reached(host: &Host) -> bool {
    host.path(RUN_UNIT_REACHED).exists()
}

fn helper_of(interface: &str) -> String {
    format!("udev-net-manager@{interface}.service")
}

/// The interfaces that the helper would give to the network plugin, for good, were it to find
/// nodeadm's marker. They are listed afresh each time, since udev renames them.
async fn unjudged(state: &State) -> Result<Vec<String>> {
    let host = &state.host;
    let verdicts = host.path(VERDICTS).join(&state.instance);
    let (mut due, mut doubtful) = (Vec::new(), Vec::new());
    for path in files::list(&host.kernel_path("/sys/class/net")) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match path.join("device/driver").read_link() {
            Ok(_) if verdicts.join(&*name).exists() => {}
            Ok(driver) if DRIVERS.iter().any(|it| driver.ends_with(it)) => due.push(name.into()),
            Ok(_) => doubtful.push(name.into_owned()),
            Err(_) => {}
        }
    }
    if !doubtful.is_empty() {
        let jobs = systemd::units_with_jobs(host).await?;
        due.extend(
            doubtful
                .into_iter()
                .filter(|it| jobs.contains(&helper_of(it))),
        );
    }
    Ok(due)
}
