//! A tree in the native shape, written as TOML.

use super::tree::{Node, Table, Value};

/// Keys that come first in their table, in this order. The rest follow by name.
const LEADING: &str = "version default-flavor name stage on device group flavor endpoint mount \
    metadata cluster kubelet volume-groups volumes scripts lifecycle";

/// A script's body is long, and would push the keys after it out of sight.
const LAST: &str = "run";

/// Only what was set, and the format's version. TOML has no null, so those are left out.
pub fn to_toml(tree: &Node) -> Result<String, toml::ser::Error> {
    let mut tree = tree.clone();
    let version = Node::new(Value::Integer(super::native::VERSION), &tree.origin);
    tree.put(&["version"], version);
    toml::to_string_pretty(&value(&tree))
}

fn value(node: &Node) -> Option<toml::Value> {
    Some(match &node.value {
        Value::Null | Value::Rejected => return None,
        Value::Bool(value) => (*value).into(),
        Value::Integer(value) => (*value).into(),
        Value::Float(value) => (*value).into(),
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => toml::Value::Array(items.iter().filter_map(value).collect()),
        Value::Table(entries) => table(entries).into(),
    })
}

fn table(entries: &Table) -> toml::Table {
    let is_middle = |key: &&str| *key != LAST && !LEADING.split(' ').any(|first| first == *key);
    let middle = entries.keys().map(String::as_str).filter(is_middle);
    (LEADING.split(' ').chain(middle).chain([LAST]))
        .filter_map(|key| Some((key.to_owned(), value(entries.get(key)?)?)))
        .collect()
}
