//! The EKS image as a made-up machine, NodeConfigs for it, and a judge of tokens.

use std::io::Write;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::Machine;

pub const EKS_UNIT: &str = "[Unit]\nWants=containerd.service\nAfter=containerd.service\n\
    [Service]\nSlice=runtime.slice\nEnvironmentFile=/etc/eks/kubelet/environment\n\
    ExecStart=/usr/bin/kubelet $NODEADM_KUBELET_ARGS\nRestart=on-failure\n";

pub const CREDENTIAL_PROVIDER: &str = "/etc/eks/image-credential-provider/ecr-credential-provider";

const AUTHORITY: &str = "-----BEGIN CERTIFICATE-----\nbm90aGluZw==\n-----END CERTIFICATE-----\n";

/// A NodeConfig with these lines under `spec`.
pub fn node_config(spec: &str) -> String {
    let lines = String::from_iter(spec.lines().map(|line| format!("  {line}\n")));
    format!("apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n{lines}")
}

/// The same with a whole cluster, which has nothing at its endpoint. Indented lines add to it.
pub fn whole_node_config(spec: &str) -> String {
    node_config(&format!(
        "cluster:\n  name: prod\n  apiServerEndpoint: https://127.0.0.1:1\n  \
         certificateAuthority: {}\n  cidr: 10.100.0.0/16\n{spec}",
        STANDARD.encode(AUTHORITY)
    ))
}

/// User data of these parts. Those that start with `#!` are scripts.
pub fn multipart(parts: &[&str]) -> String {
    let mut text =
        "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n".to_owned();
    for part in parts {
        let kind = if part.starts_with("#!") {
            "text/x-shellscript; charset=\"us-ascii\""
        } else if part.starts_with("#cloud-config") {
            "text/cloud-config"
        } else {
            "application/node.eks.aws"
        };
        text += &format!("--//\nContent-Type: {kind}\n\n{part}\n");
    }
    text + "--//--\n"
}

impl Machine {
    /// An m5.large from the EKS image, with kubelet 1.35 and containerd 2.1.
    pub fn eks(user_data: &str) -> Self {
        let machine = Self::new("");
        machine.install_eks(user_data);
        machine
    }

    pub fn install_eks(&self, user_data: &str) {
        self.write("usr/lib/systemd/system/kubelet.service", EKS_UNIT);
        self.write(CREDENTIAL_PROVIDER, "");
        self.set_versions("1.35.0", "2.1.0");
        self.set_hardware(2, 7700);
        self.cloud.model().user_data = Some(user_data.into());
    }

    /// Has the kubelet use a kubeconfig that leads there, whatever endpoint it is given.
    pub fn reach_simulated_cluster(&self) {
        let flags = "kubelet.flags = ['--kubeconfig=/testbed/kubeconfig']";
        self.write("etc/nodeboot/conf.d/simulated-cluster.toml", flags);
    }

    pub fn set_versions(&self, kubelet: &str, containerd: &str) {
        self.write(
            "etc/eks/kubelet-version.txt",
            &format!("Kubernetes v{kubelet}\n"),
        );
        self.write("etc/eks/containerd-version.txt", containerd);
    }

    pub fn set_hardware(&self, cpus: u32, memory_mib: u32) {
        self.write(
            "sys/devices/system/cpu/online",
            &format!("0-{}\n", cpus - 1),
        );
        self.write(
            "proc/meminfo",
            &format!("MemTotal: {} kB\n", memory_mib << 10),
        );
    }

    pub fn kubelet_flags(&self) -> String {
        self.read("etc/eks/kubelet/environment")
    }

    #[track_caller]
    pub fn read_json(&self, path: &str) -> Value {
        serde_json::from_str(&self.read(path)).expect(path)
    }

    #[track_caller]
    pub fn read_toml(&self, path: &str) -> Value {
        toml::from_str(&self.read(path)).expect(path)
    }

    pub fn users_kubelet_config(&self) -> Value {
        self.read_json("etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf")
    }

    /// The calls to EC2 and EKS, by action or by path.
    pub fn api_calls(&self) -> Vec<String> {
        let requests = self.cloud.requests().into_iter();
        (requests.filter(|request| !request.path.starts_with("/latest/")))
            .map(|request| request.parameter("Action").unwrap_or(request.path))
            .collect()
    }
}

/// Signs the token's request anew with botocore, at the token's own time, and compares.
const VERIFIER: &str = r#"
import base64, json, sys
from urllib.parse import parse_qs, urlsplit
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

token, cluster, region, *keys = json.load(sys.stdin)
version, encoded = token.split(".")
url = urlsplit(base64.urlsafe_b64decode(encoded + "==").decode())
given = parse_qs(url.query)
bare = url._replace(query="Action=GetCallerIdentity&Version=2011-06-15")
request = AWSRequest("GET", bare.geturl(), {"x-k8s-aws-id": cluster})
request.context["timestamp"] = given["X-Amz-Date"][0]
signer = SigV4QueryAuth(Credentials(*keys), "sts", region, expires=60)
signer._modify_request_before_signing(request)
text = signer.string_to_sign(request, signer.canonical_request(request))
signer._inject_signature_to_request(request, signer.signature(text, request))
print(version == "k8s-aws-v1" and "=" not in encoded and parse_qs(urlsplit(request.url).query) == given)
"#;

/// Whether botocore makes the same token from the simulated role's key and session.
pub fn botocore_agrees(token: &str, cluster: &str, region: &str, role: [&str; 2]) -> bool {
    let mut python = Command::new("/usr/bin/python3");
    python
        .args(["-c", VERIFIER])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = python.spawn().unwrap();
    let question = Value::from(vec![
        token,
        cluster,
        region,
        "ASIASIMULATED",
        role[0],
        role[1],
    ]);
    write!(child.stdin.take().unwrap(), "{question}").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success(),
        "botocore could not judge the token"
    );
    output.stdout == b"True\n"
}
