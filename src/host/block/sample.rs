//! Which parts of a disk are read to prove it blank, and what is made of their bytes.

use std::ops::Range;

use super::superblock::{self, Superblock};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const SECTOR: usize = 512;
/// The most that is read at once. One small buffer costs less than a large one's page faults.
pub const PIECE: u64 = 128 * KIB;
const _: () = assert!(PIECE >= superblock::SPAN as u64);
const SPOT: u64 = 4 * KIB;
const SPREAD: u64 = 64;

/// Where partitioning tools start a first data partition, beyond the disk's first MiB.
const PARTITION_STARTS: [u64; 6] = [MIB, 2 * MIB, 4 * MIB, 8 * MIB, 16 * MIB, 129 * MIB];
/// ext4's first backups with blocks of 1, 2 and 4 KiB, and the second allocation group of an xfs
/// of 4 TiB or more.
const BACKUPS: [u64; 6] = [
    8 * MIB,
    24 * MIB,
    32 * MIB,
    128 * MIB,
    384 * MIB,
    (1 << 40) - 4 * KIB,
];
/// A smaller xfs has an even number of groups, so one starts about this near to its middle.
const NEAR_MIDDLE: u64 = 64 * KIB;
/// Where a partition ends on any larger disk that has no GPT.
const MBR_LIMIT: u64 = 2 << 40;

/// The pieces to read of a disk of this size, in order and apart. The first is its start.
pub fn pieces(size: u64) -> Vec<Range<u64>> {
    let spot = |at: u64| at / SPOT * SPOT..at / SPOT * SPOT + SPOT;
    let mut wanted = vec![0..MIB, size.saturating_sub(MIB)..size];
    wanted.extend(PARTITION_STARTS.map(spot));
    // Each again for a filesystem in a partition that starts at 1 MiB.
    for shift in [0, MIB] {
        wanted.extend(BACKUPS.map(|at| spot(at + shift)));
        for end in [size, size.min(MBR_LIMIT)] {
            let middle = spot(end / 2 + shift / 2);
            wanted.push(middle.start.saturating_sub(NEAR_MIDDLE)..middle.end + NEAR_MIDDLE);
        }
    }
    wanted.extend((1..SPREAD).map(|step| spot(size / SPREAD * step)));
    wanted.sort_by_key(|range| range.start);

    let (mut pieces, mut done) = (Vec::new(), 0);
    for range in wanted {
        let end = range.end.min(size);
        let starts = (range.start.max(done)..end).step_by(PIECE as usize);
        pieces.extend(starts.map(|start| start..end.min(start + PIECE)));
        done = done.max(end);
    }
    pieces
}

/// What was found in the pieces of a disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    /// The one at the disk's start. Nothing more is read of a disk that has one.
    pub superblock: Option<Superblock>,
    /// Those further in: backups, or the first of a partition.
    pub inner_superblocks: Vec<Superblock>,
    pub sectors: SectorCounts,
    /// Its first KiB holds more than zeros, ones or noise.
    pub has_header: bool,
    /// Its first MiB has a sparse sector.
    pub starts_with_tables: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SectorCounts {
    pub zeros: usize,
    pub ones: usize,
    /// Random throughout, as an encrypted volume reads before it is written to.
    pub noise: usize,
    /// Numbers among zeros or ones, as a filesystem's own tables are.
    pub sparse: usize,
    /// Anything else, and any text however short.
    pub dense: usize,
}

impl Sample {
    /// Takes in the piece that was read at `offset`.
    pub fn add(&mut self, offset: u64, piece: &[u8]) {
        if offset == 0 {
            self.superblock = Superblock::parse(piece);
        }
        if is_all(0, piece) {
            self.sectors.zeros += piece.len().div_ceil(SECTOR);
            return;
        }
        for (index, sector) in piece.chunks(SECTOR).enumerate() {
            let (counts, fill) = (&mut self.sectors, fill_of(sector));
            *match fill {
                Fill::Zeros => &mut counts.zeros,
                Fill::Ones => &mut counts.ones,
                Fill::Noise => &mut counts.noise,
                Fill::Sparse => &mut counts.sparse,
                Fill::Dense => &mut counts.dense,
            } += 1;
            self.starts_with_tables |= fill == Fill::Sparse && offset < MIB;
            if matches!(fill, Fill::Sparse | Fill::Dense) {
                self.has_header |= offset == 0 && index < 2;
                let rest = piece.get(index * SECTOR..).unwrap_or_default();
                self.inner_superblocks.extend(Superblock::parse_inner(rest));
            }
        }
    }

