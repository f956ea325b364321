//! nodeadm's NodeConfig (`node.eks.aws/v1alpha1`).
//!
//! Fields are taken out of the document as they are used. nodeadm ignores keys that it does not
//! know, so whatever is left gets a warning and no more.

mod instance;
mod kubelet;
mod section;

use super::notes::Notes;
use crate::document::tree::{Node, Value};
use crate::spec::Fact;
use crate::spec::cluster::{Authority, Endpoint};
use crate::spec::eks::EncodedText;
use crate::spec::fact::DerivedFact;
use section::Section;

const API_VERSION: &str = "node.eks.aws/v1alpha1";

/// One document as a layer in the native shape.
pub fn layer(document: Node, notes: &mut Notes) -> Option<Node> {
    let origin = document.origin.clone();
    if document.child("kind").and_then(Node::text) != Some("NodeConfig") {
        notes.refuse(
            &origin,
            "this is not a NodeConfig",
            "write kind: NodeConfig",
        );
        return None;
    }
    let mut layer = Node::table([], &origin);
    layer.put(&["kubelet", "flavor"], Node::string("eks", &origin));
    let mut root = Section::root(document);
    if let Some(version) = root.take("apiVersion")
        && version.text() != Some(API_VERSION)
    {
        let fix = format!("write apiVersion: {API_VERSION}");
        notes.refuse(&version.origin, "unknown version of NodeConfig", fix);
    }
    for key in ["kind", "metadata", "status"] {
        root.take(key);
    }
    let mut spec = root.section("spec", notes);
    type Reader = fn(&mut Section, &mut Node, &mut Notes);
    let readers: [(&str, Reader); 5] = [
        ("cluster", cluster),
        ("kubelet", kubelet::read),
        ("containerd", containerd),
        ("instance", instance::read),
        ("featureGates", feature_gates),
    ];
    for (key, read) in readers {
        let mut section = spec.section(key, notes);
        read(&mut section, &mut layer, notes);
        section.finish(notes);
    }
    spec.finish(notes);
    root.finish(notes);
    Some(layer)
}

fn cluster(cluster: &mut Section, layer: &mut Node, notes: &mut Notes) {
    cluster.copy("name", layer, &["cluster", "name"]);
    cluster.copy("cidr", layer, &["cluster", "service-cidr"]);
    cluster.copy("id", layer, &["eks", "cluster-id"]);
    // In nodeadm a later false does not undo this.
    if let Some((true, origin)) = cluster.switch("enableOutpost", notes) {
        layer.put(&["eks", "outpost"], Node::new(Value::Bool(true), &origin));
    }
    if let Some(mut endpoint) = cluster.take("apiServerEndpoint") {
        // Kubernetes' clients take a bare host to mean HTTPS.
        if let Some(host) = endpoint.text().filter(|text| !text.contains("://")) {
            endpoint.value = Value::Text(format!("https://{host}"));
        }
        let is_http = |text: &str| {
            text.replacen("http://", "https://", 1)
                .parse::<Endpoint>()
                .is_ok()
        };
        let is_doubtful = |text: &str| text.starts_with("http://") && is_http(text);
        let doubt = endpoint.text().is_some_and(is_doubtful);
        let doubt = doubt.then_some("apiServerEndpoint is not HTTPS, as every EKS endpoint is");
        put_checked("endpoint", endpoint, doubt, layer, notes);
    }
    if let Some(authority) = cluster.take("certificateAuthority") {
        let is_doubtful = |text: &str| {
            let is_harmless = |text: EncodedText| !text.decoded().contains("PRIVATE KEY");
            text.parse::<Authority>().is_err() && text.parse().is_ok_and(is_harmless)
        };
        let doubt = authority.text().is_some_and(is_doubtful);
        let doubt = doubt.then_some("certificateAuthority holds no certificate, so TLS will fail");
        put_checked("ca", authority, doubt, layer, notes);
    }
}

/// A value that nodeadm accepts and `[cluster]` would refuse goes under `[eks]` instead.
fn put_checked(key: &str, node: Node, doubt: Option<&str>, layer: &mut Node, notes: &mut Notes) {
    let Some(doubt) = doubt else {
        return layer.put(&["cluster", key], node);
    };
    notes.warn(&node.origin, doubt);
    layer.put(&["cluster", key], Node::new(Value::Null, &node.origin));
    layer.put(&["eks", &format!("unchecked-{key}")], node);
}

fn containerd(containerd: &mut Section, layer: &mut Node, notes: &mut Notes) {
    containerd.copy(
        "baseRuntimeSpec",
        layer,
        &["containerd", "base-runtime-spec"],
    );
    let Some(config) = containerd.take("config") else {
        return;
    };
    let Some(text) = config.text() else {
        let fix = "write `config: |` and the TOML below it";
        return notes.refuse(&config.origin, "containerd's config is not text", fix);
    };
    // Only in a `|` block do the text's lines follow the file's.
    let origin = if text.ends_with('\n') {
        config.origin.clone()
    } else {
        config.origin.within("spec.containerd.config")
    };
    if let Some(table) =
        crate::document::toml::parse(text, &origin, &mut notes.budget, &mut notes.problems)
    {
        layer.put(&["containerd", "config"], table);
    }
}

fn feature_gates(gates: &mut Section, layer: &mut Node, notes: &mut Notes) {
    if let Some((is_on, origin)) = gates.switch("InstanceIdNodeName", notes) {
        let fact = if is_on {
            Fact::Id
        } else {
            DerivedFact::PrivateDnsName.into()
        };
        layer.put(
            &["kubelet", "node-name"],
            Node::string(format!("{{{fact}}}"), &origin),
        );
    }
    if let Some((is_on, origin)) = gates.switch("FastImagePull", notes) {
        layer.put(
            &["containerd", "soci"],
            Node::new(Value::Bool(is_on), &origin),
        );
    }
}
