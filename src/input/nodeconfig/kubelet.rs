//! `spec.kubelet`.

use super::section::Section;
use crate::document::problem::Problem;
use crate::document::tree::{Budget, Node, Origin, Value};
use crate::input::flags::is_value_of;
use crate::input::notes::Notes;
use crate::spec::kubelet::{Expression, Flag, REMOVED_FLAGS};

pub fn read(kubelet: &mut Section, layer: &mut Node, notes: &mut Notes) {
    let mut own_limit = None;
    if let Some(mut config) = kubelet.take("config") {
        // Karpenter writes this when it has no taints.
        if let Value::Table(table) = &mut config.value {
            table.retain(|key, node| {
                key != "registerWithTaints" || !matches!(node.value, Value::Null)
            });
        }
        own_limit = config.child("maxPods").map(|limit| limit.origin.clone());
        layer.put(&["kubelet", "config"], config);
    }
    for (text, origin) in flags(kubelet.texts("flags", notes), notes) {
        let name = text.trim_start_matches('-').split('=').next();
        if let Some(name) = name.filter(|name| REMOVED_FLAGS.contains(name)) {
            notes.warn(
                &origin,
                format!("--{name} is left out: the kubelet no longer has it"),
            );
            continue;
        }
        if text
            .parse()
            .is_ok_and(|flag: Flag| flag.value_of("max-pods").is_some())
        {
            own_limit = Some(origin.clone());
        }
        layer.push(&["kubelet", "flags"], Node::string(text, &origin));
    }
    // Karpenter predicts a node's allocatable memory by this rule of nodeadm's.
    if let Some(origin) = own_limit {
        layer.put(
            &["eks", "reserve-for"],
            Node::string("instance-type", &origin),
        );
    }
    if let Some(mut expression) = kubelet.take("maxPodsExpression") {
        if let Value::Integer(number) = expression.value {
            expression.value = Value::Text(number.to_string());
        }
        if let Some(Err(problem)) = expression.text().map(str::parse::<Expression>) {
            let message = format!("maxPodsExpression is ignored: {}", problem.message);
            notes.warn(&expression.origin, message);
            expression.value = Value::Null;
        }
        layer.put(&["kubelet", "pod-network", "expression"], expression);
    }
}

/// nodeadm joins the items with spaces, and systemd splits them again, minding quotes. So an
/// item may hold several flags, and a flag's value may be the next item.
fn flags(items: Vec<(String, Origin)>, notes: &mut Notes) -> Vec<(String, Origin)> {
    let mut flags: Vec<(String, Origin)> = Vec::new();
    for (item, origin) in items {
        if !notes
            .budget
            .spend(item.split_whitespace().count() * Budget::SCALAR)
        {
            notes.problems.push(Problem::too_many_values(&origin));
            return Vec::new();
        }
        let words = shlex::split(&item).unwrap_or_else(|| {
            notes.warn(&origin, "a quote in this flag is never closed");
            let bare = item.replace(['"', '\''], "");
            bare.split_whitespace().map(str::to_owned).collect()
        });
        for word in words {
            match flags.last_mut() {
                Some((last, _)) if is_value_of(last, &word) => {
                    last.extend(["=", &word]);
                }
                _ => flags.push((word, origin.clone())),
            }
        }
    }
    flags
}
