use std::time::Duration;

use tempfile::TempDir;
use tokio::time::Instant;

use super::clouds::{CloudEvent, Scenario, SimulatedCloud};
use super::simulation::{Configuration, Request, Simulation};
use crate::agent::boot;
use crate::agent::preview::Preview;
use crate::agent::report::RunResult;
use crate::agent::units::PartsHold;
use crate::apply::inspection::Change;
use crate::plan::resource::Volumes;
use crate::spec::Cloud;

fn launched(text: &str) -> (TempDir, Simulation) {
    let (root, file) = (
        TempDir::new().unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(&file, text).unwrap();
    let configuration = Configuration::read(&[file.path().into()]).unwrap();
    let request = Request {
        cloud: Cloud::Aws,
        instance_type: None,
        scenario: Scenario::Boot,
        runs_scripts: false,
    };
    let simulation = Simulation::new(&request, &[&configuration], root.path()).unwrap();
    simulation.configure(&configuration).unwrap();
    simulation.cloud.trigger(CloudEvent::Launch).unwrap();
    simulation.machine.power_on().unwrap();
    (root, simulation)
}

async fn run(simulation: &Simulation) -> anyhow::Result<RunResult> {
    boot::run(&simulation.options, &PartsHold::default()).await
}

async fn volume_actions(simulation: &Simulation) -> String {
    let preview = Preview::of(&simulation.options).await.unwrap();
    let actions = preview
        .found
        .changes
        .iter()
        .filter_map(|change| match change {
            Change::Volume(volume) => Some(volume.action),
            _ => None,
        });
    Vec::from_iter(actions).join(" ")
}

#[tokio::test]
async fn every_layout_can_be_rehearsed_through_a_hibernation() {
    let (_root, simulation) = launched(
        r#"
        volume-groups = [{ name = "vg-1", disks = [{ size = "100GiB", count = 2 }] }]
        volumes = [
          { name = "a-b", group = "vg-1", percent = 20, mount = "/a b", owner = "nobody" },
          { name = "pool", group = "vg-1", thin-pool = true, filesystem = "none" },
          { instance-store = "raid10", mount = "/mnt/0", bind = ["/var/lib/containerd"] },
          { device = "/dev/xvdb", mount = "/data", filesystem = "ext4" },
          { volume-id = "vol-0123", filesystem = "swap" },
          { size = "2TiB", mount = "/large" },
        ]"#,
    );
    let (host, all_reused) = (&simulation.options.host, ["reuse"; 7].join(" "));
    std::fs::create_dir_all(host.path("/data/old")).unwrap();
    assert_eq!(
        volume_actions(&simulation).await,
        "create format create format format format format"
    );
    run(&simulation).await.unwrap();
    assert_eq!(volume_actions(&simulation).await, all_reused);

    let planned = Preview::of(&simulation.options).await.unwrap().planned;
    let (executor, volumes) = (
        planned.instance.executor(&planned.life),
        Volumes::of(&planned.instance.spec, None),
    );
    executor.release_instance_store(&volumes).await.unwrap();
    let mounts = host.attribute("/proc/self/mountinfo").unwrap();
    assert!(
        mounts.contains("/data") && !mounts.contains("/dev/md"),
        "{mounts}"
    );
    simulation.machine.disks.stop_and_start().unwrap();
    assert_eq!(
        volume_actions(&simulation).await,
        "reuse reuse reuse format reuse reuse reuse"
    );
    run(&simulation).await.unwrap();
    assert_eq!(volume_actions(&simulation).await, all_reused);
}

#[tokio::test(start_paused = true)]
async fn a_whole_launch_runs_in_process_on_virtual_time() {
    let (_root, simulation) = launched(
        "kubelet.ready-timeout = '3m'\n\
         lifecycle = { group = 'workers', hooks = [{ name = 'ready', on = 'launch', heartbeat-timeout = '50s' }] }",
    );
    let started = Instant::now();
    let error = run(&simulation).await.unwrap_err();
    assert!(
        format!("{error:#}").contains("not Ready within 3m"),
        "{error:#}"
    );
    assert!(started.elapsed() >= Duration::from_secs(180));
    let SimulatedCloud::Ec2(ec2) = &simulation.cloud else {
        panic!("not EC2");
    };
    let actions = ec2
        .requests()
        .into_iter()
        .filter_map(|request| request.parameter("Action"));
    assert_eq!(
        Vec::from_iter(actions),
        ["RecordLifecycleActionHeartbeat"; 8]
    );

    let result = simulation.with_kubelet(run(&simulation)).await;
    assert_eq!(result.unwrap(), RunResult::InService);
    assert_eq!(ec2.model().group.completions(), ["ready CONTINUE"]);
}
