//! The simulated clouds and cluster, shared by `rehearse` and the tests.

pub mod disks;
