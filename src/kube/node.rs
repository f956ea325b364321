//! This machine's Node object: reading it, cordoning it, and leaving Events on it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, ApiError};

/// Marks a cordon as nodeboot's own, and says why. An operator's cordon is never undone.
const CORDON_ANNOTATION: &str = "nodeboot/cordoned";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    pub status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<NodeTaint>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeTaint {
    pub key: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub conditions: Vec<Condition>,
    pub node_info: NodeInfo,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeInfo {
    #[serde(rename = "bootID")]
    pub boot_id: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub message: String,
    pub last_heartbeat_time: Option<String>,
}

impl Node {
    pub fn ready_condition(&self) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.kind == "Ready")
    }

    pub fn is_cordoned_by_us(&self) -> bool {
        self.metadata.annotations.contains_key(CORDON_ANNOTATION)
    }
}

pub async fn get(api: &Api, name: &str) -> Result<Option<Node>, ApiError> {
    match api.get(&["nodes", name], &[]).await {
        Err(error) if error.status() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

/// Shows `seen` each version of the Node until it returns true, or the watch ends.
pub async fn watch(
    api: &Api,
    name: &str,
    mut seen: impl FnMut(Option<&Node>) -> bool,
) -> Result<Option<Node>, ApiError> {
    let on_event = |event: Value| {
        let node = match event["type"].as_str()? {
            "ADDED" | "MODIFIED" => Node::deserialize(&event["object"]).ok(),
            "DELETED" => None,
            _ => return None,
        };
        seen(node.as_ref()).then_some(node)?
    };
    api.watch(&["nodes"], &format!("metadata.name={name}"), on_event)
        .await
}

/// Says whether there is a Node at all.
pub async fn cordon(api: &Api, name: &str, reason: &str) -> Result<bool, ApiError> {
    let Some(node) = get(api, name).await? else {
        return Ok(false);
    };
    if !node.spec.unschedulable {
        // The version makes this fail if an operator's cordon came in between.
        let metadata = json!({
            "resourceVersion": node.metadata.resource_version,
            "annotations": { CORDON_ANNOTATION: reason },
        });
        let patch = json!({ "metadata": metadata, "spec": { "unschedulable": true } });
        api.patch(&["nodes", name], &patch).await?;
    }
    Ok(true)
}

/// Says whether there was a cordon of ours to undo.
pub async fn uncordon(api: &Api, name: &str) -> Result<bool, ApiError> {
    if !get(api, name)
        .await?
        .is_some_and(|node| node.is_cordoned_by_us())
    {
        return Ok(false);
    }
    let metadata = json!({ "annotations": { CORDON_ANNOTATION: null } });
    let patch = json!({ "metadata": metadata, "spec": { "unschedulable": null } });
    api.patch(&["nodes", name], &patch).await.map(|()| true)
}

#[derive(Clone, Copy, Debug)]
pub enum Severity {
    Normal,
    Warning,
}

/// Leaves an Event on the Node. Nothing depends on one, so it is tried once, briefly.
pub async fn record_event(api: &Api, name: &str, severity: Severity, reason: &str, message: &str) {
    let now = humantime::format_rfc3339_seconds(api.host.now()).to_string();
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": { "generateName": "nodeboot-" },
        // The kubelet too puts the name where the UID goes, and kubectl looks for that.
        "involvedObject": { "kind": "Node", "name": name, "uid": name },
        "type": format!("{severity:?}"),
        "reason": reason,
        "message": message.chars().take(1000).collect::<String>(),
        "source": { "component": "nodeboot", "host": name },
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let posted = api.post(&["namespaces", "default", "events"], &event);
    if !matches!(
        tokio::time::timeout(Duration::from_secs(2), posted).await,
        Ok(Ok(()))
    ) {
        tracing::info!("the {reason} Event could not be recorded");
    }
}
