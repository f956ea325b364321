//! `[[volumes]]` and `[[volume-groups]]`: which disks to use, and for what.

mod rules;
mod selector;
mod values;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use rules::problems;
pub use selector::{DeviceName, DiskChoice, InstanceStore, SELECTOR_KEYS, Selector, Serial, Size};
pub use values::{Argument, Label, LvmName, Mode, MountOption, MountPoint, Owner};

use super::{Name, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Volume {
    /// What later sources call this volume, in place of its mount point. It also names a
    /// logical volume or an array.
    pub name: Option<Name>,

    /// The name declared to the cloud, such as /dev/xvdb, or a real device path.
    pub device: Option<DeviceName>,
    /// The cloud's id for the disk.
    pub volume_id: Option<Serial>,
    /// The LUN of an Azure data disk.
    pub lun: Option<u16>,
    /// The serial number or WWN that the disk reports.
    pub serial: Option<Serial>,
    /// The one data disk of exactly this size.
    pub size: Option<Size>,
    /// The machine's local disks, and how to lay them out.
    pub instance_store: Option<InstanceStore>,
    /// Makes this a logical volume in that entry of `volume-groups`.
    pub group: Option<LvmName>,
    /// The disk to use on a machine that has no instance store.
    pub fallback: Option<DiskChoice>,

    /// A logical volume's share of its group. One volume may leave it out, to take the rest.
    pub percent: Option<u8>,
    /// Stripes a logical volume over all the disks of its group.
    pub striped: bool,
    /// Makes a logical volume a thin pool. Needs `filesystem = "none"`.
    pub thin_pool: bool,

    pub filesystem: Filesystem,
    pub label: Option<Label>,
    /// Further arguments for mkfs or mkswap, one word each.
    pub mkfs_options: Vec<Argument>,
    /// Erases whatever the disk holds, once for this volume on this instance.
    pub wipe: bool,
    /// Grows an existing filesystem to fill its disk.
    pub grow: bool,

    pub mount: Option<MountPoint>,
    pub mount_options: Vec<MountOption>,
    /// Directories to keep on this volume, each in a folder named after its last part.
    pub bind: Vec<MountPoint>,
    /// Copies what a directory held onto the new volume that covers it.
    pub carry_over: bool,
    /// Of the mounted filesystem's top directory: `user`, `user:group` or `:group`.
    pub owner: Option<Owner>,
    /// Of the mounted filesystem's top directory, in octal.
    pub mode: Option<Mode>,
    /// Keeps a line in /etc/fstab.
    pub persist: bool,

    /// How long the disk may take to appear.
    pub wait: Span,
    /// Goes on without this volume if its disk does not appear.
    pub optional: bool,
}

const DEFAULT_WAIT: Span = Span::seconds(120);

impl Default for Volume {
    fn default() -> Self {
        Self {
            name: None,
            device: None,
            volume_id: None,
            lun: None,
            serial: None,
            size: None,
            instance_store: None,
            group: None,
            fallback: None,
            percent: None,
            striped: false,
            thin_pool: false,
            filesystem: Filesystem::default(),
            label: None,
            mkfs_options: Vec::new(),
            wipe: false,
            grow: true,
            mount: None,
            mount_options: Vec::new(),
            bind: Vec::new(),
            carry_over: true,
            owner: None,
            mode: None,
            persist: true,
            wait: DEFAULT_WAIT,
            optional: false,
        }
    }
}

impl Volume {
    /// What messages call this volume: its mount point, or else its name.
    pub fn title(&self) -> String {
        match (&self.mount, &self.name) {
            (Some(mount), _) => mount.to_string(),
            (None, Some(name)) => name.to_string(),
            (None, None) => self.filesystem.word().to_owned(),
        }
    }

    /// The selector keys of this entry.
    pub fn choice(&self) -> DiskChoice {
        DiskChoice {
            device: self.device.clone(),
            volume_id: self.volume_id.clone(),
            lun: self.lun,
            serial: self.serial.clone(),
            size: self.size,
            instance_store: self.instance_store,
            count: None,
        }
    }

    /// Every directory that this volume covers.
    pub fn mount_points(&self) -> impl Iterator<Item = &MountPoint> {
        self.mount.iter().chain(&self.bind)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Filesystem {
    #[default]
    Xfs,
    Ext4,
    Swap,
    /// Leaves a logical volume or an array unformatted.
    None,
}

impl Filesystem {
    /// As configuration, blkid and mount all spell it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Xfs => "xfs",
            Self::Ext4 => "ext4",
            Self::Swap => "swap",
            Self::None => "none",
        }
    }

    pub fn is_mountable(self) -> bool {
        matches!(self, Self::Xfs | Self::Ext4)
    }
}

/// An LVM volume group. Entries of `volumes` divide it up by naming it as their `group`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct VolumeGroup {
    pub name: LvmName,
    /// One selector for each disk, or for each `count` of like disks.
    pub disks: Vec<DiskChoice>,
    /// What to do if a group of this name exists that nodeboot did not make.
    #[serde(default)]
    pub if_foreign: IfForeign,
    /// Erases whatever the disks hold, once for this group on this instance.
    #[serde(default)]
    pub wipe: bool,
    /// How long the disks may take to appear.
    #[serde(default = "default_wait")]
    pub wait: Span,
    /// Goes on without this group and its volumes if its disks do not appear.
    #[serde(default)]
    pub optional: bool,
}

fn default_wait() -> Span {
    DEFAULT_WAIT
}

impl VolumeGroup {
    pub fn new(name: LvmName, disks: Vec<DiskChoice>) -> Self {
        Self {
            name,
            disks,
            if_foreign: IfForeign::default(),
            wipe: false,
            wait: DEFAULT_WAIT,
            optional: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IfForeign {
    /// Fail the boot.
    #[default]
    Refuse,
    /// Leave the group and all its volumes to whoever made it.
    Leave,
}
