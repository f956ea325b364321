//! What the kubelet cannot do for its Node: annotations, and labels that changed after it
//! registered.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::registration::{self, Registration};
use crate::host::progress;
use crate::host::state::State;
use crate::kube::node::Node;
use crate::kube::{self, Api};
use crate::plan::identity::Identity;

pub async fn apply(
    api: &Api,
    state: &State,
    name: &str,
    identity: &Identity,
    node: &Node,
    timeout: Duration,
) -> Result<()> {
    let before: Registration = state.load()?;
    let wanted: BTreeMap<String, String> = (identity.labels.iter())
        .map(|(key, value)| (key.to_string(), value.to_string()))
        .collect();
    let labels = label_changes(&before.labels, &wanted, &node.metadata.labels);
    let annotations: BTreeMap<_, _> = (identity.annotations.iter())
        .filter(|(key, value)| node.metadata.annotations.get(key.as_str()) != Some(value))
        .collect();
    if labels.is_empty() && annotations.is_empty() {
        progress::skipped("already right");
    } else {
        let patch = json!({ "metadata": { "labels": labels, "annotations": annotations } });
        let path = ["nodes", name];
        kube::retry(timeout, async || api.patch(&path, &patch).await).await?;
        progress::note(format!(
            "{} annotation(s), {} label(s)",
            annotations.len(),
            labels.len()
        ));
    }

    let taints: BTreeSet<String> = identity.taints.iter().map(ToString::to_string).collect();
    if before
        .taints
        .as_ref()
        .is_some_and(|registered| *registered != taints)
    {
        progress::warn(
            "the taints have changed since this Node registered, and a node may not change its \
             own; use kubectl taint, or replace the instance",
        );
    }
    let note = |record: &mut Registration| {
        record.set_node_name(name);
        record.taints.get_or_insert(taints);
        (record.labels, record.stale_heartbeat) = (wanted, None);
    };
    if progress::tolerate(state.update(note).await).is_none() {
        // A drain gives up early on a node that has never been Ready.
        progress::tolerate(registration::note_ready_in_memory(state));
    }
    Ok(())
}

/// Only what the configuration changed is sent, so an operator's later edits stand.
fn label_changes<'a>(
    before: &'a BTreeMap<String, String>,
    wanted: &'a BTreeMap<String, String>,
    on_node: &BTreeMap<String, String>,
) -> BTreeMap<&'a String, Option<&'a String>> {
    (before.keys().chain(wanted.keys()))
        .filter(|key| wanted.get(*key) != before.get(*key) && wanted.get(*key) != on_node.get(*key))
        .map(|key| (key, wanted.get(key)))
        .collect()
}
