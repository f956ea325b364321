//! The kubelet: its files, the gate that keeps it down, and the wait for its Node.

pub mod cce;
mod diagnosis;
pub mod distribution;
pub mod eks;
pub mod gate;
pub mod generic;
pub mod install;
pub mod ready;
pub mod reconcile;
pub mod setup;
pub mod system;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::host::state::{INSTANCE_FOLDER, Record};

/// What this instance has told the cluster. Another instance's means that the image is used.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Registration {
    labels: BTreeMap<String, String>,
    /// As they were when the Node was first Ready.
    taints: Option<BTreeSet<String>>,
    /// The Node's last sign of life from before nodeboot stopped the kubelet.
    stale_heartbeat: Option<String>,
}

impl Record for Registration {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "kubelet";
}
