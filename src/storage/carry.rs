//! Carries what a directory held onto the volume that is about to cover it.
//!
//! The copy grows under a reserved name on the volume and is renamed once it is durable, so the
//! volume itself says how far things got. The original is never changed.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::timeout;

use super::copy::{self, OnProgress};
use crate::host::block::access::on_thread;
use crate::host::progress;

/// Not to be trusted: after a power cut its files may have their sizes but not their bytes.
const PARTIAL: &str = ".nodeboot-1-partial";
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

/// Fills the top of the filesystem at `volume`, unless it has content. Says whether it did.
pub async fn onto_volume(source: &Path, volume: &Path) -> Result<bool> {
    let (source, volume) = (source.to_owned(), volume.to_owned());
    watched(source.clone(), move |on_progress| {
        finish(&volume)?;
        if has_content(&volume)? {
            return Ok(false);
        }
        copy_durably(&source, &volume, COMPLETE, on_progress)?;
        finish(&volume)?;
        // The moves have changed its time.
        copy::attributes(&source, &volume)?;
        sync(&volume).map(|()| true)
    })
    .await
}

/// Makes `name` in the filesystem at `volume` a copy of `source`. It must be absent or empty.
pub async fn into_folder(source: &Path, volume: &Path, name: &str) -> Result<()> {
    let (source, volume, name) = (source.to_owned(), volume.to_owned(), name.to_owned());
    watched(source.clone(), move |on_progress| {
        finish(&volume)?;
        copy_durably(&source, &volume, &name, on_progress)
    })
    .await
}

/// Whether an interrupted carry-over has left anything on the volume.
pub fn is_unfinished(volume: &Path) -> bool {
    volume.join(PARTIAL).exists() || volume.join(COMPLETE).exists()
}

/// Drops a partial copy, and moves a complete one into place.
pub fn finish(volume: &Path) -> Result<()> {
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
        if target.symlink_metadata().is_ok() && entry.file_name() != "lost+found" {
            bail!("{} is in the way of its copy", target.display());
        }
        fs::rename(entry.path(), target)?;
    }
    Ok(fs::remove_dir(complete)?)
}

fn has_content(volume: &Path) -> Result<bool> {
    for entry in fs::read_dir(volume)? {
        let entry = entry?;
        if entry.file_name() != "lost+found" || has_entries(&entry.path()) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn copy_durably(source: &Path, volume: &Path, name: &str, on_progress: OnProgress) -> Result<()> {
    let partial = volume.join(PARTIAL);
    // A default ACL on the volume's top would otherwise pass into every file of the copy.
    fs::create_dir(&partial)?;
    let _ = xattr::remove(&partial, "system.posix_acl_default");
    let draft = partial.join("copy");
    copy::tree(source, &draft, on_progress)?;
    sync(volume)?;
    fs::rename(draft, volume.join(name))?;
    fs::remove_dir(partial)?;
    sync(volume)
}

fn sync(volume: &Path) -> Result<()> {
    Ok(nix::unistd::syncfs(File::open(volume)?)?)
}

/// Runs a copy for as long as it keeps moving, and as long as anyone awaits it.
async fn watched<T: Send + 'static>(
    source: PathBuf,
    work: impl FnOnce(OnProgress) -> Result<T> + Send + 'static,
) -> Result<T> {
    let pulses = Arc::new(AtomicU64::new(0));
    let counter = Arc::downgrade(&pulses);
    let on_progress = move || {
        let counter = counter.upgrade().context("the copy was called off")?;
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(())
    };
    let watching = async {
        let mut copying = std::pin::pin!(on_thread(move || work(&on_progress)));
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
