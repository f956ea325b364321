//! Flavors for a kubelet that a distribution has set up: ours is added, and theirs is kept.

pub mod existing;
pub mod kubeadm;
pub mod rancher;

use serde_json::{Value, json};

use super::setup::{Content, Identity, merge_patch};
use crate::spec::{Kubelet, Taint};

/// Our flags, but for labels and taints, which each distribution takes in its own way.
fn plain_flags(kubelet: &Kubelet, identity: &Identity) -> Vec<String> {
    // A provider ID can never be changed, and the distribution may have its own cloud controller.
    let provider_id = identity
        .provider_id
        .as_ref()
        .filter(|_| kubelet.provider_id.is_some());
    let own = [
        identity.max_pods.map(|count| format!("--max-pods={count}")),
        provider_id.map(|id| format!("--provider-id={id}")),
    ];
    own.into_iter()
        .flatten()
        .chain(kubelet.flags.iter().map(ToString::to_string))
        .collect()
}

/// Those of our taints that the operator has not given already. A repeat is refused whole.
fn new_taints(identity: &Identity, theirs: &[String]) -> Vec<String> {
    let theirs: Vec<String> = theirs
        .iter()
        .filter_map(|text| Some(text.parse::<Taint>().ok()?.identity()))
        .collect();
    let ours = identity
        .taints
        .iter()
        .filter(|taint| !theirs.contains(&taint.identity()));
    ours.map(ToString::to_string).collect()
}

fn config_drop_in(kubelet: &Kubelet) -> Content {
    let mut config = Value::Object(kubelet.config.clone());
    merge_patch(
        &mut config,
        &json!({ "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration" }),
    );
    Content::Text(format!("{config:#}\n"))
}
