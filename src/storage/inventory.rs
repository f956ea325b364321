//! Looks at the machine's disks, and waits for them. One look serves every volume.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::ledger::Ledger;
use super::select::{self, Choice, Miss, Pick, Seen, Want};
use crate::host::block::mounts::Mounts;
use crate::host::block::{self, Disk, access};
use crate::host::{Host, progress};
use crate::platform::disk::{DiskIdentity, DiskNamer};
use crate::spec::volume::{DiskChoice, InstanceStore, Selector, Size, VolumeGroup};
use crate::spec::{Span, Spec};

const SYSTEM_MOUNTS: [&str; 5] = ["/", "/boot", "/boot/efi", "/usr", "/var"];
const RESCAN: Duration = Duration::from_millis(100);

pub fn group_title(group: &VolumeGroup) -> String {
    format!("group {}", group.name)
}

/// What each group, and each volume outside a group, asks for.
pub fn wants(spec: &Spec, ledger: &Ledger) -> Vec<Want> {
    let groups = spec.volume_groups.iter().map(|group| Want {
        title: group_title(group),
        selectors: group.disks.iter().flat_map(DiskChoice::selectors).collect(),
        ..Want::default()
    });
    let volumes = spec.volumes.iter().filter(|volume| volume.group.is_none());
    let volumes = volumes.map(|volume| Want {
        title: volume.title(),
        selectors: volume.choice().selectors(),
        fallback: volume
            .fallback
            .iter()
            .flat_map(DiskChoice::selectors)
            .next(),
        pin: None,
    });
    let mut wants: Vec<Want> = groups.chain(volumes).collect();
    let titles: BTreeSet<String> = wants.iter().map(|want| want.title.clone()).collect();
    for want in &mut wants {
        // A volume that has moved to another mount point takes its pin along.
        let moved = || {
            ledger.read(|book| {
                let gone = (book.entries.iter()).filter(|(title, _)| !titles.contains(*title));
                let mut pins = gone.filter_map(|(_, entry)| entry.pin.as_ref());
                pins.find(|pin| pin.selector == want.words()).cloned()
            })
        };
        let pin = ledger.entry(&want.title).pin.or_else(moved);
        want.pin = pin.filter(|pin| want.keeps(pin));
    }
    wants
}

pub struct Scan {
    taken: Instant,
    pub disks: Vec<Seen>,
    choices: Vec<Choice>,
}

pub struct Inventory<'a> {
    host: &'a Host,
    namer: &'a dyn DiskNamer,
    wants: Vec<Want>,
    latest: Mutex<Option<Rc<Scan>>>,
    /// Who has been given each disk, since a later look may deal them differently.
    given: RefCell<BTreeMap<String, String>>,
}

impl<'a> Inventory<'a> {
    pub fn new(host: &'a Host, namer: &'a dyn DiskNamer, wants: Vec<Want>) -> Self {
        Self {
            host,
            namer,
            wants,
            latest: Mutex::default(),
            given: RefCell::default(),
        }
    }

    pub fn selector_words(&self, title: &str) -> String {
        let want = self.wants.iter().find(|want| want.title == title);
        want.map(Want::words).unwrap_or_default()
    }

    /// The choice for one want as things stand, and the look that it came from.
    pub async fn choice(&self, title: &str) -> Result<(Choice, Rc<Scan>)> {
        let mut latest = self.latest.lock().await;
        let scan = match latest.clone().filter(|scan| scan.taken.elapsed() < RESCAN) {
            Some(scan) => scan,
            None => Rc::clone(latest.insert(Rc::new(self.scan().await?))),
        };
        let mut choices = self.wants.iter().zip(&scan.choices);
        let Some((_, choice)) = choices.find(|(want, _)| want.title == title) else {
            bail!("nothing says which disk to use");
        };
        Ok((choice.clone(), scan))
    }

    /// Waits for a want's disks. `None`, already reported, if they are optional and absent.
    pub async fn obtain(
        &self,
        title: &str,
        wait: Span,
        optional: bool,
    ) -> Result<Option<Vec<Pick>>> {
        let deadline = Instant::now() + wait.duration();
        loop {
            let (choice, scan) = self.choice(title).await?;
            let awaited = match choice {
                Ok(picks) => return self.give(title, picks).map(Some),
                Err(Miss::Refused(why)) => bail!(why),
                Err(Miss::NoInstanceStore) if optional => {
                    progress::skipped("this machine has no instance store");
                    return Ok(None);
                }
                Err(Miss::NoInstanceStore) => "instance store".to_owned(),
                Err(Miss::Late(what)) => what,
            };
            if Instant::now() < deadline {
                progress::waiting(&awaited);
                sleep(RESCAN).await;
                continue;
            }
            let seen: Vec<String> = scan.disks.iter().map(|d| Sighting::of(d).brief()).collect();
            let miss = format!("{awaited} did not appear within {wait}");
            let account = format!("{miss}; the disks seen: {}", seen.join("; "));
            if !optional {
                bail!(account);
            }
            progress::warn(format!(
                "going on without optional volume {title}: {account}"
            ));
            progress::skipped(miss);
            return Ok(None);
        }
    }

    fn give(&self, title: &str, picks: Vec<Pick>) -> Result<Vec<Pick>> {
        let mut given = self.given.borrow_mut();
        for disk in picks.iter().map(|pick| &pick.seen.disk) {
            if let Some(other) = given.insert(disk.name.clone(), title.to_owned()) {
                bail!("{disk} is also selected by {other}");
            }
        }
        Ok(picks)
    }

