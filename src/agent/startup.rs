//! The machine's start as systemd saw it: what came before a run, and what went on beside it.
//!
//! It is asked for only when somebody looks, so a boot pays nothing for it.

use std::time::Duration;

use serde::Serialize;

use super::report::{Report, RunResult};
use crate::host::Host;
use crate::host::systemd::systemctl_within;

pub const SYSTEMD: &str = "systemd";
const OF_MANAGER: &str =
    "--property=InitRDTimestampMonotonic,UserspaceTimestampMonotonic,FinishTimestampMonotonic";
const OF_UNIT: &str = "--property=Id,InactiveExitTimestampMonotonic,\
                       ActiveEnterTimestampMonotonic,InactiveEnterTimestampMonotonic";
const TIMEOUT: Duration = Duration::from_secs(30);
/// For all the units. Past it, only those that are known by name are shown.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(2);
/// Of the whole boot. Any other unit is shown only if it took this much.
const NOTABLE_SHARE: f64 = 0.05;
const MOST_OTHERS: usize = 6;

/// What a boot may wait for, which is shown however quick it was.
const KNOWN: [(&str, &str); 8] = [
    ("cloud-init-local.service", "cloud-init's local stage"),
    ("systemd-networkd-wait-online.service", "the network"),
    ("NetworkManager-wait-online.service", "the network"),
    ("cloud-init.service", NETWORK_STAGE),
    ("cloud-init-network.service", NETWORK_STAGE),
    ("cloud-config.service", "cloud-init's config stage"),
    ("cloud-final.service", "cloud-init's last stage"),
    ("containerd.service", "the container runtime"),
];
pub const NETWORK_STAGE: &str = "cloud-init's network stage";

/// Times count from the kernel's start.
#[derive(Debug, PartialEq, Serialize)]
pub struct Interval {
    pub name: String,
    pub start_ms: f64,
    pub duration_ms: f64,
    pub detail: &'static str,
}

/// Empty if systemd cannot say, or if the run began after the machine had finished starting.
pub async fn around(host: &Host, run: &Report) -> Vec<Interval> {
    let show = async |properties: &str, units: &[&str], limit| {
        let words = [&["show", properties], units].concat();
        systemctl_within(host, &words, limit).await.ok()
    };
    let found = async {
        let began = (run.uptime_ms).filter(|_| host.path("/run/systemd/system").is_dir())?;
        let mut intervals = before_units(&show(OF_MANAGER, &[], TIMEOUT).await?, began)?;
        // Asking about every unit keeps systemd busy, which a boot that is under way would feel.
        let mut units = None;
        if run.result != RunResult::Running {
            units = show(OF_UNIT, &["*.service", "*.mount"], SURVEY_TIMEOUT).await;
        }
        if units.is_none() {
            units = show(OF_UNIT, &KNOWN.map(|it| it.0), TIMEOUT).await;
        }
        intervals.extend(of_units(
            &units.unwrap_or_default(),
            began + run.duration_ms,
        ));
        Some(intervals)
    };
    found.await.unwrap_or_default()
}

/// In milliseconds. systemd gives 0 for what has not happened.
fn moment(properties: &str, event: &str) -> Option<f64> {
    let key = format!("{event}TimestampMonotonic=");
    let micros = properties
        .lines()
        .find_map(|line| line.strip_prefix(&key))?;
    Some(micros.parse::<u64>().ok().filter(|it| *it > 0)? as f64 / 1000.0)
}

fn between(name: &str, start_ms: f64, end_ms: f64, detail: &'static str) -> Interval {
    Interval {
        name: name.to_owned(),
        start_ms,
        duration_ms: (end_ms - start_ms).max(0.0),
        detail,
    }
}

fn before_units(manager: &str, run_began: f64) -> Option<Vec<Interval>> {
    if moment(manager, "Finish").is_some_and(|finished| finished < run_began) {
        return None;
    }
    let (initrd, systemd) = (moment(manager, "InitRD"), moment(manager, "Userspace")?);
    let mut intervals = vec![between("kernel", 0.0, initrd.unwrap_or(systemd), "")];
    intervals.extend(initrd.map(|start| between("initrd", start, systemd, "")));
    intervals.push(between(
        SYSTEMD,
        systemd,
        run_began,
        "until nodeboot started",
    ));
    Some(intervals)
}

/// The time that each took to start, as far as that lies before the run's end.
fn of_units(shown: &str, run_ended: f64) -> Vec<Interval> {
    let interval = |unit: &str| {
        let name = unit.lines().find_map(|line| line.strip_prefix("Id="))?;
        let start = moment(unit, "InactiveExit").filter(|it| *it < run_ended)?;
        let ends = ["ActiveEnter", "InactiveEnter"].map(|event| moment(unit, event));
        let end = (ends.into_iter().flatten().filter(|it| *it >= start)).fold(run_ended, f64::min);
        let known = KNOWN.iter().find(|it| it.0 == name);
        // Those only wait for the run, whose own rows say more.
        let is_own = name.starts_with("nodeboot") || name.starts_with("nodeadm-");
        (!is_own).then(|| between(name, start, end, known.map_or("", |it| it.1)))
    };
    let all = shown.split("\n\n").filter_map(interval);
    let (mut intervals, mut others): (Vec<_>, Vec<_>) = all.partition(|it| !it.detail.is_empty());
    others.retain(|it| it.duration_ms >= run_ended * NOTABLE_SHARE);
    others.sort_by(|one, other| other.duration_ms.total_cmp(&one.duration_ms));
    intervals.extend(others.into_iter().take(MOST_OTHERS));
    intervals.sort_by(|one, other| one.start_ms.total_cmp(&other.start_ms));
    intervals
}
