//! Volumes: found, judged, formatted, mounted and kept.

use anyhow::Result;
use serde::Serialize;

use crate::host::Host;
use crate::host::state::State;
use crate::platform::disk::DiskNamer;
use crate::spec::Spec;

pub struct Storage<'a> {
    pub host: &'a Host,
    pub state: &'a State,
    pub namer: &'a dyn DiskNamer,
    pub spec: &'a Spec,
    /// The units that must not run ahead of their mounts, the container runtime first.
    pub consumers: &'a [String],
}

/// What `run` would do about one volume, and why.
#[derive(Serialize)]
pub struct Forecast {
    pub volume: String,
    pub disks: Vec<String>,
    /// `format`, `reuse`, `refuse`, `wait` and so on.
    pub action: String,
    pub reason: String,
}

/// One disk, as `facts` shows it.
#[derive(Serialize)]
pub struct Sighting {
    pub device: String,
}

impl std::fmt::Display for Sighting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.device)
    }
}

impl Storage<'_> {
    /// Brings every volume to its mount, each as a step. Also called with no volumes, to
    /// forget those that have left the configuration; that starts no program.
    pub async fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Changes nothing and waits for nothing.
    pub async fn forecast(&self) -> Result<Vec<Forecast>> {
        Ok(Vec::new())
    }

    /// Lets go of instance store before a hibernation blanks it under its mounts.
    pub async fn release_instance_store(&self) -> Result<()> {
        Ok(())
    }
}

pub fn survey(_host: &Host, _namer: &dyn DiskNamer) -> Result<Vec<Sighting>> {
    Ok(Vec::new())
}

/// The size in bytes of the disk beneath `/`, if it can be told.
pub fn root_disk_size(_host: &Host) -> Option<u64> {
    None
}
