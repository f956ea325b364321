//! nodeboot's own lines in /etc/fstab. Every other byte of the file stays as it is.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::host::block::mounts::{escape, fields, unescape};
use crate::host::{Host, files};

pub const PATH: &str = "/etc/fstab";
/// The option that makes a line nodeboot's. Its value is the format version.
const OWNER_OPTION: &str = "x-nodeboot=";
/// Only services that need the mount wait for this long; nodeboot mounts a later disk itself.
const DEVICE_TIMEOUT: &str = "x-systemd.device-timeout=30s";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    pub source: String,
    /// `none` for swap.
    pub target: String,
    /// `none` for a bind mount.
    pub kind: String,
    pub options: Vec<String>,
}

impl Line {
    pub fn is_bind(&self) -> bool {
        self.kind == "none"
    }

    fn text(&self) -> String {
        let mut options: Vec<&str> = self.options.iter().map(String::as_str).collect();
        options.push("nofail");
        options.extend((!self.is_bind()).then_some(DEVICE_TIMEOUT));
        let (source, target) = (escape(&self.source), escape(&self.target));
        let (kind, options) = (&self.kind, options.join(","));
        let pass = if kind == "ext4" { 2 } else { 0 };
        format!("{source} {target} {kind} {options},{OWNER_OPTION}1 0 {pass}\n")
    }
}

pub struct Fstab {
    bytes: Vec<u8>,
}

impl From<Vec<u8>> for Fstab {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes }
    }
}

impl Fstab {
    pub fn read(host: &Host) -> Result<Self> {
        Ok(files::read(&host.path(PATH))?.unwrap_or_default().into())
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.split_inclusive(|byte| *byte == b'\n')
    }

    pub fn own_targets(&self) -> Vec<PathBuf> {
        let own = self.lines().filter(|line| is_own(line));
        own.filter_map(|line| field(line, 1).map(unescape))
            .collect()
    }

    pub fn own_uuids(&self) -> Vec<Uuid> {
        let sources = (self.lines().filter(|line| is_own(line))).filter_map(|line| field(line, 0));
        let uuids = sources.filter_map(|source| source.strip_prefix(b"UUID="));
        (uuids.filter_map(|uuid| Uuid::try_parse_ascii(uuid).ok())).collect()
    }

    /// Whether someone else's line already says what this one would.
    pub fn has_conflict(&self, ours: &Line) -> bool {
        let (index, text) = match ours.kind.as_str() {
            "swap" => (0, &ours.source),
            _ => (1, &ours.target),
        };
        let others = self.lines().filter(|line| !is_own(line));
        (others.filter_map(|line| field(line, index))).any(|f| unescape(f) == Path::new(text))
    }

    /// The file with exactly these as nodeboot's lines, or `None` if it has them already.
    pub fn with(&self, wanted: &[Line]) -> Option<Vec<u8>> {
        let wanted: String = wanted.iter().map(Line::text).collect();
        let (own, others): (Vec<&[u8]>, Vec<&[u8]>) = self.lines().partition(|line| is_own(line));
        if own.concat() == wanted.as_bytes() {
            return None;
        }
        let mut bytes = others.concat();
        if bytes.last().is_some_and(|last| *last != b'\n') {
            bytes.push(b'\n');
        }
        bytes.extend(wanted.bytes());
        Some(bytes)
    }

    /// The file without nodeboot's lines for this target, or `None` if it has none.
    pub fn without(&self, target: &Path) -> Option<Vec<u8>> {
        let is_named = |field: &[u8]| unescape(field) == target;
        let is_kept = |line: &&[u8]| !(is_own(line) && field(line, 1).is_some_and(is_named));
        let bytes = self.lines().filter(is_kept).collect::<Vec<_>>().concat();
        (bytes != self.bytes).then_some(bytes)
    }
}

fn field(line: &[u8], index: usize) -> Option<&[u8]> {
    let is_comment = line.trim_ascii_start().starts_with(b"#");
    fields(line).nth(index).filter(|_| !is_comment)
}

fn is_own(line: &[u8]) -> bool {
    let mut options = field(line, 3).unwrap_or_default().split(|b| *b == b',');
    options.any(|option| option.starts_with(OWNER_OPTION.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fstab(bytes: &[u8]) -> Fstab {
        bytes.to_vec().into()
    }

    fn line(target: &str) -> Line {
        Line {
            source: "UUID=1".to_owned(),
            target: target.to_owned(),
            kind: "xfs".to_owned(),
            options: vec!["noatime".to_owned()],
        }
    }

    #[test]
    fn only_own_lines_change_and_paths_are_escaped() {
        let theirs = b"# caf\xe9 a b x-nodeboot=1\r\n\nLABEL=r\t/  ext4 defaults 0 1";
        let added = fstab(theirs).with(&[line("/a b")]).unwrap();
        let ours =
            "\nUUID=1 /a\\040b xfs noatime,nofail,x-systemd.device-timeout=30s,x-nodeboot=1 0 0\n";
        assert_eq!(added, [&theirs[..], ours.as_bytes()].concat());
        assert_eq!(fstab(&added).own_targets(), [Path::new("/a b")]);

        let extended = fstab(&[&added[..], b"tmpfs /t/ tmpfs rw\n"].concat());
        assert_eq!(extended.with(&[line("/a b")]), None);
        assert!(extended.has_conflict(&line("/t")) && !extended.has_conflict(&line("/a b")));
        let removed = [&theirs[..], b"\ntmpfs /t/ tmpfs rw\n"].concat();
        assert_eq!(extended.with(&[]).unwrap(), removed);
        assert_eq!(extended.without(Path::new("/a b")).unwrap(), removed);
        assert_eq!(extended.without(Path::new("/t")), None);
    }
}
