//! nodeboot takes a fresh cloud virtual machine to a Ready Kubernetes node, and sees it out again.
//!
//! This library offers nothing to other programs. It exists for the binary and its tests, and any
//! of it may change in any release. Imports point down this list, never up.

mod cli;

mod rehearsal;

mod agent;

mod apply;

mod lifecycle;
mod storage;

mod kube;
mod platform;

mod plan;

mod input;

mod spec;

mod document;

mod host;

#[doc(hidden)]
pub mod testing;

pub use cli::main;
