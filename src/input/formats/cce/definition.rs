//! Every field of a CCE Node, and CCE's limits on them.

use crate::input::formats::field::Field;
use crate::input::formats::kubernetes::{CROSSPLANE_KEYS, EFFECT, METADATA};
use crate::input::formats::shape::Shape::{self, *};
use crate::input::formats::shape::{COUNT, REQUIRED_TEXT, TEXT_MAP, TEXTS};

pub const DOCUMENT: Shape = Closed(&[
    ("apiVersion kind", Text),
    ("metadata", METADATA),
    ("spec", Required(&SPEC)),
    ("status", Any),
]);

const SPEC: Shape = Closed(&[
    ("forProvider", Required(&FOR_PROVIDER)),
    ("managementPolicies", TEXTS),
    (CROSSPLANE_KEYS, Any),
]);

const FOR_PROVIDER: Shape = Closed(&[
    ("availabilityZone flavorId", REQUIRED_TEXT),
    ("dataVolumes", Required(&List(&DATA_VOLUME))),
    ("rootVolume", Required(&List(&ROOT_VOLUME))),
    ("labels annotations tags extendParam", TEXT_MAP),
    ("taints", List(&TAINT)),
    ("name os region preinstall postinstall", Text),
    ("maxPods billingMode extendParamChargingMode", COUNT),
    ("bandwidthSize eipCount", COUNT),
    ("bandwidthChargeMode iptype sharetype", Text),
    ("clusterId ecsGroupId subnetId orderId productId", Text),
    ("ecsPerformanceType keyPair publicKey", Text),
    ("eipIds", TEXTS),
    (
        "clusterIdRef ecsGroupIdRef keyPairRef subnetIdRef",
        REFERENCE,
    ),
    ("eipIdsRefs", List(&REFERENCE)),
    (
        "clusterIdSelector ecsGroupIdSelector eipIdsSelector",
        REFERENCE,
    ),
    ("keyPairSelector subnetIdSelector", REFERENCE),
]);

const REFERENCE: Shape = Map(&Any);
const SIZE: (&str, Shape) = ("size", Required(&Whole(1, i32::MAX as i64)));

const ROOT_VOLUME: Shape = Closed(&[
    SIZE,
    ("volumetype", REQUIRED_TEXT),
    ("extendParams", TEXT_MAP),
]);

const DATA_VOLUME: Shape = Closed(&[
    SIZE,
    ("volumetype", REQUIRED_TEXT),
    ("extendParams", TEXT_MAP),
    ("kmsKeyId", Text),
    ("kmsKeyIdRef kmsKeyIdSelector", REFERENCE),
]);

const TAINT: Shape = Closed(&[("key value", REQUIRED_TEXT), ("effect", EFFECT)]);

pub fn check_limits(node: &Field<'_>) {
    for (name, most) in [
        ("labels", 20),
        ("taints", 20),
        ("tags", 20),
        ("rootVolume", 1),
    ] {
        let field = node.at(name);
        if field.items().len() + field.entries().len() > most {
            field.refuse(format!("CCE takes at most {most} of these"), "remove some");
        }
    }
    for (key, value) in node.at("tags").entries() {
        let is_reserved = key.starts_with("CCE-") || key.starts_with("__type_baremetal");
        value.refuse_if(is_reserved, "CCE keeps this key for itself", "rename it");
        let length = value.text().unwrap_or_default().chars().count();
        let fix = "use at most 36 characters for the key and 43 for the value";
        value.refuse_if(
            key.chars().count() > 36 || length > 43,
            "this tag is too long",
            fix,
        );
    }
    let name = node.at("name");
    name.refuse_if(
        !name.text().is_none_or(is_name),
        "CCE refuses this name",
        "use up to 56 of a-z, 0-9, - and ., starting with a letter and not ending in -",
    );
    for field in ["availabilityZone", "flavorId", "region"].map(|name| node.at(name)) {
        let is_placeholder = field.text().is_some_and(|text| text.contains("${"));
        let message = "this is a Terraform variable that was never filled in";
        field.refuse_if(is_placeholder, message, "write the value itself");
    }
}

fn is_name(name: &str) -> bool {
    name.len() <= 56
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with('-')
        && (name.bytes()).all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}
