//! The programs that a configuration's volumes call for.

use crate::spec::Spec;
use crate::spec::volume::{Filesystem, InstanceStore, Volume};

const UTIL_LINUX: &str = "util-linux";

pub struct Tool {
    /// With a flag, where only its later versions have that.
    pub program: &'static str,
    pub package: &'static str,
    /// Ends the sentence "it is needed …", for the first volume that needs it.
    pub purpose: String,
    /// Only some disks or some machines call for it.
    pub is_rare: bool,
}

pub fn tools(spec: &Spec) -> Vec<Tool> {
    let mut tools = Vec::<Tool>::new();
    let mut add = |program, package, purpose: &str, is_rare| {
        if tools.iter().all(|tool| tool.program != program) {
            let purpose = purpose.to_owned();
            tools.push(Tool {
                program,
                package,
                purpose,
                is_rare,
            });
        }
    };
    if !spec.volumes.is_empty() || !spec.volume_groups.is_empty() {
        for program in ["wipefs", "blkid"] {
            add(program, UTIL_LINUX, "to tell what a disk holds", false);
        }
    }
    for group in &spec.volume_groups {
        add(
            "lvm",
            "lvm2",
            &format!("for the volume group {}", group.name),
            false,
        );
    }
    for volume in &spec.volumes {
        let purpose = match (&volume.mount, &volume.name) {
            (None, None) => format!("for a volume of {}", volume.title()),
            _ => format!("for the volume {}", volume.title()),
        };
        for (program, package) in of_volume(volume) {
            add(program, package, &purpose, false);
        }
        if volume.grow && volume.filesystem.is_mountable() && volume.group.is_none() {
            let purpose = "only to grow a partition that a disk came with";
            add("sfdisk", "fdisk or util-linux", purpose, true);
            add("partx", UTIL_LINUX, purpose, true);
        }
        match volume.instance_store {
            Some(InstanceStore::Raid10) => add("mdadm", "mdadm", &purpose, false),
            Some(InstanceStore::Raid0) => {
                let purpose = format!("{purpose} on a machine with several local disks");
                add("mdadm", "mdadm", &purpose, false);
            }
            _ => {}
        }
    }
    tools
}

/// Each with its package.
fn of_volume(volume: &Volume) -> Vec<(&'static str, &'static str)> {
    let (package, needed, growing): (_, &[&str], _) = match volume.filesystem {
        Filesystem::Xfs => ("xfsprogs", &["mkfs.xfs"], Some("xfs_growfs")),
        Filesystem::Ext4 => ("e2fsprogs", &["mkfs.ext4", "e2fsck"], Some("resize2fs")),
        Filesystem::Swap => (UTIL_LINUX, &["mkswap", "swapon", "swapoff"], None),
        Filesystem::None => (UTIL_LINUX, &[], None),
    };
    let programs = needed
        .iter()
        .copied()
        .chain(growing.filter(|_| volume.grow));
    let mut tools = Vec::from_iter(programs.map(|program| (program, package)));
    if volume.filesystem.is_mountable() {
        tools.extend([("mount", UTIL_LINUX), ("umount", UTIL_LINUX)]);
    }
    tools.extend(volume.owner.as_ref().map(|_| ("chown", "coreutils")));
    tools
}

#[cfg(test)]
mod tests {
    /// nodeboot cannot boot without the first, and goes on without the second.
    const UNLISTED: [&str; 2] = ["systemctl", "restorecon"];

    #[test]
    fn every_program_that_volumes_start_is_listed() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/storage");
        let files = walkdir::WalkDir::new(folder).into_iter().flatten();
        let code = String::from_iter(files.flat_map(|it| std::fs::read_to_string(it.path())));
        let calls = code.split(concat!("Program::new", "(\"")).skip(1);
        let programs = Vec::from_iter(calls.filter_map(|rest| rest.split('"').next()));
        assert!(programs.contains(&"mkfs.xfs"));
        for program in programs.into_iter().filter(|it| !UNLISTED.contains(it)) {
            let is_listed = include_str!("tools.rs").contains(&format!("\"{program}\""));
            assert!(is_listed, "{program}");
        }
    }
}
