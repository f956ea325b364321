//! A secret, given in place or by reference.

use std::fmt;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{AbsolutePath, Hidden, ValueProblem};

/// The text itself, `{ file = "/path" }` or `{ command = ["program", "argument"] }`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Secret {
    Inline(Hidden),
    File { file: AbsolutePath },
    Command { command: Vec<Hidden> },
}

/// A bearer token for the API server.
#[derive(Clone)]
pub struct ClusterToken {
    pub token: Hidden,
    pub expires: SystemTime,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reference {
    file: Option<AbsolutePath>,
    command: Option<Vec<Hidden>>,
}

struct SecretVisitor;

impl<'de> Visitor<'de> for SecretVisitor {
    type Value = Secret;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a string, { file = "…" } or { command = ["…"] }"#)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Secret, E> {
        Ok(Secret::Inline(Hidden::new(text)))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Secret, A::Error> {
        let reference = Reference::deserialize(MapAccessDeserializer::new(map))?;
        match (reference.file, reference.command) {
            (Some(file), None) => Ok(Secret::File { file }),
            (None, Some(command)) if !command.is_empty() => Ok(Secret::Command { command }),
            _ => Err(Error::custom(ValueProblem::new(
                "a secret comes from one file or one command",
                r#"write { file = "/path" } or { command = ["program", "argument"] }"#,
            ))),
        }
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(SecretVisitor)
    }
}
