//! Volumes: found, judged, formatted, mounted and kept.
//!
//! `select` picks disks and `decision` decides what may be done to them, both without I/O.
//! `prepare` takes every volume through `volume` at once, and `inspect` says what it would do.

mod array;
mod carry;
mod copy;
mod decision;
mod erase;
mod filesystem;
pub mod fstab;
mod group;
mod inspect;
mod inventory;
mod job;
mod ledger;
mod links;
mod members;
mod mount_units;
mod mounting;
mod next_boot;
mod order;
mod owned_uuid;
mod place;
mod prepare;
mod probe;
mod release;
mod run;
mod select;
mod signatures;
mod tools;
mod volume;
mod writers;

use anyhow::Result;

pub use inspect::{VolumeChange, inspect};
pub use prepare::prepare;
pub use release::release_instance_store;
pub use run::{FstabEdit, Run, System, all_errors};
pub use tools::tools;

use crate::host::Host;
use crate::host::block::{self, mounts::Mounts};
use crate::host::state::Record;
use crate::platform::disk::DiskNamer;
use inventory::DiskSummary;

/// The record that must outlast `clear`. Other instances ignore it, and without it this one
/// would repeat a wipe and forget which disks are its own.
pub const LEDGER: &str = ledger::VolumeState::NAME;

pub async fn survey(host: &Host, namer: &dyn DiskNamer) -> Result<Vec<DiskSummary>> {
    let (disks, _) = inventory::candidates(host, namer, &[]).await?;
    Ok(disks.iter().map(DiskSummary::of).collect())
}

/// The size in bytes of the disk beneath `/`, if it can be told.
pub fn root_disk_size(host: &Host) -> Option<u64> {
    let disks = block::list(host).ok()?;
    let beneath = block::beneath(host, &disks, &Mounts::read(host).ok()?, "/");
    let name = beneath.first().filter(|_| beneath.len() == 1)?;
    let root = disks.iter().find(|disk| disk.name == *name)?;
    Some(root.size)
}
