//! A filesystem on a device: made, checked and grown.

use std::io::{Seek, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use uuid::Uuid;

use super::decision::{Decision, FormatReason, Role};
use super::erase;
use super::job::Job;
use super::mount_units;
use super::owned_uuid;
use super::place::Place;
use super::probe::{Probe, ProbeResult};
use super::run::{LONG_JOB, Run};
use crate::host::Host;
use crate::host::block::access::{self, uuid_on};
use crate::host::block::{self, Disk, mounts::Mounts};
use crate::host::lock::Lock;
use crate::host::process::Program;
use crate::plan::systemd::unit_name;
use crate::spec::Span;
use crate::spec::volume::{Filesystem, Volume};

/// mkfs leaves an end too short for an allocation group unused, and so would growing.
const SLACK: u64 = 32 << 20;

/// A filesystem that is ready to be mounted, or already is.
pub struct Provided {
    /// The job's disk, or the partition on it.
    pub device: Disk,
    pub uuid: Uuid,
    pub size: u64,
    /// Why it was formatted, if it was.
    pub formatted: Option<FormatReason>,
}

pub async fn examine(run: &Run<'_>, job: &Job<'_>) -> Result<ProbeResult> {
    let probe = Probe {
        host: run.host,
        batches: &run.batches,
        role: Role::Filesystem(job.volume.filesystem),
        own_places: &job.own_places(run),
    };
    let found = (probe.examine(&job.disk, &job.history(run).await, &[&job.disk])).await?;
    if found.needs_wipe() && run.may_wipe(&job.disk) {
        return probe.examine_for_wipe(&job.disk).await;
    }
    Ok(found)
}

/// Locks the whole disk, as udev expects of whoever changes it or any partition on it.
pub async fn lock(host: &Host, disk: &Disk, wait: Span) -> Result<Lock> {
    let whole = disk
        .parent
        .as_ref()
        .and_then(|name| Disk::named(host, name));
    let whole = whole.as_ref().unwrap_or(disk);
    let lock = access::bounded(host, whole, |node, _| Lock::on(node)).await?;
    let timeout = wait.duration().max(Duration::from_secs(10));
    lock.take("another program", timeout).await
}

/// Judges the device under its lock, and formats or checks it. The caller commits the ledger.
pub async fn provide(run: &Run<'_>, job: &Job<'_>) -> Result<Provided> {
    await_systemd(run, job).await?;
    let lock = lock(run.host, &job.disk, job.volume.wait).await?;
    let found = examine(run, job).await?;
    let device = found.device.clone();
    let provided = match (&found.decision, &found.superblock) {
        (Decision::Format(reason), _) => {
            for point in job.points() {
                let place = Place::of(run, point)?;
                place.mounts_in_the_way(run, &device).await?;
            }
            let uuid = owned_uuid::new(&job.disk, job.wipe);
            erase::begin(run, &found, uuid).await?;
            run.ledger.commit().await?;
            let mkfs = mkfs(job.volume, uuid).arg(&device.node).timeout(LONG_JOB);
            if let Err(error) = run.host.run(mkfs.stdin(lock.share()?)).await {
                erase::abandon(run, &device).await;
                return Err(error);
            }
            lock.release_changed(run.host).await;
            Provided {
                size: device.size,
                device,
                uuid,
                formatted: Some(*reason),
            }
        }
        (Decision::Reuse, Some(superblock)) => {
            // xfs replays its own log when it is mounted, and needs no more.
            if job.volume.filesystem == Filesystem::Ext4 && !found.serving && !job.is_read_only() {
                check(run.host, &device, &lock).await?;
            }
            Provided {
                device,
                uuid: superblock.uuid,
                size: superblock.size,
                formatted: None,
            }
        }
        (Decision::Refuse(why), _) => {
            let advice = erase::advice(std::slice::from_ref(&found));
            bail!("{device} {why}; it was left untouched{advice}")
        }
        (Decision::Reuse | Decision::TryPartition, _) => bail!("{device} cannot be judged"),
    };
    run.ledger.finish(&job.disk, provided.uuid, job.ephemeral);
    run.ledger.edit(&job.title, |entry| entry.wiped |= job.wipe);
    Ok(provided)
}

/// At a reboot, systemd may be checking or mounting this very filesystem from fstab.
async fn await_systemd(run: &Run<'_>, job: &Job<'_>) -> Result<()> {
    let entry = run.ledger.entry(&job.title);
    let (Some(settled), Some(line)) = (entry.settled, entry.lines.first()) else {
        return Ok(());
    };
    let unit = match job.mount {
        Some(_) => unit_name(&line.target, "mount"),
        None => unit_name(&format!("/dev/disk/by-uuid/{}", settled.uuid), "swap"),
    };
    if Mounts::read(run.host)?.use_of(&job.disk).is_some() {
        return Ok(());
    }
    for device in job.disk.with_partitions() {
        if uuid_on(run.host, device).await == Some(settled.uuid) {
            mount_units::await_job(run.host, &unit).await;
        }
    }
    Ok(())
}

/// Never forced, since the disk is blank by now; never discarding, which is slow and needless.
fn mkfs(volume: &Volume, uuid: Uuid) -> Program {
    let mut extra: Vec<&str> = volume.mkfs_options.iter().map(|o| o.as_str()).collect();
    let program = match volume.filesystem {
        Filesystem::Ext4 => {
            // mke2fs heeds only its last -E.
            let mut extended = vec!["nodiscard", "lazy_itable_init=1"];
            while let Some(at) = extra.iter().position(|word| word.starts_with("-E")) {
                match extra.remove(at).strip_prefix("-E") {
                    Some("") if at < extra.len() => extended.push(extra.remove(at)),
                    joined => extended.extend(joined),
                }
            }
            let (uuid, extended) = (uuid.to_string(), extended.join(","));
            Program::new("mkfs.ext4").args(["-q", "-U", &uuid, "-E", &extended])
        }
        Filesystem::Swap => Program::new("mkswap").args(["-U", &uuid.to_string()]),
        Filesystem::Xfs | Filesystem::None => {
            Program::new("mkfs.xfs").args(["-q", "-K", "-m", &format!("uuid={uuid}")])
        }
    };
    let label = volume.label.iter().flat_map(|label| ["-L", label.as_str()]);
    program.args(label).args(extra)
}

async fn check(host: &Host, device: &Disk, lock: &Lock) -> Result<()> {
    let e2fsck = Program::new("e2fsck").arg("-p").arg(&device.node);
    let output = (host.output(e2fsck.timeout(LONG_JOB).stdin(lock.share()?))).await?;
    // 1 and 2 mean that it has put things right.
    if matches!(output.status.code(), Some(0..=3)) {
        return Ok(());
    }
    let words = format!("{} {}", output.stdout, output.stderr);
    let words: Vec<&str> = words.split_whitespace().take(60).collect();
    bail!("{device} needs repair by hand: {}", words.join(" "))
}

/// Whether another device, such as a second volume from one snapshot, has the same UUID.
pub async fn has_twin(host: &Host, device: &Disk, uuid: Uuid) -> Result<bool> {
    let disks = block::list(host)?;
    let others = (disks.iter().flat_map(Disk::with_partitions))
        .filter(|other| other.name != device.name && other.holders().is_empty());
    let uuids = join_all(others.map(|disk| uuid_on(host, disk))).await;
    Ok(uuids.contains(&Some(uuid)))
}

/// Grows a mounted filesystem, and the lone partition that it may be on. Says whether it grew.
pub async fn grow(run: &Run<'_>, job: &Job<'_>, provided: &Provided, at: &Path) -> Result<bool> {
    let device = &provided.device;
    if !has_room(job, device, provided.size) {
        return Ok(false);
    }
    if partition_has_room(job, device) {
        grow_partition(run, job, device).await?;
    }
    let program = match job.volume.filesystem {
        Filesystem::Ext4 => Program::new("resize2fs").arg(&device.node),
        _ => Program::new("xfs_growfs").arg("-d").arg(at),
    };
    run.tool(program.timeout(LONG_JOB)).await.map(|_| true)
}

/// Whether a filesystem of this size could grow.
pub fn has_room(job: &Job<'_>, device: &Disk, size: u64) -> bool {
    partition_has_room(job, device) || device.size.saturating_sub(size) > SLACK
}

fn partition_has_room(job: &Job<'_>, device: &Disk) -> bool {
    let end = device.end().filter(|_| device.name != job.disk.name);
    end.is_some_and(|end| job.disk.size.saturating_sub(end) > SLACK)
}

async fn grow_partition(run: &Run<'_>, job: &Job<'_>, partition: &Disk) -> Result<()> {
    let number = partition.attribute("partition").context("it has gone")?;
    let mut script = tempfile::tempfile_in(run.host.path(crate::host::state::BOOT_FOLDER))?;
    script.write_all(b", +\n")?;
    script.rewind()?;
    let lock = lock(run.host, &job.disk, job.volume.wait).await?;
    let sfdisk = Program::new("sfdisk").args(["--no-reread", "--no-tell-kernel", "-N", &number]);
    (run.host.run(sfdisk.arg(&job.disk.node).stdin(script))).await?;
    let partx = Program::new("partx").args(["--update", "--nr", &number]);
    run.tool(partx.arg(&job.disk.node)).await?;
    drop(lock);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_extended_options_join_nodeboots() {
        let options = ["-m", "0", "-E", "stride=64", "-Estripe_width=128"];
        let volume = Volume {
            filesystem: Filesystem::Ext4,
            mkfs_options: options.map(|word| word.parse().unwrap()).to_vec(),
            ..Volume::default()
        };
        let command = mkfs(&volume, Uuid::nil()).to_string();
        let end = "-E nodiscard,lazy_itable_init=1,stride=64,stripe_width=128 -m 0";
        assert!(command.ends_with(end), "{command}");
    }
}
