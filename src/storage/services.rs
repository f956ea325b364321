//! The services that keep their files on volumes: kept from starting early, stopped and resumed.
//!
//! The guard is a start condition rather than a requirement. A condition works for mounts that
//! systemd has no unit for, and a start that it turns down neither fails nor waits.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::host::process::Program;
use crate::host::state::{BOOT_FOLDER, Record, State};
use crate::host::systemd::{self, systemctl};
use crate::host::{Host, files, progress};

const GUARD: &str = "20-nodeboot-volumes.conf";

/// Who writes where, when installed with its defaults. Those that others rely on come first.
const OWNERS: [(&str, &str); 7] = [
    ("/var/lib/soci-snapshotter-grpc", "soci-snapshotter.service"),
    ("/var/lib/containerd", "containerd.service"),
    ("/run/containerd", "containerd.service"),
    ("/var/lib/docker", "docker.service"),
    ("/var/lib/containers", "crio.service"),
    ("/var/lib/kubelet", "kubelet.service"),
    ("/var/log/pods", "kubelet.service"),
];

/// What systemd is owed, written before the debt is made so that a kill cannot lose it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Owed {
    reload: bool,
    starts: Vec<String>,
}

impl Record for Owed {
    const FOLDER: &'static str = BOOT_FOLDER;
    const NAME: &'static str = "volume-services";
}

pub struct Services<'a> {
    host: &'a Host,
    state: &'a State,
    consumers: &'a [String],
    stopped: Mutex<BTreeSet<String>>,
}

impl<'a> Services<'a> {
    pub fn new(host: &'a Host, state: &'a State, consumers: &'a [String]) -> Self {
        Self {
            host,
            state,
            consumers,
            stopped: Mutex::default(),
        }
    }

    fn is_consumer(&self, unit: &str) -> bool {
        self.consumers.iter().any(|consumer| consumer == unit)
    }

    /// The consumers may be set to keep their files anywhere, so they count for every place.
    fn users_of(&self, place: &Path) -> Vec<&str> {
        let mut users: Vec<&str> = owners_of(place)
            .filter(|unit| !self.is_consumer(unit))
            .collect();
        users.dedup();
        users.extend(self.consumers.iter().map(String::as_str));
        users
    }

    /// Stops whatever may be writing beneath `place`, until [`Self::resume`].
    pub async fn stop_for(&self, place: &Path) -> Result<()> {
        let mut stopped = self.stopped.lock().await;
        for unit in self.users_of(place).into_iter().rev() {
            if stopped.contains(unit) {
                continue;
            }
            let state = systemd::active_state(self.host, unit).await;
            let state = self.unless_systemd_is_absent(state)?;
            let is_running = matches!(&*state, "active" | "activating" | "reloading");
            // The boot starts the consumers; any other may have been turned down by its guard.
            if is_running || (!self.is_consumer(unit) && systemd::is_enabled(self.host, unit)) {
                self.state.update(|owed: &mut Owed| {
                    owed.starts.retain(|other| other != unit);
                    owed.starts.insert(0, unit.to_owned());
                })?;
            }
            // One that is not running may be queued to start, or may not exist.
            let outcome = systemctl(self.host, &["stop", unit]).await;
            if is_running {
                outcome?;
            }
            stopped.insert(unit.to_owned());
        }
        Ok(())
    }

    /// Makes each service's start conditional on the places that it uses being mounted.
    pub fn guard(&self, places: &BTreeSet<String>) -> Result<()> {
        let units = self.host.path("/etc/systemd/system");
        let mut wanted = std::collections::BTreeMap::<PathBuf, Vec<&str>>::new();
        for place in places {
            for unit in self.users_of(Path::new(place)) {
                let path = units.join(format!("{unit}.d")).join(GUARD);
                wanted.entry(path).or_default().push(place);
            }
        }
        for path in guards(self.host) {
            if !wanted.contains_key(&path) {
                self.owe_reload()?;
                files::remove(&path)?;
            }
        }
        for (path, places) in wanted {
            let text = guard_text(&places);
            if !files::holds(&path, text.as_bytes(), files::PUBLIC) {
                self.owe_reload()?;
                files::write(&path, text.as_bytes(), files::PUBLIC)?;
            }
        }
        Ok(())
    }

