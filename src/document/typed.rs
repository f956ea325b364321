//! From a tree to typed values, finding every problem instead of the first.
//!
//! serde stops at one error, so each is noted, its value rejected, and the reading repeated.
//! No message quotes a value, since any may be a secret.

use std::fmt;

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Expected, IntoDeserializer, Unexpected, Visitor,
};

use super::problem::{KeyProblem, MOST_PROBLEMS, Problem, ValueProblem, nearest};
use super::tree::{Node, Origin, Value};

/// Reads what is sound in `tree`, leaving what is not marked as rejected.
pub fn read<T: DeserializeOwned>(tree: &mut Node, problems: &mut Vec<Problem>) -> Option<T> {
    for _ in 0..MOST_PROBLEMS {
        let problem = match T::deserialize(&*tree) {
            Ok(value) => return Some(value),
            Err(problem) => problem,
        };
        let path: Vec<String> = problem.path_upwards.into_iter().rev().collect();
        let missing = problem
            .missing
            .and_then(|key| tree.nearest(&path).child(key));
        // A table that is wrong as a whole may be so only for lack of a value that was rejected.
        let has_lost_value = match &tree.nearest(&path).value {
            Value::Table(table) => table.values().any(Node::is_rejected),
            _ => false,
        };
        let follows = has_lost_value && problem.missing.is_none() && problem.known.is_empty();
        if !missing.is_some_and(Node::is_rejected) && !follows {
            let (path, invalid) = (path.clone(), problem.invalid);
            problems.push(Problem::locate(tree, KeyProblem { path, invalid }));
        }
        let wrong = path
            .iter()
            .try_fold(&mut *tree, |node, key| node.child_mut(key));
        wrong.filter(|_| !path.is_empty())?.value = Value::Rejected;
    }
    let fix = "mend these, then check again";
    problems.push(Problem::new(
        &tree.origin,
        "there may be more problems",
        fix,
    ));
    None
}

/// The keys of a struct that denies all others, which serde gives only when it meets one.
pub fn fields_of<T: DeserializeOwned>() -> &'static [&'static str] {
    let nowhere = Origin::default();
    let stray = Node::table([("", Node::new(Value::Null, &nowhere))], &nowhere);
    T::deserialize(&stray)
        .err()
        .map_or(&[], |problem| problem.known)
}

#[derive(Debug)]
pub struct ReadError {
    invalid: ValueProblem,
    path_upwards: Vec<String>,
    missing: Option<&'static str>,
    known: &'static [&'static str],
}

impl ReadError {
    fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            invalid: ValueProblem::new(message, fix),
            path_upwards: Vec::new(),
            missing: None,
            known: &[],
        }
    }

    pub fn into_invalid(self) -> ValueProblem {
        self.invalid
    }

    fn under(mut self, key: impl ToString) -> Self {
        self.path_upwards.push(key.to_string());
        self
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.invalid.fmt(f)
    }
}

impl std::error::Error for ReadError {}

/// serde's name for what it expected, in the words of someone writing a file.
fn plain_words(expected: &dyn Expected) -> String {
    match expected.to_string() {
        words if words.starts_with("struct ") || words == "a map" => "a table".to_owned(),
        words if words.starts_with("enum ") || words == "a string" => "a quoted string".to_owned(),
        words => match words.as_str() {
            "a sequence" => "a list".to_owned(),
            "a boolean" => "true or false".to_owned(),
            "u8" => "a whole number from 0 to 255".to_owned(),
            "u16" => "a whole number from 0 to 65535".to_owned(),
            "u32" | "u64" | "usize" => "a whole number from 0 up".to_owned(),
            "i32" | "i64" => "a whole number".to_owned(),
            other if other.starts_with("a nonzero") => "a whole number from 1 up".to_owned(),
            _ => words,
        },
    }
}

