//! `plan`: what `run` would do on this machine, and why.

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::arguments::{Sources, Strict, Wipe};
use super::changes::{self, row};
use crate::agent::options::Options;
use crate::agent::preview::Preview;
use crate::apply::inspection::{Change, FileAction};
use crate::plan::End;
use crate::plan::expect::Comparison;
use crate::plan::identity::Identity;
use crate::plan::inputs::BootMode;
use crate::spec::{Script, Stage, Transition, word};
use crate::storage::VolumeChange;

#[derive(Args)]
pub struct Plan {
    /// Print JSON, with the content of each file
    #[arg(long)]
    json: bool,
    /// Print only what would change, with each file's changes as a diff
    #[arg(long, conflicts_with = "json")]
    diff: bool,
    #[command(flatten)]
    strict: Strict,
    #[command(flatten)]
    wipe: Wipe,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Serialize)]
struct Shown<'a> {
    instance: &'a str,
    #[serde(rename = "course")]
    mode: &'static str,
    includes: &'a [String],
    /// Where each that applies is written.
    overrides: &'a [String],
    expectations: &'a [Comparison],
    scripts: Vec<ShownScript<'a>>,
    volumes: Vec<&'a VolumeChange>,
    node: Option<&'a Identity>,
    files: Vec<ShownFile<'a>>,
    units: Vec<String>,
    restarts: Vec<&'a str>,
    /// The calls to systemd, the commands and the waits, in order.
    actions: Vec<String>,
    hooks: Vec<ShownHook>,
    /// Why the boot would fail, where that can be foreseen.
    error: Option<&'a str>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct ShownScript<'a> {
    name: &'a str,
    stage: Stage,
    runs: bool,
    reason: String,
}

#[derive(Serialize)]
struct ShownFile<'a> {
    path: &'a str,
    mode: String,
    action: FileAction,
    content: &'a str,
}

#[derive(Serialize)]
struct ShownHook {
    name: String,
    on: Transition,
    owed: bool,
}

impl Plan {
    pub async fn execute(self) -> Result<String> {
        let options = Options {
            wipe_if_refused: self.wipe.wipe_if_refused,
            ..self.sources.options()?
        };
        let preview = Preview::of(&options).await?;
        super::print(&if self.diff {
            changes::describe(&preview)
        } else if self.json {
            super::json(&Shown::of(&preview))?
        } else {
            Shown::of(&preview).text()
        });
        // A failure that is foreseen is worse than any warning.
        let failures = usize::from(preview.found.failure.is_some());
        self.strict.judge(preview.warnings.len() + failures)?;
        Ok(String::new())
    }
}

impl<'a> Shown<'a> {
    fn of(
        Preview {
            planned,
            found,
            warnings,
        }: &'a Preview,
    ) -> Self {
        let (instance, plan) = (&planned.instance, &planned.plan);
        let scripts = instance.spec.scripts.iter();
        let mut scripts =
            Vec::from_iter(scripts.map(|script| ShownScript::of(script, &found.changes)));
        scripts.sort_by_key(|script| script.stage);
        let pending = instance.pending(Transition::Launch, &planned.life);
        let completes_hooks =
            found.failure.is_none() && matches!(plan.end, End::InService | End::Park { .. });
        let hooks = instance
            .lifecycle()
            .hooks
            .into_iter()
            .map(|hook| ShownHook {
                owed: completes_hooks && pending.iter().any(|owed| owed.hook == hook),
                name: hook.name.to_string(),
                on: hook.on,
            });
        let files = found.files().map(|file| ShownFile {
            path: &file.path,
            mode: format!("{:04o}", file.mode),
            action: file.action,
            content: file.after.as_deref().unwrap_or_default(),
        });
        let (mut volumes, mut actions) = (Vec::new(), Vec::new());
        for change in &found.changes {
            match change {
                Change::Volume(volume) => volumes.push(volume),
                Change::Systemctl(words) => actions.push(format!("systemctl {}", words.join(" "))),
                Change::Command(summary) => actions.push(summary.clone()),
                Change::Wait(words) => actions.push(format!("wait {words}")),
                Change::File(_) | Change::Script { .. } => {}
            }
        }
        Self {
            instance: instance.facts.instance_id(),
            mode: match planned.situation.mode {
                BootMode::Launch => "launch",
                BootMode::Warm { .. } => "warm",
                BootMode::Rejoin => "rejoin",
                BootMode::Return => "return",
                BootMode::Leave => "leave",
            },
            includes: &planned.includes,
            overrides: &planned.overrides,
            expectations: &plan.expectations,
            scripts,
            volumes,
            node: plan.node.as_ref().map(|node| &node.identity),
            files: files.collect(),
            units: instance
                .kubelet
                .iter()
                .flat_map(|kubelet| kubelet.units())
                .collect(),
            restarts: found.restarts(),
            actions,
            hooks: hooks.collect(),
            error: found.failure.as_deref(),
            warnings,
        }
    }

    fn text(&self) -> String {
        let mut text = row("instance", &format!("{}: {}", self.instance, self.mode));
        text += &rows("include", self.includes);
        text += &rows("override", self.overrides);
        text += &rows("expect", self.expectations);
        text += &rows("volume", &self.volumes);
        if let Some(node) = self.node {
            text += &row("node", node.name.as_str());
            text += &rows("provider id", &node.provider_id);
            text += &rows("max pods", node.max_pods);
            text += &rows("label", node.label_pairs());
            text += &rows("taint", &node.taints);
            text += &rows("annotation", node.annotations.keys());
        }
        for file in &self.files {
            text += &row("file", &format!("{}: {}", file.path, word(&file.action)));
        }
        text += &rows("action", &self.actions);
        text += &rows("restart", &self.restarts);
        for script in &self.scripts {
            let words = format!("{}: {}", script.name, script.reason);
            text += &row(&word(&script.stage), &words);
        }
        for hook in &self.hooks {
            let when = match (hook.on, hook.owed) {
                (Transition::Terminate, _) => "left to `watch`",
                (Transition::Launch, true) => "completed at the end of this run",
                (Transition::Launch, false) => "not completed by this run",
            };
            text += &row("hook", &format!("{}: {when}", hook.name));
        }
        text + &rows("fails", self.error)
    }
}

fn rows(subject: &str, items: impl IntoIterator<Item = impl ToString>) -> String {
    let items = items.into_iter();
    items.map(|item| row(subject, &item.to_string())).collect()
}

impl<'a> ShownScript<'a> {
    fn of(script: &'a Script, changes: &[Change]) -> Self {
        let found = changes.iter().find_map(|change| match change {
            Change::Script { name, skipped } if name == script.name.as_str() => Some(*skipped),
            _ => None,
        });
        let skipped = found.unwrap_or(Some(match script.stage {
            Stage::Failed => "only after a failure",
            Stage::PreTerminate => "only on leaving service",
            _ => "this run ends before its stage",
        }));
        let runs = || format!("runs {}", word(&script.when).replace('-', " "));
        Self {
            name: script.name.as_str(),
            stage: script.stage,
            runs: skipped.is_none(),
            reason: skipped.map_or_else(runs, str::to_owned),
        }
    }
}
