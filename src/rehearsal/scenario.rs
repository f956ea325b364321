//! Playing a scenario: the real `run` and `watch`, on a simulated machine.

use std::path::Path;

use anyhow::{Context, Result};

use super::clouds::{CloudEvent, Scenario};
use super::cluster::Pod;
use super::simulation::{Configuration, Request, Simulation};
use crate::agent::report::{BOOT, NOTICE, Report, RunResult};
use crate::agent::watch::Watcher;
use crate::host::Host;
use crate::host::progress::Outcome;

/// Whoever watches a rehearsal. Each run leaves a report under the scratch folder.
pub trait Observer {
    fn run_begins(&self, title: &str, report: &'static str);
    fn run_ends(&self);
}

/// Plays the scenario with `root`, an empty folder, as the machine.
pub async fn play(
    request: &Request,
    configuration: &Configuration,
    root: &Path,
    observer: &dyn Observer,
) -> Result<()> {
    let mut simulation = Simulation::new(request, &[configuration], root)?;
    simulation.name_files(configuration, request.scenario)?;
    (simulation.with_kubelet(play_scenario(&simulation, request.scenario, observer))).await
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

async fn play_scenario(
    simulation: &Simulation,
    scenario: Scenario,
    observer: &dyn Observer,
) -> Result<()> {
    if scenario == Scenario::WarmPool {
        simulation.cloud.trigger(CloudEvent::Warm)?;
        power_on(simulation, "Warming", observer).await?;
        simulation.machine.disks.stop_and_start()?;
        simulation.cloud.trigger(CloudEvent::Launch)?;
        return power_on(simulation, "Stopped, then started into service", observer).await;
    }
    simulation.cloud.trigger(CloudEvent::Launch)?;
    power_on(simulation, "Launch", observer).await?;
    let daemon = Pod {
        is_daemon: true,
        ..Pod::named("log-agent")
    };
    simulation.machine.cluster.model().pods =
        vec![Pod::named("web-1"), Pod::named("web-2"), daemon];
    let (event, title) = match scenario {
        Scenario::Terminate => (CloudEvent::ScaleIn, "Scale-in"),
        Scenario::Spot => (CloudEvent::Spot, "Spot interruption"),
        Scenario::Maintenance => (CloudEvent::Maintenance, "Maintenance"),
        Scenario::Boot | Scenario::WarmPool => return Ok(()),
    };
    simulation.cloud.trigger(event)?;
    watch(simulation, title, observer).await
}

async fn power_on(simulation: &Simulation, mut title: &str, observer: &dyn Observer) -> Result<()> {
    loop {
        observer.run_begins(title, BOOT);
        let result = simulation.boot().await;
        observer.run_ends();
        if result? != RunResult::Rebooting {
            return Ok(());
        }
        title = "After the reboot";
    }
}

async fn watch(simulation: &Simulation, title: &str, observer: &dyn Observer) -> Result<()> {
    let mut watcher = Watcher::new(&simulation.options)
        .await?
        .context("there is no [lifecycle]")?;
    observer.run_begins(title, NOTICE);
    let result = watcher.turn().await;
    observer.run_ends();
    result.map(drop)
}
