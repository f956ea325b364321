//! The manifest: every file that nodeboot manages, with what it wrote and what was there before.

pub mod migration;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use ring::digest::{SHA256, digest as sha};
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::host::files::{PRIVATE, PUBLIC, Snapshot};
use crate::host::state::{INSTANCE_FOLDER, Record, State};
use crate::plan::registries::edited;

/// By path. The files come along with an image, so it holds whichever instance wrote it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest(pub BTreeMap<String, Entry>);

impl Record for Manifest {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "files";
    const IS_SHARED: bool = true;
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Entry {
    /// What was there before, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<Snapshot>,
    /// Even if it is private, it holds none of this node's secrets.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_original_clean: bool,
    /// Of nodeboot's last two texts. It is saved before a write, so the file may have either.
    pub digests: Vec<String>,
    /// The lines that nodeboot added, where the file is someone else's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<BTreeSet<String>>,
    pub read_by: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<String>,
    /// The configuration gave it an owner.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_owner: bool,
    /// The topmost of the folders that were made for it, if they are to go with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// For a file that is filled from references, the instance on which they were last read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filled_on: Option<String>,
    /// For a file with secrets, its text without them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub masked: Option<String>,
    /// Where an amended file may have credentials that nodeboot put in, as JSON pointers.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub logins: BTreeSet<String>,
    /// For a file that scripts may edit, the [`plan_digest`] of the text that they were given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planned: Option<String>,
}

impl Entry {
    pub fn is_of_whole_file(&self) -> bool {
        self.lines.is_none()
    }

    /// Whether the file is as nodeboot wrote it.
    pub fn wrote(&self, file: Option<&Snapshot>) -> bool {
        file.is_some_and(|file| self.digests.contains(&digest(&file.bytes)))
    }

    /// What takes the original's place once someone has edited a file that has nodeboot's logins.
    pub fn without_logins(&self, edited: Option<&Snapshot>) -> Option<Snapshot> {
        let edited = edited.filter(|_| !self.logins.is_empty())?;
        let original = self.original.clone().unwrap_or(Snapshot::new([], PUBLIC));
        let [theirs, before] = [edited, &original].map(|it| String::from_utf8_lossy(&it.bytes));
        let cleaned = edited::take_out(&theirs, &before, &self.logins)?;
        Some(Snapshot {
            bytes: cleaned.text.into(),
            mode: if cleaned.is_private {
                PRIVATE
            } else {
                original.mode
            },
            link: None,
            ..original
        })
    }
}

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(sha(&SHA256, bytes))
}

/// It differs on another instance, where the scripts run again and so need the file unedited.
pub fn plan_digest(instance: &str, bytes: &[u8]) -> String {
    digest(&[instance.as_bytes(), b"\n", bytes].concat())
}

impl Manifest {
    pub fn load(host: &Host) -> Result<Self> {
        let saved = State::shared(host).find()?;
        saved.map_or_else(|| migration::read(host), Ok)
    }
}
