//! Volumes, with the guards, the lines in fstab and the stops and starts that go with them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::{Mutex, MutexGuard};

use super::file::{self, write};
use super::inspection::{Change, FileAction, Inspection};
use super::inventory::Inventory;
use super::{Executor, unit};
use crate::host::{progress, systemd};
use crate::plan::guard;
use crate::plan::resource::Volumes;
use crate::storage::fstab::{self, Fstab};
use crate::storage::{self, FstabEdit, Run, System};

pub async fn apply(executor: &Executor, volumes: &Volumes) -> Result<()> {
    let mut found = Inspection::new(&executor.state)?;
    let services = Services::new(executor, volumes, &mut found);
    let prepared = storage::prepare(&services.run()?).await;
    storage::all_errors([prepared, services.resume().await]).map(drop)
}

pub async fn inspect(executor: &Executor, found: &mut Inspection, volumes: &Volumes) -> Result<()> {
    let services = Services::new(executor, volumes, found);
    let changes = storage::inspect(&services.run()?).await?;
    services.resume().await?;
    // A disk that is only late may yet come.
    let refusal = changes.iter().find(|change| change.action == "refuse");
    found.failure = refusal.map(|change| format!("volume {}: {}", change.volume, change.reason));
    (found.changes).extend(changes.into_iter().map(Change::Volume));
    Ok(())
}

impl Executor {
    /// Lets go of instance store before a hibernation blanks it under its mounts.
    pub async fn release_instance_store(&self, volumes: &Volumes) -> Result<()> {
        let mut found = Inspection::new(&self.state)?;
        let services = Services::new(self, volumes, &mut found);
        storage::release_instance_store(&services.run()?).await
    }
}

/// The services that keep their files on volumes. A preview collects the changes that volumes ask
/// for, and a run makes each at once.
struct Services<'a> {
    executor: &'a Executor,
    volumes: &'a Volumes,
    found: Mutex<&'a mut Inspection>,
    stopped: RefCell<BTreeSet<String>>,
    has_changed_files: Cell<bool>,
    has_unread_guards: Cell<bool>,
}

impl<'a> Services<'a> {
    fn new(executor: &'a Executor, volumes: &'a Volumes, found: &'a mut Inspection) -> Self {
        Self {
            executor,
            volumes,
            found: Mutex::new(found),
            stopped: RefCell::default(),
            has_changed_files: Cell::default(),
            has_unread_guards: Cell::default(),
        }
    }

    fn run(&self) -> Result<Run<'_>> {
        let (state, namer) = (&self.executor.state, self.executor.platform()?.disks());
        Run::new(state, namer, self.volumes, self)
    }

    /// Where to note the next change.
    async fn inspection(&self) -> Result<MutexGuard<'_, &'a mut Inspection>> {
        let mut found = self.found.lock().await;
        if !found.is_preview {
            **found = Inspection::new(&self.executor.state)?;
        }
        Ok(found)
    }

    async fn commit(&self, found: &Inspection, earlier_writes: usize) -> Result<()> {
        (self.has_changed_files).update(|so_far| so_far || found.writes.len() > earlier_writes);
        if found.is_preview {
            return Ok(());
        }
        write::commit(found).await
    }

    async fn is_running(&self, name: &str) -> Result<bool> {
        let state = systemd::active_state(&self.executor.state.host, name).await;
        let state = self.unless_systemd_is_absent(state)?;
        Ok(matches!(&*state, "active" | "activating" | "reloading"))
    }

    /// One that is not running may be queued to start, so it is stopped too.
    async fn stop(&self, name: &String) -> Result<()> {
        let (mut found, host) = (self.inspection().await?, &self.executor.state.host);
        let is_running = self.is_running(name).await?;
        // The boot starts the consumers; any other may have been turned down by its guard.
        if is_running || (!self.volumes.consumers.contains(name) && systemd::is_enabled(host, name))
        {
            found.queue.starts.retain(|other| other != name);
            found.queue.starts.insert(0, name.clone());
        }
        found.call(&["stop", name]);
        if found.is_preview {
            return Ok(());
        }
        found.queue.save(&found.state).await?;
        // One that is not running may not exist.
        let stopped = unit::call_all(&found).await;
        if is_running { stopped } else { Ok(()) }
    }

    /// Has systemd read what changed, and starts what this run or a killed one stopped. A reload
    /// that is owed only for other files is left for their units' start.
    async fn resume(&self) -> Result<()> {
        let mut found = self.inspection().await?;
        let starts = std::mem::take(&mut found.queue.starts);
        if found.queue.reload && (self.has_changed_files.get() || !starts.is_empty()) {
            unit::reload(&mut found);
        }
        for name in &starts {
            // It may be ordered after whatever is running nodeboot.
            found.call(&["start", "--no-block", name]);
        }
        self.call_all(&found).await
    }

    async fn call_all(&self, found: &Inspection) -> Result<()> {
        if found.is_preview {
            return Ok(());
        }
        self.unless_systemd_is_absent(unit::call_all(found).await)?;
        found.queue.save(&found.state).await
    }

    fn unless_systemd_is_absent<T: Default>(&self, outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(error) if !systemd::is_running(&self.executor.state.host) => {
                progress::warn(format!("systemd is not running: {error:#}"));
                Ok(T::default())
            }
            other => other,
        }
    }
}

#[async_trait(?Send)]
impl System for Services<'_> {
    async fn guard(&self, places: &BTreeSet<String>) -> Result<()> {
        let inventory = Inventory::as_it_is(&self.executor.state.host);
        let mut found = self.inspection().await?;
        let guards = guard::files(&inventory, places, self.volumes);
        let earlier_writes = found.writes.len();
        file::inspect(&mut found, &guards).await?;
        // A killed run may have written them.
        self.has_unread_guards.set(found.queue.reload);
        self.commit(&found, earlier_writes).await
    }

    /// Those that others rely on are stopped last, and none twice unless it has started again.
    async fn stop_users_of(&self, place: &Path) -> Result<Vec<String>> {
        let users = guard::users_of(place, &self.volumes.consumers);
        // Until systemd has read the guards, a unit that upholds one of these would start it again.
        if !users.is_empty() && self.has_unread_guards.get() {
            self.reload().await?;
        }
        let mut restarted = Vec::new();
        for name in users.into_iter().rev().map(str::to_owned) {
            if self.stopped.borrow_mut().insert(name.clone()) {
                self.stop(&name).await?;
            } else if !self.found.lock().await.is_preview && self.is_running(&name).await? {
                self.stop(&name).await?;
                restarted.push(name);
            }
        }
        Ok(restarted)
    }

    async fn edit_fstab(&self, edit: FstabEdit<'_>) -> Result<()> {
        let mut found = self.inspection().await?;
        let current = Fstab::from(found.file(fstab::PATH)?.unwrap_or_default().bytes);
        let earlier_writes = found.writes.len();
        if let Some(bytes) = edit(&current) {
            write::edit(&mut found, fstab::PATH, bytes, FileAction::Replace, None)?;
        }
        self.commit(&found, earlier_writes).await
    }

    async fn stop_mount(&self, unit: &str) -> Result<()> {
        let mut found = self.inspection().await?;
        found.call(&["stop", "--", unit]);
        self.call_all(&found).await
    }

    async fn reload(&self) -> Result<()> {
        let mut found = self.inspection().await?;
        unit::reload(&mut found);
        self.has_unread_guards.set(false);
        self.call_all(&found).await
    }
}
