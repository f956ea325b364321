//! `[eks]` and `[containerd]`: what only the `eks` flavor reads.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::text::checked_text;
use super::{Name, ValueProblem};

/// The pause container that the EKS image has.
pub const SANDBOX_IMAGE: &str = "localhost/kubernetes/pause:latest";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Eks {
    /// The control plane is local to an AWS Outpost.
    pub outpost: bool,
    /// What an outpost's cluster goes by, in place of its name.
    pub cluster_id: Option<Name>,
    pub reserve_for: ReserveFor,
    /// With `clusterDNS` in `kubelet.config`, it stands in for `cluster.service-cidr`.
    pub ip_family: Option<IpFamily>,
    /// Used as it is where `cluster.endpoint` is not set.
    pub unchecked_endpoint: Option<String>,
    /// Decoded and used as it is where `cluster.ca` is not set.
    pub unchecked_ca: Option<EncodedText>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IpFamily {
    Ipv4,
    Ipv6,
}

/// The number of pods for which the kubelet keeps memory back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ReserveFor {
    /// The limit that is in force, however it was given.
    #[default]
    MaxPods,
    /// What "auto" would give, whatever the limit is. The EKS image does this.
    InstanceType,
}

checked_text!(
    /// Base64 of UTF-8 text.
    EncodedText,
    |text| match decode(text) {
        Some(_) => Ok(()),
        None => Err(ValueProblem::new("this is not base64 of text", "copy it whole")),
    }
);

fn decode(text: &str) -> Option<String> {
    let packed: String = text.split_whitespace().collect();
    String::from_utf8(STANDARD.decode(packed).ok()?).ok()
}

impl EncodedText {
    pub fn decoded(&self) -> String {
        decode(self.as_str()).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Containerd {
    /// Keys of containerd's config.toml, in schema 2 or 3, merged over nodeboot's own.
    pub config: Map<String, Value>,
    /// Keys of the OCI specification that containers start from, merged likewise.
    pub base_runtime_spec: Map<String, Value>,
    /// Pulls images through the SOCI snapshotter, given 4 CPUs and 7 GiB of memory.
    pub soci: bool,
}
