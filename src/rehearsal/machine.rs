//! The programs of a rehearsal's machine. None that could reach outside it is really run.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use super::cluster::Cluster;
use super::disks::SimulatedDisks;
use super::server::Server;
use crate::host::process::{Output, Program, Runner};
use crate::host::{Host, files, progress};

/// Long enough to see in the waterfall. A real kubelet takes ten seconds or more.
const TIME_TO_READY: Duration = Duration::from_millis(400);

pub struct Machine {
    /// For its paths only.
    pub files: Host,
    pub disks: SimulatedDisks,
    pub cluster: Rc<Server<Cluster>>,
    pub kubelet_started: tokio::sync::Notify,
}

impl Machine {
    /// A new boot: nothing of the last one is left in `/run`.
    pub fn power_on(&self) -> Result<()> {
        let run = self.files.path("/run");
        if run.exists() {
            std::fs::remove_dir_all(run)?;
        }
        let boot_id = uuid::Uuid::new_v4().to_string();
        files::write(
            &self.files.path("/proc/sys/kernel/random/boot_id"),
            boot_id.as_bytes(),
            files::PUBLIC,
        )
        .map(drop)
    }

    /// Plays the kubelet's part each time that it is started.
    pub async fn kubelet(&self) -> std::convert::Infallible {
        loop {
            self.kubelet_started.notified().await;
            for is_ready in [false, true] {
                tokio::time::sleep(TIME_TO_READY / 2).await;
                self.cluster
                    .model()
                    .report(&self.files.boot_id().unwrap_or_default(), is_ready);
            }
        }
    }
}

#[async_trait(?Send)]
impl Runner for Machine {
    async fn run(&self, program: Program) -> Result<Output> {
        let program = match self.disks.run(program).await {
            Ok(output) => return output,
            Err(program) => program,
        };
        progress::simulated();
        let starts = program
            .args
            .iter()
            .any(|arg| arg == "start" || arg == "restart");
        if program.name == "systemctl" && starts && crate::kubelet::gate::is_open(&self.files) {
            self.kubelet_started.notify_one();
        }
        Ok(Output::default())
    }
}
