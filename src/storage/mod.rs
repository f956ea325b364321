//! Volumes: found, judged, formatted, mounted and kept.
//!
//! `select` picks disks and `decision` judges them, both without I/O. `run` takes every volume
//! through `volume` at once, and then writes down what must hold at the next boot.

mod array;
mod carry;
mod copy;
mod decision;
mod filesystem;
mod fstab;
mod group;
mod inspect;
mod inventory;
mod ledger;
pub mod managed_files;
mod members;
mod mounting;
mod order;
mod owned_uuid;
mod place;
mod probe;
mod release;
mod run;
mod select;
mod services;
mod volume;

use anyhow::Result;

pub use inspect::VolumeChange;
pub use inventory::DiskSummary;

use crate::host::Host;
use crate::host::block::{self, mounts::Mounts};
use crate::host::state::State;
use crate::platform::disk::DiskNamer;
use crate::spec::Spec;
use run::Run;

pub struct Storage<'a> {
    pub host: &'a Host,
    pub state: &'a State,
    pub namer: &'a dyn DiskNamer,
    pub spec: &'a Spec,
    /// The units that must not run ahead of their mounts, the container runtime first.
    pub consumers: &'a [String],
}

impl Storage<'_> {
    /// Brings every volume to its mount, each as a step. Also called with no volumes, to
    /// forget those that have left the configuration; unless one has, that starts no program.
    pub async fn prepare(&self) -> Result<()> {
        Run::new(self)?.prepare().await
    }

    /// Changes nothing and waits for nothing.
    pub async fn inspect(&self) -> Result<Vec<VolumeChange>> {
        inspect::all(&Run::new(self)?).await
    }

    /// Lets go of instance store before a hibernation blanks it under its mounts. The next
    /// [`Self::prepare`] starts the services that this stops.
    pub async fn release_instance_store(&self) -> Result<()> {
        release::instance_store(&Run::new(self)?).await
    }
}

pub fn survey(host: &Host, namer: &dyn DiskNamer) -> Result<Vec<DiskSummary>> {
    let (disks, _) = inventory::look(host, namer, &[])?;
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
