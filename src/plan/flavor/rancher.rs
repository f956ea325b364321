//! The `k3s` and `rke2` flavors: a last configuration file, whose keys all append.

use serde_json::json;

use super::additions::{config_drop_in, new_taints, plain_flags};
use super::existing::ExistingKubelet;
use super::{Flavor, Setup};
use crate::document::json::merge_patch;
use crate::plan::file::File;
use crate::plan::gate::GatedUnit;
use crate::plan::identity::{self, Identity};
use crate::plan::inputs::Inputs;
use crate::spec::{KeyProblem, Kubelet};

pub const K3S: Rancher = Rancher {
    name: "k3s",
    unit: GatedUnit::new("k3s-agent.service"),
};
pub const RKE2: Rancher = Rancher {
    name: "rke2",
    unit: GatedUnit::new("rke2-agent.service"),
};

pub struct Rancher {
    name: &'static str,
    unit: GatedUnit,
}

impl Flavor for Rancher {
    fn unit(&self) -> GatedUnit {
        self.unit
    }

    fn setup(
        &self,
        inputs: &Inputs,
        kubelet: &Kubelet,
    ) -> Result<(Identity, Setup), Vec<KeyProblem>> {
        let Self { name, unit } = self;
        let existing = ExistingKubelet::of_rancher(inputs.host, name);
        let identity = identity::fill(
            inputs,
            kubelet,
            self.default_name(),
            existing.node_name.as_deref(),
        )?;
        let agent = format!("/var/lib/rancher/{name}/agent");
        let files = [
            (
                format!("/etc/rancher/{name}/config.yaml.d/zz-nodeboot.yaml"),
                configuration(kubelet, &identity, &existing),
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
        ];
        let mut credential_files = Vec::from(credentials.map(|name| format!("{agent}/{name}")));
        credential_files.push("/etc/rancher/node/password".to_owned());
        let setup = Setup {
            files: files
                .map(|(path, text)| File::text(path, text, unit.name()))
                .into(),
            kubeconfig: format!("{agent}/kubelet.kubeconfig"),
            credential_files,
            start_awaits_cluster: true,
            ..Setup::default()
        };
        Ok((identity, setup))
    }
}

fn configuration(kubelet: &Kubelet, identity: &Identity, existing: &ExistingKubelet) -> String {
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
    format!("{config:#}\n")
}
