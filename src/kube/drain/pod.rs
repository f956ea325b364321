//! What a drain needs to know of a pod.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

/// That of `system-cluster-critical`. Only `system-node-critical` is higher.
const CRITICAL_PRIORITY: i64 = 2_000_000_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    /// When its grace period ends, once it has been evicted or deleted.
    pub deletion_timestamp: Option<String>,
    annotations: BTreeMap<String, IgnoredAny>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    termination_grace_period_seconds: Option<u64>,
    priority: i64,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Pod {
    /// DaemonSet and mirror pods would come straight back, and finished ones run nothing.
    /// An evicted pod shows as finished too, a while before its volumes are released.
    pub fn must_go(&self) -> bool {
        let Metadata {
            owner_references,
            annotations,
            deletion_timestamp,
            ..
        } = &self.metadata;
        let is_daemon = |owner: &Owner| owner.controller && owner.kind == "DaemonSet";
        !(owner_references.iter().any(is_daemon)
            || annotations.contains_key("kubernetes.io/config.mirror")
            || (self.is_finished() && deletion_timestamp.is_none()))
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_critical(&self) -> bool {
        self.spec.priority >= CRITICAL_PRIORITY
    }

    pub fn grace_seconds(&self) -> u64 {
        self.spec.termination_grace_period_seconds.unwrap_or(30)
    }

    /// How many volumes it may keep attached to its node.
    pub fn claims(&self) -> usize {
        let is_claim =
            |it: &&Volume| it.persistent_volume_claim.is_some() || it.ephemeral.is_some();
        let claims = self.spec.volumes.iter().filter(is_claim).count();
        if self.is_finished() { 0 } else { claims }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_finished_pod_is_left_but_an_evicted_one_is_awaited_until_it_has_gone() {
        let must_go = |deleted: Option<&str>| {
            let pod = json!({ "metadata": { "deletionTimestamp": deleted }, "status": { "phase": "Failed" } });
            Pod::deserialize(pod).unwrap().must_go()
        };
        assert!(!must_go(None) && must_go(Some("2027-01-01T00:00:00Z")));
    }
}
