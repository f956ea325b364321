//! After a failure: say why, run the `failed` scripts, take the node back, tell the group.

use anyhow::{Error, Result};

use super::drain;
use super::report::Recorder;
use super::steps::Boot;
use super::{Context, Fault, tolerate};
use crate::host::progress;
use crate::kube::drain::Deadline;
use crate::kube::node::Severity;
use crate::kubelet::gate;
use crate::lifecycle::hooks::{HookOutcome, PendingHooks};
use crate::lifecycle::state::{BootMode, LaunchFailure, LifecycleState};
use crate::platform::hooks::HookResult;
use crate::platform::notice::Target;
use crate::spec::lifecycle::OnLaunchFailure;
use crate::spec::{Stage, Transition};

pub(super) async fn give_up(boot: &Boot<'_>, problem: Fault, recorder: &Recorder) -> Error {
    let context = boot.context;
    let (error, is_fatal) = match problem {
        Fault::Fatal(error) => (error, true),
        Fault::Undecided(error) => (error, false),
    };
    // First of all, since the instance may not outlive what follows.
    recorder.fail(&error);
    let cause = format!("{error:#}");
    let scripts = context.scripts(&boot.life).with("NODEBOOT_ERROR", &cause);
    tolerate(scripts.run(Stage::Failed).await);
    context
        .announce(Severity::Warning, "BootFailed", &cause)
        .await;
    if !boot.life.owes_launch() {
        return error;
    }
    let target = match boot.course {
        BootMode::Warm { hibernated } => Target::Pool { hibernated },
        _ => Target::InService,
    };
    let failure = match is_fatal && withdraw(boot).await {
        true => decide_hooks(&boot.pending, target).await,
        false => LaunchFailure::Undecided,
    };
    tolerate(
        context
            .state
            .update(|life: &mut LifecycleState| life.failure = Some(failure)),
    );
    error
}

/// Takes back a node that pods may have landed on. Says whether the launch is still ours to
/// judge: once its hooks have closed, the node is in service and is left alone.
async fn withdraw(boot: &Boot<'_>) -> bool {
    let context = boot.context;
    let Some(node) = context
        .plan
        .node
        .as_ref()
        .filter(|_| gate::is_open(context.host()))
    else {
        return true;
    };
    if !boot.pending.hooks().is_empty() && !boot.pending.probe().await.unwrap_or(true) {
        return false;
    }
    if let Some(lifecycle) = &context.spec.lifecycle {
        let limit = Deadline::within(lifecycle.drain_timeout.duration());
        tolerate(drain::evacuate(context, "the launch failed", Some(limit)).await);
    }
    if context.spec.lifecycle.is_some() || !boot.was_ready.get() {
        tolerate(drain::stop_kubelet(context, node).await);
    }
    true
}

/// One ABANDON ends the instance, so a single hook that asks to hold it holds it.
async fn decide_hooks(pending: &PendingHooks, target: Target) -> LaunchFailure {
    if pending
        .hooks()
        .iter()
        .any(|hook| hook.on_failure == OnLaunchFailure::Hold)
    {
        progress::warn("the instance is held for inspection; `nodeboot run` tries again");
        return LaunchFailure::Held;
    }
    for hook in pending.hooks() {
        let completion = pending.complete(hook, HookResult::Abandon, target);
        if tolerate(progress::step(&format!("hook {}", hook.name), completion).await)
            == Some(HookOutcome::Accepted)
        {
            return LaunchFailure::Abandoned;
        }
    }
    LaunchFailure::Undecided
}

/// For bad configuration, which must change nothing on the node: only the group is told.
pub(super) async fn abandon_unchanged(context: &Context) {
    let life: Result<LifecycleState> = context.state.load();
    if let Some(life) = tolerate(life).filter(|_| !gate::is_open(context.host())) {
        decide_hooks(
            &context.pending(Transition::Launch, &life),
            Target::InService,
        )
        .await;
    }
}
