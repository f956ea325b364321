//! Waiting until this boot's Node is Ready. The kubelet's certificate, if it has one, says which.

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
    let certified = access.certified_name();
    let node = node::get(&access.open()?, certified.as_deref().unwrap_or(name)).await?;
    Ok(Criteria::new(state, without_taints)?
        .reason(node.as_ref())
        .is_none())
}

/// Gives the connection that saw the Ready Node, its name and itself. At the deadline, diagnoses.
pub async fn wait(
    access: &Access,
    state: &State,
    plan: &resource::Node,
) -> Result<(Api, String, Node)> {
    let name = RefCell::new(plan.kubelet.node_name.clone());
    let criteria = Criteria::new(state, &plan.ready_without_taints)?;
    let reason = RefCell::new(NotReadyReason::Api(ApiError::Endpoint(
        "no answer yet".to_owned(),
    )));
    let commentary = async {
        loop {
            sleep(Duration::from_secs(1)).await;
            progress::waiting(&format!("Node {}: {}", name.borrow(), reason.borrow()));
        }
    };
    let limit = plan.ready_timeout;
    tokio::select! {
        () = commentary => {}
        seen = timeout(limit.duration(), follow(access, &name, &criteria, &reason)) => {
            if let Ok((api, node)) = seen {
                progress::note(name.borrow().as_str());
                return Ok((api, name.take(), node));
            }
        }
    }
    let (last, name) = (reason.borrow().clone(), name.take());
    let cause = diagnosis::explain(access, plan, last).await;
    Err(anyhow!("Node {name} was not Ready within {limit}: {cause}"))
}

async fn follow(
    access: &Access,
    awaited: &RefCell<String>,
    criteria: &Criteria<'_>,
    reason: &RefCell<NotReadyReason>,
) -> (Api, Node) {
    let mut pacing = Pacing::default();
    loop {
        // It is read before the credential, so that one which comes in between is noticed.
        let certified = access.certified_name();
        let name = certified
            .clone()
            .unwrap_or_else(|| awaited.borrow().clone());
        awaited.replace(name.clone());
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
        let watching = async {
            match node::get(&api, &name).await? {
                Some(node) if is_ready(Some(&node)) => return Ok(Some(node)),
                Some(_) => {}
                None => drop(reason.replace(NotReadyReason::Unregistered)),
            }
            node::watch(&api, &name, is_ready).await
        };
        // An agent that has just started may replace the certificate of its last start.
        let renamed = async {
            while access.certified_name() == certified {
                sleep(Duration::from_secs(1)).await;
            }
        };
        let watched = tokio::select! {
            biased;
            () = renamed => continue,
            watched = watching => watched,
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
