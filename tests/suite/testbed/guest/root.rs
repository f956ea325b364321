//! A guest's root disk: a copy of an image, with files written into it by `debugfs`, which
//! needs neither root nor a mount.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::copy_image;
use crate::testbed::process;

/// Where `tests/testbed/guest-image` puts the root partition.
const PARTITION_OFFSET: u64 = 1 << 20;
pub const PARTITION_UUID: &str = "0b00b007-01";

pub enum Entry {
    File(Vec<u8>, u32),
    Symlink(String),
    Absent,
}

pub struct RootImage {
    base: PathBuf,
    entries: BTreeMap<PathBuf, Entry>,
}

impl RootImage {
    pub fn new(base: PathBuf) -> Self {
        let entries = BTreeMap::new();
        Self { base, entries }
    }

    pub fn set(&mut self, path: &str, entry: Entry) {
        assert!(path.starts_with('/'), "{path} is not absolute");
        self.entries.insert(path.into(), entry);
    }

    pub fn text(&self, path: &str) -> Option<String> {
        match self.entries.get(Path::new(path))? {
            Entry::File(content, _) => Some(String::from_utf8_lossy(content).into_owned()),
            _ => None,
        }
    }

    pub fn links_to(&self, path: &str) -> bool {
        let mut entries = self.entries.values();
        entries.any(|entry| matches!(entry, Entry::Symlink(target) if target == path))
    }

    pub fn write_to(&self, image: &Path) {
        copy_image(&self.base, image);
        let sources = tempfile::tempdir().unwrap();

        // debugfs damages the filesystem if told to make a folder that exists, so it is asked first.
        let folders = self
            .entries
            .keys()
            .flat_map(|path| path.ancestors().skip(1));
        let paths: BTreeSet<_> = folders.chain(self.entries.keys().map(|p| &**p)).collect();
        let questions: String = paths.iter().map(|p| format!("stat {p:?}\n")).collect();
        let answers = debugfs(image, &questions);
        let exists = |path: &Path| {
            let prefix = format!("{}: ", path.display());
            !answers.iter().any(|line| line.starts_with(&prefix))
        };

        let mut script = String::new();
        for (index, &path) in paths.iter().enumerate() {
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
                continue;
            };
            script += &format!("cd {folder:?}\n");
            let entry = self.entries.get(path);
            if entry.is_some() && exists(path) {
                script += &format!("rm {name:?}\n");
            }
            script += &match entry {
                None if !exists(path) => format!("mkdir {name:?}\n"),
                None | Some(Entry::Absent) => continue,
                Some(Entry::Symlink(target)) => format!("symlink {name:?} {target:?}\n"),
                Some(Entry::File(content, mode)) => {
                    let source = sources.path().join(index.to_string());
                    fs::write(&source, content).unwrap();
                    format!("write {source:?} {name:?}\nsif {name:?} mode 0100{mode:o}\n")
                }
            };
        }
        let complaints = debugfs(image, &script);
        assert!(complaints.is_empty(), "debugfs: {complaints:#?}");
    }
}

/// Runs commands, and returns the complaints, which do not show in the exit code.
fn debugfs(image: &Path, commands: &str) -> Vec<String> {
    let filesystem = format!("{}?offset={PARTITION_OFFSET}", image.display());
    let mut command = Command::new("debugfs");
    let output = process::run(command.args(["-w", "-f", "-", &filesystem]), commands);
    let after_version = output.stderr.lines().skip(1);
    after_version.map(str::to_owned).collect()
}
