//! The disks of an array or a volume group, which are judged and claimed together.

use anyhow::{Result, bail};
use futures_util::future::{LocalBoxFuture, join_all};
use uuid::Uuid;

use super::decision::{FormatReason, Intent, Role, decide_together};
use super::job::{history, pin};
use super::ledger::intent_key;
use super::probe::{Probe, ProbeResult};
use super::run::{Run, all_errors};
use super::select::{Candidate, Selection};
use super::{erase, filesystem};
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

    /// `in_use` are the UUIDs that have had something built on them, whatever their intents say.
    pub async fn decide(&self, in_use: &[Uuid]) -> Result<GroupDecision> {
        let run = self.run;
        let wipe_due = self.wipe && !run.ledger.entry(&self.title).wiped;
        let peers: Vec<&Disk> = self.disks().collect();
        let probe = Probe {
            host: run.host,
            batches: &run.batches,
            role: self.role,
            own_places: &[],
        };
        let examining = self.selections.iter().map(async |selection| {
            let Candidate { disk, identity, .. } = &selection.candidate;
            let replaces = selection.replaces.clone();
            let mut history = history(run, disk, wipe_due, replaces, identity.instance_store).await;
            let is_finished =
                |it: &mut Intent| matches!(it, Intent::Make { uuid, .. } if in_use.contains(uuid));
            history.intent.take_if(is_finished);
            probe.examine(disk, &history, &peers).await
        });
        let mut results = all_errors(join_all(examining).await)?;
        if together(&results).is_err() && self.disks().all(|disk| run.may_wipe(disk)) {
            let examining = self.disks().map(|disk| probe.examine_for_wipe(disk));
            results = all_errors(join_all(examining).await)?;
        }
        match together(&results) {
            Ok(reason) => Ok(GroupDecision { reason, results }),
            Err(why) => bail!("{why}{}", erase::advice(&results)),
        }
    }

    pub fn have_intents(&self) -> bool {
        (self.disks()).any(|disk| self.run.ledger.intent(&intent_key(disk)).is_some())
    }

    /// Makes them blank, records which UUID each is about to be given, and has `make` do so.
    pub async fn make(
        &self,
        decided: &GroupDecision,
        uuids: &[Uuid],
        make: LocalBoxFuture<'_, Result<()>>,
    ) -> Result<()> {
        for (found, uuid) in decided.results.iter().zip(uuids) {
            erase::begin(self.run, found, *uuid).await?;
        }
        self.run.ledger.commit().await?;
        let outcome = make.await;
        for disk in self.disks().filter(|_| outcome.is_err()) {
            erase::abandon(self.run, disk).await;
        }
        outcome
    }

    /// Pins them. From here on they may hold data.
    pub async fn finish(&self, uuids: &[Uuid]) -> Result<()> {
        let ledger = &self.run.ledger;
        for (Selection { candidate, .. }, uuid) in self.selections.iter().zip(uuids) {
            ledger.finish(&candidate.disk, *uuid, candidate.identity.instance_store);
        }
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

fn together(results: &[ProbeResult]) -> Result<Option<FormatReason>, String> {
    let named = results
        .iter()
        .map(|it| (it.device.to_string(), it.decision.clone()));
    decide_together(&Vec::from_iter(named))
}
