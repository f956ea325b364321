//! Finding the Azure provider's block in a Terraform file, and reading its literals.

use hcl_edit::Span;
use hcl_edit::expr::{Expression, ObjectKey, TraversalOperator};
use hcl_edit::structure::{Body, Structure};
use hcl_edit::template::{Element, Template};

use super::{TERRAFORM_COUNTS, TERRAFORM_FLAGS, TERRAFORM_RULE_COUNT};
use crate::document::problem::{Problem, subkey};
use crate::document::tree::{Lines, Node, Origin, Table, Value};
use crate::input::notes::{Notes, Unused};

/// The second is an older name for the first.
const BLOCK_NAMES: [&str; 2] = ["azure_cloud_provider", "azure_cloud_config"];

/// The parser takes some hundreds of bytes for each word or sign.
const MOST_TOKENS: usize = 80_000;

/// What is in the `cloud_provider` block, with the name under which it has Azure's.
pub fn provider(text: &str, origin: &Origin, notes: &mut Notes) -> Option<(Node, &'static str)> {
    let signs = text.bytes().filter(u8::is_ascii_punctuation).count();
    if signs + text.split_whitespace().count() > MOST_TOKENS {
        return notes.accept(Err(Problem::too_many_values(origin)));
    }
    let body = hcl_edit::parser::parse_body(text).map_err(|error| {
        // The parser's own rendering quotes the line, which may hold a secret.
        let origin = origin.below(error.location().line());
        Problem::new(&origin, error.message(), "mend the Terraform here")
    });
    let body = notes.accept(body)?;
    let mut search = Search {
        lines: Lines::of(text, origin),
        notes,
        found: Vec::new(),
    };
    search.body(&body, "");
    let mut found = search.found.into_iter();
    let first = found.next();
    if first.is_none() {
        let fix = "give the rke_cluster resource, with that block written out and not dynamic";
        notes.refuse(
            origin,
            "this Terraform has no azure_cloud_provider block",
            fix,
        );
    }
    if let Some((second, _)) = found.next() {
        let fix = "keep only the cluster that this node belongs to";
        notes.refuse(&second.origin, "this is a second azure_cloud_provider", fix);
    }
    first
}

struct Search<'a> {
    lines: Lines<'a>,
    notes: &'a mut Notes,
    found: Vec<(Node, &'static str)>,
}

impl Search<'_> {
    fn origin(&self, item: &impl Span) -> Origin {
        self.lines
            .origin_of(item.span().map_or(0, |span| span.start))
    }

    /// Lists all that does not lead to the block as having no effect.
    fn body(&mut self, body: &Body, path: &str) {
        for structure in body {
            let origin = self.origin(structure);
            let name = name_of(structure);
            if let Some(name) = BLOCK_NAMES.into_iter().find(|known| *known == name) {
                let block = Node::new(Value::Table(self.fields(structure, name)), &origin);
                let mut provider = Node::table([(name, block)], &origin);
                if let Some(named) = body.get_attribute("name") {
                    let value = self.value("", "name", &named.value, self.origin(named));
                    provider.put(&["name"], value);
                }
                self.found.push((provider, name));
                continue;
            }
            let (found, listed) = (self.found.len(), self.notes.unused.len());
            let mut key = subkey(path, name);
            if let Structure::Block(block) = structure {
                key = (block.labels.iter().take(2)).fold(key, |key, label| subkey(&key, label));
                self.body(&block.body, &key);
            }
            let is_its_name = name == "name" && path.ends_with("cloud_provider");
            if self.found.len() == found && !is_its_name {
                self.notes.unused.truncate(listed);
                self.notes.unused.push(Unused { origin, key });
            }
        }
    }

    /// Terraform 0.11 also let a block be written as `name = { ... }`.
    fn fields(&mut self, structure: &Structure, block: &str) -> Table {
        let mut fields: Vec<(&str, Origin, Option<&Expression>)> = Vec::new();
        match structure {
            Structure::Block(block) => fields.extend(block.body.iter().map(|inner| {
                let value = inner.as_attribute().map(|attribute| &attribute.value);
                (name_of(inner), self.origin(inner), value)
            })),
            Structure::Attribute(attribute) => match attribute.value.as_object() {
                Some(object) => fields.extend(object.iter().map(|(key, value)| {
                    let name = match key {
                        ObjectKey::Ident(name) => name.as_str(),
                        ObjectKey::Expression(name) => name.as_str().unwrap_or_default(),
                    };
                    (name, self.origin(value.expr()), Some(value.expr()))
                })),
                None => self.refuse(block.to_owned(), &attribute.value, &self.origin(attribute)),
            },
        }
        (fields.into_iter())
            .map(|(name, origin, value)| {
                let node = match value {
                    Some(value) => self.value(block, name, value, origin),
                    None => Node::table([], &origin),
                };
                (name.to_owned(), node)
            })
            .collect()
    }

    fn value(&mut self, block: &str, name: &str, expression: &Expression, origin: Origin) -> Node {
        let value = literal(expression).map(|value| coerce(value, name));
        let value = value.unwrap_or_else(|| {
            self.refuse(subkey(block, name), expression, &origin);
            Value::Rejected
        });
        Node::new(value, &origin)
    }

    fn refuse(&mut self, key: String, expression: &Expression, origin: &Origin) {
        let message = format!("{:.200} is not a literal", describe(expression));
        let fix =
            "write the value itself, or render the file first: only Terraform can evaluate it";
        let problem = Problem::new(origin, message, fix);
        self.notes.problems.push(Problem { key, ..problem });
    }
}

