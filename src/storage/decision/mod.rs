//! The one decision: from what was observed of a disk to format, reuse or refuse.

use std::collections::BTreeSet;
use std::fmt;

use uuid::Uuid;

use super::owned_uuid;
use crate::host::block::sample::Sample;
use crate::host::block::superblock::{ARRAY_MEMBER, GROUP_MEMBER, Superblock};
use crate::spec::volume::Filesystem;

const PARTITION_TABLES: [&str; 3] = ["gpt", "PMBR", "dos"];
/// The most that a sample shows of a root directory and a journal's header.
const FIRST_SECTORS: usize = 16;

/// What a disk is wanted as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Filesystem(Filesystem),
    ArrayMember,
    GroupMember,
}

impl Role {
    fn signature(self) -> &'static str {
        match self {
            Self::Filesystem(filesystem) => filesystem.word(),
            Self::ArrayMember => ARRAY_MEMBER,
            Self::GroupMember => GROUP_MEMBER,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Use {
    Free,
    /// In use in the way that its role calls for: mounted where it belongs, say.
    Serving,
    /// Anything else, as the end of a sentence about the disk.
    Unavailable(String),
}

/// What was observed. An `Err` is a look that failed, or was not taken.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub usage: Use,
    /// nodeboot's own read.
    pub sample: Result<Sample, String>,
    /// Every magic number that wipefs sees, damaged or not.
    pub signatures: Result<BTreeSet<String>, String>,
    /// The one type that blkid vouches for.
    pub recognised: Option<String>,
    /// As the kernel counts them.
    pub partitions: usize,
}

impl Evidence {
    pub fn superblock(&self) -> Option<&Superblock> {
        self.sample.as_ref().ok()?.superblock.as_ref()
    }
}

/// What is known of a disk from elsewhere than the disk.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub intent: Option<Intent>,
    /// The UUID of what nodeboot last saw on it, unless a stop may blank it.
    pub held: Option<Uuid>,
    /// A wipe was asked for, and has not been done.
    pub wipe_due: bool,
    /// The disk stands where a pinned one stood, which held one of these.
    pub replaces: Option<Vec<Uuid>>,
    pub factory_fresh: bool,
}

/// What nodeboot began to do to a disk, and did not see finished.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    /// To erase a temporary disk that was as the cloud delivered it.
    Erase,
    /// To write this UUID to a blank disk.
    Make { uuid: Uuid, on_noise: bool },
}

impl Intent {
    /// Whether the attempt could have left this on a disk that has no signature.
    fn explains(self, sample: &Sample) -> bool {
        let Self::Make { uuid, on_noise } = self else {
            return true;
        };
        let (sectors, backups) = (&sample.sectors, &sample.inner_superblocks);
        // mkfs writes little else before the tables at the start, and its backups after them.
        let is_in_order =
            sample.starts_with_tables || (backups.is_empty() && sectors.sparse <= FIRST_SECTORS);
        !sample.has_header
            && is_in_order
            && sectors.dense == 0
            && (on_noise || sectors.noise == 0)
            && backups.iter().all(|backup| backup.uuid == uuid)
    }
}

/// Why a disk may be formatted. There are no other reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormatReason {
    Blank,
    Interrupted,
    Wipe,
    Factory,
}

impl fmt::Display for FormatReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Blank => "proven blank",
            Self::Interrupted => "nodeboot's own formatting was interrupted",
            Self::Wipe => "a wipe was asked for",
            Self::Factory => "as the cloud delivered it",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Format(FormatReason),
    Reuse,
    /// Reuse its only partition if that can be reused, and otherwise refuse.
    TryPartition,
    /// The end of a sentence about the disk.
    Refuse(String),
}

pub fn decide(role: Role, evidence: &Evidence, history: &History) -> Decision {
    decide_or_refuse(role, evidence, history).unwrap_or_else(Decision::Refuse)
}

