//! What `plan` says of volumes is what `run` then does, over seeded layouts and histories.

use fastrand::Rng;
use serde_json::json;

use super::rig::{Loop, Rig};
use crate::support::assert_run_follows_plan;

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn the_units_that_systemd_made_from_old_lines_are_stopped_as_plan_said() {
    for keys in ["", ", persist = false", ", bind = ['/var/lib/docker']"] {
        let (old, new, rig) = (Loop::blank(), Loop::blank(), Rig::new(""));
        rig.attach("vdb", &old, "old");
        rig.attach("vdc", &new, "new");
        rig.want("{ serial = 'old', mount = '/data', bind = ['/var/lib/docker'] }");
        rig.nodeboot("run").exits(0);
        rig.reboot();
        rig.write("run/systemd/generator/data.mount", "");
        rig.write("run/systemd/generator/var-lib-docker.mount", "");
        rig.want(&format!("{{ serial = 'new', mount = '/data'{keys} }}"));
        let plan = assert_run_follows_plan(&rig, &[]);
        assert_eq!(plan["actions"][0], "systemctl stop -- data.mount");
        assert_eq!(plan["actions"][1], "systemctl daemon-reload");
        let files = plan["files"].as_array().unwrap().iter();
        assert_eq!(files.filter(|file| file["path"] == "/etc/fstab").count(), 1);
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn run_formats_mounts_guards_and_stops_exactly_what_plan_said() {
    let mut seen = String::new();
    for seed in 0..5 {
        let mut rng = Rng::with_seed(seed);
        let disks = [(); 2].map(|()| {
            if rng.bool() {
                Loop::with_marker("ext4")
            } else {
                Loop::blank()
            }
        });
        let rig = Rig::new("");
        rig.attach("vdb", &disks[0], "one");
        rig.attach("vdc", &disks[1], "two");
        rig.write("var/lib/docker/old", "");
        let layouts = [
            (
                "one",
                rng.choice([
                    "mount = '/data'",
                    "mount = '/data', bind = ['/var/lib/containerd']",
                ]),
            ),
            (
                "two",
                rng.choice([
                    "mount = '/var/lib/docker'",
                    "mount = '/logs', persist = false",
                ]),
            ),
        ];
        for round in 0..4 {
            let wanted = layouts.iter().filter(|_| rng.u8(..4) > 0);
            let wanted = wanted.map(|(serial, keys)| {
                format!(
                    "{{ serial = '{serial}', filesystem = 'ext4', {} }}",
                    keys.unwrap()
                )
            });
            rig.want(&Vec::from_iter(wanted).join(", "));
            if rng.bool() {
                rig.reboot();
            }
            for unit in ["containerd", "docker"].into_iter().filter(|_| rng.bool()) {
                rig.write(&format!("run/units/{unit}.service"), "");
            }
            println!("seed {seed}, round {round}");
            seen += &assert_run_follows_plan(&rig, &[]).to_string();
        }
    }
    for word in [
        "\"format\"",
        "\"reuse\"",
        "\"remove\"",
        "/etc/fstab",
        "start --no-block docker",
    ] {
        assert!(seen.contains(word), "no seed led to {word}");
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn plan_names_each_mount_growth_and_change_of_owner_that_run_then_makes() {
    let (disk, rig) = (Loop::blank(), Rig::new(""));
    rig.attach("vdb", &disk, "one");
    for program in ["mount", "umount", "chown", "xfs_growfs"] {
        rig.wrap(program, "");
    }
    let follows = |keys: &str, steps: &[&str], programs: &str| {
        rig.want(&format!("{{ serial = 'one', mount = '/data', {keys} }}"));
        rig.write("testbed/calls", "");
        (rig.nodeboot("plan --diff").exits(0)).says(&format!("), {}\n", steps.join(", ")));
        let plan = assert_run_follows_plan(&rig, &[]);
        assert_eq!(plan["volumes"][0]["steps"], json!(steps));
        assert_eq!(rig.sh("cut -d' ' -f1 testbed/calls | xargs"), programs);
    };
    // A new filesystem is mounted without the program.
    follows("owner = '1'", &["mount /data", "chown 1"], "chown");
    assert_eq!(rig.mounts(), [format!("/data xfs {}", disk.path)]);
    follows(
        "owner = '2', mode = '0700'",
        &["chown 2", "chmod 0700"],
        "chown",
    );
    assert_eq!(rig.sh("stat -c %u:%a data"), "2:700");
    let bound = "bind = ['/srv/a'], persist = false";
    follows(bound, &["bind /srv/a"], "mount");
    disk.enlarge();
    follows(bound, &["grow"], "xfs_growfs");
    rig.reboot();
    follows(bound, &["mount /data", "bind /srv/a"], "mount mount");
    let private = "mode = '0710', persist = false";
    follows(private, &["chmod 0710"], "");
    rig.reboot();
    follows(private, &["mount /data"], "mount");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn plan_shows_a_mount_coming_back_after_a_new_parent_has_displaced_it() {
    for (keys, again) in [
        ("mount = '/srv/a'", "mount /srv/a"),
        ("mount = '/data', bind = ['/srv/a']", "bind /srv/a"),
    ] {
        let (child, parent, rig) = (Loop::blank(), Loop::blank(), Rig::new(""));
        rig.attach("vdb", &child, "child");
        rig.attach("vdc", &parent, "parent");
        let child = format!("{{ serial = 'child', {keys} }}");
        rig.want(&child);
        rig.nodeboot("run").exits(0);
        rig.want(&format!("{child}, {{ serial = 'parent', mount = '/srv' }}"));
        let plan = assert_run_follows_plan(&rig, &[]);
        let steps = |index: usize| &plan["volumes"][index]["steps"];
        assert_eq!(*steps(0), json!([again]));
        assert_eq!(*steps(1), json!(["unmount /srv/a", "mount /srv"]));
    }
}
