//! Taking a node out of service: cordon, drain, and stopping its kubelet.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::instance::Instance;
use crate::apply::node::access;
use crate::host::progress::{self, step};
use crate::kube::drain::{Deadline, OUTAGE_TIMEOUT, evict_all};
use crate::kube::node::{self, Severity};
use crate::kube::{self, Api};
use crate::lifecycle::state::LifecycleState;

/// The API server and the Node's name, if the kubelet has joined.
fn connect(instance: &Instance) -> Option<(Api, &str)> {
    let kubelet = instance.kubelet.as_ref()?;
    let access = access(&instance.options.host, &instance.platform, kubelet);
    Some((access.open().ok()?, &kubelet.node_name))
}

/// Leaves an Event on the Node, if there is one to be reached.
pub async fn record_event(instance: &Instance, severity: Severity, reason: &str, message: &str) {
    if let Some((api, name)) = connect(instance) {
        node::record_event(&api, name, severity, reason, message).await;
    }
}

/// Cordons the Node and, given a limit, drains it. With no Node there is nothing to do.
pub async fn cordon_and_drain(
    instance: &Instance,
    reason: &str,
    limit: Option<Deadline>,
) -> Result<()> {
    if instance.kubelet.is_none() {
        return Ok(());
    }
    let cordon = async {
        let Some((api, name)) = connect(instance) else {
            progress::skipped("the kubelet never joined");
            return Ok(None);
        };
        let time_left = limit.map_or(Duration::MAX, |limit| {
            limit.at.saturating_duration_since(Instant::now())
        });
        let timeout = Duration::from_secs(time_left.min(OUTAGE_TIMEOUT).as_secs().max(1));
        if !kube::retry(timeout, async || node::cordon(&api, name, reason).await).await? {
            progress::skipped("there is no Node");
            return Ok(None);
        }
        progress::note(reason);
        Ok(Some((api, name)))
    };
    let Some((api, name)) = step("cordon", cordon).await? else {
        return Ok(());
    };

    let cordoned = node::record_event(&api, name, Severity::Normal, "Cordoned", reason);
    let Some(limit) = limit else {
        cordoned.await;
        return Ok(());
    };
    let drain = step("drain", async {
        let count = evict_all(&api, name, limit).await?;
        progress::note(format!("{count} pod(s) evicted"));
        Ok(count)
    });
    let ((), drained) = tokio::join!(cordoned, drain);
    let (severity, event, message) = match &drained {
        Ok(count) => (
            Severity::Normal,
            "Drained",
            format!("{count} pod(s) evicted: {reason}"),
        ),
        Err(error) => (Severity::Warning, "DrainIncomplete", format!("{error:#}")),
    };
    node::record_event(&api, name, severity, event, &message).await;
    drained.map(drop)
}

/// Undoes a cordon that is nodeboot's own.
pub async fn uncordon(instance: &Instance) -> Result<()> {
    let Some((api, name)) = connect(instance) else {
        return Ok(());
    };
    step("uncordon", async {
        if node::uncordon(&api, name).await? {
            let message = "No notice stands any more";
            node::record_event(&api, name, Severity::Normal, "Uncordoned", message).await;
        } else {
            progress::skipped("any cordon is not nodeboot's");
        }
        Ok(())
    })
    .await
}

pub async fn stop_kubelet(instance: &Instance) -> Result<()> {
    let Some(kubelet) = &instance.kubelet else {
        return Ok(());
    };
    let executor = instance.executor(&LifecycleState::default());
    step("stop kubelet", executor.stop_kubelet(kubelet)).await
}
