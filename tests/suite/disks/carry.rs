//! What a directory held is on the volume that covers it.

use super::rig::{Loop, Rig};
use super::store::{MANIFEST, POPULATE};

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
