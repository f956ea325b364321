//! Which disks each volume gets, decided for all volumes at once so that none takes another's.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::ledger::{Pin, PinnedDisk};
use super::mark;
use crate::host::block::Disk;
use crate::platform::disk::DiskIdentity;
use crate::spec::volume::{InstanceStore, Selector};

/// A disk, with all that selection needs to know of it.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub disk: Disk,
    pub identity: DiskIdentity,
    /// Why the platform could not identify it.
    pub trouble: Option<String>,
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
pub struct Want {
    pub title: String,
    pub selectors: Vec<Selector>,
    pub fallback: Option<Selector>,
    pub pin: Option<Pin>,
}

impl Want {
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
pub struct Pick {
    pub seen: Seen,
    /// It stands where a pinned disk stood, which held one of these.
    pub replaces: Option<Vec<Uuid>>,
}

#[derive(Clone, Debug)]
pub enum Miss {
    /// It may yet appear.
    Late(String),
    /// The machine shows no instance store.
    NoInstanceStore,
    Refused(String),
}

pub type Choice = Result<Vec<Pick>, Miss>;

/// A choice for each want, in order. `root_known` is whether [`Seen::system`] can be trusted.
pub fn assign(wants: &[Want], disks: &[Seen], root_known: bool) -> Vec<Choice> {
    let mut pool = Pool {
        disks,
        root_known,
        reserved: BTreeSet::new(),
    };
    for want in wants {
        let named = want.all_selectors().flat_map(|one| named(one, disks));
        let pinned = want.pin.iter().flat_map(|pin| &pin.disks);
        let pinned = pinned.flat_map(|pinned| disks.iter().filter(|seen| is_pinned(pinned, seen)));
        (pool.reserved).extend(named.chain(pinned).map(|seen| seen.disk.name.as_str()));
    }
    let choices: Vec<Choice> = wants.iter().map(|want| pool.choose(want)).collect();
    let claims: Vec<(&Want, &Disk)> = (wants.iter().zip(&choices))
        .flat_map(|(want, picks)| picks.iter().flatten().map(move |p| (want, &p.seen.disk)))
        .collect();
    let unshared = |(want, choice): (&Want, &Choice)| {
        for Pick { seen, .. } in choice.iter().flatten() {
            let disk = &seen.disk;
            if seen.system {
                let why = format!("{disk} is, or is part of, the root disk");
                return Err(Miss::Refused(why));
            }
            let rival = (claims.iter()).find(|(other, theirs)| {
                let is_within = theirs.name == disk.whole() || theirs.whole() == disk.name;
                let overlaps = is_within || theirs.name == disk.name;
                let has_a_claim = holds_pin(other, seen) || !holds_pin(want, seen);
                overlaps && has_a_claim && !std::ptr::eq(*theirs, disk)
            });
            if let Some((other, _)) = rival {
                let why = format!("{disk} is also selected by {}", other.title);
                return Err(Miss::Refused(why));
            }
        }
        choice.clone()
    };
    wants.iter().zip(&choices).map(unshared).collect()
}

struct Pool<'a> {
    disks: &'a [Seen],
    root_known: bool,
    /// Named, pinned or already given out, and so not to be had by size or kind.
    reserved: BTreeSet<&'a str>,
}

