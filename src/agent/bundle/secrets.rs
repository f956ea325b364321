//! Finding every secret that nodeboot knows on this machine, so that a bundle can hide them.

use std::time::Duration;

use anyhow::{Context, Error, Result};
use serde_json::Value;
use tokio::time::timeout;

use super::redaction::Redactor;
use crate::agent::last_good::LastGood;
use crate::agent::options::Options;
use crate::agent::sources::{self, NamedFile};
use crate::apply::cloud_init;
use crate::apply::manifest::Manifest;
use crate::host::state::State;
use crate::host::{Host, files};
use crate::input::Source;
use crate::plan::masking::{is_secret_name, mask_document};
use crate::spec::{Metadata, Secret, Spec};
use crate::{plan, platform};

const METADATA_TIMEOUT: Duration = Duration::from_secs(3);

/// Also gives the reason if the user data could be had neither from the cloud nor from cloud-init.
pub async fn learn(
    host: &Host,
    config: &[NamedFile],
    options: Result<Options>,
    manifest: &Manifest,
) -> (Redactor, Option<Error>) {
    let mut redactor = Redactor::default();
    let read = |path: &str| files::read(&host.path(path)).ok().flatten();
    let mut sources = sources::files(host, &[]);
    sources.extend(sources::named(config));
    let (user_data, unread) = match read(cloud_init::USER_DATA) {
        Some(copy) => (Some(copy), None),
        None => match ask_cloud(options, &plan::load(&sources).spec.metadata).await {
            Ok(user_data) => (user_data, None),
            Err(error) => (None, Some(error)),
        },
    };
    sources.extend(user_data.map(Source::user_data));
    // Each is read alone too, since a later source may have replaced a secret or spoiled the whole.
    let each = sources.chunks(1).chain([sources.as_slice()]);
    let last_good = State::of_last_writer::<LastGood>(host).ok().flatten();
    let last_good = last_good.and_then(|state| state.find::<LastGood>().ok()?);
    let specs = each.map(|it| plan::load(it).spec);
    for spec in specs.chain(last_good.map(|saved| saved.spec)) {
        learn_from(&mut redactor, &spec, &read);
    }
    // No command is run for a secret, but what it gave is in the file that it was for.
    for (path, entry) in &manifest.0 {
        let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).ok();
        let masked = entry.masked.as_ref().and_then(|it| parse(it.as_bytes()));
        if let Some((masked, document)) = masked.and_then(|it| Some((it, parse(&read(path)?)?))) {
            redactor.learn_masked(&document, &masked);
        }
    }
    (redactor, unread)
}

async fn ask_cloud(options: Result<Options>, settings: &Metadata) -> Result<Option<Vec<u8>>> {
    let options = options?;
    if !options.reads_user_data {
        return Ok(None);
    }
    let platform = platform::connect(&options.host, options.cloud, &options.endpoints, settings)?;
    let user_data = async {
        match (platform.user_data().await?, platform.provisioning()) {
            (None, Some(provisioning)) => provisioning.custom_data().await,
            (given, _) => Ok(given),
        }
    };
    (timeout(METADATA_TIMEOUT, user_data).await).context("the metadata service does not give it")?
}

fn learn_from(redactor: &mut Redactor, spec: &Spec, read: &dyn Fn(&str) -> Option<Vec<u8>>) {
    for secret in spec.secrets() {
        match secret {
            Secret::Inline(text) => redactor.learn_secret(text.reveal()),
            Secret::File { file } => {
                let bytes = read(file.as_str()).unwrap_or_default();
                redactor
                    .learn_secret(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'));
            }
            Secret::Command { command } => {
                (command.iter().skip(1)).for_each(|word| redactor.learn_text(word.reveal()));
            }
        }
    }
    for (name, value) in spec.environment.0.values().flatten() {
        if is_secret_name(name.as_str()) {
            redactor.learn_secret(value.reveal());
        } else {
            redactor.learn_text(value.reveal());
        }
    }
    for script in &spec.scripts {
        redactor.learn_text(script.run.reveal());
    }
    let runtime = serde_json::to_value(&spec.containerd).unwrap_or_default();
    redactor.learn_masked(&runtime, &mask_document(&runtime));
}
