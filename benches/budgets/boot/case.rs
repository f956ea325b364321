//! What is asked of the node in each case, and the budget for it.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::journal::Moment;
use super::side::Side;
use super::site::REPOSITORY;
use super::{cloud_init, slow};
use crate::testbed::guest::{Disk, Guest, GuestBuilder};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Case {
    /// A NodeConfig alone.
    Alone,
    /// With a volume for containerd.
    Volume,
    /// With a sysctl, a file and a mirror.
    Declared,
    /// With those three as a shell part, on both sides.
    Shell,
    /// With a pod whose image has to be fetched.
    Image,
    /// The same with no `[images]`, so that the kubelet fetches it.
    ImageUnlisted,
    /// With an image that no pod needs, whose registry refuses connections.
    RegistryDown,
    /// The same where the registry accepts them, and never answers.
    RegistrySilent,
    /// The same where it refuses the node's password.
    RegistryRefusing,
    /// A NodeConfig alone, on a slow root disk.
    SlowDisk,
    /// A NodeConfig alone, with cloud-init as one process, as Debian 13 runs it.
    OneProcess,
    /// The same with cloud-init's units in Debian's order.
    DebianOrder,
}

/// A part of the user data, after the NodeConfig.
pub enum Part {
    Native(String),
    Shell(&'static str),
}

/// Only nodeboot reads it.
const OPT_IN: (&str, &str) = (
    "/etc/nodeboot/conf.d/early.toml",
    "cloud-init.early-scripts = true\n",
);

const VOLUME_SERIAL: &str = "vol0123456789abcdef0";

const VOLUME: &str = "\
[[volumes]]
volume-id = 'vol-0123456789abcdef0'
mount = '/var/lib/containerd'
";

const VOLUME_BY_SHELL: &str = r#"#!/bin/bash
set -euo pipefail
disks=(/dev/disk/by-id/nvme-*_vol0123456789abcdef0)
blkid -p "${disks[0]}" || mkfs.xfs -q -K -L containerd "${disks[0]}"
mount "${disks[0]}" /mnt
cp -a /var/lib/containerd/. /mnt
umount /mnt
mount "${disks[0]}" /var/lib/containerd
echo 'LABEL=containerd /var/lib/containerd xfs nofail 0 0' >>/etc/fstab
"#;

const SETTINGS: &str = r#"[system]
sysctls = { "vm.max_map_count" = 262144 }

[[files]]
path = "/etc/team.conf"
content = "team=search\n"

[registries."docker.io"]
mirrors = ["https://mirror.invalid"]
"#;

const SETTINGS_BY_SHELL: &str = r#"#!/bin/bash
set -euo pipefail
echo 'vm.max_map_count = 262144' >/etc/sysctl.d/90-team.conf
sysctl --load=/etc/sysctl.d/90-team.conf
echo team=search >/etc/team.conf
mkdir -p /etc/containerd/certs.d/docker.io
echo '[host."https://mirror.invalid"]' >/etc/containerd/certs.d/docker.io/hosts.toml
"#;

impl Case {
    /// In Debian's order, nodeadm's units form cycles.
    pub fn sides(self) -> &'static [Side] {
        match self {
            Self::Volume | Self::Shell => &[Side::Nodeboot, Side::Nodeadm, Side::WeightedFloor],
            Self::Declared => &[Side::Nodeboot, Side::Nodeadm],
            Self::DebianOrder => &[Side::Nodeboot, Side::Floor],
            Self::ImageUnlisted
            | Self::RegistryDown
            | Self::RegistrySilent
            | Self::RegistryRefusing => &[Side::Nodeboot],
            Self::Image | Self::SlowDisk | Self::OneProcess => {
                &[Side::Nodeboot, Side::Nodeadm, Side::Floor]
            }
            Self::Alone => Side::value_variants(),
        }
    }

    /// The case whose floor is this one's. Settings that are baked in cost nothing.
    pub fn floor(self) -> Self {
        match self {
            Self::Declared => Self::Alone,
            _ => self,
        }
    }

    /// Whether nodeboot's side has `[images]`.
    pub fn pulls(self) -> bool {
        matches!(
            self,
            Self::Image | Self::RegistryDown | Self::RegistrySilent | Self::RegistryRefusing
        )
    }

    /// The case with the same machine and no `[images]`. Setting up a slow link takes time too.
    pub fn without_pulls(self) -> Self {
        match self {
            Self::Image => Self::ImageUnlisted,
            _ => Self::Alone,
        }
    }

