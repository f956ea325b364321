//! The world outside a guest: a simulated EC2, and a real control plane.

use std::fs;
use std::path::Path;

use nodeboot::testing::ec2::{Ec2, INSTANCE_ID};
use nodeboot::testing::server::Server;
use nodeboot::testing::spec::{Fact, Transition};
use serde_json::{Value, json};

use crate::testbed::HOST_FROM_GUEST;
use crate::testbed::control_plane::{ControlPlane, SERVICE_CIDR, Version};
use crate::testbed::guest::{ADDRESS, Guest, GuestBuilder, HOSTNAME, PATIENCE, sleeping_pod};
use crate::testbed::wait::wait_until;

pub struct Site {
    pub cloud: Server<Ec2>,
    pub cluster: ControlPlane,
}

/// An EC2 that agrees with the guest about its name and address. Its group, `workers`, has the
/// launch hook `ready` and the termination hook `drain`.
pub fn ec2() -> Server<Ec2> {
    let mut ec2 = Ec2::default();
    ec2.set(Fact::Hostname, HOSTNAME);
    ec2.set(Fact::Ipv4, ADDRESS);
    let hooks = [
        ("ready", Transition::Launch),
        ("drain", Transition::Terminate),
    ];
    ec2.group.hooks = hooks.map(|(name, on)| (name.to_owned(), on)).into();
    Server::start(ec2).unwrap()
}

/// An instance of that EC2, with nodeboot's units enabled.
pub fn instance_of(cloud: &Server<Ec2>) -> GuestBuilder {
    let url = format!("http://{HOST_FROM_GUEST}:{}", cloud.url.port().unwrap());
    let endpoints = [
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", url.as_str()),
        ("AWS_ENDPOINT_URL", &url),
    ];
    Guest::builder()
        .ec2(INSTANCE_ID, "m5.large")
        .environment("nodeboot.service", &endpoints)
        .environment("nodeboot-watch.service", &endpoints)
        .enable("nodeboot.service")
}

/// Points every program of the guest at that EC2, however it is started.
pub fn with_endpoints(guest: GuestBuilder, cloud: &Server<Ec2>) -> GuestBuilder {
    let url = format!("http://{HOST_FROM_GUEST}:{}", cloud.url.port().unwrap());
    let names = ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL"];
    guest.default_environment(&names.map(|name| (name, url.as_str())))
}

/// Like [`instance_of`] for any cloud, less its DMI strings.
pub fn machine_of(cloud: &url::Url) -> GuestBuilder {
    let url = format!("http://{HOST_FROM_GUEST}:{}", cloud.port().unwrap());
    let endpoints =
        ["NODEBOOT_METADATA_ENDPOINT", "NODEBOOT_API_ENDPOINT"].map(|name| (name, url.as_str()));
    Guest::builder()
        .environment("nodeboot.service", &endpoints)
        .environment("nodeboot-watch.service", &endpoints)
        .enable("nodeboot.service")
}

/// Waits for this boot's run to end, and gives `status --json`.
pub fn finished_run(guest: &Guest) -> Value {
    guest.wait_until_sh("systemctl show nodeboot -p SubState | grep -E 'exited|failed'");
    serde_json::from_str(&guest.sh("nodeboot status --json")).unwrap()
}

/// Waits for cloud-init to end, which it must do without errors.
pub fn await_cloud_init(guest: &Guest) {
    guest.wait_until_sh("test -e /run/cloud-init/result.json");
    let result: Value = serde_json::from_str(&guest.sh("cat /run/cloud-init/result.json")).unwrap();
    let output = guest.sh("tail -n 30 /var/log/cloud-init-output.log");
    assert_eq!(result["v1"]["errors"], json!([]), "{output}");
}

/// `doctor` finds the image fit for this configuration, and has nothing to warn of.
#[track_caller]
pub fn assert_fit_for(guest: &Guest, configuration: &str) {
    guest.write("/run/configuration", configuration);
    let said = guest.sh("nodeboot doctor --json /run/configuration");
    let verdict: Value = serde_json::from_str(&said).unwrap();
    let checks = verdict["checks"].as_array().unwrap();
    assert!(
        checks.iter().any(|it| it["subject"] == "ordering"),
        "{said}"
    );
    assert!(checks.iter().all(|it| it["outcome"] == "passed"), "{said}");
}

/// A file under `packaging/`.
pub fn packaging(path: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("packaging");
    fs::read(folder.join(path)).unwrap()
}

impl Site {
    /// For the Debian 12 guest.
    pub fn new() -> Self {
        Self::of(Version::Oldest)
    }

    pub fn of(version: Version) -> Self {
        Self {
            cloud: ec2(),
            cluster: ControlPlane::builder()
                .version(version)
                .controller_manager()
                .start(),
        }
    }

    /// A `[cluster]` section with which a guest joins.
    pub fn cluster_section(&self) -> String {
        format!(
            "[cluster]\nendpoint = '{}'\nca = '''{}'''\nservice-cidr = '{SERVICE_CIDR}'\nbootstrap-token = '{}'\n",
            self.cluster.guest_url(),
            self.cluster.ca_pem(),
            self.cluster.bootstrap_token(),
        )
    }

    pub fn set_user_data(&self, text: &str) {
        self.cloud.model().user_data = Some(text.into());
    }

    pub fn move_to(&self, target: &str) {
        self.cloud.model().group.move_to(target);
    }

    pub fn completions(&self) -> Vec<String> {
        self.cloud.model().group.completions()
    }

    pub fn node(&self) -> Value {
        self.cluster.get(&format!("/api/v1/nodes/{HOSTNAME}"))
    }

    pub fn pod(&self, name: &str) -> Value {
        self.cluster
            .get(&format!("/api/v1/namespaces/default/pods/{name}"))
    }

    pub fn run_pod(&self, name: &str) {
        self.run_pod_on(name, HOSTNAME);
    }

    pub fn run_pod_on(&self, name: &str, node: &str) {
        let mut pod = sleeping_pod(name, node);
        pod["spec"]["terminationGracePeriodSeconds"] = 1.into();
        self.cluster.apply(&pod);
        wait_until("a running pod", PATIENCE, || {
            self.pod(name)["status"]["phase"] == "Running"
        });
    }

    #[track_caller]
    pub fn assert_ready_in_this_boot(&self, guest: &Guest) {
        assert!(self.cluster.node_is_ready(HOSTNAME));
        assert_eq!(
            self.node()["status"]["nodeInfo"]["bootID"],
            guest.sh("cat /proc/sys/kernel/random/boot_id")
        );
    }
}
