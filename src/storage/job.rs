//! One filesystem to provide, and what the ledger says of it.

use std::cell::LazyCell;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use uuid::Uuid;

use super::decision::History;
use super::fstab::Line;
use super::ledger::{Entry, Pin, PinnedDisk, Settled};
use super::place::Place;
use super::run::Run;
use super::select::Selection;
use super::{mount_units, next_boot, order};
use crate::host::Host;
use crate::host::block::Disk;
use crate::host::block::mounts::Mounts;
use crate::host::block::superblock::crc32c;
use crate::host::state::BOOT_FOLDER;
use crate::plan::systemd::unit_name;
use crate::spec::volume::{Filesystem, InstanceStore, MountPoint, Volume};

/// A volume has several only with `instance-store = "each"`.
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

    /// The mount point, and then the binds, parents first.
    pub fn points(&self) -> impl Iterator<Item = &MountPoint> {
        self.mount.iter().chain(order::binds(self.volume))
    }

    pub fn mount_options(&self, settled: &Settled) -> Vec<String> {
        let mut options = Vec::from_iter(self.volume.mount_options.iter().map(ToString::to_string));
        if settled.cloned && self.volume.filesystem == Filesystem::Xfs {
            options.push("nouuid".to_owned());
        }
        options
    }

    /// Notes in the ledger that the filesystem is in its places, with its lines for fstab.
    pub fn record(&self, run: &Run, settled: Settled) -> Result<()> {
        let resolve = |point| Ok(Place::of(run, point)?.point.to_string());
        let mut places = self
            .points()
            .map(resolve)
            .collect::<Result<Vec<String>>>()?;
        let top = places.first().map_or("none", String::as_str);
        let mut lines = vec![Line {
            source: format!("UUID={}", settled.uuid),
            target: top.to_owned(),
            kind: self.volume.filesystem.word().to_owned(),
            options: self.mount_options(&settled),
        }];
        lines.extend(
            self.points()
                .zip(&places)
                .skip(1)
                .map(|(bind, place)| Line {
                    source: format!("{top}/{}", bind.last_part()),
                    target: place.clone(),
                    kind: "none".to_owned(),
                    options: vec!["bind".to_owned()],
                }),
        );
        // A line for instance store would only make each start wait for a UUID that has gone.
        if !self.volume.persist || self.ephemeral || settled.cloned {
            lines.clear();
        }
        if !run.spec.is_complete
            && let Some(before) = self.entry_in_place(run, &settled)
        {
            keep_unknown_binds(run, &before, &mut places, &mut lines)?;
        }
        run.ledger.edit(&self.title, |entry| {
            (entry.settled, entry.places, entry.lines) = (Some(settled), places, lines);
        });
        run.placed.borrow_mut().insert(self.title.clone());
        Ok(())
    }

    /// What last had this filesystem in place. A new mount point makes that another entry.
    fn entry_in_place(&self, run: &Run, settled: &Settled) -> Option<Entry> {
        run.ledger.read(|state| {
            let found = state.entries.iter().find(|(title, entry)| {
                let is_same = |it: &Settled| {
                    it.uuid == settled.uuid
                        && (**title == self.title || !(it.cloned || settled.cloned))
                };
                !entry.places.is_empty() && entry.settled.iter().any(is_same)
            });
            found.map(|(_, entry)| entry.clone())
        })
    }

    /// systemd would wait for the disk in an old line, and may undo a mount that lacks it.
    pub async fn forget_old_mount(&self, run: &Run<'_>, place: &Place) -> Result<()> {
        let unit = unit_name(place.point.as_str(), "mount");
        let is_loaded =
            run.former_places.contains(&place.real) && mount_units::was_generated(run.host, &unit);
        run.ledger.edit(&self.title, |entry| entry.lines.clear());
        (run.remove_fstab_line(place.point.path(), is_loaded.then_some(&unit))).await
    }

    pub fn is_read_only(&self) -> bool {
        (self.volume.mount_options.iter()).any(|option| option.as_str() == "ro")
    }

    pub fn may_grow(&self, settled: &Settled) -> bool {
        self.volume.grow && !self.is_read_only() && settled.fills != self.disk.size
    }

    /// An owner is given once, so that a later chown by its user stands.
    pub fn new_owner(&self, settled: &Settled) -> Option<String> {
        let owner = self.volume.owner.as_ref().map(ToString::to_string);
        owner.filter(|owner| Some(owner) != settled.owner.as_ref())
    }

    /// `current` is `None` where the filesystem is not mounted yet.
    pub fn new_mode(&self, settled: &Settled, current: Option<Metadata>) -> Option<u32> {
        let current = current.map(|found| found.mode() & 0o7777).or(settled.mode);
        let wanted = self.volume.mode.map(|mode| mode.bits());
        wanted.filter(|_| wanted != current)
    }

    /// Where it is mounted while it is being filled.
    pub fn staging(&self, host: &Host) -> PathBuf {
        let folder = host.path(BOOT_FOLDER);
        let name = format!("staging/{:08x}", crc32c(0, self.title.as_bytes()));
        folder.canonicalize().unwrap_or(folder).join(name)
    }

    /// Wherever nodeboot may have left it mounted.
    pub fn own_places(&self, run: &Run) -> Vec<PathBuf> {
        let places = self.points().filter_map(|p| Place::of(run, p).ok());
        (places.map(|place| place.real))
            .chain([self.staging(run.host)])
            .chain(run.former_places.iter().cloned())
            .collect()
    }

    pub async fn history(&self, run: &Run<'_>) -> History {
        let wipe_due = self.wipe && !run.ledger.entry(&self.title).wiped;
        history(
            run,
            &self.disk,
            wipe_due,
            self.replaces.clone(),
            self.ephemeral,
        )
        .await
    }
}

