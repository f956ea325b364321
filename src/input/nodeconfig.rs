//! nodeadm's NodeConfig (`node.eks.aws/v1alpha1`).

use super::notes::Notes;
use super::tree::{Node, Value};

/// Where each field under `spec` goes in the native format.
const FIELDS: [([&str; 2], [&str; 2]); 6] = [
    (["cluster", "name"], ["cluster", "name"]),
    (["cluster", "apiServerEndpoint"], ["cluster", "endpoint"]),
    (["cluster", "certificateAuthority"], ["cluster", "ca"]),
    (["cluster", "cidr"], ["cluster", "service-cidr"]),
    (["kubelet", "flags"], ["kubelet", "flags"]),
    (["kubelet", "config"], ["kubelet", "config"]),
];

/// One document as a layer in the native shape.
pub fn layer(document: Node, notes: &mut Notes) -> Option<Node> {
    let origin = &document.origin;
    if document.child("kind").and_then(Node::text) != Some("NodeConfig") {
        notes.refuse(origin, "this is not a NodeConfig", "write kind: NodeConfig");
        return None;
    }
    let mut layer = Node::table([], origin);
    layer.put(&["kubelet", "flavor"], Node::string("eks", origin));
    for ([section, key], native) in FIELDS {
        let found = (document.child("spec")).and_then(|spec| spec.child(section)?.child(key));
        let is_set = |node: &&Node| !matches!(node.value, Value::Null) && node.text() != Some("");
        if let Some(node) = found.filter(is_set) {
            layer.put(&native, node.clone());
        }
    }
    Some(layer)
}
