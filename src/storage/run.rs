//! One pass over all volumes, and what they share during it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::{join, join_all};
use tokio::sync::{OnceCell, SetOnce};
use uuid::Uuid;

use super::fstab::{Fstab, Line};
use super::inventory::{self, Inventory};
use super::ledger::{Ledger, VolumeState};
use super::order::Order;
use super::services::Services;
use super::{Storage, group, volume};
use crate::host::block::access::Flock;
use crate::host::process::Program;
use crate::host::state::BOOT_FOLDER;
use crate::host::{Host, progress};
use crate::platform::disk::DiskNamer;
use crate::spec::Spec;
use crate::spec::volume::{InstanceStore, LvmName, Volume};

/// For a program that rewrites or checks a whole disk.
pub const LONG_JOB: Duration = Duration::from_secs(3600);

pub struct Run<'a> {
    pub host: &'a Host,
    pub spec: &'a Spec,
    pub namer: &'a dyn DiskNamer,
    pub ledger: Ledger<'a>,
    pub inventory: Inventory<'a>,
    pub services: Services<'a>,
    pub order: Order<'a>,
    pub groups: BTreeMap<&'a LvmName, SetOnce<group::Outcome>>,
    /// Where nodeboot has mounted things before this run.
    pub former_places: Vec<PathBuf>,
    /// The filesystems that it mounted there.
    pub former_uuids: Vec<Uuid>,
    /// The ledger's entries that this run has brought to their places.
    pub placed: RefCell<BTreeSet<String>>,
    /// Places that services must wait for, although no entry has them yet.
    awaited: RefCell<BTreeSet<String>>,
    tool_lock: OnceCell<Flock>,
}

impl<'a> Run<'a> {
    pub fn new(storage: &Storage<'a>) -> Result<Self> {
        let Storage { host, spec, .. } = *storage;
        let (ledger, fstab) = (Ledger::open(storage.state)?, Fstab::read(host)?);
        let (mut places, mut former_uuids) = (fstab.own_targets(), fstab.own_uuids());
        ledger.read(|state| {
            for entry in state.entries.values() {
                places.extend(entry.places.iter().map(PathBuf::from));
                former_uuids.extend(entry.settled.iter().map(|settled| settled.uuid));
            }
        });
        let root = host.path("/").canonicalize()?;
        let former_places = places.iter().filter_map(|p| p.strip_prefix("/").ok());
        let groups = spec.volume_groups.iter();
        // On a plain VM no later step would start them, so only their usual folders count.
        let consumers = spec.node().map_or(&[][..], |_| storage.consumers);
        Ok(Self {
            host,
            spec,
            namer: storage.namer,
            inventory: Inventory::new(host, storage.namer, inventory::requests(spec, &ledger)),
            ledger,
            services: Services::new(host, storage.state, consumers),
            order: Order::new(&spec.volumes),
            groups: groups.map(|group| (&group.name, SetOnce::new())).collect(),
            former_places: former_places.map(|place| root.join(place)).collect(),
            former_uuids,
            placed: RefCell::default(),
            awaited: RefCell::default(),
            tool_lock: OnceCell::new(),
        })
    }

    pub async fn prepare(&self) -> Result<()> {
        if !(self.spec.volumes.is_empty() && self.spec.volume_groups.is_empty()) {
            self.tool_lock().await?;
        }
        let groups = self.spec.volume_groups.iter().map(async |group| {
            let name = format!("volume group {}", group.name);
            let outcome = progress::step(&name, group::bring_up(self, group)).await;
            if let Some(signal) = self.groups.get(&group.name) {
                let _ = signal.set(*outcome.as_ref().unwrap_or(&group::Outcome::Failed));
            }
            outcome.map(drop)
        });
        let volumes = self.spec.volumes.iter().map(async |volume| {
            let name = format!("volume {}", volume.title());
            let outcome = progress::step(&name, volume::bring_up(self, volume)).await;
            for point in volume.mount_points() {
                self.order.conclude(point, outcome.is_ok());
            }
            outcome
        });
        let (groups, volumes) = join(join_all(groups), join_all(volumes)).await;
        let failed = (self.spec.volumes.iter().zip(&volumes))
            .filter_map(|(volume, outcome)| outcome.is_err().then_some(volume));
        let recorded = self.record(&failed.collect::<Vec<_>>()).await;
        let resumed = self.services.resume().await;
        all_errors(groups.into_iter().chain(volumes).chain([recorded, resumed])).map(drop)
    }

