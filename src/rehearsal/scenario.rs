//! Playing a scenario: the real `run` and `watch`, on a simulated machine.

use std::convert::Infallible;
use std::future::pending;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::{FutureExt, LocalBoxFuture, try_join_all};
use serde::Serialize;
use tokio::time::sleep;

use super::clouds::{CloudEvent, Scenario};
use super::cluster::Pod;
use super::configuration::Configuration;
use super::fault::named::{NamedFault, Part};
use super::server;
use super::shape::Request;
use super::simulation::Simulation;
use crate::agent::recorder::REFRESH;
use crate::agent::report::{BOOT, IMAGES, NOTICE, Report, RunResult};
use crate::agent::watch::Watcher;
use crate::host::progress::Outcome;
use crate::host::{Host, retry};
use crate::input::BadConfiguration;
use crate::lifecycle::hooks::longest_life;
use crate::plan;
use crate::spec::{Spec, Transition};

/// Long enough for any passing fault to let a notice through.
const NOTICE_TIMEOUT: Duration = Duration::from_secs(120);
const LONG_STEP: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_secs(2);

/// Whoever watches a rehearsal. Each run leaves a report under the scratch folder.
pub trait Observer {
    fn run_begins(&self, title: &str, report: &'static str);
    fn run_ends(&self, hooks: Vec<HookAccount>);
    /// Of something that no run could warn of.
    fn warn(&self, warning: &str);
}

/// What a hook that was open got in one run.
#[derive(Serialize)]
pub struct HookAccount {
    pub name: String,
    pub heartbeats: usize,
    pub result: Option<String>,
}

/// What nodeboot asked of each, in order.
#[derive(Default, Serialize)]
pub struct Calls {
    systemd: Vec<String>,
    cloud: Vec<String>,
    cluster: Vec<String>,
}

pub struct Played {
    pub simulation: Simulation,
    pub made_up: Vec<String>,
    pub calls: Calls,
    pub outcome: Result<()>,
}

/// Plays the scenario with `root`, an empty folder, as the machine. With faults, or a disk that
/// can never come, it is played on virtual time.
pub async fn play(
    request: &Request,
    faults: &[NamedFault],
    configuration: &Configuration,
    root: &Path,
    observer: &dyn Observer,
) -> Result<Played> {
    let (spec, scenario) = (&configuration.loaded.spec, request.scenario);
    for fault in faults {
        if let Some(lacking) = fault.lacks(request.cloud, scenario, &configuration.loaded) {
            let why = format!("the fault {} needs {lacking}", fault.name());
            bail!(BadConfiguration::new(why));
        }
    }
    let mut simulation = Simulation::new(request, &[configuration], root)?;
    simulation.name_files(configuration)?;
    if let Some(name) = request.unknown_type() {
        observer.warn(&format!(
            "nodeboot knows no EC2 type {name}, so nothing is compared with its size; correct the \
             name or --platform, or give instance.vcpus and instance.memory-mib with --fact"
        ));
    }
    let has_long_waits = !faults.is_empty() || simulation.machine.shape.lacks_disks_for(spec);
    let _virtual_time = has_long_waits.then(|| {
        simulation.do_without_threads();
        simulation.machine.fast_forward.switch_on()
    });
    let play = Play {
        simulation: &simulation,
        spec,
        scenario,
        faults,
        observer,
    };
    let outcome = (simulation.with_kubelet(play.all()).await).and_then(|()| play.require_strikes());
    let summaries = |all: Vec<server::Request>| all.iter().map(server::Request::summary).collect();
    let calls = Calls {
        systemd: simulation.machine.systemd_calls.take(),
        cloud: summaries(simulation.cloud.requests()),
        cluster: summaries(simulation.machine.cluster.requests()),
    };
    let mut shape = simulation.machine.shape.clone();
    let needs = plan::needs(spec);
    let tested = configuration.loaded.choices.tested.iter();
    shape.list(
        tested.filter(|it| !needs.contains(it)).cloned().collect(),
        request,
    );
    Ok(Played {
        made_up: [shape.made_up, configuration.made_up(request)].concat(),
        simulation,
        calls,
        outcome,
    })
}

/// A run's report. The simulated cloud-init is only its files, so its step is marked here.
pub fn report(host: &Host, name: &str) -> Option<Report> {
    let mut report = Report::read(host, name).ok()??;
    for step in report
        .steps
        .iter_mut()
        .filter(|step| step.name == "cloud-init")
    {
        (step.simulated, step.outcome) = (true, Outcome::Skipped);
        "its parts are not run".clone_into(&mut step.detail);
    }
    Some(report)
}

struct Play<'a> {
    simulation: &'a Simulation,
    spec: &'a Spec,
    scenario: Scenario,
    faults: &'a [NamedFault],
    observer: &'a dyn Observer,
}

