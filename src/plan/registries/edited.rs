//! Taking registries' credentials out of a runtime's configuration that someone has edited.

use std::collections::BTreeSet;

use serde_json::Value;

use super::rancher;
use crate::document::toml;
use crate::plan::masking::mask_document;
use crate::plan::runtime::{CRI, IMAGES};

/// The configuration without nodeboot's credentials.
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
        let theirs = original.pointer(&format!("{place}/auth"));
        for place in in_each_schema(place) {
            restore(&mut document, &place, theirs);
        }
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

/// `containerd config migrate` moves the credentials to a later schema's plugin.
fn in_each_schema(place: &str) -> Vec<String> {
    match place
        .strip_prefix("/plugins/")
        .and_then(|it| it.split_once('/'))
    {
        Some((_, rest)) => ["cri", CRI, IMAGES]
            .map(|it| format!("/plugins/{it}/{rest}"))
            .into(),
        None => vec![place.to_owned()],
    }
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
