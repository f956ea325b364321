//! `diff`: what a node would do on going from one configuration to another, worked out offline.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::{Args, ValueHint};
use serde_json::Value;

use super::arguments::{Includes, SimulatedMachine, one_word};
use super::changes;
use crate::agent::sources::NamedFile;
use crate::rehearsal::comparison::compare;
use crate::rehearsal::fitting;
use crate::spec::Spec;

#[derive(Args)]
pub struct Diff {
    /// The configuration that the node was booted from
    #[arg(value_hint = ValueHint::AnyPath)]
    old: NamedFile,
    /// The configuration that it is given
    #[arg(value_hint = ValueHint::AnyPath)]
    new: NamedFile,
    /// The simulated machine's type
    #[arg(long, value_name = "TYPE", value_parser = one_word)]
    instance_type: Option<String>,
    #[command(flatten)]
    machine: SimulatedMachine,
    #[command(flatten)]
    includes: Includes,
}

impl Diff {
    pub async fn execute(self) -> Result<String> {
        let (request, given) = (
            self.machine.request(self.instance_type.as_ref())?,
            self.includes.read()?,
        );
        let old = fitting::configuration(vec![self.old], given.clone(), &request).await?;
        let new = fitting::configuration(vec![self.new], given, &request).await?;
        let scratch = tempfile::Builder::new().prefix("nodeboot-").tempdir()?;
        let root = scratch.path().canonicalize()?;
        let preview = compare(&request, &old, &new, &root).await?;

        let [before, after] = [&old, &new].map(|it| {
            serde_json::to_value(Spec {
                version: None,
                ..it.loaded.spec.clone()
            })
        });
        let keys = changed_keys("", &before?, &after?);
        let mut text = String::from_iter(keys.iter().map(|key| changes::row("setting", key)));
        let [before, after] = [&old, &new]
            .map(|it| Vec::from_iter(it.loaded.others_parts.iter().map(|part| &part.body)));
        text.extend((before != after).then(|| changes::row("setting", "the parts for cloud-init")));
        let warnings = old
            .loaded
            .doubts
            .iter()
            .chain(&new.loaded.doubts)
            .chain(&preview.warnings);
        text.extend(warnings.map(|warning| changes::row("warning", warning)));
        Ok((text + &changes::describe(&preview)).replace(&*root.to_string_lossy(), ""))
    }
}

/// The paths of the keys that differ. Their values are left out, since any may be a secret.
fn changed_keys(path: &str, old: &Value, new: &Value) -> Vec<String> {
    let (Some(before), Some(after)) = (old.as_object(), new.as_object()) else {
        return Vec::from_iter((old != new).then(|| path.trim_start_matches('.').to_owned()));
    };
    let keys = BTreeSet::from_iter(before.keys().chain(after.keys()));
    (keys
        .into_iter()
        .flat_map(|key| changed_keys(&format!("{path}.{key}"), &old[key], &new[key])))
    .collect()
}
