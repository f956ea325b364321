//! What a flavor is given, and what it answers with. Flavors themselves do no I/O.

use std::collections::BTreeMap;

use serde::Serialize;

use super::distribution::existing::ExistingKubelet;
use super::eks::image::EksImage;
use super::{cce, generic};
pub use crate::document::json::merge_patch;
use crate::host::{Host, files};
use crate::spec::{AnnotationKey, Flavor, LabelKey, LabelValue, NodeName, Secret, Spec, Taint};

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

impl Identity {
    /// As `key=value`.
    pub fn label_pairs(&self) -> Vec<String> {
        self.labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect()
    }

    pub fn labels_flag(&self) -> Option<String> {
        (!self.labels.is_empty()).then(|| format!("--node-labels={}", self.label_pairs().join(",")))
    }
}

/// What the machine's image already has, as far as it changes the files to write.
#[derive(Clone, Debug, Default)]
pub struct Image {
    pub has_kubelet_unit: bool,
    /// `/etc/resolv.conf` names systemd-resolved's stub, which pods cannot reach.
    pub has_stub_resolver: bool,
    /// Where a distribution has set the kubelet up.
    pub existing: Option<ExistingKubelet>,
    pub cce: Option<cce::Configuration>,
    /// Looked at only under that flavor.
    pub eks: EksImage,
}

impl Image {
    pub fn observe(host: &Host, spec: &Spec) -> Self {
        let resolver = std::fs::read_to_string(host.path("/etc/resolv.conf")).unwrap_or_default();
        // The link is there before the file that it leads to.
        let link = std::fs::read_link(host.path("/etc/resolv.conf")).unwrap_or_default();
        Self {
            has_kubelet_unit: generic::has_own_unit(host),
            existing: spec
                .kubelet
                .as_ref()
                .and_then(|kubelet| ExistingKubelet::observe(host, kubelet)),
            cce: (spec
                .kubelet
                .iter()
                .find(|kubelet| kubelet.flavor == Flavor::Cce))
            .and_then(|_| cce::Configuration::observe(host)),
            eks: match spec.kubelet.as_ref().map(|kubelet| kubelet.flavor) {
                Some(Flavor::Eks) => EksImage::observe(host),
                _ => EksImage::default(),
            },
            has_stub_resolver: resolver.contains("127.0.0.53")
                || link.ends_with("stub-resolv.conf"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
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
    /// The command that gets the kubelet its credential, where it does not get one itself.
    pub join: Option<Vec<String>>,
    /// The unit counts as started only once it has reached the cluster, so is not waited for.
    pub start_awaits_cluster: bool,
    /// An empty file by which other programs know that the node is being started.
    pub marker: Option<String>,
    /// A command for when the runtime is up and the kubelet is not yet.
    pub before_kubelet: Option<Vec<String>>,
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
    /// Text that may hold a secret anywhere.
    Private(String),
    /// Lines that a file of someone else's must have, beside those that it has.
    Lines(Vec<String>),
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
            Self::Text(_) | Self::Lines(_) => files::PUBLIC,
            Self::Private(_) | Self::AroundToken { .. } => files::PRIVATE,
        }
    }

    /// The whole text, where it is known without reading anything.
    pub fn whole(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Private(text) => Some(text),
            Self::Lines(_) | Self::AroundToken { .. } => None,
        }
    }

    /// The text, fit to show.
    pub fn redacted(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Private(_) => "<hidden>".to_owned(),
            Self::Lines(lines) => lines.join("\n") + "\n",
            Self::AroundToken { before, after, .. } => format!("{before}<hidden>{after}"),
        }
    }
}
