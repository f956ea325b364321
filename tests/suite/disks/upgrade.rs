//! Volumes that release 0.1.0 made: its record, fstab lines, guards and the UUIDs on its disks.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::rig::{Loop, Rig};
use crate::support::fixtures::{Tree, recorded};

const VOLUMES: &str = "
    { serial = 'one', mount = '/data', bind = ['/var/lib/containerd'], wipe = true },
    { serial = 'two', mount = '/logs', filesystem = 'ext4' }";

/// The kernel will not mount two xfs filesystems with one UUID, so these tests take turns.
static UUIDS: Mutex<()> = Mutex::new(());

#[derive(Serialize, Deserialize)]
struct Stored {
    uuids: [String; 2],
    files: Tree,
}

fn rig_with(disks: &[Loop; 2]) -> Rig {
    let rig = Rig::new(VOLUMES);
    rig.attach("vdb", &disks[0], "one");
    rig.attach("vdc", &disks[1], "two");
    rig
}

/// The release's files, and disks with its UUIDs that each hold a file.
fn left_by_release() -> (Rig, [Loop; 2]) {
    let stored = recorded("0.1.0/state/volumes.json", || {
        let disks = [Loop::with_marker("ext4"), Loop::blank()];
        let rig = rig_with(&disks);
        rig.run().exits(0);
        let stored = Stored {
            uuids: (disks.each_ref()).map(|disk| disk.sh("blkid -p -o value -s UUID $D")),
            files: rig.tree(&["etc", "run/nodeboot", "var/lib/nodeboot"]),
        };
        serde_json::to_string_pretty(&stored).unwrap() + "\n"
    });
    let Stored { uuids, files } = serde_json::from_str(&stored).unwrap();
    let fill = "mount $D $M; echo precious > $M/marker; umount $M";
    let disks = [
        Loop::holding(&format!("mkfs.xfs -q -m uuid={} $D; {fill}", uuids[0])),
        Loop::holding(&format!("mkfs.ext4 -q -U {} $D; {fill}", uuids[1])),
    ];
    let rig = rig_with(&disks);
    rig.restore(&files);
    (rig, disks)
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn the_releases_volumes_are_mounted_again_with_no_wipe_and_no_rewrite() {
    let _turn = UUIDS.lock();
    let (rig, _disks) = left_by_release();
    let files = rig.tree(&["etc"]);
    rig.reboot();
    rig.run().exits(0).never_says("formatted");
    assert_eq!(rig.sh("cat data/marker logs/marker"), "precious\nprecious");
    assert_eq!(rig.tree(&["etc"]), files);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn the_releases_uuid_alone_shows_that_a_wipe_was_done() {
    let _turn = UUIDS.lock();
    let (rig, _disks) = left_by_release();
    rig.replace_root();
    rig.run().exits(0).never_says("formatted");
    assert_eq!(rig.read("data/marker"), "precious\n");
}
