//! nodeboot takes a fresh cloud virtual machine to a Ready Kubernetes node, and sees it out again.
//!
//! The library exists for the binary and its tests, and is not a stable interface.
//! Imports point down this list, never up.

pub mod cli;

pub mod rehearsal;

pub mod boot;
pub mod watch;

pub mod plan;

pub mod kubelet;
pub mod lifecycle;
pub mod scripts;
pub mod storage;

pub mod kube;
pub mod platform;

pub mod input;

pub mod spec;

pub mod document;

pub mod host;
