//! Waiting until this boot's Node is Ready.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

use super::diagnosis::{self, NotReadyReason};
use super::registration::Registration;
use crate::host::progress;
use crate::host::state::State;
use crate::kube::kubeconfig::Access;
use crate::kube::node::{self, Node};
use crate::kube::watch::Pacing;
use crate::kube::{Api, ApiError};
use crate::plan::resource;
use crate::spec::TaintKey;

struct Criteria<'a> {
    boot_id: String,
    stale_heartbeat: Option<String>,
    without_taints: &'a [TaintKey],
}

impl<'a> Criteria<'a> {
    fn new(state: &State, without_taints: &'a [TaintKey]) -> Result<Self> {
        Ok(Self {
            boot_id: state.host.boot_id().unwrap_or_default(),
            stale_heartbeat: state.load::<Registration>()?.stale_heartbeat,
            without_taints,
        })
    }

    fn reason(&self, node: Option<&Node>) -> Option<NotReadyReason> {
        let Some(node) = node else {
            return Some(NotReadyReason::Unregistered);
        };
        let Some(ready) = node.ready_condition() else {
            return Some(NotReadyReason::NotReady(
                "it has reported nothing".to_owned(),
            ));
        };
        let is_old =
            self.stale_heartbeat.is_some() && ready.last_heartbeat_time == self.stale_heartbeat;
        if is_old || node.status.node_info.boot_id != self.boot_id {
            return Some(NotReadyReason::Stale);
        }
        if ready.status != "True" {
            return Some(NotReadyReason::NotReady(ready.message.clone()));
        }
        let is_on_node = |key: &&TaintKey| {
            node.spec
                .taints
                .iter()
                .any(|taint| taint.key == key.as_str())
        };
        let left = self.without_taints.iter().find(is_on_node)?;
        Some(NotReadyReason::Tainted(left.to_string()))
    }
}

/// One look.
pub async fn is_ready(
    access: &Access,
    state: &State,
    name: &str,
    without_taints: &[TaintKey],
) -> Result<bool> {
    let node = node::get(&access.open()?, name).await?;
    Ok(Criteria::new(state, without_taints)?
        .reason(node.as_ref())
        .is_none())
}

/// Gives the Ready Node and the connection that saw it. At the deadline, diagnoses.
pub async fn wait(access: &Access, state: &State, plan: &resource::Node) -> Result<(Api, Node)> {
    let name = plan.kubelet.node_name.as_str();
    let criteria = Criteria::new(state, &plan.ready_without_taints)?;
    let reason = RefCell::new(NotReadyReason::Api(ApiError::Endpoint(
        "no answer yet".to_owned(),
    )));
    let commentary = async {
        loop {
            sleep(Duration::from_secs(1)).await;
            progress::waiting(&format!("Node {name}: {}", reason.borrow()));
        }
    };
    let limit = plan.ready_timeout;
    tokio::select! {
        () = commentary => {}
        seen = timeout(limit.duration(), follow(access, name, &criteria, &reason)) => {
            if let Ok(ready) = seen {
                progress::note(name);
                return Ok(ready);
            }
        }
    }
    let last = reason.borrow().clone();
    let cause = diagnosis::explain(access, plan, last).await;
    Err(anyhow!("Node {name} was not Ready within {limit}: {cause}"))
}

async fn follow(
    access: &Access,
    name: &str,
    criteria: &Criteria<'_>,
    reason: &RefCell<NotReadyReason>,
) -> (Api, Node) {
    let mut pacing = Pacing::default();
    loop {
        let api = match access.open() {
            Ok(api) => api,
            Err(error) => {
                // Only local files were read, so looking again soon burdens nobody.
                reason.replace(NotReadyReason::Api(error));
                sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        let is_ready = |node: Option<&Node>| {
            criteria
                .reason(node)
                .map(|found| reason.replace(found))
                .is_none()
        };
        // A watch on a Node that does not exist says nothing, not even that it connected.
        let watched = match node::get(&api, name).await {
            Ok(Some(node)) if is_ready(Some(&node)) => return (api, node),
            Ok(Some(_)) => node::watch(&api, name, is_ready).await,
            Ok(None) => {
                reason.replace(NotReadyReason::Unregistered);
                node::watch(&api, name, is_ready).await
            }
            Err(error) => Err(error),
        };
        let has_failed = match watched {
            Ok(Some(node)) => return (api, node),
            Ok(None) => false,
            Err(error) => {
                reason.replace(NotReadyReason::Api(error));
                true
            }
        };
        api.respect_pause().await;
        pacing.pause(has_failed).await;
    }
}
