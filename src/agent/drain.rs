//! Taking a node out of service: cordon, drain, and stopping its kubelet.
//!
//! No one fault ends a drain: each part is tried again until the deadline, beside the others.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use futures_util::future::{FutureExt, maybe_done};
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep_until, timeout};

use super::instance::Instance;
use crate::apply::node::{access, known_name, own_name, registration};
use crate::host::progress::{self, step, tolerate};
use crate::host::retry::{Failure, Policy};
use crate::kube::drain::{Deadline, Drain};
use crate::kube::kubeconfig::{Access, Standing, standing};
use crate::kube::node::{self, Severity};
use crate::kube::{self, Api, cordon};
use crate::lifecycle::state::LifecycleState;

/// How long a cordon alone is tried at a time, and how long the API server may be out of reach of
/// a node that was never Ready, and so has no pods worth a longer wait.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long evictions wait for a cordon that keeps failing, and a finished drain does too.
const CORDON_HEAD_START: Duration = Duration::from_secs(5);

/// The way to the API server and the name that was planned, if a kubelet has been set up.
fn node_of(instance: &Instance) -> Option<(Access, &str)> {
    let kubelet = instance.kubelet.as_ref()?;
    let access = access(&instance.options.host, &instance.platform, kubelet);
    Some((access, &kubelet.node_name))
}

/// Gives no connection for a kubelet that never joined. For any other, an unusable kubeconfig is
/// an error once `limit` has passed.
async fn connect(instance: &Instance, limit: Duration) -> Result<Option<(Api, String)>> {
    let Some((access, name)) = node_of(instance) else {
        return Ok(None);
    };
    let has_no_credential = standing(&access.host, &access.kubeconfig) == Standing::NotYet;
    if has_no_credential && !registration::has_joined(&instance.state) {
        return Ok(None);
    }
    let open = async || {
        let api = access.open()?;
        let name = own_name(&access, &api, &instance.state, name).await?;
        anyhow::Ok(Some((api, name)))
    };
    let attempt = async || open().await.map_err(Failure::Transient);
    until(limit).run("the kubelet's credential", attempt).await
}

fn until(limit: Duration) -> Policy {
    Policy {
        first: Duration::from_millis(100),
        longest: Duration::from_secs(5),
        deadline: Duration::from_secs(limit.as_secs().max(1)),
    }
}

/// Even a refusal is tried again, since a webhook or a role may be away for a moment.
async fn persist<T>(
    limit: Duration,
    call: impl AsyncFn() -> Result<T, kube::ApiError>,
) -> Result<T> {
    let attempt = async || {
        call()
            .await
            .map_err(|error| Failure::Transient(error.into()))
    };
    until(limit).run("the API server", attempt).await
}

/// Leaves an Event on the Node, if there is one to be reached.
pub async fn record_event(instance: &Instance, severity: Severity, reason: &str, message: &str) {
    if let Some((access, name)) = node_of(instance)
        && let Ok(api) = access.open()
    {
        let name = known_name(&instance.state, name);
        node::record_event(&api, &name, severity, reason, message).await;
    }
}

/// Cordons the Node and, given a deadline, drains it. With no Node there is nothing to do.
pub async fn cordon_and_drain(
    instance: &Instance,
    reason: &str,
    deadline: Option<Deadline>,
) -> Result<()> {
    if instance.kubelet.is_none() {
        return Ok(());
    }
    let has_joined = registration::has_joined(&instance.state);
    let limit = deadline.map_or(OUTAGE_TIMEOUT, |it| it.left());
    let connect_limit = if has_joined {
        limit
    } else {
        limit.min(OUTAGE_TIMEOUT)
    };
    let Some((api, name)) = connect(instance, connect_limit).await? else {
        let skipping = async {
            progress::skipped("the kubelet never joined");
            Ok(())
        };
        return step("cordon", skipping).await;
    };
    let node = Leaving {
        api: &api,
        name: &name,
        reason,
    };
    let Some(deadline) = deadline else {
        if node.cordon(limit).await? {
            node.event(Severity::Normal, "Cordoned", reason).await;
        }
        return Ok(());
    };
    tokio::select! {
        outcome = Box::pin(node.drain(deadline)) => outcome,
        error = node.out_of_reach(), if !has_joined => Err(error),
    }
}

