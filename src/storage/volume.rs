//! One entry of `[[volumes]]`, from its selector to its mounts.

use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use uuid::Uuid;

use super::decision::History;
use super::ledger::{Pin, PinnedDisk, intent_key};
use super::place::Place;
use super::run::{Run, all_errors};
use super::select::Selection;
use super::{array, filesystem, group, mounting};
use crate::host::block::Disk;
use crate::host::block::superblock::crc32c;
use crate::host::state::BOOT_FOLDER;
use crate::host::{Host, progress};
use crate::spec::volume::{Filesystem, InstanceStore, MountPoint, Volume};

/// One filesystem to provide. A volume has several only with `instance-store = "each"`.
pub struct Job<'a> {
    pub volume: &'a Volume,
    /// Its entry in the ledger.
    pub title: String,
    pub mount: Option<MountPoint>,
    pub disk: Disk,
    /// It comes back blank after a stop.
    pub ephemeral: bool,
    /// Whether `wipe` is about this device, and not the disks beneath it.
    pub wipe: bool,
    pub replaces: Option<Vec<Uuid>>,
}

impl<'a> Job<'a> {
    /// On an array or a logical volume.
    pub fn stacked(volume: &'a Volume, disk: Disk, ephemeral: bool) -> Self {
        Self {
            volume,
            title: volume.title(),
            mount: volume.mount.clone(),
            disk,
            ephemeral,
            wipe: volume.wipe && volume.group.is_some(),
            replaces: None,
        }
    }

    /// One for each disk, where there is no array.
    pub fn direct(volume: &'a Volume, selections: &[Selection]) -> Vec<Self> {
        let job = |(index, selection): (usize, &Selection)| {
            let ephemeral = selection.candidate.identity.instance_store;
            let mut job = Self::stacked(volume, selection.candidate.disk.clone(), ephemeral);
            (job.wipe, job.replaces) = (volume.wipe, selection.replaces.clone());
            if volume.instance_store == Some(InstanceStore::Each) {
                job.title = format!("{}/{}", job.title, index + 1);
                job.mount = job.mount.map(|mount| mount.numbered(index + 1));
            }
            job
        };
        selections.iter().enumerate().map(job).collect()
    }

    pub fn points(&self) -> impl Iterator<Item = &MountPoint> {
        self.mount.iter().chain(&self.volume.bind)
    }

    pub fn is_read_only(&self) -> bool {
        (self.volume.mount_options.iter()).any(|option| option.as_str() == "ro")
    }

    /// Where it is mounted while it is being filled.
    pub fn staging(&self, host: &Host) -> PathBuf {
        let folder = host.path(BOOT_FOLDER);
        let name = format!("staging/{:08x}", crc32c(0, self.title.as_bytes()));
        folder.canonicalize().unwrap_or(folder).join(name)
    }

    /// Wherever nodeboot may have left it mounted.
    pub fn own_places(&self, run: &Run) -> Vec<PathBuf> {
        let places = self.points().filter_map(|p| Place::of(run.host, p).ok());
        (places.map(|place| place.real))
            .chain([self.staging(run.host)])
            .chain(run.former_places.iter().cloned())
            .collect()
    }

    pub fn history(&self, run: &Run) -> History {
        let wipe_due = self.wipe && !run.ledger.entry(&self.title).wiped;
        history(
            run,
            &self.disk,
            wipe_due,
            self.replaces.clone(),
            self.ephemeral,
        )
    }
}

pub fn history(
    run: &Run,
    disk: &Disk,
    wipe_due: bool,
    replaces: Option<Vec<Uuid>>,
    ephemeral: bool,
) -> History {
    // Asked again, because the answer must be as fresh as the probe.
    let identify = || run.namer.identify(run.host, disk);
    History {
        intent: run.ledger.intent(&intent_key(disk)),
        wipe_due,
        replaces,
        factory_fresh: ephemeral && identify().is_ok_and(|identity| identity.factory_fresh),
    }
}

/// Ties a volume or group to the disks that it has just been given.
pub fn pin(run: &Run, title: &str, selections: &[Selection], uuids: impl Iterator<Item = Uuid>) {
    let disks = selections
        .iter()
        .zip(uuids)
        .map(|(selection, uuid)| PinnedDisk {
            key: selection.candidate.disk.key.clone(),
            uuid,
            instance_store: selection.candidate.identity.instance_store,
        });
    let pin = Pin {
        selector: run.inventory.selector_words(title),
        disks: disks.collect(),
    };
    run.ledger.edit(title, |entry| entry.pin = Some(pin));
}

pub async fn bring_up(run: &Run<'_>, volume: &Volume) -> Result<()> {
    let title = volume.title();
    let mut notes = Vec::new();
    let mut unpinned = Vec::new();
    let jobs = if let Some(name) = &volume.group {
        let Some(ephemeral) = group::wait_for(run, name).await? else {
            return Ok(());
        };
        let disk = group::device_of(run.host, volume)?.context("LVM has not activated it")?;
        vec![Job::stacked(volume, disk, ephemeral)]
    } else {
        let obtaining = run.inventory.obtain(&title, volume.wait, volume.optional);
        let Some(selections) = obtaining.await? else {
            return Ok(());
        };
        if let Some(level) = array::level(volume, &selections)? {
            let (disk, note) = array::provide(run, volume, level, &selections).await?;
            notes.push(note);
            vec![Job::stacked(volume, disk, true)]
        } else {
            unpinned = selections;
            Job::direct(volume, &unpinned)
        }
    };
    if volume.filesystem == Filesystem::None {
        notes.extend(
            jobs.iter()
                .map(|job| format!("{} is left as it is", job.disk)),
        );
        progress::note(notes.join("; "));
        return Ok(());
    }

    let providing = jobs.iter().map(|job| filesystem::provide(run, job));
    let provided = all_errors(join_all(providing).await)?;
    if !unpinned.is_empty() {
        pin(run, &title, &unpinned, provided.iter().map(|one| one.uuid));
    }
    run.ledger.commit().await?;

    let mounting = (jobs.iter().zip(&provided)).map(|(job, one)| mounting::place(run, job, one));
    notes.extend(all_errors(join_all(mounting).await)?);
    progress::note(notes.join("; "));
    Ok(())
}
