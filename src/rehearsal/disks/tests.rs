use std::rc::Rc;

use async_trait::async_trait;

use super::*;
use crate::host::Host;
use crate::host::state::State;
use crate::platform::aws::disks::Ec2Disks;
use crate::storage::Storage;

struct OnlyDisks(SimulatedDisks);

#[async_trait(?Send)]
impl Runner for OnlyDisks {
    async fn run(&self, program: Program) -> Result<Output> {
        let outcome = self.0.run(program).await;
        outcome.unwrap_or_else(|other| {
            assert_eq!(other.name, "systemctl");
            Ok(Output::default())
        })
    }
}

async fn actions(storage: &Storage<'_>) -> String {
    let forecast = storage.inspect().await.unwrap();
    let actions: Vec<&str> = forecast.iter().map(|one| one.action.as_str()).collect();
    actions.join(" ")
}

#[tokio::test]
async fn every_layout_can_be_rehearsed_through_a_hibernation() {
    let layouts = r#"
        volume-groups = [{ name = "vg-1", disks = [{ size = "100GiB", count = 2 }] }]
        volumes = [
          { name = "a-b", group = "vg-1", percent = 20, mount = "/a b", owner = "nobody" },
          { name = "pool", group = "vg-1", thin-pool = true, filesystem = "none" },
          { instance-store = "raid10", mount = "/mnt/0", bind = ["/var/lib/containerd"] },
          { device = "/dev/xvdb", mount = "/data", filesystem = "ext4" },
          { volume-id = "vol-0123", filesystem = "swap" },
          { size = "2TiB", mount = "/large" },
        ]"#;
    let (root, spec) = (
        tempfile::tempdir().unwrap(),
        toml::from_str(layouts).unwrap(),
    );
    let runner = Rc::new(OnlyDisks(
        SimulatedDisks::attach(root.path(), &spec).unwrap(),
    ));
    let host = Host::with_runner(root.path(), runner.clone());
    let storage = Storage {
        host: &host,
        state: &State::new(&host, "i-1"),
        namer: &Ec2Disks,
        spec: &spec,
        consumers: &[],
    };
    std::fs::create_dir_all(host.path("/data/old")).unwrap();
    assert_eq!(
        actions(&storage).await,
        "create format create format format format format"
    );
    storage.prepare().await.unwrap();
    assert_eq!(actions(&storage).await, ["reuse"; 7].join(" "));

    storage.release_instance_store().await.unwrap();
    let mounts = host.attribute("/proc/self/mountinfo").unwrap();
    assert!(
        mounts.contains("/data") && !mounts.contains("/dev/md"),
        "{mounts}"
    );
    runner.0.stop_and_start().unwrap();
    assert_eq!(
        actions(&storage).await,
        "reuse reuse reuse format reuse reuse reuse"
    );
    storage.prepare().await.unwrap();
    assert_eq!(actions(&storage).await, ["reuse"; 7].join(" "));
}
