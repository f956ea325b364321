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
mod stage;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::boot;
use crate::boot::report::{BOOT, Ending, NOTICE};
use crate::platform::Cloud;
use crate::watch::Watcher;
use clouds::Cue;
use cluster::Pod;
use stage::Stage;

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
pub trait Audience {
    fn act_begins(&self, title: &str, report: &'static str);
    fn act_ends(&self);
}

/// Plays the scenario with `root`, an empty folder, as the machine.
pub async fn play(request: &Request, root: &Path, audience: &dyn Audience) -> Result<()> {
    let stage = Stage::set(request, root)?;
    tokio::select! {
        played = acts(&stage, request.scenario, audience) => played,
        never = stage.machine.kubelet() => match never {},
    }
}

async fn acts(stage: &Stage, scenario: Scenario, audience: &dyn Audience) -> Result<()> {
    if scenario == Scenario::WarmPool {
        stage.cloud.cue(Cue::Warm)?;
        power_on(stage, "Warming", audience).await?;
        stage.machine.disks.stop_and_start()?;
        stage.cloud.cue(Cue::Launch)?;
        return power_on(stage, "Stopped, then started into service", audience).await;
    }
    stage.cloud.cue(Cue::Launch)?;
    power_on(stage, "Launch", audience).await?;
    let daemon = Pod {
        is_daemon: true,
        ..Pod::named("log-agent")
    };
    stage.machine.cluster.model().pods = vec![Pod::named("web-1"), Pod::named("web-2"), daemon];
    let (cue, title) = match scenario {
        Scenario::Terminate => (Cue::ScaleIn, "Scale-in"),
        Scenario::Spot => (Cue::Spot, "Spot interruption"),
        Scenario::Maintenance => (Cue::Maintenance, "Maintenance"),
        Scenario::Boot | Scenario::WarmPool => return Ok(()),
    };
    stage.cloud.cue(cue)?;
    watch(stage, title, audience).await
}

async fn power_on(stage: &Stage, mut title: &str, audience: &dyn Audience) -> Result<()> {
    loop {
        stage.machine.power_on()?;
        audience.act_begins(title, BOOT);
        let ending = boot::run(&stage.options).await;
        audience.act_ends();
        if ending? != Ending::Rebooting {
            return Ok(());
        }
        title = "After the reboot";
    }
}

async fn watch(stage: &Stage, title: &str, audience: &dyn Audience) -> Result<()> {
    let mut watcher = Watcher::new(&stage.options)
        .await?
        .context("there is no [lifecycle]")?;
    audience.act_begins(title, NOTICE);
    let ending = watcher.turn().await;
    audience.act_ends();
    ending.map(drop)
}
