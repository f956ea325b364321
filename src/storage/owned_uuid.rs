//! The mark on everything that nodeboot makes: a UUID that says so.
//!
//! It is written by the same act that makes the filesystem, array or physical volume, and it
//! outlasts the root disk. Its bytes are `nb`, the format version, whether a wipe was asked for,
//! a checksum of the disk's key, and eight random ones.

use uuid::Uuid;

use crate::host::block::Disk;
use crate::host::block::superblock::crc32c;

const PREFIX: [u8; 3] = *b"nb\x01";

pub fn new(disk: &Disk, wiped: bool) -> Uuid {
    let (_, random) = Uuid::new_v4().as_u64_pair();
    Uuid::from_u64_pair(stamp(disk, wiped), random)
}

fn stamp(disk: &Disk, wiped: bool) -> u64 {
    let key = disk.key.as_deref().unwrap_or_default();
    let [a, b, c, d] = crc32c(!0, key.as_bytes()).to_be_bytes();
    let [x, y, z] = PREFIX;
    // The seventh byte starts with the UUID's version: 8, for one of private design.
    u64::from_be_bytes([x, y, z, wiped.into(), a, b, 0x80 | (c & 0xf), d])
}

pub fn is_ours(uuid: Uuid) -> bool {
    uuid.as_bytes().starts_with(&PREFIX) && uuid.get_version_num() == 8
}

/// Whether it was made on this very disk, and not on one that this is a copy of.
pub fn was_made_on(uuid: Uuid, disk: &Disk) -> bool {
    uuid.as_u64_pair().0 == stamp(disk, false) || records_wipe_of(uuid, disk)
}

pub fn records_wipe_of(uuid: Uuid, disk: &Disk) -> bool {
    uuid.as_u64_pair().0 == stamp(disk, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_tells_its_own_disk_from_a_copy() {
        let disk = |key: &str| Disk {
            key: Some(key.to_owned()),
            ..Disk::default()
        };
        let (own, copy) = (disk("vol01"), disk("vol02"));
        let (wiped, plain) = (new(&own, true), new(&own, false));
        assert!(is_ours(wiped) && is_ours(plain) && !is_ours(Uuid::new_v4()));
        assert!(records_wipe_of(wiped, &own) && !records_wipe_of(plain, &own));
        assert!(was_made_on(plain, &own) && !was_made_on(wiped, &copy));
        // Disks in the field carry this form.
        assert!(plain.to_string().starts_with("6e620100-"));
    }
}
