//! Formatting, mounting, growing and fstab.

use super::rig::{Loop, Rig};
use crate::support::CLUSTER;

const TIMEOUT: &str = "nofail,x-systemd.device-timeout=30s,x-nodeboot=1";

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn parents_mount_first_and_only_own_lines_are_touched() {
    let disks = [Loop::blank(), Loop::blank()];
    let child = "{ serial = 'c', mount = '/data/a b', filesystem = 'ext4', label = 'child',
        mkfs-options = ['-m', '0'], mount-options = ['noatime'], owner = '12:34', mode = '2750' }";
    let rig = Rig::new(&format!("{child}, {{ serial = 'p', mount = '/data' }}"));
    let theirs = rig.read("etc/fstab");
    rig.attach("vdb", &disks[0], "c");
    rig.attach("vdc", &disks[1], "p");
    rig.wrap("mkfs.xfs", "sleep 0.5");
    rig.run().exits(0);
    let expected = [
        format!("/data xfs {}", disks[1].path),
        format!("/data/a b ext4 {}", disks[0].path),
    ];
    assert_eq!(rig.mounts(), expected);
    assert_eq!(rig.sh("stat -c '%u:%g %a' 'data/a b'"), "12:34 2750");
    assert!(
        rig.sh("findmnt -no OPTIONS \"$PWD/data/a b\"")
            .contains("noatime")
    );
    assert_eq!(
        disks[0].sh("e2label $D; dumpe2fs -h $D | grep -c 'Reserved block count: *0$'"),
        "child\n1"
    );
    let lines = [
        format!("/data xfs {TIMEOUT} 0 0"),
        format!(r"/data/a\040b ext4 noatime,{TIMEOUT} 0 2"),
    ];
    assert_eq!(rig.own_lines(), lines);
    assert_eq!(
        rig.sh("findmnt -F etc/fstab -lno TARGET"),
        "/\n/data\n/data/a b"
    );

    rig.write("data/a b/file", "kept");
    rig.want("");
    rig.nodeboot("run").exits(0);
    assert_eq!(rig.read("etc/fstab"), theirs);
    assert_eq!(rig.read("data/a b/file"), "kept");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_new_filesystem_is_mounted_without_the_program_and_just_as_it_would_be() {
    for filesystem in ["xfs", "ext4"] {
        let volume = format!("{{ serial = 'one', mount = '/data', filesystem = '{filesystem}' }}");
        let (disk, rig) = (Loop::blank(), Rig::new(&volume));
        rig.attach("vdb", &disk, "one");
        rig.wrap("mount", "");
        let boot = || {
            rig.run().exits(0);
            let listed = rig.sh("findmnt -no SOURCE,FSTYPE,OPTIONS \"$PWD/data\"");
            rig.reboot();
            (listed, rig.read("testbed/calls").lines().count())
        };
        let (by_call, programs) = boot();
        assert_eq!(programs, 0);
        assert_eq!(boot(), (by_call, 1));
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_new_filesystem_that_the_kernel_refuses_fails_by_name() {
    let volume = "{ serial = 'one', mount = '/data' }";
    let (disk, rig) = (Loop::blank(), Rig::new(volume));
    rig.attach("vdb", &disk, "one");
    // Stands for a mkfs that turns on features which the kernel does not know.
    rig.wrap("mkfs.xfs", "exit 0");
    (rig.run().exits(1))
        .says(&format!("cannot mount the xfs of {} on ", disk.path))
        .says("the kernel has refused it; see dmesg");
    assert!(rig.mounts().is_empty() && rig.own_lines().is_empty());
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn someone_elses_mount_is_named_and_never_hidden() {
    let (theirs, blank) = (Loop::with_marker("ext4"), Loop::blank());
    for mount in ["/mnt/data", "/mnt"] {
        let rig = Rig::new(&format!("{{ serial = 'one', mount = '{mount}' }}"));
        rig.attach("vdb", &blank, "one");
        rig.attach("vdc", &theirs, "two");
        rig.sh(&format!(
            "mkdir -p mnt/data; mount {} mnt/data",
            theirs.path
        ));
        let before = blank.checksum();
        rig.run()
            .exits(1)
            .says(&theirs.path)
            .says("/mnt/data, and /dev/vdb would hide it");
        assert_eq!(blank.checksum(), before);
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_mount_that_a_rename_brings_into_the_way_is_not_hidden() {
    let blank = Loop::blank();
    let rig = Rig::new("{ serial = 'one', mount = '/data', carry-over = false }");
    rig.attach("vdb", &blank, "one");
    rig.sh("mkdir -p stage/sub; mount -t tmpfs theirs stage/sub");
    let [from, to] = ["stage", "data"].map(|it| rig.path(it).display().to_string());
    rig.wrap("mkfs.xfs", &format!("mv -T {from} {to}"));
    let ran = rig.run();
    ran.exits(1).says("/data/sub, and /dev/vdb would hide it");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_volume_can_move_and_can_be_given_a_parent() {
    let (disk, parent) = (Loop::with_marker("xfs"), Loop::blank());
    let rig = Rig::new("{ serial = 'one', mount = '/old' }");
    rig.attach("vdb", &disk, "one");
    rig.attach("vdc", &parent, "two");
    rig.run().exits(0);
    rig.want("{ serial = 'one', mount = '/srv/new' }");
    rig.run().exits(0);
    assert_eq!(rig.own_lines(), [format!("/srv/new xfs {TIMEOUT} 0 0")]);
    rig.want("{ serial = 'one', mount = '/srv/new' }, { serial = 'two', mount = '/srv' }");
    rig.run().exits(0);
    assert_eq!(rig.read("srv/new/marker"), "precious\n");
    assert_eq!(rig.sh("stat -c %d srv srv/new . | sort -u | wc -l"), "3");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_link_cannot_lead_a_mount_onto_the_system() {
    let (disk, rig) = (
        Loop::blank(),
        Rig::new("{ serial = 'one', mount = '/data' }"),
    );
    rig.attach("vdb", &disk, "one");
    rig.sh("ln -s etc data");
    rig.run().exits(1).says("/data leads to /etc");
    rig.sh("mkdir srv; ln -sfn srv data");
    rig.run().exits(0);
    assert_eq!(rig.own_lines(), [format!("/srv xfs {TIMEOUT} 0 0")]);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn disks_are_formatted_at_once_and_without_discard() {
    let disks = [Loop::blank(), Loop::blank()];
    let rig = Rig::new(
        "{ serial = 'a', mount = '/a' }, { serial = 'b', mount = '/b', filesystem = 'ext4' }",
    );
    rig.attach("vdb", &disks[0], "a");
    rig.attach("vdc", &disks[1], "b");
    // Neither goes on until both have begun.
    let log = rig.path("testbed/calls");
    let meet = format!(
        "until (($(wc -l < {}) == 2)); do sleep 0.01; done",
        log.display()
    );
    rig.wrap("mkfs.xfs", &meet);
    rig.wrap("mkfs.ext4", &meet);
    rig.run().exits(0);
    let calls = rig.read("testbed/calls");
    assert!(
        calls.contains(" -K ") && calls.contains("-E nodiscard"),
        "{calls}"
    );
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn services_are_held_for_every_mount_and_a_repeat_does_nothing() {
    let (disk, rig) = (Loop::blank(), Rig::new(""));
    let volume = "{ serial = 'a', mount = '/mnt/v', bind = ['/var/lib/containerd'], persist = false, owner = '1' }";
    rig.configure(&format!("volumes = [{volume}]\n{CLUSTER}"));
    rig.attach("vdb", &disk, "a");
    rig.write("run/units/containerd.service", "");
    let running = rig.path("run/units/containerd.service");
    rig.wrap(
        "mount",
        &format!("[[ $1 != --bind || ! -e {} ]] || exit 9", running.display()),
    );
    rig.run().exits(0);
    assert!(running.exists() && !rig.path("run/units/kubelet.service").exists());
    for unit in ["containerd", "kubelet"] {
        let guard = rig.guard(unit);
        assert!(
            guard.contains("ConditionPathIsMountPoint=/var/lib/containerd/\n"),
            "{guard}"
        );
    }
    assert!(rig.own_lines().is_empty());

    let (files, calls) = (rig.lasting_files(), rig.systemctl());
    for program in ["mount", "wipefs", "blkid", "chown"] {
        rig.wrap(program, "exit 9");
    }
    rig.run().exits(0);
    let changed = rig
        .lasting_files()
        .into_iter()
        .filter(|(path, now)| files.get(path) != Some(now));
    let changed: Vec<_> = changed
        .map(|(path, _)| path)
        .filter(|p| !p.ends_with("report.json"))
        .collect();
    assert_eq!(changed, [] as [std::path::PathBuf; 0]);
    assert_eq!(rig.systemctl(), calls);

    // Only a whole run takes a volume out, and a warm pool ends one before the kubelet starts.
    rig.configure(&[CLUSTER, "[lifecycle]"].concat());
    rig.move_to("Warmed:Stopped");
    rig.nodeboot("run").exits(0);
    assert_eq!(rig.guard("containerd"), "");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn clones_of_one_xfs_both_mount_and_fill_their_disks() {
    let first = Loop::with_marker("xfs");
    let second = first.copy();
    second.enlarge();
    let rig = Rig::new("{ serial = 'a', mount = '/a' }, { serial = 'b', mount = '/b' }");
    rig.attach("vdb", &first, "a");
    rig.attach("vdc", &second, "b");
    for _ in 0..2 {
        rig.run().exits(0);
        let mut mounts = rig.mounts();
        mounts.sort();
        assert_eq!(
            mounts,
            [
                format!("/a xfs {}", first.path),
                format!("/b xfs {}", second.path)
            ]
        );
        assert_eq!(rig.read("b/marker"), "precious\n");
        assert!(mebibytes(&rig, "b") > 800 && mebibytes(&rig, "a") < 320);
        assert!(rig.own_lines().is_empty());
        rig.reboot();
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_snapshot_with_one_partition_is_reused_and_grown() {
    let disk = Loop::holding(
        "printf 'label: gpt\\n,\\n' | sfdisk $D; partx -u $D
        mkfs.xfs -q ${D}p1; mount ${D}p1 $M; echo precious > $M/marker; umount $M",
    );
    disk.enlarge();
    let rig = Rig::new("{ serial = 'a', mount = '/data' }");
    rig.attach("vdb", &disk, "a");
    rig.run().exits(0).says("grew it");
    assert_eq!(rig.mounts(), [format!("/data xfs {}p1", disk.path)]);
    assert_eq!(rig.read("data/marker"), "precious\n");
    assert!(mebibytes(&rig, "data") > 800);
    rig.run().exits(0).never_says("grew it");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_filesystem_is_grown_when_its_disk_has_been_enlarged() {
    let (disk, rig) = (
        Loop::blank(),
        Rig::new("{ size = '320MiB', mount = '/data' }"),
    );
    rig.attach("vdb", &disk, "a");
    rig.run().exits(0);
    rig.reboot();
    disk.enlarge();
    rig.run().exits(0).says("grew it");
    assert!(mebibytes(&rig, "data") > 800);
}

fn mebibytes(rig: &Rig, folder: &str) -> u64 {
    let size = rig.sh(&format!("df -m --output=size {folder} | tail -1"));
    size.parse().unwrap()
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn fstab_keeps_its_owner_mode_and_extended_attributes() {
    let (disk, rig) = (Loop::blank(), Rig::new("{ serial = 'a', mount = '/data' }"));
    rig.attach("vdb", &disk, "a");
    let acl = "0x0200000001000600ffffffff020004000700000004000000ffffffff10000400ffffffff20000000ffffffff";
    rig.sh(&format!(
        "chown 5:6 etc/fstab; setfattr -n user.note -v kept etc/fstab
        setfattr -n system.posix_acl_access -v {acl} etc/fstab"
    ));
    let describe = "stat -c '%u:%g %a' etc/fstab; getfattr -d -m - etc/fstab";
    let before = rig.sh(describe);
    rig.run().exits(0);
    assert_eq!(rig.own_lines().len(), 1);
    assert_eq!(rig.sh(describe), before);
}
