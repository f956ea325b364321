//! Reading what the operator and the distribution have already told the kubelet.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::document::tree::{Node, Origin, Value};
use crate::document::yaml;
use crate::host::Host;
use crate::host::systemd::{self, UNIT_FOLDERS};
use crate::spec::{Flavor, Kubelet};

#[derive(Clone, Debug, Default)]
pub struct ExistingKubelet {
    /// The unit's `ExecStart=`, as written.
    pub command: Option<String>,
    /// The kubelet's arguments, with the unit's variables filled in.
    pub arguments: Vec<String>,
    /// Those given in a configuration file, which a flag would replace.
    pub taints: Vec<String>,
    /// What the node is called if nodeboot names none.
    pub node_name: Option<String>,
    pub has_containerd: bool,
}

impl ExistingKubelet {
    pub fn observe(host: &Host, kubelet: &Kubelet) -> Option<Self> {
        let mut existing = match kubelet.flavor {
            Flavor::Generic | Flavor::Eks => return None,
            Flavor::Kubeadm | Flavor::Cce => Self::of_unit(host, kubelet),
            Flavor::K3s | Flavor::Rke2 => {
                Self::of_rancher(host, &crate::spec::word(&kubelet.flavor))
            }
        };
        existing.node_name = (existing.flag("hostname-override").map(str::to_owned))
            .or(existing.node_name)
            .or_else(|| host.attribute("/proc/sys/kernel/hostname"));
        Some(existing)
    }

    /// The last value given for a flag, as `--name=value` or `--name value`.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.arguments
            .iter()
            .enumerate()
            .rev()
            .find_map(|(index, argument)| {
                match argument.strip_prefix("--")?.strip_prefix(name)? {
                    "" => self.arguments.get(index + 1).map(String::as_str),
                    rest => rest.strip_prefix('='),
                }
            })
    }

    /// The taints that the kubelet would register with.
    pub fn taints_in_force(&self) -> Vec<String> {
        let Some(listed) = self.flag("register-with-taints") else {
            return self.taints.clone();
        };
        listed
            .split(',')
            .filter(|taint| !taint.is_empty())
            .map(str::to_owned)
            .collect()
    }

    fn of_unit(host: &Host, kubelet: &Kubelet) -> Self {
        let text = unit_text(host, "kubelet.service");
        let values = |key: &'static str| {
            text.lines().filter_map(move |line| {
                Some(
                    line.trim()
                        .strip_prefix(key)?
                        .trim_start()
                        .strip_prefix('=')?
                        .trim(),
                )
            })
        };
        let mut variables = BTreeMap::new();
        variables.extend(
            values("Environment")
                .flat_map(words)
                .filter_map(|word| assignment(&word)),
        );
        for path in values("EnvironmentFile") {
            let file = read(&host.path(path.trim_start_matches('-'))).replace("\\\n", "");
            let lines = file
                .lines()
                .filter(|line| !line.trim_start().starts_with('#'));
            variables.extend(lines.filter_map(|line| assignment(&words(line).join(" "))));
        }
        let command = values("ExecStart")
            .next_back()
            .filter(|command| !command.is_empty());
        let expand = |word: String| match word.strip_prefix('$') {
            Some(name) => variables
                .get(name.trim_matches(['{', '}']))
                .map(|value| words(value))
                .unwrap_or_default(),
            None => vec![word],
        };
        let mut existing = Self {
            arguments: command
                .into_iter()
                .flat_map(words)
                .flat_map(expand)
                .collect(),
            command: command.map(str::to_owned),
            has_containerd: systemd::is_installed(host, "containerd.service"),
            ..Self::default()
        };
        let config = existing
            .flag("config")
            .map(|path| documents(&host.path(path)))
            .unwrap_or_default();
        let join = kubelet
            .kubeadm
            .config
            .iter()
            .flat_map(|path| documents(&host.path(path.as_str())));
        let join: Vec<Node> = join
            .filter_map(|document| document.child("nodeRegistration").cloned())
            .collect();
        let lists = config
            .iter()
            .map(|config| config.child("registerWithTaints"))
            .chain(join.iter().map(|join| join.child("taints")));
        existing.taints = lists.flatten().flat_map(items).map(taint_text).collect();
        existing.node_name = join
            .iter()
            .find_map(|join| Some(join.child("name")?.text()?.to_owned()));
        existing
    }

    /// A later file replaces a list, unless its key ends in `+`.
    fn of_rancher(host: &Host, distribution: &str) -> Self {
        let main = host.path(format!("/etc/rancher/{distribution}/config.yaml"));
        let drop_ins = files_in(&main.with_extension("yaml.d"), &["yaml", "yml"]).into_values();
        let mut existing = Self::default();
        for config in [main.clone()]
            .into_iter()
            .chain(drop_ins)
            .flat_map(|path| documents(&path))
        {
            for (key, list, prefix) in [
                ("node-taint", &mut existing.taints, ""),
                ("kubelet-arg", &mut existing.arguments, "--"),
            ] {
                if config.child(key).is_some() {
                    list.clear();
                }
                let given = [config.child(key), config.child(&format!("{key}+"))]
                    .into_iter()
                    .flatten()
                    .flat_map(items);
                list.extend(
                    given
                        .filter_map(Node::text)
                        .map(|text| format!("{prefix}{}", text.trim_start_matches('-'))),
                );
            }
            if let Some(name) = config.child("node-name").and_then(Node::text) {
                existing.node_name = Some(name.to_owned());
            }
        }
        existing
    }
}

