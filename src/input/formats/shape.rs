//! A format's definition as data: its keys, their types, and the values that each may have.

use serde::Deserialize;

use crate::document::problem::nearest;
use crate::document::problem::{MOST_PROBLEMS, Problem, subkey};
use crate::document::tree::{Node, Table, Value};
use crate::document::typed::{ReadError, unknown_key};
use crate::input::notes::Notes;
use crate::spec::ValueProblem;

/// Keys of one shape share an entry, with spaces between their names.
pub type Keys = &'static [(&'static str, Shape)];

pub enum Shape {
    /// Not looked into.
    Any,
    Text,
    Flag,
    /// From the first to the second.
    Whole(i64, i64),
    WholeOrText,
    OneOf(&'static [&'static str]),
    /// One of these words in any letter case. It is respelt as here.
    AnyCase(&'static [&'static str]),
    List(&'static Shape),
    /// Any keys, each with a value of this shape.
    Map(&'static Shape),
    /// These keys and no others.
    Closed(Keys),
    /// These keys in any letter case, as Go's JSON decoder takes them, and no others.
    Caseless(Keys),
    /// These keys, among others that are not looked into.
    Open(Keys),
    /// The same, in any letter case.
    Loose(Keys),
    Required(&'static Shape),
}

pub const COUNT: Shape = Shape::Whole(0, i32::MAX as i64);
pub const INTEGER: Shape = Shape::Whole(i64::MIN, i64::MAX);
pub const TEXTS: Shape = Shape::List(&Shape::Text);
pub const TEXT_MAP: Shape = Shape::Map(&Shape::Text);
pub const REQUIRED_TEXT: Shape = Shape::Required(&Shape::Text);

impl Shape {
    /// Reports and rejects all that does not fit. An empty value fits wherever none is required.
    pub fn check(&self, node: &mut Node, key: &str, notes: &mut Notes) {
        if let Err(invalid) = self.fit(node, key, notes) {
            reject(node, key.to_owned(), invalid, notes);
        }
    }

    fn fit(&self, node: &mut Node, key: &str, notes: &mut Notes) -> Result<(), ValueProblem> {
        match (self, &mut node.value) {
            (Self::Any, _) | (_, Value::Null | Value::Rejected) => {}
            (Self::Required(shape), _) => shape.fit(node, key, notes)?,
            (Self::WholeOrText, Value::Text(_) | Value::Integer(_)) => {}
            (Self::Flag, _) => match notes.boolean(node) {
                Some(value) => node.value = Value::Bool(value),
                None => self.read(node).map_err(ReadError::into_invalid)?,
            },
            // Crossplane declares every number a float.
            (Self::Whole(..), Value::Float(number)) if number.fract() == 0.0 => {
                node.value = Value::Integer(*number as i64);
                self.fit(node, key, notes)?;
            }
            (Self::Whole(least, most), Value::Integer(number)) => within(*number, *least, *most)?,
            (Self::OneOf(words), Value::Text(typed)) => respell(typed, words, str::eq)?,
            (Self::AnyCase(words), Value::Text(typed)) => {
                respell(typed, words, str::eq_ignore_ascii_case)?;
            }
            (Self::List(shape), Value::List(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    shape.check(item, &format!("{key}[{index}]"), notes);
                }
            }
            (Self::Map(shape), Value::Table(table)) => {
                for (name, value) in table {
                    shape.check(value, &subkey(key, name), notes);
                }
            }
            (
                Self::Closed(keys) | Self::Caseless(keys) | Self::Open(keys) | Self::Loose(keys),
                Value::Table(table),
            ) => {
                self.check_keys(keys, table, key, notes);
                for name in missing(keys, table) {
                    let message = format!("`{name}` is missing");
                    let problem = Problem::new(&node.origin, message, format!("add `{name}`"));
                    let key = key.to_owned();
                    note(Problem { key, ..problem }, notes);
                }
            }
            _ => self.read(node).map_err(ReadError::into_invalid)?,
        }
        Ok(())
    }

    /// Leaves the wording of a wrong type to serde, so that it is the native format's.
    fn read(&self, node: &Node) -> Result<(), ReadError> {
        match self {
            Self::Flag => bool::deserialize(node).map(drop),
            Self::Whole(..) | Self::WholeOrText => i64::deserialize(node).map(drop),
            Self::List(_) => Vec::<String>::deserialize(node).map(drop),
            Self::Map(_) | Self::Closed(_) | Self::Caseless(_) | Self::Open(_) | Self::Loose(_) => {
                serde_json::Map::deserialize(node).map(drop)
            }
            _ => String::deserialize(node).map(drop),
        }
    }

    fn check_keys(&self, keys: Keys, table: &mut Table, key: &str, notes: &mut Notes) {
        if let Self::Caseless(_) | Self::Loose(_) = self {
            respell_keys(keys, table);
        }
        for (name, value) in table {
            match named(keys).find(|(known, _)| known == name) {
                Some((_, shape)) => shape.check(value, &subkey(key, name), notes),
                None if matches!(self, Self::Open(_) | Self::Loose(_)) => {}
                None if notes.problems.len() >= MOST_PROBLEMS => value.value = Value::Rejected,
                None => {
                    let known: Vec<&str> = named(keys).map(|(name, _)| name).collect();
                    let invalid = unknown_key(name, &known);
                    reject(value, subkey(key, name), invalid, notes);
                }
            }
        }
    }
}

fn named(keys: Keys) -> impl Iterator<Item = (&'static str, &'static Shape)> {
    (keys.iter()).flat_map(|(names, shape)| names.split_whitespace().map(move |name| (name, shape)))
}

fn missing(keys: Keys, table: &Table) -> Vec<&'static str> {
    let is_absent = |name| (table.get(name)).is_none_or(|node| matches!(node.value, Value::Null));
    (named(keys))
        .filter(|(name, shape)| matches!(shape, Shape::Required(_)) && is_absent(*name))
        .map(|(name, _)| name)
        .collect()
}

fn respell_keys(keys: Keys, table: &mut Table) {
    for (name, _) in named(keys) {
        let typed = table.keys().find(|typed| typed.eq_ignore_ascii_case(name));
        if let Some(typed) = typed.filter(|_| !table.contains_key(name)).cloned() {
            let value = table.remove(&typed);
            table.extend(value.map(|value| (name.to_owned(), value)));
        }
    }
}

fn reject(node: &mut Node, key: String, invalid: ValueProblem, notes: &mut Notes) {
    node.value = Value::Rejected;
    let origin = node.origin.clone();
    note(
        Problem {
            origin,
            key,
            invalid,
        },
        notes,
    );
}

fn note(problem: Problem, notes: &mut Notes) {
    if notes.problems.len() < MOST_PROBLEMS {
        notes.problems.push(problem);
    }
}

fn within(number: i64, least: i64, most: i64) -> Result<(), ValueProblem> {
    if (least..=most).contains(&number) {
        return Ok(());
    }
    let end = if most >= i32::MAX.into() {
        "up".to_owned()
    } else {
        format!("to {most}")
    };
    let fix = format!("write a whole number from {least} {end}");
    Err(ValueProblem::new("this is out of range", fix))
}

/// Go cannot tell an empty word from an absent one, so it passes only where `words` has it.
fn respell(
    typed: &mut String,
    words: &[&str],
    same: fn(&str, &str) -> bool,
) -> Result<(), ValueProblem> {
    if let Some(word) = words.iter().find(|word| same(word, typed)) {
        (*word).clone_into(typed);
        return Ok(());
    }
    let words: Vec<&str> = words.iter().copied().filter(|w| !w.is_empty()).collect();
    let fix = match nearest(typed, words.iter().copied()) {
        Some(meant) => format!("write \"{meant}\""),
        None => format!("write one of {}", words.join(", ")),
    };
    Err(ValueProblem::new("unknown value", fix))
}
