//! One boot: a Plan's steps in order, made again if a script outdates it, and then its hooks.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::drain;
use super::failure::BootFailure;
use super::handover::requests::Requests;
use super::images;
use super::instance::Instance;
use super::last_good::LastGood;
use super::life;
use super::options::Options;
use super::recorder::Recorder;
use super::report::{self, RunResult};
use super::resolve::{Planned, Resolver};
use super::supervisor::{Launch, Supervisor, await_notice, cce_kubelet};
use super::units::{Hold, Holds};
use crate::apply::{self, cloud_init};
use crate::host::lock::{self, Lock};
use crate::host::progress::{self, step, tolerate};
use crate::host::systemd::systemctl;
use crate::kube::node::Severity;
use crate::plan::End;
use crate::plan::inputs::{BootMode, Skip};
use crate::plan::resource::{Phase, Resource, ShellParts, Step, Volumes};
use crate::platform::notice::{Notices, Target};

/// Scripts that have run do not run again, so a Plan is outdated only so often, unless one of
/// them keeps calling a stand-in.
const MOST_PLANS: usize = 32;

/// The other run's steps all have deadlines, and this outlasts any likely sum of them.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2 * 3600);

/// Takes the lock first. `None` means that the boot is left to the run that has it.
pub async fn run_in_turn(options: &Options, holds: &Holds) -> Result<Option<RunResult>> {
    let lock = || Lock::named(&options.host, lock::MACHINE);
    let _lock = match lock()?.try_take()? {
        Some(lock) => lock,
        // The other run may be waiting for cloud-init, which is waiting for this one.
        None if cloud_init::is_our_caller(&options.host) => return Ok(None),
        None => {
            holds.release_up_to(Hold::Start);
            lock()?.take("another nodeboot", LOCK_TIMEOUT).await?
        }
    };
    run(options, holds).await.map(Some)
}

/// The caller holds the lock. An error has been logged and reported when it is returned.
pub async fn run(options: &Options, holds: &Holds) -> Result<RunResult> {
    let recorder = Recorder::new(&options.host, report::BOOT);
    let supervisor = Supervisor::new(options, &recorder);
    let requests = Requests::to(options);
    let work = Box::pin(boot(options, holds, &requests, &supervisor));
    let supervised = async {
        let outcome = supervisor.run(work).await;
        requests.answer(
            outcome
                .as_ref()
                .err()
                .map(|it| format!("{it:#}"))
                .as_deref(),
        );
        outcome
    };
    let outcome = recorder.keep(Box::pin(supervised)).await;
    if matches!(outcome, Err(_) | Ok(RunResult::Rebooting)) {
        options.pulls.cancel();
    }
    outcome
}

async fn boot(
    options: &Options,
    holds: &Holds,
    requests: &Requests,
    supervisor: &Supervisor<'_>,
) -> Result<RunResult, BootFailure> {
    requests.accept();
    let mut resolver = Resolver::new(options).map_err(BootFailure::Refused)?;
    apply::warm_up();
    let listener = |instance: &Instance| supervisor.adopt(instance);
    let mut has_cloud_init_finished = false;
    for round in 0..MOST_PLANS {
        if round > 0 {
            requests.accept();
            resolver.reload();
        }
        let planned = match resolver.resolve(&listener).await {
            Err(failure) if resolver.lacks_source() && !has_cloud_init_finished => {
                requests.answer(Some(&format!("{:#}", failure.error())));
                holds.release_up_to(Hold::Files);
                // CCE's installer is one of cloud-init's parts, and cannot end without its kubelet.
                cce_kubelet::release_if_gated(&options.host, Some(options.cloud), &options.config)
                    .await;
                let wait = step("cloud-init", cloud_init::finished(&options.host));
                let waited = requests.or_until_asked(wait).await.transpose();
                has_cloud_init_finished = waited.map_err(BootFailure::Node)?.is_some();
                continue;
            }
            Err(BootFailure::Refused(_)) if resolver.may_be_mended() => continue,
            planned => planned?,
        };
        match (planned.situation.mode, &planned.plan.end) {
            (BootMode::Leave, End::Failed(why)) => {
                return Err(BootFailure::Refused(anyhow!("{why}")));
            }
            (BootMode::Return, _) => {
                // A damaged record is mended now, since this run's report would mislead later.
                life::save(&planned.instance.state, &planned.life).await;
                return Ok(RunResult::Parked);
            }
            _ => {}
        }
        if planned.plan.withdraws_pulls {
            tolerate(Box::pin(images::withdraw(options)).await);
        }
        let launch = supervisor.begin(&planned).await;
        let boot = Boot {
            planned: &planned,
            launch: &launch,
            resolver: &resolver,
            holds,
            requests,
        };
        if let Some(result) = boot.follow().await? {
            return Ok(result);
        }
    }
    Err(BootFailure::Node(anyhow!(
        "the configuration keeps changing under this run"
    )))
}

