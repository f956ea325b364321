//! Sharing a boot with cloud-init: its parts run after the kubelet's files are written and
//! before the kubelet starts, and neither side ever waits for the other in a circle.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::inspection::{Change, Inspection};
use crate::host::state::{INSTANCE_FOLDER, Record, State};
use crate::host::{Host, files, progress, retry};
use crate::plan::resource::CloudInitStage;

const TIMEOUT: Duration = Duration::from_secs(30 * 60);
pub const RESULT: &str = "/run/cloud-init/result.json";
/// Where cloud-init keeps the user data as it came.
pub const USER_DATA: &str = "/var/lib/cloud/instance/user-data.txt";

/// Whether cloud-init started this process, and so cannot finish until it does.
pub fn is_our_caller(host: &Host) -> bool {
    let groups = host.attribute("/proc/self/cgroup").unwrap_or_default();
    let is_stage = |unit: &str| {
        ["cloud-init", "cloud-config", "cloud-final"]
            .iter()
            .any(|stage| unit.starts_with(stage))
    };
    groups.split(['/', '\n']).any(is_stage)
}

/// Whether cloud-init runs in this boot, and can be waited for.
pub fn is_running(host: &Host) -> bool {
    let has = |name: &str| host.path("/run/cloud-init").join(name).exists();
    (has("enabled") || has("status.json")) && !is_our_caller(host)
}

pub fn has_finished(host: &Host) -> bool {
    host.path(RESULT).exists()
}

/// Waits for the stage in which cloud-init provisions the machine and mounts its disks.
pub async fn provisioned(host: &Host) -> Result<()> {
    let check = async || {
        let status = std::fs::read(host.path("/run/cloud-init/status.json")).unwrap_or_default();
        let status: Value = serde_json::from_slice(&status).unwrap_or_default();
        let is_done = status["v1"]["init"]["finished"].is_number() || has_finished(host);
        Ok((is_done || !is_running(host)).then_some(()))
    };
    wait(CloudInitStage::Provisioned, check).await
}

/// Waits for it to finish, and gives the names of its modules that failed.
pub async fn finished(host: &Host) -> Result<Vec<String>> {
    wait(CloudInitStage::Finished, async || result(host)).await
}

/// The names of its modules that failed, once it has finished.
pub fn result(host: &Host) -> Result<Option<Vec<String>>> {
    let written = files::read(&host.path(RESULT))?;
    let result = written.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    Ok(result.as_ref().map(failed_modules))
}

async fn wait<T>(
    stage: CloudInitStage,
    check: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let (what, limit) = (awaited(stage), humantime::format_duration(TIMEOUT));
    let polling = retry::poll(Duration::from_millis(50), TIMEOUT, check);
    let found = progress::waiting_for(what, polling).await?;
    found.with_context(|| format!("gave up waiting for {what} after {limit}"))
}

fn awaited(stage: CloudInitStage) -> &'static str {
    match stage {
        CloudInitStage::Provisioned => "cloud-init to provision the machine",
        CloudInitStage::Finished => "cloud-init to finish",
    }
}

/// Errors read `('module', Exception(…))`, and the second half may quote a script.
fn failed_modules(result: &Value) -> Vec<String> {
    let errors = result["v1"]["errors"].as_array().into_iter().flatten();
    let module = |error: &Value| {
        Some(
            error
                .as_str()?
                .strip_prefix("('")?
                .split('\'')
                .next()?
                .replace('-', "_"),
        )
    };
    errors
        .map(|error| module(error).unwrap_or_else(|| "a stage".to_owned()))
        .collect()
}

/// cloud-init runs user scripts once and forgets that they failed, so a reboot would hide it.
#[derive(Serialize, Deserialize)]
struct ScriptsFailed {}

impl Record for ScriptsFailed {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "cloud-init-failed";
}

pub(super) fn inspect(found: &mut Inspection, stage: CloudInitStage) -> Result<()> {
    let host = &found.state.host;
    if is_running(host) && !has_finished(host) {
        found
            .changes
            .push(Change::Wait(format!("for {}", awaited(stage))));
    }
    if stage == CloudInitStage::Provisioned || is_our_caller(host) {
        return Ok(());
    }
    let failed = result(host)?.unwrap_or_default().join(", ");
    if !is_running(host) {
        let warning = "the user data has parts for cloud-init, which is not running";
        found.warnings.push(warning.to_owned());
    } else if !failed.is_empty() {
        found.failure = Some(format!(
            "{failed} failed; see /var/log/cloud-init-output.log"
        ));
    } else if found.state.find::<ScriptsFailed>()?.is_some() {
        found.failure = Some(format!(
            "its scripts failed on an earlier boot, and it does not repeat them; once the node \
             is put right, remove {INSTANCE_FOLDER}/{}.json",
            ScriptsFailed::NAME
        ));
    }
    Ok(())
}

/// Once it has finished, this fails if the user data's other parts did.
pub(super) async fn apply(state: &State, stage: CloudInitStage) -> Result<()> {
    let host = &state.host;
    if stage == CloudInitStage::Provisioned {
        provisioned(host).await?;
    } else if !is_running(host) {
        progress::skipped(if is_our_caller(host) {
            "it started this run"
        } else {
            "not running"
        });
    } else if finished(host)
        .await?
        .iter()
        .any(|module| module == "scripts_user")
    {
        state.save(&ScriptsFailed {}).await?;
    }
    let mut found = Inspection::new(state)?;
    inspect(&mut found, stage)?;
    found.warnings.iter().for_each(progress::warn);
    found.failure.map_or(Ok(()), |why| bail!(why))
}
