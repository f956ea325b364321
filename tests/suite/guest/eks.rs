//! A node launched as Karpenter would, behind an authenticator that checks tokens as EKS does.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nodeboot::testing::ec2::Ec2;
use nodeboot::testing::server::{Model, Reply, Request, Server};
use nodeboot::testing::spec::Fact;
use serde_json::{Value, json};

use super::site::{Site, ec2, finished_run, instance_of};
use super::storage::INSTANCE_STORE;
use crate::support::eks::{CREDENTIAL_PROVIDER, EKS_UNIT, botocore_agrees, multipart, node_config};
use crate::testbed::HOST_FROM_GUEST;
use crate::testbed::control_plane::{ControlPlane, SERVICE_CIDR};
use crate::testbed::guest::{Disk, PATIENCE, sleeping_pod};
use crate::testbed::wait::wait_until;

const NAME: &str = "ip-10-0-2-15.eu-west-1.compute.internal";
const ODD_FLAG: &str = r#"--volume-plugin-dir=/var/odd "dir" \ it's %h $HOME"#;

/// The kernel settings of the EKS image, without which `protectKernelDefaults` stops the kubelet.
const SYSCTL: &str = "vm.overcommit_memory=1\nkernel.panic=10\nkernel.panic_on_oops=1\n";

const HOOKS: &str = r#"
[lifecycle]
hooks = [{ name = "ready", on = "launch" }, { name = "drain", on = "terminate" }]
"#;

const SHELL_PART: &str = r#"#!/bin/bash
set -e
systemctl is-active kubelet > /var/kubelet-was || true
sed -i 's/"maxPods": 29/"maxPods": 41/' /etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf
mkdir -p /etc/eks/nodeadm.d
cat > /etc/eks/nodeadm.d/late.yaml <<EOF
{apiVersion: node.eks.aws/v1alpha1, kind: NodeConfig, spec: {kubelet: {flags: [--node-labels=late=yes]}}}
EOF
"#;

/// The verdict on each token that the API server has asked about.
#[derive(Default)]
struct Authenticator(Vec<bool>);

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

fn cluster_behind(authenticator: &Server<Authenticator>) -> ControlPlane {
    let webhook = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "webhook",
        "contexts": [{ "name": "webhook", "context": { "cluster": "webhook" } }],
        "clusters": [{ "name": "webhook", "cluster": { "server": authenticator.url.as_str() } }],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, webhook.to_string()).unwrap();
    let flag = format!(
        "--authentication-token-webhook-config-file={}",
        file.path().display()
    );
    ControlPlane::builder().api_server_flag(flag).start()
}

fn user_data(cluster: &ControlPlane) -> String {
    let users = node_config(&format!(
        "instance: {{environment: {{default: {{GREETING: '5% \"up\"'}}}}}}\nkubelet: {{flags: [{}]}}",
        json!(shlex::try_quote(ODD_FLAG).unwrap())
    ));
    let generated = node_config(&format!(
        r#"cluster:
  apiServerEndpoint: {}
  certificateAuthority: {}
  cidr: {SERVICE_CIDR}
  name: prod
containerd: {{}}
instance:
  localStorage:
    strategy: RAID0
kubelet:
  config:
    maxPods: 29
    registerWithTaints:
    - effect: NoExecute
      key: karpenter.sh/unregistered
  flags:
  - --node-labels="karpenter.sh/capacity-type=on-demand,karpenter.sh/nodepool=default""#,
        cluster.guest_url(),
        STANDARD.encode(cluster.ca_pem()),
    ));
    multipart(&[SHELL_PART, &users, &generated])
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn full_karpenters_user_data_joins_by_token_reboots_and_drains() {
    let authenticator = Server::start(Authenticator::default()).unwrap();
    let site = Site {
        cloud: ec2(),
        cluster: cluster_behind(&authenticator),
    };
    let user_data = user_data(&site.cluster);
    site.cloud
        .model()
        .set(Fact::Hostname, "ip-10-0-2-15.corp.example");
    site.cloud.model().described.private_dns_name = NAME.to_owned();
    site.set_user_data(&user_data);
    site.move_to("InService");
    let metadata = format!(
        "http://{HOST_FROM_GUEST}:{}",
        site.cloud.url.port().unwrap()
    );
    let mut guest = instance_of(&site.cloud)
        .file("/usr/lib/systemd/system/kubelet.service", EKS_UNIT)
        .environment(
            "kubelet.service",
            &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", &metadata)],
        )
        .executable(CREDENTIAL_PROVIDER, "#!/bin/sh\nexit 1\n")
        .file("/etc/sysctl.d/eks.conf", SYSCTL)
        .file(
            "/etc/nodeboot/config.toml",
            [HOOKS, INSTANCE_STORE].concat(),
        )
        .disk(Disk::nvme("AWS1", 1))
        .disk(Disk::nvme("AWS2", 1))
        .cloud_init("i-1", &user_data)
        .boot();
    let node = || site.cluster.get(&format!("/api/v1/nodes/{NAME}"));

    for boot in ["launch", "reboot"] {
        if boot == "reboot" {
            guest.reboot();
        }
        let status = finished_run(&guest);
        assert_eq!(status["result"], "in-service", "{boot}: {status:#}");
        assert!(site.cluster.node_is_ready(NAME));
        let boot_id = guest.sh("cat /proc/sys/kernel/random/boot_id");
        assert_eq!(node()["status"]["nodeInfo"]["bootID"], boot_id);
        assert_eq!(node()["status"]["capacity"]["pods"], "41", "{boot}");
        guest.sh("test -e /run/nodeadm/init");
        guest.sh("findmnt -no SOURCE /var/lib/kubelet | grep '^/dev/md.*kubelet'");
    }
    assert_eq!(site.completions(), ["ready CONTINUE"]);
    assert_eq!(guest.sh("cat /var/kubelet-was"), "inactive");
    let labels = &node()["metadata"]["labels"];
    assert_eq!(
        [&labels["karpenter.sh/nodepool"], &labels["late"]],
        ["default", "yes"]
    );
    assert!(
        node()["spec"]["taints"]
            .to_string()
            .contains("karpenter.sh/unregistered")
    );
    let of_kubelet = |file| {
        guest.sh(&format!(
            "tr '\\0' '\\n' < /proc/$(systemctl show -P MainPID kubelet)/{file}"
        ))
    };
    assert!(
        of_kubelet("cmdline").lines().any(|word| word == ODD_FLAG),
        "{}",
        of_kubelet("cmdline")
    );
    assert!(
        of_kubelet("environ")
            .lines()
            .any(|line| line == "GREETING=5% \"up\"")
    );

    let mut pod = sleeping_pod("web", NAME);
    pod["spec"]["tolerations"] = json!([{ "operator": "Exists" }]);
    pod["spec"]["terminationGracePeriodSeconds"] = 1.into();
    site.cluster.apply(&pod);
    wait_until("a running pod", PATIENCE, || {
        site.pod("web")["status"]["phase"] == "Running"
    });
    site.move_to("Terminated");
    wait_until("the drain", PATIENCE, || site.completions().len() == 2);
    assert_eq!(site.pod("web"), Value::Null);
    let verdicts = authenticator.model().0.clone();
    assert!(
        verdicts.len() > 1 && !verdicts.contains(&false),
        "{verdicts:?}"
    );
}