struct Leaving<'a> {
    api: &'a Api,
    name: &'a str,
    reason: &'a str,
}

impl Leaving<'_> {
    async fn event(&self, severity: Severity, event: &str, message: &str) {
        node::record_event(self.api, self.name, severity, event, message).await;
    }

    /// Says whether there is a Node.
    async fn cordon(&self, limit: Duration) -> Result<bool> {
        step("cordon", async {
            let has_node = persist(limit, async || {
                cordon::cordon(self.api, self.name, self.reason).await
            })
            .await?;
            if has_node {
                progress::note(self.reason);
            } else {
                progress::skipped("there is no Node");
            }
            Ok(has_node)
        })
        .await
    }

    async fn drain(&self, deadline: Deadline) -> Result<()> {
        let (drain, has_node) = (Drain::new(self.api, self.name, deadline), SetOnce::new());
        let mut marking = pin!(maybe_done(self.mark(&drain, &has_node, deadline)));
        let evicting = async {
            let head_start = CORDON_HEAD_START.min(deadline.left() / 4);
            match timeout(head_start, has_node.wait()).await {
                Ok(false) => Ok(None),
                _ => step("drain", empty(&drain)).await.map(Some),
            }
        };
        let mut drained = tokio::select! {
            drained = evicting => drained,
            never = marking.as_mut().then(|()| pending()) => never,
        };
        let was_cordoned = has_node.initialized();
        let _ = timeout(CORDON_HEAD_START, marking.as_mut()).await;
        // Until the cordon, the evicted pods' replacements could come back here.
        if !was_cordoned && drained.is_ok() {
            drained = match has_node.get() {
                Some(true) => step("drain", empty(&drain)).await.map(Some),
                Some(false) => Ok(None),
                None => Err(anyhow!(
                    "the Node could not be cordoned, so pods may come back"
                )),
            };
        }
        match marking.take_output() {
            Some(marked) => drop(tolerate(marked)),
            None => progress::warn("the Node could not be taken out of load balancers"),
        }
        match &drained {
            Ok(None) => {}
            Ok(Some(count)) => {
                let message = format!("{count} pod(s) evicted: {}", self.reason);
                self.event(Severity::Normal, "Drained", &message).await;
            }
            Err(error) => {
                (self.event(Severity::Warning, "DrainIncomplete", &format!("{error:#}"))).await;
            }
        }
        drained.map(drop)
    }

    /// Cordons the Node, and then takes it out of load balancers.
    async fn mark(
        &self,
        drain: &Drain<'_>,
        has_node: &SetOnce<bool>,
        deadline: Deadline,
    ) -> Result<()> {
        let found = self.cordon(deadline.left()).await?;
        let _ = has_node.set(found);
        if !found {
            return Ok(());
        }
        drain.note_cordon();
        let leave = async || cordon::leave_load_balancers(self.api, self.name).await;
        let event = self.event(Severity::Normal, "Cordoned", self.reason);
        let ((), left) = tokio::join!(event, persist(deadline.left(), leave));
        left.context("load balancers")
    }

    /// Returns once the API server has for too long given no sign of knowing this node.
    async fn out_of_reach(&self) -> Error {
        loop {
            let due = self.api.last_contact() + OUTAGE_TIMEOUT;
            if due <= Instant::now() {
                return anyhow!(
                    "gave up on the API server, which this node has never been Ready in"
                );
            }
            sleep_until(due).await;
        }
    }
}

/// Gives how many pods went.
async fn empty(drain: &Drain<'_>) -> Result<usize> {
    let count = drain.run().await?;
    progress::note(format!("{count} pod(s) evicted"));
    Ok(count)
}

/// Undoes a cordon that is nodeboot's own.
pub async fn uncordon(instance: &Instance) -> Result<()> {
    let Some((api, name)) = connect(instance, Duration::ZERO).await? else {
        return Ok(());
    };
    step("uncordon", async {
        if cordon::uncordon(&api, &name).await? {
            let message = "No notice stands any more";
            node::record_event(&api, &name, Severity::Normal, "Uncordoned", message).await;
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
