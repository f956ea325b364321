//! Copies a tree with all that a container runtime depends on: owners, modes, times, hard
//! links, device nodes, holes and extended attributes, which include ACLs and SELinux labels.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, mknod, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Whence, lseek};

use crate::host::xattrs;

/// A large file is copied in pieces of this size, to show that it is moving.
const PIECE: u64 = 16 << 20;
/// A path may have 4,095 bytes, and a name 255.
const LONGEST_FOLDER: usize = 3800;

/// Called after each piece of work. An error from it ends the copy.
pub type OnProgress<'a> = &'a dyn Fn() -> Result<()>;

/// A path that stays within the kernel's limit however deep it leads: a long one starts afresh
/// from an open folder.
#[derive(Clone)]
struct ShortPath {
    path: PathBuf,
    /// Kept open for as long as the path names it.
    anchor: Option<Rc<File>>,
}

impl ShortPath {
    fn new(path: &Path) -> Self {
        let (path, anchor) = (path.to_owned(), None);
        Self { path, anchor }
    }

    fn join(&self, name: &OsStr) -> Self {
        let (path, anchor) = (self.path.join(name), self.anchor.clone());
        Self { path, anchor }
    }

    /// The same folder, with room for any name after it.
    fn with_room(&self) -> io::Result<Self> {
        if self.path.as_os_str().len() < LONGEST_FOLDER {
            return Ok(self.clone());
        }
        let folder = File::open(&self.path)?;
        let path = format!("/proc/self/fd/{}", folder.as_raw_fd()).into();
        let anchor = Some(Rc::new(folder));
        Ok(Self { path, anchor })
    }
}

#[derive(Clone)]
struct Task {
    source: ShortPath,
    target: ShortPath,
    /// The source's whole path, for messages.
    shown: PathBuf,
    /// It is a folder whose entries have been copied.
    is_filled: bool,
}

/// By device and inode, the first copy of each file that has several names.
type Linked = HashMap<(u64, u64), ShortPath>;

/// Copies `from` to `to`, which must not exist.
pub fn tree(from: &Path, to: &Path, on_progress: OnProgress) -> Result<()> {
    let mut linked = Linked::new();
    let mut pending = vec![Task {
        source: ShortPath::new(from),
        target: ShortPath::new(to),
        shown: from.to_owned(),
        is_filled: false,
    }];
    while let Some(task) = pending.pop() {
        let outcome = step(&task, &mut pending, &mut linked, on_progress);
        outcome.with_context(|| format!("cannot copy {}", task.shown.display()))?;
        on_progress()?;
    }
    Ok(())
}

fn step(
    task: &Task,
    pending: &mut Vec<Task>,
    linked: &mut Linked,
    on_progress: OnProgress,
) -> Result<()> {
    let (source, target) = (&task.source.path, &task.target.path);
    // Last, since filling a folder changes its time, and its default ACL would be inherited.
    if task.is_filled {
        return attributes(source, target);
    }
    let found = fs::symlink_metadata(source)?;
    if !found.is_dir() {
        return leaf(source, &task.target, &found, linked, on_progress);
    }
    fs::create_dir(target)?;
    pending.push(Task {
        is_filled: true,
        ..task.clone()
    });
    let (source, target) = (task.source.with_room()?, task.target.with_room()?);
    for entry in fs::read_dir(&source.path)? {
        let name = entry?.file_name();
        pending.push(Task {
            source: source.join(&name),
            target: target.join(&name),
            shown: task.shown.join(name),
            is_filled: false,
        });
    }
    Ok(())
}

fn leaf(
    source: &Path,
    copy: &ShortPath,
    found: &Metadata,
    linked: &mut Linked,
    on_progress: OnProgress,
) -> Result<()> {
    let (inode, target) = ((found.dev(), found.ino()), &copy.path);
    if let Some(first) = linked.get(&inode) {
        return Ok(fs::hard_link(&first.path, target)?);
    }
    if found.nlink() > 1 {
        linked.insert(inode, copy.clone());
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
    xattrs::write(target, &xattrs::read(source)?)?;
    if !found.is_symlink() {
        fs::set_permissions(target, Permissions::from_mode(found.mode()))?;
    }
    let read = TimeSpec::new(found.atime(), found.atime_nsec());
    let written = TimeSpec::new(found.mtime(), found.mtime_nsec());
    let flags = UtimensatFlags::NoFollowSymlink;
    Ok(utimensat(AT_FDCWD, target, &read, &written, flags)?)
}
