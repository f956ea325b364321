//! The simulated clouds, cluster and machine, shared by `rehearse`, `diff` and the tests.

mod clock;
pub mod clouds;
pub mod cluster;
pub mod comparison;
pub mod configuration;
mod disks;
pub mod fault;
pub mod fitting;
mod image;
mod injection;
mod machine;
mod network;
mod references;
mod runtime;
pub mod scenario;
mod scripts;
pub mod server;
pub mod shape;
pub mod simulation;

#[cfg(test)]
mod tests;
