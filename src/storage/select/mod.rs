//! Which disks each volume gets, decided for all volumes at once so that none takes another's.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::ledger::{Pin, PinnedDisk};
use super::owned_uuid;
use crate::host::block::Disk;
use crate::platform::disk::DiskIdentity;
use crate::spec::volume::{InstanceStore, Selector};

/// A disk, with all that selection needs to know of it.
#[derive(Clone, Debug, Default)]
pub struct Candidate {
    pub disk: Disk,
    pub identity: DiskIdentity,
    /// Why the platform could not identify it.
    pub error: Option<String>,
    /// The operating system lives on it, or on a disk beneath it.
    pub system: bool,
    /// How it is in use, as the end of a sentence.
    pub usage: Option<String>,
    /// Read only when nothing else can tell disks apart.
    pub uuid: Option<Uuid>,
    /// The configured device paths that lead to it.
    pub paths: Vec<String>,
}

/// The disks that one volume or group asks for.
#[derive(Clone, Debug, Default)]
pub struct DiskRequest {
    pub title: String,
    pub selectors: Vec<Selector>,
    pub fallback: Option<Selector>,
    pub pin: Option<Pin>,
}

impl DiskRequest {
    pub fn all_selectors(&self) -> impl Iterator<Item = &Selector> {
        self.selectors.iter().chain(&self.fallback)
    }

    pub fn words(&self) -> String {
        let words = self.all_selectors().map(|selector| match selector {
            Selector::InstanceStore(way) => format!("{selector} {}", crate::spec::word(way)),
            other => other.to_string(),
        });
        words.collect::<Vec<_>>().join(", ")
    }

    /// Naming another disk releases a pin. A size names none: the disk may have been enlarged.
    pub fn keeps(&self, pin: &Pin) -> bool {
        let by_size = (self.selectors.iter()).all(|one| matches!(one, Selector::Size(..)));
        pin.selector == self.words() || (by_size && !pin.disks.iter().any(|d| d.instance_store))
    }
}

#[derive(Clone, Debug)]
pub struct Selection {
    pub candidate: Candidate,
    /// It stands where a pinned disk stood, which held one of these.
    pub replaces: Option<Vec<Uuid>>,
}

#[derive(Clone, Debug)]
pub enum SelectError {
    /// It may yet appear.
    Late(String),
    /// The machine shows no instance store.
    NoInstanceStore,
    Refused(String),
}

pub type SelectResult = Result<Vec<Selection>, SelectError>;

/// A choice for each request, in order. `root_known` says if [`Candidate::system`] can be trusted.
pub fn assign(
    requests: &[DiskRequest],
    disks: &[Candidate],
    root_known: bool,
) -> Vec<SelectResult> {
    let mut pool = Pool {
        disks,
        root_known,
        reserved: BTreeSet::new(),
    };
    for request in requests {
        let named = request.all_selectors().flat_map(|one| named(one, disks));
        let pinned = request.pin.iter().flat_map(|pin| &pin.disks);
        let pinned = pinned.flat_map(|pinned| {
            disks
                .iter()
                .filter(|candidate| is_pinned(pinned, candidate))
        });
        (pool.reserved).extend(
            named
                .chain(pinned)
                .map(|candidate| candidate.disk.name.as_str()),
        );
    }
    let choices: Vec<SelectResult> = requests
        .iter()
        .map(|request| pool.choose(request))
        .collect();
    let claims: Vec<(&DiskRequest, &Disk)> = (requests.iter().zip(&choices))
        .flat_map(|(request, selections)| {
            selections
                .iter()
                .flatten()
                .map(move |p| (request, &p.candidate.disk))
        })
        .collect();
    let unshared = |(request, choice): (&DiskRequest, &SelectResult)| {
        for Selection { candidate, .. } in choice.iter().flatten() {
            let disk = &candidate.disk;
            if candidate.system {
                let why = format!("{disk} is, or is part of, the root disk");
                return Err(SelectError::Refused(why));
            }
            let conflict = (claims.iter()).find(|(other, theirs)| {
                let is_within = theirs.name == disk.whole() || theirs.whole() == disk.name;
                let overlaps = is_within || theirs.name == disk.name;
                let has_a_claim = holds_pin(other, candidate) || !holds_pin(request, candidate);
                overlaps && has_a_claim && !std::ptr::eq(*theirs, disk)
            });
            if let Some((other, _)) = conflict {
                let why = format!("{disk} is also selected by {}", other.title);
                return Err(SelectError::Refused(why));
            }
        }
        choice.clone()
    };
    requests.iter().zip(&choices).map(unshared).collect()
}

struct Pool<'a> {
    disks: &'a [Candidate],
    root_known: bool,
    /// Named, pinned or already given out, and so not to be had by size or kind.
    reserved: BTreeSet<&'a str>,
}

