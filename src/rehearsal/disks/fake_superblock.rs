//! Just enough of a superblock for nodeboot to know it again.

use std::fs::{File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use uuid::Uuid;

use crate::host::block::superblock::{ARRAY_MEMBER, GROUP_MEMBER, SPAN, Superblock};

pub fn uuid_among(args: &[String]) -> Result<Uuid> {
    let mut values = args.iter().filter_map(|arg| arg.rsplit('=').next());
    let uuid = values.find_map(|value| Uuid::try_parse(value).ok());
    uuid.context("it was given no UUID")
}

pub fn write(image: &Path, kind: &str, uuid: Uuid) -> Result<()> {
    let (id, digits) = (uuid.as_bytes(), uuid.simple().to_string());
    let fields: [(u64, &[u8]); 2] = match kind {
        "xfs" => [(0, b"XFSB"), (32, id)],
        "ext4" => [(1080, &[0x53, 0xef]), (1128, id)],
        "swap" => [(4086, b"SWAPSPACE2"), (1036, id)],
        ARRAY_MEMBER => [(4096, &[0xfc, 0x4e, 0x2b, 0xa9]), (4112, id)],
        GROUP_MEMBER => [(512, b"LABELONE"), (544, digits.as_bytes())],
        other => bail!("there is no stand-in for {other}"),
    };
    let file = OpenOptions::new().write(true).open(image)?;
    for (at, bytes) in fields {
        file.write_all_at(bytes, at)?;
    }
    Ok(())
}

pub fn read(image: &Path) -> Result<Option<Superblock>> {
    let mut head = Vec::new();
    File::open(image)?
        .take(SPAN as u64)
        .read_to_end(&mut head)?;
    Ok(Superblock::parse(&head))
}

/// As blkid and wipefs would print it.
pub fn kind_of(image: &Path) -> Result<String> {
    Ok(read(image)?.map_or("", |found| found.kind).to_owned())
}
