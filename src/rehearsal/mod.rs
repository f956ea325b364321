//! The simulated clouds, cluster and machine, shared by `rehearse`, `diff` and the tests.

pub mod clouds;
pub mod cluster;
pub mod comparison;
mod disks;
mod image;
mod machine;
mod network;
pub mod scenario;
pub mod server;
pub mod simulation;

#[cfg(test)]
mod tests;
