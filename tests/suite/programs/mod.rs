//! `check` against the real kubelet and containerd, on generated configurations.
//!
//! The generators know nothing of nodeboot's tables. What they mean to be good or bad only shapes
//! the mix: the real program gives each verdict.

mod containerd;
mod karpenter;
mod kubelet;
mod recipe;
mod trial;

use std::path::PathBuf;

use crate::testbed::provided;

fn containerds() -> [PathBuf; 2] {
    ["NODEBOOT_CONTAINERD_1_7", "NODEBOOT_CONTAINERD_2"]
        .map(|it| provided(it).join("usr/bin/containerd"))
}

fn count(usual: u64, full: u64) -> u64 {
    std::env::var_os("NODEBOOT_FULL").map_or(usual, |_| full)
}
