//! LVM: a volume group over chosen disks, and the logical volumes in it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use uuid::Uuid;

use super::decision::{Intent, Role};
use super::inventory::group_title;
use super::members::{GroupDecision, Members};
use super::order::GroupOutcome;
use super::run::Run;
use super::select::Selection;
use super::{erase, owned_uuid, probe};
use crate::host::block::access::uuid_on;
use crate::host::block::{self, Disk};
use crate::host::process::Program;
use crate::host::{Host, progress};
use crate::spec::volume::{IfForeign, LvmName, Volume, VolumeGroup};

/// A physical volume of a group, as LVM reports it.
pub struct Physical {
    node: PathBuf,
    /// Nil unless it is hexadecimal, as nodeboot's are.
    uuid: Uuid,
}

fn lvm(command: &str) -> Program {
    Program::new("lvm").arg(command)
}

/// The disks of the group that has this name now.
pub async fn physicals(host: &Host, name: &LvmName) -> Result<Vec<Physical>> {
    report(host, Some(name), &[]).await
}

/// The physical volumes that `options` pick, of one group or of any.
async fn report(host: &Host, name: Option<&LvmName>, options: &[String]) -> Result<Vec<Physical>> {
    let pvs = lvm("pvs").args([
        "--readonly",
        "--noheadings",
        "-o",
        "vg_name,pv_uuid,pv_name",
    ]);
    let report = host.run(pvs.args(options)).await?;
    let rows = report.lines().filter_map(|row| {
        let (group, rest) = row.trim().split_once(' ')?;
        let (id, node) = rest.trim().split_once(' ')?;
        name.is_none_or(|name| group == name.as_str())
            .then(|| Physical {
                node: node.trim().into(),
                uuid: Uuid::try_parse(&id.replace('-', "")).unwrap_or_default(),
            })
    });
    Ok(rows.collect())
}

/// Judges the group's disks, and gives those that LVM's devices file keeps it from seeing.
pub async fn decide(
    members: &Members<'_>,
    name: &LvmName,
    mut existing: Vec<Physical>,
) -> Result<(GroupDecision, Vec<PathBuf>)> {
    let host = members.run.host;
    let mut hidden = Vec::new();
    for disk in members.disks() {
        let marked = uuid_on(host, disk)
            .await
            .filter(|uuid| owned_uuid::is_ours(*uuid));
        if marked.is_some_and(|uuid| existing.iter().all(|one| one.uuid != uuid)) {
            hidden.push(disk.node.clone());
        }
    }
    // It fails where there is no such file. Adding to none would hide every other disk.
    if !hidden.is_empty() && !host.output(lvm("lvmdevices")).await?.status.success() {
        hidden.clear();
    }
    let nodes = Vec::from_iter(members.disks().map(|disk| disk.node.to_string_lossy()));
    let devices = (!hidden.is_empty()).then(|| format!("--devices={}", nodes.join(",")));
    if devices.is_some() {
        existing.extend(report(host, Some(name), devices.as_slice()).await?);
    }
    // nodeboot makes no logical volume until it has closed its intents.
    let mut in_use = Vec::new();
    if members.have_intents() {
        let options = Vec::from_iter(
            devices
                .into_iter()
                .chain(["--select=lv_count>0".to_owned()]),
        );
        in_use.extend(
            report(host, None, &options)
                .await?
                .iter()
                .map(|one| one.uuid),
        );
    }
    let decided = members.decide(&in_use).await?;
    check_membership(members, &decided, &existing)?;
    Ok((decided, hidden))
}

/// Whether the group is someone else's and is to be left. An error if it is to be refused.
pub fn is_left_alone(group: &VolumeGroup, physicals: &[Physical]) -> Result<bool> {
    let is_ours = physicals.iter().any(|one| owned_uuid::is_ours(one.uuid));
    match (physicals.first().filter(|_| !is_ours), group.if_foreign) {
        (None, _) => Ok(false),
        (Some(_), IfForeign::Leave) => Ok(true),
        // Whether its disks may be wiped is decided from them.
        (Some(_), IfForeign::Refuse) if group.wipe => Ok(false),
        (Some(first), IfForeign::Refuse) => bail!(
            "{} holds an LVM group of this name that nodeboot did not make",
            first.node.display()
        ),
    }
}

pub fn members<'a>(
    run: &'a Run<'a>,
    group: &VolumeGroup,
    selections: &'a [Selection],
) -> Members<'a> {
    Members {
        run,
        title: group_title(group),
        role: Role::GroupMember,
        selections,
        wipe: group.wipe,
    }
}

pub async fn bring_up(run: &Run<'_>, group: &VolumeGroup) -> Result<GroupOutcome> {
    let (name, title) = (group.name.as_str(), group_title(group));
    if is_left_alone(group, &physicals(run.host, &group.name).await?)? {
        progress::skipped("someone else made it, so it is left alone");
        return Ok(GroupOutcome::Foreign);
    }
    let Some(selections) = (run.inventory.obtain(&title, group.wait, group.optional)).await? else {
        return Ok(GroupOutcome::Absent);
    };
    let members = members(run, group, &selections);
    let locks = members.lock(group.wait).await?;
    // Its disks may have come since the first look.
    let existing = physicals(run.host, &group.name).await?;
    if is_left_alone(group, &existing)? {
        progress::skipped("someone else made it, so it is left alone");
        return Ok(GroupOutcome::Foreign);
    }
    let (decided, hidden) = decide(&members, &group.name, existing).await?;

    let verb = if decided.reason.is_some() {
        let uuids: Vec<Uuid> = members
            .disks()
            .map(|d| owned_uuid::new(d, group.wipe))
            .collect();
        let make = async {
            for (disk, uuid) in members.disks().zip(&uuids) {
                let id = uuid.simple().to_string();
                let pvcreate = lvm("pvcreate").args(["--norestorefile", "--uuid", &id]);
                run.tool(pvcreate.arg(&disk.node)).await?;
            }
            let nodes = members.disks().map(|disk| &disk.node);
            run.tool(lvm("vgcreate").arg(name).args(nodes))
                .await
                .map(drop)
        };
        members.make(&decided, &uuids, Box::pin(make)).await?;
        members.finish(&uuids).await?;
        for lock in locks {
            lock.release_changed(run.host).await;
        }
        "made"
    } else {
        for node in hidden {
            run.tool(lvm("lvmdevices").args(["--yes", "--adddev"]).arg(node))
                .await?;
        }
        members.finish(&decided.uuids()).await?;
        drop(locks);
        "found"
    };
    divide(run, group, selections.len()).await?;
    progress::note(format!("{verb} on {}", members.names()));
    let ephemeral = selections
        .iter()
        .any(|selection| selection.candidate.identity.instance_store);
    Ok(GroupOutcome::Ready { ephemeral })
}

