//! Labels and taints written as raw flags or kubelet configuration join the declared ones.
//!
//! Left where they were, a second taint list would replace the first, and no label in a flag
//! would be checked.

use std::collections::{BTreeMap, BTreeSet};

use super::merge::{identity, merge};
use super::notes::Notes;
use crate::document::problem::Problem;
use crate::document::tree::{Budget, Node, Value};
use crate::spec::Taint;
use crate::spec::kubelet::Flag;

/// Of one label or taint in a flag's list, once it is a value of its own.
const ITEM_WEIGHT: usize = 4 * Budget::SCALAR;

/// Moves one layer's raw labels and taints to `kubelet.labels` and `kubelet.taints`.
pub fn normalize_kubelet_flags(layer: &mut Node, notes: &mut Notes) {
    let Some(kubelet) = layer.child_mut("kubelet") else {
        return;
    };
    let mut found = configured_taints(kubelet);
    if let Some(Value::List(flags)) = kubelet.child_mut("flags").map(|flags| &mut flags.value) {
        let texts = flags.iter().filter_map(Node::text);
        let items: usize = texts.map(|text| text.matches(',').count()).sum();
        if !notes.budget.spend(items * ITEM_WEIGHT) && items > 0 {
            flags.clear();
            notes.problems.push(Problem::too_many_values(&layer.origin));
            return;
        }
        flags.retain(|flag| from_flag(flag).map(|entry| found.push(entry)).is_none());
    }
    // Gathered first, since each merge of taints reads all those before it.
    let mut addition = Node::table([], &layer.origin);
    let mut taints = Vec::new();
    for (key, node) in found {
        match node.value {
            Value::List(list) => {
                notes.mistakes.extend(rival_taint(&list));
                taints.extend(list);
            }
            _ => {
                let origin = node.origin.clone();
                let kubelet = Node::table([(key, node)], &origin);
                merge(&mut addition, Node::table([("kubelet", kubelet)], &origin));
            }
        }
    }
    let mut seen = BTreeSet::new();
    taints.reverse();
    taints.retain(|taint| identity(taint).is_none_or(|identity| seen.insert(identity)));
    for taint in taints.into_iter().rev() {
        addition.push(&["kubelet", "taints"], taint);
    }
    merge(layer, addition);
}

/// Only the last of them is kept, and whoever wrote one list meant them all.
fn rival_taint(list: &[Node]) -> Option<Problem> {
    let mut seen = BTreeMap::new();
    list.iter().find_map(|node| {
        let taint: Taint = node.text()?.parse().ok()?;
        let earlier = seen
            .insert(taint.identity(), taint.clone())
            .filter(|it| *it != taint)?;
        let message = format!(
            "a Node cannot have both the taints {earlier} and {taint}, so the first is lost"
        );
        Some(Problem::new(
            &node.origin,
            message,
            "keep one, or give each a key of its own",
        ))
    })
}

fn from_flag(node: &Node) -> Option<(&'static str, Node)> {
    let flag: Flag = node.text()?.parse().ok()?;
    let text = |text: &str| Node::new(Value::Text(text.trim().to_owned()), &node.origin);
    let (key, value) = if let Some(labels) = flag.value_of("node-labels") {
        let pairs = items(labels).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let pairs = pairs.map(|(key, value)| (key.trim(), text(unquoted(value))));
        ("labels", Node::table(pairs, &node.origin).value)
    } else {
        let taints = items(flag.value_of("register-with-taints")?);
        ("taints", Value::List(taints.map(text).collect()))
    };
    Some((key, Node::new(value, &node.origin)))
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    unquoted(list)
        .split(',')
        .filter(|item| !item.trim().is_empty())
}

/// Flags copied from a shell line often keep their quotes. No label or taint can hold one.
fn unquoted(text: &str) -> &str {
    text.trim_matches(['"', '\''])
}

fn configured_taints(kubelet: &mut Node) -> Vec<(&'static str, Node)> {
    let Some(Value::Table(config)) = kubelet.child_mut("config").map(|node| &mut node.value) else {
        return Vec::new();
    };
    let Some(mut taints) = config.remove("registerWithTaints") else {
        return Vec::new();
    };
    if let Value::List(list) = &mut taints.value {
        for taint in list {
            let part = |key| taint.child(key).and_then(Node::text).unwrap_or_default();
            let text = format!("{}={}:{}", part("key"), part("value"), part("effect"));
            taint.value = Value::Text(text);
        }
    }
    vec![("taints", taints)]
}
