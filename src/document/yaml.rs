//! YAML and JSON, read as Kubernetes' tools read them.

use std::cell::Cell;
use std::collections::BTreeMap;

use saphyr_parser::{Event, Parser, ScalarStyle, Tag};

use super::problem::{MOST_PROBLEMS, Problem};
use super::tree::{Budget, Node, Origin, Table, Value};

const DEEPEST: usize = 64;

/// The parser holds all of a `[...]` or `{...}` in memory before it gives the first event.
const MOST_PUNCTUATION_AHEAD: usize = 100_000;

const MERGE_KEY: &str = "<<";

pub struct Document {
    /// It holds the last value of each key.
    pub node: Node,
    pub repeats: Vec<Repeat>,
}

/// A key that its table already had.
pub struct Repeat {
    pub key: String,
    pub origin: Origin,
    /// Go's readers keep only the last value too. They combine two of `<<`, and in JSON may
    /// combine two tables.
    pub is_replaced: bool,
}

/// Every document in the text that is not empty. The last of a repeated key counts.
pub fn documents(text: &str, origin: &Origin) -> Result<Vec<Node>, Problem> {
    let documents = documents_within(text, origin, &mut Budget::default())?;
    Ok(documents.into_iter().map(|it| it.node).collect())
}

pub fn documents_within(
    text: &str,
    origin: &Origin,
    budget: &mut Budget,
) -> Result<Vec<Document>, Problem> {
    // Files that were joined with `cat` have a byte-order mark each.
    let text = (text.trim_start_matches('\u{feff}')).replace("\n\u{feff}", "\n");
    let json = join_surrogates(&text);
    let (is_json, text) = (json.is_some(), json.unwrap_or(text));
    let ahead = Cell::new(0);
    let characters = text.chars().take_while(|c| {
        ahead.set(ahead.get() + usize::from(",:?[{*&!#\"'".contains(*c)));
        ahead.get() <= MOST_PUNCTUATION_AHEAD
    });
    let mut builder = Builder {
        documents: Vec::new(),
        repeats: Vec::new(),
        is_json,
        open: Vec::new(),
        anchors: BTreeMap::new(),
        budget,
    };
    for event in Parser::new_from_iter(characters) {
        if ahead.replace(0) > MOST_PUNCTUATION_AHEAD {
            return Err(Problem::too_many_values(origin));
        }
        let (event, span) = event.map_err(|error| {
            let fix = likely_fix(&text);
            Problem::new(&origin.below(error.marker().line()), error.info(), fix)
        })?;
        builder.take(event, origin.below(span.start.line()))?;
    }
    Ok(builder.documents)
}

/// JSON may write an emoji as two `\u` escapes, which YAML has no place for.
fn join_surrogates(text: &str) -> Option<String> {
    serde_json::from_str::<serde::de::IgnoredAny>(text).ok()?;
    let (mut joined, mut rest) = (String::new(), text);
    while let Some(at) = rest.find('\\') {
        let (before, escape) = rest.split_at(at);
        let pair = escape.get(..12).filter(|pair| pair.starts_with("\\u"));
        let read = pair.and_then(|pair| serde_json::from_str::<char>(&format!("\"{pair}\"")).ok());
        joined += before;
        let length = match read {
            Some(character) => {
                joined.push(character);
                12
            }
            None => {
                joined += escape.get(..2)?;
                2
            }
        };
        rest = escape.get(length..)?;
    }
    Some(joined + rest)
}

/// What pasting does to YAML cannot be seen, and may be some lines from where it is noticed.
fn likely_fix(text: &str) -> &'static str {
    if text.contains(":\u{a0}") || text.contains("\n\u{a0}") {
        "replace the no-break spaces in this text with plain ones"
    } else if text.contains("\n\t") && !text.trim_start().starts_with(['{', '[']) {
        "indent with spaces, not tabs, and check the quotes and brackets"
    } else {
        "mend the YAML here; check the indentation, quotes and brackets"
    }
}

fn too_deep(origin: &Origin) -> Problem {
    let message = format!("the YAML is nested more than {DEEPEST} deep");
    Problem::new(origin, message, "flatten it")
}

/// A finished value, with what a copy of it would cost.
#[derive(Clone)]
struct Built {
    node: Node,
    weight: usize,
    height: usize,
}

/// A list or table whose end has not come yet.
struct Open {
    built: Built,
    anchor: usize,
    key: Option<(String, Origin)>,
}

struct Builder<'a> {
    documents: Vec<Document>,
    /// In the document that is being read.
    repeats: Vec<Repeat>,
    is_json: bool,
    open: Vec<Open>,
    anchors: BTreeMap<usize, Built>,
    budget: &'a mut Budget,
}

