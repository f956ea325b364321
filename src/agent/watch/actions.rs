//! Carrying out what the state machine decided about a notice.
//!
//! On the way out nothing is fatal, a full disk included: the hook is completed regardless. An
//! answer to a notice that fails stays owed, and `watch` tries it again while the notice stands.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;

use super::budget;
use crate::agent::instance::Instance;
use crate::agent::report::RunResult;
use crate::agent::supervisor::with_heartbeats;
use crate::agent::{drain, life};
use crate::host::progress::{step, tolerate};
use crate::host::retry::Policy;
use crate::kube::drain::Deadline;
use crate::lifecycle::state::{Action, LifecycleState};
use crate::plan::resource::Volumes;
use crate::plan::steps;
use crate::platform::notice::{Kind, Notice, Target};
use crate::spec::{Response, Stage, Transition};

/// Returns when something more urgent comes up.
pub type Overtaken<'a> = &'a dyn Fn() -> LocalBoxFuture<'a, ()>;

/// `completed` gives the instance with its kubelet and facts, which may take look-ups.
/// `overtaken` may break off a drain or a completion, but never a script.
pub async fn perform(
    instance: &Instance,
    action: &Action,
    completed: impl Future<Output = Instance>,
    overtaken: Overtaken<'_>,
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
            life::update(&instance.state, LifecycleState::release).await;
            Ok(RunResult::InService)
        }
    }
}

async fn depart(
    instance: &Instance,
    target: Target,
    spot: Option<&Notice>,
    completed: impl Future<Output = Instance>,
    overtaken: Overtaken<'_>,
) -> Result<RunResult> {
    let (mut life, host) = (life::load(&instance.state), &instance.options.host);
    let uptime = || host.boot_id().zip(host.uptime());
    life.depart(target, host.now(), uptime());
    life::save(&instance.state, &life).await;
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
        let spent = life.time_leaving(now, uptime());
        let hook_left = budget::before_hooks_expire(&instance.lifecycle(), spent);
        let spot_left = spot.map(|notice| budget::before(notice, instance.options.cloud, now));
        let left = hook_left.into_iter().chain(spot_left).min();
        let departure = Departure {
            reason,
            cause,
            spent,
            left,
        };
        tolerate(departure.clear_out(instance, &life, overtaken).await?);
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
        unless(overtaken, instance.continue_hooks(&pending, target)).await
    };
    let Some(completed) = with_heartbeats(&pending, Box::pin(work)).await else {
        return Ok(RunResult::Interrupted);
    };
    // After an error here the hook is not open, or has expired, so nothing more can be done.
    life::update(&instance.state, LifecycleState::departed).await;
    completed?;
    Ok(result)
}

async fn answer(
    instance: &Instance,
    notice: &Notice,
    response: Response,
    overtaken: Overtaken<'_>,
) -> Result<RunResult> {
    tracing::info!("{}", notice.id);
    life::update(&instance.state, |life| life.begin_answer(notice)).await;
    let life = life::load(&instance.state);
    let outcome = match response {
        Response::Drain if notice.kind.is_final() => {
            let departure = Departure {
                reason: &notice.id,
                cause: if notice.kind == Kind::Spot {
                    "spot"
                } else {
                    "terminate"
                },
                spent: Duration::ZERO,
                left: Some(budget::before(
                    notice,
                    instance.options.cloud,
                    instance.options.host.now(),
                )),
            };
            departure.clear_out(instance, &life, overtaken).await
        }
        _ => {
            let limit = Deadline::within(instance.lifecycle().drain_timeout.duration());
            let limit = (response == Response::Drain).then_some(limit);
            unless(
                overtaken,
                drain::cordon_and_drain(instance, &notice.id, limit),
            )
            .await
        }
    };
    let Some(outcome) = outcome else {
        return Ok(RunResult::Interrupted);
    };
    // Pods that could not be moved keep the time that the cloud gave them, unless it is used up.
    let mut acknowledged = Some(Ok(()));
    if response == Response::Drain && (outcome.is_ok() || notice.kind.is_final()) {
        acknowledged = unless(overtaken, acknowledge(instance, notice)).await;
    }
    outcome?;
    if acknowledged.transpose()?.is_none() {
        return Ok(RunResult::Interrupted);
    }
    life::update(&instance.state, |life| life.finish_answer(notice)).await;
    Ok(match response {
        Response::Drain => RunResult::Drained,
        _ => RunResult::Cordoned,
    })
}

/// Unacknowledged, an event merely comes at its own time.
async fn acknowledge(instance: &Instance, notice: &Notice) -> Result<()> {
    const RETRY: Policy = Policy {
        first: Duration::from_millis(250),
        longest: Duration::from_secs(5),
        deadline: Duration::from_secs(90),
    };
    let Some(cloud) = instance.platform.acknowledgements() else {
        return Ok(());
    };
    let attempt = async || cloud.acknowledge(notice).await;
    step("acknowledge", RETRY.run("the cloud", attempt)).await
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
    /// Drains, then runs the scripts. Gives how the drain ended, or `None` if it was broken off.
    async fn clear_out(
        &self,
        instance: &Instance,
        life: &LifecycleState,
        overtaken: Overtaken<'_>,
    ) -> Option<Result<()>> {
        let (scripts, began) = (&instance.spec.scripts, Instant::now());
        let budget = budget::share(&instance.lifecycle(), scripts, self.spent, self.left);
        let limit = Deadline {
            at: began + budget.drain,
            is_final: true,
        };
        let drained = unless(
            overtaken,
            drain::cordon_and_drain(instance, self.reason, Some(limit)),
        )
        .await?;
        let mut executor = instance.executor(life).with("NODEBOOT_REASON", self.cause);
        executor.deadline = budget.total.map(|total| began + total);
        for step in steps::parting_scripts(scripts, Stage::PreTerminate) {
            tolerate(executor.step(&step).await);
        }
        Some(drained)
    }
}

/// `None` if the work was broken off.
async fn unless<T>(overtaken: Overtaken<'_>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        value = Box::pin(work) => Some(value),
        () = overtaken() => None,
    }
}
