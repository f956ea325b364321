//! From one part to its layers, by way of the format that each document is in.

use std::collections::BTreeMap;

use super::encoding::clean;
use super::envelope::{NODEBOOT_TYPE, Part, Recipient};
use super::formats::{cce, instance_group, machine_pool, placement_group, rke};
use super::notes::Notes;
use super::syntax::{self, Syntax};
use super::{native, nodeconfig, yaml};
use crate::document::problem::{Problem, look_alike};
use crate::document::tree::{Node, Value};

const MOST_DOCUMENTS: usize = 256;

const FORMATS: &str = "use native TOML, an InstanceGroup, a NodeConfig, a MachinePool or \
    install-config, a Crossplane PlacementGroup or CCE Node, or RKE's Azure cloud provider";

/// A format whose documents have an `apiVersion` and a `kind`.
struct Kind {
    name: &'static str,
    groups: &'static [&'static str],
    /// Whether a node can belong to only one object of this kind.
    is_exclusive: bool,
    layers: fn(Node, &mut Notes) -> Vec<Node>,
}

const KINDS: [Kind; 5] = [
    Kind {
        name: "NodeConfig",
        groups: &["node.eks.aws"],
        is_exclusive: false,
        layers: |document, notes| Vec::from_iter(nodeconfig::layer(document, notes)),
    },
    Kind {
        name: "InstanceGroup",
        groups: &["instancemgr.keikoproj.io"],
        is_exclusive: true,
        layers: instance_group::layers,
    },
    Kind {
        name: "PlacementGroup",
        groups: &["ec2.aws.upbound.io", "ec2.aws.m.upbound.io"],
        is_exclusive: true,
        layers: |document, notes| vec![placement_group::layer(document, notes)],
    },
    Kind {
        name: "MachinePool",
        groups: &["hive.openshift.io"],
        is_exclusive: true,
        layers: |document, notes| vec![machine_pool::hive_layer(document, notes)],
    },
    Kind {
        name: "Node",
        groups: &["cce.flexibleengine.upbound.io"],
        is_exclusive: true,
        layers: |document, notes| vec![cce::layer(document, notes)],
    },
];

/// Reads the parts of one source.
#[derive(Default)]
pub struct Reader {
    pub layers: Vec<Node>,
    documents: usize,
    names: BTreeMap<&'static str, String>,
    /// Kubernetes objects that say nothing of nodes. Beside one that does, they are no error.
    unrelated: Vec<Node>,
}

impl Reader {
    pub fn read(&mut self, part: &Part, notes: &mut Notes) {
        let (problems, layers) = (notes.problems.len(), self.layers.len());
        let unrelated = self.unrelated.len();
        self.read_text(part, notes);
        if part.recipient == Recipient::Anyone && self.layers.len() == layers {
            notes.problems.truncate(problems);
            self.unrelated.truncate(unrelated);
            let advice = format!("if it is meant for nodeboot, give it the type {NODEBOOT_TYPE}");
            notes.warn(&part.origin, format!("this part was skipped; {advice}"));
        }
    }

    pub fn finish(self, notes: &mut Notes) -> Vec<Node> {
        for document in self.unrelated {
            let kind = document.child("kind").and_then(Node::text).unwrap_or("");
            let kind: String = kind.escape_debug().take(64).collect();
            let message = format!("nodeboot does not read this kind of document ({kind})");
            if self.layers.is_empty() {
                notes.refuse(&document.origin, message, FORMATS)
            } else {
                notes.warn(&document.origin, format!("skipped: {message}"))
            }
        }
        self.layers
    }

    fn read_text(&mut self, part: &Part, notes: &mut Notes) {
        let origin = &part.origin;
        let Some(saved) = notes.accept(utf8(part)) else {
            return;
        };
        let text = clean(saved);
        if text != saved {
            notes.warn(origin, "read without its byte-order mark or CRLF line ends");
        }
        match (part.recipient, syntax::of(&text)) {
            (_, Syntax::Nothing) => {}
            (Recipient::Nodeboot, Syntax::Yaml) if is_ignitions(&text) => {}
            (Recipient::Nodeadm, _) => {
                for document in yaml::documents(&text, origin, notes) {
                    if self.has_room(&document, notes) {
                        self.layers.extend(nodeconfig::layer(document, notes));
                    }
                }
            }
            (_, Syntax::Toml) => self.layers.extend(native::parse(&text, origin, notes)),
            (_, Syntax::Yaml) => {
                for document in yaml::documents(&text, origin, notes) {
                    self.document(document, notes);
                }
            }
            (_, Syntax::Hcl) => self
                .layers
                .extend(rke::terraform_layer(&text, origin, notes)),
            (_, Syntax::Unknown(line)) => {
                let fix = format!("{FORMATS}; start a script with #!; check that base64 is whole");
                let message = "this is not TOML, YAML, JSON, Terraform, MIME or cloud-init's";
                let (origin, typed) = (origin.below(line), text.lines().nth(line - 1));
                let cause = look_alike(typed.unwrap_or_default(), &origin);
                (notes.problems).push(cause.unwrap_or(Problem::new(&origin, message, fix)));
            }
        }
    }

