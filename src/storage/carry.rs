//! Carries what a directory held onto the volume that is about to cover it.
//!
//! The copy grows under a reserved name on the volume and is renamed once it is durable, so the
//! volume itself says how far things got. The original is never changed.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::timeout;

use super::copy::{self, OnProgress};
use crate::host::{Host, progress};

/// Not to be trusted: after a power cut its files may have their sizes but not their bytes.
const PARTIAL: &str = ".nodeboot-1-partial";
const DRAFT: &str = "copy";
/// Whole and durable, and being moved up into the top of the volume.
const COMPLETE: &str = ".nodeboot-1-complete";
const LONGEST_STALL: Duration = Duration::from_secs(600);

pub fn has_entries(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

/// Whether covering the folder with a new filesystem would change anything about it.
pub fn is_worth_carrying(folder: &Path) -> bool {
    let is_special = |found: fs::Metadata| {
        (found.uid(), found.gid())
            != (
                nix::unistd::geteuid().as_raw(),
                nix::unistd::getegid().as_raw(),
            )
            || found.mode() & 0o7777 != 0o755
    };
    let mut attributes = xattr::list(folder).into_iter().flatten();
    has_entries(folder)
        || folder.metadata().is_ok_and(is_special)
        || attributes.any(|name| name != "security.selinux")
}

/// Makes a durable copy of `source` on the filesystem at `volume`, which does not count yet.
pub async fn draft(host: &Host, source: &Path, volume: &Path) -> Result<()> {
    watched(host, source, volume, |source, volume, on_progress| {
        drop_or_finish(volume)?;
        let partial = volume.join(PARTIAL);
        // A default ACL on the volume's top would otherwise pass into every file of the copy.
        fs::create_dir(&partial)?;
        let _ = xattr::remove(&partial, "system.posix_acl_default");
        copy::tree(source, &partial.join(DRAFT), on_progress)?;
        sync(volume)
    })
    .await
}

/// Makes the draft of `source` this folder of the volume, or else its top.
pub async fn commit(host: &Host, source: &Path, volume: &Path, folder: Option<&str>) -> Result<()> {
    let folder = folder.map(str::to_owned);
    watched(host, source, volume, move |source, volume, _| {
        let partial = volume.join(PARTIAL);
        fs::rename(
            partial.join(DRAFT),
            volume.join(folder.as_deref().unwrap_or(COMPLETE)),
        )?;
        fs::remove_dir(partial)?;
        sync(volume)?;
        if folder.is_some() {
            return Ok(());
        }
        drop_or_finish(volume)?;
        // The moves have changed its time.
        copy::attributes(source, volume)?;
        sync(volume)
    })
    .await
}

/// Deals with whatever an interrupted carry-over has left on the volume.
pub async fn tidy(host: &Host, volume: &Path) -> Result<()> {
    if !volume.join(PARTIAL).exists() && !volume.join(COMPLETE).exists() {
        return Ok(());
    }
    let volume = volume.to_owned();
    host.workers.run(move || drop_or_finish(&volume)).await
}

/// Drops a partial copy, and moves a complete one into place.
fn drop_or_finish(volume: &Path) -> Result<()> {
    let (partial, complete) = (volume.join(PARTIAL), volume.join(COMPLETE));
    if partial.exists() {
        fs::remove_dir_all(partial)?;
    }
    if !complete.exists() {
        return Ok(());
    }
    copy::attributes(&complete, volume)?;
    for entry in fs::read_dir(&complete)?.collect::<Result<Vec<_>, _>>()? {
        let target = volume.join(entry.file_name());
        if is_empty_lost_and_found(&target) {
            fs::remove_dir(&target)?;
        }
        if target.symlink_metadata().is_ok() {
            bail!("{} is in the way of its copy", target.display());
        }
        fs::rename(entry.path(), target)?;
    }
    Ok(fs::remove_dir(complete)?)
}

/// Whether it holds more than mkfs put there.
pub fn has_content(volume: &Path) -> Result<bool> {
    for entry in fs::read_dir(volume)? {
        if !is_empty_lost_and_found(&entry?.path()) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_empty_lost_and_found(path: &Path) -> bool {
    let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    path.ends_with("lost+found") && is_folder && !has_entries(path)
}

fn sync(volume: &Path) -> Result<()> {
    Ok(nix::unistd::syncfs(File::open(volume)?)?)
}

/// Runs a copy for as long as it keeps moving, and as long as anyone awaits it.
async fn watched(
    host: &Host,
    source: &Path,
    volume: &Path,
    work: impl FnOnce(&Path, &Path, OnProgress) -> Result<()> + Send + 'static,
) -> Result<()> {
    let (from, to) = (source.to_owned(), volume.to_owned());
    let pulses = Arc::new(AtomicU64::new(0));
    let counter = Arc::downgrade(&pulses);
    let on_progress = move || {
        let counter = counter.upgrade().context("the copy was called off")?;
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(())
    };
    let watching = async {
        let mut copying = std::pin::pin!(host.workers.run(move || work(&from, &to, &on_progress)));
        loop {
            match timeout(LONGEST_STALL, &mut copying).await {
                Ok(outcome) => return outcome,
                Err(_) if pulses.swap(0, Ordering::Relaxed) > 0 => {}
                Err(_) => bail!("nothing has moved for ten minutes"),
            }
        }
    };
    let shown = source.display();
    let outcome = progress::waiting_for(&format!("{shown} to be copied"), watching).await;
    outcome.with_context(|| format!("cannot carry {shown} over"))
}