fn decide_or_refuse(
    role: Role,
    evidence: &Evidence,
    history: &History,
) -> Result<Decision, String> {
    if let Use::Unavailable(why) = &evidence.usage {
        return Err(why.clone());
    }
    let unreadable = |cause: &String| format!("cannot be read: {cause}");
    let sample = evidence.sample.as_ref().map_err(unreadable)?;
    let superblock = sample.superblock.as_ref();
    if evidence.usage == Use::Serving {
        if history.wipe_due {
            return Err("is in use, so it cannot be wiped as asked".to_owned());
        }
        let found = superblock.ok_or("is in use, and holds something else")?;
        return reusable(role, found.kind, superblock).map(|()| Decision::Reuse);
    }

    let unprobed = |cause: &String| format!("cannot be probed: {cause}");
    let signatures = evidence.signatures.as_ref().map_err(unprobed)?;
    let is_whole = evidence.partitions == 0;
    let is_unsigned = signatures.is_empty() && superblock.is_none() && is_whole;
    let is_forgotten = history.held.is_none() || history.intent.is_some();
    if is_unsigned && sample.is_blank() && is_forgotten {
        return Ok(Decision::Format(FormatReason::Blank));
    }
    // mkfs.ext4 writes its superblock last; the others write theirs early.
    if is_unsigned && history.intent.is_some_and(|intent| intent.explains(sample)) {
        return Ok(Decision::Format(FormatReason::Interrupted));
    }
    let own_attempt = superblock.filter(|found| {
        let is_alone = is_whole && signatures.iter().all(|kind| kind == found.kind);
        is_alone && matches!(history.intent, Some(Intent::Make { uuid, .. }) if uuid == found.uuid)
    });
    // A finished filesystem may have been filled since, even without being mounted.
    let is_member = |found: &Superblock| [ARRAY_MEMBER, GROUP_MEMBER].contains(&found.kind);
    if own_attempt.is_some_and(|found| !found.used && (!found.sound || is_member(found))) {
        return Ok(Decision::Format(FormatReason::Interrupted));
    }

    let is_table = |kind: &String| PARTITION_TABLES.contains(&kind.as_str());
    let is_partitioned = !signatures.is_empty() && signatures.iter().all(is_table);
    let is_mountable = matches!(role, Role::Filesystem(kind) if kind.is_mountable());
    let has_one_partition = is_partitioned && evidence.partitions == 1 && is_mountable;
    if let Some(pinned) = &history.replaces {
        let is_copy = superblock.is_some_and(|found| pinned.contains(&found.uuid));
        if !is_copy && !has_one_partition && own_attempt.is_none() {
            let advice = "to use it, select it by volume-id or serial";
            return Err(format!(
                "is not the disk that this volume is pinned to, and is not blank; {advice}"
            ));
        }
    } else if history.wipe_due {
        return Ok(Decision::Format(FormatReason::Wipe));
    } else if history.factory_fresh {
        return Ok(Decision::Format(FormatReason::Factory));
    }

    let kinds: Vec<&str> = signatures.iter().map(String::as_str).collect();
    match kinds.as_slice() {
        _ if has_one_partition => Ok(Decision::TryPartition),
        _ if is_partitioned => Err(format!("holds a partition table ({})", kinds.join(", "))),
        [_, _, ..] => Err(format!("holds colliding signatures: {}", kinds.join(", "))),
        _ if !is_whole => Err("has partitions".to_owned()),
        [] => Err(
            match (superblock, sample.inner_superblocks.first(), history.held) {
                (Some(found), ..) => format!("holds a damaged {} superblock", found.kind),
                (_, Some(inner), _) => format!(
                    "holds data with no signature, and further in a superblock of {}, so it is a \
                 damaged filesystem",
                    inner.kind
                ),
                (.., Some(uuid)) => {
                    format!("has lost its signature, but is known to have held {uuid}")
                }
                _ => "holds data with no signature, perhaps a damaged filesystem".to_owned(),
            },
        ),
        [kind] => {
            reusable(role, kind, superblock)?;
            let is_sound = superblock.is_some_and(|found| found.sound && found.kind == *kind);
            if is_sound && evidence.recognised.as_deref() == Some(kind) {
                return Ok(Decision::Reuse);
            }
            Err(format!("holds a damaged or unfinished {kind} superblock"))
        }
    }
}

fn reusable(role: Role, kind: &str, superblock: Option<&Superblock>) -> Result<(), String> {
    if kind != role.signature() {
        return Err(format!("holds {kind}, not {}", role.signature()));
    }
    let is_marked = superblock.is_some_and(|found| owned_uuid::is_ours(found.uuid));
    if !is_marked && !matches!(role, Role::Filesystem(_)) {
        return Err(format!("is a {kind} that nodeboot did not make"));
    }
    Ok(())
}

/// For the disks of an array or group: the reason for making it anew, or `None` to reuse it.
pub fn decide_together(members: &[(String, Decision)]) -> Result<Option<FormatReason>, String> {
    let (mut empty, mut kept, mut reason) = (Vec::new(), Vec::new(), None);
    for (disk, decision) in members {
        match decision {
            Decision::Refuse(why) => return Err(format!("{disk} {why}")),
            Decision::TryPartition => return Err(format!("{disk} holds a partition table")),
            Decision::Reuse => kept.push(disk.as_str()),
            Decision::Format(own) => {
                empty.push(disk.as_str());
                reason = reason
                    .filter(|_| *own == FormatReason::Blank)
                    .or(Some(*own));
            }
        }
    }
    if empty.is_empty() || kept.is_empty() {
        return Ok(reason);
    }
    let (kept, empty) = (kept.join(", "), empty.join(", "));
    Err(format!(
        "only some of its disks hold its data: {kept}, but not {empty}"
    ))
}

#[cfg(test)]
mod tests;
