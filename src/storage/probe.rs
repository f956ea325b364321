//! Gathers the evidence on one disk. Nothing here writes to it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join;

use super::decision::{Decision, Evidence, History, Role, Use, decide};
use super::owned_uuid;
use super::signatures::{self, Batches, Kinds};
use crate::host::block::mounts::Mounts;
use crate::host::block::sample::Sample;
use crate::host::block::sampling::{self, Sampling};
use crate::host::block::{Disk, access, superblock::Superblock};
use crate::host::process::Program;
use crate::host::{Host, retry};
use crate::spec::volume::Filesystem;

/// udev's helpers, and a mount that is being taken down, hold a disk for a moment.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Probe<'a> {
    pub host: &'a Host,
    pub batches: &'a Batches,
    pub role: Role,
    /// A filesystem mounted on one of these is serving.
    pub own_places: &'a [PathBuf],
}

pub struct ProbeResult {
    /// The disk, or the partition of it that is to be reused.
    pub device: Disk,
    /// Never [`Decision::TryPartition`].
    pub decision: Decision,
    pub superblock: Option<Superblock>,
    pub serving: bool,
    /// It is blank, and reads as noise.
    pub is_noise: bool,
    /// It is neither in use nor unreadable, so a wipe would cure any refusal.
    pub can_be_wiped: bool,
}

impl ProbeResult {
    /// Whether it is refused for what it holds.
    pub fn needs_wipe(&self) -> bool {
        self.can_be_wiped && matches!(self.decision, Decision::Refuse(_))
    }
}