impl<'a> Pool<'a> {
    fn choose(&mut self, request: &DiskRequest) -> SelectResult {
        let selection = |candidate: &Candidate, replaces| Selection {
            candidate: candidate.clone(),
            replaces,
        };
        let Some(pin) = &request.pin else {
            let found = self.select(request)?;
            return Ok(found
                .iter()
                .map(|(candidate, _)| selection(candidate, None))
                .collect());
        };
        let located: Vec<_> = (pin.disks.iter().map(|one| self.locate(request, one))).collect();
        let Some((lost, _)) = (pin.disks.iter().zip(&located)).find(|(_, at)| at.is_none()) else {
            return Ok(located
                .iter()
                .flatten()
                .map(|s| selection(s, None))
                .collect());
        };
        let name = (lost.key.clone()).unwrap_or_else(|| format!("UUID {}", lost.uuid));
        let late = SelectError::Late(format!("the disk that it is pinned to ({name})"));
        // A stop takes away all of instance store, and gives other disks back.
        let was_blanked = lost.instance_store
            && !(located.iter().flatten()).any(|candidate| candidate.identity.instance_store);
        let found = match self.select(request) {
            Ok(found) if !was_blanked && found.len() < pin.disks.len() => return Err(late),
            Err(_) if !was_blanked => return Err(late),
            other => other?,
        };
        let accept = |(candidate, selector): (&Candidate, &Selector)| {
            let is_local =
                candidate.identity.instance_store || request.fallback.as_ref() == Some(selector);
            if holds_pin(request, candidate) || (was_blanked && is_local) {
                return Ok(selection(candidate, None));
            }
            let held = pin.disks.iter().map(|pinned| pinned.uuid).collect();
            if is_slot(selector, candidate) {
                Ok(selection(candidate, Some(held)))
            } else {
                Err(late.clone())
            }
        };
        found.into_iter().map(accept).collect()
    }

    fn locate(&self, request: &DiskRequest, pinned: &PinnedDisk) -> Option<&'a Candidate> {
        let mut found: Vec<&Candidate> = (self.disks.iter())
            .filter(|candidate| is_pinned(pinned, candidate))
            .collect();
        if found.len() > 1 {
            let named: Vec<_> =
                (request.all_selectors().flat_map(|s| named(s, self.disks))).collect();
            found.retain(|candidate| {
                named
                    .iter()
                    .any(|other| other.disk.name == candidate.disk.name)
            });
        }
        found.first().copied().filter(|_| found.len() == 1)
    }

    /// The disks that the selectors match, each with the one that matched it.
    fn select<'w>(
        &mut self,
        request: &'w DiskRequest,
    ) -> Result<Vec<(&'a Candidate, &'w Selector)>, SelectError> {
        let mut found = Vec::new();
        for selector in &request.selectors {
            let (disks, selector) = match (self.matching(request, selector), &request.fallback) {
                (Err(SelectError::NoInstanceStore), Some(other)) => {
                    (self.matching(request, other)?, other)
                }
                (disks, _) => (disks?, selector),
            };
            (self.reserved).extend(disks.iter().map(|candidate| candidate.disk.name.as_str()));
            found.extend(disks.into_iter().map(|candidate| (candidate, selector)));
        }
        Ok(found)
    }

    fn matching(
        &self,
        request: &DiskRequest,
        selector: &Selector,
    ) -> Result<Vec<&'a Candidate>, SelectError> {
        let unreserved = self.disks.iter().filter(|candidate| {
            let is_free = !self.reserved.contains(candidate.disk.name.as_str());
            candidate.disk.is_plain()
                && !candidate.system
                && (is_free || holds_pin(request, candidate))
        });
        let (found, count) = match selector {
            Selector::Size(..) | Selector::InstanceStore(_) if !self.root_known => {
                let why = format!("the root disk cannot be told, so {selector} is not safe");
                return Err(SelectError::Refused(why));
            }
            Selector::InstanceStore(layout) => {
                let mut found: Vec<_> = unreserved.filter(|s| s.identity.instance_store).collect();
                found.sort_by_key(|candidate| &candidate.disk.key);
                if *layout == InstanceStore::Single {
                    found.sort_by_key(|candidate| is_anothers(candidate));
                    found.truncate(1);
                }
                let found = Some(found).filter(|found| !found.is_empty());
                return found.ok_or(SelectError::NoInstanceStore);
            }
            Selector::Size(size, count) => {
                let fits = |candidate: &&Candidate| {
                    candidate.disk.size == size.0 && !candidate.identity.instance_store
                };
                (narrow(unreserved.filter(fits).collect(), *count), *count)
            }
            Selector::Device(name) => {
                let mut found = named(selector, self.disks);
                if found.is_empty() {
                    let is_alias =
                        |candidate: &&Candidate| declared_slot(candidate) == slot(name.as_str());
                    let slotted = unreserved.filter(|candidate| declared_slot(candidate).is_some());
                    found = slotted.filter(is_alias).collect();
                }
                (found, 1)
            }
            _ => (named(selector, self.disks), 1),
        };
        if found.len() > count {
            let names: Vec<String> = found
                .iter()
                .map(|candidate| candidate.disk.to_string())
                .collect();
            let why = format!("{selector} is ambiguous: it matches {}", names.join(", "));
            return Err(SelectError::Refused(why));
        }
        let found = Some(found).filter(|found| found.len() == count);
        let disks = if count == 1 { "a disk" } else { "disks" };
        found.ok_or_else(|| SelectError::Late(format!("{disks} with {selector}")))
    }
}

