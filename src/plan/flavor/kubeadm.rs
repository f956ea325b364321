//! The `kubeadm` flavor: our flags after the unit's own command, and the join if it is asked for.

use std::time::Duration;

use serde_json::Value;

use super::additions::unit_files;
use super::existing::{self, ExistingKubelet, flag_values, taint_texts};
use super::{Flavor, Setup, generic, missing};
use crate::plan::file::File;
use crate::plan::identity::{self, Identity};
use crate::plan::inputs::Inputs;
use crate::plan::inventory::HostInventory;
use crate::plan::resource::{Command, Condition};
use crate::plan::service::value_words;
use crate::spec::{KeyProblem, Kubelet, Spec, Taint};

const DISCOVERY: &str = "/etc/kubernetes/nodeboot-discovery.conf";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
/// The file in which a join leaves flags for the kubelet, and the variable that it sets.
const FLAGS_FILE: &str = "/var/lib/kubelet/kubeadm-flags.env";
const FLAGS_VARIABLE: &str = "KUBELET_KUBEADM_ARGS";

/// What a join that failed or was killed leaves behind, which must not stop the next one.
const LEFTOVERS: &str = "--ignore-preflight-errors=FileAvailable--etc-kubernetes-pki-ca.crt,\
                         FileAvailable--etc-kubernetes-bootstrap-kubelet.conf,\
                         FileAvailable--etc-kubernetes-kubelet.conf,Port-10250";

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

    fn paths(&self, _: &Spec) -> Vec<String> {
        [DISCOVERY, KUBECONFIG, FLAGS_FILE]
            .map(str::to_owned)
            .into()
    }

    fn setup(
        &self,
        inputs: &Inputs,
        kubelet: &Kubelet,
    ) -> Result<(Identity, Setup), Vec<KeyProblem>> {
        let join = Join::read(inputs.host, kubelet);
        let existing = join.kubelet(inputs, kubelet);
        let identity = identity::fill(
            inputs,
            kubelet,
            self.default_name(),
            existing.node_name.as_deref(),
        )?;
        let flag = |name| kubelet.flag(name).or(existing.flag(name));
        let kubeconfig = flag("kubeconfig").unwrap_or(KUBECONFIG);
        let mut files = unit_files(inputs, kubelet, &identity, &existing);
        let discovery = (inputs.spec.cluster.as_ref())
            .filter(|_| kubelet.kubeadm.config.is_none())
            .and_then(|cluster| generic::self_contained_kubeconfig(cluster, kubeconfig));
        let bootstrap_kubeconfig = discovery.is_some().then(|| DISCOVERY.to_owned());
        files.extend(
            discovery.map(|content| File::new(DISCOVERY, content, Some(self.unit().name()))),
        );
        let source = match &kubelet.kubeadm.config {
            Some(config) => Some(format!("--config={config}")),
            None => (bootstrap_kubeconfig.as_ref()).map(|path| format!("--discovery-file={path}")),
        };
        let mut credential_files = generic::key_files_in(flag("cert-dir"));
        credential_files.extend([kubeconfig, FLAGS_FILE].map(str::to_owned));
        let configured = kubelet.config.get("containerRuntimeEndpoint");
        let socket = flag("container-runtime-endpoint")
            .or(configured.and_then(Value::as_str))
            .or(existing.runtime_socket.as_deref());
        let setup = Setup {
            files,
            runtime_unit: runtime_unit(inputs.host, socket),
            kubeconfig: kubeconfig.to_owned(),
            bootstrap_kubeconfig,
            credential_files,
            adopted_paths: vec![generic::AUTHORITY.to_owned()],
            takes_host_name: existing.takes_host_name,
            join: source.map(|source| join.command(source, &identity, kubeconfig)),
            given: existing.given(),
            ..Setup::default()
        };
        Ok((identity, setup))
    }
}

/// kubeadm will not choose between two runtimes that are running, so only one is started: that of
/// the socket, or else the one that the image has enabled, or else the one that it has.
fn runtime_unit(host: &dyn HostInventory, socket: Option<&str>) -> Option<&'static str> {
    if let Some(socket) = socket.filter(|socket| !socket.is_empty()) {
        return generic::runtime_at(socket).filter(|unit| host.has_unit(unit));
    }
    let units = generic::RUNTIMES.map(|(_, unit)| unit).into_iter();
    let mut installed = units.filter(|unit| host.has_unit(unit));
    (installed.clone().find(|unit| host.is_enabled(unit))).or(installed.next())
}

