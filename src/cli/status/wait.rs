//! `status --wait`: waiting for a boot to end, and judging it.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::Instant;

use crate::agent::recorder::REFRESH;
use crate::agent::report::{BOOT, Report, RunResult};
use crate::apply::cloud_init;
use crate::host::process::caller;
use crate::host::progress::Outcome;
use crate::host::{Host, retry};

/// systemd starts a run that was killed again after a second.
const RESTART: Duration = Duration::from_secs(5);
/// Beyond any boot, and far from where adding it to an instant would overflow.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

/// Returns when the boot has ended, or `timeout` has passed.
pub async fn for_boot(host: &Host, timeout: Duration) -> Result<()> {
    let (began, mut last_alive) = (Instant::now(), Instant::now());
    let has_ended = async || {
        let Some(report) = Report::read(host, BOOT)? else {
            return Ok(None);
        };
        let is_over = match report.result {
            RunResult::Running => {
                let why =
                    "the boot is waiting for what started this command, so it cannot be waited for";
                ensure!(!awaits_us(host, &report), why);
                last_alive = Instant::now();
                false
            }
            RunResult::Interrupted => last_alive.elapsed() >= RESTART,
            // A run that has just begun has not yet replaced the report of the one before.
            _ => began.elapsed() >= REFRESH * 3,
        };
        Ok(is_over.then_some(()))
    };
    retry::poll(REFRESH / 2, timeout.min(LONGEST), has_ended).await?;
    let limit = humantime::format_duration(timeout);
    ensure!(
        Report::read(host, BOOT)?.is_some(),
        "no boot has begun within {limit}"
    );
    Ok(())
}

/// Whether the step under way is the script, or the part for cloud-init, that started us.
fn awaits_us(host: &Host, report: &Report) -> bool {
    let mut running = (report.steps.iter()).filter(|step| step.outcome == Outcome::Running);
    let stage = host.variables.get(caller::STAGE_VARIABLE);
    if stage.is_none() && caller::is_beneath_run(host) {
        return true;
    }
    running.any(|step| match step.name.split_once(' ') {
        Some((first, _)) => stage.as_deref() == Some(first),
        None => step.name == "cloud-init" && cloud_init::is_our_caller(host),
    })
}

pub fn verdict(report: &Report, timeout: Duration) -> Result<()> {
    match report.result {
        RunResult::InService | RunResult::Parked | RunResult::Prepared => Ok(()),
        RunResult::Running => {
            let limit = humantime::format_duration(timeout);
            bail!("the boot has not ended within {limit}")
        }
        RunResult::Rebooting => bail!("the boot goes on after a reboot"),
        RunResult::Interrupted => bail!("the boot was interrupted"),
        _ => bail!("the boot failed"),
    }
}
