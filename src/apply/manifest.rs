//! The manifest: every file that nodeboot manages, with what it wrote and what was there before.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use ring::digest::{SHA256, digest as sha};
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::host::files::Snapshot;
use crate::host::state::{INSTANCE_FOLDER, Record, State};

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
    pub original: Option<Snapshot>,
    /// Of what nodeboot wrote last, and before that. It is saved first, so the file may have either.
    pub digests: Vec<String>,
    /// The lines that nodeboot added, where the file is someone else's.
    pub lines: Option<BTreeSet<String>>,
    pub read_by: Option<String>,
    /// For a file with secrets, its text without them.
    pub masked: Option<String>,
    /// For a file that scripts may edit, the [`plan_digest`] of the text that they were given.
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
}

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(sha(&SHA256, bytes))
}

/// It differs on another instance, where the scripts run again and so need the file unedited.
pub fn plan_digest(instance: &str, bytes: &[u8]) -> String {
    digest(&[instance.as_bytes(), b"\n", bytes].concat())
}

/// Release 0.1.0's list of the files that it created.
#[derive(Default, Serialize, Deserialize)]
struct CreatedFiles(BTreeSet<String>);

impl Record for CreatedFiles {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "belongings";
    const IS_SHARED: bool = true;
}

/// Release 0.1.0's copy of the files that scripts may edit.
#[derive(Default, Serialize, Deserialize)]
struct EditableFiles(BTreeMap<String, String>);

impl Record for EditableFiles {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "kubelet-files";
}

impl Manifest {
    /// The manifest as it is saved, and as it is with release 0.1.0's records migrated.
    pub fn load(host: &Host) -> Result<(Self, Self)> {
        let shared = State::shared(host);
        if let Some(saved) = shared.find::<Self>()? {
            return Ok((saved.clone(), saved));
        }
        let created = shared.load::<CreatedFiles>()?.0.into_iter();
        let mut entries = BTreeMap::from_iter(created.map(|path| (path, Entry::default())));
        if let Some(state) = State::of_last_writer::<EditableFiles>(host)? {
            for (path, text) in state.load::<EditableFiles>()?.0 {
                let original = Snapshot::of(&host.path(&path))?;
                let entry = entries.entry(path).or_insert(Entry {
                    original,
                    ..Entry::default()
                });
                entry.digests = vec![digest(text.as_bytes())];
                entry.planned = Some(plan_digest(&state.instance, text.as_bytes()));
            }
        }
        Ok((Self::default(), Self(entries)))
    }

    pub async fn save(&self, state: &State) -> Result<()> {
        state.save(self).await?;
        state.remove::<CreatedFiles>().await?;
        state.remove::<EditableFiles>().await
    }
}
