//! After a failure: run the `failed` scripts, take the node back, and tell the group.

use super::Launch;
use super::cce_kubelet::{self, Fate};
use crate::agent::failure::BootFailure;
use crate::agent::options::Options;
use crate::agent::{drain, life};
use crate::host::progress::{self, tolerate};
use crate::host::systemd;
use crate::kube::drain::Deadline;
use crate::kube::node::Severity;
use crate::lifecycle::hooks::HookOutcome;
use crate::lifecycle::state::LaunchFailure;
use crate::plan::inputs::{BootMode, Skip};
use crate::plan::systemd::WATCH_UNIT;
use crate::plan::{gate, steps};
use crate::platform::hooks::HookResult;
use crate::platform::notice::Target;
use crate::spec::Stage;
use crate::spec::lifecycle::OnLaunchFailure;

/// There is no `launch` if the failure came before the instance was known.
pub(super) async fn follow(options: &Options, launch: Option<&Launch>, failure: &BootFailure) {
    let host = &options.host;
    let has_started = host.path(gate::KEY).exists();
    let is_refused = matches!(failure, BootFailure::Refused(_));
    let read = launch.map(|launch| (&launch.instance.spec, !is_refused));
    let fate = cce_kubelet::fate(host, &options.config, read);
    // This goes first, since scripts and hooks can take minutes, and a drain needs the kubelet.
    let is_released = (!is_refused || cce_kubelet::is_gated(host))
        && cce_kubelet::release(host, Some(options.cloud), fate).await;
    let Some(launch) = launch else {
        return;
    };
    if !is_refused {
        report(launch, &format!("{:#}", failure.error())).await;
    }
    if matches!(failure, BootFailure::Outside(_)) {
        record(launch, LaunchFailure::Undecided).await;
        if has_started && launch.planned_at.is_some() && !launch.executor.was_ready.get() {
            leave_to_watch(launch).await;
        }
        return;
    }
    if is_refused && has_started {
        return;
    }
    // Only the target state tells whether an instance in a warm pool owes a hook.
    let mut instance = launch.instance.clone();
    let informed;
    let launch = if launch.planned_at.is_none() && instance.target.is_none() {
        instance.glance_at_target().await;
        informed = Launch::of(&instance);
        &informed
    } else {
        launch
    };
    // A run that has changed nothing takes back a running node only for a hook's sake.
    if !launch.life.owes_launch() || (launch.planned_at.is_none() && launch.pending.is_empty()) {
        return;
    }
    let is_ours_to_judge = !(has_started || is_released) || withdraw(launch, fate).await;
    let outcome = if is_ours_to_judge {
        decide_hooks(launch).await
    } else {
        LaunchFailure::Undecided
    };
    // A refused boot leaves nothing behind, but `watch` must know to keep a held instance alive.
    if !is_refused || outcome == LaunchFailure::Held {
        record(launch, outcome).await;
    }
}

async fn report(
    Launch {
        instance, executor, ..
    }: &Launch,
    cause: &str,
) {
    if !instance.options.skip.contains(&Skip::Scripts) {
        let executor = executor.clone().with("NODEBOOT_ERROR", cause);
        for step in steps::parting_scripts(&instance.spec.scripts, Stage::Failed) {
            tolerate(executor.step(&step).await);
        }
    }
    drain::record_event(instance, Severity::Warning, "BootFailed", cause).await;
}

/// Takes back a node that pods may have landed on. Says whether the launch is still ours to
/// judge: once its hooks have closed, the node is in service and is left alone.
async fn withdraw(launch: &Launch, fate: Fate) -> bool {
    let Launch {
        instance,
        pending,
        executor,
        ..
    } = launch;
    // A run with no Plan has changed nothing, so it needs to be sure.
    let is_planned = launch.planned_at.is_some();
    if !pending.is_empty() && !pending.probe().await.ok().flatten().unwrap_or(is_planned) {
        return false;
    }
    // CCE's node stays in service, unless a hook is about to end it. With no Plan, the way to its
    // Node may be unknown, and it is not ended undrained.
    let is_spared = fate == Fate::Spared;
    if is_spared && instance.kubelet.is_none() {
        return false;
    }
    if let Some(lifecycle) = &instance.spec.lifecycle
        && !(is_spared && pending.is_empty())
    {
        let limit = Deadline::within(lifecycle.drain_timeout.duration());
        tolerate(drain::cordon_and_drain(instance, "the launch failed", Some(limit)).await);
    }
    if !is_spared && (instance.spec.lifecycle.is_some() || !executor.was_ready.get()) {
        tolerate(drain::stop_kubelet(instance).await);
    }
    true
}

/// One ABANDON ends the instance, so a single hook that asks to hold it holds it.
async fn decide_hooks(Launch { pending, mode, .. }: &Launch) -> LaunchFailure {
    if pending
        .iter()
        .any(|owed| owed.hook.on_failure == OnLaunchFailure::Hold)
    {
        progress::warn("the instance is held for inspection; `nodeboot run` tries again");
        return LaunchFailure::Held;
    }
    let target = match *mode {
        BootMode::Warm { hibernated } => Target::Pool { hibernated },
        _ => Target::InService,
    };
    for owed in pending.iter() {
        let name = format!("hook {}", owed.hook.name);
        let outcome = progress::step(&name, owed.complete(HookResult::Abandon, target)).await;
        if tolerate(outcome) == Some(HookOutcome::Accepted) {
            return LaunchFailure::Abandoned;
        }
    }
    LaunchFailure::Undecided
}

async fn record(launch: &Launch, failure: LaunchFailure) {
    let state = &launch.instance.state;
    let mut life = match launch.planned_at {
        _ if !launch.life.owes_launch() => return,
        Some(_) => life::load(state),
        // "Undecided" means that the node may have come into service, which takes a Plan.
        None if failure == LaunchFailure::Undecided => return,
        None => launch.life.clone(),
    };
    (life.failure, life.awaits_ready) = (Some(failure), false);
    life::save(state, &life).await;
}

/// The Node may yet turn Ready. `watch` then finishes the launch, from the sources that it reads.
async fn leave_to_watch(Launch { instance, life, .. }: &Launch) {
    let (options, host) = (&instance.options, &instance.options.host);
    if !life.owes_launch() || !options.is_like_a_reboot() || !options.skip.is_empty() {
        return;
    }
    life::update(&instance.state, |life| life.awaits_ready = true).await;
    // Without `[lifecycle]` it has found nothing to do, and has exited.
    if instance.spec.lifecycle.is_none() && systemd::is_enabled(host, WATCH_UNIT) {
        tolerate(systemd::systemctl(host, &["start", "--no-block", WATCH_UNIT]).await);
    }
}
