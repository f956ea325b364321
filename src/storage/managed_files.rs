//! What volumes leave on the root disk, for a machine that is to become an image.

use std::path::PathBuf;

use anyhow::Result;

use super::fstab::Fstab;
use super::ledger::VolumeState;
pub use super::services::guards;
use crate::host::Host;
use crate::host::state::Record;

/// The record that must outlast a clearing. Other instances ignore it, and without it this one
/// would repeat a wipe and forget which disks are its own.
pub const LEDGER: &str = VolumeState::NAME;

/// Where nodeboot's lines in fstab mount things.
pub fn fstab_targets(host: &Host) -> Result<Vec<PathBuf>> {
    Ok(Fstab::read(host)?.own_targets())
}

pub fn remove_fstab_lines(host: &Host) -> Result<()> {
    let fstab = Fstab::read(host)?;
    fstab.with(&[]).map_or(Ok(()), |bytes| fstab.write(&bytes))
}
