//! The `generic` flavor: the whole kubelet set-up, for a node that joins by bootstrap token.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Flavor, KUBELET_UNIT, KubeletDefaults, Setup, existing, missing};
use crate::document::json::merge_patch;
use crate::plan::file::{Content, File, HIDDEN, JsonSecret, SecretKind};
use crate::plan::identity::{self, Identity};
use crate::plan::inputs::Inputs;
use crate::plan::inventory::{HostInventory, Version};
use crate::plan::service::file_name;
use crate::plan::systemd::quote_argument;
use crate::plan::systemd_version;
use crate::spec::{Cluster, KeyProblem, Kubelet, Spec};

const UNIT: &str = KUBELET_UNIT.name();
const CONFIG: &str = "/etc/kubernetes/kubelet/config.json";
pub const AUTHORITY: &str = "/etc/kubernetes/pki/ca.crt";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
const CERTIFICATES: &str = "/var/lib/kubelet/pki";
pub const UNIT_FILE: &str = "/etc/systemd/system/kubelet.service";
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/90-nodeboot.conf";

/// How each runtime's socket ends, and its unit.
pub const RUNTIMES: [(&str, &str); 2] = [
    ("/containerd.sock", "containerd.service"),
    ("/crio.sock", "crio.service"),
];

const BARE_UNIT: &str = "\
# Written by nodeboot, because the image had no such unit. Its drop-in has the command.
[Unit]
Description=Kubernetes node agent
";

/// A unit for an image that has none. A drop-in must give it its command.
pub fn bare_unit(host: &dyn HostInventory) -> Option<File> {
    let has_own = host.has_unit(UNIT) && host.read(UNIT_FILE).as_deref() != Some(BARE_UNIT);
    (!has_own).then(|| File::text(UNIT_FILE, BARE_UNIT, UNIT))
}

/// The keys and certificates that a kubelet makes for itself.
pub fn key_files(kubelet: &Kubelet) -> Vec<String> {
    key_files_in(kubelet.flag("cert-dir"))
}

pub fn key_files_in(folder: Option<&str>) -> Vec<String> {
    let folder = folder.unwrap_or(CERTIFICATES);
    let names = [
        "kubelet-client-current.pem",
        // The key of a request that has not been answered, which the next one would use again.
        "kubelet-client.key.tmp",
        "kubelet-server-current.pem",
        "kubelet.crt",
        "kubelet.key",
    ];
    names.map(|name| format!("{folder}/{name}")).into()
}

pub struct Generic;

impl Flavor for Generic {
    fn missing_keys(&self, spec: &Spec, kubelet: &Kubelet) -> Vec<&'static str> {
        let cluster = spec.cluster.clone().unwrap_or_default();
        let has_dns = cluster.service_cidr.is_some() || kubelet.config.contains_key("clusterDNS");
        missing([
            ("endpoint", cluster.endpoint.is_some()),
            ("ca", cluster.ca.is_some()),
            ("service-cidr", has_dns),
            ("bootstrap-token", cluster.bootstrap_token.is_some()),
        ])
    }

    fn paths(&self, _: &Spec) -> Vec<String> {
        [
            AUTHORITY,
            CONFIG,
            BOOTSTRAP_KUBECONFIG,
            KUBECONFIG,
            UNIT_FILE,
        ]
        .map(str::to_owned)
        .into()
    }

    fn drop_in_reader(&self) -> Option<(&'static str, Version)> {
        None
    }

    fn kubelet_defaults(&self, _: &Kubelet, _: Version) -> Option<KubeletDefaults> {
        Some(KubeletDefaults {
            config: defaults(),
            reserves_by_size: false,
        })
    }

    fn setup(
        &self,
        inputs: &Inputs,
        kubelet: &Kubelet,
    ) -> Result<(Identity, Setup), Vec<KeyProblem>> {
        let identity = identity::fill(inputs, kubelet, self.default_name(), None)?;
        warn_of_later_command(inputs);
        let cluster = inputs.spec.cluster.clone().unwrap_or_default();
        let config = configuration(inputs, &cluster, kubelet, &identity);
        let configured = config["containerRuntimeEndpoint"].as_str();
        let socket = kubelet.flag("container-runtime-endpoint").or(configured);
        let runtime_unit = socket.and_then(runtime_at);
        let kubeconfig = kubelet.flag("kubeconfig").unwrap_or(KUBECONFIG);
        let bootstrap =
            token_kubeconfig(&cluster, ("certificate-authority", AUTHORITY), kubeconfig);
        let files = [
            (cluster.ca.as_ref()).map(|ca| File::text(AUTHORITY, ca.to_string(), UNIT)),
            Some(File::text(CONFIG, format!("{config:#}\n"), UNIT)),
            bootstrap.map(|content| File::new(BOOTSTRAP_KUBECONFIG, content, Some(UNIT))),
            Some(File::text(
                DROP_IN,
                drop_in(inputs.host, &cluster, kubelet, &identity, runtime_unit),
                UNIT,
            )),
            bare_unit(inputs.host),
        ];
        let setup = Setup {
            files: files.into_iter().flatten().collect(),
            runtime_unit,
            kubeconfig: kubeconfig.to_owned(),
            bootstrap_kubeconfig: Some(BOOTSTRAP_KUBECONFIG.to_owned()),
            credential_files: [key_files(kubelet), vec![kubeconfig.to_owned()]].concat(),
            ..Setup::default()
        };
        Ok((identity, setup))
    }
}

