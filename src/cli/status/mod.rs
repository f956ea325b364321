//! `status`: the last boot, its images, the lifecycle, and the last thing done about a notice.

mod advice;
mod wait;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;

use super::arguments::Root;
use super::waterfall::{Painter, draw, draw_among};
use crate::agent::report::{BOOT, IMAGES, NOTICE, Report};
use crate::agent::startup::{self, Interval};
use crate::host::Host;
use crate::host::state::State;
use crate::lifecycle::state::{LaunchFailure, LifecycleState, Phase};
use crate::spec::word;

#[derive(Args)]
pub struct Status {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Wait until the boot has ended, and exit 1 unless it succeeded
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, requires = "wait", value_name = "DURATION", default_value = "1h", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    root: Root,
}

#[derive(Serialize)]
pub(super) struct Shown {
    #[serde(flatten)]
    boot: Report,
    /// What came before that run and beside it, if it was part of the machine's start.
    startup: Vec<Interval>,
    advice: Option<String>,
    /// Only root can read it.
    lifecycle: Option<ShownLife>,
    images: Option<Report>,
    notice: Option<Report>,
}

#[derive(Serialize)]
struct ShownLife {
    phase: Phase,
    #[serde(rename = "setback")]
    failure: Option<LaunchFailure>,
    completed_hooks: Vec<String>,
    notices: Vec<String>,
}

impl Status {
    pub async fn execute(self) -> Result<String> {
        let host = self.root.host();
        if self.wait {
            wait::for_boot(&host, self.timeout).await?;
        }
        let shown = Shown::read(&host).await?;
        let text = if self.json {
            super::json(&shown)?
        } else {
            shown.text(Painter::of_stdout())
        };
        if self.wait
            && let Err(error) = wait::verdict(&shown.boot, self.timeout)
        {
            super::print(&text);
            return Err(error);
        }
        Ok(text)
    }
}

impl Shown {
    pub(super) async fn read(host: &Host) -> Result<Self> {
        let boot =
            Report::read(host, BOOT)?.context("nodeboot has not run since this machine started")?;
        // A run that was killed early has left a report that names no instance.
        let state = match &boot.instance {
            Some(id) => Some(State::new(host, id)),
            None => State::of_last_writer::<LifecycleState>(host).ok().flatten(),
        };
        let life = state
            .and_then(|state| state.try_find::<LifecycleState>().ok())
            .map(Option::unwrap_or_default);
        let lifecycle = life.map(|life| ShownLife {
            phase: life.phase,
            failure: life.failure,
            notices: Vec::from_iter(
                life.answered
                    .keys()
                    .filter(|id| life.has_answered(id))
                    .cloned(),
            ),
            completed_hooks: life.completed.into_iter().collect(),
        });
        let startup = startup::around(host, &boot).await;
        Ok(Self {
            advice: advice::of(&boot, &startup),
            startup,
            boot,
            lifecycle,
            images: Report::read(host, IMAGES)?,
            notice: Report::read(host, NOTICE)?,
        })
    }

    pub(super) fn text(&self, painter: Painter) -> String {
        let title = format!("Boot at {}", self.boot.started);
        let mut text = draw_among(&title, &self.boot, &self.startup, painter);
        text.extend(self.advice.iter().map(|it| format!("advice: {it}\n")));
        for (title, report) in [("Images", &self.images), ("Notice", &self.notice)] {
            if let Some(report) = report {
                text += "\n";
                text += &draw(&format!("{title} at {}", report.started), report, painter);
            }
        }
        if let Some(life) = &self.lifecycle {
            text += &format!("\nLifecycle: {}", word(&life.phase));
            text.extend(life.failure.map(|failure| match failure {
                LaunchFailure::Undecided => {
                    "; the launch failed, and any hook is left to its default result"
                }
                LaunchFailure::Held => {
                    "; the launch failed, and the instance is held for inspection"
                }
                LaunchFailure::Abandoned => "; the launch failed, and was abandoned",
            }));
            text.extend(
                life.notices
                    .iter()
                    .map(|notice| format!("\n  cordoned for: {notice}")),
            );
            text += "\n";
        }
        text
    }
}
