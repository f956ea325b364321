//! What a flavor is given, and what it answers with. Flavors themselves do no I/O.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::host::{Host, files, systemd};
use crate::spec::{AnnotationKey, LabelKey, LabelValue, NodeName, Secret, Taint};

/// How the node presents itself, with every fact filled in and checked.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Identity {
    pub name: NodeName,
    pub provider_id: Option<String>,
    pub labels: BTreeMap<LabelKey, LabelValue>,
    pub taints: Vec<Taint>,
    pub annotations: BTreeMap<AnnotationKey, String>,
    pub max_pods: Option<u32>,
}

/// What the machine's image already has, as far as it changes the files to write.
#[derive(Clone, Debug, Default)]
pub struct Image {
    pub has_kubelet_unit: bool,
    /// `/etc/resolv.conf` names systemd-resolved's stub, which pods cannot reach.
    pub has_stub_resolver: bool,
}

impl Image {
    pub fn observe(host: &Host) -> Self {
        let resolver = std::fs::read_to_string(host.path("/etc/resolv.conf")).unwrap_or_default();
        // The link is there before the file that it leads to.
        let link = std::fs::read_link(host.path("/etc/resolv.conf")).unwrap_or_default();
        Self {
            has_kubelet_unit: systemd::is_installed(host, "kubelet.service"),
            has_stub_resolver: resolver.contains("127.0.0.53")
                || link.ends_with("stub-resolv.conf"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    pub files: Vec<File>,
    /// The container runtime's unit, where nodeboot is to start it.
    pub runtime_unit: Option<String>,
    pub unit: String,
    /// Where the kubelet keeps the credential that nodeboot borrows.
    pub kubeconfig: String,
    pub bootstrap_kubeconfig: Option<String>,
    /// Credentials that an image of a used machine must not pass on.
    pub credential_files: Vec<String>,
}

impl Setup {
    /// In the order in which they start.
    pub fn units(&self) -> Vec<String> {
        self.runtime_unit
            .iter()
            .chain([&self.unit])
            .cloned()
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub path: String,
    pub content: Content,
    /// The unit to restart if this file changes under it.
    pub read_by: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Text(String),
    /// Text around a bootstrap token, which is read only when it is needed.
    AroundToken {
        before: String,
        token: Secret,
        after: String,
    },
}

impl Content {
    pub fn mode(&self) -> u32 {
        match self {
            Self::Text(_) => files::PUBLIC,
            Self::AroundToken { .. } => files::PRIVATE,
        }
    }

    /// The text, fit to show.
    pub fn redacted(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::AroundToken { before, after, .. } => format!("{before}<hidden>{after}"),
        }
    }
}

/// RFC 7386, as the kubelet merges its drop-ins: tables by key, null removes, the rest replaces.
pub fn merge_patch(base: &mut serde_json::Value, patch: &serde_json::Value) {
    match (base.as_object_mut(), patch.as_object()) {
        (Some(base), Some(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    base.remove(key);
                } else {
                    merge_patch(base.entry(key).or_insert(serde_json::json!({})), value);
                }
            }
        }
        _ => base.clone_from(patch),
    }
}
