//! Volumes, with the guards, the lines in fstab and the stops and starts that go with them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;

use super::file::{self, write};
use super::inspection::{Change, FileAction, Inspection};
use super::inventory::Inventory;
use super::{Executor, unit};
use crate::host::progress;
use crate::host::state::State;
use crate::host::systemd::{self, systemctl};
use crate::plan::guard;
use crate::plan::resource::Volumes;
use crate::storage::{self, Run, System, fstab};

pub async fn apply(executor: &Executor, volumes: &Volumes) -> Result<()> {
    let services = Services::new(&executor.state, volumes);
    let prepared = storage::prepare(&services.run(executor)?).await;
    storage::all_errors([prepared, services.resume().await]).map(drop)
}

pub async fn inspect(executor: &Executor, found: &mut Inspection, volumes: &Volumes) -> Result<()> {
    let services = Services::new(&executor.state, volumes);
    let expected = storage::inspect(&services.run(executor)?).await?;
    for place in &expected.vacated {
        for name in services.users_to_stop(Path::new(place)) {
            services.inspect_stop(found, &name).await?;
        }
    }
    // A disk that is only late may yet come.
    let refusal = expected
        .volumes
        .iter()
        .find(|change| change.action == "refuse");
    found.failure = refusal.map(|change| format!("volume {}: {}", change.volume, change.reason));
    found
        .changes
        .extend(expected.volumes.into_iter().map(Change::Volume));
    services.inspect_guards(found, &expected.guarded).await?;
    if let Some(bytes) = expected.fstab {
        services.inspect_fstab(found, bytes)?;
    }
    services.inspect_resume(found);
    Ok(())
}

impl Executor {
    /// Lets go of instance store before a hibernation blanks it under its mounts.
    pub async fn release_instance_store(&self, volumes: &Volumes) -> Result<()> {
        let services = Services::new(&self.state, volumes);
        storage::release_instance_store(&services.run(self)?).await
    }
}

/// The services that keep their files on volumes.
struct Services<'a> {
    state: &'a State,
    volumes: &'a Volumes,
    stopped: RefCell<BTreeSet<String>>,
    has_changed_files: Cell<bool>,
}

impl<'a> Services<'a> {
    fn new(state: &'a State, volumes: &'a Volumes) -> Self {
        let (stopped, has_changed_files) = Default::default();
        Self {
            state,
            volumes,
            stopped,
            has_changed_files,
        }
    }

    fn run(&'a self, executor: &'a Executor) -> Result<Run<'a>> {
        let namer = executor.platform()?.disks();
        Run::new(&self.state.host, self.state, namer, self.volumes, self)
    }

    /// Each unit is given once, and those that others rely on last.
    fn users_to_stop(&self, place: &Path) -> Vec<String> {
        let users = guard::users_of(place, &self.volumes.consumers)
            .into_iter()
            .rev();
        let mut stopped = self.stopped.borrow_mut();
        users
            .map(str::to_owned)
            .filter(|name| stopped.insert(name.clone()))
            .collect()
    }

    /// Says whether the unit is running. One that is not may be queued to start, so is stopped too.
    async fn inspect_stop(&self, found: &mut Inspection, name: &String) -> Result<bool> {
        let host = &self.state.host;
        let state = self.unless_systemd_is_absent(systemd::active_state(host, name).await)?;
        let is_running = matches!(&*state, "active" | "activating" | "reloading");
        // The boot starts the consumers; any other may have been turned down by its guard.
        if is_running || (!self.volumes.consumers.contains(name) && systemd::is_enabled(host, name))
        {
            found.queue.starts.retain(|other| other != name);
            found.queue.starts.insert(0, name.clone());
        }
        found.call(&["stop", name]);
        Ok(is_running)
    }

    async fn inspect_guards(
        &self,
        found: &mut Inspection,
        places: &BTreeSet<String>,
    ) -> Result<()> {
        let inventory = Inventory::as_it_is(&self.state.host);
        let count = found.writes.len();
        file::inspect(
            found,
            &guard::files(&inventory, places, &self.volumes.consumers),
        )
        .await?;
        self.has_changed_files
            .update(|so_far| so_far || found.writes.len() > count);
        Ok(())
    }

    fn inspect_fstab(&self, found: &mut Inspection, bytes: Vec<u8>) -> Result<()> {
        self.has_changed_files.set(true);
        write::edit(found, fstab::PATH, bytes, FileAction::Replace, None)
    }

    /// A reload that is owed only for other files is left for their units' start.
    fn inspect_resume(&self, found: &mut Inspection) {
        let starts = std::mem::take(&mut found.queue.starts);
        if found.queue.reload && (self.has_changed_files.get() || !starts.is_empty()) {
            unit::reload(found);
        }
        for name in &starts {
            // It may be ordered after whatever is running nodeboot.
            found.call(&["start", "--no-block", name]);
        }
    }

    /// Has systemd read what changed, and starts what this run or a killed one stopped.
    async fn resume(&self) -> Result<()> {
        let mut found = Inspection::new(self.state)?;
        self.inspect_resume(&mut found);
        self.unless_systemd_is_absent(unit::call_all(&found).await)?;
        found.queue.save(self.state).await
    }

    fn unless_systemd_is_absent<T: Default>(&self, outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(error) if !systemd::is_running(&self.state.host) => {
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
        let mut found = Inspection::new(self.state)?;
        self.inspect_guards(&mut found, places).await?;
        write::commit(&found).await
    }

    async fn stop_users_of(&self, place: &Path) -> Result<()> {
        for name in self.users_to_stop(place) {
            let stop = async {
                let mut found = Inspection::new(self.state)?;
                let is_running = self.inspect_stop(&mut found, &name).await?;
                found.queue.save(self.state).await?;
                // One that is not running may not exist.
                unit::call_all(&found)
                    .await
                    .or_else(|error| if is_running { Err(error) } else { Ok(()) })
            };
            // Another volume must not take it, or those after it, for stopped.
            stop.await
                .inspect_err(|_| self.stopped.borrow_mut().clear())?;
        }
        Ok(())
    }

    async fn write_fstab(&self, bytes: Vec<u8>) -> Result<()> {
        let mut found = Inspection::new(self.state)?;
        self.inspect_fstab(&mut found, bytes)?;
        write::commit(&found).await
    }

    async fn reload(&self) -> Result<()> {
        let reloaded = systemctl(&self.state.host, &["daemon-reload"]).await;
        self.unless_systemd_is_absent(reloaded).map(drop)
    }
}
