//! Sharing a boot with cloud-init: its parts run after the kubelet's files are written and
//! before the kubelet starts, and neither side ever waits for the other in a circle.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::host::lock::Lock;
use crate::host::state::{INSTANCE_FOLDER, Record, State};
use crate::host::{Host, files, progress};

const TIMEOUT: Duration = Duration::from_secs(30 * 60);
const RESULT: &str = "/run/cloud-init/result.json";

/// While this is held, nodeboot-files.service keeps cloud-init's scripts waiting.
#[derive(Default)]
pub struct PartsHold(RefCell<Option<Lock>>);

impl PartsHold {
    pub fn take(host: &Host) -> Result<Self> {
        Ok(Self(RefCell::new(Lock::try_take_named(
            host,
            "files.lock",
        )?)))
    }

    pub fn release(&self) {
        self.0.take();
    }
}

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
pub fn is_at_work(host: &Host) -> bool {
    let has = |name: &str| host.path("/run/cloud-init").join(name).exists();
    (has("enabled") || has("status.json")) && !is_our_caller(host)
}

/// Waits for the stage in which cloud-init provisions the machine and mounts its disks.
pub async fn provisioned(host: &Host) -> Result<()> {
    let is_done = || {
        let status = std::fs::read(host.path("/run/cloud-init/status.json")).unwrap_or_default();
        let status: Value = serde_json::from_slice(&status).unwrap_or_default();
        status["v1"]["init"]["finished"].is_number() || host.path(RESULT).exists()
    };
    let polling = async {
        while is_at_work(host) && !is_done() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let what = "cloud-init to provision the machine";
    let waited = progress::waiting_for(what, tokio::time::timeout(TIMEOUT, polling)).await;
    waited.map_err(|_| {
        anyhow!(
            "gave up on {what} after {}",
            humantime::format_duration(TIMEOUT)
        )
    })
}

/// Waits for cloud-init to finish, and gives the names of its modules that failed.
pub async fn finished(host: &Host) -> Result<Vec<String>> {
    let polling = async {
        loop {
            let written = files::read(&host.path(RESULT))?;
            if let Some(result) = written.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
                return Ok(failed_modules(&result));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let waited = progress::waiting_for(
        "cloud-init to finish",
        tokio::time::timeout(TIMEOUT, polling),
    );
    waited.await.map_err(|_| {
        anyhow!(
            "it did not finish within {}",
            humantime::format_duration(TIMEOUT)
        )
    })?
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

/// Lets the user data's other parts run, and fails if they do.
pub async fn await_parts(host: &Host, state: &State, hold: &PartsHold) -> Result<()> {
    hold.release();
    if is_our_caller(host) {
        progress::skipped("it started this run");
        return Ok(());
    }
    if !is_at_work(host) {
        progress::warn("the user data has parts for cloud-init, which is not running");
        progress::skipped("not running");
        return Ok(());
    }
    let failed = finished(host).await?;
    if failed.iter().any(|module| module == "scripts_user") {
        state.save(&ScriptsFailed {})?;
    }
    if !failed.is_empty() {
        bail!(
            "{} failed; see /var/log/cloud-init-output.log",
            failed.join(", ")
        );
    }
    if state.find::<ScriptsFailed>()?.is_some() {
        bail!(
            "its scripts failed on an earlier boot, and it does not repeat them; once the node \
             is put right, remove {INSTANCE_FOLDER}/{}.json",
            ScriptsFailed::NAME
        );
    }
    Ok(())
}
