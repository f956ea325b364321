//! Where configuration comes from.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::apply::cloud_init;
use crate::host::{Host, files};
use crate::input::call::nodeadm;
use crate::input::source::{SIZE_LIMIT, Source};

const MAIN_FILE: &str = "/etc/nodeboot/config.toml";
pub const DROP_IN_FOLDER: &str = "/etc/nodeboot/conf.d";
/// Scripts in user data leave NodeConfigs there, which therefore come after it.
const NODEADM_FOLDER: &str = nodeadm::DROP_IN_FOLDER;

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

fn file(path: &Path) -> Source {
    read(path, files::open(path))
}

/// Reads one byte past the limit, and no further.
fn read(path: &Path, opened: io::Result<impl Read>) -> Source {
    let bytes = opened.and_then(|file| {
        let mut bytes = Vec::new();
        file.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    });
    Source {
        name: path.display().to_string(),
        bytes: bytes.map_err(|error| error.to_string()),
    }
}

/// A file from the command line, or `-` for stdin. A pipe can be read only once, so it is kept.
#[derive(Clone)]
pub struct NamedFile {
    path: PathBuf,
    piped: Option<Source>,
}

impl From<OsString> for NamedFile {
    fn from(path: OsString) -> Self {
        static STDIN: OnceLock<Source> = OnceLock::new();
        let path = PathBuf::from(path);
        let piped = if path == Path::new("-") {
            Some(
                STDIN
                    .get_or_init(|| read(Path::new("stdin"), Ok(io::stdin())))
                    .clone(),
            )
        } else {
            let is_piped = path.metadata().is_ok_and(|found| !found.is_file());
            is_piped.then(|| read(&path, File::open(&path)))
        };
        Self { path, piped }
    }
}

pub fn named(files: &[NamedFile]) -> Vec<Source> {
    let read = |named: &NamedFile| named.piped.clone().unwrap_or_else(|| file(&named.path));
    files.iter().map(read).collect()
}

/// The files that were named, or else the machine's own, weakest first.
pub fn files(host: &Host, given: &[NamedFile]) -> Vec<Source> {
    if !given.is_empty() {
        return named(given);
    }
    let main = Some(host.path(MAIN_FILE)).filter(|path| path.symlink_metadata().is_ok());
    let mut sources = Vec::from_iter(main.as_deref().map(file));
    sources.extend(in_folder(&host.path(DROP_IN_FOLDER), |_| true));
    sources.extend(in_folder(&host.path(NODEADM_FOLDER), |path| {
        nodeadm::is_config_name(&path.to_string_lossy())
    }));
    sources
}

/// Puts user data in its place among the sources that [`files`] gave.
pub fn with_user_data(files: &[Source], user_data: Option<Source>) -> Vec<Source> {
    let is_later = |source: &&Source| source.name.contains(NODEADM_FOLDER);
    let (earlier, later) =
        files.split_at(files.len() - files.iter().rev().take_while(is_later).count());
    [earlier, user_data.as_slice(), later].concat()
}

/// Whether one of the files is the user data that cloud-init was given.
pub fn include_user_data(host: &Host, files: &[Source]) -> bool {
    let given = file(&host.path(cloud_init::USER_DATA)).bytes;
    files.iter().any(|source| source.bytes == given)
}

fn in_folder(folder: &Path, is_read: fn(&Path) -> bool) -> Vec<Source> {
    match drop_ins(folder) {
        Ok(paths) => (paths.iter().filter(|path| is_read(path)))
            .map(|path| file(path))
            .collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => vec![Source {
            name: folder.display().to_string(),
            bytes: Err(error.to_string()),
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
