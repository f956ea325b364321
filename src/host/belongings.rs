//! The files that this machine has only because it is a node, and that an image must not carry.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Host;
use super::state::{INSTANCE_FOLDER, Record, State};

#[derive(Default, Serialize, Deserialize)]
pub struct Belongings(BTreeSet<String>);

impl Record for Belongings {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "belongings";
}

/// Whichever instance noted them: the files came along with its image.
pub fn list(host: &Host) -> Result<BTreeSet<String>> {
    match State::of_last_writer::<Belongings>(host)? {
        Some(state) => Ok(state.load::<Belongings>()?.0),
        None => Ok(BTreeSet::new()),
    }
}

/// Called before the files are written, so that a kill cannot leave one unlisted.
pub fn note<'a>(
    host: &Host,
    state: &State,
    paths: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    let mut all = list(host)?;
    all.extend(paths.into_iter().map(str::to_owned));
    state.save(&Belongings(all))
}