    async fn scan(&self) -> Result<Scan> {
        let selectors = || self.wants.iter().flat_map(Want::all_selectors);
        let paths = selectors().filter_map(|selector| match selector {
            Selector::Device(name) => Some(name.as_str()),
            _ => None,
        });
        let pinned = || (self.wants.iter().flat_map(|want| &want.pin)).flat_map(|pin| &pin.disks);
        let (mut disks, root_known) = look(self.host, self.namer, &paths.collect::<Vec<_>>())?;
        // A pinned partition is listed even when its kernel name has changed.
        let partitions: Vec<Seen> = (disks.iter())
            .flat_map(|seen| seen.disk.partitions.iter().map(move |part| (seen, part)))
            .filter(|(_, part)| part.key.is_some() && pinned().any(|pin| pin.key == part.key))
            .filter(|(_, part)| !disks.iter().any(|seen| seen.disk.name == part.name))
            .map(|(whole, part)| partition_of(whole, part))
            .collect();
        disks.extend(partitions);

        let has_keyless_pin = pinned().any(|pin| pin.key.is_none());
        let unpinned = self.wants.iter().filter(|want| want.pin.is_none());
        let open: Vec<&Selector> = unpinned.flat_map(Want::all_selectors).collect();
        let is_in_doubt = |seen: &&mut Seen| {
            let could_match = open.iter().any(|selector| match selector {
                Selector::Size(size, _) => size.0 == seen.disk.size,
                Selector::InstanceStore(InstanceStore::Single) => seen.identity.instance_store,
                _ => false,
            });
            !seen.system && (could_match || (has_keyless_pin && seen.disk.key.is_none()))
        };
        join_all(disks.iter_mut().filter(is_in_doubt).map(async |seen| {
            let device = match seen.disk.partitions.as_slice() {
                [only] => only,
                _ => &seen.disk,
            };
            let superblock = access::superblock(device).await.ok().flatten();
            seen.uuid = superblock.map(|found| found.uuid);
        }))
        .await;
        Ok(Scan {
            choices: select::assign(&self.wants, &disks, root_known),
            disks,
            taken: Instant::now(),
        })
    }
}

/// Every whole disk and each partition that one of `paths` leads to, and whether the root disk
/// is known.
pub fn look(host: &Host, namer: &dyn DiskNamer, paths: &[&str]) -> Result<(Vec<Seen>, bool)> {
    let (disks, mounts) = (block::list(host)?, Mounts::read(host)?);
    let beneath = |point| block::beneath(host, &disks, &mounts, point);
    let system: BTreeSet<String> = SYSTEM_MOUNTS.into_iter().flat_map(beneath).collect();
    let see = |disk: &Disk| {
        let identity = namer.identify(host, disk);
        Seen {
            disk: disk.clone(),
            trouble: identity.as_ref().err().map(|error| format!("{error:#}")),
            identity: identity.unwrap_or_default(),
            system: !block::foundations(&disks, disk).is_disjoint(&system),
            usage: mounts.use_of(disk),
            ..Seen::default()
        }
    };
    let mut all: Vec<Seen> = disks.iter().map(see).collect();
    for path in paths {
        let full = std::path::Path::new("/dev").join(path);
        let Some(device) = block::at_path(host, &disks, &full.to_string_lossy()) else {
            continue;
        };
        if !all.iter().any(|seen| seen.disk.name == device.name) {
            let whole = all.iter().find(|seen| seen.disk.name == device.whole());
            all.extend(whole.map(|whole| partition_of(whole, device)));
        }
        for seen in all.iter_mut().filter(|seen| seen.disk.name == device.name) {
            seen.paths.push((*path).to_owned());
        }
    }
    Ok((all, !beneath("/").is_empty()))
}

fn partition_of(whole: &Seen, partition: &Disk) -> Seen {
    Seen {
        disk: partition.clone(),
        identity: DiskIdentity {
            instance_store: whole.identity.instance_store,
            ..DiskIdentity::default()
        },
        system: whole.system,
        ..Seen::default()
    }
}

/// One disk, as `facts` shows it.
#[derive(Serialize)]
pub struct Sighting {
    pub device: String,
    pub size_bytes: u64,
    pub model: Option<String>,
    pub serial: Option<String>,
    #[serde(flatten)]
    pub identity: DiskIdentity,
    pub root: bool,
    pub usage: Option<String>,
    /// Why the platform could not identify it.
    pub trouble: Option<String>,
}

impl Sighting {
    pub(super) fn of(seen: &Seen) -> Self {
        Self {
            device: seen.disk.to_string(),
            size_bytes: seen.disk.size,
            model: seen.disk.model.clone(),
            serial: seen.disk.serial.clone().or(seen.disk.wwid.clone()),
            identity: seen.identity.clone(),
            root: seen.system,
            usage: seen.usage.clone(),
            trouble: seen.trouble.clone(),
        }
    }

    fn brief(&self) -> String {
        let identity = &self.identity;
        let serial = self.serial.as_ref().map(|text| format!("serial {text}"));
        let details = [
            Some(Size(self.size_bytes).to_string()),
            (identity.declared_name.as_ref()).map(|name| format!("declared as {name}")),
            identity.volume_id.clone().or(serial),
            identity.lun.map(|lun| format!("lun {lun}")),
            identity.instance_store.then(|| "instance store".to_owned()),
            self.root.then(|| "root disk".to_owned()),
            (self.usage.as_ref().filter(|_| !self.root))
                .map(|usage| usage.trim_start_matches("is ").to_owned()),
            self.trouble.clone(),
        ];
        let details: Vec<String> = details.into_iter().flatten().collect();
        format!("{} ({})", self.device, details.join(", "))
    }
}

impl fmt::Display for Sighting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.brief())
    }
}
