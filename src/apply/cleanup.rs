//! What has left the configuration: its kubelet is stopped, and its files are removed or the
//! image's own put back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;

use super::file::folders;
use super::file::write::{self, Write};
use super::inspection::{FileAction, Inspection};
use super::manifest::Entry;
use super::node::registration;
use super::unit;
use crate::host::files::Snapshot;
use crate::host::progress;
use crate::host::state::State;
use crate::plan::file::{Content, File};
use crate::plan::resource::{Cleanup, Unit};
use crate::plan::systemd::{template_of, unit_paths};

pub async fn apply(state: &State, cleanup: &Cleanup) -> Result<()> {
    let mut found = Inspection::new(state)?;
    let attempted = found.queue.attempted.len();
    inspect(&mut found, cleanup)?;
    let undoing = async {
        // A unit whose file has gone can no longer be named.
        unit::call_all(&found).await?;
        if found.queue.attempted.len() < attempted {
            found.queue.save(state).await?;
        }
        registration::keep_only(state, cleanup.kubelet_unit.as_ref()).await?;
        write::commit(&found).await
    };
    if found.writes.is_empty() {
        return undoing.await;
    }
    let removal = async {
        progress::note(Vec::from_iter(found.writes.keys().cloned()).join(", "));
        undoing.await
    };
    progress::step("stale files", removal).await
}

pub fn inspect(found: &mut Inspection, cleanup: &Cleanup) -> Result<()> {
    for name in registration::other_units(&found.state, cleanup.kubelet_unit.as_ref())? {
        unit::inspect(found, &Unit::Stop { name, unless: None });
    }
    found
        .credentials
        .extend(registration::credentials(&found.state.host)?);
    let mut planned = BTreeMap::new();
    planned.extend(cleanup.files.iter().map(|it| (&it.path, &it.content)));
    let mut stale = found.manifest()?.0.clone();
    for (path, entry) in stale.extract_if(.., |path, _| planned.contains_key(path)) {
        // A killed write may have been of a text that is no longer wanted.
        if entry.masked.is_some() && !found.writes.contains_key(&path) {
            write::remove_draft(found, &path)?;
        }
        if let Some(Content::Lines(lines)) = planned.get(&path) {
            keep_lines(found, &path, &entry, lines)?;
        }
    }
    stale.retain(|path, _| !cleanup.adopted_paths.contains(path));
    if !stale.is_empty() {
        pass_on_respelt(found, &mut stale, &cleanup.files)?;
    }
    let mut stops = no_longer_started(found, &cleanup.started_units)?;
    let mut readers = BTreeSet::new();
    readers.extend(stale.values().flat_map(|entry| &entry.restarts));
    readers.retain(|name| unit::is_installed(found, name));
    for (path, entry) in &stale {
        inspect_stale(found, path, entry)?;
    }
    readers.retain(|name| !unit::is_installed(found, name));
    stops.extend(readers.into_iter().cloned());
    stops.iter().for_each(|name| found.call(&["stop", name]));
    Ok(())
}

/// The units that an earlier run of this boot started. One that the image has may be running for
/// the image's own reasons, and is left out.
fn no_longer_started(found: &mut Inspection, planned: &[String]) -> Result<BTreeSet<String>> {
    let mut stops = BTreeSet::new();
    found.queue.started.retain(|name| planned.contains(name));
    let dropped = (found.queue.attempted).extract_if(.., |name| !planned.contains(name));
    for name in Vec::from_iter(dropped) {
        let files = [Some(name.clone()), template_of(&name)]
            .into_iter()
            .flatten();
        let mut paths = Vec::from_iter(files.flat_map(|it| Vec::from_iter(unit_paths(&it))));
        paths.retain(|path| found.exists(path));
        let entries = &found.manifest()?.0;
        let is_ours = |path: &String| entries.get(path).is_some_and(|it| it.original.is_none());
        stops.extend((!paths.is_empty() && paths.iter().all(is_ours)).then_some(name));
    }
    Ok(stops)
}

/// A file that is now named by way of another link, as `/usr/lib` for `/lib`, has not left.
fn pass_on_respelt(
    found: &mut Inspection,
    stale: &mut BTreeMap<String, Entry>,
    files: &[File],
) -> Result<()> {
    let host = found.state.host.clone();
    let real = |path: &str| folders::real_path(&host, path);
    let mut planned = BTreeMap::new();
    planned.extend(
        files
            .iter()
            .filter_map(|it| Some((real(&it.path)?, &it.path))),
    );
    for path in Vec::from_iter(stale.keys().cloned()) {
        let entries = &mut found.manifest()?.0;
        if let Some(respelt) = real(&path).and_then(|it| planned.get(&it))
            && let Some(new) = entries.get_mut(*respelt)
            && let Some(old) = stale.remove(&path)
        {
            let made = folders::made_for(&path, old.folder.as_deref()).len();
            let top = Path::new(respelt).ancestors().skip(1).take(made).last();
            new.folder = top.map(|it| it.to_string_lossy().into_owned());
            (new.original, new.is_original_clean) = (old.original, old.is_original_clean);
            entries.remove(&path);
        }
    }
    Ok(())
}

fn inspect_stale(found: &mut Inspection, path: &str, entry: &Entry) -> Result<()> {
    write::remove_draft(found, path)?;
    let is_safe = found.file(path).is_ok_and(|current| {
        let current = current.as_ref();
        current.is_none() || entry.wrote(current) || is_same(current, entry.original.as_ref())
    });
    if is_safe || !entry.is_of_whole_file() {
        return undo(found, path, entry);
    }
    if let Some(cleaned) = entry.without_logins(found.file(path).unwrap_or_default().as_ref()) {
        let original = Some(cleaned);
        return undo(
            found,
            path,
            &Entry {
                original,
                ..entry.clone()
            },
        );
    }
    if !found.credentials.contains(path) {
        found.warnings.push(format!(
            "{path} has left the configuration, but is kept, because it is not known to be as \
             nodeboot wrote it; remove it if it is not needed"
        ));
    }
    Ok(())
}

/// Notes that the file is to be as it was before nodeboot, and forgets it.
pub fn undo(found: &mut Inspection, path: &str, entry: &Entry) -> Result<()> {
    let current = found.file(path)?;
    if !entry.is_of_whole_file() {
        keep_lines(found, path, entry, &[])?;
    } else if !is_same(current.as_ref(), entry.original.as_ref()) {
        let write = Write {
            action: (entry.original.as_ref()).map_or(FileAction::Remove, |_| FileAction::Restore),
            wanted: entry.original.clone(),
            entry: Some(entry),
            read_by: entry.read_by.as_deref(),
            restarts: &entry.restarts,
            ..Write::removal(path, current.as_ref())
        };
        write.add_to(found);
    }
    (found.stale_folders).extend(folders::made_for(path, entry.folder.as_deref()));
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
        (Some(one), Some(other)) => {
            one.has_content_of(other)
                && one.link == other.link
                && (one.owner == other.owner || other.owner.is_none())
        }
        _ => one.is_none() && other.is_none(),
    }
}
