//! On the way out, no one fault ends the drain, and nothing that failed is recorded as done.

use std::time::Duration;

use nodeboot::testing::clouds::CloudEvent;
use nodeboot::testing::cluster::Pod;
use nodeboot::testing::ec2::api_error;
use nodeboot::testing::server::{Reply, Request};
use nodeboot::testing::simulation::Simulation;
use nodeboot::testing::spec::Cloud;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::Instant;

use super::{actions, ec2, launched_with, report, watch_for, watch_until};

const HOOKS: &str =
    "lifecycle = { group = 'workers', hooks = [{ name = 'drain', on = 'terminate' }] }";
const EVENTS: &str = "events/maintenance/scheduled";

async fn in_service(cloud: Cloud, pods: usize) -> (TempDir, Simulation) {
    let (root, simulation) = launched_with(cloud, &format!("kubelet.max-pods = 110\n{HOOKS}"));
    simulation.with_kubelet(simulation.boot()).await.unwrap();
    let pods = (0..pods).map(|index| Pod::named(&format!("pod-{index}")));
    simulation.machine.cluster.model().pods = pods.collect();
    (root, simulation)
}

/// For this many seconds, the API server gives these requests this reply.
fn fail_for(
    simulation: &Simulation,
    seconds: u64,
    which: fn(&Request) -> bool,
    reply: fn() -> Reply,
) {
    let end = Instant::now() + Duration::from_secs(seconds);
    let cluster = &simulation.machine.cluster;
    cluster.intercept(move |request| (Instant::now() < end && which(request)).then(reply));
}

fn pods_left(simulation: &Simulation) -> usize {
    simulation.machine.cluster.model().pods.len()
}

fn is_cordoned(simulation: &Simulation) -> bool {
    simulation.machine.cluster.model().node()["spec"]["unschedulable"] == true
}

/// Gives the seconds until the hook was completed.
async fn terminate(simulation: &Simulation) -> u64 {
    simulation.cloud.trigger(CloudEvent::ScaleIn).unwrap();
    let is_completed = || ec2(simulation).model().group.completions() == ["drain CONTINUE"];
    watch_until(simulation, is_completed).await
}

fn is_eviction(request: &Request) -> bool {
    request.path.ends_with("/eviction")
}

fn is_list(request: &Request) -> bool {
    request.path.ends_with("/pods") && request.parameter("watch").is_none()
}

