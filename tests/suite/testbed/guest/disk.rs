//! A guest's data disks.

use std::path::Path;
use std::sync::Arc;

use tempfile::NamedTempFile;

/// A sparse, blank image and how it is attached. Clones share the image, so a disk can move to
/// another guest.
#[derive(Clone)]
pub struct Disk {
    pub(super) bus: Bus,
    image: Arc<NamedTempFile>,
}

#[derive(Clone)]
pub(super) enum Bus {
    Nvme { serial: String },

    Virtio { serial: String },
}

impl Disk {
    /// EBS gives its volume ID, without the hyphen, as the serial number.
    pub fn nvme(serial: &str, gibibytes: u64) -> Self {
        let serial = serial.to_owned();
        Self::new(Bus::Nvme { serial }, gibibytes)
    }

    pub fn virtio(serial: &str, gibibytes: u64) -> Self {
        let serial = serial.to_owned();
        Self::new(Bus::Virtio { serial }, gibibytes)
    }

    /// The raw image, to fill, enlarge or checksum while the guest is off.
    pub fn path(&self) -> &Path {
        self.image.path()
    }

    fn new(bus: Bus, gibibytes: u64) -> Self {
        let image = NamedTempFile::with_prefix("nodeboot-disk-").unwrap();
        image.as_file().set_len(gibibytes << 30).unwrap();
        let image = Arc::new(image);
        Self { bus, image }
    }
}
