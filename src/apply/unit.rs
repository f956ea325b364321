//! Units: started, stopped and restarted as the Plan and the queue say.

use std::time::Duration;

use anyhow::{Result, bail};

use super::inspection::Inspection;
use crate::host::progress;
use crate::host::state::State;
use crate::host::systemd::{self, systemctl_within};
use crate::plan::resource::Unit;
use crate::plan::restarts::{Restart, Restarts};
use crate::plan::systemd::{GENERATED_FOLDERS, template_of, unit_paths};

pub async fn apply(state: &State, unit: &Unit) -> Result<()> {
    let mut found = Inspection::new(state)?;
    if let Unit::StartDeclared { name, .. } = unit
        && found.queue.attempted.insert(name.clone())
    {
        found.queue.save(state).await?;
    }
    inspect(&mut found, unit);
    if let Some(why) = found.failure {
        bail!(why);
    }
    let timeout = match unit {
        Unit::StartDeclared { wait, .. } => wait.unwrap_or(systemd::TIMEOUT),
        _ => systemd::TIMEOUT,
    };
    call_within(&found, timeout).await?;
    if let Unit::Start { name, .. } | Unit::StartDeclared { name, .. } = unit {
        progress::add_note(name);
    }
    found.queue.save(state).await
}

pub async fn call_all(found: &Inspection) -> Result<()> {
    call_within(found, systemd::TIMEOUT).await
}

async fn call_within(found: &Inspection, timeout: Duration) -> Result<()> {
    for words in found.calls() {
        let words = Vec::from_iter(words.iter().map(String::as_str));
        systemctl_within(&found.state.host, &words, timeout).await?;
    }
    Ok(())
}

pub fn inspect(found: &mut Inspection, unit: &Unit) {
    match unit {
        Unit::Reload if found.queue.reload => reload(found),
        Unit::Reload => {}
        Unit::ApplySettings(restarts) => apply_settings(found, restarts),
        Unit::Start { name, waits } => start(found, name, *waits),
        Unit::StartDeclared {
            name,
            wait,
            is_oneshot,
        } => {
            // To systemd it is inactive once it has run, so a start would run it again.
            let has_run = !found.queue.started.insert(name.clone()) && *is_oneshot;
            if !has_run || found.queue.restarts.contains(name) {
                start(found, name, wait.is_some());
            }
        }
        Unit::Stop { name, unless } => {
            if is_installed(found, name) && !unless.iter().any(|path| found.has_joined(path)) {
                found.call(&["stop", name]);
            }
        }
        Unit::Require { name, why } if !is_installed(found, name) => {
            found.failure = Some(why.clone());
        }
        Unit::Require { .. } => {}
        Unit::Call(words) => found.call(words),
    }
}

fn start(found: &mut Inspection, name: &str, waits: bool) {
    let verb = if found.queue.restarts.remove(name) {
        "restart"
    } else {
        "start"
    };
    if waits {
        found.call(&[verb, name]);
    } else {
        found.call(&["--no-block", verb, name]);
    }
}

pub fn reload(found: &mut Inspection) {
    found.call(&["daemon-reload"]);
    found.queue.reload = false;
}

fn apply_settings(found: &mut Inspection, restarts: &Restarts) {
    let requested = std::mem::take(&mut found.queue.requested);
    found.queue.restarts.extend(requested.iter().cloned());
    let when = |unit: &String| restarts.of(unit, requested.contains(unit));
    if (found.queue.restarts.iter()).all(|unit| when(unit) == Restart::AtItsStart) {
        return;
    }
    reload(found);
    let owed = std::mem::take(&mut found.queue.restarts);
    for unit in &owed {
        match when(unit) {
            Restart::AtItsStart | Restart::Never => {}
            _ if !is_installed(found, unit) => {}
            _ if requested.contains(unit) && is_masked(found, unit) => found.call(&["stop", unit]),
            // systemd refuses even `try-restart` of a masked unit.
            Restart::InBackground if is_masked(found, unit) => {}
            Restart::Now => found.call(&["try-restart", unit]),
            Restart::InBackground => found.call(&["try-restart", "--no-block", unit]),
        }
    }
    found.queue.restarts = restarts.still_owed(&owed);
}

pub fn is_installed(found: &Inspection, unit: &str) -> bool {
    let generated = (GENERATED_FOLDERS.iter()).map(|folder| format!("{folder}/{unit}"));
    let mut paths = unit_paths(unit).chain(generated);
    paths.any(|path| found.exists(&path))
        || template_of(unit).is_some_and(|it| is_installed(found, &it))
}

fn is_masked(found: &Inspection, unit: &str) -> bool {
    let file = unit_paths(unit).find_map(|path| found.file(&path).ok()?);
    file.is_some_and(|file| file.bytes.is_empty())
}
