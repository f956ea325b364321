//! One table of a NodeConfig, emptied as it is read.

use crate::document::problem::nearest;
use crate::document::problem::{MOST_PROBLEMS, subkey};
use crate::document::tree::{Node, Origin, Table, Value};
use crate::input::notes::Notes;

pub struct Section {
    path: String,
    table: Table,
    asked_for: Vec<&'static str>,
}

impl Section {
    pub fn root(document: Node) -> Self {
        let table = match document.value {
            Value::Table(table) => table,
            _ => Table::new(),
        };
        let (path, asked_for) = (String::new(), Vec::new());
        Self {
            path,
            table,
            asked_for,
        }
    }

    pub fn section(&mut self, key: &'static str, notes: &mut Notes) -> Self {
        let path = subkey(&self.path, key);
        let table = self.take(key).map(|node| table_of(node, &path, notes));
        let (table, asked_for) = (table.unwrap_or_default(), Vec::new());
        Self {
            path,
            table,
            asked_for,
        }
    }

    /// As Go sees it: null, empty text and an empty list all leave an earlier value standing.
    pub fn take(&mut self, key: &'static str) -> Option<Node> {
        self.asked_for.push(key);
        self.table.remove(key).filter(|node| match &node.value {
            Value::Null => false,
            Value::Text(text) => !text.is_empty(),
            Value::List(items) => !items.is_empty(),
            _ => true,
        })
    }

    /// Moves a value to `path` in the layer, where the native format checks it.
    pub fn copy(&mut self, key: &'static str, layer: &mut Node, path: &[&str]) {
        if let Some(node) = self.take(key) {
            layer.put(path, node);
        }
    }

    pub fn switch(&mut self, key: &'static str, notes: &mut Notes) -> Option<(bool, Origin)> {
        let node = self.take(key)?;
        let Some(is_on) = notes.boolean(&node) else {
            notes.refuse(
                &node.origin,
                format!("{key} is a switch"),
                "write true or false",
            );
            return None;
        };
        Some((is_on, node.origin))
    }

    /// The items of a list of texts.
    pub fn texts(&mut self, key: &'static str, notes: &mut Notes) -> Vec<(String, Origin)> {
        let Some(node) = self.take(key) else {
            return Vec::new();
        };
        let text = |item: Node| match item.value {
            Value::Text(text) => Some((text, item.origin)),
            Value::Null => Some((String::new(), item.origin)),
            _ => None,
        };
        let texts = match node.value {
            Value::List(items) => items.into_iter().map(text).collect(),
            _ => None,
        };
        texts.unwrap_or_else(|| {
            let message = format!("{} is not a list of texts", subkey(&self.path, key));
            notes.refuse(
                &node.origin,
                message,
                "put each on a line of its own, after `- `",
            );
            Vec::new()
        })
    }

    /// Entries whose keys the user chooses.
    pub fn take_all(&mut self) -> Table {
        std::mem::take(&mut self.table)
    }

    pub fn finish(self, notes: &mut Notes) {
        for (key, node) in self.table.iter().take(MOST_PROBLEMS) {
            let meant = nearest(key, self.asked_for.iter().copied());
            let hint = meant.map(|meant| format!("; did you mean {meant}?"));
            let (key, hint) = (subkey(&self.path, key), hint.unwrap_or_default());
            notes.warn(
                &node.origin,
                format!("{key} is unknown, and is ignored{hint}"),
            );
        }
    }
}

pub fn table_of(node: Node, path: &str, notes: &mut Notes) -> Table {
    match node.value {
        Value::Table(table) => return table,
        Value::Null => {}
        _ => notes.refuse(
            &node.origin,
            format!("{path} is not a table"),
            "indent its keys below it",
        ),
    }
    Table::new()
}
