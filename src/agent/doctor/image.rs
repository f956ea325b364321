//! An image's files, as a boot from it will find them.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::host::{Host, files};
pub use crate::plan::service::file_name;
pub use crate::plan::systemd_version::PROGRAM_FOLDERS;

const NOWHERE: &str = "/dev/null";

pub struct Image<'a> {
    host: &'a Host,
    /// What the boot itself will write, by path.
    planned: BTreeMap<String, String>,
}

impl<'a> Image<'a> {
    pub fn new(host: &'a Host, planned: BTreeMap<String, String>) -> Self {
        Self { host, planned }
    }

    /// Where a path leads, if anywhere. Links are followed inside the image.
    pub fn resolve(&self, path: &str) -> Option<String> {
        if self.planned.contains_key(path) {
            return Some(path.to_owned());
        }
        let done = self.host.follow_links(path)?;
        let is_there = done == Path::new(NOWHERE) || self.host.path(&done).exists();
        is_there.then(|| done.to_string_lossy().into_owned())
    }

    pub fn exists(&self, path: &str) -> bool {
        self.resolve(path).is_some()
    }

    /// A link to `/dev/null` reads as empty.
    pub fn read(&self, path: &str) -> Option<String> {
        if let Some(text) = self.planned.get(path) {
            return Some(text.clone());
        }
        let bytes = match self.resolve(path)?.as_str() {
            NOWHERE => Vec::new(),
            found => files::read(&self.host.path(found)).ok()??,
        };
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The names in a folder.
    pub fn list(&self, folder: &str) -> BTreeSet<String> {
        let found = self.resolve(folder).map(|it| self.host.path(it));
        let present = found.iter().flat_map(|folder| files::list(folder));
        let planned = self.planned.keys().filter_map(|path| {
            let inside = path.strip_prefix(folder)?.strip_prefix('/')?;
            Some(inside.split('/').next()?.to_owned())
        });
        let mut names = BTreeSet::new();
        names.extend(present.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())));
        names.extend(planned);
        names
    }

    /// The path of a program that a unit could start by this name.
    pub fn program(&self, name: &str) -> Option<String> {
        let is_program = |path: &String| {
            let found = (self.resolve(path)).and_then(|it| self.host.path(it).metadata().ok());
            found.is_some_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        if name.contains('/') {
            return Some(name.to_owned()).filter(is_program);
        }
        let mut paths = PROGRAM_FOLDERS.iter().map(|it| format!("{it}/{name}"));
        paths.find(is_program)
    }
}
