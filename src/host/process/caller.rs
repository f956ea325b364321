//! Telling that a process was started by one of nodeboot's scripts, whose run is waiting for it.

use std::fs;
use std::path::Path;

use crate::host::Host;
use crate::host::lock::{self, Lock};
use crate::host::state::BOOT_FOLDER;

pub const STAGE_VARIABLE: &str = "NODEBOOT_STAGE";
const MOST_ANCESTORS: usize = 64;

/// Whether one of those scripts has started this process.
pub fn is_own_script(host: &Host) -> bool {
    host.variables.get(STAGE_VARIABLE).is_some() || is_beneath_run(host)
}

/// The same for the process that has this folder in `/proc`.
pub fn is_of_own_script(host: &Host, process: &Path) -> bool {
    let variables = fs::read(process.join("environ")).unwrap_or_default();
    let mut variables = variables.split(|byte| *byte == 0);
    variables.any(|it| it.starts_with(STAGE_VARIABLE.as_bytes())) || descends(host, process)
}

/// Whether this process descends from the run under way. That still shows once `sudo` or `env -i`
/// has dropped the variable.
pub fn is_beneath_run(host: &Host) -> bool {
    descends(host, Path::new("/proc/self"))
}

fn descends(host: &Host, process: &Path) -> bool {
    // A boot's first run finds no such file, and so is spared the kernel's slow list of locks.
    let lock = Lock::on(&host.path(BOOT_FOLDER).join(lock::MACHINE)).ok();
    let Some(run) = lock.and_then(|it| it.holder()) else {
        return false;
    };
    let parent_of = |id: &u32| id_in_status(&process.with_file_name(id.to_string()), "PPid:");
    let leads_to_run = |parent: Option<u32>| {
        let mut ancestors = std::iter::successors(parent, parent_of).take(MOST_ANCESTORS);
        ancestors.any(|id| id == run)
    };
    // One that has outlived its parent is still in the script's process group.
    leads_to_run(id_in_status(process, "PPid:"))
        || leads_to_run(id_in_status(process, "NSpgid:").and_then(|leader| parent_of(&leader)))
}

fn id_in_status(process: &Path, key: &str) -> Option<u32> {
    let status = fs::read(process.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|it| it.strip_prefix(key))?;
    ids.split_whitespace().next()?.parse().ok()
}
