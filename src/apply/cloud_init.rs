//! Sharing a boot with cloud-init: its parts run after the kubelet's files are written and
//! before the kubelet starts, and neither side ever waits for the other in a circle.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::inspection::{Change, Inspection};
use crate::host::state::{INSTANCE_FOLDER, Record, State};
use crate::host::{Host, files, progress, retry};
use crate::plan::resource::CloudInitStage;
use crate::spec::script::OnFailure;
use crate::storage;

pub const TIMEOUT: Duration = Duration::from_secs(30 * 60);
pub const RESULT: &str = "/run/cloud-init/result.json";
/// A link to its folder for this instance.
pub const INSTANCE: &str = "/var/lib/cloud/instance";
/// In the instance's folder. While it is there, cloud-init runs none of the user data's scripts.
pub const SCRIPTS_SEMAPHORE: &str = "sem/config_scripts_user";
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

/// Whether the image itself gives cloud-init scripts to run or files to write.
pub fn has_work_from_image(host: &Host) -> bool {
    let list = |folder: &str| files::list(&host.path(folder));
    let has_scripts = |name: &&str| !list(&format!("/var/lib/cloud/scripts/{name}")).is_empty();
    let is_work = |line: &[u8]| {
        (["bootcmd:", "runcmd:", "write_files:"].iter()).any(|key| line.starts_with(key.as_bytes()))
    };
    let mut settings = settings_files(host).filter_map(|path| files::read(&path).ok()?);
    ["per-boot", "per-instance", "per-once"]
        .iter()
        .any(has_scripts)
        || settings.any(|text| text.split(|byte| *byte == b'\n').any(is_work))
}

pub(super) fn settings_files(host: &Host) -> impl Iterator<Item = PathBuf> {
    let drop_ins = files::list(&host.path("/etc/cloud/cloud.cfg.d")).into_iter();
    (drop_ins.filter(|path| path.extension().is_some_and(|it| it == "cfg")))
        .chain([host.path("/etc/cloud/cloud.cfg")])
}

/// By stage: its `start`, `finished` and `errors`.
fn stages(host: &Host) -> Value {
    let status = std::fs::read(host.path("/run/cloud-init/status.json")).unwrap_or_default();
    let status: Value = serde_json::from_slice(&status).unwrap_or_default();
    status["v1"].clone()
}

pub(super) fn has_yet_to_provision(host: &Host) -> bool {
    is_running(host) && !has_finished(host) && !stages(host)["init"]["finished"].is_number()
}

/// That stage runs the user's scripts.
pub(super) fn is_in_last_stage(host: &Host) -> bool {
    stages(host)["modules-final"]["start"].is_number() && !has_finished(host)
}

/// In any stage so far.
pub(super) fn has_errors(host: &Host) -> bool {
    let stages = stages(host);
    let mut all = stages.as_object().into_iter().flat_map(|it| it.values());
    all.any(|stage| !stage["errors"][0].is_null())
}

/// Waits for the stage in which cloud-init provisions the machine and mounts its disks.
pub async fn provisioned(host: &Host) -> Result<()> {
    let check = async || Ok((!has_yet_to_provision(host)).then_some(()));
    wait(CloudInitStage::Provisioned, check).await
}

/// The margin is for a filesystem's own tables, and for a partition to boot from.
fn may_grow_root(host: &Host) -> bool {
    let has_room = || {
        let disk = storage::root_disk_size(host)?;
        let found = nix::sys::statvfs::statvfs(&host.path("/")).ok()?;
        let used = found.blocks().saturating_mul(found.fragment_size());
        Some(disk.saturating_sub(used) > used / 20 + (512 << 20))
    };
    has_yet_to_provision(host) && has_room() == Some(true)
}

/// Waits for it to finish, and gives the names of its modules that failed.
pub async fn finished(host: &Host) -> Result<Vec<String>> {
    let stage = CloudInitStage::Finished(OnFailure::Fail);
    wait(stage, async || result(host)).await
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
        CloudInitStage::RootGrown => "cloud-init to grow the root filesystem",
        CloudInitStage::Finished(_) => "cloud-init to finish",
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

/// Whether it has failed on this instance, in this boot or an earlier one.
pub fn has_failed(state: &State) -> bool {
    matches!(result(&state.host), Ok(Some(failed)) if !failed.is_empty())
        || matches!(state.find::<ScriptsFailed>(), Ok(Some(_)))
}

pub(super) fn inspect(found: &mut Inspection, stage: CloudInitStage) -> Result<()> {
    let host = &found.state.host;
    let is_due = match stage {
        CloudInitStage::Provisioned => has_yet_to_provision(host),
        CloudInitStage::RootGrown => may_grow_root(host),
        CloudInitStage::Finished(_) => is_running(host) && !has_finished(host),
    };
    let wait = is_due.then(|| Change::Wait(format!("for {}", awaited(stage))));
    found.changes.extend(wait);
    match stage {
        CloudInitStage::Finished(on_failure) if !is_our_caller(host) => judge(found, on_failure),
        _ => Ok(()),
    }
}

fn judge(found: &mut Inspection, on_failure: OnFailure) -> Result<()> {
    let host = &found.state.host;
    let failed = result(host)?.unwrap_or_default().join(", ");
    let why = if !is_running(host) {
        let warning = "the user data has parts for cloud-init, which is not running";
        found.warnings.push(warning.to_owned());
        return Ok(());
    } else if !failed.is_empty() {
        format!("{failed} failed; see /var/log/cloud-init-output.log")
    } else if found.state.find::<ScriptsFailed>()?.is_some() {
        format!(
            "its scripts failed on an earlier boot, and it does not repeat them; once the node \
             is put right, remove {INSTANCE_FOLDER}/{}.json",
            ScriptsFailed::NAME
        )
    } else {
        return Ok(());
    };
    match on_failure {
        OnFailure::Fail => found.failure = Some(why),
        OnFailure::Continue => found.warnings.push(format!("cloud-init: {why}; going on")),
    }
    Ok(())
}

/// Once it has finished, this fails if the user data's other parts did.
pub(super) async fn apply(state: &State, stage: CloudInitStage) -> Result<()> {
    let host = &state.host;
    match stage {
        CloudInitStage::Provisioned => return provisioned(host).await,
        CloudInitStage::RootGrown if may_grow_root(host) => {
            let check = async || Ok((!may_grow_root(host)).then_some(()));
            return progress::step("root filesystem", wait(stage, check)).await;
        }
        CloudInitStage::RootGrown => return Ok(()),
        CloudInitStage::Finished(_) if is_our_caller(host) => {
            progress::skipped("it started this run");
        }
        CloudInitStage::Finished(_) if !is_running(host) => progress::skipped("not running"),
        CloudInitStage::Finished(_) => {
            if finished(host).await?.iter().any(|it| it == "scripts_user") {
                state.save(&ScriptsFailed {}).await?;
            }
        }
    }
    let mut found = Inspection::new(state)?;
    inspect(&mut found, stage)?;
    found.warnings.iter().for_each(progress::warn);
    found.failure.map_or(Ok(()), |why| bail!(why))
}
