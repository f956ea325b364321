//! Keeping a run's report up to date on disk while it runs.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Error, Result};

use super::instance::Instance;
use super::metrics;
use super::report::{FORMAT, Report, RunResult, path};
use crate::apply::node::known_name;
use crate::host::progress::{Outcome, Timeline, tolerate};
use crate::host::state::State;
use crate::host::{Host, files};
use crate::plan::expect::Comparison;

pub const REFRESH: Duration = Duration::from_millis(200);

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

/// Says where a run stood if it is dropped unfinished, as it is on a signal.
struct LastWords<'a>(&'a Recorder);

impl Drop for LastWords<'_> {
    fn drop(&mut self) {
        let Self(recorder) = self;
        if recorder.report.borrow().result != RunResult::Running {
            return;
        }
        let steps = recorder.timeline.steps();
        for step in steps.iter().filter(|it| it.outcome == Outcome::Interrupted) {
            let separator = if step.detail.is_empty() { "" } else { ", " };
            tracing::warn!("stopped during {}{separator}{}", step.name, step.detail);
        }
        recorder.report.borrow_mut().result = RunResult::Interrupted;
        recorder.write();
    }
}

impl Recorder {
    pub fn new(host: &Host, name: &'static str) -> Self {
        let report = Report {
            format: FORMAT,
            started: humantime::format_rfc3339_seconds(host.now()).to_string(),
            uptime_ms: host.uptime().map(|it| it.as_millis() as f64),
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

    pub fn expect(&self, expectations: &[Comparison]) {
        self.report.borrow_mut().expectations = expectations.to_vec();
    }

    pub fn describe(&self, instance: &Instance) {
        let mut report = self.report.borrow_mut();
        report.instance = Some(instance.facts.instance_id().to_owned());
        report.node = instance
            .kubelet
            .as_ref()
            .map(|kubelet| kubelet.node_name.clone());
        let file = instance.spec.metrics.file.as_ref();
        self.export_to(file.map(|file| file.as_str()));
    }

    /// Has the metrics written to this file at the end.
    pub fn export_to(&self, file: Option<&str>) {
        self.metrics_file
            .replace(file.map(|file| self.host.path(file)));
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
        let _last_words = LastWords(self);
        let mut work = std::pin::pin!(self.timeline.record(work));
        let outcome = loop {
            tokio::select! {
                outcome = &mut work => break outcome,
                () = tokio::time::sleep(REFRESH) => self.refresh(),
            }
        };
        self.take_joined_name();
        match &outcome {
            Ok(result) => {
                self.report.borrow_mut().result = *result;
                self.write();
            }
            Err(error) => self.fail(error),
        }
        if let Some(file) = self.metrics_file.take() {
            tolerate(metrics::write(&self.host, file).await);
        }
        outcome.map_err(|error| error.context(Reported))
    }

    /// The join may have given the Node another name than was planned.
    fn take_joined_name(&self) {
        let report = &mut *self.report.borrow_mut();
        if let (Some(instance), Some(name)) = (&report.instance, &mut report.node) {
            *name = known_name(&State::new(&self.host, instance), name);
        }
    }

    /// In a long wait only the durations change, and they may lag by a twentieth.
    fn refresh(&self) {
        let is_fresh = {
            let report = self.report.borrow();
            self.timeline.elapsed_ms() < report.duration_ms * 1.05
                && self.timeline.is_told_by(&report.steps, &report.warnings)
        };
        if !is_fresh {
            self.write();
        }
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
