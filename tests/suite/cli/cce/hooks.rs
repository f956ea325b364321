//! Auto Scaling: finding the group, EXTEND, and each of the API's errors.

use std::time::Duration;

use nodeboot::testing::cce::{GROUP_ID, api_error};
use nodeboot::testing::clouds::CloudEvent;
use nodeboot::testing::server::Reply;
use serde_json::json;

use super::vm;
use crate::support::{CANARY, CLUSTER, Ran, Vm, eventually, script};

/// With the launch hook alone. `keys` go in `[lifecycle]`.
fn launching(keys: &str, heartbeat_timeout: &str, more: &str) -> Vm {
    let hook =
        format!("{{ name = 'ready', on = 'launch', heartbeat-timeout = '{heartbeat_timeout}' }}");
    vm(&format!(
        "{CLUSTER}[lifecycle]\n{keys}\nhooks = [{hook}]\n{more}"
    ))
}

fn by_id() -> String {
    format!("group = '{GROUP_ID}'")
}

fn callbacks(vm: &Vm) -> Vec<String> {
    vm.cce().model().group.callbacks.clone()
}

fn api_calls(vm: &Vm) -> usize {
    let requests = vm.requests().into_iter();
    requests
        .filter(|request| request.path.starts_with("/autoscaling-api/"))
        .count()
}

#[test]
fn with_the_groups_id_a_launch_costs_two_calls_at_the_configured_endpoint() {
    let vm = launching(&by_id(), "5m", "");
    vm.write(
        "etc/nodeboot/conf.d/api.toml",
        &format!("lifecycle.endpoint = '{}'", vm.cloud.url()),
    );
    // Should the key be ignored, the region's own address leads only to a closed port of ours.
    let mut command = vm.command("run");
    command
        .env_remove("NODEBOOT_API_ENDPOINT")
        .env("https_proxy", "http://127.0.0.1:1");
    Ran::of(&mut command).exits(0);
    assert_eq!(
        (callbacks(&vm), api_calls(&vm)),
        (vec!["ready CONTINUE".to_owned()], 2)
    );
}

#[test]
fn the_group_is_found_on_the_last_page_by_name_or_by_its_members() {
    for keys in ["group = 'workers'", ""] {
        let vm = launching(keys, "5m", "");
        vm.cce().model().group.strangers = 205;
        vm.nodeboot("run").exits(0);
        assert_eq!(callbacks(&vm), ["ready CONTINUE"]);
        assert_eq!(vm.requests_to("/scaling_group").len(), 3);
    }
    launching("group = 'wrokers'", "5m", "")
        .nodeboot("run")
        .exits(1)
        .says("no scaling group named wrokers");
}

#[test]
fn extend_is_sent_when_the_hook_is_about_to_end_and_not_at_every_beat() {
    let vm = launching(&by_id(), "6s", &script("slow", "pre-bootstrap", "sleep 10"));
    vm.cce().model().group.hook_timeout = Duration::from_secs(6);
    vm.trigger(CloudEvent::Launch);
    vm.nodeboot("run").exits(0);
    assert_eq!(callbacks(&vm), ["ready EXTEND", "ready CONTINUE"]);
    assert!(vm.requests_to("/list").len() >= 4);
}

#[test]
fn a_hook_that_opens_late_is_asked_again_and_one_that_is_not_there_is_named() {
    let vm = launching(&by_id(), "5m", "");
    vm.trigger(CloudEvent::ScaleIn);
    vm.cce().model().group.state = Some("PENDING");
    let run = vm.start("run");
    run.wait_for_log("the group has not reached it");
    vm.trigger(CloudEvent::Launch);
    run.wait().exits(0);
    assert_eq!(callbacks(&vm), ["ready CONTINUE"]);

    let vm = launching(&by_id(), "5m", "");
    vm.cce().model().group.hooks.clear();
    vm.trigger(CloudEvent::Launch);
    vm.nodeboot("run").exits(1).says("no hook named ready");
}

