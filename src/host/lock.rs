//! Exclusive `flock`s: on a disk, or on a file of nodeboot's own.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::stat::{major, minor};

use super::state::BOOT_FOLDER;
use super::{Host, files, progress, retry};

/// The lock that lets one nodeboot at a time change the machine.
pub const MACHINE: &str = "lock";
const RELEASE_TIMEOUT: Duration = Duration::from_secs(60);

/// Held until dropped, or until the process dies. udev keeps off a whole disk that is locked.
pub struct Lock {
    file: File,
    path: PathBuf,
}

impl Lock {
    /// Not yet taken. Opening a disk may block.
    pub fn on(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        let path = path.to_owned();
        Ok(Self { file, path })
    }

    /// One of nodeboot's own, not yet taken.
    pub fn named(host: &Host, name: &str) -> Result<Self> {
        let path = host.path(BOOT_FOLDER).join(name);
        let mut options = File::options();
        options.append(true).create(true).mode(files::PRIVATE);
        let opened = fs::create_dir_all(host.path(BOOT_FOLDER)).and_then(|()| options.open(&path));
        let file = opened.with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { file, path })
    }

    pub fn try_take(self) -> Result<Option<Self>> {
        Ok(self.acquire()?.map(|()| self))
    }

    /// `holder` says who else may have it.
    pub async fn take(self, holder: &str, timeout: Duration) -> Result<Self> {
        let shown = self.path.display();
        let polling = retry::poll(Duration::from_millis(10), timeout, async || self.acquire());
        let taken = progress::waiting_for(&format!("{holder} to unlock {shown}"), polling).await?;
        taken.with_context(|| format!("{shown} is locked by {holder}"))?;
        Ok(self)
    }

    /// The id of the process that has taken it.
    pub fn holder(&self) -> Option<u32> {
        let found = self.file.metadata().ok()?;
        let (major, minor) = (major(found.dev()), minor(found.dev()));
        let file = format!("{major:02x}:{minor:02x}:{}", found.ino());
        let locks = fs::read_to_string("/proc/locks").ok()?;
        locks
            .lines()
            .find_map(|line| match *Vec::from_iter(line.split_whitespace()) {
                [_, "FLOCK", _, _, id, locked, ..] if locked == file => id.parse().ok(),
                _ => None,
            })
    }

    fn acquire(&self) -> Result<Option<()>> {
        match self.file.try_lock() {
            Ok(()) => Ok(Some(())),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                bail!("cannot lock {}: {error}", self.path.display())
            }
        }
    }

    /// A handle for a child to inherit, so that the lock lasts for as long as the child does.
    pub fn share(&self) -> Result<File> {
        Ok(self.file.try_clone()?)
    }

    /// Unlocks a disk that has changed, and has udev look at it again by closing it as a writer.
    pub async fn release_changed(self, host: &Host) {
        let release = host.workers.run(move || {
            drop(self.file);
            Ok(File::options().write(true).open(self.path).map(drop)?)
        });
        // Only udev's links are lost if this fails, and nodeboot needs none of them.
        let _ = tokio::time::timeout(RELEASE_TIMEOUT, release).await;
    }
}
