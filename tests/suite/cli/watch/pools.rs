//! Warm pools: parking, waking and returning.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::Reply;

use super::{is_cordoned, launched, phase, pods, reaches};
use crate::support::{CLUSTER, LIFECYCLE, Machine, eventually, script, tracer};

#[test]
fn the_kubelet_stays_down_in_the_pool_across_reboots() {
    let slow = script(
        "slow",
        "pre-kubelet",
        "[ -e rebooted ] || { echo $$ > started; sleep 600; }",
    );
    let machine = Machine::in_group(&[CLUSTER, LIFECYCLE, &slow].concat(), "Warmed:Stopped");
    let interrupted = machine.start("run");
    eventually("the script", || machine.path("started").exists());
    kill(Pid::from_raw(interrupted.id() as i32), Signal::SIGTERM).unwrap();
    interrupted.wait().exits(1);
    assert!(machine.completions().is_empty());
    machine.write("rebooted", "");
    for _ in 0..2 {
        machine.reboot();
        machine.nodeboot("run").exits(0).says("parked");
        assert!(!machine.kubelet_runs() && !machine.path("run/nodeboot/gate-open").exists());
        assert_eq!(machine.completions(), ["ready CONTINUE"]);
    }
}

#[test]
fn a_missing_target_is_waited_for_where_there_is_a_pool() {
    let machine = Machine::in_group(
        &[CLUSTER, LIFECYCLE, "warm-pool = true"].concat(),
        "Warmed:Stopped",
    );
    let target = machine.cloud.model().group.target.take();
    let running = machine.start("run");
    running.wait_for_log("target-lifecycle-state");
    machine.cloud.model().group.target = target;
    running.wait().exits(0).says("parked");
}

#[test]
fn each_transition_completes_its_own_hook_once_through_every_kind_of_pool() {
    for pool in ["Warmed:Stopped", "Warmed:Running", "Warmed:Hibernated"] {
        let scripts = [
            tracer("once", "pre-bootstrap"),
            tracer("launch", "pre-bootstrap") + "when = 'every-launch'\n",
            tracer("ready", "post-ready"),
            script("bye", "pre-terminate", "echo $NODEBOOT_REASON >> trace"),
        ];
        let machine = launched(&scripts.concat(), pool);
        let mut expected = vec!["ready CONTINUE"];
        for _ in 0..2 {
            assert!(!machine.kubelet_runs());
            machine.move_to("InService");
            if pool == "Warmed:Stopped" {
                machine.reboot();
                machine.nodeboot("run").exits(0);
            }
            let _watch = machine.start("watch");
            reaches(&machine, "in-service");
            assert!(machine.kubelet_runs() && !is_cordoned(&machine));
            machine.cluster.model().pods = vec![Pod::named("web")];
            machine.move_to(pool);
            reaches(&machine, "warm");
            assert!(is_cordoned(&machine) && pods(&machine).is_empty());
            expected.extend(["ready CONTINUE", "drain CONTINUE"]);
            assert_eq!(machine.completions(), expected);
        }
        assert_eq!(
            machine.trace(),
            "once launch launch ready warm-pool launch warm-pool"
        );
        assert!(
            machine
                .cloud
                .model()
                .group
                .calls
                .iter()
                .all(|call| call.accepted || call.result.is_empty())
        );
    }
}

#[test]
fn an_instance_called_into_service_while_it_warms_is_not_continued_before_ready() {
    let slow = script(
        "slow",
        "pre-kubelet",
        "touch started; until [ -e go ]; do sleep 0.05; done",
    );
    let machine = Machine::in_group(&[CLUSTER, LIFECYCLE, &slow].concat(), "Warmed:Running")
        .without_network_plugin();
    let running = machine.start("run");
    eventually("the script", || machine.path("started").exists());
    machine.move_to("InService");
    machine.write("go", "");
    running.wait_for_log("network plugin");
    assert!(machine.completions().is_empty());
    machine.turn_ready();
    running.wait().exits(0);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
}

#[test]
fn a_ready_from_before_the_return_to_the_pool_does_not_count() {
    let machine = launched("", "InService");
    let watch = machine.start("watch");
    machine.move_to("Warmed:Running");
    reaches(&machine, "warm");
    machine.program("systemctl", "#!/bin/sh\n");
    machine.move_to("InService");
    watch.wait_for_log("not from this start of the kubelet");
    machine.turn_ready();
    reaches(&machine, "in-service");
}

#[test]
fn status_shows_the_phase_while_a_run_is_still_waiting_for_metadata() {
    let machine = launched("", "Warmed:Stopped");
    machine.reboot();
    machine.cloud.intercept(|_| Some(Reply::silence()));
    let _running = machine.start("run");
    eventually("a report", || machine.nodeboot("status").code == 0);
    assert_eq!(phase(&machine), "warm");
}
