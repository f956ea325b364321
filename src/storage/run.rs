//! What all volumes share during one pass over them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use tokio::sync::{Mutex, OnceCell, SetOnce};
use uuid::Uuid;

use super::fstab::Fstab;
use super::inventory::{self, Inventory};
use super::ledger::Ledger;
use super::links;
use super::order::{GroupOutcome, Order};
use super::signatures::Batches;
use crate::host::block::Disk;
use crate::host::lock::Lock;
use crate::host::process::Program;
use crate::host::state::State;
use crate::host::{Host, progress};
use crate::plan::resource::Volumes;
use crate::platform::disk::DiskNamer;
use crate::spec::volume::{LvmName, MountPoint};

/// For a program that rewrites or checks a whole disk.
pub const LONG_JOB: Duration = Duration::from_secs(3600);

/// Gives fstab's new bytes, or `None` to leave it.
pub type FstabEdit<'a> = &'a dyn Fn(&Fstab) -> Option<Vec<u8>>;

/// What volumes need done to the machine's files and units. The executor does it.
#[async_trait(?Send)]
pub trait System {
    /// Makes each service's start conditional on those of `places` that it uses being mounted.
    async fn guard(&self, places: &BTreeSet<String>) -> Result<()>;

    /// Stops whatever may be writing beneath `place`, until the volumes are done. Gives those that
    /// had been stopped before, and had started again.
    async fn stop_users_of(&self, place: &Path) -> Result<Vec<String>>;

    async fn edit_fstab(&self, edit: FstabEdit<'_>) -> Result<()>;

    /// Stops a mount unit that systemd made from fstab.
    async fn stop_mount(&self, unit: &str) -> Result<()>;

    async fn reload(&self) -> Result<()>;
}

pub struct Run<'a> {
    pub(super) host: &'a Host,
    /// The node's, with links resolved.
    pub(super) root: PathBuf,
    pub(super) spec: &'a Volumes,
    pub(super) namer: &'a dyn DiskNamer,
    pub(super) ledger: Ledger<'a>,
    pub(super) inventory: Inventory<'a>,
    pub(super) batches: Batches,
    pub(super) system: &'a dyn System,
    /// Held while fstab or the guards are edited, since volumes run concurrently.
    system_turn: Mutex<()>,
    pub(super) order: Order<'a>,
    pub(super) groups: BTreeMap<&'a LvmName, SetOnce<GroupOutcome>>,
    /// Where nodeboot has mounted things before this run.
    pub(super) former_places: Vec<PathBuf>,
    /// The filesystems that it mounted there.
    pub(super) former_uuids: Vec<Uuid>,
    /// The ledger's entries that this run has brought to their places.
    pub(super) placed: RefCell<BTreeSet<String>>,
    /// Places that services must wait for, although no entry has them yet.
    pub(super) awaited: RefCell<BTreeSet<String>>,
    tool_lock: OnceCell<Lock>,
}

impl<'a> Run<'a> {
    pub fn new(
        state: &'a State,
        namer: &'a dyn DiskNamer,
        spec: &'a Volumes,
        system: &'a dyn System,
    ) -> Result<Self> {
        let host = &state.host;
        let (ledger, fstab) = (Ledger::open(state)?, Fstab::read(host)?);
        let (mut places, mut former_uuids) = (fstab.own_targets(), fstab.own_uuids());
        ledger.read(|state| {
            for entry in state.entries.values() {
                places.extend(entry.places.iter().map(PathBuf::from));
                former_uuids.extend(entry.settled.iter().map(|settled| settled.uuid));
            }
        });
        let root = host.path("/").canonicalize()?;
        let former_places = places.iter().filter_map(|p| p.strip_prefix("/").ok());
        for name in spec
            .wipe_if_refused
            .iter()
            .filter(|name| device(host, name).is_none())
        {
            progress::warn(format!("there is no device {name} to wipe"));
        }
        // A path that cannot be resolved is reported when its volume's turn comes.
        let resolve = |point: &MountPoint| links::resolve(&root, point).unwrap_or(point.clone());
        let groups = spec.volume_groups.iter();
        Ok(Self {
            host,
            spec,
            namer,
            inventory: Inventory::new(host, namer, inventory::requests(spec, &ledger)),
            ledger,
            batches: Batches::default(),
            system,
            system_turn: Mutex::default(),
            order: Order::new(&spec.volumes, &resolve),
            groups: groups.map(|group| (&group.name, SetOnce::new())).collect(),
            former_places: former_places.map(|place| root.join(place)).collect(),
            former_uuids,
            placed: RefCell::default(),
            awaited: RefCell::default(),
            tool_lock: OnceCell::new(),
            root,
        })
    }

    /// The places that services must wait for.
    pub(super) fn guarded_places(&self) -> BTreeSet<String> {
        let mut places = self.awaited.borrow().clone();
        (self.ledger)
            .read(|state| places.extend(state.entries.values().flat_map(|it| it.places.clone())));
        places
    }

    /// Stops the services that use a place, and keeps them down even through a power cut.
    pub(super) async fn vacate(&self, place: &str) -> Result<()> {
        let _turn = self.system_turn.lock().await;
        self.awaited.borrow_mut().insert(place.to_owned());
        self.system.guard(&self.guarded_places()).await?;
        self.system.stop_users_of(Path::new(place)).await.map(drop)
    }

    /// Stops them again, and gives those that had not stayed down.
    pub(super) async fn vacate_again(&self, place: &str) -> Result<Vec<String>> {
        let _turn = self.system_turn.lock().await;
        self.system.stop_users_of(Path::new(place)).await
    }

    /// Whether this run was told to wipe the disk rather than refuse it.
    pub(super) fn may_wipe(&self, disk: &Disk) -> bool {
        let node = disk.node.canonicalize().ok();
        let mut named = self.spec.wipe_if_refused.iter();
        node.is_some() && named.any(|name| device(self.host, name) == node)
    }

    /// Takes nodeboot's old line for `target` out of fstab, along with the unit made from it.
    pub(super) async fn remove_fstab_line(&self, target: &Path, unit: Option<&str>) -> Result<()> {
        let _turn = self.system_turn.lock().await;
        if let Some(unit) = unit {
            self.system.stop_mount(unit).await?;
        }
        (self.system.edit_fstab(&|fstab| fstab.without(target))).await?;
        if unit.is_some() {
            self.system.reload().await?;
        }
        Ok(())
    }

    /// Runs a program that changes something. It inherits a lock, so that if nodeboot is killed
    /// the next run waits for it to end.
    pub(super) async fn tool(&self, program: Program) -> Result<String> {
        let lock = self.tool_lock().await?.share()?;
        self.host.run(program.stdin(lock)).await
    }

    pub(super) async fn tool_lock(&self) -> Result<&Lock> {
        let taking = async || {
            let lock = Lock::named(self.host, "volume-tools.lock")?;
            lock.take("another program", Duration::from_secs(600)).await
        };
        self.tool_lock.get_or_try_init(taking).await
    }
}

fn device(host: &Host, name: &str) -> Option<PathBuf> {
    host.kernel_path(Path::new("/dev").join(name))
        .canonicalize()
        .ok()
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
    if errors.is_empty() {
        Ok(values)
    } else {
        Err(anyhow!(errors.join("; ")))
    }
}
