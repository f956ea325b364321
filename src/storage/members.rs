//! The disks of an array or a volume group, which are judged and claimed together.

use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use uuid::Uuid;

use super::decision::{FormatReason, Role, decide_together};
use super::filesystem;
use super::job::{history, pin};
use super::ledger::intent_key;
use super::probe::{Probe, ProbeResult};
use super::run::{Run, all_errors};
use super::select::Selection;
use crate::host::block::Disk;
use crate::host::lock::Lock;
use crate::spec::Span;

pub struct Members<'a> {
    pub run: &'a Run<'a>,
    /// Their entry in the ledger.
    pub title: String,
    pub role: Role,
    pub selections: &'a [Selection],
    pub wipe: bool,
}

pub struct GroupDecision {
    /// Why they are to be made anew, or `None` to reuse them.
    pub reason: Option<FormatReason>,
    pub results: Vec<ProbeResult>,
}

impl GroupDecision {
    pub fn uuids(&self) -> Vec<Uuid> {
        let superblocks = self.results.iter().flat_map(|found| &found.superblock);
        superblocks.map(|superblock| superblock.uuid).collect()
    }
}

impl Members<'_> {
    pub fn disks(&self) -> impl Iterator<Item = &Disk> {
        self.selections
            .iter()
            .map(|selection| &selection.candidate.disk)
    }

    pub fn names(&self) -> String {
        let names: Vec<String> = self.disks().map(ToString::to_string).collect();
        names.join(", ")
    }

    /// In ascending order of device number, as every program that takes several must.
    pub async fn lock(&self, wait: Span) -> Result<Vec<Lock>> {
        let mut disks: Vec<&Disk> = self.disks().collect();
        disks.sort_by_key(|disk| {
            let parts = disk.number.split(':').map(|part| part.parse::<u32>().ok());
            parts.collect::<Vec<_>>()
        });
        let mut wholes = std::collections::BTreeSet::new();
        let mut locks = Vec::new();
        for disk in disks.into_iter().filter(|disk| wholes.insert(disk.whole())) {
            locks.push(filesystem::lock(self.run.host, disk, wait).await?);
        }
        Ok(locks)
    }

    pub async fn decide(&self) -> Result<GroupDecision> {
        let (run, role) = (self.run, self.role);
        let wipe_due = self.wipe && !run.ledger.entry(&self.title).wiped;
        let peers: Vec<&Disk> = self.disks().collect();
        let examining = self.selections.iter().map(
            async |Selection {
                       candidate,
                       replaces,
                   }| {
                let ephemeral = candidate.identity.instance_store;
                let history = history(run, &candidate.disk, wipe_due, replaces.clone(), ephemeral);
                let (host, own_places) = (run.host, &[]);
                let probe = Probe {
                    host,
                    role,
                    own_places,
                };
                probe.examine(&candidate.disk, &history, &peers).await
            },
        );
        let results = all_errors(join_all(examining).await)?;
        let decisions: Vec<_> = (results.iter())
            .map(|found| (found.device.to_string(), found.decision.clone()))
            .collect();
        let reason = decide_together(&decisions).map_err(|why| anyhow!(why))?;
        Ok(GroupDecision { reason, results })
    }

    /// Makes them blank, and records which UUID each is about to be given.
    pub async fn begin(&self, decided: &GroupDecision, uuids: &[Uuid]) -> Result<()> {
        for found in decided.results.iter().filter(|f| f.needs_erasing()) {
            filesystem::erase(self.run, &found.device).await?;
        }
        for (disk, uuid) in self.disks().zip(uuids) {
            self.run.ledger.open_intent(&intent_key(disk), *uuid);
        }
        self.run.ledger.commit().await
    }

    /// Pins them. From here on they may hold data.
    pub async fn finish(&self, uuids: &[Uuid]) -> Result<()> {
        let ledger = &self.run.ledger;
        (self.disks()).for_each(|disk| ledger.close_intent(&intent_key(disk)));
        pin(
            self.run,
            &self.title,
            self.selections,
            uuids.iter().copied(),
        );
        ledger.edit(&self.title, |entry| entry.wiped |= self.wipe);
        ledger.commit().await
    }
}