/// The operator may mean it, as `systemctl edit` leaves it, so this stops no node.
fn warn_of_later_command(inputs: &Inputs) {
    let file = existing::service(inputs, UNIT).command_file;
    if file.ends_with(".conf") && file_name(&file) > file_name(DROP_IN) {
        inputs.warn(format!(
            "{file} replaces the command after {DROP_IN}, so the kubelet gets only what that file \
             gives it; move its flags to kubelet.flags"
        ));
    }
}

fn defaults() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": { "x509": { "clientCAFile": AUTHORITY } },
        "cgroupDriver": "systemd",
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "rotateCertificates": true,
    })
}

fn configuration(
    inputs: &Inputs,
    cluster: &Cluster,
    kubelet: &Kubelet,
    identity: &Identity,
) -> Value {
    let taints = Vec::from_iter(identity.taint_objects());
    // Pods cannot reach systemd-resolved's stub. The link is there before the file that it names.
    let has_stub_resolver = inputs.host.contains("/etc/resolv.conf", "127.0.0.53")
        || (inputs.host.link_target("/etc/resolv.conf"))
            .is_some_and(|it| it.ends_with("stub-resolv.conf"));
    let mut config = defaults();
    let where_known = json!({
        "clusterDNS": cluster.service_cidr.map(|range| [range.dns()]),
        "failSwapOn": inputs.spec.has_swap().then_some(false),
        "maxPods": identity.max_pods,
        "providerID": identity.provider_id,
        "registerWithTaints": Some(taints).filter(|taints| !taints.is_empty()),
        "resolvConf": has_stub_resolver.then_some("/run/systemd/resolve/resolv.conf"),
    });
    merge_patch(&mut config, &where_known);
    merge_patch(&mut config, &Value::Object(kubelet.config.clone()));
    config
}

pub fn runtime_at(socket: &str) -> Option<&'static str> {
    (RUNTIMES.into_iter()).find_map(|(ending, unit)| socket.ends_with(ending).then_some(unit))
}

/// The kubelet, as a unit is to name it.
pub fn program(host: &dyn HostInventory, kubelet: &Kubelet) -> String {
    (kubelet.program.as_ref()).map_or_else(
        || systemd_version::program(host, "kubelet"),
        ToString::to_string,
    )
}

/// A bootstrap kubeconfig that needs no other file, if `cluster` says enough for one.
pub fn self_contained_kubeconfig(cluster: &Cluster, kubeconfig: &str) -> Option<Content> {
    let authority = STANDARD.encode(cluster.ca.as_ref()?.to_string());
    token_kubeconfig(
        cluster,
        ("certificate-authority-data", &authority),
        kubeconfig,
    )
}

/// `kubeconfig` is where the kubelet will keep the credential that the token earns it.
fn token_kubeconfig(
    cluster: &Cluster,
    (authority_key, authority): (&str, &str),
    kubeconfig: &str,
) -> Option<Content> {
    let masked = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{
            "name": "cluster",
            "cluster": { "server": cluster.endpoint.as_ref()?, authority_key: authority },
        }],
        "contexts": [{ "name": "bootstrap", "context": { "cluster": "cluster", "user": "bootstrap" } }],
        "current-context": "bootstrap",
        "users": [{ "name": "bootstrap", "user": { "token": HIDDEN } }],
    });
    let secrets = vec![JsonSecret {
        pointer: "/users/0/user/token".to_owned(),
        secret: cluster.bootstrap_token.clone()?,
        kind: SecretKind::BootstrapToken {
            kubeconfig: kubeconfig.to_owned(),
        },
    }];
    Some(Content::Json { masked, secrets })
}

fn drop_in(
    host: &dyn HostInventory,
    cluster: &Cluster,
    kubelet: &Kubelet,
    identity: &Identity,
    runtime_unit: Option<&str>,
) -> String {
    let is_ipv6 = cluster.service_cidr.is_some_and(|range| range.is_ipv6());
    let mut words = vec![
        program(host, kubelet),
        format!("--config={CONFIG}"),
        format!("--kubeconfig={KUBECONFIG}"),
        format!("--bootstrap-kubeconfig={BOOTSTRAP_KUBECONFIG}"),
        format!("--hostname-override={}", identity.name),
    ];
    words.extend(is_ipv6.then(|| "--node-ip=::".to_owned()));
    words.extend(identity.labels_flag());
    words.extend(kubelet.flags.iter().map(ToString::to_string));
    let words: Vec<String> = words.iter().map(|word| quote_argument(word)).collect();
    let ordering = runtime_unit.map(|unit| format!("Wants={unit}\nAfter={unit}\n"));
    format!(
        "# Written by nodeboot on every boot. Put your own settings in a later drop-in.\n\
         [Unit]\n{}StartLimitIntervalSec=0\n\n\
         [Service]\nExecStart=\nExecStart={}\nRestart=always\nRestartSec=2\n",
        ordering.unwrap_or_default(),
        words.join(" \\\n  "),
    )
}
