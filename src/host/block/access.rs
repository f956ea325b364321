//! Reading and erasing a disk, none of which may hang the boot.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::fcntl::{OFlag, PosixFadviseAdvice, posix_fadvise};
use tokio::time::timeout;

use super::Disk;
use super::superblock::{self, Superblock};
use crate::host::progress;

/// How much of each end of a disk is read to prove it blank, and zeroed to make it so.
const END: u64 = 1 << 20;
const PIECE: u64 = 128 << 10;
const _: () = assert!(PIECE >= superblock::SPAN as u64);
const BLOCK: usize = 4096;
/// A volume made from a snapshot fetches each block when it is first read.
const TIMEOUT: Duration = Duration::from_secs(60);

/// What fills the two ends of a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// All bits are the same.
    Even,
    /// Random throughout, as an encrypted volume reads before it is written to.
    Noise,
    Data,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub fill: Fill,
    pub superblock: Option<Superblock>,
}

/// Runs `work` on a thread that nothing joins, so a call stuck in the kernel cannot hold up exit.
pub async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    receiver.await?
}

async fn bounded<T: Send + 'static>(
    disk: &Disk,
    work: impl FnOnce(&Path, u64) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let (node, size) = (disk.node.clone(), disk.size);
    let work = timeout(TIMEOUT, on_thread(move || Ok(work(&node, size)?)));
    let answer = progress::waiting_for(&format!("{disk} to answer"), work).await;
    answer.map_err(|_| anyhow!("no answer in {} seconds", TIMEOUT.as_secs()))?
}

fn open_uncached(node: &Path) -> io::Result<File> {
    let file = File::open(node)?;
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM)?;
    Ok(file)
}

/// Reads both ends of the disk.
pub async fn sample(disk: &Disk) -> Result<Sample> {
    bounded(disk, |node, size| {
        let (file, length) = (open_uncached(node)?, size.min(END));
        let ends = [0, size - length];
        for start in ends {
            let (start, advice) = (start.cast_signed(), PosixFadviseAdvice::POSIX_FADV_WILLNEED);
            posix_fadvise(&file, start, length.cast_signed(), advice)?;
        }
        // One small buffer costs far less than the page faults of two large ones.
        let mut piece = vec![0; length.min(PIECE) as usize];
        let (mut superblock, mut fills) = (None, Vec::new());
        for start in ends {
            for offset in (0..length).step_by(PIECE as usize) {
                let at = start + offset.min(length - piece.len() as u64);
                file.read_exact_at(&mut piece, at)?;
                if at == 0 {
                    superblock = Superblock::parse(&piece);
                }
                fills.push(fill_of(&piece));
            }
        }
        fills.dedup();
        let fill = if let [only] = *fills {
            only
        } else {
            Fill::Data
        };
        Ok(Sample { fill, superblock })
    })
    .await
}

/// Reads only the superblock.
pub async fn superblock(disk: &Disk) -> Result<Option<Superblock>> {
    bounded(disk, |node, size| {
        let mut head = vec![0; size.min(superblock::SPAN as u64) as usize];
        open_uncached(node)?.read_exact_at(&mut head, 0)?;
        Ok(Superblock::parse(&head))
    })
    .await
}

pub async fn uuid_on(disk: &Disk) -> Option<uuid::Uuid> {
    Some(superblock(disk).await.ok()??.uuid)
}

fn fill_of(bytes: &[u8]) -> Fill {
    // 4,096 random bytes miss more than 16 of the 256 values less than once in 10^90 times.
    let is_noise = |block: &[u8]| {
        let mut seen = [false; 256];
        for byte in block {
            seen[usize::from(*byte)] = true;
        }
        seen.iter().filter(|seen| **seen).count() >= 240
    };
    // By words, since musl compares memory a byte at a time.
    let (words, rest) = bytes.as_chunks::<16>();
    let is_all =
        |even: u128| rest.is_empty() && words.iter().all(|w| u128::from_ne_bytes(*w) == even);
    if is_all(0) || is_all(u128::MAX) {
        Fill::Even
    } else if bytes.len() >= BLOCK && bytes.chunks_exact(BLOCK).all(is_noise) {
        Fill::Noise
    } else {
        Fill::Data
    }
}

/// Whether the kernel has given the disk to someone, in any mount namespace.
pub async fn is_claimed(disk: &Disk) -> Result<bool> {
    bounded(disk, |node, _| {
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(OFlag::O_EXCL.bits());
        match options.open(node) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(true),
            other => other.map(|_| false),
        }
    })
    .await
}

/// Zeroes what [`sample`] reads.
pub async fn zero_ends(disk: &Disk) -> Result<()> {
    let zeroed = bounded(disk, |node, size| {
        let file = OpenOptions::new().write(true).open(node)?;
        let zeros = vec![0; size.min(END) as usize];
        file.write_all_at(&zeros, size - size.min(END))?;
        file.write_all_at(&zeros, 0)?;
        file.sync_all()
    });
    zeroed.await.with_context(|| format!("cannot erase {disk}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_even_bits_or_pure_noise_can_be_blank() {
        let mut bytes = vec![0; 16 * BLOCK];
        assert_eq!(fill_of(&bytes), Fill::Even);
        bytes[9 * BLOCK] = 1;
        assert_eq!(fill_of(&bytes), Fill::Data);
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        assert_eq!(fill_of(&bytes), Fill::Noise);
        bytes[BLOCK..2 * BLOCK].fill(0);
        assert_eq!(fill_of(&bytes), Fill::Data);
    }
}