impl<'a> Pool<'a> {
    fn choose(&mut self, want: &Want) -> Choice {
        let pick = |seen: &Seen, replaces| Pick {
            seen: seen.clone(),
            replaces,
        };
        let Some(pin) = &want.pin else {
            let found = self.select(want)?;
            return Ok(found.iter().map(|(seen, _)| pick(seen, None)).collect());
        };
        let located: Vec<_> = (pin.disks.iter().map(|one| self.locate(want, one))).collect();
        let Some((lost, _)) = (pin.disks.iter().zip(&located)).find(|(_, at)| at.is_none()) else {
            return Ok(located.iter().flatten().map(|s| pick(s, None)).collect());
        };
        let name = (lost.key.clone()).unwrap_or_else(|| format!("UUID {}", lost.uuid));
        let late = Miss::Late(format!("the disk that it is pinned to ({name})"));
        // A stop takes away all of instance store, and gives other disks back.
        let was_blanked = lost.instance_store
            && !(located.iter().flatten()).any(|seen| seen.identity.instance_store);
        let found = match self.select(want) {
            Ok(found) if !was_blanked && found.len() < pin.disks.len() => return Err(late),
            Err(_) if !was_blanked => return Err(late),
            other => other?,
        };
        let accept = |(seen, selector): (&Seen, &Selector)| {
            let is_local = seen.identity.instance_store || want.fallback.as_ref() == Some(selector);
            if holds_pin(want, seen) || (was_blanked && is_local) {
                return Ok(pick(seen, None));
            }
            let held = pin.disks.iter().map(|pinned| pinned.uuid).collect();
            match is_slot(selector, seen) {
                true => Ok(pick(seen, Some(held))),
                false => Err(late.clone()),
            }
        };
        found.into_iter().map(accept).collect()
    }

    fn locate(&self, want: &Want, pinned: &PinnedDisk) -> Option<&'a Seen> {
        let mut found: Vec<&Seen> = (self.disks.iter())
            .filter(|seen| is_pinned(pinned, seen))
            .collect();
        if found.len() > 1 {
            let named: Vec<_> = (want.all_selectors().flat_map(|s| named(s, self.disks))).collect();
            found.retain(|seen| named.iter().any(|other| other.disk.name == seen.disk.name));
        }
        found.first().copied().filter(|_| found.len() == 1)
    }

    /// The disks that the selectors match, each with the one that matched it.
    fn select<'w>(&mut self, want: &'w Want) -> Result<Vec<(&'a Seen, &'w Selector)>, Miss> {
        let mut found = Vec::new();
        for selector in &want.selectors {
            let (disks, selector) = match (self.matching(want, selector), &want.fallback) {
                (Err(Miss::NoInstanceStore), Some(other)) => (self.matching(want, other)?, other),
                (disks, _) => (disks?, selector),
            };
            (self.reserved).extend(disks.iter().map(|seen| seen.disk.name.as_str()));
            found.extend(disks.into_iter().map(|seen| (seen, selector)));
        }
        Ok(found)
    }

    fn matching(&self, want: &Want, selector: &Selector) -> Result<Vec<&'a Seen>, Miss> {
        let unreserved = self.disks.iter().filter(|seen| {
            let is_free = !self.reserved.contains(seen.disk.name.as_str());
            seen.disk.is_plain() && !seen.system && (is_free || holds_pin(want, seen))
        });
        let (found, count) = match selector {
            Selector::Size(..) | Selector::InstanceStore(_) if !self.root_known => {
                let why = format!("the root disk cannot be told, so {selector} is not safe");
                return Err(Miss::Refused(why));
            }
            Selector::InstanceStore(layout) => {
                let mut found: Vec<_> = unreserved.filter(|s| s.identity.instance_store).collect();
                found.sort_by_key(|seen| &seen.disk.key);
                if *layout == InstanceStore::Single {
                    found.sort_by_key(|seen| is_anothers(seen));
                    found.truncate(1);
                }
                let found = Some(found).filter(|found| !found.is_empty());
                return found.ok_or(Miss::NoInstanceStore);
            }
            Selector::Size(size, count) => {
                let fits = |seen: &&Seen| seen.disk.size == size.0 && !seen.identity.instance_store;
                (narrow(unreserved.filter(fits).collect(), *count), *count)
            }
            Selector::Device(name) => {
                let mut found = named(selector, self.disks);
                if found.is_empty() {
                    let is_alias = |seen: &&Seen| declared_slot(seen) == slot(name.as_str());
                    let slotted = unreserved.filter(|seen| declared_slot(seen).is_some());
                    found = slotted.filter(is_alias).collect();
                }
                (found, 1)
            }
            _ => (named(selector, self.disks), 1),
        };
        if found.len() > count {
            let names: Vec<String> = found.iter().map(|seen| seen.disk.to_string()).collect();
            let why = format!("{selector} is ambiguous: it matches {}", names.join(", "));
            return Err(Miss::Refused(why));
        }
        let found = Some(found).filter(|found| found.len() == count);
        let disks = if count == 1 { "a disk" } else { "disks" };
        found.ok_or_else(|| Miss::Late(format!("{disks} with {selector}")))
    }
}

