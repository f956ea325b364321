//! A document as a tree in which every value remembers where it was written.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub source: Rc<str>,
    /// From 1; 0 stands for the source as a whole.
    pub line: usize,
}

impl Origin {
    pub fn whole(source: &str) -> Self {
        let source = source.into();
        Self { source, line: 0 }
    }

    /// Line `line`, from 1, of a text that starts below this origin's own line.
    pub fn below(&self, line: usize) -> Self {
        let (source, line) = (self.source.clone(), self.line + line);
        Self { source, line }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.source),
            line => write!(f, "{}:{line}", self.source),
        }
    }
}

/// It has no `Debug`, since any value may be a secret.
#[derive(Clone)]
pub struct Node {
    pub value: Value,
    pub origin: Origin,
}

pub type Table = BTreeMap<String, Node>;

#[derive(Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    List(Vec<Node>),
    Table(Table),
    /// A value that has been reported as wrong. Readers pass over it to find the next fault.
    Rejected,
}

impl Node {
    pub fn new(value: Value, origin: &Origin) -> Self {
        let origin = origin.clone();
        Self { value, origin }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_rejected(&self) -> bool {
        matches!(self.value, Value::Rejected)
    }

    /// A table's value by key, or a list's by its index among the items not rejected.
    pub fn child(&self, key: &str) -> Option<&Self> {
        match &self.value {
            Value::Table(table) => table.get(key),
            Value::List(list) => {
                (list.iter().filter(|item| !item.is_rejected())).nth(key.parse().ok()?)
            }
            _ => None,
        }
    }

    pub fn child_mut(&mut self, key: &str) -> Option<&mut Self> {
        match &mut self.value {
            Value::Table(table) => table.get_mut(key),
            Value::List(list) => {
                (list.iter_mut().filter(|item| !item.is_rejected())).nth(key.parse().ok()?)
            }
            _ => None,
        }
    }

    /// The value at `path`, or the deepest one on the way to it.
    pub fn nearest(&self, path: &[String]) -> &Self {
        match path
            .split_first()
            .and_then(|(key, rest)| Some((self.child(key)?, rest)))
        {
            Some((child, rest)) => child.nearest(rest),
            None => self,
        }
    }

    /// Whether this value, or any below it, has been rejected.
    pub fn holds_rejected(&self) -> bool {
        match &self.value {
            Value::List(list) => list.iter().any(Self::holds_rejected),
            Value::Table(table) => table.values().any(Self::holds_rejected),
            _ => self.is_rejected(),
        }
    }
}
