//! Taking known secrets out of text.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::Value;

use crate::plan::file::HIDDEN;
use crate::plan::masking::log::secret_in;

/// Anything shorter would be found in ordinary words.
const SHORTEST_SECRET: usize = 4;
/// The same for text that only may be secret, such as a variable's value.
const SHORTEST_TEXT: usize = 8;
/// The same for one word of a longer text, which may be logged by itself.
const SHORTEST_WORD: usize = 16;

/// Longest first, so that a secret is hidden whole before any part of it is.
#[derive(Default)]
pub struct Redactor(BTreeSet<(Reverse<usize>, String)>);

impl Redactor {
    pub fn learn_secret(&mut self, secret: &str) {
        self.learn(secret, SHORTEST_SECRET);
        // It may be logged without a name or a scheme that comes before it.
        self.learn(
            secret.rsplit([' ', '=']).next().unwrap_or_default(),
            SHORTEST_TEXT,
        );
        self.learn_text(secret);
    }

    /// Text that may hold secrets, such as a script.
    pub fn learn_text(&mut self, text: &str) {
        for line in text.lines() {
            self.learn(line, SHORTEST_TEXT);
            self.learn(secret_in(line).unwrap_or_default(), SHORTEST_SECRET);
        }
        let is_break = |c: char| !c.is_alphanumeric() && !"_-+".contains(c);
        text.split(is_break)
            .for_each(|word| self.learn(word, SHORTEST_WORD));
        for url in text
            .split_whitespace()
            .filter_map(|word| url::Url::parse(word).ok())
        {
            self.learn(url.password().unwrap_or_default(), SHORTEST_SECRET);
        }
    }

    /// The values that `masked` has in place of those in `document`.
    pub fn learn_masked(&mut self, document: &Value, masked: &Value) {
        let part = |it: Option<&Value>| it.unwrap_or(masked).clone();
        match document {
            _ if document == masked => {}
            Value::String(text) => self.learn_secret(text),
            Value::Array(items) => (items.iter().enumerate())
                .for_each(|(index, item)| self.learn_masked(item, &part(masked.get(index)))),
            Value::Object(table) => {
                (table.iter()).for_each(|(key, it)| self.learn_masked(it, &part(masked.get(key))));
            }
            _ => {}
        }
    }

    /// Both as it is, and as JSON and Go's logs quote it.
    fn learn(&mut self, text: &str, shortest: usize) {
        let text = text.trim();
        if text.len() >= shortest {
            let quoted = Value::from(text).to_string();
            let escaped = quoted.get(1..quoted.len() - 1).unwrap_or_default();
            (self.0).extend([text, escaped].map(|form| (Reverse(form.len()), form.to_owned())));
        }
    }

    pub fn hide_known(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (_, secret) in &self.0 {
            if text.contains(secret) {
                text = text.replace(secret, HIDDEN);
            }
        }
        text
    }
}
