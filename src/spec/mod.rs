//! The typed Spec: all that a node was asked to be, whichever format said so.
//!
//! Doc comments on its fields are the descriptions in the JSON Schema.

pub mod azure;
mod cloud;
mod cloud_init;
pub mod cluster;
pub mod condition;
pub mod eks;
pub mod environment;
pub mod expect;
pub mod fact;
mod facts;
pub mod file;
pub mod images;
pub mod kubelet;
pub mod label;
pub mod lifecycle;
pub mod registry;
pub mod remote;
pub mod script;
mod secret;
pub mod system;
pub mod text;
pub mod unit;
pub mod volume;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::document::problem::{KeyProblem, ValueProblem};
pub use azure::Azure;
pub use cloud::Cloud;
pub use cloud_init::CloudInit;
pub use cluster::Cluster;
pub use eks::{Containerd, Eks};
pub use environment::{Environment, Resolver};
pub use expect::Expect;
pub use fact::{DerivedFact, Fact, Template};
pub use facts::Facts;
pub use kubelet::{FlavorName, Kubelet, MaxPods};
pub use label::{AnnotationKey, LabelKey, LabelValue, NodeName, Taint, TaintKey};
pub use lifecycle::{Hook, Lifecycle, Response, Transition};
pub use script::{Script, Stage};
pub use secret::{ClusterToken, Fetched, SOURCE_KEYS, Secret};
pub use text::{AbsolutePath, Hidden, Name, Span};

pub use volume::{Volume, VolumeGroup};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Spec {
    /// The version of this format: 1.
    pub version: Option<u32>,
    /// The kubelet's flavor if no source names one, and none gives a bootstrap token.
    pub default_flavor: Option<FlavorName>,
    /// Sources to lay beneath this one.
    // This and `overrides` are resolved before the Spec is read, and are here for the schema.
    #[serde(skip_serializing)]
    pub include: Vec<remote::Include>,
    /// Keys to lay over this source on some machines.
    #[serde(skip_serializing)]
    pub overrides: Vec<condition::Override>,
    pub metadata: Metadata,
    pub cluster: Option<Cluster>,
    pub kubelet: Option<Kubelet>,
    pub containerd: Containerd,
    pub environment: Environment,
    pub resolver: Resolver,
    pub system: system::System,
    pub files: Vec<file::File>,
    pub units: Vec<unit::Unit>,
    pub registries: registry::Registries,
    pub images: images::Images,
    pub volumes: Vec<Volume>,
    pub volume_groups: Vec<VolumeGroup>,
    pub scripts: Vec<Script>,
    pub cloud_init: CloudInit,
    pub lifecycle: Option<Lifecycle>,
    pub expect: Expect,
    pub eks: Eks,
    pub azure: Azure,
    pub metrics: Metrics,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Metadata {
    pub tokens: Tokens,
    /// How long the metadata service may take to give one answer, retries included.
    pub timeout: Span,
}

impl Default for Metadata {
    fn default() -> Self {
        Self {
            tokens: Tokens::default(),
            timeout: Span::seconds(120),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Tokens {
    /// Never send a request without a token.
    Required,
    /// Ask for a token first, and go without only where the service has none to give.
    #[default]
    Optional,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Metrics {
    /// Where to write step timings and results in Prometheus' text format.
    pub file: Option<AbsolutePath>,
}

impl Spec {
    /// The kubelet's settings, or `None` for a plain VM.
    pub fn node(&self) -> Option<Kubelet> {
        let is_node = self.cluster.is_some() || self.kubelet.is_some();
        is_node.then(|| self.kubelet.clone().unwrap_or_default())
    }

    /// Every value that is given as a secret. A support bundle hides what is listed here.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let token = self.cluster.iter().map(|it| &it.bootstrap_token);
        let azure = self.azure.cloud_config.iter().flat_map(|it| {
            [
                &it.tenant_id,
                &it.subscription_id,
                &it.aad_client_id,
                &it.aad_client_secret,
                &it.aad_client_cert_password,
            ]
        });
        let logins = self.registries.0.values().flat_map(|it| &it.credentials);
        let passwords = logins.map(|it| &it.password);
        token.chain(azure).flatten().chain(passwords)
    }

    /// The certificates, for the system and for registries.
    pub fn authorities(&self) -> impl Iterator<Item = &Secret> {
        let of_registries = self.registries.0.values().flat_map(|it| &it.ca);
        self.system.ca_certificates.iter().chain(of_registries)
    }

    /// Every value that is given by reference.
    pub fn references(&self) -> impl Iterator<Item = &Secret> {
        let logins = self.registries.0.values().flat_map(|it| &it.credentials);
        (self.secrets().chain(self.authorities()))
            .chain(logins.map(|it| &it.username))
            .chain(self.environment.0.values().flat_map(|it| it.values()))
            .chain(self.files.iter().map(|it| &it.content))
            .chain(self.units.iter().flat_map(unit::Unit::contents))
            .filter(|it| it.inline().is_none())
    }

    /// The kubelet must be told, or it would refuse to start.
    pub fn has_swap(&self) -> bool {
        (self.volumes.iter()).any(|volume| volume.filesystem == volume::Filesystem::Swap)
    }

    /// For when no source has named a flavor. A bootstrap token means the generic one.
    pub fn apply_default_flavor(&mut self) {
        let has_token = (self.cluster.as_ref()).is_some_and(|it| it.bootstrap_token.is_some());
        if let Some(flavor) = self.default_flavor.filter(|_| !has_token) {
            self.kubelet = self.node().map(|kubelet| Kubelet { flavor, ..kubelet });
        }
    }

    /// What is wrong with keys taken together.
    pub fn problems(&self) -> Vec<KeyProblem> {
        let names = self.scripts.iter().map(|script| &script.name);
        let mut problems = text::repeats(&["scripts"], names);
        let scripts = self.scripts.iter().enumerate();
        problems.extend(scripts.filter_map(|(index, script)| script.problem(index)));
        problems.extend(self.cluster.iter().flat_map(Cluster::problems));
        problems.extend(self.kubelet.iter().flat_map(Kubelet::problems));
        problems.extend(self.lifecycle.iter().flat_map(Lifecycle::problems));
        problems.extend(volume::problems(self));
        problems.extend(self.azure.problems());
        problems.extend(self.environment.problems());
        problems.extend(self.system.problems());
        problems.extend(self.registries.problems());
        problems.extend(self.images.problems());
        let paths = self.files.iter().map(|it| it.path.as_str());
        problems.extend(text::repeats(&["files"], paths));
        problems.extend((self.files.iter().enumerate()).flat_map(|(at, it)| it.problems(at)));
        let names = self.units.iter().map(|it| it.name.as_str());
        problems.extend(text::repeats(&["units"], names));
        problems
    }
}

/// The word that stands for an enum's value in configuration, such as `pre-kubelet`.
pub fn word(value: &impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(word)) => word,
        _ => String::new(),
    }
}
