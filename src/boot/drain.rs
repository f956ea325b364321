//! Taking a node out of service: cordon, drain, and stopping its kubelet.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::Context;
use crate::host::progress::{self, step};
use crate::host::retry::Policy;
use crate::kube::drain::{Deadline, OUTAGE_TIMEOUT, evict_all};
use crate::kube::node::{self, Severity};
use crate::kubelet::reconcile::{API_RETRY, failure_of};
use crate::kubelet::{gate, ready};
use crate::plan::NodePlan;

/// Cordons the Node and, given a limit, drains it. With no Node there is nothing to do.
pub async fn evacuate(context: &Context, reason: &str, limit: Option<Deadline>) -> Result<()> {
    let Some(plan) = &context.plan.node else {
        return Ok(());
    };
    let name = plan.identity.name.as_str();
    let cordon = async {
        let Ok(api) = context.access(plan).open().await else {
            progress::skipped("the kubelet never joined");
            return Ok(None);
        };
        let time_left = limit.map_or(Duration::MAX, |limit| {
            limit.at.saturating_duration_since(Instant::now())
        });
        let deadline = Duration::from_secs(time_left.min(OUTAGE_TIMEOUT).as_secs().max(1));
        let attempt = async || node::cordon(&api, name, reason).await.map_err(failure_of);
        if !(Policy {
            deadline,
            ..API_RETRY
        })
        .run("the API server", attempt)
        .await?
        {
            progress::skipped("there is no Node");
            return Ok(None);
        }
        progress::note(reason);
        Ok(Some(api))
    };
    let Some(api) = step("cordon", cordon).await? else {
        return Ok(());
    };

    let announcement = node::announce(&api, name, Severity::Normal, "Cordoned", reason);
    let Some(limit) = limit else {
        announcement.await;
        return Ok(());
    };
    let drain = step("drain", async {
        let count = evict_all(&api, name, limit).await?;
        progress::note(format!("{count} pod(s) evicted"));
        Ok(count)
    });
    let ((), drained) = tokio::join!(announcement, drain);
    let (severity, event, message) = match &drained {
        Ok(count) => (
            Severity::Normal,
            "Drained",
            format!("{count} pod(s) evicted: {reason}"),
        ),
        Err(error) => (Severity::Warning, "DrainIncomplete", format!("{error:#}")),
    };
    node::announce(&api, name, severity, event, &message).await;
    drained.map(drop)
}

pub async fn stop_kubelet(context: &Context, plan: &NodePlan) -> Result<()> {
    step("stop kubelet", async {
        gate::shut(context.host(), &plan.setup.unit).await?;
        ready::note_kubelet_stopped(
            &context.access(plan),
            &context.state,
            plan.identity.name.as_str(),
        )
        .await
    })
    .await
}