impl Builder<'_> {
    fn take(&mut self, event: Event<'_>, origin: Origin) -> Result<(), Problem> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = style != ScalarStyle::Plain || self.wants_key();
                let is_tagged = (tag.as_deref().map_or(Ok(false), is_string_tag))
                    .map_err(|message| Problem::new(&origin, message, "write the value"))?;
                let is_unquoted = !is_text && !is_tagged;
                let value = if is_unquoted {
                    plain(&text)
                } else {
                    Value::Text(text.as_ref().to_owned())
                };
                let mut built = self.leaf(value, Budget::SCALAR + text.len(), &origin)?;
                built.node.is_unquoted = is_unquoted;
                self.finish(built, anchor)
            }
            Event::Alias(anchor) => {
                let unfinished = || Problem::new(&origin, "an alias holds itself", "remove it");
                let built = self.anchors.get(&anchor).ok_or_else(unfinished)?;
                if self.open.len() + built.height > DEEPEST {
                    return Err(too_deep(&origin));
                }
                let built = built.clone();
                self.spend(built.weight, &origin)?;
                self.finish(built, 0)
            }
            Event::SequenceStart(anchor, _) => self.begin(Value::List(Vec::new()), anchor, &origin),
            Event::MappingStart(anchor, _) => {
                self.begin(Value::Table(Table::new()), anchor, &origin)
            }
            Event::SequenceEnd | Event::MappingEnd => match self.open.pop() {
                Some(mut open) => {
                    apply_merge_key(&mut open.built.node)?;
                    self.finish(open.built, open.anchor)
                }
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn wants_key(&self) -> bool {
        (self.open.last()).is_some_and(|open| {
            matches!(open.built.node.value, Value::Table(_)) && open.key.is_none()
        })
    }

    fn spend(&mut self, weight: usize, origin: &Origin) -> Result<(), Problem> {
        if self.budget.spend(weight) {
            Ok(())
        } else {
            let mut problem = Problem::too_many_values(origin);
            problem.invalid.message += ", counting each use of a YAML alias";
            Err(problem)
        }
    }

    fn leaf(&mut self, value: Value, weight: usize, origin: &Origin) -> Result<Built, Problem> {
        self.spend(weight, origin)?;
        Ok(Built {
            node: Node::new(value, origin),
            weight,
            height: 1,
        })
    }

    fn begin(&mut self, value: Value, anchor: usize, origin: &Origin) -> Result<(), Problem> {
        if self.open.len() >= DEEPEST {
            return Err(too_deep(origin));
        }
        let (built, key) = (self.leaf(value, Budget::COLLECTION, origin)?, None);
        self.open.push(Open { built, anchor, key });
        Ok(())
    }

    fn finish(&mut self, built: Built, anchor: usize) -> Result<(), Problem> {
        if anchor != 0 {
            self.spend(built.weight, &built.node.origin)?;
            self.anchors.insert(anchor, built.clone());
        }
        let Some(parent) = self.open.last_mut() else {
            if !matches!(built.node.value, Value::Null) {
                let (node, repeats) = (built.node, std::mem::take(&mut self.repeats));
                self.documents.push(Document { node, repeats });
            }
            return Ok(());
        };
        parent.built.weight += built.weight;
        parent.built.height = parent.built.height.max(built.height + 1);
        let node = built.node;
        let origin = &node.origin;
        match (&mut parent.built.node.value, parent.key.take(), &node.value) {
            (Value::List(list), ..) => list.push(node),
            (Value::Table(table), Some((key, origin)), _) => {
                if let Some(earlier) = table.get(&key) {
                    let is_table = matches!(earlier.value, Value::Table(_));
                    let is_replaced = key != MERGE_KEY && !(self.is_json && is_table);
                    if !is_replaced || self.repeats.len() < MOST_PROBLEMS {
                        let (key, origin) = (key.clone(), origin.clone());
                        self.repeats.push(Repeat {
                            key,
                            origin,
                            is_replaced,
                        });
                    }
                }
                table.insert(key, Node { origin, ..node });
            }
            (_, _, Value::Text(key)) => parent.key = Some((key.clone(), origin.clone())),
            _ => {
                let fix = "if this is a template such as {{ name }}, render it first";
                return Err(Problem::new(origin, "a key is not text", fix));
            }
        }
        Ok(())
    }
}

fn is_string_tag(tag: &Tag) -> Result<bool, &'static str> {
    match (tag.is_yaml_core_schema(), tag.suffix.as_str()) {
        (true, "str") | (false, "!") => Ok(true),
        (true, "int" | "float" | "bool" | "null" | "timestamp" | "merge") => Ok(false),
        _ => Err("this YAML tag is another tool's to resolve"),
    }
}

/// `<<` brings in the keys of other tables. A table's own keys win, then the earliest.
fn apply_merge_key(node: &mut Node) -> Result<(), Problem> {
    let Value::Table(table) = &mut node.value else {
        return Ok(());
    };
    let others = match table.remove(MERGE_KEY) {
        Some(Node {
            value: Value::List(others),
            ..
        }) => others,
        other => Vec::from_iter(other),
    };
    for other in others {
        let Value::Table(entries) = other.value else {
            let fix = "give it a table, or a list of tables";
            return Err(Problem::new(&other.origin, "`<<` cannot merge this", fix));
        };
        for (key, value) in entries {
            table.entry(key).or_insert(value);
        }
    }
    Ok(())
}

/// The value of a scalar that has no quotes.
fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ => number(text).unwrap_or_else(|| Value::Text(text.to_owned())),
    }
}

fn number(text: &str) -> Option<Value> {
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let prefixed = [("0x", 16), ("0o", 8), ("0", 8), ("", 10)];
    let whole = prefixed.into_iter().find_map(|(prefix, radix)| {
        let digits = digits.strip_prefix(prefix)?;
        let unsigned = !digits.starts_with(['+', '-']);
        i64::from_str_radix(digits, radix).ok().filter(|_| unsigned)
    });
    let fraction = || text.parse().ok().filter(|number: &f64| number.is_finite());
    (whole.map(|whole| Value::Integer(sign * whole))).or_else(|| fraction().map(Value::Float))
}
