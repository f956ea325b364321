//! A partial run leaves alone the volumes that it does not know of.

use super::rig::{Loop, Rig};
use crate::support::CLUSTER;

/// A node whose cluster and volume are both in its user data.
fn booted(disk: &Loop, keys: &str) -> Rig {
    let rig = Rig::new("");
    rig.configure("version = 1");
    let volume = format!("volumes = [{{ serial = 'one', mount = '/data', {keys} }}]\n");
    rig.cloud.model().user_data = Some([&volume, CLUSTER].concat().into());
    rig.attach("vdb", disk, "one");
    rig.run().exits(0);
    assert!(rig.guard("kubelet").contains("=/data/"));
    rig
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_volume_keeps_its_lines_and_guards_until_a_whole_run_takes_it_out() {
    for keys in ["bind = ['/var/lib/docker']", "persist = false"] {
        let disk = Loop::blank();
        let rig = booted(&disk, keys);
        let stored = || rig.tree(&["etc/fstab", "etc/systemd", "var/lib/nodeboot/volumes.json"]);
        let before = stored();
        rig.nodeboot("plan --no-user-data").never_says("remove");
        rig.nodeboot("run --no-user-data").exits(0);
        rig.cloud.model().user_data = None;
        let config = rig.path("etc/nodeboot/config.toml");
        rig.nodeboot(&format!("run --config {}", config.display()))
            .exits(0);
        rig.nodeboot("run --skip scripts").exits(0);
        assert_eq!(stored(), before);

        rig.nodeboot("run").exits(0);
        assert!(rig.own_lines().is_empty() && rig.guard("kubelet").is_empty());
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn an_unmounted_volume_holds_services_back_only_if_fstab_can_mount_it() {
    for persists in [true, false] {
        let disk = Loop::blank();
        let rig = booted(&disk, &format!("persist = {persists}"));
        rig.reboot();
        let ran = rig.nodeboot("run --no-user-data").exits(0);
        assert_eq!(ran.stderr.contains("/data is not mounted"), persists);
        assert_eq!(rig.guard("kubelet").contains("=/data/"), persists);
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_place_that_a_partial_run_gives_to_another_volume_has_one_line() {
    let (disk, other) = (Loop::blank(), Loop::blank());
    let rig = booted(&disk, "bind = ['/srv/a', '/srv/b']");
    rig.attach("vdc", &other, "two");
    rig.want("{ serial = 'two', mount = '/srv/a' }");
    rig.nodeboot("run --no-user-data").exits(0);
    assert_eq!(
        rig.sh("findmnt -F etc/fstab -rno TARGET,FSTYPE"),
        "/ ext4\n/data xfs\n/srv/a xfs\n/srv/b none"
    );
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_bind_keeps_its_line_and_guard_through_a_partial_run_of_its_volume() {
    let disk = Loop::blank();
    let rig = booted(&disk, "bind = ['/srv/a']");
    rig.want("{ serial = 'one', mount = '/data' }");
    let stored = || rig.tree(&["etc/fstab", "etc/systemd", "var/lib/nodeboot/volumes.json"]);
    let before = stored();
    rig.nodeboot("run --no-user-data").exits(0);
    assert_eq!(stored(), before);

    rig.cloud.model().user_data = None;
    rig.nodeboot("run").exits(0);
    assert!(rig.own_lines().len() == 1 && !rig.guard("kubelet").contains("/srv/a"));
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_bind_follows_its_volume_to_the_place_that_a_partial_run_gives_it() {
    let disk = Loop::blank();
    let rig = booted(&disk, "bind = ['/srv/a']");
    rig.want("{ serial = 'one', mount = '/moved' }");
    rig.nodeboot("run --no-user-data").exits(0);
    assert!(rig.read("etc/fstab").contains("\n/moved/a /srv/a none"));
    assert!(rig.guard("kubelet").contains("=/srv/a/"));
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_partial_run_warns_of_a_bind_that_services_still_wait_for() {
    let disk = Loop::blank();
    let rig = booted(&disk, "bind = ['/srv/a']");
    rig.want("{ serial = 'one', mount = '/data' }");
    rig.reboot();
    let ran = rig.nodeboot("run --no-user-data").exits(0);
    ran.says("/srv/a is not mounted");
    assert!(rig.guard("kubelet").contains("=/srv/a/"));
}
