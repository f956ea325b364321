//! The user data's shell parts, run by nodeboot in cloud-init's place.
//!
//! They are run from the files that cloud-init's network stage makes of them, so they have the
//! text and the order that it would give them. Its semaphore for those files says whose they are.

mod hindrance;
mod part;
mod semaphore;

use std::path::PathBuf;

use anyhow::Result;

use super::inspection::{Change, Inspection};
use super::{Executor, cloud_init, script};
use crate::host::progress;
use crate::host::state::State;
use crate::plan::resource::{CloudInitStage, ShellParts};
use crate::spec::script::OnFailure;
use part::Part;

/// How the row of cloud-init begins if the parts were to run early.
pub const AWAITED: &str = "awaited all the same";
/// cloud-init writes the parts anew on every boot, and would run none that was added later.
const ALL_DONE: &str = "sem/nodeboot_ran_all";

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
        let why = match Part::all_in(&folder) {
            _ if semaphore::is_set(&folder) => Some("it came to them first".to_owned()),
            Ok(parts) if parts.is_empty() => Some("it has saved none".to_owned()),
            Ok(_) => hindrance::of(host),
            Err(error) => Some(format!("{error:#}")),
        };
        why.map_or(Self::Nodeboot(folder), Self::CloudInit)
    }
}

pub(super) fn inspect(state: &State, found: &mut Inspection, parts: ShellParts) -> Result<()> {
    let host = &state.host;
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
        ShellParts::Run(_) => owed_in(state),
    };
    let parts = folder.map_or(Ok(Vec::new()), |it| Part::all_in(&it))?;
    let owed = parts.iter().filter(|it| !it.has_run());
    found
        .changes
        .extend(owed.map(|it| Change::Command(format!("run {}", it.name()))));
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
        Owner::Nodeboot(_) if !may_change && semaphore::held_in(state).is_some() => {
            if cloud_init::has_errors(host) {
                progress::warn("cloud-init has reported an error; see /var/log/cloud-init.log");
            }
            return Ok(());
        }
        Owner::Nodeboot(_) => Some("its last stage had begun".to_owned()),
        Owner::CloudInit(why) => Some(why),
    };
    progress::step("cloud-init", async {
        cloud_init::apply(state, CloudInitStage::Finished(on_failure)).await?;
        if let Some(why) = why {
            progress::note(format!("{AWAITED}, because {why}"));
            if Part::all_in(&host.path(cloud_init::INSTANCE)).is_ok_and(|it| it.is_empty()) {
                progress::warn("no shell part has run; see /var/log/cloud-init.log");
            }
        }
        Ok(())
    })
    .await
}

async fn run(executor: &Executor, on_failure: OnFailure) -> Result<()> {
    let Some(folder) = owed_in(&executor.state) else {
        return Ok(());
    };
    // It must have ended, one way or the other, before its mark is looked for.
    script::end_orphan(executor)?;
    for part in Part::all_in(&folder)? {
        if executor.is_reboot_due()? {
            return Ok(());
        }
        part.see_through(executor, on_failure).await?;
    }
    part::set_mark(&executor.state.host, folder.join(ALL_DONE)).await
}

/// The folder whose parts are nodeboot's, unless it has been through them all.
fn owed_in(state: &State) -> Option<PathBuf> {
    semaphore::held_in(state).filter(|folder| !folder.join(ALL_DONE).exists())
}
