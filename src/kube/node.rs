//! This machine's Node object: reading it, and leaving Events on it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::watch::{Event, Kind, Watch};
use super::{Api, ApiError};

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
    pub(super) resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    managed_fields: Vec<ManagedFields>,
}

/// The API server's note of who set which fields.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedFields {
    manager: String,
    fields_v1: Value,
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
    volumes_in_use: Vec<IgnoredAny>,
    volumes_attached: Vec<IgnoredAny>,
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

    /// How many attachable volumes are still mounted or attached.
    pub(super) fn volumes(&self) -> usize {
        (self.status.volumes_in_use.len()).max(self.status.volumes_attached.len())
    }

    /// Who set its cordon, as far as the API server says.
    pub(super) fn cordoners(&self) -> impl Iterator<Item = &str> {
        let has_field = |it: &&ManagedFields| it.fields_v1["f:spec"]["f:unschedulable"].is_object();
        let entries = self.metadata.managed_fields.iter().filter(has_field);
        entries.map(|entry| entry.manager.as_str())
    }
}

pub async fn get(api: &Api, name: &str) -> Result<Option<Node>, ApiError> {
    match api.get(&["nodes", name], &[]).await {
        // A proxy's 404 has no message, and says nothing of the Node.
        Err(ApiError::Refused(404, message)) if !message.is_empty() => Ok(None),
        other => other.map(Some),
    }
}

/// Shows `seen` each version of the Node until it returns true, or the watch ends.
pub async fn watch(
    api: &Api,
    name: &str,
    mut seen: impl FnMut(Option<&Node>) -> bool,
) -> Result<Option<Node>, ApiError> {
    let mut watch = Watch::open(api, "nodes", &format!("metadata.name={name}"), "").await?;
    while let Some(Event { kind, object }) = watch.next().await? {
        match kind {
            Kind::Added | Kind::Modified if seen(Some(&object)) => return Ok(Some(object)),
            Kind::Deleted => drop(seen(None)),
            _ => {}
        }
    }
    Ok(None)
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
        "message": abridged(message),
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

/// An error names its step first, and a script's quoted lines end with the cause.
fn abridged(message: &str) -> String {
    let (head, tail) = (300, 700);
    if message.len() <= head + tail {
        return message.to_owned();
    }
    let start = message.get(..message.floor_char_boundary(head));
    let end = message.get(message.ceil_char_boundary(message.len() - tail)..);
    format!(
        "{} … {}",
        start.unwrap_or_default(),
        end.unwrap_or_default()
    )
}
