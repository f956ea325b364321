//! Atomic files: a reader, or the next boot after a power cut, sees all of a write or none.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::libc::{O_DIRECTORY, O_NONBLOCK};
use nix::sys::stat::makedev;
use rustix::fs::Dir;
use serde::{Deserialize, Serialize};

use super::xattrs::{self, Xattr};

pub const PUBLIC: u32 = 0o644;
pub const PRIVATE: u32 = 0o600;
/// Well within a service's usual limit of 1,024 open files.
const MOST_OPEN: usize = 128;
pub const USUAL_SIZE: usize = 4096;

/// Opens a file for reading. A pipe or a device, which could block or never end, is refused.
pub fn open(path: &Path) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .custom_flags(O_NONBLOCK)
        .open(path)?;
    let found = file.metadata()?;
    // A link to /dev/null is the usual way to mask a drop-in.
    if found.is_file() || found.is_dir() || found.rdev() == makedev(1, 3) {
        return Ok(file);
    }
    Err(io::Error::other("it is a pipe or a device, and not a file"))
}

/// The bytes of a file, or `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let read = open(path).and_then(|file| {
        // Through `take`, since a bare file would be asked for its size and position again.
        let mut bytes = Vec::with_capacity(USUAL_SIZE);
        file.take(u64::MAX).read_to_end(&mut bytes).map(|_| bytes)
    });
    absent_as_none(read).with_context(|| format!("cannot read {}", path.display()))
}

/// A file as it is, or as it is to be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(with = "hex")]
    pub bytes: Vec<u8>,
    pub mode: u32,
    /// The user and group. By default they are nodeboot's own.
    pub owner: Option<(u32, u32)>,
    /// Where it leads, if it is a symbolic link. The rest then describes its target.
    pub link: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub xattrs: Vec<Xattr>,
}

impl Snapshot {
    pub fn new(bytes: impl Into<Vec<u8>>, mode: u32) -> Self {
        let bytes = bytes.into();
        Self {
            bytes,
            mode,
            ..Self::default()
        }
    }

    pub fn of(path: &Path) -> Result<Option<Self>> {
        let link = match fs::read_link(path) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                return Ok(None);
            }
            link => link.ok(),
        };
        let (Some(bytes), Ok(found)) = (read(path)?, fs::metadata(path)) else {
            return Ok(link.is_some().then(|| Self {
                link,
                ..Self::default()
            }));
        };
        let (mode, owner) = (found.mode() & 0o7777, Some((found.uid(), found.gid())));
        let real = link.as_ref().and_then(|_| path.canonicalize().ok());
        let mut xattrs = xattrs::read(real.as_deref().unwrap_or(path))
            .with_context(|| format!("cannot read {}", path.display()))?;
        xattrs.retain(|xattr| !xattr.is_signature());
        Ok(Some(Self {
            bytes,
            mode,
            owner,
            link,
            xattrs,
        }))
    }

    pub fn is_private(&self) -> bool {
        self.mode & 0o004 == 0
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        self.mode == other.mode && self.bytes == other.bytes
    }
}

/// Replaces one of nodeboot's own records or reports, durably, unless it is already right.
pub fn write(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let wanted = Snapshot::new(content, mode);
    match Snapshot::of(path) {
        Ok(Some(found)) if found.has_content_of(&wanted) => Ok(()),
        _ => replace_all(&[(path.to_owned(), wanted)]),
    }
}

/// Makes a file, whole and durably, unless there is one: another program may make it at any time.
pub fn write_new(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let draft = draft_of(path);
    write(&draft, content, mode)?;
    match fs::hard_link(&draft, path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            Err(error).with_context(|| format!("cannot write {}", path.display()))
        }
        // This syncs the folder, and so the link too.
        _ => remove(&draft),
    }
}

/// Replaces several files, durably. All go through each stage together, so that the disk is
/// waited for about twice in all, and not twice for each.
pub fn replace_all(files: &[(PathBuf, Snapshot)]) -> Result<()> {
    files.chunks(MOST_OPEN).try_for_each(replace_together)
}

fn replace_together(files: &[(PathBuf, Snapshot)]) -> Result<()> {
    let failed = |path: &Path| format!("cannot write {}", path.display());
    let mut drafts = Vec::new();
    for (path, wanted) in files {
        drafts.push((path, draft(path, wanted).with_context(|| failed(path))?));
    }
    for (path, (_, file)) in &drafts {
        (file.iter().try_for_each(File::sync_all)).with_context(|| failed(path))?;
    }
    for (path, (draft, _)) in &drafts {
        fs::rename(draft, path).with_context(|| failed(path))?;
    }
    let mut synced = BTreeSet::new();
    for (path, _) in files
        .iter()
        .filter(|(path, _)| synced.insert(path.parent()))
    {
        sync_folder_of(path).with_context(|| failed(path))?;
    }
    Ok(())
}

/// Removes a file, durably, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    let removed = absent_as_none(fs::remove_file(path).and_then(|()| sync_folder_of(path)));
    (removed.map(drop)).with_context(|| format!("cannot remove {}", path.display()))
}

/// The paths in a folder, in order. A folder that cannot be read has none.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    Vec::from_iter(raw_names(folder).iter().map(|name| folder.join(name)))
}

/// The same without the folder, and less any name that is not UTF-8.
pub fn names_in(folder: &Path) -> Vec<String> {
    let names = raw_names(folder).into_iter();
    names.filter_map(|name| name.into_string().ok()).collect()
}

/// Not by the standard library, for which musl would map and unmap a buffer each time.
fn raw_names(folder: &Path) -> Vec<OsString> {
    let opened = File::options()
        .read(true)
        .custom_flags(O_DIRECTORY)
        .open(folder);
    let entries = opened.ok().and_then(|folder| Dir::new(folder).ok());
    let entries = entries.into_iter().flatten().flatten();
    let names = entries.map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
    let mut names = Vec::from_iter(names.filter(|name| name != "." && name != ".."));
    names.sort_unstable();
    names
}

/// Where a file is written before it takes its place. The name is fixed so that killed runs leave
/// no growing litter, and its ending keeps readers of drop-in folders from seeing it.
pub fn draft_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    path.with_file_name(format!(".{}.nodeboot-draft", name.display()))
}

fn draft(path: &Path, wanted: &Snapshot) -> io::Result<(PathBuf, Option<File>)> {
    let draft = draft_of(path);
    let file = create(&draft, wanted).or_else(|error| {
        match (error.kind(), draft.parent()) {
            (io::ErrorKind::NotFound, Some(folder)) => fs::create_dir_all(folder)?,
            (io::ErrorKind::AlreadyExists, _) => fs::remove_file(&draft)?,
            _ => return Err(error),
        }
        create(&draft, wanted)
    })?;
    Ok((draft, file))
}

fn create(path: &Path, wanted: &Snapshot) -> io::Result<Option<File>> {
    if let Some(target) = &wanted.link {
        return symlink(target, path).map(|()| None);
    }
    let mut options = File::options();
    let mut file = (options.write(true).create_new(true).mode(wanted.mode)).open(path)?;
    if let Some((user, group)) = wanted.owner {
        fchown(&file, Some(user), Some(group))?;
    }
    xattrs::write(path, &wanted.xattrs)?;
    file.set_permissions(Permissions::from_mode(wanted.mode))?;
    file.write_all(&wanted.bytes)?;
    // Only a hint, which starts the writing without waiting for it.
    let _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    Ok(Some(file))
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
