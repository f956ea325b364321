//! Other tools' documents, each turned into a layer in the native shape.
//!
//! A format declares the [`Shape`] of its whole definition, and then takes the fields that matter
//! to a node. Whatever it leaves is reported as having no effect, so none is dropped in silence.

pub mod cce;
mod field;
pub mod instance_group;
mod kubernetes;
pub mod machine_pool;
pub mod placement_group;
pub mod rke;
mod shape;

use super::notes::Notes;
use crate::document::tree::Node;
use field::{Field, Reading};
use shape::Shape;

/// Checks `document` against `shape`, then has `fill` make a layer from what is sound in it.
fn convert(
    mut document: Node,
    shape: &Shape,
    notes: &mut Notes,
    fill: impl FnOnce(&Field<'_>, &mut Node, &mut Notes),
) -> Node {
    shape.check(&mut document, "", notes);
    let mut layer = Node::table([], &document.origin);
    let reading = Reading::of(&document);
    fill(&reading.root(), &mut layer, notes);
    reading.finish(notes);
    layer
}

/// Puts a field's value, if it has one, at `path` in the layer.
fn copy(field: &Field<'_>, layer: &mut Node, path: &[&str]) {
    if let Some(node) = field.take() {
        layer.put(path, node);
    }
}

/// Adds a field's value, if it has one, to the list at `path` in the layer.
fn append(field: &Field<'_>, layer: &mut Node, path: &[&str]) {
    if let Some(node) = field.take() {
        layer.push(path, node);
    }
}

/// Notes the size in GiB that the root disk should have.
fn expect_root_size(size: &Field<'_>, layer: &mut Node) {
    if let Some(gib) = size.whole().filter(|gib| *gib > 0) {
        layer.put(&["expect", "root-size"], size.gives(format!("{gib}GiB")));
    }
}
