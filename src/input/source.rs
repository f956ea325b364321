//! Where configuration comes from.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::host::Host;

/// The most that one source may hold, after unpacking.
pub const SIZE_LIMIT: usize = 4 << 20;

const MAIN_FILE: &str = "/etc/nodeboot/config.toml";
const DROP_IN_FOLDER: &str = "/etc/nodeboot/conf.d";
/// Where scripts in user data leave NodeConfigs, which therefore come after it.
const NODEADM_FOLDER: &str = "/etc/eks/nodeadm.d";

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
    sources.extend(in_folder(&host.path(DROP_IN_FOLDER), |_| true));
    sources.extend(in_folder(&host.path(NODEADM_FOLDER), |path| {
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        ["yaml", "yml", "json"].iter().any(|known| ending == *known)
    }));
    sources
}

/// Puts user data in its place among the sources that [`files`] gave.
pub fn add_user_data(sources: &mut Vec<Source>, bytes: Vec<u8>) {
    let is_later = |source: &&Source| source.name.contains(NODEADM_FOLDER);
    let later = sources.iter().rev().take_while(is_later).count();
    sources.insert(sources.len() - later, Source::user_data(bytes));
}

fn in_folder(folder: &Path, is_read: fn(&Path) -> bool) -> Vec<Source> {
    match drop_ins(folder) {
        Ok(paths) => (paths.iter().filter(|path| is_read(path)))
            .map(|path| Source::file(path))
            .collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => vec![Source {
            name: folder.display().to_string(),
            bytes: Err(error),
        }],
    }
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
