//! The fields of KubeletConfiguration as a JSON Schema, for editors.

use serde_json::{Map, Value, json};

use super::{PROGRAM, TABLE};

/// Other keys stay allowed, since a later kubelet may know them.
pub fn properties() -> Value {
    within("")
}

fn within(parent: &str) -> Value {
    let mut properties = Map::new();
    for field in TABLE.fields_in(parent) {
        let path = format!("{parent}/{}", field.name);
        let mut schema = describe(path.trim_start_matches('/'), field.kind);
        let first = field.versions.start();
        if PROGRAM.measured.first() != Some(first) {
            schema["description"] = format!("From kubelet {first}.").into();
        }
        properties.insert(field.name.to_owned(), schema);
    }
    properties.into()
}

/// A null takes one of nodeboot's defaults out.
fn describe(path: &str, kind: &str) -> Value {
    let item = || {
        let path = format!("{path}/*");
        let row = TABLE.named("field", &path).last();
        row.map_or(json!({}), |it| describe(&path, it.kind))
    };
    let (name, more) = match kind {
        "struct" => ("object", Some(("properties", within(path)))),
        "map" => ("object", Some(("additionalProperties", item()))),
        "list" => ("array", Some(("items", item()))),
        "string" | "duration" => ("string", None),
        "bool" => ("boolean", None),
        "float64" => ("number", None),
        "any" | "quantity" | "duration-or-int64" => return json!({}),
        _ => ("integer", None),
    };
    let mut schema = json!({ "type": [name, "null"] });
    if let Some((key, value)) = more {
        schema[key] = value;
    }
    schema
}
