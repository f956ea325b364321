//! The superblocks that nodeboot makes, read for what blkid does not say: whether one is
//! finished, undamaged and has ever been mounted.

use uuid::Uuid;

/// All of them lie within this many bytes of a device's start.
pub const SPAN: usize = 68 << 10;

pub const ARRAY_MEMBER: &str = "linux_raid_member";
pub const GROUP_MEMBER: &str = "LVM2_member";

#[derive(Clone, Debug, PartialEq)]
pub struct Superblock {
    /// blkid's name for it.
    pub kind: &'static str,
    /// Nil for an LVM id that is not hexadecimal.
    pub uuid: Uuid,
    /// A filesystem's size in bytes.
    pub size: u64,
    /// Its maker finished, and its checksum, if it has one, is right.
    pub sound: bool,
    /// It is a filesystem that has been mounted.
    pub used: bool,
}

impl Superblock {
    pub fn parse(head: &[u8]) -> Option<Self> {
        let readers = [xfs, ext4, array_member, group_member, swap];
        readers.iter().find_map(|read| read(head))
    }

    /// A filesystem's, at the very start of `bytes`, as a backup is.
    pub fn parse_inner(bytes: &[u8]) -> Option<Self> {
        // Two bytes of magic turn up by chance among so many sectors, so the revision counts too.
        let is_revision_1 = || expect(bytes, 76, &1_u32.to_le_bytes());
        xfs(bytes).or_else(|| is_revision_1().and_then(|()| ext4_block(bytes.get(..1024)?)))
    }

    fn bare(kind: &'static str, uuid: Uuid) -> Self {
        Self {
            kind,
            uuid,
            size: 0,
            sound: true,
            used: false,
        }
    }
}

fn bytes<const N: usize>(from: &[u8], at: usize) -> Option<[u8; N]> {
    from.get(at..)?.first_chunk().copied()
}

fn expect<const N: usize>(from: &[u8], at: usize, magic: &[u8; N]) -> Option<()> {
    (bytes(from, at)? == *magic).then_some(())
}

fn xfs(head: &[u8]) -> Option<Superblock> {
    expect(head, 0, b"XFSB")?;
    let block_size = u32::from_be_bytes(bytes(head, 4)?);
    let blocks = u64::from_be_bytes(bytes(head, 8)?);
    let has_checksum = u16::from_be_bytes(bytes(head, 100)?) & 0xf == 5;
    let sector_size = usize::from(u16::from_be_bytes(bytes(head, 102)?));
    let in_progress = bytes(head, 126)? != [0];
    let checksum = || {
        let parts = [head.get(..224)?, &[0; 4], head.get(228..sector_size)?];
        Some((!parts.into_iter().fold(!0, crc32c)).to_le_bytes())
    };
    Some(Superblock {
        size: blocks.saturating_mul(block_size.into()),
        sound: !in_progress && (!has_checksum || checksum() == bytes(head, 224)),
        // The position in the log at which the kernel last wrote it.
        used: bytes(head, 240)? != [0; 8],
        ..Superblock::bare("xfs", Uuid::from_bytes(bytes(head, 32)?))
    })
}

fn ext4(head: &[u8]) -> Option<Superblock> {
    ext4_block(head.get(1024..2048)?)
}

fn ext4_block(block: &[u8]) -> Option<Superblock> {
    expect(block, 56, &[0x53, 0xef])?;
    let word = |at| bytes(block, at).map(u32::from_le_bytes);
    let is_64_bit = word(96)? & 0x80 != 0;
    let has_checksum = word(100)? & 0x400 != 0;
    let high_blocks = if is_64_bit { word(336)? } else { 0 };
    let blocks = u64::from(high_blocks) << 32 | u64::from(word(4)?);
    Some(Superblock {
        size: blocks.saturating_mul(1024 << word(24)?.min(16)),
        sound: !has_checksum || crc32c(!0, block.get(..1020)?) == word(1020)?,
        // The time of the last mount.
        used: word(44)? != 0,
        ..Superblock::bare("ext4", Uuid::from_bytes(bytes(block, 104)?))
    })
}

/// Metadata version 1.2.
fn array_member(head: &[u8]) -> Option<Superblock> {
    expect(head, 4096, &0xa92b_4efc_u32.to_le_bytes())?;
    let uuid = Uuid::from_bytes(bytes(head, 4096 + 16)?);
    Some(Superblock::bare(ARRAY_MEMBER, uuid))
}

fn group_member(head: &[u8]) -> Option<Superblock> {
    expect(head, 512, b"LABELONE")?;
    let uuid = Uuid::try_parse_ascii(&bytes::<32>(head, 512 + 32)?);
    Some(Superblock::bare(GROUP_MEMBER, uuid.unwrap_or_default()))
}

fn swap(head: &[u8]) -> Option<Superblock> {
    let mut page_sizes = [4 << 10, 16 << 10, 64 << 10].into_iter();
    page_sizes.find_map(|page: usize| expect(head, page - 10, b"SWAPSPACE2"))?;
    let uuid = Uuid::from_bytes(bytes(head, 1024 + 12)?);
    Some(Superblock::bare("swap", uuid))
}

/// CRC-32C with neither inversion, since xfs and ext4 differ on the last.
pub fn crc32c(seed: u32, data: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    (data.iter()).fold(seed, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_has_the_standard_check_value() {
        assert_eq!(!crc32c(!0, b"123456789"), 0xe306_9283);
    }

    #[test]
    fn a_magic_number_among_noise_is_never_a_sound_xfs_and_never_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut head = vec![0; random.usize(2048..8192)];
            random.fill(&mut head);
            head[1080..1082].copy_from_slice(&[0x53, 0xef]);
            assert_eq!(Superblock::parse(&head).unwrap().kind, "ext4");
            head[..4].copy_from_slice(b"XFSB");
            head[101] = 5;
            assert!(!Superblock::parse(&head).unwrap().sound);
            assert_eq!(Superblock::parse(&head[..random.usize(..240)]), None);
        }
    }
}
