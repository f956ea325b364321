//! Copies a tree with all that a container runtime depends on: owners, modes, times, hard
//! links, device nodes, holes and extended attributes, which include ACLs and SELinux labels.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, mknod, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Whence, lseek};
use walkdir::WalkDir;

/// A large file is copied in pieces of this size, to show that it is moving.
const PIECE: u64 = 16 << 20;

/// Called after each piece of work. An error from it ends the copy.
pub type OnProgress<'a> = &'a dyn Fn() -> Result<()>;

/// Copies `from` to `to`, which must not exist.
pub fn tree(from: &Path, to: &Path, on_progress: OnProgress) -> Result<()> {
    let mut linked = HashMap::new();
    let mut folders = Vec::new();
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let (source, found) = (entry.path(), fs::symlink_metadata(entry.path())?);
        let target = to.join(source.strip_prefix(from)?);
        let failure = || format!("cannot copy {}", source.display());
        if found.is_dir() {
            fs::create_dir(&target).with_context(failure)?;
            folders.push((source.to_owned(), target));
        } else {
            leaf(source, &target, &found, &mut linked, on_progress).with_context(failure)?;
        }
        on_progress()?;
    }
    // Last, since filling a folder changes its time, and its default ACL would be inherited.
    for (source, target) in folders.iter().rev() {
        attributes(source, target).with_context(|| format!("cannot copy {}", source.display()))?;
        on_progress()?;
    }
    Ok(())
}

fn leaf(
    source: &Path,
    target: &Path,
    found: &Metadata,
    linked: &mut HashMap<(u64, u64), PathBuf>,
    on_progress: OnProgress,
) -> Result<()> {
    let inode = (found.dev(), found.ino());
    if let Some(first) = linked.get(&inode) {
        return Ok(fs::hard_link(first, target)?);
    }
    if found.nlink() > 1 {
        linked.insert(inode, target.to_owned());
    }
    if found.is_file() {
        contents(source, target, found.len(), on_progress)?;
    } else if found.is_symlink() {
        symlink(fs::read_link(source)?, target)?;
    } else {
        let kind = SFlag::from_bits_truncate(found.mode() & SFlag::S_IFMT.bits());
        mknod(target, kind, Mode::empty(), found.rdev())?;
    }
    attributes(source, target)
}

fn contents(source: &Path, target: &Path, length: u64, on_progress: OnProgress) -> Result<()> {
    let mut from = File::open(source)?;
    let mut options = OpenOptions::new();
    let mut to = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(target)?;
    let mut position = 0;
    while position < length {
        let start = match lseek(&from, position.try_into()?, Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            start => start?,
        };
        let run = u64::try_from(lseek(&from, start, Whence::SeekHole)? - start)?.min(PIECE);
        position = from.seek(SeekFrom::Start(start.try_into()?))?;
        to.seek(SeekFrom::Start(position))?;
        io::copy(&mut (&mut from).take(run), &mut to)?;
        position += run.max(1);
        on_progress()?;
    }
    Ok(to.set_len(length)?)
}

/// Gives `target` the owner, mode, extended attributes and times of `source`.
pub fn attributes(source: &Path, target: &Path) -> Result<()> {
    let found = fs::symlink_metadata(source)?;
    // First, since a change of owner clears set-id bits and capabilities.
    lchown(target, Some(found.uid()), Some(found.gid()))?;
    let names = match xattr::list(source) {
        Err(error) if error.kind() == ErrorKind::Unsupported => Vec::new(),
        names => names?.collect(),
    };
    // xfs shows each ACL a second time, under a name that means nothing elsewhere.
    let is_alias = |name: &OsString| name.as_encoded_bytes().starts_with(b"trusted.SGI_ACL_");
    for name in names.into_iter().filter(|name| !is_alias(name)) {
        if let Some(value) = xattr::get(source, &name)? {
            xattr::set(target, &name, &value)
                .with_context(|| format!("cannot set {}", name.display()))?;
        }
    }
    if !found.is_symlink() {
        fs::set_permissions(target, Permissions::from_mode(found.mode()))?;
    }
    let read = TimeSpec::new(found.atime(), found.atime_nsec());
    let written = TimeSpec::new(found.mtime(), found.mtime_nsec());
    let flags = UtimensatFlags::NoFollowSymlink;
    Ok(utimensat(AT_FDCWD, target, &read, &written, flags)?)
}
