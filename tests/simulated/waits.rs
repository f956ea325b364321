//! A launch that outlasts its waits, and refusals that come only early in a boot.

use std::time::Duration;

use nodeboot::testing::clouds::CloudEvent;
use nodeboot::testing::ec2::{api_error, ec2_error};
use nodeboot::testing::server::Reply;
use nodeboot::testing::spec::{Cloud, Fact};
use tokio::time::Instant;

use super::{CONFIGURATION, ec2, launched, launched_with, report, watch_for, watch_until};

#[tokio::test(start_paused = true)]
async fn a_launch_is_finished_when_ready_comes_late_with_or_without_lifecycle() {
    for config in [CONFIGURATION, "kubelet.ready-timeout = '3m'"] {
        let (root, simulation) = launched_with(Cloud::Aws, config);
        simulation.boot().await.unwrap_err();
        watch_for(&simulation, 600).await;
        assert_eq!(report(&root, "boot")["result"], "failed");

        let has_last_good = || root.path().join("var/lib/nodeboot/last-good.json").exists();
        simulation
            .with_kubelet(watch_until(&simulation, has_last_good))
            .await;
        let completions = ec2(&simulation).model().group.completions();
        assert_eq!(completions.len(), usize::from(config == CONFIGURATION));
        let is_over = tokio::time::timeout(Duration::from_secs(60), simulation.watch()).await;
        assert_eq!(is_over.is_ok(), config != CONFIGURATION);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_on_the_node_that_ends_at_once_is_not_repeated_in_a_rush() {
    for body in ["", "{\"type\":\"ERROR\",\"object\":{\"code\":410}}\n"] {
        let (_root, simulation) = launched(Cloud::Aws);
        let cluster = &simulation.machine.cluster;
        cluster.intercept(move |request| match request.parameter("watch") {
            Some(_) => Some(Reply::new(200, body)),
            None => Some(Reply::json(200, &serde_json::json!({}))),
        });
        simulation
            .with_kubelet(simulation.boot())
            .await
            .unwrap_err();
        assert!((20..360).contains(&cluster.request_count()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_look_up_gets_ten_minutes_on_a_first_boot_and_a_denial_gets_a_short_grace() {
    for (code, lasts, succeeds, ends) in [
        ("InvalidInstanceID.NotFound", 500, true, 500..510),
        ("InvalidInstanceID.NotFound", 9999, false, 600..601),
        ("UnauthorizedOperation", 3, true, 3..11),
        ("UnauthorizedOperation", 9999, false, 10..16),
    ] {
        let (_root, simulation) = launched_with(Cloud::Aws, "kubelet.flavor = 'eks'");
        ec2(&simulation)
            .model()
            .set(Fact::Hostname, "node.corp.example");
        let began = Instant::now();
        ec2(&simulation).intercept(move |request| {
            let is_look_up = request.parameter("Action").as_deref() == Some("DescribeInstances");
            (is_look_up && began.elapsed().as_secs() < lasts).then(|| ec2_error(400, code, "no"))
        });
        let outcome = simulation.with_kubelet(simulation.boot()).await;
        assert_eq!(outcome.is_ok(), succeeds, "{code}: {outcome:?}");
        assert!(
            ends.contains(&began.elapsed().as_secs()),
            "{code}: {:?}",
            began.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_continue_that_was_meant_for_the_pool_is_not_sent_on_the_way_into_service() {
    let (root, simulation) = launched(Cloud::Aws);
    simulation.cloud.trigger(CloudEvent::Warm).unwrap();
    ec2(&simulation).intercept(|it| it.parameter("Action").map(|_| Reply::new(503, "")));
    let group = async {
        tokio::time::sleep(Duration::from_secs(60)).await;
        simulation.cloud.trigger(CloudEvent::Launch).unwrap();
        ec2(&simulation).intercept(|_| None);
    };
    // With no kubelet the Node is never Ready.
    let (outcome, ()) = tokio::join!(simulation.boot(), group);
    assert!(format!("{:#}", outcome.unwrap_err()).contains("not Ready"));
    assert!(
        root.path().join("run/nodeboot/gate-open").exists() && simulation.cloud.has_open_hook()
    );
}

#[tokio::test(start_paused = true)]
async fn a_late_launch_that_is_killed_is_taken_up_again() {
    let (root, simulation) = launched(Cloud::Aws);
    simulation.boot().await.unwrap_err();
    ec2(&simulation).intercept(|it| it.parameter("Action").map(|_| Reply::silence()));
    let is_under_way = || report(&root, "boot")["result"] == "running";
    simulation
        .with_kubelet(watch_until(&simulation, is_under_way))
        .await;
    ec2(&simulation).intercept(|_| None);
    watch_until(&simulation, || !simulation.cloud.has_open_hook()).await;
    assert_eq!(
        ec2(&simulation).model().group.completions(),
        ["ready CONTINUE"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_denial_does_not_keep_down_a_joined_node_that_has_lost_its_record() {
    let (root, simulation) = launched(Cloud::Aws);
    simulation.with_kubelet(simulation.boot()).await.unwrap();
    std::fs::write(root.path().join("var/lib/nodeboot/lifecycle.json"), "{").unwrap();
    ec2(&simulation).intercept(|it| {
        it.parameter("Action")
            .map(|_| api_error(403, "AccessDenied", "no"))
    });
    let _ = simulation.with_kubelet(simulation.boot()).await;
    assert!(root.path().join("run/nodeboot/gate-open").exists());
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_given_bad_user_data_during_a_good_boot_reads_it_again() {
    let (_root, simulation) = launched(Cloud::Aws);
    let late_watch = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        ec2(&simulation).model().user_data = Some(b"[kubelet]\nmax-pod = 1".to_vec());
        let path = simulation.options.host.path("/etc/nodeboot/conf.d/file-0");
        std::fs::remove_file(path).unwrap();
        simulation.with_kubelet(watch_for(&simulation, 300)).await;
    };
    let (booted, ()) = tokio::join!(simulation.boot(), late_watch);
    booted.unwrap();
}
