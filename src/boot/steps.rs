//! The steps of a boot, in their order.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::cloud_init::PartsHold;
use super::last_good::LastGood;
use super::report::RunResult;
use super::{Context, Fault, Pass, Skip, tolerate, units};
use crate::host::progress::step;
use crate::kube::node::{self, Severity};
use crate::kubelet::cce::Installer;
use crate::kubelet::reconcile::{self, API_RETRY, failure_of};
use crate::kubelet::{gate, install, ready};
use crate::lifecycle::hooks::PendingHooks;
use crate::lifecycle::state::{BootMode, LifecycleState};
use crate::plan::NodePlan;
use crate::platform::notice::Target;
use crate::scripts::Then;
use crate::spec::{Stage, Transition};

/// How long after a boot begins the kubelet's start may wait for the first heartbeat's answer.
const PROBE_HEAD_START: Duration = Duration::from_millis(250);

pub struct Boot<'a> {
    pub context: &'a Context,
    pub hold: &'a PartsHold,
    pub course: BootMode,
    pub life: LifecycleState,
    pub pending: PendingHooks,
    pub probed: Notify,
    pub was_ready: Cell<bool>,
}

impl Boot<'_> {
    /// Returns only if the first heartbeat shows that the hooks could never be completed.
    pub async fn missing_permission(&self) -> Error {
        match self.pending.probe().await {
            Err(error) if !self.was_ready.get() => return error,
            other => drop(tolerate(other)),
        }
        self.probed.notify_one();
        std::future::pending().await
    }

    /// Whether an installer's script may be waiting for this run, and the installer for that.
    pub(super) fn is_inside_installer(&self) -> bool {
        let context = self.context;
        context.installer().is_some() && !context.options.is_by_unit && self.life.owes_launch()
    }

    /// Returns a minute before the installer would have the machine reclaimed without a word.
    pub async fn installer_deadline(&self) -> Error {
        let minutes = match self.context.installer() {
            _ if !self.is_inside_installer() => std::future::pending().await,
            Some(Installer::Pending) => 14,
            _ => 29,
        };
        tokio::time::sleep(Duration::from_secs(minutes * 60)).await;
        anyhow!(
            "the boot was given up after {minutes} minutes, to stay within the installer's limit"
        )
    }

    pub(super) async fn steps(&self) -> Result<Pass, Fault> {
        let (context, began) = (self.context, Instant::now());
        if let Some(cut_short) = self.prepare().await? {
            return Ok(cut_short);
        }
        if context.skips(Skip::Start) {
            return Ok(Pass::Ended(RunResult::Prepared));
        }
        if context.installer() == Some(Installer::Pending) {
            gate::release(context.host()).await?;
            tracing::info!("the kubelet is left to its installer; run nodeboot again after that");
            return Ok(Pass::Ended(RunResult::Prepared));
        }
        if let BootMode::Warm { hibernated } = self.course {
            return self.park(hibernated).await;
        }
        let _ = timeout_at(began + PROBE_HEAD_START, self.probed.notified()).await;
        match self.node() {
            Some(node) => {
                step(
                    "start",
                    install::start(context.host(), &context.state, &node.setup),
                )
                .await?
            }
            None if context.plan.node.is_none() => gate::release(context.host()).await?,
            None => {}
        }
        if let Some(node) = self.node().filter(|node| node.setup.join.is_some()) {
            step("join", install::join(context.host(), &node.setup))
                .await
                .map_err(Fault::Undecided)?;
        }
        self.scripts(Stage::PostBootstrap).await?;
        if self.is_inside_installer() {
            step("hand over", units::hand_over(context.host())).await?;
            return Ok(Pass::Ended(RunResult::Prepared));
        }
        if let Some(node) = self.node() {
            self.join(node).await?;
        }
        self.scripts(Stage::PostReady).await?;
        if context.plan.node.is_some() && self.node().is_none() {
            return Ok(Pass::Ended(RunResult::Prepared));
        }
        // The hook goes first, so that no write to a slow disk comes between it and Ready.
        let arrived = self.arrive(Target::InService).await;
        tolerate(LastGood::save(context));
        arrived?;
        self.announce_arrival().await;
        Ok(Pass::Ended(RunResult::InService))
    }

    pub(super) fn node(&self) -> Option<&NodePlan> {
        self.context
            .plan
            .node
            .as_ref()
            .filter(|_| !self.context.skips(Skip::Kubelet))
    }

    pub(super) async fn scripts(&self, stage: Stage) -> Result<Then> {
        self.context.scripts(&self.life).run(stage).await
    }

    async fn park(&self, hibernated: bool) -> Result<Pass, Fault> {
        let context = self.context;
        // The same hook guards the way into service, where CONTINUE must mean Ready.
        if let Some(lifecycle) = context
            .spec
            .lifecycle
            .as_ref()
            .filter(|_| !context.is_cut_off)
        {
            let target = context
                .platform
                .target(lifecycle)
                .await
                .map_err(Fault::Undecided)?;
            if target == Some(Target::InService) {
                return Ok(Pass::CalledIntoService);
            }
        }
        if hibernated {
            context.storage().release_instance_store().await?;
        }
        self.arrive(Target::Pool { hibernated }).await?;
        Ok(Pass::Ended(RunResult::Parked))
    }

    async fn join(&self, plan: &NodePlan) -> Result<(), Fault> {
        let (state, name) = (&self.context.state, plan.identity.name.as_str());
        let access = self.context.access(plan);
        let ready = ready::wait(&access, state, name, &plan.settings, &plan.setup);
        let (api, node) = step("node ready", ready).await.map_err(Fault::Undecided)?;
        self.was_ready.set(true);
        if node.is_cordoned_by_us() && self.life.answered.is_empty() {
            let attempt = async || node::uncordon(&api, name).await.map_err(failure_of);
            step("uncordon", API_RETRY.run("the API server", attempt))
                .await
                .map_err(Fault::Undecided)?;
        }
        let reconciled = step(
            "node metadata",
            reconcile::apply(&api, state, &plan.identity, &node),
        );
        reconciled.await.map_err(Fault::Undecided)
    }

    async fn arrive(&self, target: Target) -> Result<(), Fault> {
        let context = self.context;
        context
            .continue_hooks(&self.pending, target)
            .await
            .map_err(Fault::Undecided)?;
        let mut life: LifecycleState = context.state.load().map_err(Fault::Undecided)?;
        // A hook that was skipped is still owed by a later run.
        let mut hooks = context
            .spec
            .lifecycle
            .iter()
            .flat_map(|lifecycle| lifecycle.hooks_on(Transition::Launch));
        if !context.has_hooks() || hooks.all(|hook| life.completed.contains(hook.name.as_str())) {
            life.arrive();
        }
        context.save_life(&life).map_err(Fault::Undecided)
    }

    async fn announce_arrival(&self) {
        let context = self.context;
        if let Some(why) = &context.recalled_because {
            let message = format!("Booted from the last good configuration, because {why}");
            context
                .announce(Severity::Warning, "LastGoodConfiguration", &message)
                .await;
        } else if self.course == BootMode::Launch {
            let message = format!("{} is prepared and in service", context.facts.instance_id());
            context
                .announce(Severity::Normal, "Launched", &message)
                .await;
        }
    }
}
