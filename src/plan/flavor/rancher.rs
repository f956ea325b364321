//! The `k3s` and `rke2` flavors: a last configuration file, whose keys all append.

use serde_json::json;

use super::additions::{config_drop_in, new_taints, plain_flags};
use super::existing::{self, ExistingKubelet, documents, flag_values};
use super::{Flavor, RancherForm, Setup};
use crate::document::json::merge_patch;
use crate::document::tree::Node;
use crate::plan::file::File;
use crate::plan::gate::GatedUnit;
use crate::plan::identity::{self, Identity};
use crate::plan::inputs::Inputs;
use crate::plan::inventory::Version;
use crate::plan::service::files_in;
use crate::spec::{KeyProblem, Kubelet};

pub const K3S: Rancher = Rancher {
    name: "k3s",
    unit: GatedUnit::new("k3s-agent.service"),
};
pub const RKE2: Rancher = Rancher {
    name: "rke2",
    unit: GatedUnit::new("rke2-agent.service"),
};

/// Of the containerd that both agents run.
const SOCKET: &str = "/run/k3s/containerd/containerd.sock";
/// Settings of the agent's that it hands to its kubelet.
const PROVIDER_DEFAULTS: [(&str, &str); 2] = [
    (
        "image-credential-provider-bin-dir",
        "/var/lib/rancher/credentialprovider/bin",
    ),
    (
        "image-credential-provider-config",
        "/var/lib/rancher/credentialprovider/config.yaml",
    ),
];

pub struct Rancher {
    name: &'static str,
    unit: GatedUnit,
}

impl Flavor for Rancher {
    fn unit(&self) -> GatedUnit {
        self.unit
    }

    fn drop_in_reader(&self) -> Option<(&'static str, Version)> {
        Some((self.name, Version(1, 32)))
    }

    fn has_plain_kubelet(&self) -> bool {
        false
    }

