//! Reading and erasing a disk, none of which may hang the boot.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::fcntl::{OFlag, PosixFadviseAdvice, posix_fadvise};
use tokio::time::timeout;

use super::Disk;
use super::sample;
use super::superblock::{self, Superblock};
use crate::host::{Host, progress};

/// A volume made from a snapshot fetches each block when it is first read.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Calls `work` with the disk's node and size, on a worker and under a deadline.
pub async fn bounded<T: Send + 'static>(
    host: &Host,
    disk: &Disk,
    work: impl FnOnce(&Path, u64) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (node, size) = (disk.node.clone(), disk.size);
    let work = timeout(TIMEOUT, host.workers.run(move || work(&node, size)));
    let answer = progress::waiting_for(&format!("{disk} to answer"), work).await;
    answer.map_err(|_| anyhow!("no answer in {} seconds", TIMEOUT.as_secs()))?
}

/// Opens a disk with nothing of it left in the kernel's cache, and with no reading ahead.
pub(super) fn open_uncached(node: &Path) -> io::Result<File> {
    let file = File::open(node)?;
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM)?;
    Ok(file)
}

/// Reads only the superblock.
pub async fn superblock(host: &Host, disk: &Disk) -> Result<Option<Superblock>> {
    bounded(host, disk, |node, size| {
        let mut head = vec![0; size.min(superblock::SPAN as u64) as usize];
        open_uncached(node)?.read_exact_at(&mut head, 0)?;
        Ok(Superblock::parse(&head))
    })
    .await
}

pub async fn uuid_on(host: &Host, disk: &Disk) -> Option<uuid::Uuid> {
    Some(superblock(host, disk).await.ok()??.uuid)
}

/// Whether the kernel has given the disk to someone, in any mount namespace.
pub async fn is_claimed(host: &Host, disk: &Disk) -> Result<bool> {
    bounded(host, disk, |node, _| {
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(OFlag::O_EXCL.bits());
        match options.open(node) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(true),
            other => Ok(other.map(|_| false)?),
        }
    })
    .await
}

/// Zeroes what a sample reads. The start goes last, so that until then it says what the disk was.
pub async fn zero_sampled(host: &Host, disk: &Disk) -> Result<()> {
    let zeroed = bounded(host, disk, |node, size| {
        let file = OpenOptions::new().write(true).open(node)?;
        let zeros = vec![0; sample::PIECE as usize];
        for Range { start, end } in sample::pieces(size).into_iter().rev() {
            if start == 0 {
                file.sync_all()?;
            }
            file.write_all_at(&zeros[..(end - start) as usize], start)?;
        }
        Ok(file.sync_all()?)
    });
    zeroed.await.with_context(|| format!("cannot erase {disk}"))
}
