//! `status`: the last boot, the lifecycle, and the last thing done about a notice.

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;

use super::arguments::Root;
use super::waterfall::{Painter, draw};
use crate::agent::report::{BOOT, NOTICE, Report};
use crate::host::state::State;
use crate::lifecycle::state::{LaunchFailure, LifecycleState, Phase};
use crate::spec::word;

#[derive(Args)]
pub struct Status {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    root: Root,
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    boot: Report,
    /// Only root can read it.
    lifecycle: Option<ShownLife>,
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
    pub fn execute(self) -> Result<String> {
        let host = self.root.host();
        let boot = Report::read(&host, BOOT)?
            .context("nodeboot has not run since this machine started")?;
        // A run that was killed early has left a report that names no instance.
        let state = match &boot.instance {
            Some(id) => Some(State::new(&host, id)),
            None => State::of_last_writer::<LifecycleState>(&host)
                .ok()
                .flatten(),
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
        let shown = Shown {
            boot,
            lifecycle,
            notice: Report::read(&host, NOTICE)?,
        };
        if self.json {
            super::json(&shown)
        } else {
            Ok(shown.text())
        }
    }
}

impl Shown {
    fn text(&self) -> String {
        let painter = Painter::of_stdout();
        let mut text = draw(
            &format!("Boot at {}", self.boot.started),
            &self.boot,
            painter,
        );
        if let Some(notice) = &self.notice {
            text += &format!(
                "\n{}",
                draw(&format!("Notice at {}", notice.started), notice, painter)
            );
        }
        if let Some(life) = &self.lifecycle {
            text += &format!("\nLifecycle: {}", word(&life.phase));
            text.extend(life.failure.map(|failure| match failure {
                LaunchFailure::Undecided => {
                    "; the launch failed, and is left to the hook's default result"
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
