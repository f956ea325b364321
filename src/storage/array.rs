//! Instance store as one md array, known by its members' superblocks and never by a name.

use std::collections::BTreeSet;

use anyhow::{Context, Error, Result, bail, ensure};
use uuid::Uuid;

use super::decision::Role;
use super::ledger::intent_key;
use super::members::Members;
use super::run::Run;
use super::select::Selection;
use super::{erase, owned_uuid, probe};
use crate::host::block::Disk;
use crate::host::block::access::uuid_on;
use crate::host::process::Program;
use crate::spec::volume::{InstanceStore, LvmName, Volume};

/// The RAID level that a volume needs on these disks, if any.
pub fn level(volume: &Volume, selections: &[Selection]) -> Result<Option<&'static str>> {
    let is_local = selections
        .iter()
        .all(|selection| selection.candidate.identity.instance_store);
    match (volume.instance_store, selections) {
        (Some(InstanceStore::Raid10), [only]) if is_local => {
            bail!(
                "raid10 needs two disks or more, and there is only {}",
                only.candidate.disk
            )
        }
        (Some(InstanceStore::Raid10), [_, _, ..]) => Ok(Some("raid10")),
        (Some(InstanceStore::Raid0), [_, _, ..]) => Ok(Some("raid0")),
        _ => Ok(None),
    }
}

pub fn members<'a>(run: &'a Run<'a>, volume: &Volume, selections: &'a [Selection]) -> Members<'a> {
    Members {
        run,
        title: volume.title(),
        role: Role::ArrayMember,
        selections,
        wipe: volume.wipe,
    }
}

/// The running array that holds every member.
pub fn running(members: &Members) -> Option<Disk> {
    let mut holders = members.disks().map(Disk::holders);
    let first = holders.next()?;
    let name = first
        .first()
        .filter(|_| holders.all(|other| other == first))?;
    Disk::named(members.run.host, name).filter(|array| array.size > 0)
}

/// Makes, assembles or finds the array, and says which.
pub async fn provide(
    run: &Run<'_>,
    volume: &Volume,
    level: &str,
    selections: &[Selection],
) -> Result<(Disk, String)> {
    let members = members(run, volume, selections);
    let locks = members.lock(volume.wait).await?;
    let name = name(volume);
    let nodes = || members.disks().map(|disk| &disk.node);
    let mdadm = |mode| Program::new("mdadm").args([mode, &*format!("/dev/md/{name}")]);
    let started = || running(&members).context("mdadm left no array that holds all its disks");

    let was_running = running(&members).is_some();
    stop_half_made(&members).await?;
    // Only a running array shows whether anyone has used it since its making was cut short.
    if !was_running && are_all_unfinished(&members).await {
        let assembled = run.tool(mdadm("--assemble").args(nodes())).await;
        let may_lose = members.wipe || members.disks().all(|disk| run.may_wipe(disk));
        if running(&members).is_none() && !may_lose {
            assembled.and_then(|_| started()).with_context(|| {
                let names = members.names();
                format!("{names} hold an unfinished array, which may have been used since")
            })?;
        }
        stop_half_made(&members).await?;
    }
    let decided = members.decide(&[]).await?;

    let (uuids, verb) = if decided.reason.is_some() {
        let first = members.disks().next().context("it has no disks")?;
        let uuid = owned_uuid::new(first, volume.wipe);
        let uuids = vec![uuid; selections.len()];
        // 256 KiB is the largest stripe that the xfs log can align to.
        let create = mdadm("--create")
            .args(["--run", "--metadata=1.2", "--homehost=any", "--chunk=256"])
            .args([format!("--name={name}"), format!("--uuid={uuid}")])
            .args([
                format!("--level={level}"),
                format!("--raid-devices={}", selections.len()),
            ])
            // Mirrors need not agree about blocks that have never been written.
            .args((level == "raid10").then_some("--assume-clean"));
        let create = async { run.tool(create.args(nodes())).await.map(drop) };
        members.make(&decided, &uuids, Box::pin(create)).await?;
        // Its first block lies further into the disks than the proof of blankness reached.
        erase::all(run, &started()?).await?;
        for lock in locks {
            lock.release_changed(run.host).await;
        }
        (uuids, "made")
    } else {
        let uuids = decided.uuids();
        let is_one = uuids.iter().collect::<BTreeSet<&Uuid>>().len() == 1;
        ensure!(is_one, "{} belong to different arrays", members.names());
        if running(&members).is_none() {
            run.tool(mdadm("--assemble").args(nodes())).await?;
        }
        (uuids, "found")
    };
    let array = started()?;
    let found = array.attribute("md/level").unwrap_or_default();
    ensure!(found == level, "{array} is {found}, not {level}");
    members.finish(&uuids).await?;
    Ok((array, format!("{verb} {level} of {}", members.names())))
}

/// mdadm takes only POSIX's portable characters since its version 4.3.
fn name(volume: &Volume) -> String {
    let given = volume
        .name
        .as_ref()
        .map(|name| name.as_str().replace('+', "_"));
    let valid = given.filter(|name| name.parse::<LvmName>().is_ok());
    format!("{:.24}", valid.as_deref().unwrap_or("nodeboot"))
}

/// Whether the disk's superblock is that of an array that nodeboot began and did not finish.
fn is_unfinished(run: &Run<'_>, disk: &Disk, superblock: Uuid) -> bool {
    run.ledger.intent(&intent_key(disk)) == Some(superblock)
}

async fn are_all_unfinished(members: &Members<'_>) -> bool {
    let run = members.run;
    for disk in members.disks() {
        if !(uuid_on(run.host, disk).await).is_some_and(|uuid| is_unfinished(run, disk, uuid)) {
            return false;
        }
    }
    true
}

/// Stops an array of nodeboot's that udev has only begun to assemble, or whose making was cut
/// short and that nobody has used since.
async fn stop_half_made(members: &Members<'_>) -> Result<()> {
    let run = members.run;
    for disk in members.disks() {
        for holder in disk.holders().iter().filter(|name| name.starts_with("md")) {
            let (Some(array), Some(uuid)) =
                (Disk::named(run.host, holder), uuid_on(run.host, disk).await)
            else {
                continue;
            };
            let is_unfinished = is_unfinished(run, disk, uuid);
            let is_idle = array.attribute("md/array_state").as_deref() == Some("inactive");
            let is_draft =
                async || Ok::<_, Error>(members.wipe || probe::is_unused(run.host, &array).await?);
            if owned_uuid::is_ours(uuid) && (is_idle || (is_unfinished && is_draft().await?)) {
                stop(run, &array).await?;
            }
        }
    }
    Ok(())
}

pub async fn stop(run: &Run<'_>, array: &Disk) -> Result<()> {
    let stop = Program::new("mdadm").arg("--stop").arg(&array.node);
    run.tool(stop).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arrays_name_has_only_characters_that_every_mdadm_takes() {
        for (given, expected) in [("a+b.c-d", "a_b.c-d"), ("a b", "nodeboot")] {
            let volume = Volume {
                name: Some(given.parse().unwrap()),
                ..Volume::default()
            };
            assert_eq!(name(&volume), expected);
        }
    }
}
