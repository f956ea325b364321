//! Units: started, stopped and restarted as the Plan and the queue say.

use anyhow::Result;

use super::inspection::Inspection;
use crate::host::progress;
use crate::host::state::State;
use crate::host::systemd::systemctl;
use crate::plan::resource::Unit;
use crate::plan::steps::RUN_UNIT;
use crate::plan::system::{MANAGER, RESOLVER_UNIT};
use crate::plan::systemd::UNIT_FOLDERS;

pub async fn apply(state: &State, unit: &Unit) -> Result<()> {
    let mut found = Inspection::new(state)?;
    inspect(&mut found, unit);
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
        Unit::ApplySettings { later } => apply_settings(found, later),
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
            if is_installed(found, name) && !unless.iter().any(|path| found.exists(path)) {
                found.call(&["stop", name]);
            }
        }
        Unit::Call(words) => found.call(words),
    }
}

pub fn reload(found: &mut Inspection) {
    found.call(&["daemon-reload"]);
    found.queue.reload = false;
}

/// The environment and the resolver take effect at once, since cloud-init's parts rely on them.
fn apply_settings(found: &mut Inspection, later: &[String]) {
    if found.queue.restarts.iter().all(|unit| later.contains(unit)) {
        return;
    }
    reload(found);
    let owed = std::mem::take(&mut found.queue.restarts);
    for unit in &owed {
        // Restarting one of these would end this run, or repeat the user data.
        let is_booting = unit == RUN_UNIT || unit.starts_with("cloud-");
        if unit == RESOLVER_UNIT {
            found.call(&["try-restart", unit]);
        } else if later.is_empty() && !is_booting && is_installed(found, unit) {
            // On a plain VM nothing holds a service back, so it may have started already.
            found.call(&["try-restart", "--no-block", unit]);
        }
    }
    let is_owed = |unit: &&String| owed.contains(*unit) || owed.contains(MANAGER);
    found.queue.restarts = later.iter().filter(is_owed).cloned().collect();
}

fn is_installed(found: &Inspection, unit: &str) -> bool {
    (UNIT_FOLDERS.iter()).any(|folder| found.exists(&format!("{folder}/{unit}")))
}
