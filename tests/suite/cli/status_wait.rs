//! `status --wait`.

use crate::support::{CLUSTER, Machine, eventually, script};

#[test]
fn it_waits_from_before_the_boot_until_its_end() {
    let machine = Machine::new(CLUSTER).without_network_plugin();
    let mut waiting = machine.start("status --wait --json");
    let run = machine.start("run");
    eventually("the wait for Ready", || {
        machine
            .read("run/nodeboot/boot.json")
            .contains("network plugin")
    });
    (machine.nodeboot("status --wait --timeout 10ms").exits(1))
        .says("has not ended within 10ms")
        .says("network plugin");
    assert!(!waiting.has_exited());
    machine.turn_ready();
    assert_eq!(waiting.wait().json()["result"], "in-service");
    run.wait().exits(0);
}

#[test]
fn it_exits_1_unless_the_boot_succeeded() {
    let machine = Machine::new(&[CLUSTER, &script("bad", "pre-kubelet", "exit 3")].concat());
    machine
        .nodeboot("status --wait --timeout 10ms")
        .exits(1)
        .says("no boot has begun within 10ms");
    machine.nodeboot("run").exits(1);
    machine.nodeboot("status").exits(0);
    machine
        .nodeboot("status --wait")
        .exits(1)
        .says("exited with status 3");

    machine.configure(&[CLUSTER, &script("slow", "pre-kubelet", "sleep 600")].concat());
    let run = machine.start("run");
    eventually("the script", || {
        machine.read("run/nodeboot/boot.json").contains("slow")
    });
    let id = nix::unistd::Pid::from_raw(run.id() as i32);
    nix::sys::signal::kill(id, nix::sys::signal::SIGTERM).unwrap();
    run.wait();
    machine
        .nodeboot("status --wait")
        .exits(1)
        .says("was interrupted");
}

#[test]
fn a_script_that_waits_for_its_own_boot_is_told_so() {
    let wait = format!(
        "{} status --wait --root \"$NODEBOOT_ROOT\"",
        env!("CARGO_BIN_EXE_nodeboot")
    );
    let scripts = [
        script("wait", "post-ready", &wait),
        script("again", "failed", &wait),
    ];
    let machine = Machine::new(&[CLUSTER, &scripts.concat()].concat());
    (machine.nodeboot("run").exits(1))
        .says("wait| error: the boot is waiting for what started this command")
        .says("again| error: the boot failed");
}
