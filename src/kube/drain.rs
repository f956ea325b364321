//! Evicting this node's pods, within their disruption budgets, and waiting for them to go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Api, ApiError};
use crate::host::progress;

/// How long the API server may be out of reach before a drain stops waiting for it.
pub const OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);
const EVICTIONS_AT_ONCE: usize = 16;

#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Instant,
    /// The machine stops then, so grace periods are cut to fit.
    pub is_final: bool,
}

impl Deadline {
    pub fn within(limit: Duration) -> Self {
        Self {
            at: Instant::now() + limit,
            is_final: false,
        }
    }
}

#[derive(Deserialize)]
struct PodList {
    items: Vec<Pod>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: PodSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    deletion_timestamp: Option<String>,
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
struct PodSpec {
    termination_grace_period_seconds: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Pod {
    /// DaemonSet and mirror pods would come straight back, and finished ones run nothing.
    /// An evicted pod shows as finished too, a while before its volumes are released.
    fn must_go(&self) -> bool {
        let is_finished = matches!(self.status.phase.as_str(), "Succeeded" | "Failed");
        let is_daemon = |owner: &Owner| owner.controller && owner.kind == "DaemonSet";
        !(self.metadata.owner_references.iter().any(is_daemon)
            || self
                .metadata
                .annotations
                .contains_key("kubernetes.io/config.mirror")
            || (is_finished && self.metadata.deletion_timestamp.is_none()))
    }
}

/// Returns how many pods went. At the deadline, the error names those that stayed and why.
pub async fn evict_all(api: &Api, node: &str, deadline: Deadline) -> Result<usize> {
    let mut ours = BTreeSet::new();
    let mut holding_up = String::from("the list of pods");
    let rounds = async {
        let mut last_contact = Instant::now();
        for round in 0_u32.. {
            match list(api, node).await {
                Ok(mut pods) => {
                    last_contact = Instant::now();
                    // A pod may be bound just as the cordon lands. One that comes much later
                    // tolerates cordons, and would be replaced as fast as it was evicted.
                    if round < 3 || ours.is_empty() {
                        ours.extend(pods.iter().map(|pod| pod.metadata.uid.clone()));
                    }
                    pods.retain(|pod| ours.contains(&pod.metadata.uid));
                    if pods.is_empty() {
                        break;
                    }
                    holding_up = evict_each(api, &pods, deadline).await;
                }
                Err(error) if last_contact.elapsed() > OUTAGE_TIMEOUT => bail!(error),
                Err(error) => holding_up = format!("the list of pods: {error}"),
            }
            progress::waiting(&holding_up);
            sleep((Duration::from_millis(250) * (round + 1)).min(Duration::from_secs(2))).await;
        }
        Ok(())
    };
    match timeout_at(deadline.at, rounds).await {
        Ok(result) => result.map(|()| ours.len()),
        Err(_) => bail!("out of time, still waiting for {holding_up}"),
    }
}

async fn list(api: &Api, node: &str) -> Result<Vec<Pod>, ApiError> {
    let selector = format!("spec.nodeName={node}");
    let listed: PodList = api.get(&["pods"], &[("fieldSelector", &selector)]).await?;
    Ok(listed.items.into_iter().filter(Pod::must_go).collect())
}

/// Asks for every pod's eviction, and describes what is left.
async fn evict_each(api: &Api, pods: &[Pod], deadline: Deadline) -> String {
    let mut left = Vec::new();
    for batch in pods.chunks(EVICTIONS_AT_ONCE) {
        left.extend(join_all(batch.iter().map(|pod| evict(api, pod, deadline))).await);
    }
    // Those that are held up say more than those that are on their way.
    left.sort_by_key(|(is_leaving, _)| *is_leaving);
    let named: Vec<String> = left.into_iter().map(|(_, words)| words).take(5).collect();
    format!("{} pod(s): {}", pods.len(), named.join(", "))
}

async fn evict(api: &Api, pod: &Pod, deadline: Deadline) -> (bool, String) {
    let Metadata {
        name,
        namespace,
        uid,
        ..
    } = &pod.metadata;
    let mut options = json!({ "preconditions": { "uid": uid } });
    let seconds_left = deadline
        .at
        .saturating_duration_since(Instant::now())
        .as_secs()
        .max(1);
    if deadline.is_final && pod.spec.termination_grace_period_seconds.unwrap_or(30) > seconds_left {
        options["gracePeriodSeconds"] = seconds_left.into();
    }
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": name, "namespace": namespace },
        "deleteOptions": options,
    });
    let asked = match pod.metadata.deletion_timestamp {
        Some(_) => Ok(()),
        None => {
            api.post(
                &["namespaces", namespace, "pods", name, "eviction"],
                &eviction,
            )
            .await
        }
    };
    match asked {
        Ok(()) | Err(ApiError::Refused(404, _)) => (true, format!("{namespace}/{name} (stopping)")),
        Err(ApiError::Refused(429, why)) if why.contains("disruption budget") => (
            false,
            format!("{namespace}/{name} (held by a disruption budget)"),
        ),
        Err(error) => (false, format!("{namespace}/{name} ({error})")),
    }
}

#[cfg(test)]
mod tests {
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
