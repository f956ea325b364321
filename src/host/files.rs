//! Atomic files: a reader, or the next boot after a power cut, sees all of a write or none.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

pub const PUBLIC: u32 = 0o644;
pub const PRIVATE: u32 = 0o600;

/// The bytes of a file, or `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    absent_as_none(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))
}

/// Whether the file already has exactly this content and mode.
pub fn holds(path: &Path, content: &[u8], mode: u32) -> bool {
    fs::metadata(path).is_ok_and(|found| found.permissions().mode() & 0o7777 == mode)
        && fs::read(path).is_ok_and(|found| found == content)
}

/// Replaces the file, durably, unless it is already right. Says whether it changed.
pub fn write(path: &Path, content: &[u8], mode: u32) -> Result<bool> {
    if holds(path, content, mode) {
        return Ok(false);
    }
    replace_all(&[(path.to_owned(), content, mode)])?;
    Ok(true)
}

/// Replaces several files, durably. All go through each stage together, so that the disk is
/// waited for about twice in all, and not twice for each.
pub fn replace_all(files: &[(PathBuf, &[u8], u32)]) -> Result<()> {
    let failed = |path: &Path| format!("cannot write {}", path.display());
    let mut drafts = Vec::new();
    for (path, content, mode) in files {
        drafts.push((
            path,
            draft(path, content, *mode).with_context(|| failed(path))?,
        ));
    }
    for (path, (_, file)) in &drafts {
        file.sync_all().with_context(|| failed(path))?;
    }
    for (path, (draft, _)) in &drafts {
        fs::rename(draft, path).with_context(|| failed(path))?;
    }
    let mut synced = BTreeSet::new();
    for (path, _) in drafts
        .iter()
        .filter(|(path, _)| synced.insert(path.parent()))
    {
        sync_folder_of(path).with_context(|| failed(path))?;
    }
    Ok(())
}

/// Removes a file, durably. Says whether there was one.
pub fn remove(path: &Path) -> Result<bool> {
    let removed = fs::remove_file(path).and_then(|()| sync_folder_of(path));
    let removed = absent_as_none(removed);
    Ok(removed
        .with_context(|| format!("cannot remove {}", path.display()))?
        .is_some())
}

fn draft(path: &Path, content: &[u8], mode: u32) -> io::Result<(PathBuf, File)> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidFilename.into());
    };
    fs::create_dir_all(folder)?;
    // A fixed name, so that killed runs leave no growing litter; its suffix keeps it out
    // of every drop-in folder's sight.
    let draft = folder.join(format!(".{}.nodeboot-draft", name.display()));
    absent_as_none(fs::remove_file(&draft))?;
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(&draft)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.write_all(content)?;
    // Only a hint, which starts the writing without waiting for it.
    let _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    Ok((draft, file))
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) => File::open(folder)?.sync_all(),
        None => Ok(()),
    }
}

fn absent_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
