//! nodeboot takes a fresh cloud virtual machine to a Ready Kubernetes node, and sees it out again.
//!
//! The library exists for the binary and its tests, and is not a stable interface.

pub mod cli;
pub mod host;
pub mod input;
pub mod plan;
pub mod platform;
pub mod rehearsal;
pub mod spec;
pub mod storage;
