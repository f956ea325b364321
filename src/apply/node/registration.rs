//! The record of this instance's kubelet. Another instance's means that the image is a used one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::apply::file::write;
use crate::apply::inspection::Inspection;
use crate::host::Host;
use crate::host::state::{INSTANCE_FOLDER, Record, State};
use crate::plan::resource::{Kubelet, Node};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Registration {
    kubelet: Option<Kubelet>,
    /// The files that the kubelet makes for itself, and that an image must not carry.
    credentials: BTreeSet<String>,
    /// Those that the Node was last given.
    pub labels: BTreeMap<String, String>,
    /// As they were when the Node was first Ready.
    pub taints: Option<BTreeSet<String>>,
    /// The Node's last sign of life from before nodeboot stopped the kubelet.
    pub stale_heartbeat: Option<String>,
}

impl Record for Registration {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "kubelet";
}

/// The kubelet that a run set up on this instance, if one did.
pub fn kubelet(state: &State) -> Option<Kubelet> {
    state.find::<Registration>().ok()??.kubelet
}

/// The same for whichever instance was last here.
pub fn last_kubelet(host: &Host) -> Option<Kubelet> {
    kubelet(&State::of_last_writer::<Registration>(host).ok()??)
}

/// Whichever instance noted them, since the files came along with its image.
pub(in crate::apply) fn credentials(host: &Host) -> Result<BTreeSet<String>> {
    let state = State::of_last_writer::<Registration>(host)?;
    state.map_or(Ok(BTreeSet::new()), |state| {
        Ok(state.load::<Registration>()?.credentials)
    })
}

pub(in crate::apply) fn inspect(found: &mut Inspection, node: &Node) -> Result<()> {
    found.credentials = credentials(&found.state.host)?;
    found.credentials.extend(node.credential_files.clone());
    if found.state.inherited::<Registration>()? {
        let warning = "this image came from a used machine; dropping that node's credentials";
        found.warnings.push(warning.to_owned());
        for path in &node.credential_files {
            write::remove(found, path)?;
        }
    }
    Ok(())
}

pub(in crate::apply) async fn apply(state: &State, node: &Node) -> Result<()> {
    let mut found = Inspection::new(state)?;
    inspect(&mut found, node)?;
    write::commit(&found).await?;
    let claim = |record: &mut Registration| {
        (record.kubelet, record.credentials) = (Some(node.kubelet.clone()), found.credentials);
    };
    state.update(claim).await
}
