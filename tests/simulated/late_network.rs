//! Boots that begin before the machine has a route.

use std::time::Duration;

use nodeboot::testing::faults::{BadReply, Fault, Service};
use nodeboot::testing::simulation::Simulation;
use nodeboot::testing::spec::Cloud;
use tokio::time::{Instant, sleep, timeout};

use super::{CONFIGURATION, ec2, launched, report};

const FILE: &str = "/etc/nodeboot/conf.d/file-0";
const OFFLINE: Fault = Fault::Replies(Service::Metadata, BadReply::Offline, 100);
const DOWN: Fault = Fault::Replies(Service::Metadata, BadReply::Unreachable, 100);

/// Does `work` while each fault in turn lasts its seconds.
async fn through<T>(
    simulation: &Simulation,
    spells: &[(Fault, u64)],
    work: impl Future<Output = T>,
) -> T {
    let faults = async {
        for (fault, seconds) in spells {
            simulation.machine.faults.begin(*fault);
            sleep(Duration::from_secs(*seconds)).await;
            simulation.machine.faults.end(*fault);
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = faults => never,
        outcome = simulation.with_kubelet(work) => outcome,
    }
}

/// The warnings of a joined node's reboot.
async fn reboot(cloud: Cloud, spells: &[(Fault, u64)]) -> String {
    let (root, simulation) = launched(cloud);
    simulation.with_kubelet(simulation.boot()).await.unwrap();
    let outcome = through(&simulation, spells, simulation.boot()).await;
    outcome.unwrap();
    report(&root, "boot")["warnings"].to_string()
}

fn with_bad_files() -> (tempfile::TempDir, Simulation) {
    let (root, simulation) = launched(Cloud::Aws);
    let path = simulation.options.host.path(FILE);
    std::fs::write(path, format!("nonsense = true{CONFIGURATION}")).unwrap();
    (root, simulation)
}

#[tokio::test(start_paused = true)]
async fn a_reboot_waits_for_a_late_network_on_every_cloud() {
    // The second is cloud-init's first stage, which sets up a network and takes it down again.
    let interrupted = [(OFFLINE, 30), (DOWN, 5), (OFFLINE, 60), (DOWN, 15)];
    for cloud in [Cloud::Aws, Cloud::Azure, Cloud::Cce] {
        for spells in [&[(OFFLINE, 110)][..], &interrupted] {
            assert_eq!(reboot(cloud, spells).await, "[]", "{cloud:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reboot_falls_back_20_seconds_after_the_route_came_and_at_the_timeout_without_one() {
    for (spells, after) in [
        (&[(DOWN, 999)][..], "after 20s "),
        (&[(OFFLINE, 25), (DOWN, 999)], "after 45s "),
        (&[(OFFLINE, 115), (DOWN, 999)], "after 2m "),
        (&[(OFFLINE, 999)], "after 2m "),
    ] {
        let warnings = reboot(Cloud::Aws, spells).await;
        assert!(warnings.contains("using the last good"), "{warnings}");
        assert!(warnings.contains(after), "{after}: {warnings}");
    }
}

#[tokio::test(start_paused = true)]
async fn azures_grace_for_a_refusal_begins_with_the_route() {
    let refusing = Fault::Replies(Service::Metadata, BadReply::Denied, 100);
    let warnings = reboot(Cloud::Azure, &[(OFFLINE, 10), (refusing, 2)]).await;
    assert_eq!(warnings, "[]");
}

#[tokio::test(start_paused = true)]
async fn a_run_by_hand_on_a_joined_node_does_not_wait_for_a_route() {
    let (root, mut simulation) = launched(Cloud::Aws);
    simulation.with_kubelet(simulation.boot()).await.unwrap();
    simulation.options.is_by_unit = false;
    let outcome = through(&simulation, &[(OFFLINE, 999)], simulation.boot()).await;
    outcome.unwrap();
    let warnings = report(&root, "boot")["warnings"].to_string();
    assert!(warnings.contains("after 20s "), "{warnings}");
}

#[tokio::test(start_paused = true)]
async fn bad_files_that_are_mended_before_the_network_comes_make_a_node() {
    let (_root, simulation) = with_bad_files();
    let mend = async {
        sleep(Duration::from_secs(5)).await;
        std::fs::write(simulation.options.host.path(FILE), CONFIGURATION).unwrap();
    };
    let boot = through(&simulation, &[(OFFLINE, 20)], simulation.boot());
    tokio::join!(boot, mend).0.unwrap();
    let completions = ec2(&simulation).model().group.completions();
    assert_eq!(completions, ["ready CONTINUE"]);
}

#[tokio::test(start_paused = true)]
async fn watch_stays_if_bad_files_are_mended_before_the_network_comes() {
    let (_root, simulation) = launched(Cloud::Aws);
    let write = |text| std::fs::write(simulation.options.host.path(FILE), text).unwrap();
    write("nonsense = true");
    let mend = async {
        sleep(Duration::from_secs(5)).await;
        write(CONFIGURATION);
    };
    let watch = timeout(Duration::from_secs(300), simulation.watch());
    let (ended, ()) = tokio::join!(through(&simulation, &[(OFFLINE, 20)], watch), mend);
    assert!(ended.is_err(), "{ended:?}");
}

#[tokio::test(start_paused = true)]
async fn a_launch_with_bad_files_is_abandoned_once_the_network_has_come() {
    let (_root, simulation) = with_bad_files();
    let outcome = through(&simulation, &[(OFFLINE, 60)], simulation.boot()).await;
    assert!(format!("{:#}", outcome.unwrap_err()).contains("nonsense"));
    let completions = ec2(&simulation).model().group.completions();
    assert_eq!(completions, ["ready ABANDON"]);
}

#[tokio::test(start_paused = true)]
async fn with_bad_files_and_no_network_a_run_by_hand_ends_soon_and_watch_waits() {
    let (_root, mut simulation) = with_bad_files();
    simulation.options.is_by_unit = false;
    simulation.machine.faults.begin(OFFLINE);
    let began = Instant::now();
    let error = simulation.boot().await.unwrap_err();
    assert!(format!("{error:#}").contains("nonsense"));
    assert_eq!(began.elapsed().as_secs(), 3);
    simulation.watch().await.unwrap_err();
    assert_eq!(began.elapsed().as_secs(), 3 + 120);
}
