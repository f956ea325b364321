//! The `generic` flavor: the whole kubelet set-up, for a node that joins by bootstrap token.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::setup::{Content, File, Identity, Image, Setup, merge_patch};
use crate::host::systemd::{self, quote_argument};
use crate::host::{Host, files};
use crate::spec::{Cluster, Kubelet, Spec};

const UNIT: &str = "kubelet.service";
const CONFIG: &str = "/etc/kubernetes/kubelet/config.json";
const AUTHORITY: &str = "/etc/kubernetes/pki/ca.crt";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
const CERTIFICATES: &str = "/var/lib/kubelet/pki";
const UNIT_FILE: &str = "/etc/systemd/system/kubelet.service";
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/90-nodeboot.conf";

const BARE_UNIT: &str = "\
# Written by nodeboot, because the image had no such unit. Its drop-in has the command.
[Unit]
Description=Kubernetes node agent
";

/// Whether the image has a unit for the kubelet that is not the bare one written here.
pub fn has_own_unit(host: &Host) -> bool {
    systemd::is_installed(host, UNIT)
        && !files::holds(&host.path(UNIT_FILE), BARE_UNIT.as_bytes(), files::PUBLIC)
}

/// A unit for an image that has none. A drop-in must give it its command.
pub fn bare_unit(image: &Image) -> Option<File> {
    (!image.has_kubelet_unit).then(|| File {
        path: UNIT_FILE.to_owned(),
        content: Content::Text(BARE_UNIT.to_owned()),
        read_by: UNIT.to_owned(),
    })
}

/// The keys and certificates that a kubelet makes for itself.
pub fn key_files(kubelet: &Kubelet) -> Vec<String> {
    let folder = kubelet.flag("cert-dir").unwrap_or(CERTIFICATES);
    let names = [
        "kubelet-client-current.pem",
        "kubelet-server-current.pem",
        "kubelet.crt",
        "kubelet.key",
    ];
    names.map(|name| format!("{folder}/{name}")).into()
}

pub fn setup(spec: &Spec, kubelet: &Kubelet, identity: &Identity, image: &Image) -> Setup {
    let cluster = spec.cluster.clone().unwrap_or_default();
    let config = configuration(spec, &cluster, kubelet, identity, image);
    let runtime_unit = runtime_unit(&config);
    let kubeconfig = kubelet.flag("kubeconfig").unwrap_or(KUBECONFIG);

    let text = |text: String| Some(Content::Text(text));
    let contents = [
        (
            AUTHORITY,
            cluster.ca.as_ref().map(ToString::to_string).and_then(text),
        ),
        (CONFIG, text(format!("{config:#}\n"))),
        (BOOTSTRAP_KUBECONFIG, bootstrap_kubeconfig(&cluster)),
        (
            DROP_IN,
            text(drop_in(&cluster, kubelet, identity, runtime_unit)),
        ),
    ];
    let file = |(path, content): (&str, Option<Content>)| {
        Some(File {
            path: path.to_owned(),
            content: content?,
            read_by: UNIT.to_owned(),
        })
    };
    Setup {
        files: (contents.into_iter().filter_map(file))
            .chain(bare_unit(image))
            .collect(),
        runtime_unit: runtime_unit.map(str::to_owned),
        unit: UNIT.to_owned(),
        kubeconfig: kubeconfig.to_owned(),
        bootstrap_kubeconfig: Some(BOOTSTRAP_KUBECONFIG.to_owned()),
        credential_files: [key_files(kubelet), vec![kubeconfig.to_owned()]].concat(),
        ..Setup::default()
    }
}

fn configuration(
    spec: &Spec,
    cluster: &Cluster,
    kubelet: &Kubelet,
    identity: &Identity,
    image: &Image,
) -> Value {
    let taints: Vec<Value> = (identity.taints.iter())
        .map(|taint| json!({ "key": taint.key, "value": taint.value, "effect": taint.effect }))
        .collect();
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": { "x509": { "clientCAFile": AUTHORITY } },
        "cgroupDriver": "systemd",
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "rotateCertificates": true,
    });
    let where_known = json!({
        "clusterDNS": cluster.service_cidr.map(|range| [range.dns()]),
        "failSwapOn": spec.has_swap().then_some(false),
        "maxPods": identity.max_pods,
        "providerID": identity.provider_id,
        "registerWithTaints": Some(taints).filter(|taints| !taints.is_empty()),
        "resolvConf": image.has_stub_resolver.then_some("/run/systemd/resolve/resolv.conf"),
    });
    merge_patch(&mut config, &where_known);
    merge_patch(&mut config, &Value::Object(kubelet.config.clone()));
    config
}

fn runtime_unit(config: &Value) -> Option<&'static str> {
    let socket = config["containerRuntimeEndpoint"].as_str()?;
    [
        ("/containerd.sock", "containerd.service"),
        ("/crio.sock", "crio.service"),
    ]
    .into_iter()
    .find_map(|(ending, unit)| socket.ends_with(ending).then_some(unit))
}

fn bootstrap_kubeconfig(cluster: &Cluster) -> Option<Content> {
    token_kubeconfig(cluster, "certificate-authority", AUTHORITY)
}

/// A bootstrap kubeconfig that needs no other file, if `cluster` says enough for one.
pub fn self_contained_kubeconfig(cluster: &Cluster) -> Option<Content> {
    let authority = STANDARD.encode(cluster.ca.as_ref()?.to_string());
    token_kubeconfig(cluster, "certificate-authority-data", &authority)
}

fn token_kubeconfig(cluster: &Cluster, authority_key: &str, authority: &str) -> Option<Content> {
    const SLOT: &str = "TOKEN";
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{
            "name": "cluster",
            "cluster": { "server": cluster.endpoint.as_ref()?, authority_key: authority },
        }],
        "contexts": [{ "name": "bootstrap", "context": { "cluster": "cluster", "user": "bootstrap" } }],
        "current-context": "bootstrap",
        "users": [{ "name": "bootstrap", "user": { "token": SLOT } }],
    });
    let text = format!("{kubeconfig:#}\n");
    let (before, after) = text.rsplit_once(SLOT)?;
    Some(Content::AroundToken {
        before: before.to_owned(),
        token: cluster.bootstrap_token.clone()?,
        after: after.to_owned(),
    })
}

fn drop_in(
    cluster: &Cluster,
    kubelet: &Kubelet,
    identity: &Identity,
    runtime_unit: Option<&str>,
) -> String {
    let is_ipv6 = cluster.service_cidr.is_some_and(|range| range.is_ipv6());
    // systemd finds a bare name in /usr/local/bin and /usr/bin.
    let program = kubelet
        .program
        .as_ref()
        .map_or("kubelet", |path| path.as_str());
    let mut words = vec![
        program.to_owned(),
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
