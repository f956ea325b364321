//! Scans the machine's disks, and waits for them. One scan serves every volume.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::ledger::Ledger;
use super::select::{self, Candidate, DiskRequest, SelectError, SelectResult, Selection};
use crate::host::block::mounts::Mounts;
use crate::host::block::{self, Disk, access};
use crate::host::{Host, progress, retry};
use crate::plan::resource::Volumes;
use crate::platform::disk::{DiskIdentity, DiskNamer};
use crate::spec::Span;
use crate::spec::volume::{DiskChoice, InstanceStore, Selector, Size, VolumeGroup};

const SYSTEM_MOUNTS: [&str; 5] = ["/", "/boot", "/boot/efi", "/usr", "/var"];
const RESCAN: Duration = Duration::from_millis(100);

pub fn group_title(group: &VolumeGroup) -> String {
    format!("group {}", group.name)
}

/// What each group, and each volume outside a group, asks for.
pub fn requests(spec: &Volumes, ledger: &Ledger) -> Vec<DiskRequest> {
    let groups = spec.volume_groups.iter().map(|group| DiskRequest {
        title: group_title(group),
        selectors: group.disks.iter().flat_map(DiskChoice::selectors).collect(),
        ..DiskRequest::default()
    });
    let volumes = spec.volumes.iter().filter(|volume| volume.group.is_none());
    let volumes = volumes.map(|volume| DiskRequest {
        title: volume.title(),
        selectors: volume.choice().selectors(),
        fallback: volume
            .fallback
            .iter()
            .flat_map(DiskChoice::selectors)
            .next(),
        pin: None,
    });
    let mut requests: Vec<DiskRequest> = groups.chain(volumes).collect();
    let titles: BTreeSet<String> = requests
        .iter()
        .map(|request| request.title.clone())
        .collect();
    for request in &mut requests {
        // A volume that has moved to another mount point takes its pin along.
        let moved = || {
            ledger.read(|state| {
                let gone = (state.entries.iter()).filter(|(title, _)| !titles.contains(*title));
                let mut pins = gone.filter_map(|(_, entry)| entry.pin.as_ref());
                pins.find(|pin| pin.selector == request.words()).cloned()
            })
        };
        let pin = ledger.entry(&request.title).pin.or_else(moved);
        request.pin = pin.filter(|pin| request.keeps(pin));
    }
    requests
}

pub struct Scan {
    taken: Instant,
    pub disks: Vec<Candidate>,
    choices: Vec<SelectResult>,
}

pub struct Inventory<'a> {
    host: &'a Host,
    namer: &'a dyn DiskNamer,
    requests: Vec<DiskRequest>,
    latest: Mutex<Option<Rc<Scan>>>,
    /// Who has been given each disk, since a later scan may assign them differently.
    given: RefCell<BTreeMap<String, String>>,
}

impl<'a> Inventory<'a> {
    pub fn new(host: &'a Host, namer: &'a dyn DiskNamer, requests: Vec<DiskRequest>) -> Self {
        Self {
            host,
            namer,
            requests,
            latest: Mutex::default(),
            given: RefCell::default(),
        }
    }

    pub fn selector_words(&self, title: &str) -> String {
        let request = self.requests.iter().find(|request| request.title == title);
        request.map(DiskRequest::words).unwrap_or_default()
    }

    /// The choice for one request as things stand, and the scan that it came from.
    pub async fn choice(&self, title: &str) -> Result<(SelectResult, Rc<Scan>)> {
        let mut latest = self.latest.lock().await;
        let scan = match latest.clone().filter(|scan| scan.taken.elapsed() < RESCAN) {
            Some(scan) => scan,
            None => Rc::clone(latest.insert(Rc::new(self.scan().await?))),
        };
        let mut choices = self.requests.iter().zip(&scan.choices);
        let Some((_, choice)) = choices.find(|(request, _)| request.title == title) else {
            bail!("nothing says which disk to use");
        };
        Ok((choice.clone(), scan))
    }

    /// Waits for a request's disks. `None`, already reported, if they are optional and absent.
    pub async fn obtain(
        &self,
        title: &str,
        wait: Span,
        optional: bool,
    ) -> Result<Option<Vec<Selection>>> {
        let mut missing = (String::new(), String::new());
        let check = async || {
            let (choice, scan) = self.choice(title).await?;
            let awaited = match choice {
                Ok(selections) => return Ok(Some(Some(self.give(title, selections)?))),
                Err(SelectError::Refused(why)) => bail!(why),
                Err(SelectError::NoInstanceStore) if optional => {
                    progress::skipped("this machine has no instance store");
                    return Ok(Some(None));
                }
                Err(SelectError::NoInstanceStore) => "instance store".to_owned(),
                Err(SelectError::Late(what)) => what,
            };
            progress::waiting(&awaited);
            let seen = Vec::from_iter(scan.disks.iter().map(|it| DiskSummary::of(it).to_string()));
            missing = (
                format!("{awaited} did not appear within {wait}"),
                seen.join("; "),
            );
            Ok(None)
        };
        if let Some(outcome) = retry::poll(RESCAN, wait.duration(), check).await? {
            return Ok(outcome);
        }
        let (error, seen) = missing;
        let account = format!("{error}; the disks seen: {seen}");
        if !optional {
            bail!(account);
        }
        progress::warn(format!(
            "going on without optional volume {title}: {account}"
        ));
        progress::skipped(error);
        Ok(None)
    }

    fn give(&self, title: &str, selections: Vec<Selection>) -> Result<Vec<Selection>> {
        let mut given = self.given.borrow_mut();
        for disk in selections.iter().map(|selection| &selection.candidate.disk) {
            if let Some(other) = given.insert(disk.name.clone(), title.to_owned()) {
                bail!("{disk} is also selected by {other}");
            }
        }
        Ok(selections)
    }

