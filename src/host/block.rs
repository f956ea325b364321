//! The block-device inventory.

/// A whole disk as the kernel shows it.
pub struct Disk;
