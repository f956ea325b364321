//! Putting registries' credentials in a runtime's configuration.

use std::collections::BTreeSet;

use serde_json::{Value, json};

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
