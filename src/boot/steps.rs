//! The steps of a boot, in their order.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::cloud_init::{self, PartsHold};
use super::last_good::LastGood;
use super::report::Ending;
use super::{Context, Fault, Pass, Skip, resolve, tolerate, units};
use crate::host::belongings;
use crate::host::progress::{self, step};
use crate::host::systemd::systemctl;
use crate::kube::node::{self, Severity};
use crate::kubelet::cce::Installer;
use crate::kubelet::reconcile::{self, API_RETRY, failure_of};
use crate::kubelet::{gate, install, ready};
use crate::lifecycle::keeper::Keeper;
use crate::lifecycle::machine::{Course, Life};
use crate::plan::{NodePlan, expect};
use crate::platform::notice::Target;
use crate::scripts::Then;
use crate::scripts::ledger::ThisBoot;
use crate::spec::volume::{DiskChoice, Selector, Volume};
use crate::spec::{Spec, Stage, Transition};

/// How long after a boot begins the kubelet's start may wait for the first heartbeat's answer.
const PROBE_HEAD_START: Duration = Duration::from_millis(250);

pub struct Boot<'a> {
    pub context: &'a Context,
    pub hold: &'a PartsHold,
    pub course: Course,
    pub life: Life,
    pub keeper: Keeper,
    pub probed: Notify,
    pub was_ready: Cell<bool>,
}

impl Boot<'_> {
    /// Returns only if the first heartbeat shows that the hooks could never be completed.
    pub async fn missing_permission(&self) -> Error {
        match self.keeper.probe().await {
            Err(error) if !self.was_ready.get() => return error,
            other => drop(tolerate(other)),
        }
        self.probed.notify_one();
        std::future::pending().await
    }

    /// Whether an installer's script may be waiting for this run, and the installer for that.
    fn is_inside_installer(&self) -> bool {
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
            return Ok(Pass::Ended(Ending::Prepared));
        }
        if context.installer() == Some(Installer::Pending) {
            gate::release(context.host()).await?;
            tracing::info!("the kubelet is left to its installer; run nodeboot again after that");
            return Ok(Pass::Ended(Ending::Prepared));
        }
        if let Course::Warm { hibernated } = self.course {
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
            return Ok(Pass::Ended(Ending::Prepared));
        }
        if let Some(node) = self.node() {
            self.join(node).await?;
        }
        self.scripts(Stage::PostReady).await?;
        if context.plan.node.is_some() && self.node().is_none() {
            return Ok(Pass::Ended(Ending::Prepared));
        }
        // The hook goes first, so that no write to a slow disk comes between it and Ready.
        let arrived = self.arrive(Target::InService).await;
        tolerate(LastGood::save(context));
        arrived?;
        self.announce_arrival().await;
        Ok(Pass::Ended(Ending::InService))
    }

    fn node(&self) -> Option<&NodePlan> {
        self.context
            .plan
            .node
            .as_ref()
            .filter(|_| !self.context.skips(Skip::Kubelet))
    }

    async fn scripts(&self, stage: Stage) -> Result<Then> {
        self.context.scripts(&self.life).run(stage).await
    }

    /// All that is done with the kubelet down. `None` means that the boot goes on.
    async fn prepare(&self) -> Result<Option<Pass>> {
        let (context, spec) = (self.context, &self.context.spec);
        let (host, state) = (context.host(), &context.state);
        let has_scripts = |stage| spec.scripts.iter().any(|script| script.stage == stage);
        self.check_expectations()?;
        if !context.skips(Skip::Start) {
            units::take_over(context, self.node(), self.course).await?;
        }
        if self.scripts(Stage::PreBootstrap).await? == Then::Reboot {
            return self.reboot().await.map(Some);
        }
        if has_scripts(Stage::PreBootstrap) && resolve::is_outdated(context) {
            return Ok(Some(Pass::Outdated));
        }
        if !context.skips(Skip::Volumes) {
            // cloud-init may be about to take a local disk for itself.
            if context.platform.is_provisioned() && selects_instance_store(spec) {
                step("provisioning", cloud_init::provisioned(host)).await?;
            }
            context.storage().prepare().await?;
        }
        if let Some(file) = context.platform.file(spec, &context.facts)
            && !context.skips(Skip::Kubelet)
        {
            belongings::note(host, state, [file.path])?;
            step("cloud file", file.write(host)).await?;
        }
        let others_follow = context.has_cloud_init_parts || has_scripts(Stage::PreKubelet);
        if let Some(node) = self.node() {
            step(
                "kubelet files",
                install::write_files(host, state, &node.setup, others_follow),
            )
            .await?;
        }
        if context.has_cloud_init_parts && !context.skips(Skip::Start) {
            step(
                "cloud-init",
                cloud_init::await_parts(host, state, self.hold),
            )
            .await?;
        }
        if self.scripts(Stage::PreKubelet).await? == Then::Reboot {
            return self.reboot().await.map(Some);
        }
        let may_differ = others_follow || !spec.volumes.is_empty();
        Ok((may_differ && resolve::is_outdated(context)).then_some(Pass::Outdated))
    }

    fn check_expectations(&self) -> Result<()> {
        let comparisons = self.context.expectations();
        let unmet: Vec<String> = comparisons
            .iter()
            .filter(|one| !one.met)
            .map(ToString::to_string)
            .collect();
        if expect::is_strict(&self.context.spec) && !unmet.is_empty() {
            bail!(
                "this is not the machine that was expected: {}",
                unmet.join("; ")
            );
        }
        unmet.iter().for_each(progress::warn);
        Ok(())
    }

    async fn reboot(&self) -> Result<Pass> {
        if self.context.skips(Skip::Start) {
            progress::warn("a script asked for a reboot, which is left to you");
            return Ok(Pass::Ended(Ending::Rebooting));
        }
        if self.is_inside_installer() {
            progress::warn(
                "a script asked for a reboot, which would undo the installation; \
                 end the post-install script with `shutdown -r 1` instead",
            );
            (self.context.state).update(|boot: &mut ThisBoot| boot.reboot_due = false)?;
            return Ok(Pass::Outdated);
        }
        // No heartbeat can be sent while the machine is down, so the timer starts from here.
        tolerate(self.keeper.probe().await);
        step(
            "reboot",
            systemctl(self.context.host(), &["reboot", "--no-block"]),
        )
        .await?;
        Ok(Pass::Ended(Ending::Rebooting))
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
        Ok(Pass::Ended(Ending::Parked))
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
            .continue_hooks(&self.keeper, target)
            .await
            .map_err(Fault::Undecided)?;
        let mut life: Life = context.state.load().map_err(Fault::Undecided)?;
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
        } else if self.course == Course::Launch {
            let message = format!("{} is prepared and in service", context.facts.instance_id());
            context
                .announce(Severity::Normal, "Launched", &message)
                .await;
        }
    }
}

fn selects_instance_store(spec: &Spec) -> bool {
    let of_groups = spec
        .volume_groups
        .iter()
        .flat_map(|group| group.disks.clone());
    let choices: Vec<DiskChoice> = spec
        .volumes
        .iter()
        .map(Volume::choice)
        .chain(of_groups)
        .collect();
    (choices.iter().flat_map(DiskChoice::selectors))
        .any(|selector| matches!(selector, Selector::InstanceStore(_)))
}
