//! A machine whose only disks are the test's own loop devices, under names that it chooses.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use tempfile::NamedTempFile;

use crate::support::{Machine, Ran};

/// About the least that mkfs.xfs accepts.
pub const MIB: u64 = 320;
pub const RUN: &str = "run --skip start";

/// A unit is running while `run/units` has a file of its name.
const SYSTEMCTL: &str = r#"#!/bin/sh
root=${0%/testbed/bin/*}
echo "$*" >> "$root/testbed/systemctl.log"
for unit; do :; done
case $1 in
start) mkdir -p "$root/run/units" && : > "$root/run/units/$unit" ;;
stop) rm -f "$root/run/units/$unit" ;;
is-active) [ -e "$root/run/units/$unit" ] && echo active || echo inactive ;;
esac
"#;

/// Runs a script that must succeed, and returns its trimmed output.
#[track_caller]
pub fn sh(script: &str) -> String {
    let mut bash = Command::new("bash");
    let ran = Ran::of(bash.args(["-euo", "pipefail", "-c", script]));
    ran.exits(0).stdout.trim().to_owned()
}

/// A loop device over a sparse image. It goes away with its last user, however the test ends.
pub struct Loop {
    pub path: String,
    image: NamedTempFile,
    _held: File,
}

impl Loop {
    pub fn blank() -> Self {
        Self::in_folder(&std::env::temp_dir())
    }

    pub fn of_size(bytes: u64) -> Self {
        let disk = Self::blank();
        disk.resize(bytes);
        disk
    }

    pub fn in_folder(folder: &Path) -> Self {
        let image = NamedTempFile::with_prefix_in("nodeboot-disk-", folder).unwrap();
        image.as_file().set_len(MIB << 20).unwrap();
        let path = sh(&format!(
            "losetup -P --find --show {}",
            image.path().display()
        ));
        let _held = File::open(&path).unwrap();
        sh(&format!("losetup --detach {path}"));
        Self { path, image, _held }
    }

    /// After a script, in which `$D` is the device and `$M` an empty folder to mount it on.
    #[track_caller]
    pub fn holding(script: &str) -> Self {
        let disk = Self::blank();
        disk.sh(script);
        disk
    }

    /// A filesystem with the file `marker`.
    pub fn with_marker(filesystem: &str) -> Self {
        Self::holding(&format!(
            "mkfs.{filesystem} -q $D; mount $D $M; echo precious > $M/marker; umount $M"
        ))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let (device, folder) = (&self.path, tempfile::tempdir().unwrap());
        let folder = folder.path().display();
        sh(&format!(
            "D={device} M={folder}\n{script}\nblockdev --flushbufs $D"
        ))
    }

    pub fn copy(&self) -> Self {
        let copy = Self::blank();
        let (from, to) = (self.image.path().display(), &copy.path);
        copy.sh(&format!("dd if={from} of={to} bs=1M conv=sparse,fsync"));
        copy
    }

    pub fn enlarge(&self) {
        self.resize((3 * MIB) << 20);
    }

    fn resize(&self, bytes: u64) {
        self.image.as_file().set_len(bytes).unwrap();
        self.sh("losetup --set-capacity $D");
    }

    pub fn checksum(&self) -> String {
        self.sh(&format!("sync $D; cksum < {}", self.image.path().display()))
    }
}

pub struct Rig {
    pub machine: Machine,
}

impl std::ops::Deref for Rig {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Rig {
    /// `volumes` are the inline tables of that list.
    pub fn new(volumes: &str) -> Self {
        let rig = Self {
            machine: Machine::new(""),
        };
        rig.want(volumes);
        rig.program("systemctl", SYSTEMCTL);
        symlink("/proc/self", rig.path("proc/self")).unwrap();
        // A root disk that has the real one's number, and none of its bytes.
        rig.write("sys/block/vda/dev", &sh("findmnt -no MAJ:MIN / | tail -1"));
        rig.write("sys/block/vda/size", &(MIB << 11).to_string());
        rig.write("sys/block/vda/serial", "root");
        let root = File::create(rig.path("dev/vda")).unwrap();
        root.set_len(MIB << 20).unwrap();
        rig.write("etc/fstab", "# theirs\nLABEL=root / ext4 defaults 0 1\n");
        rig
    }

    pub fn want(&self, volumes: &str) {
        self.configure(&format!("volumes = [{volumes}]\n"));
    }

    /// Shows a disk under a kernel name, with a serial number unless that is empty.
    pub fn attach(&self, name: &str, disk: &Loop, serial: &str) {
        self.show(name, disk, serial, "");
    }

    pub fn attach_instance_store(&self, name: &str, disk: &Loop, serial: &str) {
        self.show(
            name,
            disk,
            serial,
            "Amazon EC2 NVMe Instance Storage        ",
        );
    }

    fn show(&self, name: &str, disk: &Loop, serial: &str, model: &str) {
        let real = disk.path.replace("/dev/", "/sys/block/");
        self.sh(&format!(
            "rm -rf sys/block/{name} dev/{name}*; mkdir -p sys/draft/device; cd sys/draft
            ln -s {real}/{{dev,size,ro,holders}} .
            echo '{serial}' > device/serial; echo '{model}' > device/model
            ln -s {device} ../../dev/{name}
            shopt -s nullglob
            for part in {real}/loop*p*; do
                ln -s $part {name}${{part##*p}}; ln -s /dev/${{part##*/}} ../../dev/{name}${{part##*p}}
            done
            cd ..; mv draft block/{name}",
            device = disk.path
        ));
    }

    pub fn detach(&self, name: &str) {
        self.sh(&format!("rm -r sys/block/{name} dev/{name}*"));
    }

    /// Runs a script in the machine's root folder.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sh(&format!("cd {}\n{script}", self.path("").display()))
    }

    #[track_caller]
    pub fn run(&self) -> Ran {
        self.nodeboot(RUN)
    }

    /// Each mount beneath the root as `TARGET TYPE SOURCE`, in the order of mounting.
    pub fn mounts(&self) -> Vec<String> {
        let root = self.path("").canonicalize().unwrap();
        let table = sh("findmnt --raw -no TARGET,FSTYPE,SOURCE");
        let own = table.lines().filter_map(|l| l.strip_prefix(root.to_str()?));
        own.map(|line| line.replace(r"\x20", " ")).collect()
    }

    /// nodeboot's lines, less their sources.
    pub fn own_lines(&self) -> Vec<String> {
        let fstab = self.read("etc/fstab");
        let own = fstab.lines().filter(|line| line.contains("x-nodeboot"));
        own.map(|line| line.split_once(' ').unwrap().1.to_owned())
            .collect()
    }

    pub fn guard(&self, unit: &str) -> String {
        self.read(&format!(
            "etc/systemd/system/{unit}.service.d/20-nodeboot-volumes.conf"
        ))
    }

    /// Makes a program note its arguments in `testbed/calls`, and run `first`, before it starts.
    pub fn wrap(&self, program: &str, first: &str) {
        let (real, log) = (
            sh(&format!("command -v {program}")),
            self.path("testbed/calls"),
        );
        let log = log.display();
        let text = format!(
            "#!/bin/bash\necho {program} \"$@\" >> {log}\nREAL={real}\n{first}\nexec $REAL \"$@\"\n"
        );
        self.program(program, &text);
    }

    pub fn unwrap(&self, program: &str) {
        fs::remove_file(self.path("testbed/bin").join(program)).unwrap();
    }

    pub fn reboot(&self) {
        self.unmount_all();
        self.machine.reboot();
    }

    /// Reboots with a new root disk: nodeboot's state and its fstab lines are gone.
    pub fn replace_root(&self) {
        self.reboot();
        self.sh("rm -rf var/lib/nodeboot etc/systemd; sed -i /x-nodeboot/d etc/fstab");
    }

    fn unmount_all(&self) {
        for mount in self.mounts().iter().rev() {
            let target = mount.rsplitn(3, ' ').last().unwrap();
            let status = Command::new("umount").arg(self.path(target)).status();
            assert!(status.unwrap().success() || std::thread::panicking());
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.unmount_all();
    }
}
