//! The `kubeadm` flavor: our flags after the unit's own command, and the join if it is asked for.

use super::existing::ExistingKubelet;
use super::{config_drop_in, new_taints, plain_flags};
use crate::host::systemd::quote_argument;
use crate::kubelet::generic;
use crate::kubelet::setup::{Content, File, Identity, Setup};
use crate::spec::{Kubelet, Spec, ValueProblem};

const UNIT: &str = "kubelet.service";
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-nodeboot.conf";
const CONFIG_FOLDER: &str = "/etc/kubernetes/nodeboot.conf.d";
const DISCOVERY: &str = "/etc/kubernetes/nodeboot-discovery.conf";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

/// What a join that was killed leaves behind, which must not stop the next one.
const LEFTOVERS: &str = "--ignore-preflight-errors=FileAvailable--etc-kubernetes-pki-ca.crt,\
                         FileAvailable--etc-kubernetes-bootstrap-kubelet.conf,Port-10250";

pub fn setup(
    spec: &Spec,
    kubelet: &Kubelet,
    identity: &Identity,
    existing: &ExistingKubelet,
) -> Result<Setup, ValueProblem> {
    let mut files = unit_files(kubelet, identity, existing);
    let discovery = spec
        .cluster
        .as_ref()
        .and_then(generic::self_contained_kubeconfig);
    let how = match (&kubelet.kubeadm.config, discovery) {
        (Some(config), _) => Some(format!("--config={config}")),
        (None, Some(content)) => {
            files.push(file(DISCOVERY.to_owned(), content));
            Some(format!("--discovery-file={DISCOVERY}"))
        }
        (None, None)
            if spec
                .cluster
                .as_ref()
                .is_some_and(|cluster| cluster.bootstrap_token.is_some()) =>
        {
            return Err(ValueProblem::new(
                "a kubeadm join needs more than a token",
                "set endpoint and ca under [cluster]",
            ));
        }
        (None, None) => None,
    };
    let join = how.map(|how| {
        let own = [
            "kubeadm".to_owned(),
            "join".to_owned(),
            how,
            format!("--node-name={}", identity.name),
            LEFTOVERS.to_owned(),
        ];
        own.into_iter()
            .chain(kubelet.kubeadm.flags.iter().map(ToString::to_string))
            .collect()
    });
    let credentials = [
        KUBECONFIG,
        "/var/lib/kubelet/pki/kubelet-client-current.pem",
        "/var/lib/kubelet/kubeadm-flags.env",
    ];
    Ok(Setup {
        bootstrap_kubeconfig: files
            .iter()
            .any(|file| file.path == DISCOVERY)
            .then(|| DISCOVERY.to_owned()),
        files,
        // kubeadm finds whichever runtime the image has enabled.
        runtime_unit: existing
            .has_containerd
            .then(|| "containerd.service".to_owned()),
        unit: UNIT.to_owned(),
        kubeconfig: KUBECONFIG.to_owned(),
        credential_files: credentials.map(str::to_owned).into(),
        join,
        ..Setup::default()
    })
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
        files.push(file(
            format!("{folder}/90-nodeboot.conf"),
            config_drop_in(kubelet),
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
    files.push(file(DROP_IN.to_owned(), Content::Text(text)));
    files
}

fn file(path: String, content: Content) -> File {
    File {
        path,
        content,
        read_by: UNIT.to_owned(),
    }
}