    pub fn owe_reload(&self) -> Result<()> {
        self.state.update(|owed: &mut Owed| owed.reload = true)
    }

    pub async fn reload(&self) -> Result<()> {
        self.unless_systemd_is_absent(systemctl(self.host, &["daemon-reload"]).await)
            .map(drop)
    }

    /// Has systemd read what changed, and starts what this run or a killed one stopped.
    pub async fn resume(&self) -> Result<()> {
        let owed: Owed = self.state.load()?;
        if owed.reload {
            self.reload().await?;
        }
        for unit in &owed.starts {
            // It may be ordered after whatever is running nodeboot.
            systemctl(self.host, &["start", "--no-block", unit]).await?;
        }
        if owed.reload || !owed.starts.is_empty() {
            self.state.save(&Owed::default())?;
        }
        Ok(())
    }

    /// Whether systemd has made this unit from fstab.
    pub fn was_generated(&self, unit: &str) -> bool {
        self.host.path("/run/systemd/generator").join(unit).exists()
    }

    /// Lets systemd finish a mount that it is making from fstab, instead of racing it.
    pub async fn await_job(&self, unit: &str) {
        if !self.was_generated(unit) {
            return;
        }
        let job = systemctl(
            self.host,
            &["show", "--property=Job", "--value", "--", unit],
        )
        .await;
        if job.is_ok_and(|job| !job.trim().is_empty()) {
            let start = Program::new("systemctl").args(["start", "--", unit]);
            // Its fsck may be long. If it fails, nodeboot's own attempt will say why.
            let _ = (self.host.output(start.timeout(Duration::from_secs(3600)))).await;
        }
    }

    /// Calls off a mount from fstab, which may be waiting for a disk that is gone.
    pub async fn cancel_job(&self, unit: &str) -> Result<()> {
        systemctl(self.host, &["stop", "--", unit]).await.map(drop)
    }

    fn unless_systemd_is_absent(&self, outcome: Result<String>) -> Result<String> {
        match outcome {
            Err(error) if !self.host.path("/run/systemd/system").is_dir() => {
                progress::warn(format!("systemd is not running: {error:#}"));
                Ok(String::new())
            }
            other => other,
        }
    }
}

/// The drop-ins that are there now.
pub fn guards(host: &Host) -> Vec<PathBuf> {
    let folders = std::fs::read_dir(host.path("/etc/systemd/system"));
    (folders.into_iter().flatten().flatten())
        .map(|folder| folder.path().join(GUARD))
        .filter(|path| path.exists())
        .collect()
}

pub fn owners_of(place: &Path) -> impl Iterator<Item = &'static str> {
    let overlaps =
        move |folder: &str| place.starts_with(folder) || Path::new(folder).starts_with(place);
    (OWNERS.into_iter()).filter_map(move |(folder, unit)| overlaps(folder).then_some(unit))
}

fn guard_text(places: &[&str]) -> String {
    let mut text =
        "# Written by nodeboot, format 1. No start ahead of the volumes.\n[Unit]\n".to_owned();
    for place in places {
        let unit = unit_name(place, "mount");
        if unit.len() < 256 {
            let _ = writeln!(text, "After={unit}");
        }
        // The slash keeps a final space or backslash from being read as syntax.
        let _ = writeln!(
            text,
            "ConditionPathIsMountPoint={}/",
            place.replace('%', "%%")
        );
    }
    text
}

/// As `systemd-escape --path --suffix` gives it.
pub fn unit_name(path: &str, suffix: &str) -> String {
    let bytes = path.trim_matches('/').bytes().enumerate();
    let escaped = bytes.map(|(index, byte)| match byte {
        b'/' => "-".to_owned(),
        b'.' if index > 0 => ".".to_owned(),
        b'_' | b':' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        other => format!("\\x{other:02x}"),
    });
    format!("{}.{suffix}", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_stays_text_in_a_guard() {
        let text = super::guard_text(&["/.a-b/é %h\\"]);
        let unit = r"After=\x2ea\x2db-\xc3\xa9\x20\x25h\x5c.mount";
        let condition = r"ConditionPathIsMountPoint=/.a-b/é %%h\/";
        assert!(text.ends_with(&format!("{unit}\n{condition}\n")), "{text}");
    }
}
