//! Files: what each must become, and its entry in the manifest.

pub mod folders;
mod template;
pub mod write;

use anyhow::{Context, Result, bail};
use nix::unistd::{getegid, geteuid};

use super::inspection::{FileAction, Inspection};
use super::manifest::{Entry, digest, migration, plan_digest};
use super::secret::{self, Filled};
use crate::host::files::{PRIVATE, PUBLIC, Snapshot};
use crate::host::progress;
use crate::plan::file::{Content, File, Tracking};
use write::Write;

pub async fn apply(mut found: Inspection, files: &[File]) -> Result<()> {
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
    folders::refuse_twins(&found.state.host, files)?;
    for file in files {
        if file.may_displace {
            folders::make_room(found, &file.path)?;
        }
        if file.is_declared {
            folders::require_room(found, file)?;
        }
        match &file.content {
            Content::Absent => write::remove(found, &file.path)?,
            Content::Lines(lines) => add_lines(found, file, lines)?,
            Content::Text(text) | Content::Private { text, .. } => {
                replace(found, file, Filled::Bytes(text.clone().into()))?;
            }
            Content::Template { pieces, .. } => {
                let filled = Box::pin(template::fill(found, &file.path, pieces)).await?;
                replace(found, file, filled)?;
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
    let is_private = file.content.is_private();
    let mode = file
        .mode
        .unwrap_or(if is_private { PRIVATE } else { PUBLIC });
    let mut wanted = match &filled {
        Filled::Bytes(bytes) => Snapshot::new(bytes.as_slice(), mode),
        Filled::AsItIs | Filled::Unknown => Snapshot::new(file.content.masked(), mode),
    };
    wanted.owner = owner(found, file)?;
    if let Some(current) = current.as_ref().filter(|_| file.is_amended && !is_private) {
        wanted = Snapshot {
            bytes: wanted.bytes,
            link: None,
            ..as_its_owner_had_it(current, entry.as_ref()).clone()
        };
    }
    let planned = (file.tracking == Tracking::Editable).then(|| {
        let given = (file.mode.is_some() || file.owner.is_some()).then_some((mode, wanted.owner));
        let given = given.map_or(String::new(), |it| format!("{it:?}"));
        plan_digest(&(found.state.instance.clone() + &given), &wanted.bytes)
    });
    // Where no owner is given, only one that nodeboot gave earlier is taken back.
    let has_owner = |current: &Snapshot| match wanted.owner {
        Some(_) => current.owner == wanted.owner,
        None => !entry.as_ref().is_some_and(|it| it.has_owner) || current.owner == Some(own_ids()),
    };
    let is_as_planned = planned.is_some() && entry.as_ref().is_some_and(|it| it.planned == planned);
    let earlier_text = entry.as_ref().and_then(|it| it.masked.as_ref());
    let has_new_text = earlier_text.is_some_and(|text| *text != file.content.masked());
    let action = match (&filled, &current) {
        (_, None) => FileAction::Create,
        (Filled::AsItIs, _) => FileAction::Keep,
        (Filled::Unknown, _) if !has_new_text => FileAction::MayReplace,
        (_, Some(current)) if current.has_content_of(&wanted) && has_owner(current) => {
            FileAction::Keep
        }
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
        restarts: &file.restarts,
    };
    write.add_to(found);
    if is_tracked && matches!(filled, Filled::Bytes(_)) {
        let is_template = matches!(file.content, Content::Template { .. });
        let folder = match &entry {
            Some(entry) => entry.folder.clone(),
            None if file.is_declared => folders::topmost(found, &file.path)?,
            None => None,
        };
        let entry = Entry {
            planned,
            folder,
            filled_on: is_template.then(|| found.state.instance.clone()),
            ..updated(entry, file, current, &wanted)
        };
        found.manifest()?.0.insert(file.path.clone(), entry);
    } else if let Some(mut entry) = entry {
        migration::adopt_digest(&mut entry, current.as_ref());
        found.manifest()?.0.insert(file.path.clone(), entry);
    }
    Ok(())
}

fn own_ids() -> (u32, u32) {
    (geteuid().as_raw(), getegid().as_raw())
}

fn owner(found: &mut Inspection, file: &File) -> Result<Option<(u32, u32)>> {
    let Some(owner) = &file.owner else {
        return Ok(None);
    };
    let table = |path| {
        anyhow::Ok(
            String::from_utf8_lossy(&found.file(path)?.unwrap_or_default().bytes).into_owned(),
        )
    };
    match owner.ids(&table("/etc/passwd")?, &table("/etc/group")?) {
        Ok((user, group)) => Ok(Some((
            user.unwrap_or(own_ids().0),
            group.unwrap_or(own_ids().1),
        ))),
        Err(name) => {
            let why = format!("there is no user or group {name} to own {}", file.path);
            if !found.is_preview {
                bail!(why);
            }
            // cloud-init or a script may yet make it.
            found.warnings.push(format!("as things stand, {why}"));
            Ok(None)
        }
    }
}

/// An amended file keeps its mode and owner. It gets them back if it has been made private for
/// a secret, or public by release 0.1.0.
fn as_its_owner_had_it<'a>(current: &'a Snapshot, entry: Option<&'a Entry>) -> &'a Snapshot {
    let ours = entry
        .filter(|it| it.wrote(Some(current)) && (current.mode == PUBLIC || it.masked.is_some()));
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
    // A file that already has the kubelet's secrets cannot be the image's.
    let original = current
        .clone()
        .filter(|_| file.is_declared || !(is_private && is_right));
    // Nor can one that ends with the boot.
    let original = original.filter(|_| !file.path.starts_with("/run/"));
    let mut entry = entry.unwrap_or(Entry {
        is_original_clean: file.is_declared,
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
    if file.is_amended && !is_ours {
        entry.original = entry.without_logins(current.as_ref()).or(current);
    }
    // Until the write has been made, the file has the earlier ones.
    entry.logins.retain(|_| !is_right);
    entry.logins.extend(file.logins.iter().cloned());
    entry.read_by.clone_from(&file.read_by);
    entry.restarts.clone_from(&file.restarts);
    entry.has_owner = file.owner.is_some();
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
