//! `[kubelet]`: what the node tells the cluster about itself, and how the kubelet is run.

mod expression;

use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use expression::Expression;

use super::text::{checked_text, repeats};
use super::{
    AbsolutePath, AnnotationKey, KeyProblem, LabelKey, LabelValue, NodeName, Span, Taint, TaintKey,
    Template, ValueProblem,
};

/// The API server's limit on all of one object's annotations together.
const ANNOTATION_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Kubelet {
    pub flavor: FlavorName,
    pub max_pods: Option<MaxPods>,
    pub pod_network: PodNetwork,
    /// The default is `{instance.hostname}`, or under `eks` `{instance.private-dns-name}`.
    pub node_name: Option<Template>,
    /// The default is `{instance.provider-id}`. Empty leaves it to a cloud controller.
    pub provider_id: Option<Template>,
    pub labels: BTreeMap<LabelKey, Template>,
    pub taints: Vec<Taint>,
    /// Put on the Node once it is Ready.
    pub annotations: BTreeMap<AnnotationKey, String>,
    /// Given after nodeboot's own flags.
    pub flags: Vec<Flag>,
    /// KubeletConfiguration fields, merged over nodeboot's own.
    pub config: serde_json::Map<String, serde_json::Value>,
    /// The kubelet binary, if it is not in one of systemd's usual folders.
    pub program: Option<AbsolutePath>,
    pub kubeadm: Kubeadm,
    pub cce: Cce,
    /// How long the Node may take to turn Ready.
    pub ready_timeout: Span,
    /// Keys of taints that must be gone before the Node counts as Ready.
    pub ready_without_taints: Vec<TaintKey>,
}

impl Default for Kubelet {
    fn default() -> Self {
        Self {
            flavor: FlavorName::default(),
            max_pods: None,
            pod_network: PodNetwork::default(),
            node_name: None,
            provider_id: None,
            labels: BTreeMap::new(),
            taints: Vec::new(),
            annotations: BTreeMap::new(),
            flags: Vec::new(),
            config: serde_json::Map::new(),
            program: None,
            kubeadm: Kubeadm::default(),
            cce: Cce::default(),
            ready_timeout: Span::seconds(15 * 60),
            ready_without_taints: Vec::new(),
        }
    }
}

impl Kubelet {
    /// Whether it is CCE's, and so goes on running whatever becomes of nodeboot's own work.
    pub fn outlasts_failure(&self) -> bool {
        self.flavor == FlavorName::Cce && !self.cce.stop_on_failure
    }

    /// The value that the kubelet will take for a flag of the user's: the last one given.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.iter().rev().find_map(|flag| flag.value_of(name))
    }

    /// A limit given as a flag or in `config`, either of which beats `max_pods`.
    pub fn raw_max_pods(&self) -> Option<u32> {
        let configured = || self.config.get("maxPods")?.as_u64()?.try_into().ok();
        let flagged = self.flag("max-pods").and_then(|pods| pods.parse().ok());
        flagged.or_else(configured).filter(|pods| *pods > 0)
    }

    /// Whether the user has replaced the memory that nodeboot would keep back.
    pub fn sets_reserved_memory(&self) -> bool {
        let configured = self.config.get("kubeReserved");
        configured.is_some_and(|it| it.get("memory").is_some())
            || self.flag("kube-reserved").is_some()
    }

    pub fn problems(&self) -> Vec<KeyProblem> {
        let taints = self.taints.iter().map(Taint::identity);
        let mut problems = repeats(&["kubelet", "taints"], taints);
        for (key, value) in &self.labels {
            if let Err(problem) = value.best_case().parse::<LabelValue>() {
                problems.push(problem.at(&["kubelet", "labels", key.as_str()]));
            }
        }
        if let Some(name) = &self.node_name
            && let Err(problem) = name.best_case().to_lowercase().parse::<NodeName>()
        {
            problems.push(problem.at(&["kubelet", "node-name"]));
        }
        let sizes = (self.annotations.iter()).map(|(key, value)| key.as_str().len() + value.len());
        if sizes.sum::<usize>() > ANNOTATION_BYTES {
            let problem =
                ValueProblem::new("the annotations pass 256 KiB", "shorten or remove some");
            problems.push(problem.at(&["kubelet", "annotations"]));
        }
        problems
    }
}

