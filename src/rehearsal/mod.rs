//! The simulated clouds, cluster and machine, shared by `rehearse`, `diff` and the tests.

pub mod azure;
pub mod cce;
pub mod clouds;
pub mod cluster;
pub mod comparison;
mod disks;
pub mod ec2;
mod image;
mod machine;
mod network;
pub mod scenario;
pub mod server;
pub mod simulation;

#[cfg(test)]
mod tests;
