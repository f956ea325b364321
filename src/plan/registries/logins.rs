//! Registries' credentials in a runtime's configuration: putting them in, and taking them out.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::rancher;
use crate::document::toml;
use crate::plan::file::{Content, Encoding, HIDDEN, Piece};
use crate::plan::masking::mask_document;
use crate::spec::registry::{Credentials, Registries, RegistryHost};
use crate::spec::{KeyProblem, Secret};

/// The secrets of a document, each of which has a marker in its place until it is written.
#[derive(Default)]
pub(super) struct Logins(Vec<Secret>);

impl Logins {
    /// By host, what both containerd and k3s have under `configs`.
    pub fn configs(&mut self, registries: &Registries, name: fn(&RegistryHost) -> &str) -> Value {
        let mut configs = json!({});
        for (host, registry) in &registries.0 {
            if let Some(Credentials { username, password }) = &registry.credentials {
                let auth =
                    json!({ "username": self.mark(username), "password": self.mark(password) });
                configs[name(host)] = json!({ "auth": auth });
            }
        }
        configs
    }

    fn mark(&mut self, secret: &Secret) -> String {
        self.0.push(secret.clone());
        marker(self.0.len() - 1)
    }

    /// `render` writes strings in double quotes.
    pub fn content(
        self,
        document: &Value,
        render: fn(&Value) -> Result<String, KeyProblem>,
    ) -> Result<Content, KeyProblem> {
        let (text, hidden) = (render(document)?, mask_document(document));
        if hidden == *document && self.0.is_empty() {
            return Ok(Content::Text(text));
        }
        let mut found = Vec::new();
        for (index, secret) in self.0.into_iter().enumerate() {
            let quoted = format!("\"{}\"", marker(index));
            found.extend(text.find(&quoted).map(|at| (at..at + quoted.len(), secret)));
        }
        found.sort_unstable_by_key(|(range, _)| range.start);
        let between = |range| Piece::Text(text.get(range).map_or(String::new(), str::to_owned));
        let (mut pieces, mut done) = (Vec::new(), 0);
        for (range, secret) in found {
            pieces.extend([
                between(done..range.start),
                Piece::Secret(secret, Encoding::Quoted),
            ]);
            done = range.end;
        }
        pieces.push(between(done..text.len()));
        let masked = render(&hidden)?;
        Ok(Content::Template { pieces, masked })
    }
}

fn marker(index: usize) -> String {
    format!("{HIDDEN}-{index}")
}

/// The JSON pointer of each host that has credentials in `configs`, which goes at `pointer`.
pub(super) fn places(pointer: &str, configs: &Value) -> BTreeSet<String> {
    let hosts = configs.as_object().into_iter().flatten();
    let with_login = hosts.filter(|(_, config)| config.get("auth").is_some());
    with_login
        .map(|(host, _)| format!("{pointer}/{host}"))
        .collect()
}

/// A configuration that someone has edited, without nodeboot's credentials.
pub struct Cleaned {
    pub text: String,
    /// It has other secrets.
    pub is_private: bool,
}

/// Gives each of `places` the credentials that it has in `original`, if any. `None` if that changes
/// nothing, or if `edited` cannot be read.
pub fn take_out(edited: &str, original: &str, places: &BTreeSet<String>) -> Option<Cleaned> {
    let is_containerds = places.first()?.starts_with("/plugins/");
    let parse = |text: &str| {
        if is_containerds {
            toml::to_json(text.trim_start_matches('\u{feff}'))
        } else {
            rancher::read("", text).ok()
        }
    };
    let (before, original) = (parse(edited)?, parse(original).unwrap_or_default());
    let mut document = before.clone();
    for place in places {
        restore(
            &mut document,
            place,
            original.pointer(&format!("{place}/auth")),
        );
    }
    let changed = (document != before).then_some(document)?;
    let text = if is_containerds {
        toml::from_json(&changed).ok()?
    } else {
        format!("{changed:#}\n")
    };
    let is_private = mask_document(&changed) != changed;
    Some(Cleaned { text, is_private })
}

/// A host that is left with no setting goes too.
fn restore(document: &mut Value, place: &str, theirs: Option<&Value>) -> Option<()> {
    let (pointer, host) = place.rsplit_once('/')?;
    let configs = document.pointer_mut(pointer)?.as_object_mut()?;
    let config = configs.get_mut(host)?.as_object_mut()?;
    config.remove("auth")?;
    config.extend(theirs.map(|auth| ("auth".to_owned(), auth.clone())));
    if config.is_empty() {
        configs.remove(host);
    }
    Some(())
}