/// Who set the kubelet up, and so which files nodeboot writes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Flavor")]
pub enum FlavorName {
    #[default]
    Generic,
    Eks,
    Kubeadm,
    K3s,
    Rke2,
    Cce,
}

/// The join, under the `kubeadm` flavor. It is run if `config` or a bootstrap token is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Kubeadm {
    /// A JoinConfiguration of your own, in place of `[cluster]`.
    pub config: Option<AbsolutePath>,
    /// More flags for `kubeadm join`.
    pub flags: Vec<Flag>,
}

/// Under the `cce` flavor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Cce {
    /// A failed boot stops CCE's kubelet, or keeps it down, as it does any other.
    pub stop_on_failure: bool,
}

/// Inputs to `max-pods = "auto"` on EC2.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct PodNetwork {
    pub prefix_delegation: bool,
    /// Whether pods have IPv6 addresses. With "auto", the default is as the services have.
    pub ipv6: Option<bool>,
    /// Network interfaces that carry no pods.
    pub reserved_enis: u16,
    /// Pods that use the host's address.
    pub host_pods: u16,
    /// The most that "auto" may give. With prefixes the default is 110, or 250 above 30 vCPUs.
    pub cap: Option<std::num::NonZeroU16>,
    /// Turns the number that the other keys give, `max_pods`, into the one to use.
    pub expression: Option<Expression>,
}

impl Default for PodNetwork {
    fn default() -> Self {
        Self {
            prefix_delegation: false,
            reserved_enis: 0,
            host_pods: 2,
            cap: None,
            ipv6: None,
            expression: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxPods {
    Auto,
    Count(u32),
}

impl Serialize for MaxPods {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Auto => to.serialize_str("auto"),
            Self::Count(count) => to.serialize_u32(*count),
        }
    }
}

struct MaxPodsVisitor;

impl MaxPodsVisitor {
    fn refusal<E: Error>() -> E {
        let fix = r#"write a number from 1 up, without quotes, or "auto""#;
        E::custom(ValueProblem::new("this is not a number of pods", fix))
    }
}

impl Visitor<'_> for MaxPodsVisitor {
    type Value = MaxPods;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a number or "auto""#)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<MaxPods, E> {
        (text == "auto")
            .then_some(MaxPods::Auto)
            .ok_or_else(Self::refusal)
    }

    fn visit_i64<E: Error>(self, count: i64) -> Result<MaxPods, E> {
        match i32::try_from(count) {
            Ok(count @ 1..) => Ok(MaxPods::Count(count.unsigned_abs())),
            _ => Err(Self::refusal()),
        }
    }

    fn visit_u64<E: Error>(self, count: u64) -> Result<MaxPods, E> {
        self.visit_i64(count.try_into().unwrap_or(i64::MAX))
    }
}

impl<'de> Deserialize<'de> for MaxPods {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(MaxPodsVisitor)
    }
}

impl JsonSchema for MaxPods {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "MaxPods".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "integer", "minimum": 1 }, { "const": "auto" }] })
    }
}

/// Flags that no supported kubelet has. An unknown flag stops it from starting.
pub const REMOVED_FLAGS: [&str; 4] = [
    "network-plugin",
    "cni-bin-dir",
    "cni-conf-dir",
    "container-runtime",
];

checked_text!(
    /// One argument of the kubelet: `--name` or `--name=value`.
    Flag,
    |text| {
        let name = text.split('=').next().unwrap_or_default();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        let bare = name.trim_start_matches('-');
        if bare == name || bare.is_empty() || !bare.chars().all(is_plain) || text.contains('\0') {
            let fix = "give each flag as an item of its own, written --name=value";
            return Err(ValueProblem::new("this is not one flag", fix));
        }
        if REMOVED_FLAGS.contains(&bare) {
            let message = format!("the kubelet no longer has --{bare}, and would not start");
            return Err(ValueProblem::new(message, "remove it"));
        }
        Ok(())
    }
);

impl Flag {
    /// Without its first dashes. The kubelet reads `_` in a name as `-`.
    pub fn name(&self) -> String {
        let word = self.as_str().split('=').next().unwrap_or_default();
        word.trim_start_matches('-').replace('_', "-")
    }

    /// Its value, if this is the flag `name`.
    pub fn value_of(&self, name: &str) -> Option<&str> {
        let (_, value) = self.as_str().split_once('=')?;
        (self.name() == name).then_some(value)
    }
}
