//! The user's scripts: which are due, and running them stage by stage.

mod execute;
pub mod ledger;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::Instant;

use crate::host::state::{BOOT_FOLDER, State};
use crate::host::{Host, files, progress};
use crate::spec::script::OnFailure;
use crate::spec::{Fact, Script, Stage};
use ledger::{Generation, ThisBoot, ThisInstance};

pub struct Scripts<'a> {
    pub host: &'a Host,
    pub state: &'a State,
    pub scripts: &'a [Script],
    pub variables: Vec<(String, String)>,
    pub generation: Generation,
    /// Show them as steps without running them, as a rehearsal does unless asked.
    pub pretend: bool,
    /// Cuts timeouts short where the machine will not wait.
    pub deadline: Option<Instant>,
}

/// What the boot is to do after a stage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Then {
    GoOn,
    Reboot,
}

/// `instance.zone-id` is `NODEBOOT_INSTANCE_ZONE_ID`.
pub fn variable_name(fact: &Fact) -> String {
    let name = fact
        .to_string()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("NODEBOOT_{}", name.to_ascii_uppercase())
}

impl Scripts<'_> {
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables
            .push((name.to_owned(), value.replace('\0', "")));
        self
    }

    /// Runs the stage's scripts in order. On the way out of a node, a failure stops nothing.
    pub async fn run(&self, stage: Stage) -> Result<Then> {
        let is_parting = matches!(stage, Stage::PreTerminate | Stage::Failed);
        for script in self.scripts.iter().filter(|script| script.stage == stage) {
            let name = format!("{} {}", crate::spec::word(&stage), script.name);
            match progress::step(&name, self.run_if_due(script)).await {
                Ok(()) => {}
                Err(error) if is_parting || script.on_failure == OnFailure::Continue => {
                    progress::warn(format!("{error:#}; going on"));
                    self.state
                        .update(|boot: &mut ThisBoot| boot.finish(script, self.generation))?;
                }
                Err(error) => return Err(error),
            }
            if !is_parting && self.state.load::<ThisBoot>()?.reboot_due {
                return Ok(Then::Reboot);
            }
        }
        Ok(Then::GoOn)
    }

    async fn run_if_due(&self, script: &Script) -> Result<()> {
        let (instance, boot) = (self.state.load()?, self.state.load()?);
        if let Some(why) = ledger::not_due(script, self.generation, &instance, &boot) {
            progress::skipped(why);
            return Ok(());
        }
        if self.pretend {
            progress::simulated();
            progress::skipped("not run");
            return Ok(());
        }
        files::remove(&self.reboot_file())?;
        let time_left = self
            .deadline
            .map(|end| end.saturating_duration_since(Instant::now()));
        let time_left = time_left.map(|left| Duration::from_secs(left.as_secs().max(1)));
        execute::run(
            self,
            script,
            script
                .timeout
                .duration()
                .min(time_left.unwrap_or(Duration::MAX)),
        )
        .await?;

        let wants_reboot = self.reboot_file().exists();
        if wants_reboot && !matches!(script.stage, Stage::PreBootstrap | Stage::PreKubelet) {
            bail!("it asked for a reboot, which only pre-bootstrap and pre-kubelet scripts may");
        }
        if wants_reboot && instance.rebooted_for.contains(script.name.as_str()) {
            bail!("it asked for a second reboot; each script gets one");
        }
        // The reboot is noted first: a kill between the two must not lose it.
        self.state.update(|boot: &mut ThisBoot| {
            boot.reboot_due |= wants_reboot;
            boot.finish(script, self.generation);
        })?;
        self.state.update(|instance: &mut ThisInstance| {
            instance
                .rebooted_for
                .extend(wants_reboot.then(|| script.name.to_string()));
            instance.finish(script, self.generation);
        })
    }

    /// A script asks for a reboot by creating this file.
    fn reboot_file(&self) -> PathBuf {
        self.host.path(BOOT_FOLDER).join("reboot-requested")
    }
}
