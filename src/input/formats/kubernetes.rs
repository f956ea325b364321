//! What the formats that are Kubernetes objects have in common.

use super::field::Field;
use super::shape::Shape::{self, Any, Closed, OneOf, Required, Text};
use super::shape::{INTEGER, TEXT_MAP};
use crate::document::tree::Node;
use crate::spec::{LabelKey, LabelValue, Taint};

pub const METADATA: Shape = Closed(&[
    ("name generateName namespace uid selfLink", Text),
    ("labels annotations", TEXT_MAP),
    ("generation deletionGracePeriodSeconds", INTEGER),
    ("resourceVersion creationTimestamp deletionTimestamp", Any),
    ("ownerReferences finalizers managedFields", Any),
]);

pub const EFFECT: Shape = Required(&OneOf(&["NoSchedule", "PreferNoSchedule", "NoExecute"]));

/// The keys beside `forProvider` in every Crossplane resource's `spec`.
pub const CROSSPLANE_KEYS: &str = "deletionPolicy managementPolicy providerConfigRef providerRef \
    publishConnectionDetailsTo writeConnectionSecretToRef";

/// Uses the fields that said which format this is.
pub fn identify(root: &Field<'_>) {
    root.at("apiVersion").touch();
    root.at("kind").touch();
}

/// Adds a label that came from `field`. Only native labels may name facts.
pub fn label(field: &Field<'_>, key: &str, value: &str, layer: &mut Node) {
    let parsed = (
        field.parse::<LabelKey>(key),
        field.parse::<LabelValue>(value),
    );
    if let (Some(_), Some(_)) = parsed {
        layer.put(&["kubelet", "labels", key], field.gives(value));
    }
}

pub fn labels(map: &Field<'_>, layer: &mut Node) {
    for (key, value) in map.touch().entries() {
        label(&value, key, value.text().unwrap_or_default(), layer);
    }
}

pub fn taints(list: &Field<'_>, layer: &mut Node) {
    for item in list.touch().items() {
        let [key, value, effect] = ["key", "value", "effect"].map(|name| item.at(name));
        let Some((name, effect)) = key.touch().present_text().zip(effect.touch().text()) else {
            continue;
        };
        let typed = value.touch().text().unwrap_or_default();
        if let (Some(key), Some(value), Some(effect)) =
            (key.parse(name), value.parse(typed), item.parse(effect))
        {
            let taint = Taint { key, value, effect };
            layer.push(&["kubelet", "taints"], item.gives(taint.to_string()));
        }
    }
}
