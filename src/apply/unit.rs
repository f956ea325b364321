//! Units: started, stopped and restarted as the Plan and the queue say.

use anyhow::{Result, bail};

use super::inspection::Inspection;
use crate::host::progress;
use crate::host::state::State;
use crate::host::systemd::systemctl;
use crate::plan::resource::Unit;
use crate::plan::system::{Restart, Restarts};
use crate::plan::systemd::unit_paths;

pub async fn apply(state: &State, unit: &Unit) -> Result<()> {
    let mut found = Inspection::new(state)?;
    inspect(&mut found, unit);
    if let Some(why) = found.failure {
        bail!(why);
    }
    call_all(&found).await?;
    if let Unit::Start { name, .. } = unit {
        progress::add_note(name);
    }
    found.queue.save(state).await
}

pub async fn call_all(found: &Inspection) -> Result<()> {
    for words in found.calls() {
        systemctl(
            &found.state.host,
            &Vec::from_iter(words.iter().map(String::as_str)),
        )
        .await?;
    }
    Ok(())
}

pub fn inspect(found: &mut Inspection, unit: &Unit) {
    match unit {
        Unit::Reload if found.queue.reload => reload(found),
        Unit::Reload => {}
        Unit::ApplySettings(restarts) => apply_settings(found, restarts),
        Unit::Start { name, waits } => {
            let verb = if found.queue.restarts.remove(name) {
                "restart"
            } else {
                "start"
            };
            if *waits {
                found.call(&[verb, name]);
            } else {
                found.call(&["--no-block", verb, name]);
            }
        }
        Unit::Stop { name, unless } => {
            if is_installed(found, name) && !unless.iter().any(|path| found.has_joined(path)) {
                found.call(&["stop", name]);
            }
        }
        Unit::Require { name, why } if !is_installed(found, name) => {
            found.failure = Some((*why).to_owned());
        }
        Unit::Require { .. } => {}
        Unit::Call(words) => found.call(words),
    }
}

pub fn reload(found: &mut Inspection) {
    found.call(&["daemon-reload"]);
    found.queue.reload = false;
}

fn apply_settings(found: &mut Inspection, restarts: &Restarts) {
    let is_later = |unit: &String| restarts.of(unit) == Restart::AtItsStart;
    if found.queue.restarts.iter().all(is_later) {
        return;
    }
    reload(found);
    let owed = std::mem::take(&mut found.queue.restarts);
    for unit in &owed {
        match restarts.of(unit) {
            Restart::Now if is_installed(found, unit) => found.call(&["try-restart", unit]),
            Restart::InBackground if is_installed(found, unit) => {
                found.call(&["try-restart", "--no-block", unit])
            }
            _ => {}
        }
    }
    found.queue.restarts = restarts.still_owed(&owed);
}

fn is_installed(found: &Inspection, unit: &str) -> bool {
    unit_paths(unit).any(|path| found.exists(&path))
}
