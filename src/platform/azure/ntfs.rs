//! Reads an NTFS volume's label and the names at its top, with no driver and no mount.
//!
//! It serves as proof that a disk may be erased, so anything unusual gives no answer at all.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// A new volume's file table is far smaller, and never shrinks.
const LARGEST_TABLE: u64 = 4 << 20;
/// The table's first records are the filesystem's own.
const SYSTEM_RECORDS: usize = 16;
const VOLUME_RECORD: usize = 3;
const ROOT_RECORD: u64 = 5;

const FILE_NAME: u64 = 0x30;
const VOLUME_NAME: u64 = 0x60;
const DATA: u64 = 0x80;
const END: u64 = 0xffff_ffff;
/// The kind of name that only abbreviates another.
const DOS_NAME: u64 = 2;

#[derive(Debug, Default)]
pub struct Survey {
    pub label: String,
    pub names: Vec<String>,
}

pub fn survey(volume: &File) -> Option<Survey> {
    let boot = read(volume, 0, 512).filter(|boot| boot.get(3..11) == Some(b"NTFS    "))?;
    // A size past 128 is written as a negative power of two.
    let size = |at, unit: u64| match number(&boot, at, 1)? {
        count @ 1..=128 => Some(count * unit),
        power => 1_u64.checked_shl(256 - power as u32),
    };
    let cluster = size(13, 1)?
        .checked_mul(number(&boot, 11, 2)?)
        .filter(|size| *size <= 2 << 20)?;
    let record_size = size(64, cluster).filter(|size| (512..=4096).contains(size))?;
    let start = number(&boot, 48, 8)?.checked_mul(cluster)?;
    let first = mended(&read(volume, start, record_size)?)?;
    let table = table(volume, &first, cluster)?;

    let mut found = Survey::default();
    for (index, record) in table.chunks(record_size as usize).enumerate() {
        if record.iter().all(|byte| *byte == 0) {
            continue;
        }
        let record = mended(record)?;
        if number(&record, 22, 2)? & 1 == 0 {
            continue;
        }
        for (kind, attribute) in attributes(&record)? {
            if kind == VOLUME_NAME && index == VOLUME_RECORD {
                found.label = text(value(attribute)?)?;
            } else if kind == FILE_NAME && index >= SYSTEM_RECORDS {
                let name = value(attribute)?;
                if number(name, 0, 6)? == ROOT_RECORD && number(name, 65, 1)? != DOS_NAME {
                    let length = number(name, 64, 1)? as usize * 2;
                    found.names.push(text(name.get(66..66 + length)?)?);
                }
            }
        }
    }
    Some(found)
}

pub fn read(file: &File, at: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(length).ok()?];
    file.read_exact_at(&mut bytes, at).ok()?;
    Some(bytes)
}

/// The whole file table, from the extents that its own record lists.
fn table(volume: &File, record: &[u8], cluster: u64) -> Option<Vec<u8>> {
    let (_, data) = attributes(record)?
        .into_iter()
        .find(|(kind, _)| *kind == DATA)?;
    let size = number(data, 56, 8).filter(|size| *size <= LARGEST_TABLE)?;
    let mut extents = data.get(number(data, 32, 2)? as usize..)?;
    let (mut table, mut position) = (Vec::new(), 0_u64);
    while (table.len() as u64) < size {
        let widths = number(extents, 0, 1)? as usize;
        let (count_width, step_width) = (widths & 15, widths >> 4);
        let length = number(extents, 1, count_width)?.checked_mul(cluster)?;
        let step = number(extents, 1 + count_width, step_width)?;
        // The step from the last extent is signed.
        let unused = 64 - 8 * step_width;
        position = position.checked_add_signed((step << unused) as i64 >> unused)?;
        let length = length.min(size - table.len() as u64);
        table.extend(read(volume, position.checked_mul(cluster)?, length)?);
        extents = extents.get(1 + count_width + step_width..)?;
    }
    Some(table)
}

/// Each sector of a record ends in a stamp that shows up a torn write. Puts back what it hid.
fn mended(record: &[u8]) -> Option<Vec<u8>> {
    let stamps = record.get(number(record, 4, 2)? as usize..)?;
    let mut mended = record.starts_with(b"FILE").then(|| record.to_vec())?;
    for (index, sector) in mended.chunks_mut(512).enumerate() {
        let end = sector
            .get_mut(510..512)
            .filter(|end| stamps.starts_with(end))?;
        end.copy_from_slice(stamps.get(2 * index + 2..2 * index + 4)?);
    }
    Some(mended)
}

fn attributes(record: &[u8]) -> Option<Vec<(u64, &[u8])>> {
    let mut rest = record.get(number(record, 20, 2)? as usize..)?;
    let mut found = Vec::new();
    while number(rest, 0, 4)? != END {
        let (attribute, after) = rest.split_at_checked(number(rest, 4, 4)? as usize)?;
        found.push((number(attribute, 0, 4)?, attribute));
        rest = after;
    }
    Some(found)
}

/// Of an attribute that is kept within its record.
fn value(attribute: &[u8]) -> Option<&[u8]> {
    let from = attribute.get(number(attribute, 20, 2)? as usize..)?;
    let is_resident = number(attribute, 8, 1)? == 0;
    (from.get(..number(attribute, 16, 4)? as usize)).filter(|_| is_resident)
}

/// Little-endian, of one to eight bytes.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let bytes = bytes
        .get(at..at + width)
        .filter(|_| (1..=8).contains(&width))?;
    Some((bytes.iter().rev()).fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn text(utf16: &[u8]) -> Option<String> {
    let units = utf16.as_chunks().0.iter().copied().map(u16::from_le_bytes);
    char::decode_utf16(units).collect::<Result<_, _>>().ok()
}
