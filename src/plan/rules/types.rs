//! Whether a document has only a program's own fields, each of its type.

use serde_json::Value;

use super::finding::{Finding, Weight};
use crate::document::problem::MOST_PROBLEMS;
use crate::plan::go;
use crate::spec::{SOURCE_KEYS, ValueProblem};

pub trait Fields {
    /// The type of the field at a path in the table.
    fn kind(&self, path: &str) -> Option<&'static str>;

    /// What to say of the key `name` in the table at `parent`.
    fn stray(&self, parent: &str, name: &str) -> ValueProblem;

    /// What to do about a reference, which nothing fills in here.
    fn advice_on_references(&self) -> &'static str;
}

/// Checks the keys of a table that is at `keys` in the configuration, and at `path` among `fields`.
/// Returns it without those that the program would not use.
pub fn check_table(
    table: &serde_json::Map<String, Value>,
    (keys, path): (&[&str], &str),
    fields: &dyn Fields,
    findings: &mut Vec<Finding>,
) -> Value {
    let mut sound = serde_json::Map::new();
    for (name, value) in table {
        let keys = [keys, &[name]].concat();
        let below = |step: &str| format!("{path}/{step}").trim_start_matches('/').to_owned();
        let own = (!name.contains('/')).then(|| below(name));
        let mut paths = own.into_iter().chain([below("*")]);
        match paths.find_map(|path| Some((fields.kind(&path)?, path))) {
            Some((kind, path)) => {
                let value = check(value, kind, (&keys, &path), fields, findings);
                sound.extend(value.map(|value| (name.clone(), value)));
            }
            None if value.is_null() || findings.len() >= MOST_PROBLEMS => {}
            None => findings.push(Finding::new(Weight::Stray, fields.stray(path, name), &keys)),
        }
    }
    sound.into()
}

fn check(
    value: &Value,
    kind: &str,
    (keys, path): (&[&str], &str),
    fields: &dyn Fields,
    findings: &mut Vec<Finding>,
) -> Option<Value> {
    let fits = match (kind, value) {
        ("struct" | "map", Value::Object(table)) => {
            return Some(check_table(table, (keys, path), fields, findings));
        }
        ("list", Value::Array(items)) => {
            let path = format!("{path}/*");
            let kind = fields.kind(&path).unwrap_or("string");
            let items = items.iter().enumerate().filter_map(|(index, item)| {
                let index = index.to_string();
                let keys = [keys, &[&index]].concat();
                check(item, kind, (&keys, &path), fields, findings)
            });
            return Some(items.collect());
        }
        (_, Value::Null) | ("any", _) | ("bool", Value::Bool(_)) => true,
        ("string", Value::String(_)) | ("float64" | "quantity", Value::Number(_)) => true,
        ("duration" | "duration-or-int64", Value::String(text)) => go::duration(text).is_some(),
        ("quantity", Value::String(text)) => go::quantity(text).is_some(),
        (_, Value::Number(number)) => number.as_i64().is_some_and(|it| holds(kind, it)),
        _ => false,
    };
    if fits || findings.len() >= MOST_PROBLEMS {
        return fits.then(|| value.clone());
    }
    let mut problem = wrong_type(kind);
    if SOURCE_KEYS.iter().any(|key| value.get(key).is_some()) {
        problem.message += ", and a reference is not filled in here";
        fields.advice_on_references().clone_into(&mut problem.fix);
    }
    // Whether `1.0` passes for a whole number depends on which reader the file meets.
    let is_whole = value.is_f64() && value.as_f64().is_some_and(|it| it.fract() == 0.0);
    let weight = if is_whole && kind.contains("int") {
        "write it without a decimal point".clone_into(&mut problem.fix);
        Weight::Doubt
    } else {
        Weight::Type
    };
    findings.push(Finding::new(weight, problem, keys));
    None
}

/// Whether a type of integer has room for it.
pub fn holds(kind: &str, number: i64) -> bool {
    match kind {
        "int32" => i32::try_from(number).is_ok(),
        "uint32" => u32::try_from(number).is_ok(),
        _ => kind.ends_with("int64"),
    }
}

/// It never quotes the value, which may be a secret.
pub fn wrong_type(kind: &str) -> ValueProblem {
    let (wanted, fix) = match kind {
        "bool" => ("true or false", "write one of those, without quotes"),
        "string" => ("text", "put one value in quotes"),
        "duration" | "duration-or-int64" => (
            "a duration",
            "write it as \"90s\" or \"1h30m\"; there are no days",
        ),
        "quantity" => ("a quantity", "write it as \"500m\", \"256Mi\" or \"1Gi\""),
        "float64" => ("a number", "write it without quotes"),
        "list" | "strings" => ("a list", "put the values in [ ]"),
        "struct" | "map" => ("a table", "give it keys and values"),
        "mapStringString" => ("pairs", "write a=1,b=2, or for thresholds a<1,b<2"),
        "mapStringBool" => ("pairs", "write Name=true,Other=false"),
        "ip" => ("an address", "write one IPv4 or IPv6 address"),
        "int32" => (
            "a whole number of 32 bits",
            "write it without quotes or a unit",
        ),
        "uint32" => (
            "a whole number from 0 up",
            "write it without quotes or a unit",
        ),
        _ => ("a whole number", "write it without quotes or a unit"),
    };
    ValueProblem::new(format!("this must be {wanted}"), fix)
}
