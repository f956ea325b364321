//! Kernel start to kubelet start in a guest with the real cloud-init: nodeboot, against the same
//! disk and kubelet set-up as a user-data shell script.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use nodeboot::testing::ec2::{Ec2, INSTANCE_ID};
use nodeboot::testing::server::Server;

use crate::CHECKOUT;
use crate::measure::{Figure, medians, run};
use crate::testbed::HOST_FROM_GUEST;
use crate::testbed::guest::{Disk, Guest};

const ROUNDS: usize = 3;
const SCRIPT: &str = include_str!("user-data.sh");
const EXAMPLE: &str = include_str!("../../config.example.toml");

/// What the guests need, installed while there is still a network.
pub fn environment(binary: &Path) -> Result<[(&'static str, String); 3]> {
    let script = |path: &str| Command::new(Path::new(CHECKOUT).join(path));
    run(script("tests/run").args(["--install-only", "--require-all", "guest"]))?;
    let image = run(&mut script("tests/testbed/guest-image"))?;
    let accelerator = run(script("tests/testbed/accelerator").arg(&image))?;
    Ok([
        ("NODEBOOT_BINARY", binary.display().to_string()),
        ("NODEBOOT_GUEST_IMAGE", image),
        ("NODEBOOT_GUEST_ACCEL", accelerator),
    ])
}

pub fn figures(_: &Path) -> Result<Vec<Figure>> {
    let cloud = Server::start(Ec2::default())?;
    let metadata = format!(
        "http://{HOST_FROM_GUEST}:{}",
        cloud.url.port().unwrap_or(80)
    );
    // Any sound certificate will do: the kubelet has only to start.
    let example: toml::Table = EXAMPLE.parse()?;
    let authority = example["cluster"]["ca"].as_str().unwrap_or_default();
    let native = format!(
        "[cluster]\nendpoint = 'https://127.0.0.1:1'\nca = '''{authority}'''\n\
         service-cidr = '10.100.0.0/16'\nbootstrap-token = 'abcdef.0123456789abcdef'\n\
         [[volumes]]\nvolume-id = 'vol-0123456789abcdef0'\nmount = '/var/lib/containerd'\n"
    );
    let script = (SCRIPT.replace("@METADATA@", &metadata)).replace("@AUTHORITY@", authority);

    let boot = |user_data: &str, units: &[&str]| {
        cloud.model().user_data = Some(user_data.into());
        let endpoints = [
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.as_str()),
            ("AWS_ENDPOINT_URL", &metadata),
        ];
        let mut guest = Guest::builder()
            .ec2(INSTANCE_ID, "m5.large")
            .disk(Disk::nvme("vol0123456789abcdef0", 1))
            .without("/etc/systemd/system/multi-user.target.wants/kubelet.service")
            .environment("nodeboot.service", &endpoints)
            .environment("nodeboot-watch.service", &endpoints)
            .cloud_init(INSTANCE_ID, user_data);
        for unit in units {
            guest = guest.enable(unit);
        }
        kubelet_start(&guest.boot())
    };
    let with_nodeboot = || boot(&native, &["nodeboot.service"]);
    let [nodeboot, baseline] = medians(ROUNDS, [&with_nodeboot, &|| boot(&script, &[])])?;
    Ok(vec![Figure {
        what: "kernel start to kubelet start, against a user-data script".to_owned(),
        unit: "s",
        nodeboot: nodeboot / 1000.0,
        baseline: baseline / 1000.0,
        budget: None,
    }])
}

/// By the guest's own clock. The wait is a cheap one, since it shares the guest's processors.
fn kubelet_start(guest: &Guest) -> Result<Duration> {
    let started = guest.sh(
        "until [ -d /sys/fs/cgroup/system.slice/kubelet.service ]; do sleep 1; done
         systemctl show kubelet -P InactiveExitTimestampMonotonic",
    );
    let filesystem = guest.sh("findmnt -no FSTYPE /var/lib/containerd");
    ensure!(filesystem == "xfs", "the volume was not mounted");
    Ok(Duration::from_micros(started.parse()?))
}