fn is_marked(candidate: &Candidate) -> bool {
    (candidate.uuid).is_some_and(|uuid| owned_uuid::was_made_on(uuid, &candidate.disk))
}

fn is_anothers(candidate: &Candidate) -> bool {
    candidate.usage.is_some() && !is_marked(candidate)
}

/// Among too many of one size, prefers those that nodeboot made, and then those not in use.
fn narrow(mut found: Vec<&Candidate>, count: usize) -> Vec<&Candidate> {
    let preferences: [fn(&Candidate) -> bool; 2] = [is_marked, |candidate| !is_anothers(candidate)];
    for preferred in preferences {
        if found
            .iter()
            .filter(|candidate| preferred(candidate))
            .count()
            >= count
        {
            found.retain(|candidate| preferred(candidate));
        }
    }
    found
}

fn is_pinned(pinned: &PinnedDisk, candidate: &Candidate) -> bool {
    pinned.key == candidate.disk.key
        && (pinned.key.is_some() || candidate.uuid == Some(pinned.uuid))
}

fn holds_pin(request: &DiskRequest, candidate: &Candidate) -> bool {
    (request.pin.iter().flat_map(|pin| &pin.disks)).any(|pinned| is_pinned(pinned, candidate))
}

/// Whether the selector names a place that someone chose for the disk. The kernel deals its own
/// names out as disks answer, so a pod's volume can come up under any of them.
fn is_slot(selector: &Selector, candidate: &Candidate) -> bool {
    match selector {
        Selector::Device(name) => {
            let is_dealt = name.as_str().trim_start_matches("/dev/") == candidate.disk.name;
            !is_dealt
                || candidate.identity.declared_name.is_some()
                || candidate.disk.name.starts_with("loop")
        }
        Selector::VolumeId(_) | Selector::Lun(_) | Selector::Serial(_) => true,
        Selector::Size(..) | Selector::InstanceStore(_) => false,
    }
}

/// The letters that `sdf`, `xvdf` and `hdf` have in common.
fn slot(name: &str) -> Option<&str> {
    let name = name.trim_start_matches("/dev/");
    (["sd", "xvd", "hd"].iter()).find_map(|prefix| name.strip_prefix(prefix))
}

fn declared_slot(candidate: &Candidate) -> Option<&str> {
    slot(candidate.identity.declared_name.as_deref()?)
}

/// The disks that a selector names outright.
fn named<'a>(selector: &Selector, disks: &'a [Candidate]) -> Vec<&'a Candidate> {
    let those = |test: &dyn Fn(&Candidate) -> bool| -> Vec<&Candidate> {
        disks.iter().filter(|candidate| test(candidate)).collect()
    };
    match selector {
        Selector::Device(name) => {
            let bare = name.as_str().trim_start_matches("/dev/");
            let declared =
                those(&|candidate| candidate.identity.declared_name.as_deref() == Some(bare));
            if declared.is_empty() {
                those(&|candidate| candidate.paths.iter().any(|path| path == name.as_str()))
            } else {
                declared
            }
        }
        Selector::VolumeId(id) => those(&|candidate| has_volume_id(candidate, id.as_str())),
        Selector::Serial(serial) => {
            those(&|candidate| has_serial(&candidate.disk, serial.as_str()))
        }
        Selector::Lun(lun) => those(&|candidate| candidate.identity.lun == Some(*lun)),
        Selector::Size(..) | Selector::InstanceStore(_) => Vec::new(),
    }
}

fn has_volume_id(candidate: &Candidate, id: &str) -> bool {
    let plain = |text: &str| text.replace('-', "").to_ascii_lowercase();
    // virtio has room for only 20 characters of a UUID.
    let cut = id.get(..20).filter(|_| Uuid::try_parse(id).is_ok());
    let mut own = candidate
        .identity
        .volume_id
        .iter()
        .chain(&candidate.disk.serial);
    own.any(|own| plain(own) == plain(id) || cut.is_some_and(|cut| plain(own) == plain(cut)))
}

fn has_serial(disk: &Disk, serial: &str) -> bool {
    let bare = |wwn: &str| {
        let wwn = wwn.to_ascii_lowercase();
        let prefixes = ["naa.", "eui.", "0x"];
        let digits = prefixes.iter().find_map(|prefix| wwn.strip_prefix(prefix));
        digits.unwrap_or(&wwn).to_owned()
    };
    (disk.serial.iter().chain(&disk.wwid)).any(|own| bare(own) == bare(serial))
}

#[cfg(test)]
mod tests;
