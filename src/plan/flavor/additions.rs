//! What nodeboot adds to a kubelet that a distribution has set up. The distribution's own stays.

use serde_json::{Value, json};

use super::KUBELET_UNIT;
use super::existing::ExistingKubelet;
use crate::document::json::merge_patch;
use crate::plan::file::File;
use crate::plan::identity::Identity;
use crate::plan::systemd::quote_argument;
use crate::spec::{Kubelet, Taint};

const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-nodeboot.conf";
const CONFIG_FOLDER: &str = "/etc/kubernetes/nodeboot.conf.d";

/// Our flags, but for labels and taints, which each distribution takes in its own way.
pub fn plain_flags(kubelet: &Kubelet, identity: &Identity) -> Vec<String> {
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
pub fn new_taints(identity: &Identity, theirs: &[String]) -> Vec<String> {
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

pub fn config_drop_in(kubelet: &Kubelet) -> String {
    let mut config = Value::Object(kubelet.config.clone());
    merge_patch(
        &mut config,
        &json!({ "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration" }),
    );
    format!("{config:#}\n")
}

/// The unit's own command with our flags after it. Its variables stay variables, so that the
/// operator's files go on having their effect.
pub fn unit_files(kubelet: &Kubelet, identity: &Identity, existing: &ExistingKubelet) -> Vec<File> {
    // A script may be about to install the kubelet, and the plan is then made again.
    let Some(command) = &existing.command else {
        return Vec::new();
    };
    let mut flags = Vec::from_iter(identity.labels_flag());
    let (theirs, mut files) = (existing.taints_in_force(), Vec::new());
    let ours = new_taints(identity, &theirs);
    if !ours.is_empty() {
        flags.push(format!(
            "--register-with-taints={}",
            [theirs, ours].concat().join(",")
        ));
    }
    if kubelet.node_name.is_some() {
        flags.push(format!("--hostname-override={}", identity.name));
    }
    let their_folder = existing.flag("config-dir");
    if let Some(folder) = their_folder.or((!kubelet.config.is_empty()).then_some(CONFIG_FOLDER)) {
        files.push(File::text(
            format!("{folder}/90-nodeboot.conf"),
            config_drop_in(kubelet),
            KUBELET_UNIT.name(),
        ));
        flags.push(format!("--config-dir={folder}"));
    }
    flags.extend(plain_flags(kubelet, identity));
    let flags: String = flags
        .iter()
        .map(|flag| format!(" \\\n  {}", quote_argument(flag)))
        .collect();
    let text = format!(
        "# Written by nodeboot: the unit's own command, then nodeboot's flags.\n[Service]\n\
         Environment=KUBELET_CONFIG_DROPIN_DIR_ALPHA=on\nExecStart=\nExecStart={command}{flags}\n"
    );
    files.push(File::text(DROP_IN, text, KUBELET_UNIT.name()));
    files
}