    fn has_room(&mut self, document: &Node, notes: &mut Notes) -> bool {
        self.documents += 1;
        if self.documents == MOST_DOCUMENTS + 1 {
            let message = format!("there are more than {MOST_DOCUMENTS} documents");
            let fix = "keep those that describe this node";
            notes.refuse(&document.origin, message, fix);
        }
        self.documents <= MOST_DOCUMENTS
    }

    fn document(&mut self, mut document: Node, notes: &mut Notes) {
        if !self.has_room(&document, notes) {
            return;
        }
        if let Some(items) = take_items(&mut document) {
            return (items.into_iter()).for_each(|item| self.document(item, notes));
        }
        let text = |key| document.child(key).and_then(Node::text);
        let group = text("apiVersion").and_then(|version| version.split('/').next());
        let by_group = (KINDS.iter()).find(|kind| group.is_some_and(|g| kind.groups.contains(&g)));
        let by_name = (KINDS.iter()).find(|kind| Some(kind.name) == text("kind"));
        match (by_name, by_group) {
            (Some(kind), _) if group.is_none_or(|group| kind.groups.contains(&group)) => {
                self.object(kind, document, notes);
            }
            // Kubernetes' own Node and Cluster API's MachinePool are only bystanders.
            (Some(kind), _) if !matches!(group, Some("v1" | "cluster.x-k8s.io")) => {
                let message = format!("this {} is of another API group", kind.name);
                let fix = format!("nodeboot reads that of {}", kind.groups.join(" or "));
                notes.refuse(&document.origin, message, fix);
            }
            (None, Some(kind)) if text("kind").is_none_or(|name| is_near(name, kind.name)) => {
                let fix = format!("write kind: {}", kind.name);
                notes.refuse(&document.origin, "the kind is missing or misspelt", fix);
            }
            _ if text("kind").is_some() => self.unrelated.push(document),
            _ if rke::claims(&document) => self.layers.push(rke::layer(document, notes)),
            _ if machine_pool::claims(&document) => {
                self.layers.push(machine_pool::layer(document, notes));
            }
            _ if native::claims(&document) => self.layers.extend(native::layer(document, notes)),
            _ => {
                let message = "this document is in no format that nodeboot reads";
                notes.refuse(&document.origin, message, FORMATS);
            }
        }
    }

    fn object(&mut self, kind: &Kind, document: Node, notes: &mut Notes) {
        let name = (document.child("metadata")).and_then(|metadata| metadata.child("name")?.text());
        if let Some(name) = name.filter(|_| kind.is_exclusive)
            && *self.names.entry(kind.name).or_insert(name.to_owned()) != name
        {
            let message = format!("this is a second {}, of another name", kind.name);
            let fix = "keep only the one that this node belongs to";
            return notes.refuse(&document.origin, message, fix);
        }
        self.layers.extend((kind.layers)(document, notes));
    }
}

fn utf8(part: &Part) -> Result<&str, Problem> {
    let (at, message) = match str::from_utf8(&part.body).map(|text| (text, text.find('\0'))) {
        Ok((text, None)) => return Ok(text),
        Ok((_, Some(at))) => (at, "this has a NUL byte, as UTF-16 or binary data does"),
        Err(error) => (error.valid_up_to(), "this is not UTF-8 text"),
    };
    let above = part.body.iter().take(at).filter(|byte| **byte == b'\n');
    Err(Problem::new(
        &part.origin.below(above.count() + 1),
        message,
        "save it as UTF-8",
    ))
}

/// Ignition has acted on its configuration before nodeboot starts, and may have written nodeboot's.
fn is_ignitions(text: &str) -> bool {
    let keys = serde_json::from_str::<BTreeMap<String, serde::de::IgnoredAny>>(text);
    keys.is_ok_and(|keys| keys.contains_key("ignition"))
}

fn is_near(typed: &str, kind: &str) -> bool {
    crate::document::problem::nearest(typed, [kind]).is_some()
}

/// The items of a plain list, a `List`, or a list of one kind such as `InstanceGroupList`.
fn take_items(document: &mut Node) -> Option<Vec<Node>> {
    let kind = document.child("kind").and_then(Node::text);
    let kind = kind
        .and_then(|it| it.strip_suffix("List"))
        .map(str::to_owned);
    let version = document.child("apiVersion").cloned();
    let list = match kind {
        Some(_) => document.child_mut("items")?,
        None => document,
    };
    let Value::List(items) = &mut list.value else {
        return None;
    };
    // An API server leaves these out of the items of a list that has one kind.
    let kind = kind.filter(|it| !it.is_empty());
    for item in items.iter_mut().filter(|it| it.child("kind").is_none()) {
        if let Some(kind) = &kind {
            item.put(&["kind"], Node::string(kind, &item.origin.clone()));
            let version = version
                .clone()
                .filter(|_| item.child("apiVersion").is_none());
            version
                .into_iter()
                .for_each(|it| item.put(&["apiVersion"], it));
        }
    }
    Some(std::mem::take(items))
}
