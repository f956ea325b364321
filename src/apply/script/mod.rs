//! The user's scripts: whether one is due, and running it.

mod ledger;

use std::cell::RefMut;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, timeout};

use super::Executor;
use super::inspection::{Change, Inspection};
use super::node::registration;
use crate::host::process::caller::STAGE_VARIABLE;
use crate::host::process::{self, Program, script::kill_orphan};
use crate::host::state::{BOOT_FOLDER, SHORT_WAIT};
use crate::host::{files, progress, systemd};
use crate::plan::masking;
use crate::spec::script::OnFailure;
use crate::spec::{Fact, Script, Stage, word};
pub(super) use ledger::Ledger;
use ledger::{ThisBoot, ThisInstance};

const QUOTED_WIDTH: usize = 300;

/// `instance.zone-id` is `NODEBOOT_INSTANCE_ZONE_ID`.
fn variable_name(fact: &Fact) -> String {
    let name = fact
        .to_string()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("NODEBOOT_{}", name.to_ascii_uppercase())
}

impl Executor {
    pub fn is_reboot_due(&self) -> Result<bool> {
        Ok(self.ledger()?.boot.reboot_due)
    }

    pub async fn cancel_reboot(&self) -> Result<()> {
        self.update_boot(|boot| boot.reboot_due = false).await
    }

    /// It is read once, since reading it for each script would cost the square of their number.
    fn ledger(&self) -> Result<RefMut<'_, Ledger>> {
        let mut cached = self.scripts.borrow_mut();
        if cached.is_none() {
            let (instance, boot) = (finished(self), self.state.load()?);
            *cached = Some(Ledger { instance, boot });
        }
        Ok(RefMut::map(cached, Option::get_or_insert_default))
    }

    async fn update_boot(&self, change: impl FnOnce(&mut ThisBoot)) -> Result<()> {
        change(&mut self.ledger()?.boot);
        let saving = self.state.save(&self.ledger()?.boot);
        saving.await
    }
}

/// Running a `once` script again could do harm on a node that has joined.
fn finished(Executor { state, life, .. }: &Executor) -> ThisInstance {
    let saved = state.try_find().map(Option::unwrap_or_default);
    saved.unwrap_or_else(|error| {
        let has_joined = !life.owes_launch() || registration::has_joined(state);
        let then = if has_joined {
            "`once` scripts count as done"
        } else {
            "scripts run again"
        };
        progress::warn(format!("{error:#}; {then}"));
        ThisInstance::lost(has_joined)
    })
}

/// Says why it is not due, if it is not.
pub(super) fn inspect(
    executor: &Executor,
    found: &mut Inspection,
    script: &Script,
) -> Result<Option<&'static str>> {
    let skipped = executor.ledger()?.not_due(script, executor.life.generation);
    let name = script.name.to_string();
    found.changes.push(Change::Script { name, skipped });
    Ok(skipped)
}

pub(super) async fn apply(executor: &Executor, script: &Script) -> Result<()> {
    let (state, generation) = (&executor.state, executor.life.generation);
    if let Some(why) = inspect(executor, &mut Inspection::new(state)?, script)? {
        progress::skipped(why);
        return Ok(());
    }
    let outcome = run(executor, script).await;
    let wants_reboot = matches!(outcome, Ok(true));
    let is_over = outcome.is_ok()
        || script.on_failure == OnFailure::Continue
        || script.stage == Stage::PreTerminate;
    // The reboot is noted first: a kill between the two must not lose it.
    let finish = |boot: &mut ThisBoot| {
        boot.running = None;
        boot.reboot_due |= wants_reboot;
        if is_over {
            boot.finish(script, generation);
        }
    };
    let noted = executor.update_boot(finish).await;
    outcome.and(noted)?;
    let saving = {
        let instance = &mut executor.ledger()?.instance;
        (instance.rebooted_for).extend(wants_reboot.then(|| script.name.to_string()));
        instance.finish(script, generation);
        state.save(instance)
    };
    if !matches!(script.stage, Stage::PreTerminate | Stage::Failed) {
        return saving.await;
    }
    // A hook is waiting, and a stalled disk must not hold it up.
    let saved = timeout(SHORT_WAIT, saving).await;
    saved.context("cannot record that it ran")?
}

/// A script outlives a nodeboot that was killed, and must not run beside its own repeat.
pub(super) fn end_orphan(executor: &Executor) -> Result<()> {
    executor.ledger()?.boot.running.iter().for_each(kill_orphan);
    Ok(())
}

/// For a script that has succeeded since the run that started it was killed.
pub(super) async fn heed_reboot_request(executor: &Executor) -> Result<()> {
    let is_asked = reboot_request(executor).exists();
    (executor.update_boot(|boot| boot.reboot_due |= is_asked)).await
}

