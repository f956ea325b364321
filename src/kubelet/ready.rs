//! Waiting until this boot's Node is Ready.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

use super::setup::Setup;
use super::{Registration, diagnosis};
use crate::host::progress;
use crate::host::retry::Backoff;
use crate::host::state::State;
use crate::kube::kubeconfig::Access;
use crate::kube::node::{self, Node};
use crate::kube::{Api, ApiError};
use crate::spec::{Kubelet, TaintKey};

/// What stands between this machine and a Ready Node.
#[derive(Clone, Debug, PartialEq)]
pub enum NotReadyReason {
    Api(ApiError),
    Unregistered,
    /// The Node's status is from an earlier boot, or from before the kubelet was stopped.
    Stale,
    NotReady(String),
    Tainted(String),
}

impl std::fmt::Display for NotReadyReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Api(error) => error.fmt(f),
            Self::Unregistered => f.write_str("registration: there is no such Node"),
            Self::Stale => {
                f.write_str("registration: the Node's status is not from this start of the kubelet")
            }
            Self::NotReady(why) if why.to_lowercase().contains("network") => {
                write!(f, "network plugin: {why}")
            }
            Self::NotReady(why) => write!(f, "the Node is not Ready: {why}"),
            Self::Tainted(key) => write!(f, "the taint {key} has not been lifted"),
        }
    }
}

struct Criteria<'a> {
    boot_id: String,
    stale_heartbeat: Option<String>,
    without_taints: &'a [TaintKey],
}

impl Criteria<'_> {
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

/// Gives the Ready Node and the connection that saw it. At the deadline, diagnoses.
pub async fn wait(
    access: &Access,
    state: &State,
    name: &str,
    kubelet: &Kubelet,
    setup: &Setup,
) -> Result<(Api, Node)> {
    let criteria = Criteria {
        boot_id: access.host.boot_id().unwrap_or_default(),
        stale_heartbeat: state.load::<Registration>()?.stale_heartbeat,
        without_taints: &kubelet.ready_without_taints,
    };
    let reason = RefCell::new(NotReadyReason::Api(ApiError::Endpoint(
        "no answer yet".to_owned(),
    )));
    let commentary = async {
        loop {
            sleep(Duration::from_secs(1)).await;
            progress::waiting(&format!("Node {name}: {}", reason.borrow()));
        }
    };
    let limit = kubelet.ready_timeout;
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
    let cause = diagnosis::explain(access, setup, last).await;
    Err(anyhow!("Node {name} was not Ready within {limit}: {cause}"))
}

async fn follow(
    access: &Access,
    name: &str,
    criteria: &Criteria<'_>,
    reason: &RefCell<NotReadyReason>,
) -> (Api, Node) {
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
    loop {
        let api = match access.open().await {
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
        match watched {
            Ok(Some(node)) => return (api, node),
            Ok(None) => sleep(Duration::from_millis(50)).await,
            Err(error) => {
                reason.replace(NotReadyReason::Api(error));
                backoff.pause().await;
            }
        }
    }
}

/// A Node stays Ready for most of a minute after its kubelet stops. Within one boot only its
/// heartbeat tells that from a fresh Ready, so the last one is kept.
pub async fn note_kubelet_stopped(access: &Access, state: &State, name: &str) -> Result<()> {
    let seen = async { node::get(&access.open().await?, name).await };
    let Ok(Some(node)) = seen.await else {
        return Ok(());
    };
    let heartbeat = node
        .ready_condition()
        .and_then(|ready| ready.last_heartbeat_time.clone());
    state.update(|registration: &mut Registration| registration.stale_heartbeat = heartbeat)
}