fn name_of(structure: &Structure) -> &str {
    match structure {
        Structure::Attribute(attribute) => attribute.key.as_str(),
        Structure::Block(block) => block.ident.as_str(),
    }
}

fn literal(expression: &Expression) -> Option<Value> {
    let text = |template: &Template| {
        let pieces = template
            .iter()
            .map(|piece| Some(piece.as_literal()?.as_str()));
        pieces.collect::<Option<String>>().map(Value::Text)
    };
    match expression {
        Expression::Null(_) => Some(Value::Null),
        Expression::Bool(value) => Some(Value::Bool(*value.value())),
        Expression::Number(number) => {
            (number.as_i64().map(Value::Integer)).or(number.as_f64().map(Value::Float))
        }
        Expression::String(text) => Some(Value::Text(text.value().clone())),
        Expression::StringTemplate(template) => text(template),
        Expression::HeredocTemplate(heredoc) => text(&heredoc.template),
        Expression::Parenthesis(inner) => literal(inner.inner()),
        // No field is a collection, so what these hold does not matter.
        Expression::Array(_) => Some(Value::List(Vec::new())),
        Expression::Object(_) => Some(Value::Table(Table::new())),
        _ => None,
    }
}

/// Terraform converts between text, numbers and booleans to suit the field.
fn coerce(value: Value, name: &str) -> Value {
    let is_among = |names: &str| names.split(' ').any(|known| known == name);
    let is_number = is_among(TERRAFORM_COUNTS) || name == TERRAFORM_RULE_COUNT;
    match value {
        Value::Text(text) if is_number => text.parse().map_or(Value::Text(text), Value::Integer),
        Value::Text(text) if is_among(TERRAFORM_FLAGS) => {
            text.parse().map_or(Value::Text(text), Value::Bool)
        }
        value if is_number || is_among(TERRAFORM_FLAGS) => value,
        Value::Integer(number) => Value::Text(number.to_string()),
        Value::Bool(value) => Value::Text(value.to_string()),
        value => value,
    }
}

/// Names an expression by its references alone, since the text in it may be a secret.
fn describe(expression: &Expression) -> String {
    let first_part = |template: &Template| match template.iter().find(|part| !part.is_literal()) {
        Some(Element::Interpolation(part)) => format!("${{{}}}", describe(&part.expr)),
        _ => "a %{…} directive".to_owned(),
    };
    match expression {
        Expression::Variable(name) => name.as_str().to_owned(),
        Expression::Traversal(traversal) => {
            let steps = traversal.operators.iter().map(|step| match step.value() {
                TraversalOperator::GetAttr(name) => format!(".{}", name.as_str()),
                _ => "[…]".to_owned(),
            });
            describe(&traversal.expr) + &steps.collect::<String>()
        }
        Expression::FuncCall(call) => format!("{}(…)", call.name.name.as_str()),
        Expression::StringTemplate(template) => first_part(template),
        Expression::HeredocTemplate(heredoc) => first_part(&heredoc.template),
        Expression::Parenthesis(inner) => describe(inner.inner()),
        Expression::Conditional(choice) => format!("{} ? … : …", describe(&choice.cond_expr)),
        Expression::BinaryOp(operation) => {
            let (left, right) = (describe(&operation.lhs_expr), describe(&operation.rhs_expr));
            format!("{left} {} {right}", operation.operator.as_str())
        }
        Expression::UnaryOp(operation) => {
            format!(
                "{}{}",
                operation.operator.as_str(),
                describe(&operation.expr)
            )
        }
        Expression::ForExpr(_) => "a for expression".to_owned(),
        _ => "…".to_owned(),
    }
}
