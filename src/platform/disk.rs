//! What a cloud calls a disk, as opposed to what the kernel does.

use crate::host::Host;
use crate::host::block::Disk;

pub struct DiskIdentity;

pub trait DiskNamer {
    /// Answers from the machine alone, so that it works with the metadata service down.
    fn identify(&self, host: &Host, disk: &Disk) -> anyhow::Result<DiskIdentity>;
}
