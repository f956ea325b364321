//! What nodeboot remembers of this instance's volumes.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use uuid::Uuid;

use super::decision::Intent;
use super::fstab::Line;
use crate::host::block::Disk;
use crate::host::state::{INSTANCE_FOLDER, Record, State};

/// How [`Intent::Erase`] is stored.
const ERASURE: Uuid = Uuid::max();

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeState {
    /// By title. An entry outlasts its volume, so that one which returns is still pinned.
    pub entries: BTreeMap<String, Entry>,
    /// The UUIDs being written, by [`intent_key`]. Nothing is mounted while its intent stands.
    pub intents: BTreeMap<String, Uuid>,
    /// Those of their keys whose disks read as noise beforehand.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub noisy: BTreeSet<String>,
    /// By its key, the UUID last seen on each device that a stop does not blank. Unlike a pin, it
    /// outlasts a change of selector.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub held: BTreeMap<String, Uuid>,
}

impl Record for VolumeState {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "volumes";
    const CURE: Option<&'static str> = Some(
        "it pins each volume to its disk. Restore it, or else remove it and see with `nodeboot \
         plan` that each volume gets the right disk before the next run",
    );
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub pin: Option<Pin>,
    pub wiped: bool,
    /// The filesystem that was last brought all the way to its mount.
    pub settled: Option<Settled>,
    /// The directories that it covers, with links resolved, parents first.
    pub places: Vec<String>,
    pub lines: Vec<Line>,
}

impl Entry {
    /// As it is once its volume has left.
    pub fn without_places(&self) -> Self {
        Self {
            places: Vec::new(),
            lines: Vec::new(),
            ..self.clone()
        }
    }

    pub fn shares_a_disk_with(&self, other: &Self) -> bool {
        // A logical volume has no pin, and is known by its filesystem.
        let marks = |entry: &Self| {
            let disks = entry.pin.iter().flat_map(|pin| &pin.disks);
            let keys = disks.filter_map(|disk| disk.key.clone());
            let settled = entry.settled.iter().filter(|it| !it.cloned);
            BTreeSet::from_iter(keys.chain(settled.map(|it| it.uuid.to_string())))
        };
        !marks(self).is_disjoint(&marks(other))
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settled {
    pub uuid: Uuid,
    /// The size of the disk that it has been grown to fill.
    pub fills: u64,
    pub owner: Option<String>,
    /// The mode that it was last given, for a plan that is made while it is not mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<u32>,
    /// Another disk has the same UUID.
    pub cloned: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pin {
    /// What chose the disks, in words.
    pub selector: String,
    pub disks: Vec<PinnedDisk>,
}

/// Never a kernel name: a disk that reports no key is known by the UUID on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PinnedDisk {
    pub key: Option<String>,
    pub uuid: Uuid,
    pub instance_store: bool,
}

/// A disk with no key has no UUID yet either, which leaves its place on the bus.
pub fn intent_key(disk: &Disk) -> String {
    disk.key.clone().unwrap_or_else(|| {
        let place = disk.sys.join("device").canonicalize();
        let place = place.unwrap_or_else(|_| disk.sys.clone());
        format!("{} bytes at {}", disk.size, place.display())
    })
}

pub struct Ledger<'a> {
    state: &'a State,
    volumes: RefCell<VolumeState>,
    changes: Cell<u64>,
    /// How many of the changes are on the disk.
    saved: Mutex<u64>,
}

impl<'a> Ledger<'a> {
    pub fn open(state: &'a State) -> Result<Self> {
        let mut volumes: VolumeState = state.load()?;
        // Release 0.1.0 kept only the pins.
        let pins = volumes.entries.values().flat_map(|entry| &entry.pin);
        for disk in pins.flat_map(|pin| &pin.disks) {
            if let Some(key) = disk.key.clone().filter(|_| !disk.instance_store) {
                volumes.held.entry(key).or_insert(disk.uuid);
            }
        }
        Ok(Self {
            state,
            volumes: RefCell::new(volumes),
            changes: Cell::new(0),
            saved: Mutex::new(0),
        })
    }

    pub fn read<T>(&self, look: impl FnOnce(&VolumeState) -> T) -> T {
        look(&self.volumes.borrow())
    }

    pub fn entry(&self, title: &str) -> Entry {
        self.read(|state| state.entries.get(title).cloned().unwrap_or_default())
    }

    pub fn edit(&self, title: &str, change: impl FnOnce(&mut Entry)) {
        let before = self.entry(title);
        let mut entry = before.clone();
        change(&mut entry);
        if entry != before {
            (self.volumes.borrow_mut().entries).insert(title.to_owned(), entry);
            self.changes.update(|count| count + 1);
        }
    }

    pub fn intent(&self, key: &str) -> Option<Uuid> {
        self.read(|state| state.intents.get(key).copied())
    }

    /// The intent that stands for a disk. Only instance store is erased on the strength of one.
    pub fn intent_for(&self, disk: &Disk, ephemeral: bool) -> Option<Intent> {
        let key = intent_key(disk);
        match self.intent(&key)? {
            ERASURE => ephemeral.then_some(Intent::Erase),
            uuid => {
                let on_noise = self.read(|state| state.noisy.contains(&key));
                Some(Intent::Make { uuid, on_noise })
            }
        }
    }

    pub fn open_intent(&self, key: &str, intent: Intent) {
        self.close_intent(key);
        let (uuid, on_noise) = match intent {
            Intent::Erase => (ERASURE, false),
            Intent::Make { uuid, on_noise } => (uuid, on_noise),
        };
        let mut volumes = self.volumes.borrow_mut();
        volumes.intents.insert(key.to_owned(), uuid);
        volumes.noisy.extend(on_noise.then(|| key.to_owned()));
        self.changes.update(|count| count + 1);
    }

    pub fn close_intent(&self, key: &str) {
        let mut volumes = self.volumes.borrow_mut();
        volumes.noisy.remove(key);
        if volumes.intents.remove(key).is_some() {
            self.changes.update(|count| count + 1);
        }
    }

    /// What the disk, or a partition that it had, is known to have held.
    pub fn held_by(&self, disk: &Disk) -> Option<Uuid> {
        let key = disk.key.as_ref()?;
        let is_of_it = |other: &String| other == key || other.starts_with(&format!("{key} part "));
        self.read(|state| {
            let mut held = state.held.iter();
            held.find_map(|(other, uuid)| is_of_it(other).then_some(*uuid))
        })
    }

    /// Closes the disk's intent: from now on it may hold data.
    pub fn finish(&self, disk: &Disk, uuid: Uuid, ephemeral: bool) {
        self.close_intent(&intent_key(disk));
        if let Some(key) = disk.key.clone().filter(|_| !ephemeral)
            && self.volumes.borrow_mut().held.insert(key, uuid) != Some(uuid)
        {
            self.changes.update(|count| count + 1);
        }
    }

    /// Makes every change so far durable. Volumes that come during one write share the next.
    pub async fn commit(&self) -> Result<()> {
        let needed = self.changes.get();
        let mut saved = self.saved.lock().await;
        if *saved < needed {
            // Volumes that were woken along with this one get to make their changes first.
            tokio::task::yield_now().await;
            let (changes, volumes) = (self.changes.get(), self.volumes.borrow().clone());
            self.state.save(&volumes).await?;
            *saved = changes;
        }
        Ok(())
    }
}
