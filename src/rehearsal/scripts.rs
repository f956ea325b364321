//! A rehearsal's scripts: stand-ins, or the real ones.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::Result;
use async_trait::async_trait;

use super::clock::RealTime;
use super::fault::Trouble;
use crate::host::process::script::{ProcessId, Script};

/// It succeeds at once, unless it is in trouble.
pub struct NotRun(pub Option<Trouble>);

#[async_trait(?Send)]
impl Script for NotRun {
    fn id(&self) -> Option<ProcessId> {
        None
    }

    async fn wait(&mut self) -> Result<ExitStatus> {
        Ok(ending(self.0).await)
    }

    async fn terminate(&mut self) {}

    fn last_lines(&self) -> Vec<&str> {
        vec!["a simulated script's last line"]
    }
}

/// How a stand-in for a script or a program ends, if it does.
pub async fn ending(trouble: Option<Trouble>) -> ExitStatus {
    match trouble {
        None => ExitStatus::default(),
        Some(Trouble::Fails) => ExitStatus::from_raw(1 << 8),
        Some(Trouble::Hangs) => std::future::pending().await,
    }
}

pub struct Real {
    pub script: Box<dyn Script>,
    pub _pace: RealTime,
}

#[async_trait(?Send)]
impl Script for Real {
    fn id(&self) -> Option<ProcessId> {
        self.script.id()
    }

    async fn wait(&mut self) -> Result<ExitStatus> {
        self.script.wait().await
    }

    async fn terminate(&mut self) {
        self.script.terminate().await;
    }

    fn last_lines(&self) -> Vec<&str> {
        self.script.last_lines()
    }
}
