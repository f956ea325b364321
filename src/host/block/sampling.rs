//! Reads from a disk the pieces that could prove it blank.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Result;
use nix::fcntl::{OFlag, PosixFadviseAdvice, posix_fadvise};

use super::Disk;
use super::access::{bounded, open_uncached};
use super::sample::{self, PIECE, Sample};
use crate::host::Host;

/// How much of each end of a disk wipefs and mkfs read in full, as libblkid looks for ZFS there.
const PROBED_END: u64 = 512 << 10;
/// A direct read needs whole pages, or a fork meanwhile may lose its data; see open(2).
const LARGEST_PAGE: usize = 64 << 10;

pub async fn sample(host: &Host, disk: &Disk) -> Result<Sample> {
    Sampling::begin(host, disk).await?.finish(host, disk).await
}

/// A sample of which only the first piece has been read.
pub struct Sampling {
    cached: File,
    sampler: Sampler,
    unread: Vec<Range<u64>>,
}

impl Sampling {
    /// Whoever reads the disk after this gets nothing stale from the kernel's cache.
    pub async fn begin(host: &Host, disk: &Disk) -> Result<Self> {
        bounded(host, disk, |node, size| {
            let (cached, mut sampler) = (open_uncached(node)?, Sampler::new());
            let mut pieces = sample::pieces(size).into_iter();
            if let Some(first) = pieces.next() {
                sampler.read(&cached, &first)?;
            }
            Ok(Self {
                cached,
                sampler,
                unread: pieces.collect(),
            })
        })
        .await
    }

    pub fn is_blank_so_far(&self) -> bool {
        self.sampler.sample.is_blank()
    }

    pub async fn finish(self, host: &Host, disk: &Disk) -> Result<Sample> {
        if self.sampler.sample.superblock.is_some() {
            return Ok(self.sampler.sample);
        }
        bounded(host, disk, |node, size| Ok(self.read_rest(node, size)?)).await
    }

    fn read_rest(mut self, node: &Path, size: u64) -> io::Result<Sample> {
        // They are asked for together, since each read of a network disk takes a while.
        for piece in self.unread.iter().filter(|it| !is_read_directly(it, size)) {
            let (start, end) = (piece.start.cast_signed(), piece.end.cast_signed());
            let advice = PosixFadviseAdvice::POSIX_FADV_WILLNEED;
            posix_fadvise(&self.cached, start, end - start, advice)?;
        }
        let mut options = File::options();
        options.read(true).custom_flags(OFlag::O_DIRECT.bits());
        let direct = unless_unsupported(options.open(node))?;
        for piece in &self.unread {
            let read = match direct.as_ref().filter(|_| is_read_directly(piece, size)) {
                Some(direct) => unless_unsupported(self.sampler.read(direct, piece))?,
                None => None,
            };
            if read.is_none() {
                self.sampler.read(&self.cached, piece)?;
            }
        }
        Ok(self.sampler.sample)
    }
}

/// Filling the cache costs more than the read does, so a large piece that no program will read
/// again goes past it. The many small ones do not, since direct reads wait for one another.
fn is_read_directly(piece: &Range<u64>, size: u64) -> bool {
    piece.end - piece.start == PIECE && piece.start >= PROBED_END && piece.end + PROBED_END <= size
}

/// `None` where the kernel refuses direct access, as it does to part of a large sector.
fn unless_unsupported<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
        other => other.map(Some),
    }
}

/// Adds pieces to a sample, through one buffer.
struct Sampler {
    buffer: Vec<u8>,
    sample: Sample,
}

impl Sampler {
    fn new() -> Self {
        Self {
            buffer: vec![0; LARGEST_PAGE + PIECE as usize],
            sample: Sample::default(),
        }
    }

    fn read(&mut self, file: &File, piece: &Range<u64>) -> io::Result<()> {
        let address = self.buffer.as_ptr().addr();
        let aligned = &mut self.buffer[address.next_multiple_of(LARGEST_PAGE) - address..];
        let bytes = &mut aligned[..(piece.end - piece.start) as usize];
        file.read_exact_at(bytes, piece.start)?;
        self.sample.add(piece.start, bytes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;

    /// No kernel reads the end of the second directly, since it is not aligned.
    const SIZES: [u64; 2] = [100 << 30, (100 << 30) + 100];

    fn blank(size: u64) -> (NamedTempFile, Disk) {
        let image = NamedTempFile::new().unwrap();
        image.as_file().set_len(size).unwrap();
        let disk = Disk {
            node: image.path().to_owned(),
            size,
            ..Disk::default()
        };
        (image, disk)
    }

    #[tokio::test]
    async fn each_piece_is_counted_once_whether_or_not_it_can_be_read_directly() {
        for size in SIZES {
            let ((image, disk), pieces) = (blank(size), sample::pieces(size));
            assert!(pieces.iter().any(|piece| is_read_directly(piece, size)));
            for piece in &pieces {
                image.as_file().write_all_at(&[1], piece.end - 1).unwrap();
            }
            let found = sample(&Host::new("/"), &disk).await.unwrap().sectors;
            let sectors = pieces.iter().map(|it| (it.end - it.start).div_ceil(512));
            assert_eq!(found.sparse + found.dense, pieces.len());
            assert_eq!((found.zeros + pieces.len()) as u64, sectors.sum::<u64>());
        }
    }

    #[tokio::test]
    async fn a_disk_that_ends_early_gives_no_sample() {
        let (image, disk) = blank(SIZES[0]);
        image.as_file().set_len(disk.size - 2 * PROBED_END).unwrap();
        assert!(sample(&Host::new("/"), &disk).await.is_err());
    }
}
