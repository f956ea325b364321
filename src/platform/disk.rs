//! What a cloud calls a disk, as opposed to what the kernel does.

use async_trait::async_trait;
use serde::Serialize;

use crate::host::Host;
use crate::host::block::Disk;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DiskIdentity {
    /// The name under which it was attached, without `/dev/`.
    pub declared_name: Option<String>,
    /// Needed only where the disk's serial number is not its volume id, or the start of it.
    pub volume_id: Option<String>,
    /// Of a data disk only.
    pub lun: Option<u16>,
    /// It is local to the host, and comes back blank after a stop.
    pub instance_store: bool,
    /// It is instance store that is proven to hold only what the cloud formatted it with.
    pub factory_fresh: bool,
}

#[async_trait(?Send)]
pub trait DiskNamer {
    /// Answers from the machine alone, so that it works with the metadata service down.
    async fn identify(&self, host: &Host, disk: &Disk) -> anyhow::Result<DiskIdentity>;
}