#[test]
fn passing_errors_and_replies_that_are_not_the_apis_are_retried() {
    let throttled = json!({ "error_code": "APIGW.0308", "error_msg": "too many" });
    for reply in [
        api_error(500, "AS.0001", "internal"),
        api_error(401, "AS.0005", "no token"),
        api_error(401, "AS.0006", "expired"),
        api_error(400, "AS.7042", "not yet"),
        Reply::json(429, &throttled),
        Reply::new(403, "<html>proxy</html>"),
        Reply::new(200, "<html>Sign in</html>"),
        Reply::new(200, ""),
    ] {
        let (vm, mut reply) = (launching(&by_id(), "5m", ""), Some(reply));
        vm.intercept(move |request| reply.take_if(|_| request.path.ends_with("/callback")));
        vm.nodeboot("run").exits(0);
        assert_eq!(callbacks(&vm), ["ready CONTINUE"]);
    }
}

#[test]
fn lasting_errors_are_tried_once_and_named() {
    for (status, code) in [
        (400, "AS.7039"),
        (400, "AS.7040"),
        (400, "AS.7034"),
        (400, "AS.0002"),
        (400, "AS.2007"),
        (400, "AS.0008"),
        (404, "AS.0007"),
        (403, "AS.0011"),
    ] {
        let vm = launching(&by_id(), "5m", "");
        vm.intercept(move |request| {
            request
                .path
                .ends_with("/callback")
                .then(|| api_error(status, code, "no"))
        });
        vm.nodeboot("run")
            .exits(1)
            .says(code)
            .says("as:instanceHooks:action");
        assert_eq!(vm.requests_to("/callback").len(), 1, "{code}");
    }
}

#[test]
fn a_missing_agency_or_a_bad_signature_is_found_before_the_node_joins_and_shows_no_secret() {
    let slow = script("slow", "pre-bootstrap", "sleep 30");
    let vm = launching(&by_id(), "5m", &slow);
    vm.cce().model().has_agency = false;
    vm.nodeboot("run").exits(1).says("no IAM agency");
    assert!(!vm.kubelet_runs() && api_calls(&vm) == 0);

    let vm = launching(&by_id(), "5m", &slow);
    vm.intercept(|request| {
        let message = format!(
            "verify aksk signature fail: {}",
            request.header("x-security-token")?
        );
        Some(Reply::json(
            401,
            &json!({ "error_code": "APIGW.0301", "error_msg": message }),
        ))
    });
    vm.nodeboot("run")
        .exits(1)
        .says("APIGW.0301")
        .never_says(CANARY);
    vm.nodeboot("status --json").never_says(CANARY);
    assert!(!vm.kubelet_runs() && !vm.read("dev/console").contains(CANARY));
}

#[test]
fn a_wrong_clock_and_expired_credentials_are_put_right() {
    let vm = launching(&by_id(), "5m", "").without_network_plugin();
    vm.cce().model().clock_lead = Duration::from_secs(7200);
    let run = vm.start("run");
    run.wait_for_log("clock skew");
    eventually("the kubelet", || vm.kubelet_runs());
    vm.cce().model().security_token = "newer".to_owned();
    vm.turn_ready();
    run.wait().exits(0);
    assert_eq!(callbacks(&vm), ["ready CONTINUE"]);
}

#[test]
fn watch_calls_the_api_only_for_a_termination_hook_and_less_often_than_metadata() {
    let keys = by_id() + "\npoll-interval = '30ms'";
    let vm = launching(&keys, "5m", "");
    let watch = vm.start("watch");
    vm.lets_watch_poll();
    assert_eq!(api_calls(&vm), 0);
    drop(watch);

    let vm = super::vm(&format!(
        "[lifecycle]\n{keys}\nhooks = [{{ name = 'drain', on = 'terminate' }}]"
    ));
    let _watch = vm.start("watch");
    vm.lets_watch_poll();
    let polls = vm.requests_to("instance-action").len();
    assert!((1..polls).contains(&api_calls(&vm)));
    assert!(callbacks(&vm).is_empty());
}
