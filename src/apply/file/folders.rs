//! The folders of the user's files: what is in their way, and those that go with their last file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use walkdir::WalkDir;

use super::write::{self, Write};
use crate::apply::inspection::Inspection;
use crate::host::Host;
use crate::plan::file::File;

/// The topmost folder above `path` that is nodeboot's, or is about to be.
pub fn topmost(found: &mut Inspection, path: &str) -> Result<Option<String>> {
    recall(found)?;
    let is_ours = |folder: &&Path| {
        found.made_folders.iter().any(|all| all.contains(*folder))
            || found.writes.contains_key(&*folder.to_string_lossy())
            || found.state.host.path(folder).symlink_metadata().is_err()
    };
    let top = Path::new(path)
        .ancestors()
        .skip(1)
        .take_while(is_ours)
        .last();
    Ok(top.map(|it| it.to_string_lossy().into_owned()))
}

fn recall(found: &mut Inspection) -> Result<()> {
    if found.made_folders.is_none() {
        let entries = found.manifest()?.0.iter();
        let mut all = BTreeSet::new();
        all.extend(entries.flat_map(|(path, entry)| made_for(path, entry.folder.as_deref())));
        found.made_folders = Some(all);
    }
    Ok(())
}

/// Removes nodeboot's own files above and beneath `path`, where a file has become a folder or a
/// folder a file. They cannot wait for the clean-up. One that has been edited stays in the way.
pub fn make_room(found: &mut Inspection, path: &str) -> Result<()> {
    recall(found)?;
    let (entries, start) = (&found.manifest()?.0, format!("{path}/"));
    let above = Path::new(path).ancestors().skip(1);
    let above = above.filter_map(|it| entries.get_key_value(it.to_str()?));
    let beneath = (entries.range(start.clone()..)).take_while(|it| it.0.starts_with(&start));
    let in_the_way = above.chain(beneath).filter(|it| it.1.original.is_none());
    for (other, entry) in Vec::from_iter(in_the_way.map(|it| (it.0.clone(), it.1.clone()))) {
        write::remove_draft(found, &other)?;
        // After a kill, the new folder may be there already.
        let is_folder = found.state.host.path(&other).is_dir();
        let current = if is_folder { None } else { found.file(&other)? };
        if entry.wrote(current.as_ref()) {
            let write = Write {
                entry: Some(&entry),
                restarts: &entry.restarts,
                ..Write::removal(&other, current.as_ref())
            };
            write.add_to(found);
        } else if current.is_some() {
            continue;
        }
        let made = made_for(&other, entry.folder.as_deref()).into_iter();
        (found.stale_folders).extend(made.filter(|it| it.starts_with(path)));
        found.manifest()?.0.remove(&other);
    }
    Ok(())
}

/// Fails, before anything is written, if what is left would keep `file` from its path.
pub fn require_room(found: &mut Inspection, file: &File) -> Result<()> {
    let Some((other, why)) = obstacle(found, &file.path) else {
        return Ok(());
    };
    let is_ours = found.manifest()?.0.contains_key(&*other.to_string_lossy());
    let advice = if is_ours && !file.may_displace {
        "; that file is nodeboot's, and only a whole run from the usual sources removes it"
    } else {
        ""
    };
    bail!("cannot write {}, because {why}{advice}", file.path)
}

/// What is in the way of a file at `path`, and how.
fn obstacle(found: &Inspection, path: &str) -> Option<(PathBuf, String)> {
    let (host, path) = (&found.state.host, Path::new(path));
    let is_going = |it: &Path| {
        found.stale_folders.contains(it) || found.writes.get(&*it.to_string_lossy()) == Some(&None)
    };
    let mut above = path.ancestors().skip(1);
    if let Some(nearest) = above.find(|it| host.path(it).symlink_metadata().is_ok())
        && !host.path(nearest).is_dir()
        && !is_going(nearest)
    {
        let why = format!("{} is not a folder, nor a link to one", nearest.display());
        return Some((nearest.to_owned(), why));
    }
    let real = host.path(path);
    if !real.is_dir() {
        return None;
    }
    let held = WalkDir::new(&real).min_depth(1).into_iter().flatten();
    let mut held = held.filter_map(|it| Some(path.join(it.path().strip_prefix(&real).ok()?)));
    match held.find(|it| !is_going(it)) {
        Some(other) => {
            let why = format!("it is a folder that holds {}", other.display());
            Some((other, why))
        }
        None => (!is_going(path)).then(|| (path.to_owned(), "it is a folder".to_owned())),
    }
}

/// Two paths that lead to one file would undo each other on every run.
pub fn refuse_twins(host: &Host, files: &[File]) -> Result<()> {
    let mut seen = BTreeMap::new();
    for File { path, .. } in files.iter().filter(|it| it.is_declared) {
        if let Some(other) = real_path(host, path).and_then(|it| seen.insert(it, path)) {
            bail!("{other} and {path} are one file, by way of a link; remove one of them");
        }
    }
    Ok(())
}

/// With the links among its folders followed.
pub fn real_path(host: &Host, path: &str) -> Option<PathBuf> {
    let (folder, name) = path.rsplit_once('/')?;
    Some(host.follow_links(folder)?.join(name))
}

/// The folders from the file's own up to `top`.
pub fn made_for(path: &str, top: Option<&str>) -> Vec<PathBuf> {
    let above = Path::new(path).ancestors().skip(1);
    let made = above.take_while(|folder| top.is_some_and(|top| folder.starts_with(top)));
    made.map(Path::to_owned).collect()
}
