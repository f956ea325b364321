//! The launch hook, against an Auto Scaling API that misbehaves in each documented way.

use std::time::{Duration, Instant};

use nodeboot::testing::cluster::Pod;
use nodeboot::testing::ec2::api_error;
use nodeboot::testing::server::Reply;
use serde_json::json;

use crate::support::{CLUSTER, LIFECYCLE, Machine, Ran, eventually, nodeboot, script, tracer};

const COMPLETE: &str = "CompleteLifecycleAction";
const HEARTBEAT: &str = "RecordLifecycleActionHeartbeat";

fn launching(more: &str) -> Machine {
    Machine::in_group(&[more, CLUSTER, LIFECYCLE].concat(), "InService")
}

/// The launch hook's timeout is two seconds, and so is the patience derived from it.
fn launching_briskly(more: &str) -> Machine {
    let lifecycle = LIFECYCLE.replace("\"launch\"", "\"launch\", heartbeat-timeout = \"2s\"");
    Machine::in_group(&[more, CLUSTER, &lifecycle].concat(), "InService")
}

fn actions(machine: &Machine) -> Vec<String> {
    machine
        .cloud
        .requests()
        .iter()
        .filter_map(|request| request.parameter("Action"))
        .collect()
}

fn count(machine: &Machine, action: &str) -> usize {
    actions(machine)
        .iter()
        .filter(|seen| *seen == action)
        .count()
}

/// Answers the first `times` calls of `action` in the group's place.
fn refuse(machine: &Machine, action: &'static str, times: usize, reply: fn() -> Reply) {
    let mut left = 0..times;
    machine.cloud.intercept(move |request| {
        (request.parameter("Action")? == action && left.next().is_some()).then(reply)
    });
}

fn not_active() -> Reply {
    api_error(
        400,
        "ValidationError",
        "No active Lifecycle Action found with instance ID i-1",
    )
}

#[test]
fn a_healthy_launch_costs_two_calls_and_a_reboot_none() {
    let machine = launching("");
    machine.nodeboot("run").exits(0);
    assert_eq!(actions(&machine), [HEARTBEAT, COMPLETE]);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
    machine.nodeboot("run").exits(0);
    machine.reboot();
    machine.nodeboot("run").exits(0);
    assert_eq!(actions(&machine).len(), 2);
}

#[test]
fn throttling_comes_as_http_400_and_is_retried_like_a_server_error() {
    let replies: [fn() -> Reply; 4] = [
        || api_error(400, "Throttling", "Rate exceeded"),
        || api_error(500, "ResourceContention", "busy"),
        || Reply::new(502, "<html>Bad Gateway"),
        || Reply::new(200, ""),
    ];
    for reply in replies {
        let machine = launching("");
        refuse(&machine, COMPLETE, 2, reply);
        machine.nodeboot("run").exits(0);
        assert_eq!(actions(&machine), [HEARTBEAT, COMPLETE, COMPLETE, COMPLETE]);
        assert_eq!(machine.completions(), ["ready CONTINUE"]);
    }
}

#[test]
fn an_api_that_never_answers_holds_up_no_kubelet_and_is_named_on_the_console() {
    let machine = launching("");
    machine
        .cloud
        .intercept(|request| (request.path == "/").then(Reply::silence));
    let _running = machine.start("run");
    eventually("the kubelet", || machine.kubelet_runs());
    let endpoint = machine.cloud.url.origin().ascii_serialization();
    let words =
        format!("the hook ready (attempt 1): {COMPLETE}: {endpoint}: connected, but got no answer");
    eventually(&words, || machine.read("dev/console").contains(&words));
}

#[test]
fn a_skewed_clock_is_corrected_from_the_reply_and_reported() {
    let machine = launching("");
    machine.cloud.model().clock_lead = Duration::from_secs(20 * 60);
    machine
        .nodeboot("run")
        .exits(0)
        .says("clock skew")
        .says("s behind AWS");
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
}

#[test]
fn expired_credentials_are_fetched_again() {
    let machine = launching("").without_network_plugin();
    let running = machine.start("run");
    eventually("a heartbeat", || {
        count(&machine, HEARTBEAT) == 1 && machine.kubelet_runs()
    });
    machine.cloud.model().session_token = "renewed".to_owned();
    machine.turn_ready();
    running.wait().exits(0).says("ExpiredToken");
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
}

#[test]
fn the_group_is_found_without_metadata_tags_and_with_them() {
    for has_tags in [false, true] {
        let machine = launching("");
        machine.configure(&[CLUSTER, &LIFECYCLE.replace("group = \"workers\"", "")].concat());
        let name = "tëam a&b=c";
        machine.cloud.model().group.name = name.to_owned();
        if has_tags {
            machine
                .cloud
                .model()
                .set("tag.aws:autoscaling:groupName".parse().unwrap(), name);
        }
        machine.nodeboot("run").exits(0);
        assert_eq!(machine.completions(), ["ready CONTINUE"]);
        assert_eq!(
            count(&machine, "DescribeAutoScalingInstances"),
            usize::from(!has_tags)
        );
    }
}

