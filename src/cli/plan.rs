//! `plan`: what `run` would do on this machine, and why.

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::arguments::Sources;
use crate::boot::{self, Context};
use crate::host::files;
use crate::kubelet::gate;
use crate::kubelet::setup::{Content, File, Identity};
use crate::lifecycle::state::{BootMode, LifecycleState};
use crate::plan::expect::Comparison;
use crate::platform::file::CloudFile;
use crate::scripts::ledger;
use crate::spec::{Stage, Transition, word};
use crate::storage::VolumeChange;

#[derive(Args)]
pub struct Plan {
    /// Print JSON, with the content of each file
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Serialize)]
struct Shown {
    instance: String,
    course: &'static str,
    expectations: Vec<Comparison>,
    scripts: Vec<ShownScript>,
    volumes: Vec<VolumeChange>,
    node: Option<Identity>,
    files: Vec<ShownFile>,
    units: Vec<String>,
    hooks: Vec<ShownHook>,
}

#[derive(Serialize)]
struct ShownScript {
    name: String,
    stage: Stage,
    runs: bool,
    reason: String,
}

#[derive(Serialize)]
struct ShownFile {
    path: String,
    mode: String,
    action: &'static str,
    content: String,
}

#[derive(Serialize)]
struct ShownHook {
    name: String,
    on: Transition,
    owed: bool,
}

impl Plan {
    pub async fn execute(self) -> Result<String> {
        let options = self.sources.options()?;
        let resolved = boot::resolve(&options, !gate::is_open(&options.host)).await;
        let shown = Shown::of(&resolved.map_err(|unresolved| unresolved.error)?).await?;
        if self.json {
            super::json(&shown)
        } else {
            Ok(shown.text())
        }
    }
}

impl Shown {
    async fn of(context: &Context) -> Result<Self> {
        let mut life: LifecycleState = context.state.load()?;
        let course = match life.begin(context.target) {
            BootMode::Launch => "launch",
            BootMode::Warm { .. } => "warm",
            BootMode::Rejoin => "rejoin",
            BootMode::Return => "return",
            BootMode::Leave => "leave",
        };
        let (instance, boot) = (context.state.load()?, context.state.load()?);
        let mut scripts = Vec::from_iter(context.spec.scripts.iter().map(|script| {
            let not_due = ledger::not_due(script, life.generation, &instance, &boot);
            let reason = match script.stage {
                Stage::Failed => Some("only after a failure"),
                Stage::PreTerminate => Some("only on leaving service"),
                _ => not_due,
            };
            ShownScript {
                name: script.name.to_string(),
                stage: script.stage,
                runs: reason.is_none(),
                reason: reason.map_or_else(
                    || format!("runs {}", word(&script.when).replace('-', " ")),
                    str::to_owned,
                ),
            }
        }));
        scripts.sort_by_key(|script| script.stage);
        let owed = context.pending(Transition::Launch, &life);
        let hooks = context
            .spec
            .lifecycle
            .iter()
            .flat_map(|lifecycle| &lifecycle.hooks);
        let node = context.plan.node.as_ref();
        Ok(Self {
            instance: context.facts.instance_id().to_owned(),
            course,
            expectations: context.expectations(),
            scripts,
            volumes: context.storage().inspect().await?,
            node: node.map(|node| node.identity.clone()),
            files: node
                .iter()
                .flat_map(|node| &node.setup.files)
                .map(|file| ShownFile::of(context, file))
                .chain(ShownFile::of_cloud(context))
                .collect(),
            units: node.map(|node| node.setup.units()).unwrap_or_default(),
            hooks: Vec::from_iter(hooks.map(|hook| ShownHook {
                name: hook.name.to_string(),
                on: hook.on,
                owed: owed.hooks().contains(hook),
            })),
        })
    }

    fn text(&self) -> String {
        let mut text = String::new();
        let mut row = |subject: &str, words: String| text += &format!("{subject:<15} {words}\n");
        row("instance", format!("{}: {}", self.instance, self.course));
        self.expectations
            .iter()
            .for_each(|comparison| row("expect", comparison.to_string()));
        for volume in &self.volumes {
            let VolumeChange {
                volume,
                disks,
                action,
                reason,
            } = volume;
            row(
                "volume",
                format!("{volume}: {action} {} ({reason})", disks.join(" ")),
            );
        }
        if let Some(node) = &self.node {
            row("node", node.name.to_string());
            node.provider_id
                .iter()
                .for_each(|id| row("provider id", id.clone()));
            node.max_pods
                .iter()
                .for_each(|count| row("max pods", count.to_string()));
            node.labels
                .iter()
                .for_each(|(key, value)| row("label", format!("{key}={value}")));
            node.taints
                .iter()
                .for_each(|taint| row("taint", taint.to_string()));
            node.annotations
                .keys()
                .for_each(|key| row("annotation", key.to_string()));
        }
        self.files
            .iter()
            .for_each(|file| row("file", format!("{}: {}", file.path, file.action)));
        self.units.iter().for_each(|unit| row("unit", unit.clone()));
        for script in &self.scripts {
            row(
                &word(&script.stage),
                format!("{}: {}", script.name, script.reason),
            );
        }
        for hook in &self.hooks {
            let when = match (hook.on, hook.owed) {
                (Transition::Terminate, _) => "left to `watch`",
                (Transition::Launch, true) => "completed at the end of this run",
                (Transition::Launch, false) => "not open",
            };
            row("hook", format!("{}: {when}", hook.name));
        }
        text
    }
}

impl ShownFile {
    fn of_cloud(context: &Context) -> Option<Self> {
        let file = context.platform.file(&context.spec, &context.facts)?;
        let exists = context.host().path(file.path).exists();
        Some(Self {
            path: file.path.to_owned(),
            mode: format!("{:04o}", CloudFile::MODE),
            action: if exists {
                "replace if it differs"
            } else {
                "create"
            },
            content: file.redacted(),
        })
    }

    fn of(context: &Context, file: &File) -> Self {
        let (path, mode) = (context.host().path(&file.path), file.content.mode());
        let action = match (&file.content, file.content.whole()) {
            _ if !path.exists() => "create",
            (Content::Lines(_), _) => "add to",
            (_, Some(text)) if files::holds(&path, text.as_bytes(), mode) => "keep",
            (_, Some(_)) => "replace",
            // Comparing would mean reading the secret, which may run a command.
            _ => "replace if it differs",
        };
        Self {
            path: file.path.clone(),
            mode: format!("{mode:04o}"),
            action,
            content: file.content.redacted(),
        }
    }
}