/// A unit and its drop-ins, less nodeboot's own, in the order that systemd reads them.
fn unit_text(host: &Host, unit: &str) -> String {
    let folders = UNIT_FOLDERS.map(|folder| host.path(folder));
    let main = folders
        .iter()
        .map(|folder| folder.join(unit))
        .find(|path| path.exists());
    let drop_ins = folders
        .iter()
        .rev()
        .flat_map(|folder| files_in(&folder.join(format!("{unit}.d")), &["conf"]));
    let paths = main
        .into_iter()
        .chain(BTreeMap::from_iter(drop_ins).into_values());
    paths
        .map(|path| read(&path).replace("\\\n", " ") + "\n")
        .collect()
}

fn files_in(folder: &Path, extensions: &[&str]) -> BTreeMap<String, PathBuf> {
    (std::fs::read_dir(folder).into_iter().flatten().flatten())
        .map(|entry| {
            (
                entry.file_name().to_string_lossy().into_owned(),
                entry.path(),
            )
        })
        .filter(|(name, path)| {
            !name.contains("-nodeboot")
                && extensions
                    .iter()
                    .any(|wanted| path.extension() == Some(wanted.as_ref()))
        })
        .collect()
}

/// A file that is absent or broken is for its own reader to complain about.
fn read(path: &Path) -> String {
    std::fs::read_to_string(path)
        .unwrap_or_default()
        .replace("\r\n", "\n")
}

pub fn documents(path: &Path) -> Vec<Node> {
    yaml::documents(
        read(path).trim_start_matches('\u{feff}'),
        &Origin::default(),
    )
    .unwrap_or_default()
}

fn words(text: &str) -> Vec<String> {
    shlex::split(text).unwrap_or_default()
}

fn assignment(text: &str) -> Option<(String, String)> {
    let (name, value) = text.split_once('=')?;
    Some((name.to_owned(), value.to_owned()))
}

/// A list's items, or a lone value as one.
fn items(node: &Node) -> &[Node] {
    match &node.value {
        Value::List(items) => items,
        Value::Null => &[],
        _ => std::slice::from_ref(node),
    }
}

fn taint_text(taint: &Node) -> String {
    let part = |key| taint.child(key).and_then(Node::text).unwrap_or_default();
    format!("{}={}:{}", part("key"), part("value"), part("effect"))
}
