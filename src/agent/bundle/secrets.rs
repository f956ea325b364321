//! Finding every secret that nodeboot knows on this machine, so that a bundle can hide them.

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::time::timeout;

use super::redaction::Redactor;
use crate::agent::handover;
use crate::agent::last_good::LastGood;
use crate::agent::options::Options;
use crate::agent::sources::{self, NamedFile};
use crate::apply::cloud_init;
use crate::apply::manifest::Manifest;
use crate::document::toml;
use crate::host::progress::step;
use crate::host::state::State;
use crate::host::{Host, files};
use crate::input::{Branches, Context as Reading, Handover, Source, envelope};
use crate::plan::file::HIDDEN;
use crate::plan::masking::{is_secret_name, mask_document};
use crate::plan::service::assignments;
use crate::spec::{Metadata, Secret, Span, Spec};
use crate::{plan, platform};

const METADATA_TIMEOUT: Span = Span::seconds(3);
const LARGEST_CONTENT: usize = 64 << 10;
/// Their values are no secret, and are all over the logs.
const PUBLIC_VARIABLES: [&str; 3] = ["AWS_REGION", "AWS_DEFAULT_REGION", "NO_PROXY"];

/// Also says of which sources the secrets could not be learned.
pub async fn learn(
    host: &Host,
    config: &[NamedFile],
    options: Result<Options>,
    manifest: &Manifest,
) -> (Redactor, Vec<String>) {
    let mut redactor = Redactor::default();
    let read = |path: &str| files::read(&host.path(path)).ok().flatten();
    let mut sources = sources::files(host, &[]);
    sources.extend(sources::named(config));
    let mut doubts = Vec::new();
    let user_data = match read(cloud_init::USER_DATA) {
        Some(copy) => Ok(Some(copy)),
        None => ask_cloud(options, plan::load(&sources).spec.metadata).await,
    };
    match user_data {
        Ok(user_data) => sources.extend(user_data.map(Source::user_data)),
        Err(error) => doubts.push(format!("the secrets in user data are not known: {error:#}")),
    }
    let whole = plan::load(&sources);
    learn_from(&mut redactor, &whole.spec, &read);
    for place in 0..whole.choices.override_count {
        let reading = Reading {
            branches: Branches::Only(place),
            ..Handover::Saved(None).into()
        };
        learn_from(
            &mut redactor,
            &plan::load_with(&sources, reading).spec,
            &read,
        );
    }
    for part in &whole.others_parts {
        redactor.learn_text(&String::from_utf8_lossy(&part.body));
    }
    // Each is read alone too, since a later source may have replaced a secret.
    for source in &sources {
        learn_from(
            &mut redactor,
            &plan::load(std::slice::from_ref(source)).spec,
            &read,
        );
        // What did not parse is taken as text.
        if whole
            .problems
            .iter()
            .any(|it| it.to_string().contains(&source.name))
        {
            let bytes = source.bytes.as_deref().unwrap_or_default();
            for part in envelope::open(&source.name, bytes, &mut Vec::new()).unwrap_or_default() {
                redactor.learn_text(&String::from_utf8_lossy(&part.body));
            }
            doubts.push(format!(
                "{} is invalid, so its secrets are only guessed at",
                source.name
            ));
        }
    }
    if let Ok(Some((_, call))) = handover::saved(host) {
        let alone = plan::load_with(&[], Handover::Saved(Some(&call)));
        learn_from(&mut redactor, &alone.spec, &read);
    }
    let last_good = State::of_last_writer::<LastGood>(host).ok().flatten();
    if let Some(saved) = last_good.and_then(|state| state.find::<LastGood>().ok()?) {
        learn_from(&mut redactor, &saved.spec, &read);
        let given = saved
            .spec
            .references()
            .filter_map(|it| saved.fetched.get(it));
        given.for_each(|bytes| learn_content(&mut redactor, bytes));
    } else if !whole.choices.missing.is_empty() {
        doubts.push("the includes' secrets are known only where a file has them".to_owned());
    }
    // Nothing is run or fetched for a secret, but what it gave is in the file that it was for.
    for (path, entry) in &manifest.0 {
        if let Some((masked, bytes)) = entry.masked.as_ref().and_then(|it| Some((it, read(path)?)))
        {
            learn_from_file(&mut redactor, path, masked, &bytes);
        }
    }
    (redactor, doubts)
}

/// `masked` is what the file is shown as.
fn learn_from_file(redactor: &mut Redactor, path: &str, masked: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let parse = |text: &str| {
        serde_json::from_str::<Value>(text)
            .ok()
            .or_else(|| toml::to_json(text))
    };
    if masked == HIDDEN {
        learn_content(redactor, bytes);
    } else if path.ends_with(".env") {
        (assignments(&text, false).iter()).for_each(|(_, value)| redactor.learn_secret(value));
    } else if let Some((document, masked)) = parse(&text).zip(parse(masked)) {
        redactor.learn_masked(&document, &masked);
    }
}

/// A large file is a program or data. Searching for each of its lines would take minutes.
fn learn_content(redactor: &mut Redactor, bytes: &[u8]) {
    if let Some(text) = str::from_utf8(bytes)
        .ok()
        .filter(|it| it.len() <= LARGEST_CONTENT)
    {
        redactor.learn_secret(text);
    }
}

async fn ask_cloud(options: Result<Options>, mut settings: Metadata) -> Result<Option<Vec<u8>>> {
    let options = options?;
    if !options.reads_user_data {
        return Ok(None);
    }
    settings.timeout = METADATA_TIMEOUT;
    let settings = (&settings).into();
    let platform = platform::connect(&options.host, options.cloud, &options.endpoints, settings)?;
    let user_data = async {
        match (platform.user_data().await?, platform.provisioning()) {
            (None, Some(provisioning)) => provisioning.custom_data().await,
            (given, _) => Ok(given),
        }
    };
    // Within a step, retries are not each logged.
    let asked = timeout(METADATA_TIMEOUT.duration() * 2, step("metadata", user_data));
    asked.await.context("it is slow to come")?
}

fn learn_from(redactor: &mut Redactor, spec: &Spec, read: &dyn Fn(&str) -> Option<Vec<u8>>) {
    let of_services = spec.environment.0.values().flat_map(|it| it.values());
    for secret in spec
        .secrets()
        .chain(of_services.filter(|it| it.inline().is_none()))
    {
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
            Secret::Remote(_) => {}
        }
    }
    for (name, value) in spec.environment.0.values().flatten() {
        let value = value.inline().unwrap_or_default();
        if is_secret_name(name.as_str()) {
            redactor.learn_secret(value);
        } else if !PUBLIC_VARIABLES
            .iter()
            .any(|it| it.eq_ignore_ascii_case(name.as_str()))
        {
            redactor.learn_text(value);
        }
    }
    for script in &spec.scripts {
        redactor.learn_text(script.run.reveal());
    }
    let runtime = serde_json::to_value(&spec.containerd).unwrap_or_default();
    redactor.learn_masked(&runtime, &mask_document(&runtime));
}
