//! The record of this instance's kubelet. Another instance's means that the image is a used one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::apply::file::{self, write};
use crate::apply::inspection::Inspection;
use crate::host::state::{INSTANCE_FOLDER, Record, State};
use crate::host::{Host, files};
use crate::kube::kubeconfig::certified_name;
use crate::plan::file::File;
use crate::plan::resource::{Kubelet, Node};

const WAS_READY: &str = "/run/nodeboot/was-ready";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Registration {
    kubelet: Option<Kubelet>,
    /// Every unit that has run the kubelet here, and that has not been stopped for another.
    units: BTreeSet<String>,
    /// The files that the kubelet makes for itself, and that an image must not carry.
    credentials: BTreeSet<String>,
    /// Those that the Node was last given.
    pub labels: BTreeMap<String, String>,
    /// As they were when the Node was first Ready.
    pub taints: Option<BTreeSet<String>>,
    /// The Node's last sign of life from before nodeboot stopped the kubelet.
    pub stale_heartbeat: Option<String>,
    /// It replaces a damaged record, so the Node may have been Ready before.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    was_lost: bool,
}

impl Registration {
    pub fn set_node_name(&mut self, name: &str) {
        if let Some(kubelet) = &mut self.kubelet {
            name.clone_into(&mut kubelet.node_name);
        }
    }
}

impl Record for Registration {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "kubelet";
}

/// For a disk that would not take the record. It skips the queue of writes, which that may hold up.
pub(super) fn note_ready_in_memory(state: &State) -> Result<()> {
    files::write(&state.host.path(WAS_READY), b"", files::PRIVATE)
}

/// The kubelet that a run set up on this instance, if one did.
pub fn kubelet(state: &State) -> Option<Kubelet> {
    let mut kubelet = state.find::<Registration>().ok()??.kubelet?;
    kubelet.node_name = joined_as(state).unwrap_or(kubelet.node_name);
    Some(kubelet)
}

/// The name in the kubelet's certificate, once its Node has been Ready. Until then the certificate
/// could be another machine's, which came with the image.
pub fn joined_as(state: &State) -> Option<String> {
    let record = state.try_find::<Registration>().ok()??;
    let kubelet = record.taints.and(record.kubelet)?;
    certified_name(&state.host, &kubelet.kubeconfig)
}

/// Whether its Node has ever been Ready. With the record damaged, it may have been.
pub fn has_joined(state: &State) -> bool {
    let saved = state.try_find::<Registration>();
    saved.map_or(true, |saved| {
        let is_in_memory = || state.host.path(WAS_READY).exists();
        saved.is_some_and(|it| it.taints.is_some() || it.was_lost || is_in_memory())
    })
}

/// Whether the image came with another instance's kubelet.
pub fn is_inherited(state: &State) -> bool {
    state.inherited::<Registration>().unwrap_or(false)
}

/// The kubelet of whichever instance was last here.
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

/// The units of earlier flavors' kubelets.
pub(in crate::apply) fn other_units(
    state: &State,
    planned: Option<&String>,
) -> Result<Vec<String>> {
    let units = state.load::<Registration>()?.units.into_iter();
    Ok(units.filter(|unit| Some(unit) != planned).collect())
}

/// Forgets those units, once they have been stopped.
pub(in crate::apply) async fn keep_only(state: &State, planned: Option<&String>) -> Result<()> {
    if other_units(state, planned)?.is_empty() {
        return Ok(());
    }
    let forget = |record: &mut Registration| {
        record.units.retain(|unit| Some(unit) == planned);
        record.kubelet.take_if(|_| planned.is_none());
    };
    state.update(forget).await
}

pub(in crate::apply) async fn inspect(
    found: &mut Inspection,
    node: &Node,
    files: &[File],
) -> Result<()> {
    found.credentials = credentials(&found.state.host)?;
    found.credentials.extend(node.credential_files.clone());
    if found.state.inherited::<Registration>()? {
        let warning = "this image came from a used machine; dropping that node's credentials";
        found.warnings.push(warning.to_owned());
        for path in &node.credential_files {
            write::remove(found, path)?;
        }
    }
    let saved = found.state.find::<Registration>()?;
    let mut record = saved.clone().unwrap_or_default();
    record.was_lost |= saved.is_none() && has_joined(&found.state);
    record.units.insert(node.kubelet.unit.clone());
    (record.kubelet, record.credentials) = (Some(node.kubelet.clone()), found.credentials.clone());
    if saved.as_ref() != Some(&record) {
        found.records.push(found.state.encode(&record)?);
    }
    file::inspect(found, files).await
}

pub(in crate::apply) async fn apply(
    mut found: Inspection,
    node: &Node,
    files: &[File],
) -> Result<()> {
    inspect(&mut found, node, files).await?;
    file::commit(&found, files).await
}
