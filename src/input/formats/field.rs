//! A cursor over a document that remembers which of its values were put to use.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::str::FromStr;

use crate::document::problem::{MOST_PROBLEMS, Problem, subkey};
use crate::document::tree::{Node, Origin, Value};
use crate::input::encoding::{as_text, clean, from_base64};
use crate::input::notes::{Notes, Unused};
use crate::spec::ValueProblem;

/// No command is this long without a space or a dot in it.
const LONGEST_BARE_COMMAND: usize = 100;

pub struct Reading<'a> {
    document: &'a Node,
    used: RefCell<BTreeSet<*const Node>>,
    problems: RefCell<Vec<Problem>>,
}

impl<'a> Reading<'a> {
    pub fn of(document: &'a Node) -> Self {
        Self {
            document,
            used: RefCell::default(),
            problems: RefCell::default(),
        }
    }

    pub fn root(&self) -> Field<'_> {
        Field {
            reading: self,
            node: Some(self.document),
            origin: &self.document.origin,
            key: String::new(),
        }
    }

    pub fn finish(self, notes: &mut Notes) {
        self.root().touch().list_unused(&mut notes.unused);
        notes.problems.extend(self.problems.into_inner());
    }
}

/// A place in a document, where there may be no value. Looking at a value does not use it.
#[derive(Clone)]
pub struct Field<'a> {
    reading: &'a Reading<'a>,
    node: Option<&'a Node>,
    /// Of the value, or else of the nearest one above it.
    pub origin: &'a Origin,
    pub key: String,
}

impl<'a> Field<'a> {
    fn step(&self, node: Option<&'a Node>, key: String) -> Self {
        Self {
            reading: self.reading,
            // What lies below a rejected value is not missing: it has been reported.
            node: node.or(self.node.filter(|node| node.is_rejected())),
            origin: node.map_or(self.origin, |node| &node.origin),
            key,
        }
    }

    /// The field under a key that may itself hold dots.
    pub fn entry(&self, name: &str) -> Self {
        let node = self.node.and_then(|node| node.child(name));
        self.step(node, subkey(&self.key, name))
    }

    /// The field at a path such as `spec.eks`.
    pub fn at(&self, path: &str) -> Self {
        (path.split('.')).fold(self.clone(), |field, name| field.entry(name))
    }

    /// This field if it is set, or else the other.
    pub fn or(self, other: Self) -> Self {
        if self.is_missing() && !other.is_missing() {
            other
        } else {
            self
        }
    }

    fn value(&self) -> &'a Value {
        self.node.map_or(&Value::Null, |node| &node.value)
    }

    pub fn items(&self) -> Vec<Self> {
        let Value::List(items) = self.value() else {
            return Vec::new();
        };
        (items.iter().enumerate())
            .map(|(index, item)| self.step(Some(item), format!("{}[{index}]", self.key)))
            .collect()
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let Value::Table(table) = self.value() else {
            return Vec::new();
        };
        (table.keys().map(|name| (name.as_str(), self.entry(name)))).collect()
    }

    /// As Go sees it: empty text, an empty list and zero are all unset.
    pub fn is_set(&self) -> bool {
        match self.value() {
            Value::Null | Value::Rejected | Value::Integer(0) => false,
            Value::Text(text) => !text.is_empty(),
            Value::List(items) => !items.is_empty(),
            _ => true,
        }
    }

    /// Unset, and not because it was rejected.
    pub fn is_missing(&self) -> bool {
        !self.is_set() && !self.node.is_some_and(Node::is_rejected)
    }

    pub fn text(&self) -> Option<&'a str> {
        self.present_text().filter(|text| !text.is_empty())
    }

    /// The text even if it is empty.
    pub fn present_text(&self) -> Option<&'a str> {
        self.node?.text()
    }

    pub fn is(&self, word: &str) -> bool {
        self.text() == Some(word)
    }

    pub fn whole(&self) -> Option<i64> {
        match self.value() {
            Value::Integer(number) => Some(*number),
            _ => None,
        }
    }

    /// Counts this value as used, though not the values inside it.
    pub fn touch(&self) -> &Self {
        let node = self.node.map(std::ptr::from_ref);
        self.reading.used.borrow_mut().extend(node);
        self
    }

    /// Uses the value as it is.
    pub fn take(&self) -> Option<Node> {
        self.touch();
        for item in self.items() {
            item.touch();
        }
        self.node.filter(|_| self.is_set()).cloned()
    }

    /// Uses the value, to make text of the same origin.
    pub fn gives(&self, text: impl Into<String>) -> Node {
        self.gives_value(Value::Text(text.into()))
    }

    pub fn gives_value(&self, value: Value) -> Node {
        Node::new(value, self.touch().origin)
    }

    /// Reads text that came from this field, which takes the blame for any problem in it.
    pub fn parse<T: FromStr<Err = ValueProblem>>(&self, text: &str) -> Option<T> {
        let refuse = |invalid: ValueProblem| self.refuse(invalid.message, invalid.fix);
        text.parse().map_err(refuse).ok()
    }

    /// Uses text that must be a `T`.
    pub fn take_as<T: FromStr<Err = ValueProblem>>(&self) -> Option<Node> {
        self.parse::<T>(self.present_text()?)?;
        self.take()
    }

    /// Uses a script, decoding it only if it is base64 of text: `date` is base64 too.
    pub fn script(&self) -> Option<String> {
        let typed = self.touch().text()?;
        let decoded = from_base64(typed.as_bytes());
        let text = decoded.as_deref().and_then(as_text);
        let is_long = typed.lines().any(|line| line.len() > LONGEST_BARE_COMMAND);
        let is_gzip = typed.starts_with("H4sI");
        self.refuse_if(
            decoded.is_some() && text.is_none() && (is_long || is_gzip),
            "this is base64, but not of UTF-8 text",
            "encode the script itself, saved as UTF-8 and not compressed",
        );
        Some(clean(text.unwrap_or(typed)))
    }

    pub fn refuse(&self, message: impl Into<String>, fix: impl Into<String>) {
        let mut problems = self.reading.problems.borrow_mut();
        if problems.len() < MOST_PROBLEMS {
            let (key, problem) = (self.key.clone(), Problem::new(self.origin, message, fix));
            problems.push(Problem { key, ..problem });
        }
    }

    pub fn refuse_if(&self, wrong: bool, message: &str, fix: &str) {
        if wrong {
            self.refuse(message, fix);
        }
    }

    pub fn unused(&self) -> Unused {
        let (origin, key) = (self.origin.clone(), self.key.clone());
        Unused { origin, key }
    }

    /// Lists the largest values in which nothing was used, and says whether anything was.
    fn list_unused(&self, found: &mut Vec<Unused>) -> bool {
        let Some(node) = self.node else {
            return false;
        };
        let listed = found.len();
        let mut is_used = (self.reading.used.borrow()).contains(&std::ptr::from_ref(node));
        let entries = self.entries().into_iter().map(|(_, field)| field);
        for inner in entries.chain(self.items()) {
            is_used |= inner.list_unused(found);
        }
        if !is_used && !matches!(node.value, Value::Null) {
            found.truncate(listed);
            found.push(self.unused());
        }
        is_used
    }
}
