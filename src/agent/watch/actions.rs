//! Carrying out what the state machine decided about a notice.
//!
//! On the way out nothing is fatal, a full disk included: the hook is completed regardless.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::budget;
use crate::agent::drain;
use crate::agent::instance::Instance;
use crate::agent::report::RunResult;
use crate::agent::supervisor::with_heartbeats;
use crate::host::progress::{step, tolerate};
use crate::host::retry::Policy;
use crate::kube::drain::Deadline;
use crate::lifecycle::state::{Action, LifecycleState};
use crate::plan::resource::Volumes;
use crate::plan::steps;
use crate::platform::notice::{Kind, Notice, Target};
use crate::spec::{Response, Stage, Transition};

/// `completed` gives the instance with its kubelet and facts, which may take look-ups.
/// `overtaken` may break off a drain, but never a script.
pub async fn perform(
    instance: &Instance,
    action: &Action,
    completed: impl Future<Output = Instance>,
    overtaken: impl Future<Output = ()>,
) -> Result<RunResult> {
    match action {
        Action::Depart { target, spot } => {
            depart(instance, *target, spot.as_ref(), completed, overtaken).await
        }
        Action::Answer(notice, response) => {
            answer(&completed.await, notice, *response, overtaken).await
        }
        Action::Release | Action::Launch => {
            drain::uncordon(&completed.await).await?;
            instance.state.update(LifecycleState::release).await?;
            Ok(RunResult::InService)
        }
    }
}

async fn depart(
    instance: &Instance,
    target: Target,
    spot: Option<&Notice>,
    completed: impl Future<Output = Instance>,
    overtaken: impl Future<Output = ()>,
) -> Result<RunResult> {
    let (mut life, host) = (
        instance.state.load::<LifecycleState>()?,
        &instance.options.host,
    );
    life.depart(target, host.now());
    tolerate(instance.save_life(&life).await);
    let (reason, cause, result) = match target {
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
    let pending = instance.pending(Transition::Terminate, &life);
    let work = async {
        let (instance, now) = (&completed.await, host.now());
        let spent = (life
            .leaving_since
            .and_then(|since| now.duration_since(since).ok()))
        .unwrap_or_default();
        let hook_left = budget::before_hooks_expire(&instance.lifecycle(), spent);
        let spot_left = spot.map(|notice| budget::before_interruption(notice.at, now));
        let left = hook_left.into_iter().chain(spot_left).min();
        if !(Departure {
            reason,
            cause,
            spent,
            left,
        })
        .clear_out(instance, &life, overtaken)
        .await
        {
            return false;
        }
        if let Target::Pool { hibernated } = target {
            tolerate(drain::stop_kubelet(instance).await);
            if hibernated {
                let volumes = Volumes::of(&instance.spec, instance.kubelet.as_ref());
                tolerate(
                    instance
                        .executor(&life)
                        .release_instance_store(&volumes)
                        .await,
                );
            }
        }
        tolerate(instance.continue_hooks(&pending, target).await);
        true
    };
    if !with_heartbeats(&pending, Box::pin(work)).await {
        return Ok(RunResult::Interrupted);
    }
    instance.state.update(LifecycleState::departed).await?;
    Ok(result)
}

async fn answer(
    instance: &Instance,
    notice: &Notice,
    response: Response,
    overtaken: impl Future<Output = ()>,
) -> Result<RunResult> {
    tracing::info!("{}", notice.id);
    let life: LifecycleState = instance.state.load()?;
    let (may_go_ahead, result) = match response {
        Response::Drain if notice.kind.is_final() => {
            let departure = Departure {
                reason: &notice.id,
                cause: if notice.kind == Kind::Spot {
                    "spot"
                } else {
                    "terminate"
                },
                spent: Duration::ZERO,
                left: Some(budget::before(notice, instance.options.host.now())),
            };
            let is_clear = departure.clear_out(instance, &life, overtaken).await;
            (is_clear.then_some(true), RunResult::Drained)
        }
        // Pods that could not be moved keep the time that the cloud gave them.
        Response::Drain => {
            let limit = Deadline::within(instance.lifecycle().drain_timeout.duration());
            (
                drain_unless(instance, &notice.id, limit, overtaken).await,
                RunResult::Drained,
            )
        }
        _ => {
            drain::cordon_and_drain(instance, &notice.id, None).await?;
            (Some(false), RunResult::Cordoned)
        }
    };
    match may_go_ahead {
        None => return Ok(RunResult::Interrupted),
        Some(true) => acknowledge(instance, notice).await,
        Some(false) => {}
    }
    note_answered(instance, notice).await.map(|()| result)
}

pub async fn note_answered(instance: &Instance, notice: &Notice) -> Result<()> {
    let answered = [(notice.id.clone(), notice.kind)];
    (instance
        .state
        .update(|life: &mut LifecycleState| life.answered.extend(answered)))
    .await
}

/// Unacknowledged, an event merely comes at its own time.
async fn acknowledge(instance: &Instance, notice: &Notice) {
    const RETRY: Policy = Policy {
        first: Duration::from_millis(250),
        longest: Duration::from_secs(5),
        deadline: Duration::from_secs(90),
    };
    if let Some(cloud) = instance.platform.acknowledgements() {
        let attempt = async || cloud.acknowledge(notice).await;
        tolerate(step("acknowledge", RETRY.run("the cloud", attempt)).await);
    }
}

/// The machine is about to leave service.
struct Departure<'a> {
    reason: &'a str,
    /// For scripts, in one word.
    cause: &'a str,
    spent: Duration,
    left: Option<Duration>,
}

impl Departure<'_> {
    /// Drains, then runs the scripts. Says whether it got to the end.
    async fn clear_out(
        &self,
        instance: &Instance,
        life: &LifecycleState,
        overtaken: impl Future<Output = ()>,
    ) -> bool {
        let (scripts, began) = (&instance.spec.scripts, Instant::now());
        let budget = budget::share(&instance.lifecycle(), scripts, self.spent, self.left);
        let limit = Deadline {
            at: began + budget.drain,
            is_final: true,
        };
        if drain_unless(instance, self.reason, limit, overtaken)
            .await
            .is_none()
        {
            return false;
        }
        let mut executor = instance.executor(life).with("NODEBOOT_REASON", self.cause);
        executor.deadline = budget.total.map(|total| began + total);
        for step in steps::parting_scripts(scripts, Stage::PreTerminate) {
            tolerate(executor.step(&step).await);
        }
        true
    }
}

/// Says whether the node is empty, or `None` if the drain was broken off.
async fn drain_unless(
    instance: &Instance,
    reason: &str,
    limit: Deadline,
    overtaken: impl Future<Output = ()>,
) -> Option<bool> {
    tokio::select! {
        drained = drain::cordon_and_drain(instance, reason, Some(limit)) => Some(tolerate(drained).is_some()),
        () = overtaken => None,
    }
}
