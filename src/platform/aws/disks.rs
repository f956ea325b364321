//! EBS volumes and instance store, on Nitro and on Xen.

use crate::host::Host;
use crate::host::block::Disk;
use crate::platform::disk::{DiskIdentity, DiskNamer};

pub struct Ec2Disks;

impl DiskNamer for Ec2Disks {
    fn identify(&self, _host: &Host, _disk: &Disk) -> anyhow::Result<DiskIdentity> {
        Ok(DiskIdentity)
    }
}