    /// Writes down what holds for the next boot. A volume that failed keeps what it had.
    async fn record(&self, failed: &[&Volume]) -> Result<()> {
        let is_failed = |title: &str| {
            let is_part = |volume: &Volume| {
                volume.instance_store == Some(InstanceStore::Each)
                    && Path::new(title).parent() == Some(Path::new(&volume.title()))
            };
            (failed.iter()).any(|volume| volume.title() == title || is_part(volume))
        };
        let titles: Vec<String> = self.ledger.read(|b| b.entries.keys().cloned().collect());
        for title in titles {
            if !self.placed.borrow().contains(&title) && !is_failed(&title) {
                self.ledger.edit(&title, |entry| {
                    entry.places.clear();
                    entry.lines.clear();
                });
            }
        }
        self.ledger.commit().await?;

        let unplaced = failed.iter().filter(|volume| {
            let is_new = self.ledger.entry(&volume.title()).places.is_empty();
            is_new && volume.instance_store != Some(InstanceStore::Each)
        });
        let points = unplaced.flat_map(|volume| volume.mount_points());
        self.awaited
            .replace(points.map(ToString::to_string).collect());
        self.guard()?;

        let fstab = Fstab::read(self.host)?;
        let mut lines = self.ledger.read(lines_for_boot);
        lines.retain(|line| {
            let is_taken = fstab.has_conflict(line);
            if is_taken {
                let place = [&line.target, &line.source][usize::from(line.kind == "swap")];
                progress::warn(format!(
                    "/etc/fstab has another line for {place}; it is kept"
                ));
            }
            !is_taken
        });
        if let Some(bytes) = fstab.with(&lines) {
            self.services.owe_reload()?;
            fstab.write(&bytes)?;
        }
        Ok(())
    }

    fn guard(&self) -> Result<()> {
        let mut places = self.awaited.borrow().clone();
        (self.ledger).read(|b| places.extend(b.entries.values().flat_map(|e| e.places.clone())));
        self.services.guard(&places)
    }

    /// Stops the services that use a place, and keeps them down even through a power cut.
    pub async fn vacate(&self, place: &str) -> Result<()> {
        self.awaited.borrow_mut().insert(place.to_owned());
        self.guard()?;
        self.services.stop_for(Path::new(place)).await
    }

    /// Runs a program that changes something. It inherits a lock, so that if nodeboot is killed
    /// the next run waits for it to end.
    pub async fn tool(&self, program: Program) -> Result<String> {
        let lock = self.tool_lock().await?.share()?;
        self.host.run(program.stdin(lock)).await
    }

    async fn tool_lock(&self) -> Result<&Flock> {
        let taking = async || {
            let folder = self.host.path(BOOT_FOLDER);
            let path = folder.join("volume-tools.lock");
            let mut options = fs::File::options();
            fs::create_dir_all(folder)
                .and_then(|()| options.append(true).create(true).mode(0o600).open(&path))
                .with_context(|| format!("cannot create {}", path.display()))?;
            Flock::take(&path, Duration::from_secs(600)).await
        };
        self.tool_lock.get_or_try_init(taking).await
    }
}

/// The lines that systemd can act on without nodeboot, parents first.
fn lines_for_boot(state: &VolumeState) -> Vec<Line> {
    let current = || state.entries.values().filter(|e| !e.places.is_empty());
    let mut counts = BTreeMap::<Uuid, usize>::new();
    for settled in current().filter_map(|entry| entry.settled.as_ref()) {
        *counts.entry(settled.uuid).or_default() += 1;
    }
    let is_shared = |uuid| counts.get(&uuid).is_some_and(|count| *count > 1);
    let mut lines: Vec<Line> = (state.entries.values())
        .filter(|entry| !entry.settled.iter().any(|settled| is_shared(settled.uuid)))
        .flat_map(|entry| entry.lines.clone())
        .collect();
    lines.sort_by(|a, b| (a.is_bind(), &a.target).cmp(&(b.is_bind(), &b.target)));

    // What systemd mounted beneath a place with no line would be hidden when nodeboot covers it.
    let has_line = |place: &&String| lines.iter().any(|line| line.target == **place);
    let places = current().flat_map(|entry| &entry.places);
    let unlisted: Vec<&String> = places.filter(|place| !has_line(place)).collect();
    lines.retain(|line| {
        let paths = [&line.source, &line.target].map(Path::new);
        !(unlisted.iter()).any(|place| paths.iter().any(|path| path.starts_with(place)))
    });
    lines
}

/// Every value, or one error that tells of every failure.
pub fn all_errors<T>(outcomes: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (mut values, mut errors) = (Vec::new(), Vec::new());
    for outcome in outcomes {
        match outcome {
            Ok(value) => values.push(value),
            Err(error) => errors.push(format!("{error:#}")),
        }
    }
    match errors.is_empty() {
        true => Ok(values),
        false => Err(anyhow!(errors.join("; "))),
    }
}

#[cfg(test)]
mod tests {
    use super::super::ledger::{Entry, Settled};
    use super::*;

    #[test]
    fn systemd_is_given_no_line_that_could_go_wrong_without_nodeboot() {
        let entry = |(place, uuid, persists): (&str, u128, bool)| {
            let line = Line {
                target: place.to_owned(),
                ..Line::default()
            };
            let entry = Entry {
                settled: Some(Settled {
                    uuid: Uuid::from_u128(uuid),
                    ..Settled::default()
                }),
                places: vec![place.to_owned()],
                lines: Vec::from_iter(persists.then_some(line)),
                ..Entry::default()
            };
            (place.to_owned(), entry)
        };
        let entries = [
            ("/data/a", 1, true),
            ("/data", 2, true),
            ("/local", 3, false),
            ("/local/child", 4, true),
            ("/twin1", 5, true),
            ("/twin2", 5, true),
        ];
        let state = VolumeState {
            entries: entries.map(entry).into(),
            ..VolumeState::default()
        };
        let targets: Vec<String> = lines_for_boot(&state)
            .into_iter()
            .map(|l| l.target)
            .collect();
        assert_eq!(targets, ["/data", "/data/a"]);
    }
}
