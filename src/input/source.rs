//! Where configuration comes from.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::host::Host;

/// The most that one source may hold, after unpacking.
pub const SIZE_LIMIT: usize = 4 << 20;

const MAIN_FILE: &str = "/etc/nodeboot/config.toml";
const DROP_IN_FOLDER: &str = "/etc/nodeboot/conf.d";

/// What editors and package managers leave beside a file.
const LEFTOVERS: [&str; 9] = [
    "~",
    ".bak",
    ".swp",
    ".dpkg-old",
    ".dpkg-dist",
    ".dpkg-new",
    ".rpmnew",
    ".rpmsave",
    ".orig",
];

pub struct Source {
    pub name: String,
    pub bytes: io::Result<Vec<u8>>,
}

impl Source {
    /// Reads one byte past the limit, and no further.
    pub fn file(path: &Path) -> Self {
        let bytes = File::open(path).and_then(|file| {
            let mut bytes = Vec::new();
            file.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes)?;
            Ok(bytes)
        });
        let name = path.display().to_string();
        Self { name, bytes }
    }

    pub fn user_data(bytes: Vec<u8>) -> Self {
        let (name, bytes) = ("user data".to_owned(), Ok(bytes));
        Self { name, bytes }
    }
}

/// The files that were named, or else the machine's own, weakest first.
pub fn files(host: &Host, named: &[PathBuf]) -> Vec<Source> {
    if !named.is_empty() {
        return named.iter().map(|path| Source::file(path)).collect();
    }
    let main = Some(host.path(MAIN_FILE)).filter(|path| path.symlink_metadata().is_ok());
    let mut sources = Vec::from_iter(main.as_deref().map(Source::file));
    let folder = host.path(DROP_IN_FOLDER);
    match drop_ins(&folder) {
        Ok(paths) => sources.extend(paths.iter().map(|path| Source::file(path))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => sources.push(Source {
            name: folder.display().to_string(),
            bytes: Err(error),
        }),
    }
    sources
}

fn drop_ins(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let left_over = name.starts_with('.') || LEFTOVERS.iter().any(|end| name.ends_with(end));
        if !left_over && !entry.path().is_dir() {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}
