//! The Node: reached with the kubelet's credential, waited for, and given its metadata.

mod diagnosis;
mod ready;
mod reconcile;
pub mod registration;

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;

use super::Executor;
use super::inspection::{Change, Inspection};
use super::inventory::Inventory;
use crate::host::Host;
use crate::host::progress::step;
use crate::host::state::State;
use crate::kube::credential::TokenSource;
use crate::kube::kubeconfig::Access;
use crate::kube::{self, Api, ApiError, cordon, node};
use crate::plan::gate;
use crate::plan::resource::{Kubelet, Node};
use crate::plan::service::Service;
use crate::platform::Platform;
use crate::spec::ClusterToken;
pub use ready::is_ready;
use registration::Registration;

const API_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) fn inspect(found: &mut Inspection, plan: &Node) {
    let (name, limit) = (&plan.kubelet.node_name, plan.ready_timeout);
    found.changes.push(Change::Wait(format!(
        "up to {limit} for Node {name} to be Ready"
    )));
}

pub(super) async fn apply(executor: &Executor, plan: &Node) -> Result<()> {
    let state = &executor.state;
    let access = access(&state.host, executor.platform()?, &plan.kubelet);
    let (api, name, node) = step("node ready", ready::wait(&access, state, plan)).await?;
    let name = name.as_str();
    executor.was_ready.set(true);
    if cordon::has_marks(&node) && executor.life.answered.is_empty() {
        step(
            "uncordon",
            kube::retry(API_TIMEOUT, async || cordon::uncordon(&api, name).await),
        )
        .await?;
    }
    step(
        "node metadata",
        reconcile::apply(&api, state, name, &plan.identity, &node, API_TIMEOUT),
    )
    .await
}

/// The way to the API server with the kubelet's credential. The cloud may have to give a token.
pub fn access(host: &Host, platform: &Rc<dyn Platform>, kubelet: &Kubelet) -> Access {
    // The operator's own drop-ins may give the kubelet a proxy.
    let (files, configured) = (Inventory::as_it_is(host), kubelet.variables.clone());
    let service = Service::read(&files, &kubelet.unit, configured, Default::default());
    Access {
        host: host.clone(),
        kubeconfig: kubelet.kubeconfig.clone(),
        tokens: Rc::new(CloudTokens(platform.clone())),
        variables: host.variables.with(service.variables),
    }
}

/// The Node's name as far as it is known without asking.
pub fn known_name(state: &State, planned: &str) -> String {
    registration::joined_as(state).unwrap_or_else(|| planned.to_owned())
}

/// The Node that this machine may cordon and drain. If it has never been Ready, the certificate's
/// name counts unless another boot reports to that Node.
pub async fn own_name(
    access: &Access,
    api: &Api,
    state: &State,
    planned: &str,
) -> Result<String, ApiError> {
    let known = known_name(state, planned);
    let Some(certified) = access.certified_name().filter(|name| *name != known) else {
        return Ok(known);
    };
    let is_ours = |node: node::Node| Some(node.status.node_info.boot_id) == state.host.boot_id();
    if node::get(api, &certified).await?.is_none_or(is_ours) {
        return Ok(certified);
    }
    Ok(known)
}

impl Executor {
    /// A Node stays Ready for most of a minute after its kubelet stops. Within one boot only its
    /// heartbeat tells that from a fresh Ready, so the last one is kept.
    pub async fn stop_kubelet(&self, kubelet: &Kubelet) -> Result<()> {
        self.apply(&gate::shut(&kubelet.unit)).await?;
        let access = access(&self.state.host, self.platform()?, kubelet);
        let name = access.certified_name();
        let name = name.as_ref().unwrap_or(&kubelet.node_name);
        let seen = async { node::get(&access.open()?, name).await };
        let Ok(Some(node)) = seen.await else {
            return Ok(());
        };
        let heartbeat = node
            .ready_condition()
            .and_then(|ready| ready.last_heartbeat_time.clone());
        (self
            .state
            .update(|record: &mut Registration| record.stale_heartbeat = heartbeat))
        .await
    }
}

struct CloudTokens(Rc<dyn Platform>);

#[async_trait(?Send)]
impl TokenSource for CloudTokens {
    async fn token(&self, cluster: &str, region: &str) -> Result<ClusterToken> {
        let managed = self.0.managed_cluster();
        managed
            .context("only EC2 gives tokens for a cluster")?
            .token(cluster, Some(region))
            .await
    }
}