fn reboot_request(executor: &Executor) -> PathBuf {
    executor
        .state
        .host
        .path(BOOT_FOLDER)
        .join("reboot-requested")
}

/// Says whether it asked for a reboot, which it does by creating a file.
async fn run(executor: &Executor, script: &Script) -> Result<bool> {
    let request = reboot_request(executor);
    files::remove(&request)?;
    execute(executor, script, &request).await?;
    if !request.exists() {
        return Ok(false);
    }
    if !matches!(script.stage, Stage::PreBootstrap | Stage::PreKubelet) {
        bail!("it asked for a reboot, which only pre-bootstrap and pre-kubelet scripts may");
    }
    if executor
        .ledger()?
        .instance
        .rebooted_for
        .contains(script.name.as_str())
    {
        bail!("it asked for a second reboot; each script gets one");
    }
    Ok(true)
}

async fn execute(executor: &Executor, script: &Script, reboot_request: &Path) -> Result<()> {
    let host = &executor.state.host;
    end_orphan(executor)?;
    let file = host.path(BOOT_FOLDER).join("script");
    files::write(&file, script.run.reveal().as_bytes(), files::PRIVATE)?;
    let mut program = interpreter(script.run.reveal()).arg(&file);
    program
        .variables
        .extend(host.variables.configured().clone());
    let facts =
        (executor.facts.iter()).map(|(fact, value)| (variable_name(fact), value.to_owned()));
    // The Plan was made before the join, which may have given the Node another name.
    let joined = registration::joined_as(&executor.state);
    let joined = joined.map(|name| ("NODEBOOT_NODE_NAME".to_owned(), name));
    let given = facts.chain(executor.variables.clone()).chain(joined);
    (program.variables).extend(given.map(|(name, value)| (name, value.replace('\0', ""))));
    program.variables.extend([
        (STAGE_VARIABLE.to_owned(), word(&script.stage)),
        (
            "NODEBOOT_REBOOT_FILE".to_owned(),
            reboot_request.display().to_string(),
        ),
    ]);
    let time_left = executor
        .deadline
        .map(|end| end.saturating_duration_since(Instant::now()));
    let time_left = time_left.map_or(Duration::MAX, |left| {
        Duration::from_secs(left.as_secs().max(1))
    });
    let limit = script.timeout.duration().min(time_left);

    let mut running =
        (host.programs).start_script(script.name.as_str(), program, &host.path("/"))?;
    (executor.update_boot(|boot| boot.running = running.id())).await?;
    let what = format!("the script {} to finish", script.name);
    let ending = match timeout(limit, progress::waiting_for(&what, running.wait())).await {
        Ok(status) => {
            files::remove(&file)?;
            match status? {
                status if status.success() => return Ok(()),
                status => process::ending(status),
            }
        }
        Err(_) => {
            let jobs = systemd::pending_jobs(host).await;
            running.terminate().await;
            let limit = humantime::format_duration(limit);
            format!("did not finish within {limit}{jobs}")
        }
    };
    let count = script.error_lines.unwrap_or_default().into();
    bail!("it {ending}{}", quote(&running.last_lines(), count))
}

/// The last `count` lines that say anything. They go to the console, so control characters do not.
fn quote(lines: &[&str], count: usize) -> String {
    let printable = Vec::from_iter(lines.iter().map(|line| printable(line)));
    let masked = masking::log::mask(&printable.join("\n"));
    let spoken = Vec::from_iter(masked.lines().filter(|line| !line.trim().is_empty()));
    let mut text = String::new();
    for line in spoken.iter().skip(spoken.len().saturating_sub(count)) {
        text += "\n  | ";
        text.extend(line.trim_end().chars().take(QUOTED_WIDTH));
    }
    text
}

/// A terminal's escape sequence ends at its first letter.
fn printable(line: &str) -> String {
    let mut pieces = line.split("\x1b[");
    let first = pieces.next();
    let rest = pieces.filter_map(|piece| Some(piece.split_once(char::is_alphabetic)?.1));
    String::from_iter(first.into_iter().chain(rest)).replace(char::is_control, " ")
}

/// Reads the `#!` line as the kernel would. Starting it ourselves works on a noexec `/run`.
pub fn interpreter(body: &str) -> Program {
    let first_line = body.trim_start().lines().next().unwrap_or_default();
    match first_line.strip_prefix("#!").map(str::trim) {
        None | Some("") => Program::new("bash"),
        Some(line) => match line.split_once([' ', '\t']) {
            Some((name, option)) => Program::new(name).arg(option.trim()),
            None => Program::new(line),
        },
    }
}
