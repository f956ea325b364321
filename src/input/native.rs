//! The native format: TOML.

use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use super::notes::Notes;
use super::problem::{MOST_PROBLEMS, Problem};
use super::tree::{Budget, Lines, Node, Origin, Value};
use super::typed;
use crate::spec::Spec;

pub const VERSION: i64 = 1;

/// A text can have a syntax error for each of its bytes, and the parser would keep them all.
const LONGEST_WITH_ALL_ERRORS: usize = 64 << 10;

/// One layer, or `None` if the text is not TOML or is of a version that we do not know.
pub fn parse(text: &str, origin: &Origin, notes: &mut Notes) -> Option<Node> {
    layer(document(text, origin, notes)?, notes)
}

/// Any TOML, as a tree.
pub fn document(text: &str, origin: &Origin, notes: &mut Notes) -> Option<Node> {
    if !notes.budget.spend(weight(text)) {
        return notes.accept(Err(Problem::too_many_values(origin)));
    }
    let problems = &mut notes.problems;
    let lines = Lines::of(text, origin);
    let (table, errors) = match text.len() {
        ..=LONGEST_WITH_ALL_ERRORS => DeTable::parse_recoverable(text),
        _ => match DeTable::parse(text) {
            Ok(table) => (table, Vec::new()),
            Err(first) => (toml::Spanned::new(0..0, DeTable::new()), vec![first]),
        },
    };
    if !errors.is_empty() {
        // The parser's own rendering quotes the line, which may hold a secret.
        let mut found: Vec<Problem> = (errors.iter().take(MOST_PROBLEMS))
            .map(|error| {
                let origin = lines.origin_of(error.span().map_or(0, |span| span.start));
                let fix = "mend the TOML here; strings need quotes, and a key comes once";
                Problem::new(&origin, error.message(), fix)
            })
            .collect();
        found.dedup_by_key(|problem| problem.origin.line);
        problems.extend(found);
        return None;
    }
    let value = convert(&lines, DeValue::Table(table.into_inner()), origin, problems);
    Some(Node::new(value, origin))
}

/// What parsing would take, found without allocating anything.
fn weight(text: &str) -> usize {
    let weights = (toml_parser::Source::new(text).lex()).map(|token| match token.kind() {
        TokenKind::Dot | TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
            Budget::COLLECTION
        }
        _ => Budget::SCALAR / 2,
    });
    weights.sum()
}

/// Whether a YAML or JSON document is in the native shape.
pub fn claims(document: &Node) -> bool {
    let is_section = |key: &String| typed::fields_of::<Spec>().contains(&key.as_str());
    matches!(&document.value, Value::Table(table) if table.keys().any(is_section))
}

pub fn layer(layer: Node, notes: &mut Notes) -> Option<Node> {
    if let Some(version) = layer.child("version")
        && !matches!(version.value, Value::Integer(VERSION))
    {
        let fix = "write version = 1, or use a newer nodeboot";
        notes.refuse(&version.origin, "unknown version", fix);
        return None;
    }
    Some(layer)
}

fn convert(
    lines: &Lines<'_>,
    value: DeValue<'_>,
    origin: &Origin,
    problems: &mut Vec<Problem>,
) -> Value {
    let mut node_at = |offset: usize, value: DeValue<'_>| {
        let origin = lines.origin_of(offset);
        let value = convert(lines, value, &origin, problems);
        Node { value, origin }
    };
    let converted = match value {
        DeValue::String(text) => Some(Value::Text(text.into_owned())),
        DeValue::Boolean(value) => Some(Value::Bool(value)),
        DeValue::Datetime(time) => Some(Value::Text(time.to_string())),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .ok()
            .map(Value::Integer),
        DeValue::Float(number) => {
            let number = number.as_str().parse::<f64>().ok();
            number.filter(|number| number.is_finite()).map(Value::Float)
        }
        DeValue::Array(items) => Some(Value::List(
            (items.into_iter())
                .map(|item| node_at(item.span().start, item.into_inner()))
                .collect(),
        )),
        DeValue::Table(table) => Some(Value::Table(
            (table.into_iter())
                .map(|(key, value)| {
                    let node = node_at(key.span().start, value.into_inner());
                    (key.into_inner().into_owned(), node)
                })
                .collect(),
        )),
    };
    converted.unwrap_or_else(|| {
        problems.push(Problem::new(
            origin,
            "this number is out of range",
            "use a smaller one",
        ));
        Value::Rejected
    })
}
