//! The world outside an EKS node: a control plane that checks tokens as EKS does, and an image
//! made from the EKS-like guest with the Packer scripts.

use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nodeboot::testing::ec2::{Ec2, INSTANCE_ID};
use nodeboot::testing::server::{Model, Reply, Request, Server};
use nodeboot::testing::spec::Fact;
use serde_json::{Value, json};

use super::site::{Site, ec2, packaging, with_endpoints};
use crate::support::eks::{botocore_agrees, node_config};
use crate::testbed::control_plane::{ControlPlane, SERVICE_CIDR, Version};
use crate::testbed::guest::{Guest, GuestBuilder, HOSTNAME, System};
use crate::testbed::provided;

pub const NAME: &str = "ip-10-0-2-15.eu-west-1.compute.internal";

/// The network waits for cloud-init's first stage, which can take minutes under emulation.
const PATIENT: &str = "[metadata]\ntimeout = '15m'\n";

/// The verdict on each token that the API server has asked about.
#[derive(Default)]
pub struct Authenticator(pub Vec<bool>);

impl Model for Authenticator {
    fn answer(&mut self, request: &Request) -> Reply {
        let mut review: Value = serde_json::from_slice(&request.body).unwrap();
        let (token, role) = (review["spec"]["token"].as_str().unwrap(), Ec2::default());
        let is_good = botocore_agrees(
            token,
            "prod",
            "eu-west-1",
            [&role.secret_key, &role.session_token],
        );
        self.0.push(is_good);
        let user = json!({ "username": format!("system:node:{NAME}"), "groups": ["system:nodes"] });
        review["status"] = json!({ "authenticated": is_good, "user": user });
        Reply::json(200, &review)
    }
}

pub struct EksSite {
    pub site: Site,
    pub authenticator: Server<Authenticator>,
}

impl EksSite {
    pub fn new(version: Version) -> Self {
        let authenticator = Server::start(Authenticator::default()).unwrap();
        let site = Site {
            cloud: ec2(),
            cluster: ControlPlane::builder()
                .version(version)
                .start_behind_authenticator(authenticator.url.as_str()),
        };
        site.cloud.model().set(Fact::Hostname, NAME);
        site.cloud.model().described.private_dns_name = NAME.to_owned();
        site.move_to("InService");
        Self {
            site,
            authenticator,
        }
    }

    pub fn authority(&self) -> String {
        STANDARD.encode(self.site.cluster.ca_pem())
    }

    /// A NodeConfig for this cluster, with these further lines under `spec`.
    pub fn node_config(&self, spec: &str) -> String {
        node_config(&format!(
            "cluster:\n  apiServerEndpoint: {}\n  certificateAuthority: {}\n  \
             cidr: {SERVICE_CIDR}\n  name: prod\n{spec}",
            self.site.cluster.guest_url(),
            self.authority(),
        ))
    }

    /// An instance whose nodeboot and cloud-init both find this user data.
    pub fn instance(&self, image: GuestBuilder, user_data: &str) -> GuestBuilder {
        self.site.set_user_data(user_data);
        with_endpoints(image, &self.site.cloud)
            .ec2(INSTANCE_ID, "m5.large")
            .hostname(HOSTNAME)
            .file("/etc/nodeboot/conf.d/testbed.toml", PATIENT)
            .cloud_init(INSTANCE_ID, user_data)
    }

    pub fn node(&self) -> Value {
        self.site.cluster.get(&format!("/api/v1/nodes/{NAME}"))
    }

    #[track_caller]
    pub fn assert_ready_in_this_boot(&self, guest: &Guest) {
        assert!(self.site.cluster.node_is_ready(NAME));
        let boot_id = guest.sh("cat /proc/sys/kernel/random/boot_id");
        assert_eq!(self.node()["status"]["nodeInfo"]["bootID"], boot_id);
    }
}

/// The EKS-like guest, without nodeboot.
pub fn stock_image() -> GuestBuilder {
    GuestBuilder::new(System::Eks).without_nodeboot()
}

/// The same after `install.sh` and `seal.sh`. That takes a boot, so the tests share one image.
pub fn packer_image() -> GuestBuilder {
    static IMAGE: OnceLock<(PathBuf, Mutex<Guest>)> = OnceLock::new();
    let (root, _owner) = IMAGE.get_or_init(|| {
        let builder = run_packer_scripts();
        (builder.root_path(), Mutex::new(builder))
    });
    GuestBuilder::new(System::Eks).root_from(root)
}

fn run_packer_scripts() -> Guest {
    let cloud = ec2();
    let mut guest = with_endpoints(stock_image(), &cloud)
        .ec2("i-0bbbbbbbbbbbbbbbb", "m5.large")
        .hostname("builder")
        .file(
            "/root/nodeboot.deb",
            fs::read(provided("NODEBOOT_DEB")).unwrap(),
        )
        .executable("/root/install.sh", packaging("packer/install.sh"))
        .executable("/root/seal.sh", packaging("packer/seal.sh"))
        .boot();
    guest.await_startup();
    guest.sh("/root/install.sh /root/nodeboot.deb");
    guest.sh("/root/seal.sh; rm /var/log/nodeadm-calls");
    guest.shutdown();
    guest
}
