//! The `k3s` and `rke2` flavors: a last configuration file, whose keys all append.

use serde_json::json;

use super::existing::ExistingKubelet;
use super::{config_drop_in, new_taints, plain_flags};
use crate::kubelet::setup::{Content, File, Identity, Setup, merge_patch};
use crate::spec::{Kubelet, word};

pub fn setup(kubelet: &Kubelet, identity: &Identity, existing: &ExistingKubelet) -> Setup {
    let distribution = word(&kubelet.flavor);
    let (unit, agent) = (
        format!("{distribution}-agent.service"),
        format!("/var/lib/rancher/{distribution}/agent"),
    );
    // The operator's own kubelet-arg replaces the flag that the agent makes from its lists.
    let mut flags = Vec::from_iter(existing.flag("node-labels").and(identity.labels_flag()));
    let theirs = existing.taints_in_force();
    let mut taints = new_taints(identity, &theirs);
    if existing.flag("register-with-taints").is_some() {
        let all = [theirs, std::mem::take(&mut taints)].concat();
        flags.push(format!("--register-with-taints={}", all.join(",")));
    }
    flags.extend(plain_flags(kubelet, identity));
    let arguments = flags
        .iter()
        .map(|flag| flag.trim_start_matches('-').to_owned())
        .collect();

    let listed = |items: Vec<String>| Some(items).filter(|items| !items.is_empty());
    let given = json!({
        "kubelet-arg+": listed(arguments),
        "node-label+": listed(identity.label_pairs()),
        "node-name": kubelet.node_name.as_ref().map(|_| &identity.name),
        "node-taint+": listed(taints),
    });
    let mut config = json!({});
    merge_patch(&mut config, &given);
    let contents = [
        (
            format!("/etc/rancher/{distribution}/config.yaml.d/zz-nodeboot.yaml"),
            Content::Text(format!("{config:#}\n")),
        ),
        (
            format!("{agent}/etc/kubelet.conf.d/90-nodeboot.conf"),
            config_drop_in(kubelet),
        ),
    ];
    let credentials = [
        "kubelet.kubeconfig",
        "client-kubelet.crt",
        "client-kubelet.key",
    ]
    .map(|name| format!("{agent}/{name}"));
    Setup {
        files: contents
            .map(|(path, content)| File {
                path,
                content,
                read_by: unit.clone(),
            })
            .into(),
        kubeconfig: format!("{agent}/kubelet.kubeconfig"),
        credential_files: credentials
            .into_iter()
            .chain(["/etc/rancher/node/password".to_owned()])
            .collect(),
        start_awaits_cluster: true,
        unit,
        ..Setup::default()
    }
}
