//! `check`: all that can be said of a configuration before a launch.

use anyhow::Result;
use clap::{Args, ValueHint};
use serde::Serialize;

use super::{remarks, require_found, require_sound, size};
use crate::agent::offline;
use crate::agent::sources::{self, NamedFile};
use crate::cli::arguments::{Includes, Output, ProgramVersions};
use crate::cli::{json, print};
use crate::input::{Problem, emit, envelope};
use crate::plan::rules::Installed;

#[derive(Args)]
pub struct Check {
    /// Layered in the order given; - is stdin
    #[arg(required = true, value_hint = ValueHint::AnyPath)]
    files: Vec<NamedFile>,
    #[command(flatten)]
    includes: Includes,
    #[command(flatten)]
    versions: ProgramVersions,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Shown<'a> {
    passed: bool,
    /// Why it did not pass.
    error: Option<String>,
    problems: Vec<ShownProblem<'a>>,
    warnings: &'a [String],
    remarks: &'a [String],
}

#[derive(Serialize)]
struct ShownProblem<'a> {
    source: &'a str,
    line: Option<usize>,
    key: &'a str,
    message: &'a str,
    fix: &'a str,
}

impl Check {
    pub fn execute(self) -> Result<String> {
        let (sources, versions) = (
            sources::named(&self.files),
            Installed::of(&self.versions.facts()),
        );
        let checked = offline::check(&sources, &self.includes.read()?, Some(versions));
        let (loaded, mut warnings) = (&checked.loaded, checked.warnings());
        let sound = require_sound(loaded).and_then(|()| require_found(loaded));
        // What was included is no part of the user data.
        if sound.is_ok() && loaded.choices.included.is_empty() {
            let user_data = envelope::compose(&emit::to_toml(loaded)?, &loaded.others_parts);
            warnings.extend(size::warning(&user_data));
        }
        if sound.is_ok() && !loaded.found {
            warnings.push("all of this is for cloud-init, and none of it for nodeboot".to_owned());
        }
        let remarks = sound.as_ref().map_or(Vec::new(), |()| remarks(loaded));
        let outcome = sound.and_then(|()| self.output.strict.judge(warnings.len()));
        if self.output.json {
            print(&json(&Shown {
                passed: outcome.is_ok(),
                error: outcome
                    .as_ref()
                    .err()
                    .and_then(|it| Some(it.to_string().lines().next()?.to_owned())),
                problems: loaded.problems.iter().map(ShownProblem::of).collect(),
                warnings: &warnings,
                remarks: &remarks,
            })?);
        } else {
            warnings.iter().for_each(|it| tracing::warn!("{it}"));
        }
        outcome?;
        let verdict = if loaded.found {
            "valid"
        } else {
            "nothing was read"
        };
        let lines = remarks.iter().map(String::as_str).chain([verdict]);
        Ok(lines
            .filter(|_| !self.output.json && !self.output.quiet)
            .map(|it| format!("{it}\n"))
            .collect())
    }
}

impl<'a> ShownProblem<'a> {
    fn of(
        Problem {
            origin,
            key,
            invalid,
        }: &'a Problem,
    ) -> Self {
        Self {
            source: &origin.source,
            line: Some(origin.line).filter(|it| *it > 0),
            key,
            message: &invalid.message,
            fix: &invalid.fix,
        }
    }
}
