//! Scheduled Events, and the health endpoint.

use std::time::Duration;

use nodeboot::testing::azure::VM_NAME;
use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::Reply;

use super::vm;
use crate::support::{CLUSTER, LIFECYCLE, Running, Vm, eventually, script, tracer};

const HEALTHY: &str = r#"200 {"ApplicationHealthState":"Healthy"}"#;
const TEN_MINUTES: Duration = Duration::from_secs(600);

/// In service, with one pod. `more` starts in `[lifecycle]`.
fn watched(more: &str, is_protected: bool) -> (Vm, Running) {
    let vm = vm(&[CLUSTER, LIFECYCLE, more, &tracer("bye", "pre-terminate")].concat());
    vm.nodeboot("run").exits(0);
    vm.run_pod(Pod {
        is_protected,
        ..Pod::named("web")
    });
    let watch = vm.start("watch");
    (vm, watch)
}

fn schedule(vm: &Vm, kind: &str, machines: &[&str]) -> String {
    vm.azure().model().schedule(kind, machines, TEN_MINUTES)
}

fn acknowledged(vm: &Vm) -> Vec<String> {
    vm.azure().model().acknowledged.clone()
}

#[test]
fn a_reboot_or_redeploy_is_drained_for_and_acknowledged_and_the_node_comes_back() {
    for kind in ["Reboot", "Redeploy"] {
        let (vm, watch) = watched("", false);
        let id = schedule(&vm, kind, &[&VM_NAME.to_uppercase()]);
        eventually("the acknowledgement", || acknowledged(&vm) == [id.clone()]);
        vm.lets_watch_poll();
        assert!(vm.is_empty() && vm.is_cordoned() && vm.trace().is_empty());
        drop(watch);
        vm.reboot();
        vm.azure().model().events.clear();
        vm.nodeboot("run").exits(0);
        let _watch = vm.start("watch");
        eventually("the uncordon", || !vm.is_cordoned());
    }
}

/// As from the portal.
fn restart(vm: &Vm, machines: &[&str]) -> String {
    let mut azure = vm.azure().model();
    let id = azure.schedule("Reboot", machines, TEN_MINUTES);
    azure.events.last_mut().unwrap()["EventSource"] = "User".into();
    id
}

#[test]
fn a_users_restart_of_this_vm_alone_goes_ahead_at_once_if_the_key_says_so() {
    for response in ["ignore", "cordon", "drain"] {
        let keys = "approve-user-events = true\nmaintenance-lead = '1m'\n";
        let (vm, _watch) = watched(&format!("{keys}maintenance = '{response}'\n"), false);
        schedule(&vm, "Redeploy", &[VM_NAME]);
        restart(&vm, &[VM_NAME, "workers_1"]);
        let mut refusal = Some(Reply::new(500, ""));
        vm.intercept(move |request| refusal.take_if(|_| request.method == "POST"));
        let id = restart(&vm, &[VM_NAME]);
        eventually("the approval", || !acknowledged(&vm).is_empty());
        vm.lets_watch_poll();
        assert_eq!(acknowledged(&vm), [id]);
        assert_eq!(vm.is_cordoned(), response != "ignore");
        assert_eq!(vm.is_empty(), response == "drain");
    }
}

#[test]
fn a_users_restart_waits_its_time_unasked_and_for_a_drain_that_is_unfinished() {
    for keys in [
        "maintenance = 'ignore'\n",
        "maintenance = 'cordon'\n",
        "approve-user-events = true\ndrain-timeout = '1s'\n",
    ] {
        let (vm, watch) = watched(keys, true);
        restart(&vm, &[VM_NAME]);
        if keys.contains("drain") {
            watch.wait_for_log("out of time");
        }
        vm.lets_watch_poll();
        vm.lets_watch_poll();
        assert!(acknowledged(&vm).is_empty(), "{keys}");
    }
}

#[test]
fn a_vm_that_has_launched_is_healthy_before_metadata_answers_but_its_clone_is_not() {
    let vm = vm(&[CLUSTER, LIFECYCLE].concat());
    vm.nodeboot("run").exits(0);
    vm.reboot();
    vm.intercept(|_| Some(Reply::new(503, "")));
    let watch = vm.start("watch");
    eventually("the endpoint", || !vm.probe("/rich").is_empty());
    assert_eq!(vm.probe("/rich"), HEALTHY);
    assert!(!watch.log().contains("last good"), "{}", watch.log());

    drop(watch);
    vm.write("sys/class/dmi/id/board_asset_tag", "");
    vm.write("sys/class/dmi/id/product_uuid", "another");
    let watch = vm.start("watch");
    watch.wait_for_log("HTTP 503");
    assert_eq!(vm.probe("/rich"), "");
}

#[test]
fn a_freeze_a_neighbours_event_and_a_distant_one_ask_nothing() {
    let (vm, _watch) = watched("", false);
    schedule(&vm, "Freeze", &[VM_NAME]);
    schedule(
        &vm,
        "Terminate",
        &["workers_1", "workers_100", "workers00000a"],
    );
    vm.azure()
        .model()
        .schedule("Redeploy", &[VM_NAME], TEN_MINUTES * 400);
    vm.lets_watch_poll();
    vm.lets_watch_poll();
    assert!(!vm.is_cordoned() && acknowledged(&vm).is_empty());
}

