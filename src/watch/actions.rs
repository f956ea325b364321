//! Carrying out what the state machine decided about a notice.
//!
//! On the way out nothing is fatal, a full disk included: the hook is completed regardless.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::time::Instant;

use super::budget;
use crate::boot::report::RunResult;
use crate::boot::{Context, drain, tolerate};
use crate::host::progress::{self, step};
use crate::host::retry::Policy;
use crate::kube::drain::Deadline;
use crate::kube::node::{self, Severity};
use crate::lifecycle::state::{Action, LifecycleState};
use crate::platform::notice::{Kind, Notice, Target};
use crate::spec::{Response, Stage, Transition};

/// `overtaken` may break off a drain, but never a script.
pub async fn perform(
    context: &Context,
    action: &Action,
    overtaken: impl Future<Output = ()>,
) -> Result<RunResult> {
    match action {
        Action::Depart { target, spot } => depart(context, *target, spot.as_ref(), overtaken).await,
        Action::Answer(notice, response) => answer(context, notice, *response, overtaken).await,
        Action::Release | Action::Launch => release(context).await,
    }
}

async fn depart(
    context: &Context,
    target: Target,
    spot: Option<&Notice>,
    overtaken: impl Future<Output = ()>,
) -> Result<RunResult> {
    let (mut life, now) = (context.state.load::<LifecycleState>()?, SystemTime::now());
    life.depart(target, now);
    tolerate(context.save_life(&life));
    let (reason, cause, ending) = match target {
        Target::Terminated => (
            "the instance is being terminated",
            "terminate",
            RunResult::Terminated,
        ),
        _ => (
            "the instance is returning to its warm pool",
            "warm-pool",
            RunResult::Parked,
        ),
    };
    tracing::info!("{reason}");
    let spent = life
        .leaving_since
        .and_then(|since| now.duration_since(since).ok())
        .unwrap_or_default();
    let hook_left = context
        .spec
        .lifecycle
        .as_ref()
        .and_then(|lifecycle| budget::before_hooks_expire(lifecycle, spent));
    let spot_left = spot.map(|notice| budget::before_interruption(notice.at, now));
    let parting = Parting {
        reason,
        cause,
        spent,
        left: hook_left.into_iter().chain(spot_left).min(),
    };

    let pending = context.pending(Transition::Terminate, &life);
    let work = async {
        if !parting.clear_out(context, &life, overtaken).await {
            return false;
        }
        if let Target::Pool { hibernated } = target {
            if let Some(node) = &context.plan.node {
                tolerate(drain::stop_kubelet(context, node).await);
            }
            if hibernated {
                tolerate(context.storage().release_instance_store().await);
            }
        }
        tolerate(context.continue_hooks(&pending, target).await);
        true
    };
    // How long the hook has been waiting is not known, so its timer is restarted at once.
    let first_beat = async {
        tolerate(pending.probe().await);
        std::future::pending().await
    };
    let finished = tokio::select! {
        finished = pending.keep_alive_during(work) => finished,
        never = first_beat => never,
    };
    if !finished {
        return Ok(RunResult::Interrupted);
    }
    context.state.update(LifecycleState::departed)?;
    Ok(ending)
}

async fn answer(
    context: &Context,
    notice: &Notice,
    response: Response,
    overtaken: impl Future<Output = ()>,
) -> Result<RunResult> {
    tracing::info!("{}", notice.id);
    let life: LifecycleState = context.state.load()?;
    let drain_timeout = context
        .spec
        .lifecycle
        .clone()
        .unwrap_or_default()
        .drain_timeout;
    let ending = match response {
        Response::Drain if notice.kind.is_final() => {
            let parting = Parting {
                reason: &notice.id,
                cause: if notice.kind == Kind::Spot {
                    "spot"
                } else {
                    "terminate"
                },
                spent: Duration::ZERO,
                left: Some(budget::before(notice, SystemTime::now())),
            };
            let is_clear = parting.clear_out(context, &life, overtaken).await;
            if is_clear {
                acknowledge(context, notice).await;
            }
            is_clear.then_some(RunResult::Drained)
        }
        Response::Drain => {
            let limit = Deadline::within(drain_timeout.duration());
            let drained = drain(context, &notice.id, limit, overtaken).await;
            // Pods that could not be moved keep the time that the cloud gave them.
            if drained == Some(true) {
                acknowledge(context, notice).await;
            }
            drained.map(|_| RunResult::Drained)
        }
        _ => {
            drain::evacuate(context, &notice.id, None).await?;
            Some(RunResult::Cordoned)
        }
    };
    if ending.is_some() {
        context.state.update(|life: &mut LifecycleState| {
            life.answered.extend([(notice.id.clone(), notice.kind)])
        })?;
    }
    Ok(ending.unwrap_or(RunResult::Interrupted))
}

/// Unacknowledged, an event merely comes at its own time.
async fn acknowledge(context: &Context, notice: &Notice) {
    const RETRY: Policy = Policy {
        first: Duration::from_millis(250),
        longest: Duration::from_secs(5),
        deadline: Duration::from_secs(90),
    };
    if context.platform.takes_acknowledgements() {
        let attempt = async || context.platform.acknowledge(notice).await;
        tolerate(step("acknowledge", RETRY.run("the cloud", attempt)).await);
    }
}

async fn release(context: &Context) -> Result<RunResult> {
    if let Some(plan) = &context.plan.node
        && let Ok(api) = context.access(plan).open().await
    {
        let name = plan.identity.name.as_str();
        step("uncordon", async {
            if node::uncordon(&api, name).await? {
                node::announce(
                    &api,
                    name,
                    Severity::Normal,
                    "Uncordoned",
                    "No notice stands any more",
                )
                .await;
            } else {
                progress::skipped("any cordon is not nodeboot's");
            }
            Ok(())
        })
        .await?;
    }
    context.state.update(LifecycleState::release)?;
    Ok(RunResult::InService)
}

/// The machine is about to leave service.
struct Parting<'a> {
    reason: &'a str,
    /// For scripts, in one word.
    cause: &'a str,
    spent: Duration,
    left: Option<Duration>,
}

impl Parting<'_> {
    /// Drains, then runs the scripts. Says whether it got to the end.
    async fn clear_out(
        &self,
        context: &Context,
        life: &LifecycleState,
        overtaken: impl Future<Output = ()>,
    ) -> bool {
        let (lifecycle, began) = (
            context.spec.lifecycle.clone().unwrap_or_default(),
            Instant::now(),
        );
        let budget = budget::share(&lifecycle, &context.spec.scripts, self.spent, self.left);
        let limit = Deadline {
            at: began + budget.drain,
            is_final: true,
        };
        if drain(context, self.reason, limit, overtaken)
            .await
            .is_none()
        {
            return false;
        }
        let mut scripts = context.scripts(life).with("NODEBOOT_REASON", self.cause);
        scripts.deadline = budget.total.map(|total| began + total);
        tolerate(scripts.run(Stage::PreTerminate).await);
        true
    }
}

/// Says whether the node is empty, or `None` if the drain was broken off.
async fn drain(
    context: &Context,
    reason: &str,
    limit: Deadline,
    overtaken: impl Future<Output = ()>,
) -> Option<bool> {
    tokio::select! {
        drained = drain::evacuate(context, reason, Some(limit)) => Some(tolerate(drained).is_some()),
        () = overtaken => None,
    }
}
