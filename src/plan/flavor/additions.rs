//! What nodeboot adds to a kubelet that a distribution has set up. The distribution's own stays.

use serde_json::{Value, json};

use super::KUBELET_UNIT;
use super::existing::ExistingKubelet;
use crate::document::json::merge_patch;
use crate::plan::file::File;
use crate::plan::identity::Identity;
use crate::plan::inputs::Inputs;
use crate::plan::service::file_name;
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
pub fn unit_files(
    inputs: &Inputs,
    kubelet: &Kubelet,
    identity: &Identity,
    existing: &ExistingKubelet,
) -> Vec<File> {
    // A script may be about to install the kubelet, and the plan is then made again.
    let Some(command) = &existing.command else {
        return Vec::new();
    };
    let mut flags = Vec::from_iter(identity.labels_flag());
    let (theirs, mut files) = (existing.taints_in_force(), Vec::new());
    let ours = new_taints(identity, &theirs);
    // Labels reach the Node through the API too, and its name is read from its certificate.
    let needs_flags = !(ours.is_empty()
        && kubelet.config.is_empty()
        && plain_flags(kubelet, identity).is_empty());
    match why_flags_are_lost(existing) {
        Some(why) if needs_flags => inputs.warn_of_lost_settings(why),
        Some(why) => inputs.warn(why),
        None => {}
    }
    if !ours.is_empty() {
        flags.push(format!(
            "--register-with-taints={}",
            [theirs, ours].concat().join(",")
        ));
    }
    if kubelet.node_name.is_some() || existing.lacks_name {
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
    if inputs.spec.has_swap() && !kubelet.config.contains_key("failSwapOn") {
        flags.push("--fail-swap-on=false".to_owned());
    }
    flags.extend(plain_flags(kubelet, identity));
    let mut flags: String = flags
        .iter()
        .map(|flag| format!(" \\\n  {}", quote_argument(flag)))
        .collect();
    if !existing.expands_variables {
        flags = flags.replace("$$", "$");
    }
    let text = format!(
        "# Written by nodeboot: the unit's own command, then nodeboot's flags.\n[Service]\n\
         Environment=KUBELET_CONFIG_DROPIN_DIR_ALPHA=on\nExecStart=\nExecStart={command}{flags}\n"
    );
    files.push(File::text(DROP_IN, text, KUBELET_UNIT.name()));
    files
}

fn why_flags_are_lost(existing: &ExistingKubelet) -> Option<String> {
    let (file, lost) = (&existing.command_file, "taints, max-pods and flags");
    if !existing.takes_flags {
        return Some(format!(
            "{file} starts the kubelet through a wrapper that takes no flags, so nodeboot's {lost} \
             will not reach it; make the kubelet itself the program of ExecStart="
        ));
    }
    (file_name(file) > file_name(DROP_IN)).then(|| {
        format!(
            "{file} replaces the command after {DROP_IN}, so nodeboot's {lost} will not reach the \
             kubelet; give it a name that sorts earlier"
        )
    })
}
