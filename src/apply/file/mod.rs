//! Files: what each must become, and its entry in the manifest.

pub mod write;

use anyhow::{Context, Result};

use super::inspection::{FileAction, Inspection};
use super::manifest::{Entry, digest, migration, plan_digest};
use super::secret::{self, Filled};
use crate::host::files::{PRIVATE, PUBLIC, Snapshot};
use crate::host::progress;
use crate::host::state::State;
use crate::plan::file::{Content, File, Tracking};
use write::Write;

pub async fn apply(state: &State, files: &[File]) -> Result<()> {
    let mut found = Inspection::new(state)?;
    inspect(&mut found, files).await?;
    commit(&found, files).await
}

/// Makes the writes that were found for `files`, and says so on the current step.
pub async fn commit(found: &Inspection, files: &[File]) -> Result<()> {
    write::commit(found).await?;
    if files.iter().any(|it| it.tracking != Tracking::Untracked) {
        let is_written = |file: &&File| found.writes.contains_key(&file.path);
        match (files.iter().filter(is_written).count(), files) {
            (0, _) => progress::skipped("already right"),
            (_, [only]) => progress::note(&only.path),
            (count, _) => progress::note(format!("wrote {count} of {}", files.len())),
        }
    }
    Ok(())
}

pub async fn inspect(found: &mut Inspection, files: &[File]) -> Result<()> {
    for file in files {
        match &file.content {
            Content::Absent => write::remove(found, &file.path)?,
            Content::Lines(lines) => add_lines(found, file, lines)?,
            Content::Text(text) | Content::Amended(text) | Content::Private { text, .. } => {
                replace(found, file, Filled::Text(text.clone()))?;
            }
            Content::Json { masked, secrets } => {
                let filled = secret::fill(found, &file.path, masked, secrets).await?;
                replace(found, file, filled)?;
            }
        }
    }
    Ok(())
}

fn replace(found: &mut Inspection, file: &File, filled: Filled) -> Result<()> {
    let current = found.file(&file.path)?;
    let is_tracked = file.tracking != Tracking::Untracked;
    let entry = if is_tracked {
        found.manifest()?.0.get(&file.path).cloned()
    } else {
        None
    };
    let mode = if file.content.is_private() {
        PRIVATE
    } else {
        PUBLIC
    };
    let mut wanted = match &filled {
        Filled::Text(text) => Snapshot::new(text.as_str(), mode),
        Filled::AsItIs | Filled::Unknown => Snapshot::new(file.content.masked(), mode),
    };
    if let (Content::Amended(_), Some(current)) = (&file.content, &current) {
        wanted = Snapshot {
            bytes: wanted.bytes,
            link: None,
            ..as_its_owner_had_it(current, entry.as_ref()).clone()
        };
    }
    let planned = (file.tracking == Tracking::Editable)
        .then(|| plan_digest(&found.state.instance, &wanted.bytes));
    let is_as_planned = planned.is_some() && entry.as_ref().is_some_and(|it| it.planned == planned);
    let earlier_text = entry.as_ref().and_then(|it| it.masked.as_ref());
    let has_new_text = earlier_text.is_some_and(|text| *text != file.content.masked());
    let action = match (&filled, &current) {
        (_, None) => FileAction::Create,
        (Filled::AsItIs, _) => FileAction::Keep,
        (Filled::Unknown, _) if !has_new_text => FileAction::MayReplace,
        (_, Some(current)) if current.has_content_of(&wanted) => FileAction::Keep,
        // An empty file is what a power cut leaves of a script's edit.
        (_, Some(current)) if is_as_planned && !current.bytes.is_empty() => FileAction::Keep,
        _ => FileAction::Replace,
    };
    let write = Write {
        path: &file.path,
        action,
        current: current.as_ref(),
        wanted: Some(wanted.clone()),
        content: Some(&file.content),
        entry: entry.as_ref(),
        read_by: file.read_by.as_deref(),
    };
    write.add_to(found);
    if is_tracked && matches!(filled, Filled::Text(_)) {
        let entry = Entry {
            planned,
            ..updated(entry, file, current, &wanted)
        };
        found.manifest()?.0.insert(file.path.clone(), entry);
    } else if let Some(mut entry) = entry {
        migration::adopt_digest(&mut entry, current.as_ref());
        found.manifest()?.0.insert(file.path.clone(), entry);
    }
    Ok(())
}

/// An amended file keeps its mode and owner. Release 0.1.0 made it public, and that is undone.
fn as_its_owner_had_it<'a>(current: &'a Snapshot, entry: Option<&'a Entry>) -> &'a Snapshot {
    let ours = entry.filter(|it| it.wrote(Some(current)) && current.mode == PUBLIC);
    ours.and_then(|it| it.original.as_ref()).unwrap_or(current)
}

/// The file's entry in the manifest, once it is to go from `current` to `wanted`.
fn updated(
    entry: Option<Entry>,
    file: &File,
    current: Option<Snapshot>,
    wanted: &Snapshot,
) -> Entry {
    let is_private = file.content.is_private();
    let is_right = current.as_ref().is_some_and(|it| it.has_content_of(wanted));
    // A file that already has this node's secrets cannot be the image's.
    let original = current.clone().filter(|_| !(is_private && is_right));
    // Nor can one that ends with the boot.
    let original = original.filter(|_| !file.path.starts_with("/run/"));
    let mut entry = entry.unwrap_or(Entry {
        original,
        ..Entry::default()
    });
    let is_ours = entry.wrote(current.as_ref());
    let latest = digest(&wanted.bytes);
    if entry.digests.last() != Some(&latest) {
        let earlier = current
            .as_ref()
            .filter(|_| is_ours)
            .map(|it| digest(&it.bytes));
        entry.digests = earlier.into_iter().chain([latest]).collect();
    }
    if matches!(file.content, Content::Amended(_)) && !is_ours {
        entry.original = current;
    }
    entry.read_by.clone_from(&file.read_by);
    entry.masked = is_private.then(|| file.content.masked());
    entry
}

fn add_lines(found: &mut Inspection, file: &File, lines: &[String]) -> Result<()> {
    let bytes = found.file(&file.path)?.unwrap_or_default().bytes;
    let text = String::from_utf8(bytes).with_context(|| format!("cannot add to {}", file.path))?;
    let added = Vec::from_iter(
        lines
            .iter()
            .filter(|line| !text.lines().any(|it| it == *line)),
    );
    let entry = found.manifest()?.0.entry(file.path.clone()).or_default();
    entry.read_by.clone_from(&file.read_by);
    entry
        .lines
        .get_or_insert_default()
        .extend(added.iter().copied().cloned());
    let (action, text) = if added.is_empty() {
        (FileAction::Keep, text)
    } else {
        let all = text.lines().chain(added.into_iter().map(String::as_str));
        (
            FileAction::AddTo,
            all.flat_map(|line| [line, "\n"]).collect(),
        )
    };
    write::edit(
        found,
        &file.path,
        text.into(),
        action,
        file.read_by.as_deref(),
    )
}
