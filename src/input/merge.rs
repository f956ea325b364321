//! Layering: how a later source changes what earlier ones said.

use std::collections::BTreeMap;

use crate::document::tree::{Node, Value};
use crate::spec::file::FilePath;
use crate::spec::volume::SELECTOR_KEYS;
use crate::spec::{SOURCE_KEYS, Secret, Taint};

/// Lays `later` over `base`. Tables merge by key, named entries by name, taints by key and
/// effect; flags, modules, certificates and images accumulate; anything else is replaced.
pub fn merge(base: &mut Node, later: Node) {
    merge_at(base, later, "");
}

fn merge_at(base: &mut Node, later: Node, path: &str) {
    if is_whole_secret(base, &later, path) {
        *base = later;
        return;
    }
    match (&mut base.value, later.value) {
        (Value::Table(table), Value::Table(entries)) => {
            let has_disks = matches!(path, "/volumes/*" | "/volume-groups/*");
            if has_disks && SELECTOR_KEYS.iter().any(|key| entries.contains_key(*key)) {
                table.retain(|key, _| !SELECTOR_KEYS.contains(&key.as_str()));
            }
            // The mode that suited other content must not lay open a secret that takes its place.
            if path == "/files/*" && is_new_reference(table.get("content"), entries.get("content"))
            {
                table.remove("mode");
            }
            for (key, value) in entries {
                match table.get_mut(&key) {
                    Some(earlier) => merge_at(earlier, value, &format!("{path}/{key}")),
                    None => drop(table.insert(key, value)),
                }
            }
        }
        (Value::List(list), Value::List(items)) if accumulates(path) => list.extend(items),
        (Value::List(list), Value::List(items)) if is_keyed(path) => merge_keyed(list, items, path),
        (_, value) => *base = Node { value, ..later },
    }
}

fn is_new_reference(earlier: Option<&Node>, later: Option<&Node>) -> bool {
    let read = |node: &Node| <Secret as serde::Deserialize>::deserialize(node).ok();
    (earlier.zip(later)).is_some_and(|(old, new)| new.text().is_none() && read(old) != read(new))
}

/// Two references to a secret do not merge into one with both a file and a command.
fn is_whole_secret(base: &Node, later: &Node, path: &str) -> bool {
    let is_secret = |node: &Node| <Secret as serde::Deserialize>::deserialize(node).is_ok();
    // Any other table would only be searched for a misspelt key, which is slow.
    let is_reference = SOURCE_KEYS.iter().any(|key| later.child(key).is_some());
    // These have keys of the user's own choosing, which may be spelt like a reference's.
    let is_open = path.starts_with("/kubelet/")
        || path.starts_with("/containerd/")
        || (path.strip_prefix("/environment/")).is_some_and(|rest| !rest.contains('/'));
    is_reference && !is_open && is_secret(later) && is_secret(base)
}

fn accumulates(path: &str) -> bool {
    matches!(
        path,
        "/kubelet/flags" | "/system/modules" | "/system/ca-certificates" | "/images/pull"
    )
}

fn is_keyed(path: &str) -> bool {
    matches!(
        path,
        "/volumes"
            | "/volume-groups"
            | "/scripts"
            | "/lifecycle/hooks"
            | "/kubelet/taints"
            | "/files"
            | "/units"
    )
}

/// What makes an entry of a keyed list the same as another.
pub fn identity(entry: &Node) -> Option<String> {
    if let Some(path) = entry.child("path") {
        return Some(path.text()?.parse::<FilePath>().ok()?.to_string());
    }
    match entry.text() {
        Some(taint) => Some(taint.parse::<Taint>().ok()?.identity()),
        None => Some(
            entry
                .child("name")
                .or(entry.child("mount"))?
                .text()?
                .to_owned(),
        ),
    }
}

/// Each earlier entry is matched once, so that a repeat within one source is still seen.
fn merge_keyed(list: &mut Vec<Node>, items: Vec<Node>, path: &str) {
    let mut unmatched: BTreeMap<String, usize> = (list.iter().enumerate())
        .filter_map(|(index, entry)| Some((identity(entry)?, index)))
        .collect();
    for item in items {
        let index = identity(&item).and_then(|key| unmatched.remove(&key));
        match index.and_then(|index| list.get_mut(index)) {
            Some(earlier) => merge_at(earlier, item, &format!("{path}/*")),
            None => list.push(item),
        }
    }
}
