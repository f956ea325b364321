//! The one way in which a file is put in place or removed.

use std::path::Path;

use anyhow::Result;

use super::masking::mask;
use crate::apply::inspection::{Change, FileAction, FileChange, Inspection};
use crate::apply::manifest::{Entry, Manifest, migration};
use crate::host::files::{self, PRIVATE, PUBLIC, Snapshot};
use crate::host::progress;
use crate::storage::fstab;

pub struct Write<'a> {
    pub path: &'a str,
    pub action: FileAction,
    /// `None` is a removal.
    pub wanted: Option<Snapshot>,
    /// The new text without its secrets, where that is known.
    pub masked: Option<String>,
    pub read_by: Option<&'a str>,
}

impl Write<'_> {
    /// Notes the write, and what systemd is owed for it. `entry` is the file's in the manifest.
    pub fn add_to(self, found: &mut Inspection, entry: Option<&Entry>) -> Result<()> {
        let current = found.file(self.path)?;
        let text_of = |file: Option<&Snapshot>| {
            String::from_utf8(file.cloned().unwrap_or_default().bytes).ok()
        };
        let foreign = |file: Option<&Snapshot>| {
            mask(&text_of(file).filter(|_| !file.is_some_and(Snapshot::is_private))?)
        };
        let has_secrets = self.wanted.iter().any(Snapshot::is_private)
            || entry.is_some_and(|it| it.masked.is_some())
            || current.iter().any(Snapshot::is_private);
        let before = match entry {
            Some(entry) if entry.wrote(current.as_ref()) => (entry.masked.clone())
                .or_else(|| text_of(current.as_ref()).filter(|_| !has_secrets)),
            // Someone else's version of a private file may hold secrets of the same kind.
            _ if current.is_some() && has_secrets => None,
            _ => foreign(current.as_ref()),
        };
        found.changes.push(Change::File(FileChange {
            path: self.path.to_owned(),
            mode: self
                .wanted
                .as_ref()
                .or(current.as_ref())
                .map_or(0, |it| it.mode),
            action: self.action,
            before,
            after: self.masked.or_else(|| foreign(self.wanted.as_ref())),
        }));
        if !matches!(self.action, FileAction::Keep | FileAction::MayReplace) {
            found.queue.reload |= self.path.contains("/systemd/") || self.path == fstab::PATH;
            found.queue.restarts.extend(self.read_by.map(str::to_owned));
            found.writes.insert(self.path.to_owned(), self.wanted);
        }
        Ok(())
    }
}

/// Notes the removal of a file that is not in the manifest, if it exists.
pub fn remove(found: &mut Inspection, path: &str) -> Result<()> {
    if found.file(path)?.is_none() {
        return Ok(());
    }
    let (action, wanted, masked, read_by) = (FileAction::Remove, None, None, None);
    Write {
        path,
        action,
        wanted,
        masked,
        read_by,
    }
    .add_to(found, None)
}

/// The same for what a killed write of `path` left, which may hold a secret.
pub fn remove_draft(found: &mut Inspection, path: &str) -> Result<()> {
    remove(found, &files::draft_of(Path::new(path)).to_string_lossy())
}

/// Notes new bytes for a file that others write too. It keeps its mode, owner and any link to it.
pub fn edit(
    found: &mut Inspection,
    path: &str,
    bytes: Vec<u8>,
    action: FileAction,
    read_by: Option<&str>,
) -> Result<()> {
    found.shared.insert(path.to_owned());
    let (action, wanted) = match found.file(path)? {
        Some(current) => (
            action,
            Snapshot {
                bytes,
                link: None,
                ..current
            },
        ),
        None => (FileAction::Create, Snapshot::new(bytes, PUBLIC)),
    };
    Write {
        path,
        action,
        wanted: Some(wanted),
        masked: None,
        read_by,
    }
    .add_to(found, None)
}

/// Makes the writes that were noted. What systemd is owed and the manifest are saved first, so
/// that a kill leaves no file that nodeboot has forgotten.
pub async fn commit(found: &Inspection) -> Result<()> {
    let (state, host) = (&found.state, &found.state.host);
    found.warnings.iter().for_each(progress::warn);
    let mut saved = None;
    if !found.writes.is_empty() || !found.records.is_empty() {
        found.queue.save(state).await?;
        saved = (found.manifest.as_ref()).map(|(before, after)| intent(before, after, found));
        let record = saved.as_ref().map(|it| state.encode(it)).transpose()?;
        let (mut replaced, mut removed) = (Vec::new(), Vec::new());
        for (path, wanted) in found.writes.clone() {
            let target = found
                .shared
                .contains(&path)
                .then(|| host.path(&path).canonicalize());
            let real = target
                .and_then(Result::ok)
                .unwrap_or_else(|| host.path(path));
            match wanted {
                Some(wanted) => replaced.push((real, wanted)),
                None => removed.push(real),
            }
        }
        let records = found.records.iter().cloned();
        replaced.extend(records.map(|(path, json)| (path, Snapshot::new(json, PRIVATE))));
        let write = move || {
            (record.iter()).try_for_each(|(path, json)| files::write(path, json, PRIVATE))?;
            // A record may say that these have gone.
            removed.iter().try_for_each(|path| files::remove(path))?;
            files::replace_all(&replaced)
        };
        host.writer().await.run(write).await?;
    }
    if let Some((before, after)) = &found.manifest {
        if saved.as_ref().unwrap_or(before) != after {
            state.save(after).await?;
        }
        migration::remove_records(state).await?;
    }
    Ok(())
}

/// The manifest that is true whether or not each write has been made.
fn intent(before: &Manifest, after: &Manifest, found: &Inspection) -> Manifest {
    let mut entries = before.0.clone();
    for (path, mut entry) in after.0.clone() {
        // Otherwise the old text would pass for a script's edit of the new.
        entry.planned.take_if(|_| found.writes.contains_key(&path));
        let leaving = entries.remove(&path).and_then(|earlier| earlier.lines);
        entry.lines = entry
            .lines
            .map(|lines| &lines | &leaving.unwrap_or_default());
        entries.insert(path, entry);
    }
    Manifest(entries)
}
