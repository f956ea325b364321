//! Crossplane's EC2 PlacementGroup (`ec2.aws.upbound.io/v1beta1`).

use super::field::Field;
use super::kubernetes::{self, CROSSPLANE_KEYS, METADATA};
use super::shape::Shape::{self, Any, Closed, List, OneOf, Open, Required, Text, Whole};
use super::shape::{REQUIRED_TEXT, TEXT_MAP};
use super::{convert, copy};
use crate::document::tree::{Node, Value};
use crate::input::notes::Notes;

const STRATEGY_LABEL: &str = "nodeboot/placement-strategy";
const DEFAULT_PARTITIONS: i64 = 2;

const STRATEGY: (&str, Shape) = ("strategy", OneOf(&["", "cluster", "partition", "spread"]));
/// The provider writes back 0 and "" for the strategies that have neither.
const PARTITIONS: (&str, Shape) = ("partitionCount", Whole(i64::MIN, i64::MAX));
const SPREAD_LEVEL: (&str, Shape) = ("spreadLevel", OneOf(&["", "host", "rack"]));
const TAGS: (&str, Shape) = ("tags", TEXT_MAP);

const FOR_PROVIDER: Shape = Closed(&[
    STRATEGY,
    PARTITIONS,
    SPREAD_LEVEL,
    TAGS,
    ("region", REQUIRED_TEXT),
]);
const POLICY: Shape = OneOf(&[
    "*",
    "Observe",
    "Create",
    "Update",
    "Delete",
    "LateInitialize",
]);

const SPEC: Shape = Closed(&[
    ("forProvider", Required(&FOR_PROVIDER)),
    (
        "initProvider",
        Closed(&[STRATEGY, PARTITIONS, SPREAD_LEVEL, TAGS]),
    ),
    ("managementPolicies", List(&POLICY)),
    (CROSSPLANE_KEYS, Any),
]);

const DOCUMENT: Shape = Closed(&[
    ("apiVersion kind", Text),
    ("metadata", METADATA),
    ("spec", Required(&SPEC)),
    (
        "status",
        Open(&[("atProvider", Open(&[STRATEGY, PARTITIONS, ("id", Text)]))]),
    ),
]);

pub fn layer(document: Node, notes: &mut Notes) -> Node {
    convert(document, &DOCUMENT, notes, |root, layer, _| {
        fill(root, layer)
    })
}

fn fill(root: &Field<'_>, layer: &mut Node) {
    kubernetes::identify(root);
    let (spec, observed) = (root.at("spec"), root.at("status.atProvider"));
    let asked = |name| (spec.at("forProvider").at(name)).or(spec.at("initProvider").at(name));
    let external = root
        .at("metadata.annotations")
        .entry("crossplane.io/external-name");
    let name = external.or(observed.at("id")).or(root.at("metadata.name"));
    name.refuse_if(
        name.is_missing(),
        "the group has no name",
        "add metadata.name",
    );
    copy(&name, layer, &["expect", "placement-group"]);
    copy(&spec.at("forProvider.region"), layer, &["expect", "region"]);

    let strategy = asked("strategy");
    strategy.refuse_if(
        strategy.is_missing() && is_managed(&spec.at("managementPolicies")),
        "a group that Crossplane creates or updates needs a strategy",
        "write cluster, partition or spread",
    );
    let strategy = strategy.or(observed.at("strategy"));
    copy(&strategy, layer, &["kubelet", "labels", STRATEGY_LABEL]);
    for (name, needed) in [("partitionCount", "partition"), ("spreadLevel", "spread")] {
        let clashes = asked(name).is_set() && strategy.is_set() && !strategy.is(needed);
        let message = format!("only the {needed} strategy has this");
        asked(name).refuse_if(clashes, &message, "remove it, or change the strategy");
    }
    if strategy.is("partition") {
        let count = asked("partitionCount").or(observed.at("partitionCount"));
        match count.whole().unwrap_or(DEFAULT_PARTITIONS) {
            partitions @ 1..=7 => {
                let partitions = count.gives_value(Value::Integer(partitions));
                layer.put(&["expect", "partitions"], partitions);
            }
            _ => count.refuse("this is out of range", "write a whole number from 1 to 7"),
        }
    }
}

fn is_managed(policies: &Field<'_>) -> bool {
    let changes = |policy: &Field<'_>| matches!(policy.text(), Some("*" | "Create" | "Update"));
    policies.is_missing() || policies.items().iter().any(changes)
}