impl Play<'_> {
    async fn all(&self) -> Result<()> {
        self.in_part(Part::Launch, self.launch().boxed_local())
            .await?;
        if self.faults_in(Part::Reboot).next().is_some() {
            self.simulation.machine.disks.restart()?;
            let reboot = self.power_on("Rebooted", None).boxed_local();
            self.in_part(Part::Reboot, reboot).await?;
        }
        match self.scenario.notice() {
            Some((event, title)) => {
                let notice = self.give_notice(event, title).boxed_local();
                self.in_part(Part::Notice, notice).await
            }
            None => Ok(()),
        }
    }

    /// A rehearsal must not pass because a fault was never met.
    fn require_strikes(&self) -> Result<()> {
        let Simulation {
            machine, options, ..
        } = self.simulation;
        match (self.faults.iter()).find(|it| machine.faults.has_missed(it.fault(options.cloud))) {
            Some(fault) => bail!(BadConfiguration::new(format!(
                "the fault {} met nothing that it could strike",
                fault.name()
            ))),
            None => Ok(()),
        }
    }

    fn faults_in(&self, part: Part) -> impl Iterator<Item = &NamedFault> {
        (self.faults.iter()).filter(move |it| {
            it.part(self.simulation.options.cloud, self.scenario, self.spec) == part
        })
    }

    async fn in_part(&self, part: Part, work: LocalBoxFuture<'_, Result<()>>) -> Result<()> {
        let (simulation, cloud) = (self.simulation, self.simulation.options.cloud);
        let faults =
            (self.faults_in(part)).map(|it| simulation.suffer(it.fault(cloud), it.lasts()));
        tokio::select! {
            biased;
            Err(error) = try_join_all(faults) => Err(error),
            outcome = work => outcome,
        }
    }

    async fn launch(&self) -> Result<()> {
        let mut title = "Launch";
        if self.scenario == Scenario::WarmPool {
            self.power_on("Warming", self.trigger(CloudEvent::Warm)?)
                .await?;
            if self.spec.lifecycle.is_none() {
                self.observer.warn(
                    "there is no [lifecycle], so nothing parks this machine: it goes into service \
                     while it is in the pool",
                );
            }
            self.simulation.machine.disks.stop_and_start()?;
            self.simulation.runtime.stop_and_start(self.spec);
            title = "Stopped, then started into service";
        }
        self.power_on(title, self.trigger(CloudEvent::Launch)?)
            .await
    }

    /// Gives the kind of hook that this has opened, if any.
    fn trigger(&self, event: CloudEvent) -> Result<Option<Transition>> {
        let cloud = &self.simulation.cloud;
        let kind = match event {
            CloudEvent::Warm | CloudEvent::Launch => Transition::Launch,
            CloudEvent::ScaleIn => Transition::Terminate,
            _ => return cloud.trigger(event).map(|()| None),
        };
        let hooks = self.spec.lifecycle.iter().flat_map(|it| it.hooks_on(kind));
        if let Some(timeout) = hooks.map(|hook| hook.heartbeat_timeout).max() {
            cloud.set_hook_timeout(timeout.duration());
        }
        cloud.trigger(event)?;
        Ok(cloud.has_open_hook().then_some(kind))
    }

    async fn power_on(&self, mut title: &str, open: Option<Transition>) -> Result<()> {
        loop {
            let boot = self.simulation.boot().map(|it| it.map(Some)).boxed_local();
            if self.show(title, BOOT, open, boot).await? != Some(RunResult::Rebooting) {
                return Ok(());
            }
            title = "After the reboot";
        }
    }

    async fn give_notice(&self, event: CloudEvent, title: &str) -> Result<()> {
        let daemon = Pod {
            is_daemon: true,
            ..Pod::named("log-agent")
        };
        self.simulation.machine.cluster.model().pods =
            vec![Pod::named("web-1"), Pod::named("web-2"), daemon];
        let watcher = Watcher::new(&self.simulation.options).await?;
        let Some(mut watcher) = watcher.filter(|_| self.spec.lifecycle.is_some()) else {
            self.observer.warn(&format!(
                "{title}: nothing would happen, because there is no [lifecycle]: no cordon, no \
                 drain and no pre-terminate script"
            ));
            return Ok(());
        };
        let open = self.trigger(event)?;
        let patience = NOTICE_TIMEOUT * u32::from(!self.faults.is_empty());
        let watching = async {
            tokio::select! {
                outcome = retry::poll(POLL, patience, async || watcher.turn().await) => outcome,
                Err(error) = self.hooks_expire(), if open.is_some() => Err(error),
            }
        };
        let result = (self.show(title, NOTICE, open, watching.boxed_local())).await?;
        if result.is_none() && open.is_some() {
            bail!("nodeboot did not hear of the scale-in, so the termination hook got no answer");
        }
        Ok(())
    }

    /// A group ends the instance once its hooks have timed out, whatever is under way.
    async fn hooks_expire(&self) -> Result<Infallible> {
        let cloud = &self.simulation.cloud;
        let results = || cloud.hook_calls().into_iter().flat_map(|it| it.1).count();
        let before = results();
        while cloud.has_open_hook() {
            sleep(POLL).await;
        }
        if results() > before {
            return pending().await;
        }
        bail!("the termination hook timed out, and the group ended the instance")
    }

    /// Leaps through a long step, so that a wait of days does not cost every poll that is in it.
    async fn hurry(&self, report: &str) -> Infallible {
        let Simulation { machine, cloud, .. } = self.simulation;
        let hooks = self.spec.lifecycle.iter().flat_map(|it| &it.hooks);
        let timeout = hooks.map(|hook| hook.heartbeat_timeout.duration()).min();
        loop {
            // Work that a leap has woken gets the time to finish, and to be reported.
            sleep(REFRESH * 2).await;
            let reports = [report, IMAGES].map(|it| Report::read(&machine.files, it).ok()?);
            let steps = reports.iter().flatten().flat_map(|it| &it.steps);
            let running = steps.filter(|it| it.outcome == Outcome::Running);
            let youngest = running.map(|it| it.duration_ms as u64).min();
            let waited = Duration::from_millis(youngest.unwrap_or_default());
            // Heartbeats must stay in time for as long as they can keep a hook open.
            let longest = timeout.filter(|it| waited < longest_life(*it) && cloud.has_open_hook());
            let leap = (waited / 200).min(longest.map_or(Duration::MAX, |it| it / 4));
            if waited > LONG_STEP {
                machine.fast_forward.leap(leap).await;
            }
        }
    }

    /// Has the observer watch one run, in which hooks of the kind `open` are waiting.
    async fn show(
        &self,
        title: &str,
        report: &'static str,
        open: Option<Transition>,
        run: LocalBoxFuture<'_, Result<Option<RunResult>>>,
    ) -> Result<Option<RunResult>> {
        let earlier = self.simulation.cloud.hook_calls().len();
        self.observer.run_begins(title, report);
        let outcome = tokio::select! {
            outcome = run => outcome,
            never = self.hurry(report), if !self.faults.is_empty() => match never {},
        };
        let calls = self.simulation.cloud.hook_calls().split_off(earlier);
        let hooks = self.spec.lifecycle.iter().flat_map(|it| &it.hooks);
        let accounts = hooks.filter(|hook| Some(hook.on) == open).map(|hook| {
            let own = calls.iter().filter(|(name, _)| name == hook.name.as_str());
            HookAccount {
                name: hook.name.to_string(),
                heartbeats: own.clone().filter(|(_, result)| result.is_none()).count(),
                result: own.clone().find_map(|(_, result)| result.clone()),
            }
        });
        self.observer.run_ends(accounts.collect());
        outcome
    }
}