    /// Whether every sector is zeros, or every one ones, or every one noise.
    pub fn is_blank(&self) -> bool {
        let counts = &self.sectors;
        let fills = [counts.zeros, counts.ones, counts.noise];
        self.superblock.is_none()
            && counts.sparse + counts.dense == 0
            && fills.iter().filter(|count| **count > 0).count() == 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fill {
    Zeros,
    Ones,
    Noise,
    Sparse,
    Dense,
}

/// Four words at a time, since musl compares memory by the byte, and no loop is unrolled.
fn is_all(word: u128, bytes: &[u8]) -> bool {
    let (words, _) = bytes.as_chunks::<16>();
    let odd = |bytes: &[u8; 16]| u128::from_ne_bytes(*bytes) ^ word;
    let mut fours = words.as_chunks::<4>().0.iter();
    bytes.len().is_multiple_of(64)
        && fours.all(|[a, b, c, d]| odd(a) | odd(b) | odd(c) | odd(d) == 0)
}

fn fill_of(sector: &[u8]) -> Fill {
    for (word, fill) in [(0, Fill::Zeros), (u128::MAX, Fill::Ones)] {
        if is_all(word, sector) {
            return fill;
        }
    }
    let mut counts = [0_usize; 256];
    for byte in sector {
        counts[usize::from(*byte)] += 1;
    }
    let values = counts.iter().filter(|count| **count > 0).count();
    let is_letter = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    // Four in a row can be a checksum.
    let is_text = sector.iter().all(|byte| *byte == 0 || is_letter(byte))
        && sector.windows(5).any(|word| word.iter().all(is_letter));
    // 512 random bytes take 221 values, give or take 5, and four of them are 0 or 255.
    if counts[0] + counts[255] >= SECTOR / 8 && !is_text {
        Fill::Sparse
    } else if values >= 175 {
        Fill::Noise
    } else {
        Fill::Dense
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_fill_throughout_is_blank() {
        let is_blank = |bytes: &[u8]| {
            let mut sample = Sample::default();
            sample.add(0, bytes);
            sample.is_blank()
        };
        let mut noise = vec![0; 4 << 20];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let fills = [vec![0; 8192], vec![255; 8192], noise];
        for (index, fill) in fills.iter().enumerate() {
            assert!(is_blank(fill));
            for other in fills.iter().skip(index + 1) {
                assert!(!is_blank(&[&fill[..512], &other[..512]].concat()));
            }
            let text = "some words of text ".repeat(30);
            assert!(!is_blank(&[fill, &text.as_bytes()[..512]].concat()));
        }
        assert!(!is_blank(&[&[0; 8191][..], &[1]].concat()));
        assert!(!is_blank(&[]));
    }

    #[test]
    fn one_odd_bit_anywhere_in_a_piece_is_not_blank() {
        for fill in [0, 255] {
            for at in 0..2 * SECTOR {
                let (mut sample, mut piece) = (Sample::default(), [fill; 2 * SECTOR]);
                piece[at] ^= 1 << (at % 8);
                sample.add(MIB, &piece);
                assert!(!sample.is_blank(), "{fill} at {at}");
            }
        }
    }

    #[test]
    fn the_pieces_of_any_disk_are_in_order_within_it_and_few() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let size = (random.u64(..) >> random.u32(9..64)).max(1) * 512;
            let pieces = pieces(size);
            assert_eq!(pieces[0], 0..size.min(PIECE));
            assert_eq!(pieces.last().unwrap().end, size);
            assert!(pieces.windows(2).all(|pair| pair[0].end <= pair[1].start));
            assert!(
                pieces
                    .iter()
                    .all(|it| it.start % 512 == 0 && it.end - it.start <= PIECE)
            );
            assert!(pieces.iter().map(|it| it.end - it.start).sum::<u64>() < 3 * MIB);
        }
    }
}