pub fn unknown_key(typed: &str, known: &[&str]) -> ValueProblem {
    let ending = typed.to_ascii_lowercase();
    let mut longer = (known.iter()).filter(|key| key.to_ascii_lowercase().ends_with(&ending));
    let only_longer = longer.next().filter(|_| longer.next().is_none());
    let fix = match nearest(typed, known.iter().copied()).or(only_longer.copied()) {
        Some(meant) => format!("write `{meant}`"),
        None => format!("move or remove it; the keys here are {}", known.join(", ")),
    };
    ValueProblem::new("unknown key", fix)
}

impl de::Error for ReadError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        let ValueProblem { message, fix } = ValueProblem::from_display(&message.to_string());
        Self::new(message, fix)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "true or false",
            Unexpected::Signed(_) | Unexpected::Unsigned(_) => "a number",
            Unexpected::Float(_) => "a fraction",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a table",
            Unexpected::Unit => "an empty value",
            _ => "a string",
        };
        let fix = format!("write {}", plain_words(expected));
        Self::new(format!("{found} does not belong here"), fix)
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(
            "this is out of range",
            format!("write {}", plain_words(expected)),
        )
    }

    fn unknown_variant(typed: &str, known: &'static [&'static str]) -> Self {
        let fix = match nearest(typed, known.iter().copied()) {
            Some(meant) => format!("write \"{meant}\""),
            None => format!("write one of {}", known.join(", ")),
        };
        Self::new("unknown value", fix)
    }

    fn unknown_field(typed: &str, known: &'static [&'static str]) -> Self {
        let ValueProblem { message, fix } = unknown_key(typed, known);
        Self {
            known,
            ..Self::new(message, fix)
        }
    }

    fn missing_field(key: &'static str) -> Self {
        let problem = Self::new(format!("`{key}` is missing"), format!("add `{key}`"));
        let missing = Some(key);
        Self { missing, ..problem }
    }
}

impl<'de> de::Deserializer<'de> for &'de Node {
    type Error = ReadError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match &self.value {
            Value::Null | Value::Rejected => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Integer(value) => visitor.visit_i64(*value),
            Value::Float(value) => visitor.visit_f64(*value),
            Value::Text(value) => visitor.visit_borrowed_str(value),
            Value::List(list) => {
                let sound = list.iter().filter(|item| !item.is_rejected());
                visitor.visit_seq(Items(sound.enumerate()))
            }
            Value::Table(table) => visitor.visit_map(Entries {
                rest: table.iter().filter(|(_, value)| !value.is_rejected()),
                current: None,
            }),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.boolean() {
            Some(value) => visitor.visit_bool(value),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        match self.value {
            // serde would fill the fields by position.
            Value::List(_) => Err(de::Error::invalid_type(Unexpected::Seq, &visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        match self.text() {
            Some(word) => visitor.visit_enum(word.into_deserializer()),
            None => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

struct Items<I>(I);

impl<'de, I: Iterator<Item = (usize, &'de Node)>> de::SeqAccess<'de> for Items<I> {
    type Error = ReadError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ReadError> {
        (self.0.next())
            .map(|(index, item)| {
                seed.deserialize(item)
                    .map_err(|problem| problem.under(index))
            })
            .transpose()
    }
}

struct Entries<'de, I> {
    rest: I,
    current: Option<(&'de String, &'de Node)>,
}

impl<'de, I: Iterator<Item = (&'de String, &'de Node)>> de::MapAccess<'de> for Entries<'de, I> {
    type Error = ReadError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ReadError> {
        self.current = self.rest.next();
        (self.current)
            .map(|(key, _)| {
                let read = seed.deserialize(key.as_str().into_deserializer());
                read.map_err(|problem: ReadError| problem.under(key))
            })
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, ReadError> {
        let (key, value) = self
            .current
            .ok_or_else(|| ReadError::new("no value", "add one"))?;
        seed.deserialize(value)
            .map_err(|problem| problem.under(key))
    }
}
