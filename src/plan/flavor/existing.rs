//! Reading what the operator and the distribution have already told the kubelet.

use std::collections::BTreeMap;

use crate::document::tree::{Node, Origin};
use crate::document::yaml;
use crate::plan::inputs::Inputs;
use crate::plan::inventory::HostInventory;
use crate::plan::systemd::{UNIT_FOLDERS, unit_paths};
use crate::spec::Kubelet;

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
}

impl ExistingKubelet {
    /// The kubelet's own flag beats a name in a file, and that the host name.
    fn named(mut self, host: &dyn HostInventory) -> Self {
        let hostname = || Some(host.read("/proc/sys/kernel/hostname")?.trim().to_owned());
        self.node_name = (self.flag("hostname-override").map(str::to_owned))
            .or(self.node_name)
            .or_else(|| hostname().filter(|name| !name.is_empty()));
        self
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

    pub fn of_unit(inputs: &Inputs, kubelet: &Kubelet) -> Self {
        let host = inputs.host;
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
        // These come in a drop-in of nodeboot's own, which the inventory does not show.
        variables.extend(inputs.spec.environment.own_of("kubelet"));
        for path in values("EnvironmentFile") {
            let file = read(host, path.trim_start_matches('-')).replace("\\\n", "");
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
            ..Self::default()
        };
        let config = existing
            .flag("config")
            .map(|path| documents(host, path))
            .unwrap_or_default();
        let join = kubelet
            .kubeadm
            .config
            .iter()
            .flat_map(|path| documents(host, path.as_str()));
        let join: Vec<Node> = join
            .filter_map(|document| document.child("nodeRegistration").cloned())
            .collect();
        let lists = config
            .iter()
            .map(|config| config.child("registerWithTaints"))
            .chain(join.iter().map(|join| join.child("taints")));
        existing.taints = lists
            .flatten()
            .flat_map(Node::items)
            .map(taint_text)
            .collect();
        existing.node_name = join
            .iter()
            .find_map(|join| Some(join.child("name")?.text()?.to_owned()));
        existing.named(host)
    }

    /// A later file replaces a list, unless its key ends in `+`.
    pub fn of_rancher(host: &dyn HostInventory, distribution: &str) -> Self {
        let main = format!("/etc/rancher/{distribution}/config.yaml");
        let drop_ins = files_in(host, &format!("{main}.d"), &[".yaml", ".yml"]).into_values();
        let mut existing = Self::default();
        for config in [main]
            .into_iter()
            .chain(drop_ins)
            .flat_map(|path| documents(host, &path))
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
                    .flat_map(Node::items);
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
        existing.named(host)
    }
}

/// A unit and its drop-ins, less nodeboot's own, in the order that systemd reads them.
pub fn unit_text(host: &dyn HostInventory, unit: &str) -> String {
    let main = unit_paths(unit).find(|path| host.exists(path));
    let drop_ins = (UNIT_FOLDERS.iter().rev())
        .flat_map(|folder| files_in(host, &format!("{folder}/{unit}.d"), &[".conf"]));
    let paths = main
        .into_iter()
        .chain(BTreeMap::from_iter(drop_ins).into_values());
    paths
        .map(|path| read(host, &path).replace("\\\n", " ") + "\n")
        .collect()
}

/// Paths by file name, less nodeboot's own.
fn files_in(host: &dyn HostInventory, folder: &str, endings: &[&str]) -> BTreeMap<String, String> {
    (host.list(folder).into_iter())
        .filter_map(|path| Some((path.rsplit_once('/')?.1.to_owned(), path)))
        .filter(|(name, _)| {
            !name.contains("-nodeboot") && endings.iter().any(|it| name.ends_with(it))
        })
        .collect()
}

fn read(host: &dyn HostInventory, path: &str) -> String {
    host.read(path).unwrap_or_default().replace("\r\n", "\n")
}

/// A file that is broken is for its own reader to complain about.
pub fn documents(host: &dyn HostInventory, path: &str) -> Vec<Node> {
    yaml::documents(&read(host, path), &Origin::default()).unwrap_or_default()
}

fn words(text: &str) -> Vec<String> {
    shlex::split(text).unwrap_or_default()
}

fn assignment(text: &str) -> Option<(String, String)> {
    let (name, value) = text.split_once('=')?;
    Some((name.to_owned(), value.to_owned()))
}

fn taint_text(taint: &Node) -> String {
    let part = |key| taint.child(key).and_then(Node::text).unwrap_or_default();
    format!("{}={}:{}", part("key"), part("value"), part("effect"))
}
