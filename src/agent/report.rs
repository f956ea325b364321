//! The report of a run, as `status` shows it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::host::progress::{Outcome, Step};
use crate::host::state::BOOT_FOLDER;
use crate::host::{Host, files};
use crate::plan::expect::Comparison;

/// The last boot, or launch out of a pool.
pub const BOOT: &str = "boot";
/// The last thing that `watch` did about a notice.
pub const NOTICE: &str = "notice";
/// The last pulls of `[images]`, which may outlast the boot that began them.
pub const IMAGES: &str = "images";

pub(super) const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunResult {
    #[default]
    Running,
    InService,
    /// In a warm pool.
    Parked,
    /// Stopped short by `--skip`.
    Prepared,
    Rebooting,
    Cordoned,
    Drained,
    Terminated,
    /// The runtime has every image.
    Pulled,
    /// It lacks some.
    Incomplete,
    Failed,
    Interrupted,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub format: u32,
    pub result: RunResult,
    pub error: Option<String>,
    pub started: String,
    /// How long after the kernel it started.
    pub uptime_ms: Option<f64>,
    pub duration_ms: f64,
    pub pid: u32,
    pub instance: Option<String>,
    pub node: Option<String>,
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
    pub expectations: Vec<Comparison>,
}

impl Report {
    pub fn read(host: &Host, name: &str) -> Result<Option<Self>> {
        let path = path(host, name);
        let Some(bytes) = files::read(&path)? else {
            return Ok(None);
        };
        let mut report: Self = serde_json::from_slice(&bytes)
            .with_context(|| format!("{} is damaged", path.display()))?;
        if !PathBuf::from(format!("/proc/{}", report.pid)).exists() {
            report.interrupt();
        }
        Ok(Some(report))
    }

    fn interrupt(&mut self) {
        if self.result == RunResult::Running {
            self.result = RunResult::Interrupted;
        }
        for step in self
            .steps
            .iter_mut()
            .filter(|step| step.outcome == Outcome::Running)
        {
            step.outcome = Outcome::Interrupted;
        }
    }
}

pub(super) fn path(host: &Host, name: &str) -> PathBuf {
    host.path(BOOT_FOLDER).join(format!("{name}.json"))
}
