//! The real boot in this process, on virtual time, where what matters is when things happen.
//!
//! These have a binary of their own, and start no program. Until its `exec`, another test's child
//! would keep a lock that a simulation has dropped, and virtual time would run on meanwhile.

mod late_network;
mod leaving;
mod lives;
mod waits;

use std::time::Duration;

use nodeboot::testing::clouds::{CloudEvent, SimulatedCloud};
use nodeboot::testing::ec2::{Ec2, api_error};
use nodeboot::testing::server::{Reply, Server};
use nodeboot::testing::simulation::{Configuration, Request, Simulation};
use nodeboot::testing::spec::Cloud;
use tempfile::{NamedTempFile, TempDir};
use tokio::time::Instant;

const HEARTBEAT: &str = "RecordLifecycleActionHeartbeat";

const CONFIGURATION: &str = "
kubelet.ready-timeout = '3m'
lifecycle = { group = 'workers', hooks = [{ name = 'ready', on = 'launch', heartbeat-timeout = '50s' }] }";

fn launched(cloud: Cloud) -> (TempDir, Simulation) {
    launched_with(cloud, CONFIGURATION)
}

fn launched_with(cloud: Cloud, text: &str) -> (TempDir, Simulation) {
    let (root, file) = (TempDir::new().unwrap(), NamedTempFile::new().unwrap());
    std::fs::write(&file, text).unwrap();
    let configuration =
        Configuration::read(vec![file.path().as_os_str().to_owned().into()]).unwrap();
    let request = Request::on(cloud);
    let mut simulation = Simulation::new(&request, &[&configuration], root.path()).unwrap();
    simulation.configure(&configuration).unwrap();
    simulation.cloud.trigger(CloudEvent::Launch).unwrap();
    (root, simulation)
}

fn ec2(simulation: &Simulation) -> &Server<Ec2> {
    let SimulatedCloud::Ec2(ec2) = &simulation.cloud else {
        panic!("this is not EC2");
    };
    ec2
}

/// Null until there is one.
fn report(root: &TempDir, name: &str) -> serde_json::Value {
    let bytes = std::fs::read(root.path().join(format!("run/nodeboot/{name}.json")));
    serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default()
}

/// Starts `watch`, and kills it once `is_done`. Gives the seconds that this took.
async fn watch_until(simulation: &Simulation, is_done: impl Fn() -> bool) -> u64 {
    let began = Instant::now();
    let done = async {
        while !is_done() {
            assert!(
                began.elapsed().as_secs() < 3600,
                "it did not happen within an hour"
            );
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        () = done => {}
        ended = Box::pin(simulation.watch()) => assert!(ended.is_ok() && is_done(), "{ended:?}"),
    }
    began.elapsed().as_secs()
}

async fn watch_for(simulation: &Simulation, seconds: u64) {
    let began = Instant::now();
    watch_until(simulation, || began.elapsed().as_secs() >= seconds).await;
}

fn actions(simulation: &Simulation) -> Vec<String> {
    let requests = ec2(simulation).requests().into_iter();
    requests
        .filter_map(|request| request.parameter("Action"))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn heartbeats_come_at_half_the_timeout_for_as_long_as_ready_is_awaited() {
    let (_root, simulation) = launched(Cloud::Aws);
    let started = Instant::now();
    let error = format!("{:#}", simulation.boot().await.unwrap_err());
    assert!(error.contains("not Ready within 3m"), "{error}");
    assert_eq!(started.elapsed().as_secs(), 180);
    assert_eq!(actions(&simulation), [HEARTBEAT; 8]);

    simulation.with_kubelet(simulation.boot()).await.unwrap();
    assert_eq!(
        ec2(&simulation).model().group.completions(),
        ["ready CONTINUE"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_fails_the_boot_before_the_kubelet_starts() {
    for (delay, starts) in [(200, false), (300, true)] {
        let (root, simulation) = launched(Cloud::Aws);
        ec2(&simulation).intercept(move |request| {
            let denial = api_error(403, "AccessDenied", "no").after(Duration::from_millis(delay));
            request.parameter("Action").map(|_| denial)
        });
        let error = format!("{:#}", simulation.boot().await.unwrap_err());
        assert!(error.contains("may not call autoscaling:Record"), "{error}");
        let report = std::fs::read_to_string(root.path().join("run/nodeboot/boot.json")).unwrap();
        assert_eq!(report.contains(r#""name":"start""#), starts, "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_user_data_or_of_a_look_up_is_covered_by_heartbeats_and_abandons_nothing() {
    for item in [
        "/user-data",
        "/instance-life-cycle",
        "/target-lifecycle-state",
    ] {
        let (_root, simulation) = launched(Cloud::Aws);
        ec2(&simulation)
            .intercept(move |request| request.path.ends_with(item).then(|| Reply::new(503, "")));
        let error = format!("{:#}", simulation.boot().await.unwrap_err());
        assert!(
            error.contains("gave up") && error.contains("after 2m"),
            "{error}"
        );
        assert_eq!(actions(&simulation), [HEARTBEAT; 4], "{item}");
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_that_is_down_is_given_up_on_after_one_timeout_on_every_cloud() {
    for cloud in [Cloud::Aws, Cloud::Azure, Cloud::Cce] {
        let ((_root, simulation), started) = (launched(cloud), Instant::now());
        let down = |_: &_| Some(Reply::new(500, ""));
        match &simulation.cloud {
            SimulatedCloud::Ec2(server) => server.intercept(down),
            SimulatedCloud::Azure(server) => server.intercept(down),
            SimulatedCloud::Cce(server) => server.intercept(down),
        }
        simulation.boot().await.unwrap_err();
        assert_eq!(started.elapsed().as_secs(), 120, "{cloud:?}");
    }
}
