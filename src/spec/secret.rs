//! A secret, given in place or by reference.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{AbsolutePath, Hidden, ValueProblem};
use crate::host::Host;
use crate::host::process::{self, Program};

/// The text itself, `{ file = "/path" }` or `{ command = ["program", "argument"] }`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Secret {
    Inline(Hidden),
    File { file: AbsolutePath },
    Command { command: Vec<Hidden> },
}

impl Secret {
    /// Reads it now. Space around a file's or a command's text is not part of the secret.
    pub async fn read(&self, host: &Host) -> Result<Hidden> {
        let text = match self {
            Self::Inline(text) => return Ok(text.clone()),
            Self::File { file } => std::fs::read_to_string(host.path(file.as_str()))
                .with_context(|| format!("cannot read {file}"))?,
            Self::Command { command } => {
                let mut words = command.iter().map(Hidden::reveal);
                let name = words.next().unwrap_or_default();
                let program = Program::new(name).args(words);
                let output = host
                    .output(program.timeout(Duration::from_secs(60)))
                    .await?;
                // Its arguments and its complaints may both hold the secret.
                if !output.status.success() {
                    bail!("{name} {}", process::ending(output.status));
                }
                output.stdout
            }
        };
        Ok(Hidden::new(text.trim_start_matches('\u{feff}').trim()))
    }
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