/// LVM goes by the group's name, so that name must lead to the chosen disks and no others.
fn check_membership(members: &Members, found: &GroupDecision, group: &[Physical]) -> Result<()> {
    if found.reason.is_some() {
        let is_chosen = |one: &&Physical| {
            let node = one.node.canonicalize().ok();
            members
                .disks()
                .any(|disk| disk.node.canonicalize().ok() == node)
        };
        if let Some(other) = group.iter().find(|one| !is_chosen(one)) {
            bail!("a group of this name exists on {}", other.node.display());
        }
        return Ok(());
    }
    for (disk, uuid) in members.disks().zip(found.uuids()) {
        let is_in_group = group.iter().any(|one| one.uuid == uuid);
        ensure!(is_in_group, "{disk} is an LVM disk, but not of this group");
    }
    Ok(())
}

/// Makes the logical volumes that are missing, and activates the rest.
async fn divide(run: &Run<'_>, group: &VolumeGroup, disks: usize) -> Result<()> {
    let name = group.name.as_str();
    let in_group = |volume: &&Volume| volume.group.as_ref() == Some(&group.name);
    let mut volumes: Vec<&Volume> = run.spec.volumes.iter().filter(in_group).collect();
    volumes.sort_by_key(|volume| volume.percent.is_none());
    let listing = lvm("lvs").args(["--readonly", "--noheadings", "-o", "lv_name", name]);
    let listing = run.host.run(listing).await?;
    for volume in volumes {
        let own_name = logical_name(volume);
        let key = format!("logical volume {name}/{own_name}");
        let is_new = !listing.split_whitespace().any(|listed| listed == own_name);
        if is_new {
            run.ledger.open_intent(&key, Intent::Erase);
            run.ledger.commit().await?;
            if let Err(error) = run.tool(lvcreate(volume, name, disks)).await {
                // Otherwise one that is then made by hand would be taken for nodeboot's draft.
                run.ledger.close_intent(&key);
                return Err(error);
            }
        } else if device_of(run.host, volume)?.is_none() {
            let activate = lvm("lvchange").args(["--activate", "y", &format!("{name}/{own_name}")]);
            run.tool(activate).await?;
        }
        // Its extents may hold anything, since no proof of blankness reached them.
        if run.ledger.intent(&key).is_some() && !volume.thin_pool {
            let device =
                device_of(run.host, volume)?.with_context(|| format!("{key} is not active"))?;
            if is_new || probe::is_unused(run.host, &device).await? {
                erase::all(run, &device).await?;
            }
        }
        run.ledger.close_intent(&key);
        run.ledger.commit().await?;
    }
    Ok(())
}

fn lvcreate(volume: &Volume, group: &str, disks: usize) -> Program {
    let share = (volume.percent).map_or_else(|| "100%FREE".to_owned(), |n| format!("{n}%VG"));
    let stripes = (volume.striped && disks > 1).then(|| format!("--stripes={disks}"));
    lvm("lvcreate")
        .args(["--yes", "--name", logical_name(volume), "--extents", &share])
        .args(volume.thin_pool.then_some("--type=thin-pool"))
        .args(stripes)
        .arg(group)
}

fn logical_name(volume: &Volume) -> &str {
    volume.name.as_ref().map_or("", |name| name.as_str())
}

/// The device of an active logical volume.
pub fn device_of(host: &Host, volume: &Volume) -> Result<Option<Disk>> {
    let group = volume.group.as_ref().map_or("", LvmName::as_str);
    let mapped = [group, logical_name(volume)].map(|name| name.replace('-', "--"));
    let mapped = Some(mapped.join("-"));
    let mut disks = block::list(host)?.into_iter();
    Ok(disks.find(|disk| disk.attribute("dm/name") == mapped))
}

/// Whether the group is on instance store. `None`, already reported, if it is not to be used.
pub async fn wait_for(run: &Run<'_>, name: &LvmName) -> Result<Option<bool>> {
    let signal = run.groups.get(name).context("there is no such group")?;
    match *progress::waiting_for(&format!("group {name}"), signal.wait()).await {
        GroupOutcome::Ready { ephemeral } => return Ok(Some(ephemeral)),
        GroupOutcome::Absent => progress::skipped(format!("group {name} has no disks")),
        GroupOutcome::Foreign => progress::skipped(format!("group {name} is someone else's")),
        GroupOutcome::Failed => bail!("group {name} failed"),
    }
    Ok(None)
}

pub async fn deactivate(run: &Run<'_>, group: &VolumeGroup) -> Result<()> {
    let vgchange = lvm("vgchange").args(["--activate", "n", group.name.as_str()]);
    run.tool(vgchange).await.map(drop)
}