#[test]
fn a_missing_permission_ends_a_boot_that_is_under_way() {
    let machine =
        launching("scripts = [{ name = 'slow', stage = 'pre-kubelet', run = 'sleep 600' }]");
    refuse(&machine, HEARTBEAT, 9, || {
        api_error(403, "AccessDenied", "no")
    });
    machine
        .nodeboot("run")
        .exits(1)
        .says("may not call autoscaling:RecordLifecycleActionHeartbeat");
    assert!(!machine.kubelet_runs());
}

#[test]
fn an_unchanged_instance_group_boots_under_a_role_that_may_not_answer_its_hook() {
    let group = "kind: InstanceGroup\nmetadata: {name: a}\nspec: {eks: {configuration: \
                 {lifecycleHooks: [{name: ready, lifecycle: launch}]}}}\n";
    let launching = |native: &str, is_allowed: bool| {
        let machine = Machine::in_group(&[CLUSTER, native].concat(), "InService");
        machine.cloud.model().user_data = Some(group.into());
        machine.cloud.intercept(move |request| {
            let is_denied = request.parameter("Action").is_some() && !is_allowed;
            is_denied.then(|| api_error(403, "AccessDenied", "no"))
        });
        machine
    };
    let machine = launching("", false);
    let ran = machine.nodeboot("run").exits(0).says("in-service");
    ran.says("may not call autoscaling:")
        .says("hook ready is left to another system");
    assert!(machine.kubelet_runs() && machine.completions().is_empty());
    machine.write("group.yaml", group);
    let checked = Ran::of(nodeboot().arg("check").arg(machine.path("group.yaml")));
    checked.exits(0).says(&format!("autoscaling:{HEARTBEAT}"));

    let machine = launching("", true);
    machine.nodeboot("run").exits(0).never_says("warning");
    assert_eq!(machine.completions(), ["ready CONTINUE"]);

    let machine = launching("[[lifecycle.hooks]]\nname = 'ready'", false);
    machine.nodeboot("run").exits(1).says("may not call");
}

#[test]
fn continue_waits_for_this_boots_node_and_for_named_taints_to_go() {
    let machine =
        launching("kubelet.ready-without-taints = ['example.com/gpu']").without_network_plugin();
    machine.program("systemctl", "#!/bin/sh\n");
    let running = machine.start("run");
    let waits_for = |words: &str| {
        running.wait_for_log("waiting for Node");
        eventually(words, || machine.nodeboot("status").stdout.contains(words));
        assert!(machine.completions().is_empty());
    };
    waits_for("no credential yet");
    machine.write(
        "var/lib/kubelet/kubeconfig",
        &machine.read("testbed/kubeconfig"),
    );
    waits_for("there is no such Node");
    machine.cluster.model().report("an-earlier-boot", true);
    waits_for("not from this start of the kubelet");
    machine.cluster.model().report(&machine.boot_id(), false);
    waits_for("network plugin");
    machine
        .cluster
        .model()
        .patch(&json!({ "spec": { "taints": [{ "key": "example.com/gpu" }] } }));
    machine.turn_ready();
    waits_for("the taint example.com/gpu has not been lifted");
    machine
        .cluster
        .model()
        .patch(&json!({ "spec": { "taints": [{ "key": "another" }] } }));
    running.wait().exits(0);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
}

#[test]
fn heartbeats_carry_a_slow_node_past_the_timeout_and_across_a_restart() {
    // The group allows far more than nodeboot is told, so that a busy machine does not matter.
    let timeout = Duration::from_secs(15);
    let [machine, neglected] = [(); 2].map(|()| launching_briskly("").without_network_plugin());
    for one in [&machine, &neglected] {
        one.cloud.model().group.heartbeat_timeout = timeout;
    }
    for until in [Duration::ZERO, timeout + Duration::from_secs(5)] {
        let (_killed, before) = (machine.start("run"), count(&machine, HEARTBEAT));
        eventually("heartbeats", || count(&machine, HEARTBEAT) > before + 2);
        let since = Instant::now();
        eventually("the timeout to pass", || since.elapsed() > until);
    }
    assert_eq!(machine.status()["result"], "interrupted");
    for (one, code, completions) in [(&machine, 0, 1), (&neglected, 1, 0)] {
        one.turn_ready();
        one.nodeboot("run").exits(code);
        assert_eq!(one.completions().len(), completions);
    }
}

#[test]
fn a_node_that_never_turns_ready_is_diagnosed_and_left_to_the_hooks_default() {
    let machine = launching("kubelet.ready-timeout = '2s'").without_network_plugin();
    machine.write(
        "testbed/journal",
        "I0101 1 a.go:1] fine\nE0101 1 b.go:2] cni plugin not initialized\n",
    );
    machine.nodeboot("run").exits(1);
    let console = machine.read("dev/console");
    assert!(
        console.contains("not Ready within 2s: network plugin"),
        "{console}"
    );
    assert!(
        console.contains("kubelet.service: cni plugin not initialized"),
        "{console}"
    );
    assert_eq!(count(&machine, COMPLETE), 0);
    assert!(machine.kubelet_runs());
}

