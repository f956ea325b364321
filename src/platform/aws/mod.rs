//! Amazon EC2.

pub mod disks;
