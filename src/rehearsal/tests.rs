use tempfile::TempDir;

use super::configuration::Configuration;
use super::shape::Request;
use super::simulation::Simulation;
use crate::agent::preview::Preview;
use crate::apply::inspection::Change;
use crate::plan::resource::Volumes;
use crate::spec::Cloud;

fn launched(text: &str) -> (TempDir, Simulation) {
    let (root, file) = (
        TempDir::new().unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(&file, text).unwrap();
    let configuration =
        Configuration::read(vec![file.path().as_os_str().to_owned().into()]).unwrap();
    let request = Request::on(Cloud::Aws);
    let mut simulation = Simulation::new(&request, &[&configuration], root.path()).unwrap();
    simulation.configure(&configuration).unwrap();
    (root, simulation)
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
    simulation.boot().await.unwrap();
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
    simulation.boot().await.unwrap();
    assert_eq!(volume_actions(&simulation).await, all_reused);
}
