//! The user data's shell parts, run by nodeboot in cloud-init's place.
//!
//! They are run from the files that cloud-init's network stage makes of them, so they have the
//! text and the order that it would give them. Its semaphore for those files says whose they are.

mod hindrance;
mod semaphore;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::inspection::{Change, Inspection};
use super::{Executor, cloud_init, script};
use crate::host::state::State;
use crate::host::{files, progress};
use crate::plan::resource::{CloudInitStage, ShellParts};
use crate::spec::script::{OnFailure, When};
use crate::spec::{Hidden, Script, Span, Stage};

/// How the row of cloud-init begins if the parts were to run early.
pub const AWAITED: &str = "awaited all the same";
/// For each part. It is what cloud-init gets for them all.
const TIMEOUT: Span = Span::seconds(30 * 60);

/// Whose the parts are, or would be once nodeboot had asked for them.
enum Owner {
    /// With cloud-init's folder for the instance.
    Nodeboot(PathBuf),
    /// With the reason.
    CloudInit(String),
}

impl Owner {
    /// Known only once cloud-init has provisioned the machine.
    fn of(state: &State) -> Self {
        let host = &state.host;
        if let Some(folder) = semaphore::held_in(state) {
            return Self::Nodeboot(folder);
        }
        let folder = host.path(cloud_init::INSTANCE);
        let why = match Part::all_in(&folder, OnFailure::Fail) {
            _ if semaphore::is_set(&folder) => Some("it came to them first".to_owned()),
            Ok(parts) if parts.is_empty() => Some("it has saved none".to_owned()),
            Ok(_) => hindrance::of(host),
            Err(error) => Some(format!("{error:#}")),
        };
        why.map_or(Self::Nodeboot(folder), Self::CloudInit)
    }
}

pub(super) fn inspect(
    executor: &Executor,
    found: &mut Inspection,
    parts: ShellParts,
) -> Result<()> {
    let (state, host) = (&executor.state, &executor.state.host);
    let folder = match parts {
        ShellParts::Take => return cloud_init::inspect(found, CloudInitStage::Provisioned),
        ShellParts::Settle(_) if cloud_init::has_yet_to_provision(host) => {
            let words = "run the user data's shell parts".to_owned();
            found.changes.push(Change::Command(words));
            None
        }
        ShellParts::Settle(on_failure) => match Owner::of(state) {
            // `Run` lists those that have been taken already.
            Owner::Nodeboot(folder) if cloud_init::is_running(host) => {
                semaphore::held_in(state).is_none().then_some(folder)
            }
            _ => return cloud_init::inspect(found, CloudInitStage::Finished(on_failure)),
        },
        ShellParts::Run(_) => semaphore::held_in(state),
    };
    for part in folder.map_or(Ok(Vec::new()), |it| Part::all_in(&it, OnFailure::Fail))? {
        if !part.mark.exists() && script::inspect(executor, found, &part.script)?.is_none() {
            found
                .changes
                .push(Change::Command(format!("run {}", part.script.name)));
        }
    }
    Ok(())
}

pub(super) async fn apply(executor: &Executor, parts: ShellParts) -> Result<()> {
    match parts {
        ShellParts::Take => take(&executor.state).await,
        ShellParts::Settle(on_failure) => settle(&executor.state, on_failure).await,
        ShellParts::Run(on_failure) => run(executor, on_failure).await,
    }
}

async fn take(state: &State) -> Result<()> {
    cloud_init::provisioned(&state.host).await?;
    if cloud_init::is_running(&state.host)
        && let Owner::Nodeboot(folder) = Owner::of(state)
    {
        semaphore::set(state, &folder).await?;
        progress::note("nodeboot runs the shell parts");
    }
    Ok(())
}

async fn settle(state: &State, on_failure: OnFailure) -> Result<()> {
    let host = &state.host;
    // cloud-init looks and then writes, so in its last stage it may yet overwrite the semaphore.
    let may_change = cloud_init::is_in_last_stage(host);
    let why = match Owner::of(state) {
        _ if !cloud_init::is_running(host) => None,
        Owner::Nodeboot(_) if !may_change && semaphore::held_in(state).is_some() => return Ok(()),
        Owner::Nodeboot(_) => Some("its last stage had begun".to_owned()),
        Owner::CloudInit(why) => Some(why),
    };
    progress::step("cloud-init", async {
        cloud_init::apply(state, CloudInitStage::Finished(on_failure)).await?;
        if let Some(why) = why {
            progress::note(format!("{AWAITED}, because {why}"));
        }
        Ok(())
    })
    .await
}

async fn run(executor: &Executor, on_failure: OnFailure) -> Result<()> {
    let Some(folder) = semaphore::held_in(&executor.state) else {
        return Ok(());
    };
    // It must have ended, one way or the other, before its mark is looked for.
    script::end_orphan(executor)?;
    for part in Part::all_in(&folder, on_failure)? {
        if part.mark.exists() {
            script::count_as_done(executor, &part.script).await?;
        }
        let executor = (executor.clone())
            .with("NODEBOOT_PART", &part.path.to_string_lossy())
            .with("NODEBOOT_MARK", &part.mark.to_string_lossy());
        let script = &part.script;
        match progress::step(&script.title(), script::apply(&executor, script)).await {
            Err(error) if on_failure == OnFailure::Continue => {
                progress::warn(format!("{error:#}; going on"));
                // cloud-init would not try it again on a later boot, when the node is in service.
                script::count_as_done(&executor, script).await?;
            }
            other => other?,
        }
    }
    Ok(())
}

struct Part {
    path: PathBuf,
    /// Left when it succeeds.
    mark: PathBuf,
    script: Script,
}

impl Part {
    /// A part outlives a nodeboot that is killed, so the shell that starts it notes its success.
    /// An empty one is what a power cut leaves, since cloud-init does not sync them.
    const LAUNCHER: &str = r#"#!/bin/sh
set -- "$NODEBOOT_PART" "$NODEBOOT_MARK"
unset NODEBOOT_PART NODEBOOT_MARK
test -s "$1" && "$1" || exit
touch "$2" || true
"#;

    /// What cloud-init would run: the executable files of one folder, in order of name.
    fn all_in(folder: &Path, on_failure: OnFailure) -> Result<Vec<Self>> {
        let is_program = |path: &PathBuf| {
            (path.metadata()).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        let part = |path: PathBuf| {
            let name = path.file_name().unwrap_or_default().display().to_string();
            let script = Script {
                name: (format!("user-data/{name}").parse().ok())
                    .context("the name of one is too long")?,
                stage: Stage::PreKubelet,
                run: Hidden::new(Self::LAUNCHER),
                when: When::Once,
                timeout: TIMEOUT,
                on_failure,
                error_lines: None,
                installer_runs: false,
            };
            let mark = folder.join(format!("sem/nodeboot_ran_{name}"));
            Ok(Self { path, mark, script })
        };
        let paths = files::list(&folder.join("scripts")).into_iter();
        paths.filter(is_program).map(part).collect()
    }
}