#[tokio::test(start_paused = true)]
async fn no_reply_to_any_call_ends_a_drain_before_its_deadline() {
    let calls: [fn(&Request) -> bool; 5] = [
        |_| true,
        is_list,
        is_eviction,
        |request| request.method == "PATCH",
        |request| request.parameter("watch").is_some(),
    ];
    let replies: [fn() -> Reply; 8] = [
        || Reply::new(401, ""),
        || Reply::new(403, ""),
        || Reply::new(404, "<html>"),
        || Reply::new(429, ""),
        || Reply::new(500, ""),
        || Reply::new(200, "{"),
        || Reply::new(200, "{\"type\":\"ERROR\",\"object\":{\"code\":410}}\n"),
        Reply::silence,
    ];
    for (call, which) in calls.into_iter().enumerate() {
        for (answer, reply) in replies.into_iter().enumerate() {
            let (_root, simulation) = in_service(Cloud::Aws, 3).await;
            fail_for(&simulation, 100, which, reply);
            let seconds = terminate(&simulation).await;
            assert_eq!(pods_left(&simulation), 0, "call {call}, reply {answer}");
            assert!(seconds < 160, "call {call}, reply {answer}: {seconds} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cordon_that_is_refused_for_good_does_not_hold_up_the_evictions() {
    let (_root, simulation) = in_service(Cloud::Aws, 3).await;
    fail_for(
        &simulation,
        9999,
        |request| request.method == "PATCH",
        || Reply::new(403, ""),
    );
    assert!(terminate(&simulation).await < 15);
    assert_eq!(pods_left(&simulation), 0);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_asked_during_a_pause_that_the_server_has_called_for() {
    let (_root, simulation) = in_service(Cloud::Aws, 3).await;
    let mut throttled_at = None;
    simulation
        .machine
        .cluster
        .intercept(move |request| match throttled_at {
            None if is_list(request) => {
                throttled_at = Some(Instant::now());
                Some(Reply::new(429, "").header("retry-after", "20"))
            }
            Some(at) if is_list(request) => {
                assert!(at.elapsed() >= Duration::from_secs(20));
                None
            }
            _ => None,
        });
    assert!((20..25).contains(&terminate(&simulation).await));
}

#[tokio::test(start_paused = true)]
async fn pods_are_listed_once_in_pages_that_shrink_until_they_fit() {
    for (count, padding, pages) in [(250, 0, 3), (30, 200_000, 5)] {
        let (_root, simulation) = in_service(Cloud::Aws, count).await;
        let cluster = &simulation.machine.cluster;
        (cluster.model().pods.iter_mut()).for_each(|pod| pod.padding = padding);
        terminate(&simulation).await;
        let requests = cluster.requests();
        assert_eq!(requests.iter().filter(|it| is_eviction(it)).count(), count);
        assert_eq!(
            requests.iter().filter(|it| is_list(it)).count(),
            pages + 2 * padding.min(1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_never_ready_does_not_wait_long_for_an_api_server() {
    let config = format!("kubelet.ready-timeout = '1s'\n{HOOKS}");
    let (_root, simulation) = launched_with(Cloud::Aws, &config);
    fail_for(&simulation, 9999, |_| true, || Reply::new(401, ""));
    simulation
        .with_kubelet(simulation.boot())
        .await
        .unwrap_err();
    assert!((30..40).contains(&terminate(&simulation).await));
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_disk_would_not_record_that_it_was_ready_is_drained_after_an_outage() {
    let config = format!("kubelet.max-pods = 110\n{HOOKS}");
    let (root, simulation) = launched_with(Cloud::Aws, &config);
    let record = root.path().join("var/lib/nodeboot/kubelet.json");
    // The record is written before the first request, and again once the Node is Ready.
    simulation.machine.cluster.intercept(move |_| {
        let _ = std::fs::create_dir(record.with_file_name(".kubelet.json.nodeboot-draft"));
        None
    });
    simulation.with_kubelet(simulation.boot()).await.unwrap();
    let warnings = report(&root, "boot")["warnings"].to_string();
    assert!(warnings.contains("kubelet.json"), "{warnings}");

    simulation.machine.cluster.model().pods = vec![Pod::named("web")];
    fail_for(&simulation, 90, |_| true, || Reply::new(401, ""));
    assert!(terminate(&simulation).await >= 90);
    assert_eq!(pods_left(&simulation), 0);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_kubeconfig_is_not_taken_for_a_node_that_never_joined() {
    for damage in [Some("{"), None] {
        let (root, simulation) = in_service(Cloud::Aws, 3).await;
        let path = root.path().join("var/lib/kubelet/kubeconfig");
        let good = std::fs::read(&path).unwrap();
        damage
            .map_or_else(
                || std::fs::remove_file(&path),
                |text| std::fs::write(&path, text),
            )
            .unwrap();
        let mend = async {
            tokio::time::sleep(Duration::from_secs(100)).await;
            std::fs::write(&path, good).unwrap();
        };
        tokio::join!(terminate(&simulation), mend);
        assert_eq!(pods_left(&simulation), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_completion_is_tried_again_for_as_long_as_the_hook_is_open() {
    let faults: [fn(&Request) -> Option<Reply>; 2] = [
        |request| {
            request
                .parameter("Action")
                .map(|_| api_error(403, "AccessDenied", "no"))
        },
        |request| {
            request
                .path
                .contains("security-credentials")
                .then(|| Reply::new(500, ""))
        },
    ];
    for fault in faults {
        let (_root, simulation) = in_service(Cloud::Aws, 1).await;
        let end = Instant::now() + Duration::from_secs(1000);
        ec2(&simulation).intercept(move |request| fault(request).filter(|_| Instant::now() < end));
        assert!((1000..1040).contains(&terminate(&simulation).await));
    }
}

#[tokio::test(start_paused = true)]
async fn a_notice_is_owed_until_its_drain_has_succeeded() {
    let (root, simulation) = in_service(Cloud::Aws, 3).await;
    fail_for(&simulation, 700, |_| true, || Reply::new(503, ""));
    simulation.cloud.trigger(CloudEvent::Maintenance).unwrap();
    let has_result = |result: &str| report(&root, "notice")["result"] == result;
    let seconds = watch_until(&simulation, || has_result("drained")).await;
    assert!(seconds >= 700 && pods_left(&simulation) == 0);

    ec2(&simulation).model().items.remove(EVENTS);
    watch_until(&simulation, || !is_cordoned(&simulation)).await;
}

#[tokio::test(start_paused = true)]
async fn a_notice_that_goes_before_its_drain_has_ended_leaves_no_cordon() {
    let (_root, simulation) = in_service(Cloud::Aws, 1).await;
    simulation.machine.cluster.model().pods[0].is_protected = true;
    simulation.cloud.trigger(CloudEvent::Maintenance).unwrap();
    // `watch` is killed here, and the event is cancelled before it is back.
    watch_until(&simulation, || is_cordoned(&simulation)).await;
    ec2(&simulation).model().items.remove(EVENTS);
    watch_until(&simulation, || !is_cordoned(&simulation)).await;
}

#[tokio::test(start_paused = true)]
async fn a_spot_notice_whose_time_moves_is_answered_once() {
    let (_root, simulation) = in_service(Cloud::Aws, 1).await;
    let mut seconds = 0;
    ec2(&simulation).intercept(move |request| {
        seconds = (seconds + 1) % 60;
        let notice =
            json!({ "action": "terminate", "time": format!("2099-01-01T00:00:{seconds:02}Z") });
        request
            .path
            .ends_with("instance-action")
            .then(|| Reply::json(200, &notice))
    });
    watch_for(&simulation, 60).await;
    let events = simulation.machine.cluster.model().events.clone();
    assert_eq!(
        events
            .iter()
            .filter(|it| it.starts_with("Cordoned"))
            .count(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_reboot_whose_window_opened_before_this_boot_is_over_but_a_retirement_stands() {
    let opened = httpdate::fmt_http_date(std::time::SystemTime::now() - Duration::from_secs(600));
    for (code, uptime, stands) in [
        ("system-reboot", "60.0", false),
        ("instance-reboot", "60.0", false),
        ("system-reboot", "6000.0", true),
        ("instance-retirement", "60.0", true),
        ("instance-stop", "60.0", true),
    ] {
        let (_root, simulation) = in_service(Cloud::Aws, 1).await;
        simulation.machine.write("/proc/uptime", uptime).unwrap();
        let events = json!([{ "Code": code, "State": "active", "NotBefore": &opened[5..] }]);
        (ec2(&simulation).model().items).insert(EVENTS.to_owned(), events.to_string());
        watch_for(&simulation, 10).await;
        assert_eq!(is_cordoned(&simulation), stands, "{code} at {uptime}");
    }
}

#[tokio::test(start_paused = true)]
async fn on_azure_a_started_reboot_is_over_only_for_a_vm_that_has_just_come_back() {
    let (_root, simulation) = in_service(Cloud::Azure, 1).await;
    let super::SimulatedCloud::Azure(azure) = &simulation.cloud else {
        panic!("this is not Azure");
    };
    simulation.machine.write("/proc/uptime", "60.0").unwrap();
    simulation.cloud.trigger(CloudEvent::Maintenance).unwrap();
    // `watch` acknowledges it, which starts it, and it stands until the VM goes down.
    watch_for(&simulation, 60).await;
    assert_eq!(azure.model().events[0]["EventStatus"], "Started");
    assert!(is_cordoned(&simulation));

    simulation.with_kubelet(simulation.boot()).await.unwrap();
    simulation.machine.cluster.model().pods = vec![Pod::named("new")];
    watch_for(&simulation, 60).await;
    assert!(!is_cordoned(&simulation) && pods_left(&simulation) == 1);
}

#[tokio::test(start_paused = true)]
async fn a_clock_step_and_a_restart_neither_end_a_drain_nor_extend_it() {
    for hours in [1, -1_i64] {
        let (_root, mut simulation) = in_service(Cloud::Aws, 1).await;
        simulation.machine.cluster.model().pods[0].is_protected = true;
        simulation.machine.write("/proc/uptime", "1000.0").unwrap();
        simulation.cloud.trigger(CloudEvent::ScaleIn).unwrap();
        watch_for(&simulation, 100).await;

        simulation.machine.write("/proc/uptime", "1100.0").unwrap();
        let (now, hour) = (std::time::SystemTime::now(), Duration::from_secs(3600));
        let stepped = if hours > 0 { now + hour } else { now - hour };
        simulation.options.host.clock = std::rc::Rc::new(move || stepped);
        let is_over = || actions(&simulation).contains(&"CompleteLifecycleAction".to_owned());
        assert!((500..505).contains(&watch_until(&simulation, is_over).await));
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_damaged_newer_or_unwritable_costs_no_drain_and_repeats_no_hook() {
    let newer = r#"{"format":99,"instance":"i-0123456789abcdef0","data":{}}"#;
    for damage in [Some("{"), Some(newer), None] {
        let (root, simulation) = in_service(Cloud::Aws, 2).await;
        let folder = root.path().join("var/lib/nodeboot");
        match damage {
            Some(text) => std::fs::write(folder.join("lifecycle.json"), text).unwrap(),
            None => std::fs::create_dir(folder.join(".lifecycle.json.nodeboot-draft")).unwrap(),
        }
        terminate(&simulation).await;
        watch_for(&simulation, 100).await;
        let completions = actions(&simulation)
            .into_iter()
            .filter(|it| it.starts_with("Complete"));
        assert_eq!((pods_left(&simulation), completions.count()), (0, 1));

        let _ = std::fs::remove_dir(folder.join(".lifecycle.json.nodeboot-draft"));
        watch_for(&simulation, 100).await;
        let saved = std::fs::read(folder.join("lifecycle.json")).unwrap();
        assert_eq!(
            serde_json::from_slice::<Value>(&saved).unwrap()["data"]["phase"],
            "terminated"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_lands_before_a_late_cordon_is_evicted_too() {
    let (_root, simulation) = in_service(Cloud::Aws, 1).await;
    fail_for(
        &simulation,
        9999,
        |request| request.method == "PATCH",
        || Reply::new(500, ""),
    );
    let scheduler = async {
        while pods_left(&simulation) > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        tokio::time::sleep(Duration::from_millis(110)).await;
        simulation
            .machine
            .cluster
            .model()
            .pods
            .push(Pod::named("replacement"));
        simulation.machine.cluster.intercept(|_| None);
    };
    tokio::join!(terminate(&simulation), scheduler);
    assert!(is_cordoned(&simulation) && pods_left(&simulation) == 0);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_never_stops_does_not_cut_short_the_wait_for_other_volumes() {
    let (_root, simulation) = in_service(Cloud::Aws, 0).await;
    let cluster = &simulation.machine.cluster;
    (cluster.model()).patch(&json!({ "status": { "volumesInUse": ["data"] } }));
    cluster.intercept(|request| {
        let stuck =
            json!({ "metadata": { "uid": "1", "deletionTimestamp": "2020-01-01T00:00:00Z" } });
        is_list(request).then(|| Reply::json(200, &json!({ "items": [stuck] })))
    });
    assert!((90..95).contains(&terminate(&simulation).await));
}

#[tokio::test(start_paused = true)]
async fn a_completion_that_keeps_failing_does_not_keep_a_pooled_instance_out_of_service() {
    let (_root, simulation) = in_service(Cloud::Aws, 1).await;
    ec2(&simulation).intercept(|request| {
        request
            .parameter("Action")
            .map(|_| api_error(403, "AccessDenied", "no"))
    });
    simulation.cloud.trigger(CloudEvent::Warm).unwrap();
    let is_back = || pods_left(&simulation) == 0 && !is_cordoned(&simulation);
    let group = async {
        tokio::time::sleep(Duration::from_secs(60)).await;
        simulation.cloud.trigger(CloudEvent::Launch).unwrap();
    };
    let (seconds, ()) = tokio::join!(
        simulation.with_kubelet(watch_until(&simulation, is_back)),
        group
    );
    assert!((60..70).contains(&seconds));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_cannot_be_kept_anywhere_does_not_flood_the_api() {
    let (root, simulation) = in_service(Cloud::Aws, 1).await;
    for draft in [
        "var/lib/nodeboot/.lifecycle",
        "run/nodeboot/.unsaved-lifecycle",
    ] {
        std::fs::create_dir(root.path().join(format!("{draft}.json.nodeboot-draft"))).unwrap();
    }
    terminate(&simulation).await;
    watch_for(&simulation, 300).await;
    assert!(actions(&simulation).len() < 150);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_record_leaves_no_cordon_behind_and_hides_no_scale_in() {
    let (root, simulation) = in_service(Cloud::Aws, 1).await;
    let damage =
        || std::fs::write(root.path().join("var/lib/nodeboot/lifecycle.json"), "").unwrap();
    simulation.cloud.trigger(CloudEvent::Maintenance).unwrap();
    watch_for(&simulation, 10).await;
    assert!(is_cordoned(&simulation));
    damage();
    ec2(&simulation).model().items.remove(EVENTS);
    watch_until(&simulation, || !is_cordoned(&simulation)).await;

    damage();
    simulation.cloud.trigger(CloudEvent::Warm).unwrap();
    simulation.with_kubelet(simulation.boot()).await.unwrap();
    let is_completed = || ec2(&simulation).model().group.completions() == ["drain CONTINUE"];
    watch_until(&simulation, is_completed).await;
}

#[tokio::test(start_paused = true)]
async fn a_proxys_page_does_not_pass_for_a_completion_a_cordon_or_an_acknowledgement() {
    fn page() -> Reply {
        Reply::new(200, "\n<!DOCTYPE HTML><p>Blocked")
    }
    let (_root, simulation) = in_service(Cloud::Aws, 1).await;
    fail_for(&simulation, 3, |request| request.method == "PATCH", page);
    let end = Instant::now() + Duration::from_secs(100);
    ec2(&simulation).intercept(move |it| (it.method == "POST" && Instant::now() < end).then(page));
    assert!(terminate(&simulation).await >= 100 && is_cordoned(&simulation));

    let (_root, simulation) = in_service(Cloud::Azure, 1).await;
    let super::SimulatedCloud::Azure(azure) = &simulation.cloud else {
        panic!("this is not Azure");
    };
    let end = Instant::now() + Duration::from_secs(20);
    azure.intercept(move |it| (it.method == "POST" && Instant::now() < end).then(page));
    simulation.cloud.trigger(CloudEvent::ScaleIn).unwrap();
    watch_until(&simulation, || !azure.model().acknowledged.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn on_cce_one_failed_search_for_the_group_does_not_hide_a_scale_in() {
    let (_root, simulation) = in_service(Cloud::Cce, 1).await;
    let super::SimulatedCloud::Cce(cce) = &simulation.cloud else {
        panic!("this is not CCE");
    };
    let end = Instant::now() + Duration::from_secs(1);
    cce.intercept(move |request| {
        (request.path.contains("scaling_group") && Instant::now() < end)
            .then(|| Reply::new(500, ""))
    });
    simulation.cloud.trigger(CloudEvent::ScaleIn).unwrap();
    assert!(watch_until(&simulation, || !simulation.cloud.has_open_hook()).await < 20);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_record_that_a_reboot_replaces_does_not_make_a_node_one_that_never_joined() {
    let (root, simulation) = in_service(Cloud::Aws, 3).await;
    std::fs::write(root.path().join("var/lib/nodeboot/kubelet.json"), "{").unwrap();
    simulation.boot().await.unwrap_err();
    fail_for(&simulation, 100, |_| true, || Reply::new(403, ""));
    terminate(&simulation).await;
    assert_eq!(pods_left(&simulation), 0);
}