/// A bind that a partial run does not know of stays, if it is mounted or fstab will mount it. Its
/// line follows the volume to a new mount point.
fn keep_unknown_binds(
    run: &Run,
    before: &Entry,
    places: &mut Vec<String>,
    lines: &mut Vec<Line>,
) -> Result<()> {
    let Some(top) = places.first().cloned() else {
        return Ok(());
    };
    let configured = LazyCell::new(|| {
        let points = run.spec.volumes.iter().flat_map(Volume::mount_points);
        Vec::from_iter(points.filter_map(|it| Place::of(run, it).ok()))
    });
    let persists = !lines.is_empty();
    for bind in before.places.iter().skip(1) {
        if configured.iter().any(|place| place.point.as_str() == bind) {
            continue;
        }
        let line = (before.lines.iter()).find(|line| persists && line.target == *bind);
        let real = run.host.path(bind).canonicalize().unwrap_or_default();
        if Mounts::read(run.host)?.at(&real).is_none() {
            if line.is_none() {
                continue;
            }
            next_boot::warn_of_unmounted(bind);
        }
        places.push(bind.clone());
        lines.extend(line.map(|line| {
            let folder = line.source.rsplit('/').next().unwrap_or_default();
            Line {
                source: format!("{top}/{folder}"),
                ..line.clone()
            }
        }));
    }
    if let Some(binds) = places.get_mut(1..) {
        binds.sort_by_key(|bind| Path::new(bind).components().count());
    }
    Ok(())
}

pub async fn history(
    run: &Run<'_>,
    disk: &Disk,
    wipe_due: bool,
    replaces: Option<Vec<Uuid>>,
    ephemeral: bool,
) -> History {
    // Asked again, because the answer must be as fresh as the probe.
    let identify = || run.namer.identify(run.host, disk);
    History {
        intent: run.ledger.intent_for(disk, ephemeral),
        held: run.ledger.held_by(disk),
        wipe_due,
        replaces,
        factory_fresh: ephemeral
            && identify()
                .await
                .is_ok_and(|identity| identity.factory_fresh),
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
