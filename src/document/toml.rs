//! TOML as a tree.

use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use super::problem::{MOST_PROBLEMS, Problem, look_alike};
use super::tree::{Budget, Lines, Node, Origin, Value};
use super::typed;

/// A text can have a syntax error for each of its bytes, and the parser would keep them all.
const LONGEST_WITH_ALL_ERRORS: usize = 64 << 10;

/// The tree, or `None` if `problems` says why there is none.
pub fn parse(
    text: &str,
    origin: &Origin,
    budget: &mut Budget,
    problems: &mut Vec<Problem>,
) -> Option<Node> {
    if !budget.spend(weight(text)) {
        problems.push(Problem::too_many_values(origin));
        return None;
    }
    let lines = Lines::of(text, origin);
    let (table, errors) = match text.len() {
        ..=LONGEST_WITH_ALL_ERRORS => DeTable::parse_recoverable(text),
        _ => match DeTable::parse(text) {
            Ok(table) => (table, Vec::new()),
            Err(first) => (toml::Spanned::new(0..0, DeTable::new()), vec![first]),
        },
    };
    if !errors.is_empty() {
        let first_line = origin.line + 1;
        // The parser's own rendering quotes the line, which may hold a secret.
        let mut found: Vec<Problem> = (errors.iter().take(MOST_PROBLEMS))
            .map(|error| {
                let origin = lines.origin_of(error.span().map_or(0, |span| span.start));
                let fix = "mend the TOML here; strings need quotes, and a key comes once";
                let line = text
                    .lines()
                    .nth(origin.line - first_line)
                    .unwrap_or_default();
                look_alike(line, &origin).unwrap_or(Problem::new(&origin, error.message(), fix))
            })
            .collect();
        found.dedup_by_key(|problem| problem.origin.line);
        problems.extend(found);
        return None;
    }
    let value = convert(&lines, DeValue::Table(table.into_inner()), origin, problems);
    Some(Node::new(value, origin))
}

/// For a file whose problems nobody is to be told of.
pub fn to_json(text: &str) -> Option<serde_json::Value> {
    let (origin, mut problems) = (Origin::whole(""), Vec::new());
    let mut tree = parse(text, &origin, &mut Budget::default(), &mut problems)?;
    typed::read(&mut tree, &mut problems)
}

pub fn from_json(table: &serde_json::Value) -> Result<String, toml::ser::Error> {
    toml::to_string_pretty(&toml::Table::try_from(table)?)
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

fn convert(
    lines: &Lines<'_>,
    value: DeValue<'_>,
    origin: &Origin,
    problems: &mut Vec<Problem>,
) -> Value {
    let mut node_at = |offset: usize, value: DeValue<'_>| {
        let origin = lines.origin_of(offset);
        let value = convert(lines, value, &origin, problems);
        Node::new(value, &origin)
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
