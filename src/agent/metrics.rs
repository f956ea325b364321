//! The reports as a Prometheus text file, for node_exporter's textfile collector.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio::time::timeout;

use super::report::{BOOT, IMAGES, NOTICE, Report};
use crate::host::state::SHORT_WAIT;
use crate::host::{Host, files};
use crate::spec::word;

pub async fn write(host: &Host, file: PathBuf) -> Result<()> {
    let mut reports = Vec::new();
    for name in [BOOT, IMAGES, NOTICE] {
        reports.extend(Report::read(host, name)?.map(|report| (name, report)));
    }
    let text = render(&reports);
    let write = move || files::write(&file, text.as_bytes(), files::PUBLIC);
    // `watch` sees no notice meanwhile.
    let written = timeout(SHORT_WAIT, async { host.writer().await?.run(write).await });
    written.await.context("cannot write the metrics")?
}

fn render(reports: &[(&str, Report)]) -> String {
    // A step can come twice in a run, and a series may not.
    let (mut runs, mut steps, mut warnings) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (run, report) in reports {
        runs.insert(
            format!(r#"run="{run}",result="{}""#, word(&report.result)),
            report.duration_ms / 1e3,
        );
        warnings.insert(format!(r#"run="{run}""#), report.warnings.len() as f64);
        for step in &report.steps {
            let name = step
                .name
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n");
            let labels = format!(
                r#"run="{run}",step="{name}",outcome="{}""#,
                word(&step.outcome)
            );
            steps.insert(labels, step.duration_ms / 1e3);
        }
    }
    let mut text = String::new();
    for (metric, help, series) in [
        (
            "nodeboot_run_duration_seconds",
            "How long a run took, by its result.",
            runs,
        ),
        (
            "nodeboot_step_duration_seconds",
            "How long a step took, by its outcome.",
            steps,
        ),
        (
            "nodeboot_warnings",
            "How many warnings a run gave.",
            warnings,
        ),
    ] {
        text += &format!("# HELP {metric} {help}\n# TYPE {metric} gauge\n");
        text.extend(
            series
                .iter()
                .map(|(labels, value)| format!("{metric}{{{labels}}} {value}\n")),
        );
    }
    text
}
