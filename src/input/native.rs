//! The native format: TOML, or the same shape in YAML or JSON.

use super::notes::Notes;
use crate::document::tree::{Node, Origin, Value};
use crate::document::{toml, typed};
use crate::spec::Spec;

pub const VERSION: i64 = 1;

/// One layer, or `None` if the text is not TOML or is of a version that we do not know.
pub fn parse(text: &str, origin: &Origin, notes: &mut Notes) -> Option<Node> {
    let document = toml::parse(text, origin, &mut notes.budget, &mut notes.problems)?;
    layer(document, notes)
}

/// Whether a YAML or JSON document is in the native shape.
pub fn claims(document: &Node) -> bool {
    let is_section = |key: &String| typed::fields_of::<Spec>().contains(&key.as_str());
    matches!(&document.value, Value::Table(table) if table.keys().any(is_section))
}

pub fn layer(layer: Node, notes: &mut Notes) -> Option<Node> {
    if let Some(settings) = layer
        .child("settings")
        .filter(|it| matches!(it.value, Value::Table(_)))
    {
        let message = "these are Bottlerocket's settings, which nodeboot does not read";
        let fix = "give a NodeConfig, or nodeboot's own keys such as [cluster] and [kubelet]";
        notes.refuse(&settings.origin, message, fix);
        return None;
    }
    if let Some(version) = layer.child("version")
        && !matches!(version.value, Value::Integer(VERSION))
    {
        let fix = "write version = 1, or use a newer nodeboot";
        notes.refuse(&version.origin, "unknown version", fix);
        return None;
    }
    Some(layer)
}