/// What the operator tells `kubeadm join`.
struct Join {
    flags: Vec<String>,
    /// The `nodeRegistration` of `kubeadm.config`, or null.
    registration: Value,
}

impl Join {
    fn read(host: &dyn HostInventory, kubelet: &Kubelet) -> Self {
        let config = kubelet.kubeadm.config.iter();
        let mut documents = config.flat_map(|path| existing::values(host, path.as_str()));
        let registration = documents.find_map(|mut document| {
            let is_for_join = document["kind"] != "InitConfiguration";
            (document.get_mut("nodeRegistration").map(Value::take)).filter(|_| is_for_join)
        });
        Self {
            flags: Vec::from_iter(kubelet.kubeadm.flags.iter().map(ToString::to_string)),
            registration: registration.unwrap_or_default(),
        }
    }

    fn setting(&self, flag: &str, key: &str) -> Option<&str> {
        (flag_values(&self.flags, &[flag]).pop())
            .or(self.registration[key].as_str())
            .filter(|value| !value.is_empty())
    }

    /// The flags that the join will give the kubelet. Nothing shows them before it has registered.
    fn kubelet_flags(&self) -> Vec<String> {
        let taints = taint_texts(&self.registration["taints"]).into_iter();
        let taints = taints.map(|text| text.parse::<Taint>().map_or(text, |it| it.to_string()));
        let taints = Some(Vec::from_iter(taints).join(",")).filter(|list| !list.is_empty());
        let mut pairs = vec![
            ("register-with-taints", taints.as_deref()),
            ("hostname-override", self.setting("node-name", "name")),
            (
                "container-runtime-endpoint",
                self.setting("cri-socket", "criSocket"),
            ),
        ];
        // They are a table in v1beta3, and a list from v1beta4.
        let extra = &self.registration["kubeletExtraArgs"];
        for (name, value) in extra.as_object().into_iter().flatten() {
            pairs.push((name, value.as_str()));
        }
        for item in extra.as_array().into_iter().flatten() {
            pairs.extend((item["name"].as_str()).map(|name| (name, item["value"].as_str())));
        }
        let flag = |(name, value): (&str, Option<&str>)| Some(format!("--{name}={}", value?));
        pairs.into_iter().filter_map(flag).collect()
    }

    /// The kubelet as it will be after the join.
    fn kubelet(&self, inputs: &Inputs, kubelet: &Kubelet) -> ExistingKubelet {
        let mut service = existing::service(inputs, Kubeadm.unit().name());
        let coming = self.kubelet_flags();
        // An earlier join's flags give way, since its configuration may have been mended.
        let is_replaced = |word: &String| {
            let name = word.split_inclusive('=').next().unwrap_or_default();
            (name == "--register-with-taints=" && !self.registration.is_null())
                || (name.ends_with('=') && coming.iter().any(|flag| flag.starts_with(name)))
        };
        if let Some(earlier) = service.variables.get_mut(FLAGS_VARIABLE) {
            let kept = value_words(earlier).into_iter();
            *earlier = Vec::from_iter(kept.filter(|word| !is_replaced(word))).join(" ");
        }
        ExistingKubelet::of_service(inputs.host, &service, coming).named(inputs, kubelet, None)
    }

    /// kubeadm refuses `all` beside the name of any one check.
    fn ignores_every_check(&self) -> bool {
        let filed = self.registration["ignorePreflightErrors"].as_array();
        let filed = filed.into_iter().flatten().filter_map(Value::as_str);
        let flagged = flag_values(&self.flags, &["ignore-preflight-errors"]);
        let mut checks = filed.chain(flagged.iter().flat_map(|list| list.split(',')));
        checks.any(|check| check.eq_ignore_ascii_case("all"))
    }

    fn command(&self, source: String, identity: &Identity, kubeconfig: &str) -> Command {
        let name = format!("--node-name={}", identity.name);
        let mut arguments = vec!["join".to_owned(), source, name];
        arguments.extend((!self.ignores_every_check()).then(|| LEFTOVERS.to_owned()));
        arguments.extend(self.flags.iter().cloned());
        Command {
            summary: "kubeadm join",
            program: "kubeadm",
            arguments,
            timeout: Duration::from_secs(900),
            condition: Condition::NotJoined(kubeconfig.to_owned()),
        }
    }
}
