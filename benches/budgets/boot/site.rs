//! The world outside the guest: a simulated EC2, a real control plane and a real registry.

use std::net::TcpListener;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nodeboot::testing::ec2::{Ec2, INSTANCE_ID};
use nodeboot::testing::server::{Model, Reply, Request, Server};
use nodeboot::testing::spec::Fact;
use serde_json::{Value, json};

use super::case::{Case, Part};
use super::side::{Side, TOKEN_PREFIX};
use super::slow;
use crate::testbed::HOST_FROM_GUEST;
use crate::testbed::control_plane::{ControlPlane, SERVICE_CIDR, free_port};
use crate::testbed::guest::{ADDRESS, Guest, GuestBuilder, HOSTNAME, PATIENCE, sleeping_pod};
use crate::testbed::registry::{PASSWORD, Registry, USERNAME};
use crate::testbed::wait::wait_for;

const POD: &str = "first";
pub const REPOSITORY: &str = "search";
const TAG: &str = "4";

/// Takes any token of the right form for the node's, so that the sides cost the server the same.
struct Authenticator;

impl Model for Authenticator {
    fn answer(&mut self, request: &Request) -> Reply {
        let mut review: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let token = review["spec"]["token"].as_str().unwrap_or_default();
        review["status"] = json!({
            "authenticated": token.starts_with(TOKEN_PREFIX),
            "user": { "username": format!("system:node:{INSTANCE_ID}"), "groups": ["system:nodes"] },
        });
        Reply::json(200, &review)
    }
}

pub struct Site {
    cloud: Server<Ec2>,
    cluster: ControlPlane,
    registry: Registry,
    /// The kernel accepts its connections, and nothing reads them.
    silent_registry: TcpListener,
    _authenticator: Server<Authenticator>,
}

impl Site {
    pub fn start() -> Result<Self> {
        let mut ec2 = Ec2::default();
        ec2.set(Fact::Hostname, HOSTNAME);
        ec2.set(Fact::Ipv4, ADDRESS);
        let registry = Registry::start();
        registry.push(REPOSITORY, TAG);

        let authenticator = Server::start(Authenticator)?;
        Ok(Self {
            cloud: Server::start(ec2)?,
            cluster: ControlPlane::builder().start_behind_authenticator(authenticator.url.as_str()),
            registry,
            silent_registry: TcpListener::bind("127.0.0.1:0")?,
            _authenticator: authenticator,
        })
    }

    /// Powers on an instance that the cluster has never seen, with a pod already bound to it.
    pub fn launch(&self, case: Case, side: Side, image: GuestBuilder) -> Result<Guest> {
        let mut image = case.equip(image);
        let mut pod = sleeping_pod(POD, INSTANCE_ID);
        let pulled = format!("{}/{REPOSITORY}:{TAG}", self.registry_of(case)?);
        if matches!(case, Case::Image | Case::ImageUnlisted) {
            image = slow::link(self.with_registry(image, PASSWORD), &self.registry)?;
            let container = &mut pod["spec"]["containers"][0];
            container["image"] = pulled.as_str().into();
            container["imagePullPolicy"] = "IfNotPresent".into();
        } else if case == Case::RegistryRefusing {
            image = self.with_registry(image, "wrong");
        }
        self.forget_the_node();
        self.cluster.apply(&pod);

        let user_data = self.user_data(case.part(side, &pulled));
        self.cloud.model().user_data = Some(user_data.clone().into());
        let port = self.cloud.url.port().context("the cloud has no port")?;
        let url = format!("http://{HOST_FROM_GUEST}:{port}");
        let endpoints = ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL"];
        Ok(image
            .count_instructions()
            .ec2(INSTANCE_ID, "m5.large")
            .hostname(HOSTNAME)
            .default_environment(&endpoints.map(|name| (name, url.as_str())))
            .cloud_init(INSTANCE_ID, user_data)
            .boot())
    }

    /// Waits for a running pod on a Ready node. Asking the guest would add to the time measured.
    pub fn await_pod(&self, guest: &Guest) -> Result<()> {
        wait_for("a running pod", PATIENCE, || {
            let console = guest.console();
            if let Some(line) = console.lines().find(|line| line.contains("FAILED")) {
                return Some(Err(anyhow!("{line}")));
            }
            let pod = (self.cluster).get(&format!("/api/v1/namespaces/default/pods/{POD}"));
            let is_running = pod["status"]["phase"] == "Running";
            (is_running && self.cluster.node_is_ready(INSTANCE_ID)).then_some(Ok(()))
        })
    }

    fn forget_the_node(&self) {
        let delete = ["delete", "--all", "--force", "--grace-period=0"];
        for objects in [
            ["pods,events,nodes,csinodes", "--namespace=default"],
            ["leases", "--namespace=kube-node-lease"],
        ] {
            self.cluster.kubectl(&[&delete[..], &objects].concat());
        }
    }

    /// The node is named by its instance ID, which spares both agents a call to EC2's API.
    fn user_data(&self, part: Option<Part>) -> String {
        let node_config = format!(
            "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  \
             featureGates: {{InstanceIdNodeName: true}}\n  \
             cluster:\n    name: prod\n    cidr: {SERVICE_CIDR}\n    \
             apiServerEndpoint: {}\n    certificateAuthority: {}\n",
            self.cluster.guest_url(),
            STANDARD.encode(self.cluster.ca_pem()),
        );
        let further = part.as_ref().map(|part| match part {
            Part::Native(text) => ("application/x-nodeboot", text.as_str()),
            Part::Shell(text) => ("text/x-shellscript", *text),
        });
        let parts = std::iter::once(("application/node.eks.aws", node_config.as_str()))
            .chain(further)
            .map(|(kind, text)| format!("--//\nContent-Type: {kind}\n\n{text}\n"));
        format!(
            "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n{}--//--\n",
            String::from_iter(parts)
        )
    }

    fn registry_of(&self, case: Case) -> Result<String> {
        let port = match case {
            Case::RegistryDown => free_port(),
            Case::RegistrySilent => self.silent_registry.local_addr()?.port(),
            _ => return Ok(self.registry.host()),
        };
        Ok(format!("{HOST_FROM_GUEST}:{port}"))
    }

    /// In the image, so that no side needs user data to reach the registry.
    fn with_registry(&self, image: GuestBuilder, password: &str) -> GuestBuilder {
        let host = self.registry.host();
        let folder = format!("/etc/containerd/certs.d/{host}");
        let login = STANDARD.encode(format!("{USERNAME}:{password}"));
        let hosts = format!(
            "server = 'https://{host}'\nca = '{folder}/ca.crt'\n\
             [header]\nauthorization = 'Basic {login}'\n"
        );
        image
            .file(&format!("{folder}/ca.crt"), &self.registry.ca_pem)
            .file(&format!("{folder}/hosts.toml"), hosts)
    }
}