#[test]
fn no_active_action_is_retried_while_the_group_still_waits() {
    let machine = launching("");
    refuse(&machine, COMPLETE, 2, not_active);
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
}

#[test]
fn no_active_action_for_ever_is_reported_as_the_case_that_it_is() {
    for (state, has_hook, code, words) in [
        (Some("InService"), true, 0, "added after this launch"),
        (Some("Pending:Wait"), true, 0, "perhaps for another hook"),
        (Some("Pending:Wait"), false, 1, "no hook named ready"),
        (Some("Pending"), true, 1, "the group has not reached it"),
        (Some("Terminating"), true, 1, "being terminated"),
        (None, true, 0, "in no scaling group"),
    ] {
        let machine = launching_briskly("");
        refuse(&machine, COMPLETE, usize::MAX, not_active);
        machine.cloud.model().group.state = state.map(str::to_owned);
        machine.cloud.model().group.hooks.retain(|_| has_hook);
        machine.nodeboot("run").exits(code).says(words);
        assert!(machine.kubelet_runs());
        let results = machine
            .cloud
            .requests()
            .into_iter()
            .filter_map(|request| request.parameter("LifecycleActionResult"));
        assert!(results.into_iter().all(|result| result == "CONTINUE"));
    }
}

#[test]
fn a_failure_reaches_the_console_and_the_failed_scripts_before_abandon() {
    let failed = script("ship", "failed", "echo \"$NODEBOOT_ERROR\" > trace");
    let machine = launching("");
    machine.configure(
        &[
            CLUSTER,
            LIFECYCLE,
            &script("bad", "pre-kubelet", "exit 2"),
            &failed,
        ]
        .concat(),
    );
    let (console, trace) = (machine.path("dev/console"), machine.path("trace"));
    machine.cloud.intercept(move |request| {
        let was_said = [&console, &trace].map(|path| {
            std::fs::read_to_string(path)
                .unwrap_or_default()
                .contains("bad: it exited with status 2")
        });
        (request.parameter("Action")? == COMPLETE && was_said != [true; 2])
            .then(|| api_error(400, "TooEarly", ""))
    });
    machine.nodeboot("run").exits(1);
    assert_eq!(machine.completions(), ["ready ABANDON"]);
    assert!(
        !machine
            .systemctl()
            .iter()
            .any(|call| call.contains("start"))
    );
    machine.configure(&[CLUSTER, LIFECYCLE].concat());
    machine.nodeboot("run").exits(1).says("being terminated");
}

#[test]
fn a_launch_that_fails_after_ready_is_drained_before_it_is_abandoned() {
    let machine = launching("scripts = [{ name = 'smoke', stage = 'post-ready', run = 'false' }]");
    machine.cluster.model().pods = vec![Pod {
        is_protected: true,
        ..Pod::named("web")
    }];
    let running = machine.start("run");
    running.wait_for_log("held by a disruption budget");
    assert!(machine.completions().is_empty());
    machine.cluster.model().pods[0].is_protected = false;
    running.wait().exits(1);
    assert_eq!(machine.completions(), ["ready ABANDON"]);
    assert!(machine.cluster.model().pods.is_empty() && !machine.kubelet_runs());
    assert!(machine.cluster.model().events[0].starts_with("BootFailed: post-ready smoke"));
}

#[test]
fn a_failure_in_service_abandons_and_drains_nothing() {
    let flaky = script("flaky", "post-ready", "test ! -e broken") + "when = 'every-boot'\n";
    for was_completed_by_us in [true, false] {
        let machine = launching("");
        machine.configure(&[CLUSTER, LIFECYCLE, &flaky].concat());
        machine
            .nodeboot(if was_completed_by_us {
                "run"
            } else {
                "run --skip hooks"
            })
            .exits(0);
        machine.cloud.model().group.hooks.clear();
        machine.move_to("InService");
        let completions = count(&machine, COMPLETE);
        machine.cluster.model().pods = vec![Pod::named("web")];
        machine.write("broken", "");
        machine.reboot();
        machine.nodeboot("run").exits(1);
        assert_eq!(count(&machine, COMPLETE), completions);
        assert!(machine.kubelet_runs() && machine.cluster.model().pods.len() == 1);
    }
}

#[test]
fn a_held_instance_is_kept_alive_and_can_be_run_again() {
    let machine = launching("");
    let held = LIFECYCLE.replace(
        "\"launch\"",
        "\"launch\", on-failure = \"hold\", heartbeat-timeout = \"1s\"",
    );
    machine.configure(
        &[
            CLUSTER,
            &held,
            &script("check", "pre-kubelet", "test -e mended"),
            &tracer("last", "post-ready"),
        ]
        .concat(),
    );
    machine.nodeboot("run").exits(1).says("held for inspection");
    let (beats, _watch) = (count(&machine, HEARTBEAT), machine.start("watch"));
    eventually("heartbeats", || count(&machine, HEARTBEAT) > beats + 2);
    assert!(machine.completions().is_empty());
    machine.write("mended", "");
    machine.nodeboot("run").exits(0);
    assert_eq!(
        (machine.completions(), machine.trace()),
        (vec!["ready CONTINUE".to_owned()], "last".to_owned())
    );
}