    fn setup(
        &self,
        inputs: &Inputs,
        kubelet: &Kubelet,
    ) -> Result<(Identity, Setup), Vec<KeyProblem>> {
        let Agent {
            config,
            data,
            registries,
            existing,
        } = self.agent(inputs, kubelet);
        let identity = identity::fill(
            inputs,
            kubelet,
            self.default_name(),
            existing.node_name.as_deref(),
        )?;
        let agent = format!("{data}/agent");
        let files = [
            (
                format!("{config}.d/zz-nodeboot.yaml"),
                configuration(inputs, kubelet, &identity, &existing),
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
            "serving-kubelet.crt",
            "serving-kubelet.key",
        ];
        let mut credential_files = Vec::from(credentials.map(|name| format!("{agent}/{name}")));
        credential_files.push("/etc/rancher/node/password".to_owned());
        let setup = Setup {
            files: files
                .map(|(path, text)| File::text(path, text, self.unit.name()))
                .into(),
            kubeconfig: format!("{agent}/kubelet.kubeconfig"),
            credential_files,
            start_awaits_cluster: true,
            registries: Some(RancherForm {
                path: registries,
                unit: self.unit.name(),
            }),
            takes_host_name: existing.takes_host_name,
            given: existing.given(),
            ..Setup::default()
        };
        Ok((identity, setup))
    }
}

/// What the operator has told the agent.
struct Agent {
    /// Its configuration file, whose drop-ins are beside it.
    config: String,
    /// The folder of its state.
    data: String,
    /// Its `registries.yaml`.
    registries: String,
    existing: ExistingKubelet,
}

impl Rancher {
    /// The command line beats the files, and they beat the variables.
    fn agent(&self, inputs: &Inputs, kubelet: &Kubelet) -> Agent {
        let (host, name, unit) = (inputs.host, self.name, self.unit.name());
        let service = existing::service(inputs, unit);
        let arguments = service.invocation(host, name).words;
        let flags = |names: &[&str]| flag_values(&arguments, names);
        let variable = |key: &str| {
            let found = service
                .variables
                .get(&format!("{}_{key}", name.to_uppercase()));
            found.map(String::as_str).filter(|value| !value.is_empty())
        };
        let mut config = variable("CONFIG_FILE").or(flags(&["config", "c"]).first().copied());
        if config.take_if(|path| path.contains("://")).is_some() {
            inputs.warn(format!(
                "{unit} takes its configuration from a URL, so it will not read nodeboot's; put it \
                 in a file"
            ));
        }
        let config = config.map_or(format!("/etc/rancher/{name}/config.yaml"), from_root);
        let drop_ins = files_in(host, &format!("{config}.d"), &[".yaml", ".yml"]).into_values();
        let paths = [config.clone()].into_iter().chain(drop_ins);
        let files = Vec::from_iter(paths.flat_map(|path| documents(host, &path)));

        let setting = |names: &[&str], key: &str| {
            let filed = names.iter().find_map(|name| filed(&files, name).pop());
            flags(names).pop().or(filed).or(variable(key))
        };
        let list = |key: &str| filed(&files, key).into_iter().chain(flags(&[key]));
        let as_flag = |text: &str| format!("--{}", text.trim_start_matches('-'));
        let own = |key: &str| flags(&[key]).pop().or(filed(&files, key).pop());
        let providers = PROVIDER_DEFAULTS.map(|(key, usual)| {
            format!("--{key}={}", own(key).map_or(usual.to_owned(), from_root))
        });
        let existing = ExistingKubelet {
            taints: list("node-taint").map(str::to_owned).collect(),
            arguments: (providers
                .into_iter()
                .chain(list("kubelet-arg").map(as_flag)))
            .collect(),
            runtime_socket: Some(
                own("container-runtime-endpoint")
                    .unwrap_or(SOCKET)
                    .to_owned(),
            ),
            image_socket: own("image-service-endpoint").map(str::to_owned),
            ..ExistingKubelet::default()
        };
        let has_taints = |flag: &&str| flag.contains("register-with-taints=");
        for (key, is_overruled) in [
            (
                "node-name",
                kubelet.node_name.is_some() && !flags(&["node-name"]).is_empty(),
            ),
            (
                "taints",
                !kubelet.taints.is_empty() && flags(&["kubelet-arg"]).iter().any(has_taints),
            ),
        ] {
            if is_overruled {
                inputs.warn(format!(
                    "the command line of {unit} overrules kubelet.{key}; move that flag into {config}"
                ));
            }
        }
        let data = setting(&["data-dir", "d"], "DATA_DIR").filter(|path| !path.is_empty());
        let given = setting(&["node-name"], "NODE_NAME").filter(|name| !name.is_empty());
        let registries =
            setting(&["private-registry"], "PRIVATE_REGISTRY").filter(|it| !it.is_empty());
        Agent {
            registries: registries
                .map_or(format!("/etc/rancher/{name}/registries.yaml"), from_root),
            data: data.map_or(format!("/var/lib/rancher/{name}"), from_root),
            existing: existing.named(inputs, kubelet, given),
            config,
        }
    }
}

/// A key's values. A later file replaces them, unless its key ends in `+`.
fn filed<'a>(files: &'a [Node], key: &str) -> Vec<&'a str> {
    let mut values = Vec::new();
    for file in files {
        if file.child(key).is_some() {
            values.clear();
        }
        let given = [file.child(key), file.child(&format!("{key}+"))];
        values.extend((given.into_iter().flatten().flat_map(Node::items)).filter_map(Node::text));
    }
    values
}

/// A service works in `/`, so a relative path starts there.
fn from_root(path: &str) -> String {
    format!("/{}", path.trim_matches('/'))
}

fn configuration(
    inputs: &Inputs,
    kubelet: &Kubelet,
    identity: &Identity,
    existing: &ExistingKubelet,
) -> String {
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
        "disable-default-registry-endpoint": inputs.spec.registries.forbid_fallback().then_some(true),
        "kubelet-arg+": listed(arguments),
        "node-label+": listed(identity.label_pairs()),
        "node-name": (kubelet.node_name.is_some() || existing.lacks_name).then_some(&identity.name),
        "node-taint+": listed(taints),
    });
    let mut config = json!({});
    merge_patch(&mut config, &given);
    format!("{config:#}\n")
}
