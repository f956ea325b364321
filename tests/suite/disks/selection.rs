//! Finding the right disk, at the first boot and at later ones.

use super::rig::{Loop, RUN, Rig};

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn disks_that_swap_kernel_names_keep_their_mounts() {
    for serials in [["one", "two"], ["", ""]] {
        let (first, second) = (Loop::blank(), Loop::blank());
        let rig = Rig::new(
            "{ device = '/dev/nvme1n1', mount = '/a' }, { device = '/dev/nvme2n1', mount = '/b' }",
        );
        rig.attach("nvme1n1", &first, serials[0]);
        rig.attach("nvme2n1", &second, serials[1]);
        rig.run().exits(0);
        rig.write("a/name", "a");
        rig.reboot();
        rig.attach("nvme2n1", &first, serials[0]);
        rig.attach("nvme1n1", &second, serials[1]);
        rig.run().exits(0);
        assert_eq!([rig.read("a/name"), rig.read("b/name")], ["a", ""]);

        // Now the root disk has the configured name.
        rig.reboot();
        rig.attach("nvme0n1", &second, serials[1]);
        rig.detach("nvme1n1");
        rig.sh("mv sys/block/vda sys/block/nvme1n1; mv dev/vda dev/nvme1n1");
        rig.run().exits(0);
        assert_eq!(rig.read("a/name"), "a");
        assert!(
            !rig.read("var/lib/nodeboot/volumes.json")
                .contains("nvme0n1")
        );
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_declared_name_is_found_with_no_link_and_none_is_made() {
    let (disk, rig) = (
        Loop::blank(),
        Rig::new("{ device = '/dev/sdf', mount = '/data' }"),
    );
    rig.attach("xvdf", &disk, "");
    rig.run().exits(0);
    assert_eq!(rig.mounts(), [format!("/data xfs {}", disk.path)]);
    assert!(!rig.path("dev/sdf").is_symlink());
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn late_disks_are_awaited_together_and_a_miss_lists_what_was_seen() {
    let (late, prompt) = (Loop::blank(), Loop::blank());
    let rig = Rig::new(
        "{ serial = 'late', mount = '/late' }, { serial = 'prompt', mount = '/prompt' },
         { serial = 'never', mount = '/extra', optional = true, wait = '200ms' }",
    );
    rig.attach("vdb", &prompt, "prompt");
    rig.nodeboot("plan")
        .exits(0)
        .says("2m for a disk with serial late");
    let running = rig.start(RUN);
    running.wait_for_log("waiting for a disk with serial late");
    running.wait_for_log("volume /prompt: formatted");
    rig.attach("vdc", &late, "late");
    running
        .wait()
        .exits(0)
        .says("going on without optional volume /extra");
    assert_eq!(rig.mounts().len(), 2);

    rig.want("{ serial = 'never', mount = '/extra', wait = '200ms' }");
    let missed = rig
        .run()
        .exits(1)
        .says("serial never did not appear within 200ms");
    missed
        .says("/dev/vda (320MiB, serial root, root disk)")
        .says("/dev/vdc (320MiB, serial late");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn every_mix_of_kept_and_replaced_disks_boots() {
    for (keeps_root, keeps_data) in [(true, true), (true, false), (false, true), (false, false)] {
        let (old, new) = (Loop::blank(), Loop::blank());
        let rig =
            Rig::new("{ device = '/dev/xvdb', mount = '/mnt/v', bind = ['/var/lib/kubelet'] }");
        rig.write("var/lib/kubelet/baked", "old image");
        rig.attach("xvdb", &old, "old");
        rig.run().exits(0);
        rig.write("var/lib/kubelet/written", "since");
        rig.reboot();
        if !keeps_root {
            rig.replace_root();
            rig.write("var/lib/kubelet/baked", "new image");
        }
        if !keeps_data {
            rig.attach("xvdb", &new, "new");
        }
        rig.run().exits(0);

        let found = ["baked", "written"].map(|name| rig.read(&format!("var/lib/kubelet/{name}")));
        let expected = match (keeps_root, keeps_data) {
            (_, true) => ["old image", "since"],
            (true, false) => ["old image", ""],
            (false, false) => ["new image", ""],
        };
        assert_eq!(found, expected);
        let uuid = if keeps_data { &old } else { &new }.sh("blkid -p -o value -s UUID $D");
        assert!(
            rig.read("etc/fstab")
                .contains(&format!("UUID={uuid} /mnt/v "))
        );
        assert_eq!((rig.own_lines().len(), rig.mounts().len()), (2, 2));
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_pods_volume_of_the_same_size_is_never_touched_even_when_ours_is_late() {
    for selector in ["size = '320MiB'", "device = '/dev/vdb'"] {
        for pod in [Loop::blank(), Loop::with_marker("xfs")] {
            let volume = |wait| format!("{{ {selector}, mount = '/data', wait = '{wait}' }}");
            let (own, rig) = (Loop::blank(), Rig::new(&volume("200ms")));
            rig.attach("vdb", &own, "own");
            rig.run().exits(0);
            rig.reboot();
            let (before, lines) = (pod.checksum(), rig.own_lines());
            rig.attach("vdb", &pod, "pod");
            rig.run().exits(1).says("pinned to (own) did not appear");
            assert_eq!(rig.own_lines(), lines);

            rig.want(&volume("1m"));
            let running = rig.start(RUN);
            running.wait_for_log("waiting for the disk that it is pinned to");
            rig.attach("vdc", &own, "own");
            running.wait().exits(0);
            assert_eq!(rig.mounts(), [format!("/data xfs {}", own.path)]);
            assert_eq!(pod.checksum(), before);
        }
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_replacement_with_content_must_be_a_copy_or_be_named() {
    let (own, stranger) = (Loop::blank(), Loop::with_marker("xfs"));
    let rig = Rig::new("{ device = '/dev/xvdb', mount = '/data' }");
    rig.attach("xvdb", &own, "own");
    rig.run().exits(0);
    rig.write("data/marker", "ours");
    rig.reboot();

    let restored = own.copy();
    rig.attach("xvdb", &restored, "restored");
    rig.run().exits(0);
    assert_eq!(rig.read("data/marker"), "ours");
    rig.reboot();

    rig.attach("xvdb", &stranger, "stranger");
    rig.run()
        .exits(1)
        .says("not the disk that this volume is pinned to");
    // As systemd would, from the line that names the old disk.
    rig.attach("xvdc", &restored, "restored");
    rig.sh(&format!("mount {} data", restored.path));
    rig.want("{ serial = 'stranger', mount = '/data' }");
    rig.run().exits(0);
    assert_eq!(rig.mounts(), [format!("/data xfs {}", stranger.path)]);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn blanked_instance_store_is_made_again_and_has_no_line_to_wait_on() {
    let rig = Rig::new("{ instance-store = 'each', mount = '/mnt/disks', filesystem = 'ext4' }");
    for serials in [["AWS2", "AWS1"], ["AWS4", "AWS3"]] {
        let disks = [Loop::blank(), Loop::blank()];
        rig.attach_instance_store("nvme1n1", &disks[0], serials[0]);
        rig.attach_instance_store("nvme2n1", &disks[1], serials[1]);
        rig.run().exits(0).says("formatted");
        rig.write("mnt/disks/1/file", "kept");
        rig.reboot();
        rig.run().exits(0).never_says("formatted");
        assert!(
            rig.mounts()
                .contains(&format!("/mnt/disks/1 ext4 {}", disks[1].path))
        );
        assert_eq!(rig.read("mnt/disks/1/file"), "kept");
        assert!(rig.own_lines().is_empty());
        rig.reboot();
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn without_instance_store_a_volume_falls_back_or_is_skipped_at_once() {
    let (disk, rig) = (
        Loop::blank(),
        Rig::new("{ instance-store = true, mount = '/a', optional = true }"),
    );
    rig.attach("xvdb", &disk, "ebs");
    rig.run().exits(0).says("no instance store");
    rig.want("{ instance-store = 'raid10', mount = '/a', fallback.device = 'sdb' }");
    rig.run().exits(0);
    assert_eq!(rig.mounts(), [format!("/a xfs {}", disk.path)]);
    assert_eq!(rig.own_lines().len(), 1);
}
