//! Termination: the drain, the scripts and the hook.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::Reply;

use super::{launched, lets_watch_poll, pods, reaches};
use crate::support::{CLUSTER, LIFECYCLE, Machine, eventually, script, tracer};

#[test]
fn termination_drains_runs_scripts_and_completes_after_a_steady_state_with_no_calls() {
    let parting = script("fails", "pre-terminate", "false") + &tracer("bye", "pre-terminate");
    let machine = launched(
        &(parting + "[metrics]\nfile = '/var/lib/metrics/nodeboot.prom'"),
        "InService",
    );
    machine.cluster.model().pods = vec![
        Pod::named("web"),
        Pod {
            is_daemon: true,
            ..Pod::named("agent")
        },
    ];
    let calls = || {
        (
            machine.cloud.model().group.calls.len(),
            machine.cluster.request_count(),
        )
    };
    let (before, _watch) = (calls(), machine.start("watch"));
    lets_watch_poll(&machine);
    assert_eq!(calls(), before);

    machine.move_to("Terminated");
    reaches(&machine, "terminated");
    assert_eq!(machine.completions(), ["ready CONTINUE", "drain CONTINUE"]);
    assert_eq!(
        (pods(&machine), machine.trace()),
        (vec!["agent".to_owned()], "bye".to_owned())
    );
    let events = machine.cluster.model().events.clone();
    assert_eq!(
        events[1..],
        [
            "Cordoned: the instance is being terminated",
            "Drained: 1 pod(s) evicted: the instance is being terminated"
        ]
    );
    let metrics = || machine.read("var/lib/metrics/nodeboot.prom");
    eventually("metrics", || {
        metrics().contains(r#"nodeboot_run_duration_seconds{run="notice",result="terminated"} "#)
    });
    assert!(metrics().contains(
        r#"nodeboot_step_duration_seconds{run="boot",step="node ready",outcome="done"} "#
    ));
    machine
        .nodeboot("status")
        .exits(0)
        .says("hook drain")
        .says("Lifecycle: terminated");
    machine.reboot();
    machine.nodeboot("run").exits(1).says("being terminated");
}

#[test]
fn the_hook_is_completed_for_a_node_that_never_joined_and_with_the_log_closed() {
    for config in ["kubelet.ready-timeout = '10m'", "kubelet.max-pods = 'lots'"] {
        let machine = Machine::in_group(&[config, CLUSTER, LIFECYCLE].concat(), "InService");
        machine.program("systemctl", "#!/bin/sh\n");
        let booting = machine.start("run");
        booting.wait_for_log(if config.contains("lots") {
            "ABANDON"
        } else {
            "waiting for Node"
        });
        let mut watch = machine
            .command("watch")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        drop(watch.stderr.take());
        machine.move_to("Terminated");
        assert_ne!(booting.wait().code, 0);
        eventually("CONTINUE", || {
            machine
                .completions()
                .last()
                .is_some_and(|last| last == "drain CONTINUE")
        });
        kill(Pid::from_raw(watch.id() as i32), Signal::SIGTERM).unwrap();
        assert!(watch.wait().unwrap().success());
    }
}

#[test]
fn an_api_server_that_is_down_or_a_budget_that_never_yields_does_not_keep_the_hook_open() {
    for is_down in [true, false] {
        let machine = launched("drain-timeout = '2s'", "InService");
        machine.cluster.model().pods = vec![Pod {
            is_protected: true,
            ..Pod::named("db")
        }];
        machine
            .cluster
            .intercept(move |_| is_down.then(Reply::silence));
        let watch = machine.start("watch");
        machine.move_to("Terminated");
        reaches(&machine, "terminated");
        assert_eq!(machine.completions(), ["ready CONTINUE", "drain CONTINUE"]);
        watch.wait_for_log(if is_down {
            "gave up on the API server"
        } else {
            "default/db (held by a disruption budget)"
        });
        assert_eq!(pods(&machine), ["db"]);
    }
}
