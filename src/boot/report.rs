//! The report of a run, kept up to date on disk while it runs, for `status` to show.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Context, metrics, tolerate};
use crate::host::progress::{Outcome, Step, Timeline};
use crate::host::state::BOOT_FOLDER;
use crate::host::{Host, files};
use crate::plan::expect::Comparison;

/// The last boot, or launch out of a pool.
pub const BOOT: &str = "boot";
/// The last thing that `watch` did about a notice.
pub const NOTICE: &str = "notice";

const FORMAT: u32 = 1;
const REFRESH: Duration = Duration::from_millis(200);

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

fn path(host: &Host, name: &str) -> PathBuf {
    host.path(BOOT_FOLDER).join(format!("{name}.json"))
}

/// An error that has already been logged, so that it is not said twice.
#[derive(Debug)]
pub struct Reported;

impl std::fmt::Display for Reported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("failed")
    }
}

pub struct Recorder {
    host: Host,
    name: &'static str,
    timeline: Timeline,
    report: RefCell<Report>,
    metrics_file: RefCell<Option<PathBuf>>,
}

impl Recorder {
    pub fn new(host: &Host, name: &'static str) -> Self {
        let report = Report {
            format: FORMAT,
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            pid: std::process::id(),
            ..Report::default()
        };
        Self {
            host: host.clone(),
            name,
            timeline: Timeline::default(),
            report: RefCell::new(report),
            metrics_file: RefCell::default(),
        }
    }

    pub fn describe(&self, context: &Context) {
        let mut report = self.report.borrow_mut();
        report.instance = Some(context.facts.instance_id().to_owned());
        report.node = context
            .plan
            .node
            .as_ref()
            .map(|node| node.identity.name.to_string());
        if self.name == BOOT {
            report.expectations = context.expectations();
        }
        let file = context.spec.metrics.file.as_ref();
        self.metrics_file
            .replace(file.map(|file| self.host.path(file.as_str())));
    }

    /// Puts the cause in the journal, on the console and in the report, at once.
    pub fn fail(&self, error: &Error) {
        if self.report.borrow().error.is_none() {
            tracing::error!("{error:#}");
            let mut report = self.report.borrow_mut();
            (report.result, report.error) = (RunResult::Failed, Some(format!("{error:#}")));
        }
        self.write();
    }

    /// Runs `work` as this report's subject.
    pub async fn keep(&self, work: impl Future<Output = Result<RunResult>>) -> Result<RunResult> {
        let mut work = std::pin::pin!(self.timeline.record(work));
        let outcome = loop {
            tokio::select! {
                outcome = &mut work => break outcome,
                () = tokio::time::sleep(REFRESH) => self.write(),
            }
        };
        match &outcome {
            Ok(ending) => {
                self.report.borrow_mut().result = *ending;
                self.write();
            }
            Err(error) => self.fail(error),
        }
        if let Some(file) = self.metrics_file.take() {
            tolerate(metrics::write(&self.host, &file));
        }
        outcome.map_err(|error| error.context(Reported))
    }

    /// A report that cannot be written must not stop what it reports on.
    fn write(&self) {
        let mut report = self.report.borrow_mut();
        report.duration_ms = self.timeline.elapsed_ms();
        report.steps = self.timeline.steps();
        report.warnings = self.timeline.warnings();
        if let Ok(json) = serde_json::to_vec(&*report) {
            let _ = files::write(&path(&self.host, self.name), &json, files::PUBLIC);
        }
    }
}
