//! What would shorten a boot that one thing has held up.

use crate::agent::report::{Report, RunResult};
use crate::agent::startup::{Interval, NETWORK_STAGE, SYSTEMD};
use crate::apply::shell_parts;
use crate::cli::waterfall::duration;
use crate::host::progress::Step;

/// Anything that is less than either is not worth a user's time.
const LEAST_SHARE: f64 = 0.25;
const LEAST_MS: f64 = 2000.0;
/// Of the uptime that a run notes as it begins.
const CLOCK_STEP_MS: f64 = 10.0;

pub fn of(run: &Report, startup: &[Interval]) -> Option<String> {
    if matches!(run.result, RunResult::Failed | RunResult::Interrupted) {
        return None;
    }
    let began = run
        .uptime_ms
        .filter(|_| !startup.is_empty())
        .unwrap_or_default();
    let units = startup.iter().skip_while(|it| it.name != SYSTEMD).skip(1);
    let earlier = units.filter(|it| it.start_ms + it.duration_ms <= began + CLOCK_STEP_MS);
    let earlier = earlier.filter_map(|it| Some((&it.name, it.duration_ms, for_earlier_unit(it)?)));
    let own = (run.steps.iter()).filter_map(|it| Some((&it.name, it.duration_ms, for_step(it)?)));
    let (name, ms, cure) = earlier
        .chain(own)
        .max_by(|one, other| one.1.total_cmp(&other.1))?;
    let total = began + run.duration_ms;
    (ms >= LEAST_MS.max(total * LEAST_SHARE)).then(|| {
        format!(
            "{name} took {} of {}. {cure}",
            duration(ms),
            duration(total)
        )
    })
}

fn for_earlier_unit(unit: &Interval) -> Option<&'static str> {
    // A machine cannot do without its mounts, systemd's own services, or those known by name.
    let is_extra = unit.detail.is_empty()
        && unit.name.ends_with(".service")
        && !unit.name.starts_with("systemd-");
    if unit.detail == NETWORK_STAGE {
        return Some(
            "nodeboot started only after it. Enable nodeboot.service in the image, and leave \
             Before=sysinit.target out of that unit if it has it.",
        );
    }
    is_extra.then_some(
        "It ended before nodeboot started. If `systemd-analyze critical-chain nodeboot.service` \
         names it and a node does not need it, mask it in the image.",
    )
}

fn for_step(step: &Step) -> Option<&'static str> {
    let first_word = step.name.split(' ').next().unwrap_or_default();
    Some(match (step.name.as_str(), first_word) {
        ("cloud-init", _) if step.detail.starts_with(shell_parts::AWAITED) => {
            "Its row says what keeps nodeboot from running the scripts early."
        }
        ("cloud-init", _) => {
            "The kubelet waits for all of it while it has parts to run. If those are plain \
             scripts, set early-scripts = true under [cloud-init]; if it is set, `nodeboot check` \
             says what hinders it. Or declare what they do in [system], [[files]] and [[units]]."
        }
        ("image's units", _) => {
            "The kubelet waits for the units that come before nodeadm's. Do their work when the \
             image is built, or drop that ordering."
        }
        ("early units", _) => "Take before-kubelet off each unit that the kubelet can do without.",
        ("root filesystem", _) => {
            "The kubelet waits for it to be grown. Build the image at the root disk's size."
        }
        ("node ready", _) => {
            "A Node is Ready only once its network plugin runs. List that plugin's images first \
             in [images], or build them into the machine's image."
        }
        ("images", _) => "Use a closer mirror, a shorter list, or a warm pool to pull them in.",
        (_, "pre-bootstrap" | "pre-kubelet") => {
            "The kubelet waits for this script. Do its work when the image is built, or in a \
             unit of [[units]] if pods do not depend on it."
        }
        (_, "post-bootstrap" | "post-ready") => {
            "The launch hook waits for this script. A unit of [[units]] would not be waited for."
        }
        _ => return None,
    })
}
