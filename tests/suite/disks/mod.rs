//! Volumes on loop devices, with the real mkfs, blkid, wipefs and mount.
//!
//! Arrays, logical volumes, swap and systemd need a kernel of their own, and are in `guest`.

mod azure;
mod batches;
mod carry;
mod damage;
mod groups;
mod kills;
mod links;
mod mounts;
mod partial;
mod plan;
mod refusals;
mod rig;
mod selection;
mod stalls;
pub mod store;
mod upgrade;
