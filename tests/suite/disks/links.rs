//! Mount points are compared by where their links lead.

use super::rig::{Loop, Rig};

/// A machine with a blank disk for each mount point, after a script has run in its root.
fn with_volumes(script: &str, points: &[&str]) -> (Vec<Loop>, Rig) {
    let disks = Vec::from_iter(points.iter().map(|_| Loop::blank()));
    let volumes = (points.iter().enumerate())
        .map(|(index, point)| format!("{{ serial = 's{index}', mount = '{point}' }}"));
    let rig = Rig::new(&Vec::from_iter(volumes).join(", "));
    for (index, disk) in disks.iter().enumerate() {
        rig.attach(&format!("nvme{index}n1"), disk, &format!("s{index}"));
    }
    rig.sh(script);
    (disks, rig)
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn places_that_could_never_be_mounted_are_refused_before_any_disk_is_changed() {
    for (script, points, cause) in [
        (
            "mkdir data; ln -s data link",
            &["/data", "/link"][..],
            "both lead to /data",
        ),
        ("ln -s data link", &["/data", "/link"], "both lead to /data"),
        ("ln -s loop loop", &["/loop"], "lead nowhere"),
        ("touch file", &["/file"], "not a directory"),
        ("touch file", &["/file/data"], "not a directory"),
    ] {
        let (disks, rig) = with_volumes(script, points);
        let blank = disks[0].checksum();
        rig.nodeboot("plan").exits(0).says("refuse").says(cause);
        rig.run().exits(1).says(cause);
        assert!(disks.iter().all(|disk| disk.checksum() == blank), "{cause}");
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_child_by_way_of_a_link_is_mounted_after_its_parent() {
    for script in [
        "mkdir -p data/child; ln -s data/child link",
        "ln -s data/child link",
    ] {
        let (disks, rig) = with_volumes(script, &["/link", "/data"]);
        // The parent is the slower, whether it is formatted or reused.
        rig.wrap("mkfs.xfs", "[[ ${!#} != */nvme1n1 ]] || sleep 0.5");
        rig.wrap("mount", "[[ ${!#} != */data ]] || sleep 0.5");
        let expected = [
            format!("/data xfs {}", disks[1].path),
            format!("/data/child xfs {}", disks[0].path),
        ];
        for _ in 0..2 {
            rig.run().exits(0);
            assert_eq!(rig.mounts(), expected);
            rig.reboot();
        }
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_link_that_shows_only_on_a_mounted_volume_cannot_stack_two_disks() {
    for (target, code, expected) in [("other", 1, &[0, 2][..]), ("other/child", 0, &[0, 2, 1])] {
        let (disks, rig) = with_volumes("true", &["/data", "/data/link", "/other"]);
        disks[0].sh(&format!(
            "mkfs.xfs -q $D; mount $D $M; ln -s ../{target} $M/link; umount $M"
        ));
        // The link is seen first, which must not win it the place.
        rig.wrap("mkfs.xfs", "[[ ${!#} != */nvme2n1 ]] || sleep 1");
        rig.run().exits(code);
        let sources = Vec::from_iter(
            rig.mounts()
                .iter()
                .map(|it| it.rsplit(' ').next().unwrap().to_owned()),
        );
        assert_eq!(
            sources,
            Vec::from_iter(expected.iter().map(|index| disks[*index].path.clone()))
        );
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_link_that_its_parents_volume_covers_is_not_followed() {
    let (_disks, rig) = with_volumes("mkdir a b; ln -s ../b a/link", &["/a", "/a/link", "/b"]);
    let config = rig.read("etc/nodeboot/config.toml");
    rig.configure(&config.replace("'/a'", "'/a', carry-over = false"));
    rig.run().exits(0);
    assert_eq!(rig.mounts().len(), 3);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn volumes_that_would_each_wait_for_the_other_are_refused() {
    let (_disks, rig) = with_volumes("mkdir a b; ln -s b to-b; ln -s a to-a", &["/x", "/y"]);
    rig.want(
        "{ serial = 's0', mount = '/to-b/one', bind = ['/a'] },
        { serial = 's1', mount = '/to-a/two', bind = ['/b'] }",
    );
    rig.run()
        .exits(1)
        .says("would each have to be mounted first");
    assert!(rig.mounts().is_empty());
}
