//! The simulated clouds and cluster, shared by `rehearse` and the tests, and the scenarios
//! that put the real `run` and `watch` through them.

pub mod azure;
pub mod cce;
pub mod clouds;
pub mod cluster;
pub mod disks;
pub mod ec2;
mod machine;
pub mod server;
mod simulation;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::boot;
use crate::boot::report::{BOOT, NOTICE, RunResult};
use crate::platform::Cloud;
use crate::watch::Watcher;
use clouds::CloudEvent;
use cluster::Pod;
use simulation::Simulation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    /// Launch straight into service
    Boot,
    /// Warm, stop, and start into service (EC2)
    WarmPool,
    /// Launch, then scale in
    Terminate,
    /// Launch, then get a spot interruption notice
    Spot,
    /// Launch, then get notice of a reboot or a move to another host (EC2, Azure)
    Maintenance,
}

impl Scenario {
    fn can_happen_on(self, cloud: Cloud) -> bool {
        match self {
            Self::WarmPool => cloud == Cloud::Aws,
            Self::Maintenance => cloud != Cloud::Cce,
            Self::Boot | Self::Terminate | Self::Spot => true,
        }
    }
}

pub struct Request {
    pub files: Vec<PathBuf>,
    pub cloud: Cloud,
    pub instance_type: Option<String>,
    pub scenario: Scenario,
    pub run_scripts: bool,
}

/// Whoever watches a rehearsal. Each act leaves a report under the scratch folder.
pub trait Observer {
    fn run_begins(&self, title: &str, report: &'static str);
    fn run_ends(&self);
}

/// Plays the scenario with `root`, an empty folder, as the machine.
pub async fn play(request: &Request, root: &Path, observer: &dyn Observer) -> Result<()> {
    let simulation = Simulation::set(request, root)?;
    tokio::select! {
        played = play_scenario(&simulation, request.scenario, observer) => played,
        never = simulation.machine.kubelet() => match never {},
    }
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
    let (trigger, title) = match scenario {
        Scenario::Terminate => (CloudEvent::ScaleIn, "Scale-in"),
        Scenario::Spot => (CloudEvent::Spot, "Spot interruption"),
        Scenario::Maintenance => (CloudEvent::Maintenance, "Maintenance"),
        Scenario::Boot | Scenario::WarmPool => return Ok(()),
    };
    simulation.cloud.trigger(trigger)?;
    watch(simulation, title, observer).await
}

async fn power_on(simulation: &Simulation, mut title: &str, observer: &dyn Observer) -> Result<()> {
    loop {
        simulation.machine.power_on()?;
        observer.run_begins(title, BOOT);
        let ending = boot::run(&simulation.options).await;
        observer.run_ends();
        if ending? != RunResult::Rebooting {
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
    let ending = watcher.turn().await;
    observer.run_ends();
    ending.map(drop)
}
