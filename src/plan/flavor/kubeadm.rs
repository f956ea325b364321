//! The `kubeadm` flavor: our flags after the unit's own command, and the join if it is asked for.

use std::time::Duration;

use super::additions::unit_files;
use super::existing::ExistingKubelet;
use super::{Flavor, Setup, generic, missing};
use crate::plan::file::File;
use crate::plan::identity::{self, Identity};
use crate::plan::inputs::Inputs;
use crate::plan::resource::{Command, Condition};
use crate::spec::{KeyProblem, Kubelet, Spec};

const DISCOVERY: &str = "/etc/kubernetes/nodeboot-discovery.conf";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

/// What a join that was killed leaves behind, which must not stop the next one.
const LEFTOVERS: &str = "--ignore-preflight-errors=FileAvailable--etc-kubernetes-pki-ca.crt,\
                         FileAvailable--etc-kubernetes-bootstrap-kubelet.conf,Port-10250";

pub struct Kubeadm;

impl Flavor for Kubeadm {
    /// A token asks for a join, which must also know where to, unless the user's own file says.
    fn missing_keys(&self, spec: &Spec, kubelet: &Kubelet) -> Vec<&'static str> {
        match &spec.cluster {
            Some(cluster)
                if cluster.bootstrap_token.is_some() && kubelet.kubeadm.config.is_none() =>
            {
                missing([
                    ("endpoint", cluster.endpoint.is_some()),
                    ("ca", cluster.ca.is_some()),
                ])
            }
            _ => Vec::new(),
        }
    }

    fn setup(
        &self,
        inputs: &Inputs,
        kubelet: &Kubelet,
    ) -> Result<(Identity, Setup), Vec<KeyProblem>> {
        let existing = ExistingKubelet::of_unit(inputs, kubelet);
        let identity = identity::fill(
            inputs,
            kubelet,
            self.default_name(),
            existing.node_name.as_deref(),
        )?;
        let mut files = unit_files(kubelet, &identity, &existing);
        let discovery = (inputs.spec.cluster.as_ref())
            .filter(|_| kubelet.kubeadm.config.is_none())
            .and_then(|cluster| generic::self_contained_kubeconfig(cluster, KUBECONFIG));
        let bootstrap_kubeconfig = discovery.is_some().then(|| DISCOVERY.to_owned());
        files.extend(
            discovery.map(|content| File::new(DISCOVERY, content, Some(self.unit().name()))),
        );
        let source = match &kubelet.kubeadm.config {
            Some(config) => Some(format!("--config={config}")),
            None => (bootstrap_kubeconfig.as_ref()).map(|path| format!("--discovery-file={path}")),
        };
        let credentials = [
            KUBECONFIG,
            "/var/lib/kubelet/pki/kubelet-client-current.pem",
            "/var/lib/kubelet/kubeadm-flags.env",
        ];
        let setup = Setup {
            files,
            // kubeadm finds whichever runtime the image has enabled.
            runtime_unit: Some("containerd.service").filter(|unit| inputs.host.has_unit(unit)),
            kubeconfig: KUBECONFIG.to_owned(),
            bootstrap_kubeconfig,
            credential_files: credentials.map(str::to_owned).into(),
            adopted_paths: vec![generic::AUTHORITY.to_owned()],
            join: source.map(|source| join(source, kubelet, &identity)),
            ..Setup::default()
        };
        Ok((identity, setup))
    }
}

fn join(source: String, kubelet: &Kubelet, identity: &Identity) -> Command {
    let name = format!("--node-name={}", identity.name);
    let mut arguments = vec!["join".to_owned(), source, name, LEFTOVERS.to_owned()];
    arguments.extend(kubelet.kubeadm.flags.iter().map(ToString::to_string));
    Command {
        summary: "kubeadm join",
        program: "kubeadm",
        arguments,
        timeout: Duration::from_secs(900),
        condition: Condition::NotJoined(KUBECONFIG.to_owned()),
    }
}
