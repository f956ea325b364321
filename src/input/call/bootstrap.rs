//! The command line of Amazon Linux 2's `bootstrap.sh`, read by way of the NodeConfig that says
//! the same.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Call, shown_flag};
use crate::document::toml;
use crate::document::tree::{Node, Origin, Value};
use crate::input::encoding::clean;
use crate::input::nodeconfig;
use crate::input::notes::{Notes, Unused};
use crate::spec::eks::SANDBOX_IMAGE;

pub const PATH: &str = "/etc/eks/bootstrap.sh";

/// The script takes each as the default of the flag with the like name.
pub(super) const VARIABLES: [&str; 13] = [
    "APISERVER_ENDPOINT",
    "B64_CLUSTER_CA",
    "CLUSTER_ID",
    "CONTAINERD_CONFIG_FILE",
    "CONTAINER_RUNTIME",
    "DNS_CLUSTER_IP",
    "ENABLE_LOCAL_OUTPOST",
    "IP_FAMILY",
    "KUBELET_EXTRA_ARGS",
    "LOCAL_DISKS",
    "SERVICE_IPV4_CIDR",
    "SERVICE_IPV6_CIDR",
    "USE_MAX_PODS",
];

/// Docker is gone, the image has its own pause container, and systemd mounts the BPF filesystem.
const WITHOUT_EFFECT: [&str; 6] = [
    "--aws-api-retry-attempts",
    "--docker-config-json",
    "--enable-docker-bridge",
    "--mount-bpf-fs",
    "--pause-container-account",
    "--pause-container-version",
];

/// The kubelet's own limit, which holds where the script is told to set none.
const KUBELET_MAX_PODS: i64 = 110;

pub(super) fn flag_of(variable: &str) -> String {
    format!("--{}", variable.to_ascii_lowercase().replace('_', "-"))
}

/// `name` has no dashes before it.
pub fn has_flag(name: &str) -> bool {
    let flag = format!("--{name}");
    VARIABLES.iter().any(|it| flag_of(it) == flag) || WITHOUT_EFFECT.contains(&flag.as_str())
}

pub(super) fn containerd_file(arguments: &[String]) -> Option<String> {
    let path = Arguments::of(arguments).get("containerd-config-file");
    path.map(str::to_owned)
}

/// As the script parses them: a flag's value is the next word, and the last one given holds.
#[derive(Default)]
struct Arguments<'a> {
    flags: BTreeMap<&'a str, Option<&'a str>>,
    /// The first is the cluster's name, and the script ignores the rest.
    others: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    fn of(arguments: &'a [String]) -> Self {
        let known = Vec::from_iter(VARIABLES.map(flag_of));
        let (mut parsed, mut words) = (Self::default(), arguments.iter());
        while let Some(word) = words.next() {
            if known.contains(word) || WITHOUT_EFFECT.contains(&word.as_str()) {
                parsed.flags.insert(word, words.next().map(String::as_str));
            } else {
                parsed.others.push(word);
            }
        }
        parsed
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        let value = self.flags.get(&*format!("--{name}")).copied().flatten();
        value.filter(|value| !value.is_empty())
    }
}

struct Translation<'a> {
    arguments: Arguments<'a>,
    origin: &'a Origin,
    notes: &'a mut Notes,
}

pub(in crate::input) fn layer(call: &Call, origin: &Origin, notes: &mut Notes) -> Option<Node> {
    let mut translation = Translation {
        arguments: Arguments::of(&call.arguments),
        origin,
        notes,
    };
    translation.account_for_the_rest();
    let is_ipv6 = translation.is_ipv6();
    let document = translation.node_config(is_ipv6);
    let mut layer = nodeconfig::layer(document, translation.notes)?;
    translation.add_dns(&mut layer, is_ipv6);
    translation.add_max_pods(&mut layer);
    translation.add_containerd(&mut layer, call);
    Some(layer)
}

