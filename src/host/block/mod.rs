//! The block-device inventory, from sysfs alone: udev may be slow, or have no rules for a cloud.

pub mod access;
pub mod mounts;
pub mod sample;
pub mod sampling;
pub mod superblock;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::stat::{major, minor};

use super::Host;
use super::files::{self, names_in};
use mounts::Mounts;

/// sysfs counts in these, whatever the disk's own sector size.
const SECTOR: u64 = 512;

/// A disk, partition, array or logical volume as the kernel shows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Disk {
    /// The kernel's name, which can change at every boot.
    pub name: String,
    /// Its folder in sysfs.
    pub sys: PathBuf,
    /// The device file to open.
    pub node: PathBuf,
    /// `major:minor`.
    pub number: String,
    pub size: u64,
    pub read_only: bool,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub wwid: Option<String>,
    /// What tells it from every other disk at any boot, if it reports such a thing.
    pub key: Option<String>,
    /// For a partition, the kernel's name of its disk.
    pub parent: Option<String>,
    pub partitions: Vec<Disk>,
}

impl Disk {
    /// The whole disk of this kernel name.
    pub fn named(host: &Host, name: &str) -> Option<Self> {
        Self::read(host, host.kernel_path("/sys/block").join(name)).map(|it| it.described(host))
    }

    /// A whole disk with what it reports of itself, and with its partitions.
    fn described(mut self, host: &Host) -> Self {
        let sys = &self.sys;
        let children = names_in(sys);
        // Most disks lack most of these, and a miss in sysfs is slow.
        let has = |name: &str| {
            let top = name.split('/').next().unwrap_or_default();
            children.iter().any(|it| it == top)
        };
        let attribute = |name| has(name).then(|| attribute(sys, name)).flatten();
        self.model = attribute("device/model");
        self.serial = (attribute("serial"))
            .or_else(|| attribute("device/serial"))
            .or_else(|| has("device").then(|| self.scsi_serial()).flatten());
        self.wwid = attribute("wwid").or_else(|| attribute("device/wwid"));
        // The namespaces of one NVMe controller share its serial number.
        let shares_serial = attribute("nsid").is_some_and(|id| id != "1");
        self.key = (self.serial.clone().filter(|_| !shares_serial))
            .or_else(|| self.wwid.clone())
            .or_else(|| attribute("dm/uuid"))
            .or_else(|| attribute("md/uuid"))
            .or_else(|| attribute("loop/backing_file"));
        self.partitions = (children
            .iter()
            .filter(|child| child.starts_with(&self.name)))
        .filter_map(|child| {
            let mut partition = Self::read(host, self.sys.join(child))?;
            let index = partition.attribute("partition")?;
            partition.key = self.key.as_ref().map(|key| format!("{key} part {index}"));
            partition.parent = Some(self.name.clone());
            Some(partition)
        })
        .collect();
        self
    }

    fn read(host: &Host, sys: PathBuf) -> Option<Self> {
        bytes_of(&sys).and_then(|size| Self::of_size(host, sys, size))
    }

    fn of_size(host: &Host, sys: PathBuf, size: u64) -> Option<Self> {
        let name = sys.file_name()?.to_str()?.to_owned();
        let mut disk = Self {
            node: host.kernel_path("/dev").join(name.replace('!', "/")),
            name,
            sys,
            size,
            ..Self::default()
        };
        disk.number = disk.attribute("dev")?;
        disk.read_only = disk.attribute("ro").is_some_and(|flag| flag == "1");
        Some(disk)
    }

    /// The trimmed text of a file in its sysfs folder, if it has any.
    pub fn attribute(&self, name: &str) -> Option<String> {
        attribute(&self.sys, name)
    }

    fn scsi_serial(&self) -> Option<String> {
        padded_text(fs::read(self.sys.join("device/vpd_pg80")).ok()?.get(4..)?)
    }

    /// The kernel's names of the arrays and mapped devices built on it.
    pub fn holders(&self) -> Vec<String> {
        names_in(&self.sys.join("holders"))
    }

    pub fn with_partitions(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.partitions)
    }

    /// The kernel's name of the whole disk.
    pub fn whole(&self) -> &str {
        self.parent.as_deref().unwrap_or(&self.name)
    }

    /// For a partition, the byte of its disk at which it ends.
    pub fn end(&self) -> Option<u64> {
        let start = self.attribute("start")?.parse::<u64>().ok()?;
        start.checked_mul(SECTOR)?.checked_add(self.size)
    }

    /// Whether it is a whole disk that is not made of memory or of other disks.
    pub fn is_plain(&self) -> bool {
        let made_up = ["dm-", "md", "zram", "ram", "sr"];
        self.parent.is_none() && !made_up.iter().any(|kind| self.name.starts_with(kind))
    }
}

impl std::fmt::Display for Disk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "/dev/{}", self.name)
    }
}

fn attribute(sys: &Path, name: &str) -> Option<String> {
    padded_text(&fs::read(sys.join(name)).ok()?)
}

fn bytes_of(sys: &Path) -> Option<u64> {
    (attribute(sys, "size")?.parse::<u64>().ok()?).checked_mul(SECTOR)
}

/// Text as devices report it, less its padding of spaces or NULs.
pub fn padded_text(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    (!text.is_empty()).then(|| text.to_owned())
}

/// Every whole device that has a medium.
pub fn list(host: &Host) -> Result<Vec<Disk>> {
    let folder = host.kernel_path("/sys/block");
    fs::metadata(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let disks = files::list(&folder).into_iter().filter_map(|sys| {
        let size = bytes_of(&sys).filter(|size| *size > 0)?;
        Some(Disk::of_size(host, sys, size)?.described(host))
    });
    Ok(disks.collect())
}

/// The disk or partition that a path leads to, through links or by its device number.
pub fn at_path<'a>(host: &Host, disks: &'a [Disk], path: &str) -> Option<&'a Disk> {
    let node = host.kernel_path(path).canonicalize().ok()?;
    let found = fs::metadata(&node).ok()?;
    let mut all = disks.iter().flat_map(Disk::with_partitions);
    if found.file_type().is_block_device() {
        let number = format!("{}:{}", major(found.rdev()), minor(found.rdev()));
        return all.find(|disk| disk.number == number);
    }
    all.find(|disk| disk.node.canonicalize().is_ok_and(|own| own == node))
}

/// The names of the whole disks at the bottom of a device, through arrays and mapped devices.
pub fn foundations(disks: &[Disk], top: &Disk) -> BTreeSet<String> {
    let mut bottom = BTreeSet::new();
    let mut pending = vec![top];
    while let Some(disk) = pending.pop() {
        let whole = disks.iter().find(|other| other.name == disk.whole());
        let below = whole.map_or_else(Vec::new, |whole| names_in(&whole.sys.join("slaves")));
        if below.is_empty() {
            bottom.insert(disk.whole().to_owned());
        }
        let all = disks.iter().flat_map(Disk::with_partitions);
        pending.extend(all.filter(|other| below.contains(&other.name)));
    }
    bottom
}

/// The names of the whole disks beneath a mount point. Empty if that cannot be told.
pub fn beneath(host: &Host, disks: &[Disk], mounts: &Mounts, point: &str) -> BTreeSet<String> {
    let device = mounts.at(Path::new(point)).and_then(|mount| {
        let mut all = disks.iter().flat_map(Disk::with_partitions);
        // btrfs makes its device numbers up.
        (all.find(|disk| disk.number == mount.number))
            .or_else(|| at_path(host, disks, mount.source.to_str()?))
    });
    device.map_or_else(BTreeSet::new, |device| foundations(disks, device))
}
