//! The file by which cloud-init remembers that it has run an instance's scripts.
//!
//! It only asks whether the file is there, and writes a process id in it. With nodeboot's words in
//! it, one durable file both stops cloud-init and records that the scripts are nodeboot's to run.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::apply::cloud_init::{self, SCRIPTS_SEMAPHORE};
use crate::host::files;
use crate::host::state::State;

const INSTANCES: &str = "/var/lib/cloud/instances";

fn claim(state: &State) -> Vec<u8> {
    format!("nodeboot runs the scripts of {}\n", state.instance).into()
}

pub fn is_set(folder: &Path) -> bool {
    folder.join(SCRIPTS_SEMAPHORE).symlink_metadata().is_ok()
}

/// The folder whose scripts are nodeboot's. A boot in which cloud-init is off, or finds no data
/// source, has no link to it, and a script that is still owed must not be forgotten then.
pub fn held_in(state: &State) -> Option<PathBuf> {
    let host = &state.host;
    let is_ours = |folder: &PathBuf| {
        files::read(&folder.join(SCRIPTS_SEMAPHORE)).is_ok_and(|it| it == Some(claim(state)))
    };
    let linked = Some(host.path(cloud_init::INSTANCE)).filter(is_ours);
    linked.or_else(|| files::list(&host.path(INSTANCES)).into_iter().find(is_ours))
}

/// Leaves it as it is if it is there.
pub async fn set(state: &State, folder: &Path) -> Result<()> {
    if is_set(folder) {
        return Ok(());
    }
    let (path, claim) = (folder.join(SCRIPTS_SEMAPHORE), claim(state));
    let writer = state.host.writer().await?;
    (writer.run(move || files::write_new(&path, &claim, files::PUBLIC))).await
}