impl Translation<'_> {
    fn text(&self, text: &str) -> Node {
        Node::string(text, self.origin)
    }

    fn refuse(&mut self, message: &str, fix: &str) {
        (self.notes).refuse(self.origin, format!("bootstrap.sh {message}"), fix);
    }

    /// Says what becomes of each word that the layer does not use.
    fn account_for_the_rest(&mut self) {
        for (flag, value) in self.arguments.flags.clone() {
            let is_unused = WITHOUT_EFFECT.contains(&flag) || flag == "--container-runtime";
            match value {
                None => self.refuse(&format!("{flag} has no value"), "give it one"),
                Some(_) if is_unused => self.notes.unused.push(Unused {
                    origin: self.origin.clone(),
                    key: format!("bootstrap.sh {flag}"),
                }),
                Some(_) => {}
            }
        }
        if (self.arguments.get("container-runtime")).is_some_and(|it| it != "containerd") {
            let message = "--container-runtime can only be containerd";
            self.refuse(message, "remove the flag");
        }
        if self.arguments.others.iter().all(|word| word.is_empty()) {
            self.refuse("is given no cluster", "give the cluster's name first");
        }
        for (index, word) in self.arguments.others.clone().into_iter().enumerate() {
            let flag = shown_flag(word);
            let what = match (word.starts_with('-'), word.contains('=')) {
                (true, true) => format!("takes no {flag}=VALUE"),
                (true, false) => format!("has no flag {flag}"),
                (false, _) if index == 0 => continue,
                (false, _) => "takes one word that is no flag".to_owned(),
            };
            let fix = "put a space before each flag's value, and the kubelet's flags in quotes";
            if index == 0 {
                self.refuse(&what, fix);
            } else {
                let message = format!("ignored, as it always was: bootstrap.sh {what}; {fix}");
                self.notes.warn(self.origin, message);
            }
        }
    }

    fn is_ipv6(&mut self) -> bool {
        let family = self.arguments.get("ip-family").map(str::to_ascii_lowercase);
        match (family.as_deref(), self.arguments.get("service-ipv6-cidr")) {
            (None | Some("ipv4"), None) => return false,
            (None | Some("ipv6"), _) => return true,
            (Some("ipv4"), Some(_)) => {
                let message = "--service-ipv6-cidr does not go with --ip-family ipv4";
                self.refuse(message, "remove one of them");
            }
            _ => self.refuse("--ip-family is unknown", "write ipv4 or ipv6"),
        }
        false
    }

    fn node_config(&mut self, is_ipv6: bool) -> Node {
        let mut spec = Node::table([], self.origin);
        let name = self
            .arguments
            .others
            .first()
            .filter(|it| !it.starts_with('-'));
        spec.put(&["cluster", "name"], self.text(name.unwrap_or(&"")));
        let range = ["service-ipv4-cidr", "service-ipv6-cidr"][usize::from(is_ipv6)];
        for (flag, key) in [
            ("apiserver-endpoint", "apiServerEndpoint"),
            ("b64-cluster-ca", "certificateAuthority"),
            ("cluster-id", "id"),
            (range, "cidr"),
        ] {
            let value = self.arguments.get(flag).unwrap_or_default();
            spec.put(&["cluster", key], self.text(value));
        }
        if self.arguments.get("enable-local-outpost") == Some("true") {
            let on = Node::new(Value::Bool(true), self.origin);
            spec.put(&["cluster", "enableOutpost"], on);
        }
        if let Some(flags) = self.arguments.get("kubelet-extra-args") {
            spec.push(&["kubelet", "flags"], self.text(flags));
        }
        match self.arguments.get("local-disks") {
            None | Some("none") => {}
            Some(strategy @ ("mount" | "raid0" | "raid10")) => {
                spec.put(
                    &["instance", "localStorage", "strategy"],
                    self.text(strategy),
                );
            }
            Some(_) => self.refuse("--local-disks is unknown", "write mount, raid0 or raid10"),
        }
        Node::table(
            [("kind", self.text("NodeConfig")), ("spec", spec)],
            self.origin,
        )
    }

    /// With the family beside them, the cluster need not be looked up for its service range.
    fn add_dns(&mut self, layer: &mut Node, is_ipv6: bool) {
        let Some(addresses) = self.arguments.get("dns-cluster-ip") else {
            return;
        };
        for address in addresses.split(',') {
            if address.parse::<IpAddr>().is_err() {
                let message = "--dns-cluster-ip is not a list of addresses";
                return self.refuse(message, "write it as 10.100.0.10");
            }
            layer.push(&["kubelet", "config", "clusterDNS"], self.text(address));
        }
        // Without these two the script looked the cluster up, and took its family from there.
        let is_whole = ["apiserver-endpoint", "b64-cluster-ca"].map(|it| self.arguments.get(it));
        if is_whole.iter().all(Option::is_some) {
            let family = ["ipv4", "ipv6"][usize::from(is_ipv6)];
            layer.put(&["eks", "ip-family"], self.text(family));
        }
    }

    fn add_max_pods(&self, layer: &mut Node) {
        let flags = self.arguments.get("kubelet-extra-args").unwrap_or_default();
        let sets_none = self
            .arguments
            .get("use-max-pods")
            .is_some_and(|it| it != "true");
        if sets_none && !flags.contains("--max-pods") {
            let limit = Node::new(Value::Integer(KUBELET_MAX_PODS), self.origin);
            layer.put(&["kubelet", "max-pods"], limit);
            layer.put(&["eks", "reserve-for"], self.text("instance-type"));
        }
    }

    fn add_containerd(&mut self, layer: &mut Node, call: &Call) {
        let Some(file) = call.files.first() else {
            return;
        };
        match &file.text {
            Err(why) => {
                let message = format!("--containerd-config-file cannot be read: {why}");
                self.refuse(&message, "write the file first");
            }
            Ok(text) => {
                let text = clean(text).replace("SANDBOX_IMAGE", SANDBOX_IMAGE);
                let (origin, notes) = (self.origin.within(&file.path), &mut *self.notes);
                let config = toml::parse(&text, &origin, &mut notes.budget, &mut notes.problems);
                if let Some(config) = config {
                    layer.put(&["containerd", "config"], config);
                }
            }
        }
    }
}
