//! Clearing a machine before it is imaged.

use std::os::unix::fs::symlink;

use crate::support::{CLUSTER, Machine, Ran, nodeboot, tracer};

const GUARD: &str = "etc/systemd/system/containerd.service.d/20-nodeboot-volumes.conf";
const PKI: &str = "var/lib/kubelet/pki";
const THEIR_MOUNT: &str = "LABEL=root / ext4 defaults 0 1\n";

fn clear(machine: &Machine, flags: &[&str]) -> Ran {
    let mut command = nodeboot();
    command.args(["clear", "--root"]).arg(machine.path(""));
    Ran::of(command.args(flags))
}

fn used_machine() -> Machine {
    let machine = Machine::new(&[CLUSTER, &tracer("once", "pre-bootstrap")].concat());
    machine.nodeboot("run").exits(0);
    for date in ["2026-01-01", "2026-10-01"] {
        machine.write(&format!("{PKI}/kubelet-client-{date}.pem"), "key");
    }
    let current = machine.path(&format!("{PKI}/kubelet-client-current.pem"));
    symlink("kubelet-client-2026-10-01.pem", current).unwrap();
    machine.write(GUARD, "[Unit]\n");
    let ours = "UUID=1 /data xfs nofail,x-nodeboot=1 0 0\n";
    machine.write("etc/fstab", &[THEIR_MOUNT, ours].concat());
    machine
}

#[test]
fn without_consent_it_only_lists() {
    let machine = used_machine();
    let before = machine.lasting_files();
    clear(&machine, &[])
        .exits(2)
        .says("Would remove the fstab line for /data")
        .says("bootstrap-kubelet.conf")
        .says("--yes");
    assert_eq!(machine.lasting_files(), before);
}

#[test]
fn only_the_configuration_keeps_a_secret_and_the_next_run_is_a_first_one() {
    let machine = used_machine();
    machine.write("etc/kubernetes/theirs.conf", "kept");
    clear(&machine, &["--yes"]).exits(0);
    for (path, (_, _, content)) in machine.lasting_files() {
        let has_token = String::from_utf8_lossy(&content).contains("canary0123456789");
        assert_eq!(has_token, path.ends_with("config.toml"), "{path:?}");
    }
    for folder in [PKI, "var/lib/nodeboot", "etc/kubernetes/kubelet"] {
        let left: Vec<_> = machine.path(folder).read_dir().unwrap().collect();
        assert!(left.is_empty(), "{left:?}");
    }
    assert!(!machine.path(GUARD).exists());
    assert!(!machine.path("var/lib/kubelet/kubeconfig").exists());
    assert_eq!(machine.read("etc/fstab"), THEIR_MOUNT);
    assert_eq!(machine.read("etc/kubernetes/theirs.conf"), "kept");
    clear(&machine, &[]).exits(0).says("nothing to clear");

    machine.reboot();
    machine.nodeboot("run --skip start").exits(0);
    assert_eq!(machine.trace().matches("once").count(), 2);
}

#[test]
fn the_record_of_volumes_and_files_that_the_image_had_are_kept() {
    let machine = Machine::new(CLUSTER);
    let kept = ["etc/kubernetes/pki/ca.crt", "var/lib/nodeboot/volumes.json"];
    machine.write(kept[0], "the image's own");
    machine.nodeboot("run").exits(0);
    machine.write(kept[1], "{}");
    clear(&machine, &["--yes"]).exits(0).says("Removed");
    assert!(kept.iter().all(|path| machine.path(path).exists()));
}

#[test]
fn during_a_run_by_hand_it_refuses_and_stops_nothing() {
    let machine = Machine::new(CLUSTER).without_network_plugin();
    let running = machine.start("run");
    running.wait_for_log("waiting for Node");
    machine.write("run/systemd/system/.keep", "");
    let before = (machine.systemctl(), machine.lasting_files());
    let mut command = nodeboot();
    command
        .args(["clear", "--yes", "--root"])
        .arg(machine.path(""));
    command.env("PATH", machine.path("testbed/bin"));
    Ran::of(&mut command).exits(1).says("nothing was changed");
    assert_eq!((machine.systemctl(), machine.lasting_files()), before);

    // A run by nodeboot's own unit is stopped along with the kubelet.
    let cgroup = format!("proc/{}/cgroup", running.id());
    machine.write(&cgroup, "0::/system.slice/nodeboot.service");
    machine.write("usr/lib/systemd/system/nodeboot.service", "");
    let kill = format!(
        "kill -KILL {0}; while grep -q ' {0} ' /proc/locks; do :; done",
        running.id()
    );
    machine.program(
        "systemctl",
        &format!("#!/bin/sh\nPATH=/usr/bin:/bin\n[ $2 != nodeboot.service ] || {{ {kill}; }}\n"),
    );
    Ran::of(&mut command).exits(0).says("Removed");
}