fn is_marked(seen: &Seen) -> bool {
    (seen.uuid).is_some_and(|uuid| mark::was_made_on(uuid, &seen.disk))
}

fn is_anothers(seen: &Seen) -> bool {
    seen.usage.is_some() && !is_marked(seen)
}

/// Among too many of one size, prefers those that nodeboot made, and then those not in use.
fn narrow(mut found: Vec<&Seen>, count: usize) -> Vec<&Seen> {
    let preferences: [fn(&Seen) -> bool; 2] = [is_marked, |seen| !is_anothers(seen)];
    for preferred in preferences {
        if found.iter().filter(|seen| preferred(seen)).count() >= count {
            found.retain(|seen| preferred(seen));
        }
    }
    found
}

fn is_pinned(pinned: &PinnedDisk, seen: &Seen) -> bool {
    pinned.key == seen.disk.key && (pinned.key.is_some() || seen.uuid == Some(pinned.uuid))
}

fn holds_pin(want: &Want, seen: &Seen) -> bool {
    (want.pin.iter().flat_map(|pin| &pin.disks)).any(|pinned| is_pinned(pinned, seen))
}

/// Whether the selector names a place that someone chose for the disk. The kernel deals its own
/// names out as disks answer, so a pod's volume can come up under any of them.
fn is_slot(selector: &Selector, seen: &Seen) -> bool {
    match selector {
        Selector::Device(name) => {
            let is_dealt = name.as_str().trim_start_matches("/dev/") == seen.disk.name;
            !is_dealt || seen.identity.declared_name.is_some() || seen.disk.name.starts_with("loop")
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

fn declared_slot(seen: &Seen) -> Option<&str> {
    slot(seen.identity.declared_name.as_deref()?)
}

/// The disks that a selector names outright.
fn named<'a>(selector: &Selector, disks: &'a [Seen]) -> Vec<&'a Seen> {
    let those = |test: &dyn Fn(&Seen) -> bool| -> Vec<&Seen> {
        disks.iter().filter(|seen| test(seen)).collect()
    };
    match selector {
        Selector::Device(name) => {
            let bare = name.as_str().trim_start_matches("/dev/");
            let declared = those(&|seen| seen.identity.declared_name.as_deref() == Some(bare));
            match declared.is_empty() {
                true => those(&|seen| seen.paths.iter().any(|path| path == name.as_str())),
                false => declared,
            }
        }
        Selector::VolumeId(id) => those(&|seen| has_volume_id(seen, id.as_str())),
        Selector::Serial(serial) => those(&|seen| has_serial(&seen.disk, serial.as_str())),
        Selector::Lun(lun) => those(&|seen| seen.identity.lun == Some(*lun)),
        Selector::Size(..) | Selector::InstanceStore(_) => Vec::new(),
    }
}

fn has_volume_id(seen: &Seen, id: &str) -> bool {
    let plain = |text: &str| text.replace('-', "").to_ascii_lowercase();
    // virtio has room for only 20 characters of a UUID.
    let cut = id.get(..20).filter(|_| Uuid::try_parse(id).is_ok());
    let mut own = seen.identity.volume_id.iter().chain(&seen.disk.serial);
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
