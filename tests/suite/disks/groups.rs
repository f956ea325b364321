//! LVM groups, with the real tools. A logical volume takes a kernel's help, so these have none.

use super::rig::{Loop, RUN, Rig, sh};

const GROUP: &str =
    "volume-groups = [{ name = 'g', disks = [{ serial = 'a' }, { serial = 'b' }] }]";

/// A machine whose LVM sees only these disks, and has these further settings for devices.
fn with_group(disks: &[Loop; 2], settings: &str) -> Rig {
    let rig = Rig::new("");
    rig.configure(GROUP);
    rig.attach("vdb", &disks[0], "a");
    rig.attach("vdc", &disks[1], "b");
    let (root, [one, other]) = (rig.path(""), disks.each_ref().map(|disk| &disk.path));
    let root = root.display();
    rig.write(
        "etc/lvm/lvm.conf",
        &format!(
            r#"devices {{
                scan = [ "/dev", "{root}/dev" ]
                obtain_device_list_from_udev = 0
                global_filter = [ "a|^{one}$|", "a|^{other}$|", "r|.*|" ]
                {settings}
            }}
            global {{
                activation = 0
                locking_dir = "{root}/run/lvm"
            }}
            "#
        ),
    );
    rig.wrap("lvm", &format!("export LVM_SYSTEM_DIR={root}/etc/lvm"));
    rig
}

fn lvm(rig: &Rig, words: &str) -> String {
    sh(&format!(
        "{} {words} | xargs",
        rig.path("testbed/bin/lvm").display()
    ))
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_group_that_the_devices_file_hides_is_added_to_it() {
    let disks = [Loop::blank(), Loop::blank()];
    with_group(&disks, "use_devicesfile = 0")
        .run()
        .exits(0)
        .says("made on");

    let rig = with_group(&disks, "use_devicesfile = 1");
    rig.write("etc/lvm/devices/system.devices", "");
    assert_eq!(lvm(&rig, "vgs --noheadings -o vg_name"), "");
    rig.nodeboot("plan").exits(0).says("nodeboot made it");
    assert_eq!(rig.read("etc/lvm/devices/system.devices"), "");
    rig.run().exits(0).says("found on");
    assert_eq!(lvm(&rig, "vgs --noheadings -o vg_name,pv_count"), "g 2");

    // A file that listed only these would hide every other disk.
    let rig = with_group(&disks, "use_devicesfile = 1");
    rig.run().exits(0).says("found on");
    assert!(!rig.path("etc/lvm/devices/system.devices").exists());
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_group_that_was_used_after_a_killed_run_is_not_made_again() {
    let disks = [Loop::blank(), Loop::blank()];
    let rig = with_group(&disks, "use_devicesfile = 0");
    let wrapper = rig.read("testbed/bin/lvm");
    let killing = "$REAL \"$@\" || exit; [[ $1 != vgcreate ]] || kill -KILL $PPID";
    rig.program("lvm", &wrapper.replace("exec $REAL \"$@\"", killing));
    rig.run().exits(-1);
    rig.nodeboot("plan").exits(0).says("interrupted");
    lvm(
        &rig,
        "lvcreate --activate n --zero n --name theirs --extents 1 g",
    );
    rig.run().exits(0).says("found on");
    assert_eq!(lvm(&rig, "lvs --noheadings -o lv_name"), "theirs");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn a_group_whose_disks_read_as_blank_is_refused_until_all_are_named_for_a_wipe() {
    let disks = [Loop::blank(), Loop::blank()];
    let rig = with_group(&disks, "use_devicesfile = 0");
    rig.run().exits(0);
    for zeroed in &disks {
        zeroed.sh("blkdiscard -fz $D");
        let ran = rig
            .nodeboot(&format!("{RUN} --wipe-if-refused /dev/vdb"))
            .exits(1);
        ran.says("is known to have held")
            .says("--wipe-if-refused /dev/vdb,/dev/vdc");
    }
    let ran = rig.nodeboot(&format!("{RUN} --wipe-if-refused /dev/vdb,/dev/vdc"));
    ran.exits(0).says("made on");
}