#[test]
fn an_event_that_names_another_vm_too_is_drained_for_and_never_acknowledged() {
    let (vm, _watch) = watched("", false);
    schedule(&vm, "Terminate", &["workers_1", VM_NAME]);
    eventually("the end", || {
        vm.nodeboot("status").stdout.contains("names other VMs")
    });
    assert!(vm.is_empty() && vm.trace() == "bye");
    assert!(vm.requests().iter().all(|request| request.method == "GET"));
}

#[test]
fn an_event_cancelled_during_the_drain_is_undone_with_no_script_run() {
    for kind in ["Terminate", "Reboot"] {
        let (vm, _watch) = watched("", true);
        schedule(&vm, kind, &[VM_NAME]);
        eventually("the cordon", || vm.is_cordoned());
        vm.azure().model().events.clear();
        eventually("the uncordon", || !vm.is_cordoned());
        assert!(!vm.is_empty() && vm.trace().is_empty() && acknowledged(&vm).is_empty());
    }
}

#[test]
fn a_reply_that_is_no_list_cancels_nothing() {
    let (vm, watch) = watched("", false);
    schedule(&vm, "Reboot", &[VM_NAME, "workers_1"]);
    eventually("the drain", || vm.is_empty());
    for body in [
        "",
        "<html></html>",
        "{}",
        r#"{"Events":[{"EventType":"Reboot"}]}"#,
    ] {
        vm.intercept(move |_| Some(Reply::new(200, body)));
        vm.lets_watch_poll();
        assert!(vm.is_cordoned(), "{body}");
    }
    watch.wait_for_log("wrong shape");
}

#[test]
fn an_unfinished_drain_hastens_a_termination_but_not_a_reboot() {
    let (vm, watch) = watched("drain-timeout = '1s'\n", true);
    schedule(&vm, "Reboot", &[VM_NAME]);
    eventually("the end", || {
        watch.log().contains("error: drain: out of time")
    });
    assert!(acknowledged(&vm).is_empty());
    let id = schedule(&vm, "Terminate", &[VM_NAME]);
    eventually("the acknowledgement", || acknowledged(&vm) == [id.clone()]);
}

#[test]
fn a_slow_first_answer_is_waited_for_and_not_asked_for_again() {
    let vm = vm(&[CLUSTER, LIFECYCLE].concat());
    vm.nodeboot("run").exits(0);
    let before = vm.requests_to("scheduledevents").len();
    let mut slow = Some(Reply::new(200, r#"{"Events":[]}"#).after(Duration::from_secs(12)));
    vm.intercept(move |request| slow.take_if(|_| request.path.ends_with("events")));
    let watch = vm.start("watch");
    watch.wait_for_log("switching it on");
    assert_eq!(vm.probe("/rich"), HEALTHY);
    watch.wait_for_log("can be read again");
    vm.lets_watch_poll();
    let asked = vm.requests_to("scheduledevents");
    assert!(asked[before + 1].at - asked[before].at >= Duration::from_secs(12));
}

#[test]
fn health_comes_with_the_first_ready_and_outlasts_a_control_plane_outage() {
    let config = [CLUSTER, LIFECYCLE, "[kubelet]\nready-timeout = '1s'"].concat();
    let vm = vm(&config).without_network_plugin();
    let watch = vm.start("watch");
    eventually("the endpoint", || vm.probe("/rich") == "503");
    assert_eq!(vm.probe("/binary"), "503");
    assert!(vm.probe("/").starts_with("404"));
    vm.turn_ready();
    vm.nodeboot("run").exits(0);
    assert_eq!([vm.probe("/rich"), vm.probe("/binary")], [HEALTHY; 2]);

    drop(watch);
    vm.reboot();
    vm.cluster.intercept(|_| Some(Reply::new(503, "")));
    vm.nodeboot("run").exits(1);
    let _watch = vm.start("watch");
    eventually("the endpoint", || !vm.probe("/rich").is_empty());
    let _idle = Vec::from_iter((0..20).map(|_| vm.health_connection().unwrap()));
    assert_eq!([vm.probe("/rich"), vm.probe("/binary")], [HEALTHY; 2]);
}

#[test]
fn a_failed_launch_is_unhealthy_to_both_kinds_of_probe_and_may_be_tried_again() {
    let failing = script("check", "post-ready", "[ -e $NODEBOOT_ROOT/mended ]");
    let vm = vm(&[CLUSTER, LIFECYCLE, &failing].concat());
    vm.nodeboot("run").exits(1);
    let _watch = vm.start("watch");
    let unhealthy = r#"{"ApplicationHealthState":"Unhealthy"}"#;
    eventually("the endpoint", || {
        vm.probe("/rich") == format!("200 {unhealthy}")
    });
    assert_eq!(vm.probe("/binary"), format!("503 {unhealthy}"));
    vm.write("mended", "");
    vm.nodeboot("run").exits(0);
    assert_eq!(vm.probe("/binary"), HEALTHY);
}
