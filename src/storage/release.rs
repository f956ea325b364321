//! Takes down all that nodeboot built on instance store.

use std::path::Path;

use anyhow::Result;

use super::inventory::group_title;
use super::run::Run;
use super::{array, group, mounting};
use crate::host::block::mounts::Mounts;
use crate::host::block::{self, Disk};
use crate::host::process::Program;

/// Lets go of instance store before a hibernation blanks it under its mounts.
pub async fn release_instance_store(run: &Run<'_>) -> Result<()> {
    let pinned = |title: &str| {
        let disks = run.ledger.entry(title).pin.unwrap_or_default().disks;
        let local = disks.into_iter().filter(|disk| disk.instance_store);
        local.filter_map(|disk| disk.key).collect::<Vec<String>>()
    };
    let volumes = run.spec.volumes.iter().map(|volume| volume.title());
    let titles = volumes.chain(run.spec.volume_groups.iter().map(group_title));
    let keys: Vec<String> = titles.flat_map(|title| pinned(&title)).collect();
    if keys.is_empty() {
        return Ok(());
    }
    let disks = block::list(run.host)?;
    let is_local = |disk: &Disk| disk.key.as_ref().is_some_and(|key| keys.contains(key));
    let is_built_on_it = |top: &&Disk| {
        let beneath = block::foundations(&disks, top);
        (disks.iter()).any(|disk| is_local(disk) && beneath.contains(&disk.name))
    };
    let devices: Vec<&Disk> = (disks.iter().flat_map(Disk::with_partitions))
        .filter(is_built_on_it)
        .collect();

    let mounts = Mounts::read(run.host)?;
    let tops: Vec<&Path> = (devices.iter().flat_map(|device| mounts.of(device)))
        .map(|mount| mount.target.as_path())
        .collect();
    let root = run.host.path("/").canonicalize()?;
    for top in tops.iter().filter_map(|top| top.strip_prefix(&root).ok()) {
        run.system.stop_users_of(&Path::new("/").join(top)).await?;
    }
    for mount in Mounts::read(run.host)?.all.iter().rev() {
        if tops.iter().any(|top| mount.target.starts_with(top)) {
            mounting::unmount(run, &mount.target).await?;
        }
    }
    for device in devices.iter().filter(|device| mounts.is_swap(device)) {
        run.tool(Program::new("swapoff").arg(&device.node)).await?;
    }
    let has_mapped = devices.iter().any(|device| device.name.starts_with("dm-"));
    for group in &run.spec.volume_groups {
        if has_mapped && !pinned(&group_title(group)).is_empty() {
            group::deactivate(run, group).await?;
        }
    }
    for device in devices.iter().filter(|d| d.attribute("md/level").is_some()) {
        array::stop(run, device).await?;
    }
    Ok(())
}
