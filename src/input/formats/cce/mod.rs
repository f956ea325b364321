//! Crossplane's CCE Node (`cce.flexibleengine.upbound.io/v1beta1`).

mod definition;
mod disks;
mod layout;

use super::field::Field;
use super::{append, convert, copy, expect_root_size, kubernetes};
use crate::document::tree::{Node, Value};
use crate::input::notes::Notes;
use crate::spec::{AnnotationKey, LabelKey, TaintKey};

/// CCE's limit on both scripts together, in base64.
const SCRIPT_CHARACTERS: usize = 10240;

/// How a key such as `kubeReservedMem` ends, the kubelet's name for the resource, and its unit.
const RESOURCES: [(&str, &str, &str); 4] = [
    ("Cpu", "cpu", "m"),
    ("Mem", "memory", "Mi"),
    ("Pid", "pid", ""),
    ("Storage", "ephemeral-storage", "Gi"),
];

pub fn layer(document: Node, notes: &mut Notes) -> Node {
    convert(
        document,
        &definition::DOCUMENT,
        notes,
        |root, layer, notes| {
            kubernetes::identify(root);
            let node = root.at("spec.forProvider");
            definition::check_limits(&node);
            layer.put(&["default-flavor"], node.gives("cce"));
            layer.put(&["kubelet"], Node::table([], node.origin));
            labels(&node.at("labels"), layer);
            kubernetes::taints(&node.at("taints"), layer);
            annotations(&node.at("annotations"), layer);
            max_pods(
                &node.at("maxPods").or(node.at("extendParam.maxPods")),
                layer,
            );
            reservations(&node.at("extendParam"), layer);
            tokens(
                &node.at("extendParam.serverMetadataHttpTokens"),
                layer,
                notes,
            );
            scripts(&node, layer);
            disks::fill(&node, layer, notes);
            expectations(&node, layer);
        },
    )
}

/// CCE sets labels with its own rights, so a Node may have some that a kubelet may not set.
fn labels(map: &Field<'_>, layer: &mut Node) {
    for (key, value) in map.touch().entries() {
        let is_well_formed = key.parse::<TaintKey>().is_ok();
        if !is_well_formed || key.parse::<LabelKey>().is_ok() {
            kubernetes::label(&value, key, value.text().unwrap_or_default(), layer);
        }
    }
}

fn tokens(field: &Field<'_>, layer: &mut Node, notes: &mut Notes) {
    match field.text() {
        Some("optional" | "required") => copy(field, layer, &["metadata", "tokens"]),
        Some(_) => notes.warn(
            field.origin,
            format!("{} is neither optional nor required", field.key),
        ),
        None => {}
    }
}

fn annotations(map: &Field<'_>, layer: &mut Node) {
    for (key, value) in map.touch().entries() {
        if value.parse::<AnnotationKey>(key).is_some() {
            let text = value.gives(value.text().unwrap_or_default());
            layer.put(&["kubelet", "annotations", key], text);
        }
    }
}

/// Every value in `extendParam` is text.
fn number(field: &Field<'_>) -> Option<i64> {
    let Some(text) = field.text() else {
        return field.whole();
    };
    let number = text.parse::<u32>().ok();
    field.refuse_if(
        number.is_none(),
        "this is not a whole number",
        "write only digits",
    );
    number.map(i64::from)
}

fn max_pods(field: &Field<'_>, layer: &mut Node) {
    match number(field) {
        None | Some(0) => {}
        Some(count @ 16..=256) => {
            layer.put(
                &["kubelet", "max-pods"],
                field.gives_value(Value::Integer(count)),
            );
        }
        Some(_) => field.refuse(
            "this is out of range",
            "write a whole number from 16 to 256",
        ),
    }
}

fn reservations(parameters: &Field<'_>, layer: &mut Node) {
    for owner in ["kubeReserved", "systemReserved"] {
        for (ending, resource, unit) in RESOURCES {
            let field = parameters.entry(&format!("{owner}{ending}"));
            if let Some(amount) = number(&field) {
                let amount = field.gives(format!("{amount}{unit}"));
                layer.put(&["kubelet", "config", owner, resource], amount);
            }
        }
    }
}

/// With CCE's own time limits. There, a failed postinstall does not undo the installation.
fn scripts(node: &Field<'_>, layer: &mut Node) {
    let mut encoded = 0;
    for (name, parameter, stage, timeout, on_failure) in [
        (
            "preinstall",
            "alpha.cce/preInstall",
            "pre-bootstrap",
            "15m",
            "fail",
        ),
        (
            "postinstall",
            "alpha.cce/postInstall",
            "post-bootstrap",
            "30m",
            "continue",
        ),
    ] {
        let field = node.at(name).or(node.at("extendParam").entry(parameter));
        let Some(run) = field.script() else {
            continue;
        };
        encoded += run.len().div_ceil(3) * 4;
        field.refuse_if(
            encoded > SCRIPT_CHARACTERS,
            "in base64, the scripts pass CCE's limit of 10240 characters",
            "shorten them, or move the work to [[scripts]] in a native source",
        );
        let entries = [
            ("name", name),
            ("stage", stage),
            ("run", &run),
            ("timeout", timeout),
            ("on-failure", on_failure),
        ];
        let entries = entries.map(|(key, text)| (key, field.gives(text)));
        let mut script = Node::table(entries, field.origin);
        script.put(&["installer-runs"], field.gives_value(Value::Bool(true)));
        layer.push(&["scripts"], script);
    }
}

fn expectations(node: &Field<'_>, layer: &mut Node) {
    append(&node.at("flavorId"), layer, &["expect", "types"]);
    let zone = node.at("availabilityZone");
    if !zone.is("random") {
        append(&zone, layer, &["expect", "zones"]);
    }
    let image = node.at("extendParam").entry("alpha.cce/NodeImageID");
    copy(&image, layer, &["expect", "image"]);
    if let Some(root) = node.at("rootVolume").items().first() {
        expect_root_size(&root.at("size"), layer);
    }
}