    async fn scan(&self) -> Result<Scan> {
        let selectors = || self.requests.iter().flat_map(DiskRequest::all_selectors);
        let paths = selectors().filter_map(|selector| match selector {
            Selector::Device(name) => Some(name.as_str()),
            _ => None,
        });
        let pinned =
            || (self.requests.iter().flat_map(|request| &request.pin)).flat_map(|pin| &pin.disks);
        let (mut disks, root_known) =
            candidates(self.host, self.namer, &paths.collect::<Vec<_>>()).await?;
        // A pinned partition is listed even when its kernel name has changed.
        let partitions: Vec<Candidate> = (disks.iter())
            .flat_map(|candidate| {
                candidate
                    .disk
                    .partitions
                    .iter()
                    .map(move |part| (candidate, part))
            })
            .filter(|(_, part)| part.key.is_some() && pinned().any(|pin| pin.key == part.key))
            .filter(|(_, part)| {
                !disks
                    .iter()
                    .any(|candidate| candidate.disk.name == part.name)
            })
            .map(|(whole, part)| partition_of(whole, part))
            .collect();
        disks.extend(partitions);

        let has_keyless_pin = pinned().any(|pin| pin.key.is_none());
        let unpinned = self.requests.iter().filter(|request| request.pin.is_none());
        let open: Vec<&Selector> = unpinned.flat_map(DiskRequest::all_selectors).collect();
        let is_in_doubt = |candidate: &&mut Candidate| {
            let could_match = open.iter().any(|selector| match selector {
                Selector::Size(size, _) => size.0 == candidate.disk.size,
                Selector::InstanceStore(InstanceStore::Single) => candidate.identity.instance_store,
                _ => false,
            });
            !candidate.system && (could_match || (has_keyless_pin && candidate.disk.key.is_none()))
        };
        join_all(disks.iter_mut().filter(is_in_doubt).map(async |candidate| {
            let device = match candidate.disk.partitions.as_slice() {
                [only] => only,
                _ => &candidate.disk,
            };
            let superblock = access::superblock(self.host, device).await.ok().flatten();
            candidate.uuid = superblock.map(|found| found.uuid);
        }))
        .await;
        Ok(Scan {
            choices: select::assign(&self.requests, &disks, root_known),
            disks,
            taken: Instant::now(),
        })
    }
}

/// Every whole disk and each partition that one of `paths` leads to, and whether the root disk
/// is known.
pub async fn candidates(
    host: &Host,
    namer: &dyn DiskNamer,
    paths: &[&str],
) -> Result<(Vec<Candidate>, bool)> {
    let (disks, mounts) = (block::list(host)?, Mounts::read(host)?);
    let beneath = |point| block::beneath(host, &disks, &mounts, point);
    let system: BTreeSet<String> = SYSTEM_MOUNTS.into_iter().flat_map(beneath).collect();
    let see = async |disk: &Disk| {
        let identity = namer.identify(host, disk).await;
        Candidate {
            disk: disk.clone(),
            error: identity.as_ref().err().map(|error| format!("{error:#}")),
            identity: identity.unwrap_or_default(),
            system: !block::foundations(&disks, disk).is_disjoint(&system),
            usage: mounts.use_of(disk),
            ..Candidate::default()
        }
    };
    let mut all = join_all(disks.iter().map(see)).await;
    for path in paths {
        let full = std::path::Path::new("/dev").join(path);
        let Some(device) = block::at_path(host, &disks, &full.to_string_lossy()) else {
            continue;
        };
        if !all
            .iter()
            .any(|candidate| candidate.disk.name == device.name)
        {
            let whole = all
                .iter()
                .find(|candidate| candidate.disk.name == device.whole());
            all.extend(whole.map(|whole| partition_of(whole, device)));
        }
        for candidate in all
            .iter_mut()
            .filter(|candidate| candidate.disk.name == device.name)
        {
            candidate.paths.push((*path).to_owned());
        }
    }
    Ok((all, !beneath("/").is_empty()))
}

fn partition_of(whole: &Candidate, partition: &Disk) -> Candidate {
    Candidate {
        disk: partition.clone(),
        identity: DiskIdentity {
            instance_store: whole.identity.instance_store,
            ..DiskIdentity::default()
        },
        system: whole.system,
        ..Candidate::default()
    }
}

/// One disk, as `facts` shows it.
#[derive(Serialize)]
pub struct DiskSummary {
    pub device: String,
    size_bytes: u64,
    pub model: Option<String>,
    pub serial: Option<String>,
    #[serde(flatten)]
    pub identity: DiskIdentity,
    pub root: bool,
    pub usage: Option<String>,
    /// Why the platform could not identify it.
    #[serde(rename = "trouble")]
    pub error: Option<String>,
}

impl DiskSummary {
    pub(super) fn of(candidate: &Candidate) -> Self {
        Self {
            device: candidate.disk.to_string(),
            size_bytes: candidate.disk.size,
            model: candidate.disk.model.clone(),
            serial: candidate
                .disk
                .serial
                .clone()
                .or(candidate.disk.wwid.clone()),
            identity: candidate.identity.clone(),
            root: candidate.system,
            usage: candidate.usage.clone(),
            error: candidate.error.clone(),
        }
    }
}

impl fmt::Display for DiskSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
            self.error.clone(),
        ];
        let details: Vec<String> = details.into_iter().flatten().collect();
        write!(f, "{} ({})", self.device, details.join(", "))
    }
}
