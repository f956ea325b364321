//! How the kubelet reaches the cluster and ECR.

use serde_json::{Value, json};

use super::{AUTHORITY, EksNode, UNIT, outpost_host};
use crate::plan::file::{Content, File};
use crate::plan::inventory::Version;
use crate::spec::{DerivedFact, Fact, Tokens};

const ECR_IMAGES: [&str; 12] = [
    "*.dkr.ecr.*.amazonaws.com",
    "*.dkr-ecr.*.on.aws",
    "*.dkr.ecr.*.amazonaws.com.cn",
    "*.dkr-ecr.*.on.amazonwebservices.com.cn",
    "*.dkr.ecr-fips.*.amazonaws.com",
    "*.dkr-ecr-fips.*.on.aws",
    "*.dkr.ecr.*.c2s.ic.gov",
    "*.dkr.ecr.*.sc2s.sgov.gov",
    "*.dkr.ecr.*.cloud.adc-e.uk",
    "*.dkr.ecr.*.csp.hci.ic.gov",
    "*.dkr.ecr.*.amazonaws.eu",
    "public.ecr.aws",
];

/// The arguments with which the kubeconfig runs nodeboot.
pub fn token_arguments<'a>(cluster: &'a str, region: &'a str) -> [&'a str; 7] {
    [
        "token",
        "--cluster-name",
        cluster,
        "--region",
        region,
        "--platform",
        "aws",
    ]
}

/// In YAML's block style, which scripts read with grep. Values are quoted as JSON.
pub fn kubeconfig(node: &EksNode) -> String {
    let region = node.inputs.facts.get(&Fact::Region).unwrap_or_default();
    let arguments = json!(token_arguments(&node.cluster.token_name, region));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ":/.-".contains(c);
    let endpoint = &node.cluster.endpoint;
    let server = if endpoint.starts_with("http") && endpoint.chars().all(is_plain) {
        endpoint.trim_end_matches(':').to_owned()
    } else {
        json!(endpoint).to_string()
    };
    let command = json!(node.inputs.host.own_program());
    let environment = match node.inputs.spec.metadata.tokens {
        Tokens::Required => {
            "      env: [{ name: AWS_EC2_METADATA_V1_DISABLED, value: \"true\" }]\n"
        }
        Tokens::Optional => "",
    };
    format!(
        "\
apiVersion: v1
kind: Config
current-context: kubelet
contexts:
- name: kubelet
  context:
    cluster: kubernetes
    user: kubelet
clusters:
- name: kubernetes
  cluster:
    server: {server}
    certificate-authority: {AUTHORITY}
users:
- name: kubelet
  user:
    exec:
      apiVersion: client.authentication.k8s.io/v1beta1
      command: {command}
      args: {arguments}
{environment}"
    )
}

pub fn credential_provider(node: &EksNode) -> Value {
    let newer = (node.version >= Version(1, 32)).then_some("ecr-public.aws.com");
    let name = node.credential_provider.file_name().unwrap_or_default();
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1",
        "kind": "CredentialProviderConfig",
        "providers": [{
            "name": name.to_string_lossy(),
            "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
            "defaultCacheDuration": "12h0m0s",
            "matchImages": Vec::from_iter(ECR_IMAGES.into_iter().chain(newer)),
        }],
    })
}

/// An outpost's nodes must find their API servers while cut off from the region and its DNS.
pub fn outpost_hosts(node: &EksNode) -> Option<File> {
    let host = outpost_host(node.inputs.spec, node.inputs.facts)?;
    let addresses = node
        .inputs
        .facts
        .derived(DerivedFact::OutpostAddresses)?
        .split(',');
    let lines = addresses.map(|address| format!("{address}\t{host}"));
    Some(File::new(
        "/etc/hosts",
        Content::Lines(lines.collect()),
        Some(UNIT),
    ))
}
