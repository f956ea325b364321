//! What is mounted and swapped on, and the escaping that those tables share with fstab.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use super::Disk;
use crate::host::{Host, files};

/// The longest that a reading serves, since renaming a folder moves its mounts with no notice.
const BURST: Duration = Duration::from_millis(2);

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    /// `major:minor`.
    pub number: String,
    /// The folder of the filesystem that shows here: `/`, unless it is a bind mount.
    pub root: PathBuf,
    pub target: PathBuf,
    pub kind: String,
    pub source: PathBuf,
}

pub struct Mounts {
    /// In the order in which they were mounted.
    pub all: Rc<[Mount]>,
    swaps: Vec<PathBuf>,
}

/// The kernel's table of mounts. Questions that come in a burst share one reading.
#[derive(Default)]
pub struct MountTable(RefCell<Option<Reading>>);

struct Reading {
    file: File,
    began: Instant,
    all: Rc<[Mount]>,
}

impl MountTable {
    fn current(&self, path: &Path) -> Result<Rc<[Mount]>> {
        let last = self.0.take().filter(Reading::is_current);
        let reading = last.map_or_else(|| Reading::of(path), Ok);
        let reading = reading.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(self.0.borrow_mut().insert(reading).all.clone())
    }
}

impl Reading {
    fn of(path: &Path) -> io::Result<Self> {
        let (began, mut table) = (Instant::now(), Vec::with_capacity(files::USUAL_SIZE));
        let mut file = files::open(path)?;
        file.read_to_end(&mut table)?;
        let all = table.split(|b| *b == b'\n').filter_map(parse).collect();
        Ok(Self { file, began, all })
    }

    /// The kernel tells of a mount or an unmount, as proc(5) has it. A made-up machine's plain file
    /// tells of nothing.
    fn is_current(&self) -> bool {
        let change = PollFd::new(self.file.as_fd(), PollFlags::POLLPRI);
        self.began.elapsed() < BURST
            && fstatfs(&self.file).is_ok_and(|it| it.filesystem_type() == PROC_SUPER_MAGIC)
            && poll(&mut [change], PollTimeout::ZERO) == Ok(0)
    }
}

impl Mounts {
    pub fn read(host: &Host) -> Result<Self> {
        let all = (host.mount_table).current(&host.kernel_path("/proc/self/mountinfo"))?;
        let swaps = files::read(&host.kernel_path("/proc/swaps"))?.unwrap_or_default();
        let swaps = swaps.split(|byte| *byte == b'\n').skip(1);
        let swaps = swaps.filter_map(|line| fields(line).next().map(unescape));
        Ok(Self {
            all,
            swaps: swaps.collect(),
        })
    }

    /// The topmost mount on exactly this directory.
    pub fn at(&self, target: &Path) -> Option<&Mount> {
        self.all.iter().rfind(|mount| mount.target == target)
    }

    pub fn of<'a>(&'a self, disk: &'a Disk) -> impl Iterator<Item = &'a Mount> {
        self.all.iter().filter(|mount| mount.number == disk.number)
    }

    pub fn is_swap(&self, disk: &Disk) -> bool {
        let is_it = |path: &PathBuf| path.canonicalize().is_ok_and(|path| path == disk.node);
        self.swaps.contains(&disk.node) || self.swaps.iter().any(is_it)
    }

    /// How the disk or one of its partitions is in use, as the end of a sentence.
    pub fn use_of(&self, disk: &Disk) -> Option<String> {
        disk.with_partitions().find_map(|part| {
            let holders = part.holders();
            let how = match self.of(part).next() {
                Some(mount) => format!("mounted on {}", mount.target.display()),
                None if self.is_swap(part) => "in use as swap".to_owned(),
                None if !holders.is_empty() => format!("held by {}", holders.join(" and ")),
                None => return None,
            };
            Some(if part.name == disk.name {
                format!("is {how}")
            } else {
                format!("has a partition, {part}, that is {how}")
            })
        })
    }
}

fn parse(line: &[u8]) -> Option<Mount> {
    let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
    let mut fields = fields(line).skip(2);
    let (number, root, target) = (fields.next()?, fields.next()?, fields.next()?);
    let mut rest = fields.skip_while(|field| *field != b"-").skip(1);
    Some(Mount {
        number: text(number),
        root: unescape(root),
        target: unescape(target),
        kind: text(rest.next()?),
        source: unescape(rest.next().unwrap_or_default()),
    })
}

pub fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let fields = line.split(u8::is_ascii_whitespace);
    fields.filter(|field| !field.is_empty())
}

/// Text as one field of fstab.
pub fn escape(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        ' ' | '\t' | '\n' | '\r' | '\\' | '#' => format!("\\{:03o}", u32::from(character)),
        plain => plain.to_string(),
    });
    escaped.collect()
}

pub fn unescape(mut field: &[u8]) -> PathBuf {
    if !field.contains(&b'\\') {
        return OsStr::from_bytes(field).into();
    }
    let octal = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok();
    let mut plain = Vec::with_capacity(field.len());
    while let Some((&first, rest)) = field.split_first() {
        let code = rest.split_at_checked(3).filter(|_| first == b'\\');
        let code = code.and_then(|(digits, rest)| Some((octal(digits)?, rest)));
        let (byte, rest) = code.unwrap_or((first, rest));
        plain.push(byte);
        field = rest;
    }
    OsString::from_vec(plain).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_read_whatever_its_optional_fields_and_escapes() {
        let line = br"36 35 259:1 /pods /mnt/a\040b rw shared:1 master:2 - xfs /dev/nvme1n1 rw";
        let mount = parse(line).unwrap();
        assert_eq!((&*mount.number, &*mount.kind), ("259:1", "xfs"));
        assert_eq!(mount.root, Path::new("/pods"));
        assert_eq!(mount.target, Path::new("/mnt/a b"));
    }

    #[test]
    fn escaping_is_undone_exactly() {
        for text in ["/a b\t#c", r"/a\040b", "/é\\"] {
            assert_eq!(fields(escape(text).as_bytes()).count(), 1);
            assert_eq!(unescape(escape(text).as_bytes()), Path::new(text));
        }
    }
}
