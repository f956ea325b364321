//! A disk that has lost its signature is not taken for a blank one.

use super::refusals::{assert_refused, data};
use super::rig::{Loop, MIB, RUN, Rig};

const GIB: u64 = 1 << 30;
const ZERO_ALL: &str = "blkdiscard -fz $D";

/// Overwrites each of these stretches of MiB in turn, and sees that nothing is then formatted.
fn assert_never_formatted(size: u64, stretches: &[(u32, u32)]) {
    for filesystem in ["xfs", "ext4"] {
        let partition =
            |label| format!("echo 2048, | sfdisk -qX {label} $D; partx -u $D; P=${{D}}p1");
        for layout in ["P=$D".to_owned(), partition("dos"), partition("gpt")] {
            let (disk, rig) = (Loop::of_size(size), Rig::new(&data(filesystem, "")));
            let head = rig.path("testbed/head");
            let head = head.display();
            disk.sh(&format!(
                "{layout}; mkfs.{filesystem} -q $P; blockdev --flushbufs $D
                dd if=$D of={head} bs=1M count=8"
            ));
            for program in [&format!("mkfs.{filesystem}"), "e2fsck", "mount"] {
                rig.wrap(program, "exit 8");
            }
            for source in ["zero", "urandom"] {
                for (start, count) in stretches {
                    disk.sh(&format!(
                        "dd if={head} of=$D bs=1M
                        dd if=/dev/{source} of=$D bs=1M seek={start} count={count} conv=fsync
                        partx -d $D || true; partx -a $D || true"
                    ));
                    rig.attach("vdb", &disk, "one");
                    rig.sh("rm -rf var/lib/nodeboot");
                    rig.run().exits(1);
                    assert!(
                        !rig.read("testbed/calls").contains("mkfs"),
                        "{size} bytes of {filesystem}, {layout}, {count} MiB of {source} at {start}"
                    );
                }
            }
        }
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_filesystem_whose_start_is_overwritten_is_not_formatted() {
    assert_never_formatted(GIB, &[(0, 1), (0, 8)]);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn full_no_filesystem_of_any_size_is_formatted_whichever_of_its_first_8_mib_are_overwritten() {
    let stretches = Vec::from_iter((0..8).map(|start| (start, 1)).chain([(0, 8)]));
    for size in [GIB, 100 * GIB, 2 << 40, 15 << 40] {
        assert_never_formatted(size, &stretches);
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn blank_ends_do_not_make_a_disk_blank() {
    let ends = |source: &str| {
        format!(
            "for at in 0 {}; do dd if=/dev/{source} of=$D bs=1M seek=$at count=1; done",
            MIB - 1
        )
    };
    let noise = format!("dd if=/dev/urandom of=$D bs=1M count={MIB}");
    for (script, cause) in [
        (
            format!("mkfs.xfs -q $D; {}", ends("urandom")),
            "a superblock of xfs",
        ),
        (
            format!("{noise}; mkfs.xfs -qK $D; {}", ends("urandom")),
            "a superblock of xfs",
        ),
        (
            format!("mkfs.ext4 -q $D; {}", ends("zero")),
            "a superblock of ext4",
        ),
        (ends("urandom"), "data with no signature"),
        (
            "dd if=<(yes words) of=$D bs=1M seek=71 count=20 iflag=fullblock".to_owned(),
            "data with no signature",
        ),
    ] {
        assert_refused(&Rig::new(&data("xfs", "")), &Loop::holding(&script), cause);
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_disk_that_held_a_volume_is_refused_even_if_it_reads_as_blank() {
    for keys in ["", "wipe = true"] {
        let (disk, rig) = (Loop::blank(), Rig::new(&data("ext4", keys)));
        rig.attach("vdb", &disk, "one");
        rig.run().exits(0);
        rig.reboot();
        disk.sh(ZERO_ALL);
        let before = disk.checksum();
        // Another selector and another place release the pin, but not what is known of the disk.
        let moved = format!("{{ serial = 'one', mount = '/moved', {keys} }}");
        for volume in [data("ext4", keys), moved] {
            rig.want(&volume);
            rig.nodeboot("plan").exits(0).says("is known to have held");
            let ran = rig.run().exits(1).says("is known to have held");
            ran.says("nodeboot run --wipe-if-refused /dev/vdb");
            assert_eq!(disk.checksum(), before);
        }
        rig.nodeboot("plan --wipe-if-refused /dev/vdb")
            .exits(0)
            .says("format");
        rig.nodeboot(&format!("{RUN} --wipe-if-refused /dev/vdb"))
            .exits(0);
        assert_eq!(rig.mounts(), [format!("/moved xfs {}", disk.path)]);
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_first_wipe_starts_a_known_disk_afresh_and_instance_store_needs_none() {
    let disks = [Loop::blank(), Loop::blank()];
    let local = "{ instance-store = true, mount = '/local' }";
    let rig = Rig::new(&format!("{local}, {}", data("xfs", "")));
    rig.attach("vdb", &disks[0], "one");
    rig.attach_instance_store("vdc", &disks[1], "two");
    rig.run().exits(0);
    rig.reboot();
    disks.iter().for_each(|disk| drop(disk.sh(ZERO_ALL)));
    rig.want(&format!("{local}, {}", data("xfs", "wipe = true")));
    let ran = rig.run().exits(0);
    ran.says("vdb as xfs (a wipe was asked for)")
        .says("vdc as xfs (proven blank)");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_wipe_on_the_command_line_takes_only_the_named_disk_and_only_if_it_is_refused() {
    let (disk, rig) = (Loop::with_marker("ext4"), Rig::new(&data("xfs", "")));
    rig.attach("vdb", &disk, "one");
    let before = disk.checksum();
    rig.nodeboot(&format!("{RUN} --wipe-if-refused /dev/vdc"))
        .exits(1);
    assert_eq!(disk.checksum(), before);

    let wiping = format!("{RUN} --wipe-if-refused /dev/vdb");
    rig.nodeboot(&wiping).exits(0).says("a wipe was asked for");
    rig.write("data/new", "kept");
    rig.reboot();
    rig.nodeboot(&wiping).exits(0).says("reused");
    assert_eq!(rig.read("data/new"), "kept");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn data_put_on_a_disk_after_an_attempt_that_wrote_nothing_is_kept() {
    let later = [
        "echo precious | dd of=$D",
        "echo precious | dd of=$D bs=4K seek=9",
        "dd if=<(yes words) of=$D bs=1M seek=1 count=20 iflag=fullblock",
        "dd if=/dev/urandom of=$D bs=1M count=2",
        "dd if=<(yes n | tr '\\n' '\\0') of=$D bs=1M seek=1 count=20 iflag=fullblock",
        "mkfs.ext4 -q $D; dd if=/dev/zero of=$D bs=4K count=1",
    ];
    for is_killed in [false, true] {
        let rig = Rig::new(&data("ext4", "mkfs-options = ['-O', 'nonsense']"));
        rig.wrap(
            "mkfs.ext4",
            if is_killed {
                "kill -KILL $PPID; exit"
            } else {
                ""
            },
        );
        for script in later {
            let disk = Loop::blank();
            rig.attach("vdb", &disk, "one");
            rig.run().exits(if is_killed { -1 } else { 1 });
            let has_intent = rig
                .read("var/lib/nodeboot/volumes.json")
                .contains("\"one\"");
            assert_eq!(has_intent, is_killed);
            disk.sh(script);
            assert_refused(&rig, &disk, "data with no signature");
        }
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_filesystem_that_was_finished_as_the_run_was_killed_is_not_made_again() {
    let (disk, rig) = (Loop::blank(), Rig::new(&data("ext4", "")));
    rig.attach("vdb", &disk, "one");
    rig.wrap("mkfs.ext4", "$REAL \"$@\"; kill -KILL $PPID; exit");
    rig.run().exits(-1);
    // This leaves no sign of a mount.
    disk.sh("echo precious > $M/marker; debugfs -w -R \"write $M/marker marker\" $D");
    let damaged = disk.copy();
    damaged.sh("dd if=/dev/zero of=$D bs=1M count=1");
    assert_refused(&rig, &damaged, "a superblock of ext4");
    rig.attach("vdb", &disk, "one");
    rig.run().exits(0).says("reused");
    assert_eq!(rig.read("data/marker"), "precious\n");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn mkfs_killed_at_any_write_is_done_again_on_zeros_and_on_noise() {
    let noise = Loop::holding(&format!("dd if=/dev/urandom of=$D bs=1M count={MIB}"));
    let stride = if super::kills::is_full() { 1.3 } else { 6.0 };
    for filesystem in ["xfs", "ext4"] {
        for background in [&Loop::blank(), &noise] {
            let mut write = 2_u32;
            loop {
                let (disk, rig) = (background.copy(), Rig::new(&data(filesystem, "")));
                let mkfs = format!("mkfs.{filesystem}");
                rig.attach("vdb", &disk, "one");
                let calls = "pwrite64,write,fallocate";
                let killer = format!("-e trace={calls} -e inject={calls}:signal=KILL:when={write}");
                let first =
                    format!("strace -o /dev/null {killer} $REAL \"$@\" || kill -KILL $PPID; exit");
                rig.wrap(&mkfs, &first);
                if rig.run().code == 0 {
                    assert!(write > 12, "mkfs was never killed");
                    break;
                }
                rig.unwrap(&mkfs);
                println!("{filesystem} was killed at write {write}");
                rig.run().exits(0);
                write = (f64::from(write) * stride).ceil() as u32;
            }
        }
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn what_mkfs_objects_to_is_quoted_and_its_usage_text_is_not() {
    for (filesystem, options, cause) in [
        ("xfs", "['-i', 'sze=512']", "unknown option -i sze=512"),
        ("ext4", "['-Y']", "invalid option"),
    ] {
        let rig = Rig::new(&data(filesystem, &format!("mkfs-options = {options}")));
        let disk = Loop::blank();
        rig.attach("vdb", &disk, "one");
        rig.run().exits(1).says(cause).never_says("Usage");
    }
}