struct Boot<'a> {
    planned: &'a Planned,
    launch: &'a Launch,
    resolver: &'a Resolver,
    holds: &'a Holds,
    requests: &'a Requests,
}

impl Boot<'_> {
    /// `None` means that the Plan must be made again.
    async fn follow(&self) -> Result<Option<RunResult>, BootFailure> {
        let Planned { instance, plan, .. } = self.planned;
        plan.warnings.iter().for_each(progress::warn);
        let mut steps = plan.steps.iter().peekable();
        for pause in plan.replan_after.iter().map(Some).chain([None]) {
            while let Some(step) =
                steps.next_if(|step| pause.is_none_or(|last| step.phase <= *last))
            {
                self.release_before(step);
                let only_waits = step.phase == Phase::CloudInit
                    || matches!(*step.resources, [Resource::Ready(_) | Resource::Pulled(_)]);
                let rebooted = if only_waits {
                    self.requests.or_until_asked(self.take(step)).await
                } else {
                    Some(self.take(step).await)
                };
                let Some(rebooted) = rebooted else {
                    return Ok(None);
                };
                if rebooted.map_err(|error| BootFailure::of_step(step.blame, error))? {
                    return Ok(Some(RunResult::Rebooting));
                }
            }
            if pause.is_some() && self.resolver.is_outdated(self.planned).await {
                return Ok(None);
            }
        }
        match &plan.end {
            End::Failed(why) => Err(BootFailure::Node(anyhow!("{why}"))),
            End::Prepared => Ok(Some(RunResult::Prepared)),
            End::Park { hibernated } => self.park(*hibernated).await,
            End::InService => {
                // The hook goes first, so that no write to a slow disk comes between it and Ready.
                let arrived = self.arrive(Target::InService).await;
                tolerate(LastGood::save(instance).await);
                arrived.map_err(BootFailure::Outside)?;
                self.record_arrival().await;
                Ok(Some(RunResult::InService))
            }
        }
    }

    /// Lets go of whatever has been waiting for the steps before this one.
    fn release_before(&self, step: &Step) {
        let may_await_network_stage =
            |it: &Resource| matches!(it, Resource::Script(_) | Resource::CloudInit(_));
        if matches!(*step.resources, [Resource::ShellParts(ShellParts::Take)]) {
            // cloud-init's last stage is still held, so that it cannot come to the scripts first.
            self.holds.release(Hold::Config);
            self.answer_requests();
        } else if step.phase > Phase::Files {
            self.holds.release_up_to(Hold::Files);
            self.answer_requests();
        } else if step.resources.iter().any(may_await_network_stage) {
            self.holds.release(Hold::Config);
        }
        if !self.planned.situation.awaits_cloud_init {
            self.holds.release(Hold::Files);
        }
        if step.phase > Phase::Start {
            self.holds.release(Hold::Start);
        }
    }

    /// The last good configuration does not have what they handed over.
    fn answer_requests(&self) {
        (self.requests).answer(self.planned.instance.fallback_reason.as_deref());
    }

    /// Says whether the boot ends here, for a reboot.
    async fn take(&self, step: &Step) -> Result<bool> {
        if step.phase == Phase::Start {
            self.launch.await_first_heartbeat().await;
        }
        tokio::select! {
            biased;
            outcome = self.launch.executor.step(step) => outcome?,
            () = Box::pin(self.call_to_service()), if self.is_warming_up(step) => {
                progress::cut_short("called into service");
            }
        }
        let may_ask = step.phase < Phase::Start
            && matches!(
                *step.resources,
                [Resource::Script(_) | Resource::ShellParts(ShellParts::Run(_))]
            );
        Ok(may_ask && self.launch.executor.is_reboot_due()? && self.reboot().await?)
    }

    /// Whether the step is a wait for images that no launch may be held up by.
    fn is_warming_up(&self, step: &Step) -> bool {
        matches!(self.planned.situation.mode, BootMode::Warm { .. })
            && matches!(*step.resources, [Resource::Pulled(_)])
    }

    async fn call_to_service(&self) {
        let is_called =
            |notices: Notices| (notices.target == Some(Target::InService)).then_some(());
        await_notice(&self.planned.instance, is_called).await
    }

    /// Says whether the request stands.
    async fn reboot(&self) -> Result<bool> {
        let Planned {
            instance,
            situation,
            plan,
            ..
        } = self.planned;
        if situation.skips(Skip::Start) {
            progress::warn("a script asked for a reboot, which is left to you");
        } else if let Some(refusal) = plan.reboot_refusal {
            progress::warn(refusal);
            return self.launch.executor.cancel_reboot().await.map(|()| false);
        } else {
            // No heartbeat can be sent while the machine is down, so the timer starts from here.
            tolerate(self.launch.pending.probe().await);
            step(
                "reboot",
                systemctl(&instance.options.host, &["reboot", "--no-block"]),
            )
            .await?;
        }
        Ok(true)
    }

    async fn park(&self, hibernated: bool) -> Result<Option<RunResult>, BootFailure> {
        let instance = &self.planned.instance;
        // The same hook guards the way into service, where CONTINUE must mean Ready.
        let is_called = async || {
            Ok(!instance.is_cut_off() && instance.read_target().await? == Some(Target::InService))
        };
        if is_called().await.map_err(BootFailure::Outside)? {
            return Ok(None);
        }
        if hibernated {
            let volumes = Volumes::of(&instance.spec, instance.kubelet.as_ref());
            let released = self.launch.executor.release_instance_store(&volumes).await;
            released.map_err(BootFailure::Node)?;
        }
        match self.arrive(Target::Pool { hibernated }).await {
            Ok(()) => Ok(Some(RunResult::Parked)),
            Err(_) if is_called().await.unwrap_or_default() => Ok(None),
            Err(error) => Err(BootFailure::Outside(error)),
        }
    }

    async fn arrive(&self, target: Target) -> Result<()> {
        let instance = &self.planned.instance;
        instance
            .continue_hooks(&self.launch.pending, target)
            .await?;
        let mut life = life::load(&instance.state);
        // A hook that this run skipped, or does not know of, is still owed by a later one.
        let is_done = (&instance.launch_hooks() | &life.launch_hooks).is_subset(&life.completed);
        life.awaits_ready = false;
        if is_done || instance.hooks().is_none() {
            life.arrive();
        }
        life::save(&instance.state, &life).await;
        Ok(())
    }

    async fn record_arrival(&self) {
        let instance = &self.planned.instance;
        if let Some(why) = &instance.fallback_reason {
            let message = format!("Booted from the last good configuration, because {why}");
            drain::record_event(
                instance,
                Severity::Warning,
                "LastGoodConfiguration",
                &message,
            )
            .await;
        } else if self.planned.situation.mode == BootMode::Launch {
            let message = format!(
                "{} is prepared and in service",
                instance.facts.instance_id()
            );
            drain::record_event(instance, Severity::Normal, "Launched", &message).await;
        }
    }
}
