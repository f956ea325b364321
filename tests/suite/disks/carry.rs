//! What a directory held is on the volume that covers it.

use std::process::Command;

use super::rig::{Loop, Rig};
use super::store::{MANIFEST, POPULATE};
use crate::support::{Running, eventually};

const STORE: &str = "var/lib/containerd";

fn populated(volume: &str, disk: &Loop) -> (Rig, String) {
    let rig = Rig::new(volume);
    rig.attach("vdb", disk, "a");
    rig.sh(&format!(
        "mkdir var; mount -t tmpfs none var; mkdir -p {STORE}; cd {STORE}; {POPULATE}"
    ));
    let original = manifest(&rig);
    (rig, original)
}

fn manifest(rig: &Rig) -> String {
    rig.sh(&format!("cd {STORE}; {MANIFEST}"))
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn everything_is_carried_over_with_the_service_stopped() {
    for place in [
        "mount = '/var/lib/containerd'",
        "mount = '/var/lib/containerd', filesystem = 'ext4'",
        "mount = '/mnt/v', bind = ['/var/lib/containerd', '/var/log/pods']",
    ] {
        let disk = Loop::blank();
        let (rig, original) = populated(&format!("{{ serial = 'a', {place} }}"), &disk);
        rig.write("run/units/containerd.service", "");
        rig.run().exits(0).says("carried /var/lib/containerd over");
        assert_eq!(manifest(&rig), original);
        assert!(
            rig.sh(&format!("findmnt -no SOURCE {STORE}"))
                .starts_with(&disk.path)
        );
        let mut calls = rig.systemctl();
        calls.retain(|call| call.ends_with("containerd.service") && !call.starts_with("is-"));
        assert_eq!(
            calls,
            [
                "stop containerd.service",
                "start --no-block containerd.service"
            ]
        );

        rig.sh(&format!("umount {STORE}"));
        assert_eq!(manifest(&rig), original, "the original has changed");
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_volume_with_content_is_never_copied_over() {
    let disk = Loop::with_marker("ext4");
    let (rig, _) = populated(
        "{ serial = 'a', mount = '/var/lib/containerd', filesystem = 'ext4' }",
        &disk,
    );
    rig.run().exits(0);
    assert_eq!(rig.sh(&format!("ls -A {STORE}")), "lost+found\nmarker");

    // Nor is one that its user has emptied.
    rig.sh(&format!("rm {STORE}/marker; umount {STORE}"));
    rig.run().exits(0);
    assert_eq!(rig.sh(&format!("ls -A {STORE}")), "lost+found");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_carry_over_goes_on_from_what_the_volume_shows() {
    for left_behind in [
        "mkdir -p $M/.nodeboot-1-partial/copy; truncate -s 5 $M/.nodeboot-1-partial/copy/tool",
        "cp -a $S $M/.nodeboot-1-complete;
         setfattr -n security.selinux -v system_u:object_r:container_file_t:s0 $M/.n*/layers/blob
         mv $M/.nodeboot-1-complete/{layers,tool} $M",
    ] {
        let disk = Loop::blank();
        let (rig, original) = populated("{ serial = 'a', mount = '/var/lib/containerd' }", &disk);
        let source = rig.path(STORE);
        disk.sh(&format!(
            "S={}; mkfs.xfs -q $D; mount $D $M\n{left_behind}\numount $M",
            source.display()
        ));
        rig.run().exits(0);
        assert_eq!(manifest(&rig), original);
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_volume_too_small_for_the_copy_is_not_mounted() {
    let disk = Loop::blank();
    let volume = "{ serial = 'a', mount = '/var/lib/containerd', filesystem = 'ext4', mkfs-options = ['-N', '16', '-G', '1'] }";
    let (rig, _) = populated(volume, &disk);
    rig.sh(&format!("cd {STORE}; touch $(seq 2000)"));
    let original = manifest(&rig);
    rig.run()
        .exits(1)
        .says("cannot carry")
        .says("No space left");
    assert_eq!(rig.mounts(), ["/var tmpfs none"]);
    assert_eq!(manifest(&rig), original);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_mount_that_is_busy_for_a_moment_does_not_fail_the_carry() {
    let (rig, disk) = (
        Rig::new("{ serial = 'one', mount = '/data' }"),
        Loop::blank(),
    );
    rig.attach("vdb", &disk, "one");
    rig.write("data/old", "precious");
    let tried = rig.path("testbed/tried");
    let tried = tried.display();
    rig.wrap(
        "umount",
        &format!("[ -e {tried} ] || {{ touch {tried}; cd \"$1\"; }}"),
    );
    rig.run().exits(0).says("carried /data over");
    assert_eq!(rig.read("testbed/calls").matches("umount").count(), 2);
    assert_eq!(rig.read("data/old"), "precious");
}

const ON_STORE: &str = "{ serial = 'a', mount = '/var/lib/containerd' }";

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_copy_that_did_not_fit_is_made_once_the_disk_is_larger() {
    let disk = Loop::blank();
    let (rig, _) = populated(ON_STORE, &disk);
    rig.sh(&format!("head -c 300M /dev/zero > {STORE}/large"));
    let original = manifest(&rig);
    rig.run().exits(1).says("No space left");
    disk.enlarge();
    rig.run().exits(0).says("grew it").says("carried");
    assert_eq!(manifest(&rig), original);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn paths_of_any_length_and_a_file_called_lost_and_found_are_carried() {
    let listing = "cd data; find . -mindepth 1 -printf '%p %y %m %n %T@\\n' | sort
        find . -type f -execdir cat {} ';'";
    let (disk, rig) = (
        Loop::blank(),
        Rig::new("{ serial = 'a', mount = '/data', filesystem = 'ext4' }"),
    );
    rig.attach("vdb", &disk, "a");
    rig.sh("mkdir data; cd data; top=$PWD; echo same > lost+found
        for _ in $(seq 40); do mkdir $(printf %0250d 0); cd 0*; echo same > file; done
        ln file $top/link");
    let original = rig.sh(listing);
    rig.run().exits(0).says("carried /data over");
    assert_eq!(rig.sh(listing), original);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_volume_that_holds_only_a_file_called_lost_and_found_is_not_copied_over() {
    let disk = Loop::holding("mkfs.xfs -q $D; mount $D $M; echo kept > $M/lost+found; umount $M");
    let (rig, _) = populated(ON_STORE, &disk);
    rig.run().exits(0).says("kept what it holds");
    assert_eq!(rig.sh(&format!("cat {STORE}/*")), "kept");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn another_program_that_writes_there_is_named_and_left_running() {
    let (disk, rig) = (Loop::blank(), Rig::new("{ serial = 'a', mount = '/data' }"));
    rig.attach("vdb", &disk, "a");
    rig.write("data/log", "old");
    let mut programs = [">>", "<"].map(|way| {
        let script = format!("exec sleep 600 3{way} {}", rig.path("data/log").display());
        let program = Running::start(Command::new("sh").args(["-c", &script]));
        let id = program.id();
        rig.sh(&format!("ln -s /proc/{id} proc/{id}"));
        eventually("its start", || {
            rig.read(&format!("proc/{id}/comm")) == "sleep\n"
        });
        program
    });
    let [writer, reader] = programs
        .each_ref()
        .map(|it| format!("sleep (process {})", it.id()));
    rig.run()
        .exits(0)
        .says("writing beneath the mount")
        .says(&writer)
        .never_says(&reader);
    assert!(!programs[0].has_exited());
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn mounts_that_containerd_leaves_when_it_is_stopped_are_taken_away() {
    let disk = Loop::blank();
    let (rig, _) = populated(ON_STORE, &disk);
    rig.sh(&format!(
        "mkdir -p {STORE}/tmpmounts/containerd-mount{{1,2}}"
    ));
    let original = manifest(&rig);
    // One is there at the first look, and the other comes just before the stop.
    let mount = |index: u8| format!("mount --bind {STORE}/layers {STORE}/tmpmounts/*{index}");
    rig.sh(&mount(1));
    let stop = format!("stop) (cd \"$root\"; {});", mount(2));
    rig.program(
        "systemctl",
        &rig.read("testbed/bin/systemctl").replace("stop)", &stop),
    );
    rig.nodeboot("plan")
        .exits(0)
        .says("unmount /var/lib/containerd/tmpmounts/containerd-mount1");
    rig.run().exits(0).says("carried");
    assert_eq!(rig.mounts().len(), 2);
    assert_eq!(manifest(&rig), original);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_copy_counts_only_if_the_service_stayed_down() {
    let disk = Loop::blank();
    let (rig, _) = populated(ON_STORE, &disk);
    let (systemctl, unit) = (
        rig.read("testbed/bin/systemctl"),
        "run/units/containerd.service",
    );
    rig.write(unit, "");
    rig.program("systemctl", &systemctl.replace("stop) rm", "stop) :"));
    rig.run()
        .exits(1)
        .says("something keeps starting containerd.service");
    assert_eq!(rig.mounts(), ["/var tmpfs none"]);
    assert_eq!(
        rig.systemctl()[0],
        "daemon-reload",
        "the guard is read before any stop"
    );

    // Started once more, it writes until it is stopped again.
    let stop = format!("stop) (cd \"$root\"; echo stopped >> {STORE}/stops);");
    rig.program("systemctl", &systemctl.replace("stop)", &stop));
    let start = format!("touch {}", rig.path(unit).display());
    rig.wrap("mount", &format!("[[ ${{!#}} != */staging/* ]] || {start}"));
    rig.run().exits(0).says("carried");
    assert_eq!(rig.read(&format!("{STORE}/stops")), "stopped\nstopped\n");
}
