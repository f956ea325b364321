//! Disks that share one wipefs are still judged one by one.

use super::rig::{Loop, MIB, Rig};

const NAMES: [&str; 4] = ["vdb", "vdc", "vdd", "vde"];

fn rig_with(disks: &[Loop; 4]) -> Rig {
    let volumes = NAMES.map(|name| format!("{{ serial = '{name}', mount = '/{name}' }}"));
    let rig = Rig::new(&volumes.join(", "));
    for (name, disk) in NAMES.iter().zip(disks) {
        rig.attach(name, disk, name);
    }
    rig
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_signature_that_only_wipefs_sees_stops_its_own_disk_and_no_other() {
    // This RAID controller's mark lies outside nodeboot's own sample.
    let sector = (MIB << 11) - 3087;
    let mark = format!("printf 'Promise Technology, Inc.' | dd of=$D seek={sector}");
    let disks = [
        Loop::blank(),
        Loop::holding(&mark),
        Loop::blank(),
        Loop::holding(&mark),
    ];
    let rig = rig_with(&disks);
    let before = disks[1].checksum();
    let ran = rig.run();
    ran.exits(1)
        .says("/dev/vdc holds promise_fasttrack_raid_member")
        .says("/dev/vde holds promise_fasttrack_raid_member");
    assert_eq!([&disks[1], &disks[3]].map(Loop::checksum), [&*before; 2]);
    assert_eq!(rig.mounts().len(), 2);
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_disk_on_which_wipefs_hangs_and_then_fails_stops_no_other() {
    let disks = NAMES.map(|_| Loop::blank());
    let rig = rig_with(&disks);
    // It hangs among others, and fails alone.
    let trouble = "(($# > 2)) && exec sleep 600; exit 1";
    rig.wrap(
        "wipefs",
        &format!("if [[ $* == */vdc* ]]; then {trouble}; fi"),
    );
    let ran = rig.run().exits(1).says("/dev/vdc cannot be probed");
    ran.says("exited with status 1; it was left untouched");
    assert_eq!(rig.mounts().len(), 3);
}
