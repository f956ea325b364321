//! Managed files that have left the configuration: removed, or the image's own put back.

use std::collections::BTreeSet;

use anyhow::Result;

use super::write::{self, Write};
use crate::apply::inspection::{FileAction, Inspection};
use crate::apply::manifest::Entry;
use crate::apply::node::registration;
use crate::host::files::Snapshot;
use crate::host::progress;
use crate::host::state::State;
use crate::plan::file::{Content, File};

pub async fn apply(state: &State, planned: &[File]) -> Result<()> {
    let mut found = Inspection::new(state)?;
    found.credentials = registration::credentials(&state.host)?;
    inspect(&mut found, planned)?;
    if found.writes.is_empty() {
        return write::commit(&found).await;
    }
    let removal = async {
        progress::note(Vec::from_iter(found.writes.keys().cloned()).join(", "));
        write::commit(&found).await
    };
    progress::step("stale files", removal).await
}

pub fn inspect(found: &mut Inspection, planned: &[File]) -> Result<()> {
    for (path, entry) in found.manifest()?.0.clone() {
        match planned
            .iter()
            .find(|file| file.path == path)
            .map(|file| &file.content)
        {
            Some(Content::Lines(lines)) => keep_lines(found, &path, &entry, lines)?,
            Some(_) => {}
            None => {
                let current = found.file(&path)?;
                if !entry.is_of_whole_file() || entry.wrote(current.as_ref()) {
                    undo(found, &path, &entry)?;
                } else if current.is_none() || is_same(current.as_ref(), entry.original.as_ref()) {
                    found.manifest()?.0.remove(&path);
                } else if !found.credentials.contains(&path) {
                    found.warnings.push(format!(
                        "{path} has left the configuration, but is kept, because it may have \
                         been edited; remove it if it is not needed"
                    ));
                }
            }
        }
    }
    Ok(())
}

/// Notes that the file is to be as it was before nodeboot, and forgets it.
pub fn undo(found: &mut Inspection, path: &str, entry: &Entry) -> Result<()> {
    if !entry.is_of_whole_file() {
        keep_lines(found, path, entry, &[])?;
    } else if !is_same(found.file(path)?.as_ref(), entry.original.as_ref()) {
        let write = Write {
            path,
            action: entry
                .original
                .as_ref()
                .map_or(FileAction::Remove, |_| FileAction::Restore),
            wanted: entry.original.clone(),
            masked: None,
            read_by: entry.read_by.as_deref(),
        };
        write.add_to(found, Some(entry))?;
    }
    found.manifest()?.0.remove(path);
    Ok(())
}

/// Takes out the lines that nodeboot added, but for `wanted`.
fn keep_lines(found: &mut Inspection, path: &str, entry: &Entry, wanted: &[String]) -> Result<()> {
    let (kept, stale): (BTreeSet<_>, _) = entry
        .lines
        .iter()
        .flatten()
        .cloned()
        .partition(|it| wanted.contains(it));
    found
        .manifest()?
        .0
        .entry(path.to_owned())
        .or_default()
        .lines = Some(kept);
    let before = found.file(path)?.unwrap_or_default().bytes;
    let lines = before.split_inclusive(|byte| *byte == b'\n');
    let is_stale = |line: &[u8]| {
        stale
            .iter()
            .any(|it| it.as_bytes() == line.trim_ascii_end())
    };
    let after = Vec::from_iter(lines.filter(|line| !is_stale(line))).concat();
    if after == before {
        return Ok(());
    }
    write::edit(
        found,
        path,
        after,
        FileAction::Restore,
        entry.read_by.as_deref(),
    )
}

fn is_same(one: Option<&Snapshot>, other: Option<&Snapshot>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => one.has_content_of(other) && one.link == other.link,
        _ => one.is_none() && other.is_none(),
    }
}
