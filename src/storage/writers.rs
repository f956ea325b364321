//! The programs that would go on writing beneath a mount, since they have a file there open.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

use super::place::Place;
use crate::host::{Host, files, progress};

/// Another program's files may be on a server that no longer answers.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Only warns, because stopping a program that nodeboot does not know could do more harm.
pub async fn warn(host: &Host, place: &Place) {
    let (processes, folder) = (host.kernel_path("/proc"), place.real.clone());
    let search = timeout(TIMEOUT, host.workers.run(move || find(&processes, &folder)));
    let point = &place.point;
    match search.await {
        Ok(Ok(writers)) if writers.is_empty() => {}
        Ok(Ok(writers)) => progress::warn(format!(
            "{point} is about to be covered, and these will go on writing beneath the mount until \
             they are restarted: {}",
            writers.join(", ")
        )),
        _ => progress::warn(format!("cannot tell who else is writing to {point}")),
    }
}

/// Each as its name and process id.
fn find(processes: &Path, folder: &Path) -> Result<Vec<String>> {
    let device = folder.metadata()?.dev();
    // In a container, the same path is on another filesystem.
    let leads_there = |link: &Path| {
        link.read_link().is_ok_and(|file| file.starts_with(folder))
            && link.metadata().is_ok_and(|file| file.dev() == device)
    };
    // A descriptor's link has the mode with which its file was opened.
    let is_for_writing = |link: &Path| {
        link.symlink_metadata()
            .is_ok_and(|it| it.mode() & 0o200 != 0)
    };
    let writers = files::list(processes).into_iter().filter_map(|process| {
        let id: u32 = process.file_name()?.to_str()?.parse().ok()?;
        let mut links = files::list(&process.join("fd"));
        links.push(process.join("cwd"));
        links
            .iter()
            .find(|link| leads_there(link) && is_for_writing(link))?;
        let name = std::fs::read(process.join("comm")).ok()?;
        let name = name.trim_ascii_end().escape_ascii();
        (id != std::process::id()).then(|| format!("{name} (process {id})"))
    });
    Ok(writers.collect())
}
