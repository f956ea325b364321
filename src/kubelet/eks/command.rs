//! The kubelet's command line, which its unit takes from one variable.

use serde_json::Value;

use super::image::{OWN_DROP_IN, Version};
use super::{BOOTSTRAP_KUBECONFIG, CONFIG, CONFIG_FOLDER, KUBECONFIG, PROVIDER_CONFIG};
use super::{Node, RUNTIME_UNIT, UNIT, file};
use crate::host::progress;
use crate::host::systemd::quote_argument;
use crate::kubelet::setup::File;
use crate::spec::{Fact, KeyProblem, ValueProblem};

pub const ENVIRONMENT: &str = "/etc/eks/kubelet/environment";
pub const VARIABLE: &str = "NODEADM_KUBELET_ARGS";

/// Flags that went within the supported range, and the version that first lacks each.
const DEPARTED_FLAGS: [(&str, Version); 3] = [
    ("keep-terminated-pod-volumes", Version(1, 31)),
    ("cloud-config", Version(1, 34)),
    ("pod-infra-container-image", Version(1, 35)),
];

pub fn environment(node: &Node, drop_in: Option<&Value>) -> Result<String, KeyProblem> {
    let mut words = own_flags(node, drop_in.is_some())?;
    words.extend(users_flags(node, drop_in));
    if words.iter().any(|word| word.contains(char::is_control)) {
        let problem = ValueProblem::new(
            "a flag holds a line break or the like",
            "write it on one line",
        );
        return Err(problem.at(&["kubelet", "flags"]));
    }
    let words = Vec::from_iter(words.iter().map(|word| protect(word)));
    let alpha = match drop_in.is_some() && node.version < Version(1, 30) {
        true => "KUBELET_CONFIG_DROPIN_DIR_ALPHA=on\n",
        false => "",
    };
    // As nodeadm leaves it, with no line end: scripts add flags by appending to the file.
    Ok(format!("{alpha}{VARIABLE}={}", words.join(" ")))
}

fn own_flags(node: &Node, has_drop_in: bool) -> Result<Vec<String>, KeyProblem> {
    let (image, identity) = (node.image, node.identity);
    let provider_folder = image.credential_provider.with_file_name("");
    let provider_folder = provider_folder.to_string_lossy();
    let has_provider = image.has_credential_provider;
    if !has_provider {
        let path = image.credential_provider.display();
        progress::warn(format!(
            "there is no {path}, so images cannot be pulled from ECR"
        ));
    }
    let mut labels = Vec::from_iter(
        (identity.labels.iter())
            .filter(|(key, _)| !node.kubelet.labels.contains_key(*key))
            .map(|(key, value)| format!("{key}={value}")),
    );
    if image.has_nvidia_device && node.version >= Version(1, 35) {
        labels.push("nvidia.com/gpu.present=true".to_owned());
    }
    let labels = labels.join(",");
    let flags = [
        ("config", Some(CONFIG)),
        ("config-dir", has_drop_in.then_some(CONFIG_FOLDER)),
        ("kubeconfig", Some(KUBECONFIG)),
        (
            "bootstrap-kubeconfig",
            node.cluster.is_outpost.then_some(BOOTSTRAP_KUBECONFIG),
        ),
        ("cloud-provider", Some("external")),
        ("hostname-override", Some(identity.name.as_str())),
        ("node-ip", address(node)?),
        ("runtime-cgroups", Some("/runtime.slice/containerd.service")),
        (
            "image-credential-provider-bin-dir",
            has_provider.then(|| provider_folder.trim_end_matches('/')),
        ),
        (
            "image-credential-provider-config",
            has_provider.then_some(PROVIDER_CONFIG),
        ),
        (
            "node-labels",
            Some(labels.as_str()).filter(|labels| !labels.is_empty()),
        ),
    ];
    Ok((flags.into_iter())
        .filter_map(|(name, value)| Some(format!("--{name}={}", value?)))
        .collect())
}

fn address<'a>(node: &Node<'a>) -> Result<Option<&'a str>, KeyProblem> {
    let (fact, family) = match node.cluster.services.is_ipv6() {
        true => (Fact::Ipv6, "IPv6"),
        false => (Fact::Ipv4, "IPv4"),
    };
    let address = node.facts.get(&fact);
    if address.is_none() && node.kubelet.flag("node-ip").is_none() {
        let message = format!("the cluster uses {family}, and this instance has no such address");
        let problem = ValueProblem::new(message, "launch it in a subnet that gives one");
        return Err(problem.at(&["cluster", "service-cidr"]));
    }
    Ok(address)
}

fn users_flags(node: &Node, drop_in: Option<&Value>) -> Vec<String> {
    let mut flags = Vec::new();
    for flag in &node.kubelet.flags {
        let name = flag.as_str().trim_start_matches('-').split('=').next();
        let is_gone =
            |(gone, since): &&(&str, Version)| name == Some(gone) && node.version >= *since;
        match DEPARTED_FLAGS.iter().find(is_gone) {
            Some((name, _)) => {
                progress::warn(format!("--{name} is left out: this kubelet lacks it"))
            }
            None => flags.push(flag.to_string()),
        }
    }
    let labels = (node.identity.labels.iter())
        .filter(|(key, _)| node.kubelet.labels.contains_key(*key))
        .map(|(key, value)| format!("{key}={value}"));
    let has_taints = drop_in.is_some_and(|config| config.get("registerWithTaints").is_some());
    let taints = node.identity.taints.iter().filter(|_| !has_taints);
    for (name, items) in [
        ("node-labels", Vec::from_iter(labels)),
        (
            "register-with-taints",
            taints.map(ToString::to_string).collect(),
        ),
    ] {
        flags.extend((!items.is_empty()).then(|| format!("--{name}={}", items.join(","))));
    }
    flags
}

/// systemd takes backslashes out when it reads the file, and again, with quotes, when it splits
/// the variable into words.
fn protect(word: &str) -> String {
    if !word.contains([' ', '"', '\'', '\\']) {
        return word.to_owned();
    }
    let inner = word.replace('\\', r"\\").replace('"', r#"\""#);
    format!("\"{}\"", inner.replace('\\', r"\\"))
}

/// For an image whose unit was not made for EKS, or a kubelet that is somewhere else.
pub fn unit_drop_in(node: &Node) -> Option<File> {
    let program = node.kubelet.program.as_ref();
    if node.image.unit_reads_arguments && program.is_none() {
        return None;
    }
    let program = quote_argument(program.map_or("kubelet", |path| path.as_str()));
    let text = format!(
        "# Written by nodeboot on every boot. Put your own settings in a later drop-in.\n\
         [Unit]\nWants={RUNTIME_UNIT}\nAfter={RUNTIME_UNIT}\nStartLimitIntervalSec=0\n\n\
         [Service]\nEnvironmentFile={ENVIRONMENT}\nExecStart=\nExecStart={program} ${VARIABLE}\n\
         Restart=always\nRestartSec=2\n"
    );
    let path = format!("/etc/systemd/system/{UNIT}.d/{OWN_DROP_IN}");
    Some(file(&path, text, UNIT))
}