    /// The moment by which the sides are compared.
    pub fn moment(self) -> Moment {
        match self {
            Self::Image => Moment::Pod,
            _ => Moment::Ready,
        }
    }

    /// The most that nodeboot's time may be, as a share of that side's.
    pub fn budget(self, against: Side) -> Option<f64> {
        match (self, against) {
            (Self::Alone, Side::Floor) => Some(1.02),
            (Self::Volume, Side::Nodeadm) => Some(0.69),
            (Self::Declared, Side::Nodeadm) => Some(0.67),
            (Self::Shell, Side::Nodeadm) => Some(0.80),
            (Self::Image, Side::Nodeadm) => Some(0.72),
            _ => None,
        }
    }

    pub fn part(self, side: Side, image: &str) -> Option<Part> {
        Some(match (self, side) {
            (Self::Volume, Side::Nodeboot) => Part::Native(VOLUME.to_owned()),
            (Self::Volume, Side::Nodeadm) => Part::Shell(VOLUME_BY_SHELL),
            (Self::Declared, Side::Nodeboot) => Part::Native(SETTINGS.to_owned()),
            (Self::Declared | Self::Shell, _) => Part::Shell(SETTINGS_BY_SHELL),
            (_, Side::Nodeboot) if self.pulls() => {
                Part::Native(format!("[images]\npull = ['{image}']\n"))
            }
            _ => return None,
        })
    }

    /// What the case changes in the machine, on every side alike.
    pub fn equip(self, image: GuestBuilder) -> GuestBuilder {
        match self {
            Self::Volume => cloud_init::in_stages(image).disk(Disk::nvme(VOLUME_SERIAL, 20)),
            Self::Shell => cloud_init::in_stages(image).file(OPT_IN.0, OPT_IN.1),
            Self::SlowDisk => slow::root_disk(cloud_init::in_stages(image)),
            Self::OneProcess => image,
            Self::DebianOrder => cloud_init::in_debians_order(image),
            _ => cloud_init::in_stages(image),
        }
    }

    /// What the floor's image does in place of reading user data.
    pub fn bake(self, image: GuestBuilder) -> GuestBuilder {
        let (script, after) = match self {
            Self::Volume => (VOLUME_BY_SHELL, "basic.target"),
            // A user's script counts on the users, the host name and the grown root filesystem.
            Self::Shell => (SETTINGS_BY_SHELL, "cloud-init-network.service"),
            _ => return image,
        };
        let unit = format!(
            "[Unit]\nAfter={after}\nBefore=containerd.service\n\
             [Service]\nType=oneshot\nExecStart=/usr/local/bin/baked\n\
             [Install]\nWantedBy=multi-user.target\n"
        );
        image
            .executable("/usr/local/bin/baked", script)
            .file("/usr/lib/systemd/system/baked.service", unit)
            .enable("baked.service")
    }

    /// A boot counts only if it did what the case asks.
    pub fn verify(self, guest: &Guest) -> Result<()> {
        let says =
            |words| format!("journalctl -u nodeboot | grep {REPOSITORY}: | grep -E '{words}'");
        let script = match self {
            Self::Alone | Self::OneProcess => return Ok(()),
            Self::Volume => {
                "[[ $(findmnt -no FSTYPE /var/lib/containerd) == xfs ]]
                 test -d /var/lib/containerd/io.containerd.metadata.v1.bolt"
            }
            Self::Declared | Self::Shell => {
                "grep -x 262144 /proc/sys/vm/max_map_count
                 grep -x team=search /etc/team.conf
                 grep mirror.invalid /etc/containerd/certs.d/docker.io/hosts.toml"
            }
            Self::Image | Self::ImageUnlisted => slow::LINK_WAS_SLOW,
            Self::RegistryDown => &says("connection refused"),
            Self::RegistrySilent => &says("the runtime to fetch|timeout"),
            Self::RegistryRefusing => &says("authorization failed|401"),
            Self::SlowDisk => slow::ROOT_DISK_IS_SLOW,
            Self::DebianOrder => {
                "[[ $(systemctl show sysinit.target -P After) == *cloud-init-network* ]]"
            }
        };
        let output = guest.try_sh(script);
        ensure!(output.code == 0, "`{script}` failed: {}", output.stderr);
        Ok(())
    }
}
