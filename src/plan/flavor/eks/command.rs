//! The kubelet's command line, which its unit takes from one variable.

use serde_json::Value;

use super::{
    BOOTSTRAP_KUBECONFIG, CONFIG, CONFIG_FOLDER, EksNode, KUBECONFIG, PROVIDER_CONFIG, UNIT,
};
use crate::plan::file::File;
use crate::plan::flavor::generic;
use crate::plan::inventory::Version;
use crate::plan::runtime::UNIT as RUNTIME_UNIT;
use crate::plan::service;
use crate::plan::systemd::quote_argument;
use crate::spec::{Fact, KeyProblem, ValueProblem};

const NVIDIA_VENDOR: &str = "0x10de";
pub const ENVIRONMENT: &str = "/etc/eks/kubelet/environment";
const VARIABLE: &str = "NODEADM_KUBELET_ARGS";

/// Flags that went within the supported range, and the version that first lacks each.
const DEPARTED_FLAGS: [(&str, Version); 3] = [
    ("keep-terminated-pod-volumes", Version(1, 31)),
    ("cloud-config", Version(1, 34)),
    ("pod-infra-container-image", Version(1, 35)),
];

pub fn has_departed(flag: &str, version: Version) -> bool {
    (DEPARTED_FLAGS.iter()).any(|(name, since)| *name == flag && version >= *since)
}

pub fn environment(
    node: &EksNode,
    own_flags: &[String],
    drop_in: Option<&Value>,
) -> Result<String, KeyProblem> {
    let words = [own_flags, &users_flags(node, drop_in)].concat();
    if words.iter().any(|word| word.contains(char::is_control)) {
        let problem = ValueProblem::new(
            "a flag holds a line break or the like",
            "write it on one line",
        );
        return Err(problem.at(&["kubelet", "flags"]));
    }
    let words = Vec::from_iter(words.iter().map(|word| protect(word)));
    let alpha = if drop_in.is_some() && node.version < Version(1, 30) {
        "KUBELET_CONFIG_DROPIN_DIR_ALPHA=on\n"
    } else {
        ""
    };
    // As nodeadm leaves it, with no line end: scripts add flags by appending to the file.
    Ok(format!("{alpha}{VARIABLE}={}", words.join(" ")))
}

pub fn own_flags(node: &EksNode, has_drop_in: bool) -> Result<Vec<String>, KeyProblem> {
    let (host, identity) = (node.inputs.host, node.identity);
    let provider_folder = node.credential_provider.with_file_name("");
    let provider_folder = provider_folder.to_string_lossy();
    let has_provider = host.exists(&node.credential_provider.to_string_lossy());
    if !has_provider {
        let path = node.credential_provider.display();
        node.inputs.warn(format!(
            "there is no {path}, so images cannot be pulled from ECR"
        ));
    }
    let mut labels = Vec::from_iter(
        (identity.labels.iter())
            .filter(|(key, _)| !node.kubelet.labels.contains_key(*key))
            .map(|(key, value)| format!("{key}={value}")),
    );
    let is_nvidia = |device: &String| host.contains(&format!("{device}/vendor"), NVIDIA_VENDOR);
    if node.version >= Version(1, 35) && host.list("/sys/bus/pci/devices").iter().any(is_nvidia) {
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

fn address<'a>(node: &EksNode<'a>) -> Result<Option<&'a str>, KeyProblem> {
    let (fact, family) = if node.cluster.services.is_ipv6 {
        (Fact::Ipv6, "IPv6")
    } else {
        (Fact::Ipv4, "IPv4")
    };
    let address = node.inputs.facts.get(&fact);
    if address.is_none() && node.kubelet.flag("node-ip").is_none() {
        let message = format!("the cluster uses {family}, and this instance has no such address");
        let problem = ValueProblem::new(message, "launch it in a subnet that gives one");
        return Err(problem.at(&["cluster", "service-cidr"]));
    }
    Ok(address)
}

fn users_flags(node: &EksNode, drop_in: Option<&Value>) -> Vec<String> {
    let kept = (node.kubelet.flags.iter()).filter(|it| !has_departed(&it.name(), node.version));
    let mut flags = Vec::from_iter(kept.map(ToString::to_string));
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
pub fn unit_drop_in(node: &EksNode) -> Option<File> {
    let program = node.kubelet.program.as_ref();
    if program.is_none() && service::text(node.inputs.host, UNIT).contains(VARIABLE) {
        return None;
    }
    let program = quote_argument(&generic::program(node.inputs.host, node.kubelet));
    let text = format!(
        "# Written by nodeboot on every boot. Put your own settings in a later drop-in.\n\
         [Unit]\nWants={RUNTIME_UNIT}\nAfter={RUNTIME_UNIT}\nStartLimitIntervalSec=0\n\n\
         [Service]\nEnvironmentFile={ENVIRONMENT}\nExecStart=\nExecStart={program} ${VARIABLE}\n\
         Restart=always\nRestartSec=2\n"
    );
    let path = format!("/etc/systemd/system/{UNIT}.d/90-nodeboot.conf");
    Some(File::text(path, text, UNIT))
}
