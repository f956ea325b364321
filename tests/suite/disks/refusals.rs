//! What is not blank is not formatted, and what is refused does not change.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use super::rig::{Loop, Rig, sh};

pub fn data(filesystem: &str, more: &str) -> String {
    format!("{{ device = '/dev/vdb', mount = '/data', filesystem = '{filesystem}', {more} }}")
}

#[track_caller]
pub fn assert_refused(rig: &Rig, disk: &Loop, cause: &str) {
    rig.attach("vdb", disk, "one");
    let before = disk.checksum();
    rig.nodeboot("plan").exits(0).says("refuse").says(cause);
    rig.run().exits(1).says("/dev/vdb").says(cause);
    assert_eq!(disk.checksum(), before, "{cause}");
    assert!(rig.own_lines().is_empty());
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_disk_that_holds_anything_else_is_refused_by_name_and_left_as_it_was() {
    let luks =
        "echo key | cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 $D -";
    let colliding = "mkfs.ext4 -q $D; printf _BHRfS_M | dd of=$D bs=1 seek=65600";
    let poke = |mkfs: &str, at: u32| format!("{mkfs} -q $D; printf junk | dd of=$D bs=1 seek={at}");
    let cases = [
        ("xfs", "mkfs.ext4 -q $D", "holds ext4, not xfs"),
        ("ext4", "mkfs.xfs -q $D", "holds xfs, not ext4"),
        ("ext4", "mkfs.ext3 -q $D", "holds ext3, not ext4"),
        (
            "ext4",
            "echo label: gpt | sfdisk $D",
            "holds a partition table (PMBR, gpt)",
        ),
        (
            "ext4",
            "echo , | sfdisk $D; partx -u $D",
            "vdb1 holds no filesystem",
        ),
        (
            "ext4",
            "printf ',9M\\n,\\n' | sfdisk $D; partx -u $D",
            "partition table (dos)",
        ),
        ("ext4", "lvm pvcreate --devices $D $D", "holds LVM2_member"),
        ("ext4", luks, "holds crypto_LUKS"),
        ("ext4", "mkswap $D", "holds swap"),
        ("ext4", colliding, "colliding signatures: btrfs, ext4"),
        (
            "ext4",
            &poke("mkfs.ext4", 1024 + 120),
            "damaged or unfinished ext4",
        ),
        ("xfs", &poke("mkfs.xfs", 108), "damaged or unfinished xfs"),
        ("ext4", &poke("mkfs.ext4", 1080), "data with no signature"),
        (
            "xfs",
            "mkfs.xfs -q $D; dd if=/dev/zero of=$D count=1",
            "data with no signature",
        ),
        (
            "xfs",
            "echo raw | dd of=$D bs=1M seek=319",
            "data with no signature",
        ),
    ];
    for (filesystem, script, cause) in cases {
        let (disk, rig) = (Loop::holding(script), Rig::new(&data(filesystem, "")));
        assert_refused(&rig, &disk, cause);
        assert!(rig.mounts().is_empty());
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn raw_data_where_only_the_sample_looks_is_seen_with_either_size_of_sector() {
    // In KiB: late in the first MiB, just before the middle, and early in the last MiB.
    for at in [700, (160 << 10) - 30, (319 << 10) + 300] {
        for sector in [512, 4096] {
            let disk = Loop::holding(&format!(
                "losetup --sector-size {sector} $D; echo raw | dd of=$D bs=1K seek={at}"
            ));
            assert_refused(&Rig::new(&data("xfs", "")), &disk, "data with no signature");
        }
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_matching_filesystem_is_checked_and_reused() {
    for filesystem in ["xfs", "ext4"] {
        let (disk, rig) = (
            Loop::with_marker(filesystem),
            Rig::new(&data(filesystem, "")),
        );
        rig.attach("vdb", &disk, "one");
        rig.wrap("e2fsck", "");
        rig.nodeboot("plan").exits(0).says("reuse");
        rig.run().exits(0);
        assert_eq!(rig.read("data/marker"), "precious\n");
        assert_eq!(
            rig.read("testbed/calls").contains("e2fsck -p"),
            filesystem == "ext4"
        );
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_disk_whose_reads_fail_is_not_taken_for_blank() {
    let (outer, rig) = (Loop::holding("mkfs.xfs -q $D"), Rig::new(&data("ext4", "")));
    rig.sh(&format!("mkdir outer; mount {} outer", outer.path));
    let disk = Loop::in_folder(&rig.path("outer"));
    disk.sh("mkfs.ext4 -q $D");
    let before = disk.checksum();
    // Every read of an image on a filesystem that has been shut down is an I/O error.
    rig.sh("xfs_io -x -c 'shutdown -f' outer");
    assert_eq!(disk.sh("blkid -p $D || echo $?"), "2");
    rig.attach("vdb", &disk, "one");
    rig.wrap("mkfs.ext4", "");
    rig.run().exits(1).says("/dev/vdb cannot be read: I");
    assert_eq!(rig.read("testbed/calls"), "");

    drop(disk);
    crate::support::eventually("the image to be let go", || {
        rig.sh("umount outer || echo busy").is_empty()
    });
    let after = outer.sh("mount $D $M; cksum < $M/nodeboot-disk-*; umount $M");
    assert_eq!(after, before);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn probes_that_see_nothing_or_fail_do_not_make_a_disk_blank() {
    let (disk, rig) = (Loop::with_marker("ext4"), Rig::new(&data("ext4", "")));
    rig.wrap("blkid", "exit 2");
    rig.wrap("wipefs", "exit 0");
    assert_refused(&rig, &disk, "ext4 superblock");
    rig.wrap("wipefs", "exit 1");
    assert_refused(&rig, &Loop::blank(), "cannot be probed");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_disk_in_use_is_refused_even_if_a_wipe_is_asked_for() {
    let (disk, rig) = (
        Loop::with_marker("ext4"),
        Rig::new(&data("xfs", "wipe = true")),
    );
    rig.sh(&format!("mkdir mnt; mount -o ro {} mnt", disk.path));
    assert_refused(&rig, &disk, "is mounted on");
    rig.reboot();

    let mut exclusively = File::options();
    exclusively.read(true).custom_flags(nix::libc::O_EXCL);
    let claim = exclusively.open(&disk.path).unwrap();
    assert_refused(&rig, &disk, "is busy");
    drop(claim);

    rig.want("{ device = '/dev/vda', mount = '/data', wipe = true }");
    rig.run()
        .exits(1)
        .says("/dev/vda is, or is part of, the root disk");
    assert_eq!(rig.sh("stat -c %b dev/vda"), "0");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn an_encrypted_volume_that_reads_as_noise_is_blank() {
    let noise = "dd if=/dev/urandom of=$D bs=1M count=320";
    let (disk, rig) = (Loop::holding(noise), Rig::new(&data("xfs", "")));
    rig.attach("vdb", &disk, "one");
    rig.nodeboot("plan").exits(0).says("proven blank");
    rig.run().exits(0);
    assert_eq!(rig.mounts(), [format!("/data xfs {}", disk.path)]);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_wipe_is_done_once_even_if_the_root_disk_is_replaced() {
    let disk = Loop::holding("printf 'label: gpt\\n,9M\\n,\\n' | sfdisk $D");
    let rig = Rig::new(&data("xfs", "wipe = true"));
    rig.attach("vdb", &disk, "one");
    rig.run().exits(0).says("a wipe was asked for");
    rig.write("data/new", "kept");
    for between in [Rig::reboot, Rig::replace_root, |_: &Rig| ()] {
        between(&rig);
        rig.run().exits(0).says("reused");
        assert_eq!(rig.read("data/new"), "kept");
    }

    // On another instance, a volume made from its snapshot is a new volume.
    rig.reboot();
    rig.become_instance("i-0fedcba9876543210");
    rig.attach("vdb", &disk, "two");
    rig.run().exits(0).says("a wipe was asked for");
    assert_eq!(rig.read("data/new"), "");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn only_nodeboots_own_interrupted_mkfs_is_redone() {
    let in_progress = r#"printf '\1' | dd of="${!#}" bs=1 seek=126 conv=notrunc"#;
    let no_superblock = r#"dd if=/dev/zero of="${!#}" bs=1024 seek=1 count=1 conv=notrunc"#;
    for (filesystem, damage) in [("xfs", in_progress), ("ext4", no_superblock)] {
        let (disk, rig) = (Loop::blank(), Rig::new(&data(filesystem, "")));
        let mkfs = format!("mkfs.{filesystem}");
        rig.attach("vdb", &disk, "one");
        rig.wrap(
            &mkfs,
            &format!("$REAL \"$@\"; {damage}; kill -KILL $PPID; exit"),
        );
        rig.run().exits(-1);
        rig.unwrap(&mkfs);

        let elsewhere = Rig::new(&data(filesystem, ""));
        assert_refused(&elsewhere, &disk, "damaged");
        rig.reboot();
        rig.run().exits(0).says("interrupted");
        assert_eq!(rig.mounts(), [format!("/data {filesystem} {}", disk.path)]);
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_filesystem_used_since_an_interrupted_run_is_kept() {
    for filesystem in ["xfs", "ext4"] {
        let (disk, rig) = (Loop::blank(), Rig::new(&data(filesystem, "")));
        let mkfs = format!("mkfs.{filesystem}");
        rig.attach("vdb", &disk, "one");
        rig.wrap(&mkfs, "$REAL \"$@\"; kill -KILL $PPID; exit");
        rig.run().exits(-1);
        rig.unwrap(&mkfs);
        disk.sh("mount $D $M; echo precious > $M/marker; umount $M");
        rig.run().exits(0);
        assert_eq!(rig.read("data/marker"), "precious\n");
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_failed_mount_never_leads_to_a_format() {
    let (disk, rig) = (
        Loop::blank(),
        Rig::new(&data("xfs", "mount-options = ['nonsense']")),
    );
    rig.attach("vdb", &disk, "one");
    rig.run().exits(1).says("mount");
    let before = disk.checksum();
    rig.run().exits(1).says("mount");
    assert_eq!(disk.checksum(), before);
    assert_eq!(
        sh(&format!("blkid -p -o value -s TYPE {}", disk.path)),
        "xfs"
    );
}