impl Probe<'_> {
    /// Judges a disk that is to be wiped, whatever is known of it.
    pub async fn examine_for_wipe(&self, disk: &Disk) -> Result<ProbeResult> {
        let history = History {
            wipe_due: true,
            ..History::default()
        };
        self.examine(disk, &history, &[]).await
    }

    /// `peers` are the disks whose mark would show that this one's wipe has been done.
    pub async fn examine(
        &self,
        disk: &Disk,
        history: &History,
        peers: &[&Disk],
    ) -> Result<ProbeResult> {
        let mounts = Mounts::read(self.host)?;
        let serving = (disk.with_partitions()).find(|part| self.is_serving(&mounts, part));
        let device = serving.unwrap_or(disk);
        let found = self.decide(&mounts, device, history, peers).await;
        let (Decision::TryPartition, [partition]) = (&found.decision, &*disk.partitions) else {
            return Ok(found);
        };
        let history = History {
            replaces: history.replaces.clone(),
            ..History::default()
        };
        let inner = self.decide(&mounts, partition, &history, peers).await;
        let why = match &inner.decision {
            Decision::Reuse => return Ok(inner),
            Decision::Refuse(why) => why,
            Decision::Format(_) | Decision::TryPartition => "holds no filesystem",
        };
        let decision = Decision::Refuse(format!("holds a partition table, and {partition} {why}"));
        Ok(ProbeResult { decision, ..found })
    }

    fn is_serving(&self, mounts: &Mounts, disk: &Disk) -> bool {
        match self.role {
            Role::Filesystem(Filesystem::Swap) => {
                disk.partitions.is_empty() && mounts.is_swap(disk)
            }
            Role::Filesystem(_) => (mounts.of(disk)).any(|m| self.own_places.contains(&m.target)),
            Role::ArrayMember | Role::GroupMember => {
                disk.parent.is_none() && !disk.holders().is_empty()
            }
        }
    }

    async fn decide(
        &self,
        mounts: &Mounts,
        disk: &Disk,
        history: &History,
        peers: &[&Disk],
    ) -> ProbeResult {
        let evidence = self.gather(mounts, disk).await;
        let superblock = evidence.superblock().cloned();
        let mut uuids = superblock
            .iter()
            .map(|found| found.uuid)
            .chain(history.held);
        let was_wiped =
            uuids.any(|uuid| (peers.iter()).any(|peer| owned_uuid::records_wipe_of(uuid, peer)));
        let sample = evidence.sample.as_ref();
        let history = History {
            wipe_due: history.wipe_due && !was_wiped,
            ..history.clone()
        };
        ProbeResult {
            device: disk.clone(),
            decision: decide(self.role, &evidence, &history),
            superblock,
            serving: evidence.usage == Use::Serving,
            is_noise: sample.is_ok_and(|it| it.is_blank() && it.sectors.noise > 0),
            can_be_wiped: evidence.signatures.is_ok(),
        }
    }

    async fn gather(&self, mounts: &Mounts, disk: &Disk) -> Evidence {
        let words = |error: anyhow::Error| format!("{error:#}");
        let expected = self.batches.expect_disk();
        let mut evidence = Evidence {
            usage: self.usage(mounts, disk).await,
            sample: Err("not tried".to_owned()),
            signatures: Err("not tried".to_owned()),
            recognised: None,
            partitions: disk.partitions.len(),
        };
        match evidence.usage {
            Use::Unavailable(_) => return evidence,
            Use::Serving => {
                let read = access::superblock(self.host, disk).await.map_err(words);
                evidence.sample = read.map(|superblock| Sample {
                    superblock,
                    ..Sample::default()
                });
                return evidence;
            }
            Use::Free => {}
        }
        match self.read(disk, expected).await {
            Ok((sample, signatures)) => {
                (evidence.sample, evidence.signatures) = (Ok(sample), signatures.map_err(words));
            }
            Err(error) => evidence.sample = Err(words(error)),
        }
        if evidence.superblock().is_some() {
            match self.recognise(disk).await {
                Ok(kind) => evidence.recognised = kind,
                Err(error) => evidence.signatures = Err(words(error)),
            }
        }
        evidence
    }

    /// The sample, and the signatures, which are listed while most of it is read.
    async fn read(&self, disk: &Disk, expected: impl Sized) -> Result<(Sample, Result<Kinds>)> {
        let begun = Sampling::begin(self.host, disk).await?;
        drop(expected);
        let may_be_blank = begun.is_blank_so_far();
        let listing = async {
            Ok(if may_be_blank {
                self.batches.of(self.host, disk).await
            } else {
                signatures::of(self.host, disk).await
            })
        };
        try_join(begun.finish(self.host, disk), listing).await
    }

    async fn usage(&self, mounts: &Mounts, disk: &Disk) -> Use {
        if self.is_serving(mounts, disk) {
            return Use::Serving;
        }
        let read_only = disk.read_only.then(|| "is read-only".to_owned());
        if let Some(why) = mounts.use_of(disk).or(read_only) {
            return Use::Unavailable(why);
        }
        let is_free = async || Ok((!access::is_claimed(self.host, disk).await?).then_some(()));
        let busy = "is busy: another program has it, or it is mounted in another namespace";
        match retry::poll(Duration::from_millis(20), BUSY_TIMEOUT, is_free).await {
            Ok(Some(())) => Use::Free,
            Ok(None) => Use::Unavailable(busy.to_owned()),
            Err(error) => Use::Unavailable(format!("cannot be read: {error:#}")),
        }
    }

    async fn recognise(&self, disk: &Disk) -> Result<Option<String>> {
        let probe = Program::new("blkid").args(["-p", "-o", "value", "-s", "TYPE"]);
        let output = self.host.output(probe.arg(&disk.node)).await?;
        let kind = output.stdout.trim().to_owned();
        Ok(output.status.success().then_some(kind))
    }
}

/// Whether nobody has put anything on a logical volume or an array since it was made.
pub async fn is_unused(host: &Host, device: &Disk) -> Result<bool> {
    let sample = sampling::sample(host, device).await?;
    let is_signed = sample.superblock.is_some() || !signatures::of(host, device).await?.is_empty();
    Ok(!is_signed && !sample.has_header)
}
