//! Data disks by LUN, local NVMe and the temporary disk, from sysfs alone.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use async_trait::async_trait;

use super::ntfs;
use crate::host::Host;
use crate::host::block::mounts::Mounts;
use crate::host::block::{Disk, access, padded_text};
use crate::platform::disk::{DiskIdentity, DiskNamer};

const REMOTE_NVME: &str = "MSFT NVMe Accelerator v1.0";
const LOCAL_NVME: [&str; 2] = [
    "Microsoft NVMe Direct Disk",
    "Microsoft NVMe Direct Disk v2",
];
/// What the ids of the four SCSI controllers end with.
const CONTROLLER_SUFFIX: &str = "-1e82-4818-a1c3-63d806ec15bb}";
/// The partition that Windows reserves at the start of a GPT disk is no larger.
const RESERVED_PARTITION: u64 = 128 << 20;

pub struct AzureDisks;

enum Role {
    Data(u16),
    Local,
    Temporary,
}

#[async_trait(?Send)]
impl DiskNamer for AzureDisks {
    async fn identify(&self, host: &Host, disk: &Disk) -> Result<DiskIdentity> {
        let mut identity = DiskIdentity::default();
        match role(disk) {
            Some(Role::Data(lun)) => identity.lun = Some(lun),
            Some(Role::Local) => identity.instance_store = true,
            // nodeboot uses a whole disk, so any other partitions are someone else's.
            Some(Role::Temporary) => {
                identity.factory_fresh = is_factory_fresh(host, disk).await?;
                identity.instance_store = identity.factory_fresh || disk.partitions.is_empty();
            }
            None => {}
        }
        Ok(identity)
    }
}

fn role(disk: &Disk) -> Option<Role> {
    match disk.model.as_deref()? {
        // The first namespace is the OS disk. The number in the kernel's name need not match.
        REMOTE_NVME => {
            let namespace: u16 = disk.attribute("nsid")?.parse().ok()?;
            namespace.checked_sub(2).map(Role::Data)
        }
        model if LOCAL_NVME.contains(&model) => Some(Role::Local),
        "Virtual Disk" if disk.attribute("device/vendor")? == "Msft" => scsi_role(disk),
        _ => None,
    }
}

/// The OS disk is LUN 0 as well, so only the controller tells it from the first data disk.
fn scsi_role(disk: &Disk) -> Option<Role> {
    let device = disk.sys.join("device").canonicalize().ok()?;
    let address = device.file_name()?.to_str()?;
    let lun: u16 = address.split(':').nth(3)?.parse().ok()?;
    let mut ids = device.ancestors().map(|folder| folder.join("device_id"));
    let controller = padded_text(&ids.find_map(|file| std::fs::read(file).ok())?)?.to_lowercase();
    match (controller.strip_suffix(CONTROLLER_SUFFIX), lun) {
        (Some("{f8b3781a"), 1) => Some(Role::Temporary),
        (Some("{f8b3781b" | "{f8b3781c" | "{f8b3781d"), _) => Some(Role::Data(lun)),
        _ => (controller.starts_with("{00000000-0001-")).then_some(Role::Temporary),
    }
}

async fn is_factory_fresh(host: &Host, disk: &Disk) -> Result<bool> {
    let volume = match disk.partitions.as_slice() {
        [only] => only,
        [reserved, second] if reserved.size <= RESERVED_PARTITION => {
            if !access::bounded(host, reserved, starts_with_zeros).await? {
                return Ok(false);
            }
            second
        }
        _ => return Ok(false),
    };
    if Mounts::read(host)?.use_of(disk).is_some() {
        return Ok(false);
    }
    let surveyed = access::bounded(host, volume, |node, _| Ok(ntfs::survey(&File::open(node)?)));
    let surveyed = (surveyed.await).with_context(|| format!("cannot read {volume}"))?;
    Ok(surveyed.is_some_and(|found| {
        let is_azures = |name: &String| {
            let names = ["dataloss_warning_readme.txt", "System Volume Information"];
            names.iter().any(|own| own.eq_ignore_ascii_case(name))
        };
        found.label == "Temporary Storage" && found.names.iter().all(is_azures)
    }))
}

fn starts_with_zeros(node: &Path, size: u64) -> Result<bool> {
    let head = ntfs::read(&File::open(node)?, 0, size.min(1 << 20));
    Ok(head.is_some_and(|head| head.iter().all(|byte| *byte == 0)))
}
