//! The image as it will be once the user's own files are in it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::plan::file::{Content, File};
use crate::plan::inventory::HostInventory;

pub struct Overlay<'a> {
    image: &'a dyn HostInventory,
    files: BTreeMap<&'a str, &'a Content>,
}

impl<'a> Overlay<'a> {
    pub fn new(image: &'a dyn HostInventory, declared: &'a [File]) -> Self {
        let mut files = BTreeMap::new();
        files.extend(declared.iter().map(|it| (it.path.as_str(), &it.content)));
        Self { image, files }
    }
}

impl HostInventory for Overlay<'_> {
    fn read(&self, path: &str) -> Option<String> {
        match self.files.get(path).map(|content| content.text()) {
            Some(Some(text)) => Some(text.to_owned()),
            // A reference's text is known once it has been written, and the Plan is then made again.
            Some(None) => self.image.read_current(path),
            None => self.image.read(path),
        }
    }

    fn read_current(&self, path: &str) -> Option<String> {
        self.image.read_current(path)
    }

    fn read_script(&self, path: &str) -> Option<String> {
        if self.files.contains_key(path) {
            return self.read(path);
        }
        self.image.read_script(path)
    }

    fn has_certificate(&self, kubeconfig: &str) -> bool {
        self.image.has_certificate(kubeconfig)
    }

    fn exists(&self, path: &str) -> bool {
        self.files.contains_key(path) || self.image.exists(path)
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let start = format!("{folder}/");
        let paths = self.files.range(start.as_str()..).map(|(path, _)| *path);
        let names = paths.map_while(|path| path.strip_prefix(&start)?.split('/').next());
        let mut all = self.image.list(folder);
        for path in names.map(|name| format!("{start}{name}")) {
            if let Err(place) = all.binary_search(&path) {
                all.insert(place, path);
            }
        }
        all
    }

    fn link_target(&self, path: &str) -> Option<PathBuf> {
        (self.image.link_target(path)).filter(|_| !self.files.contains_key(path))
    }

    fn is_enabled(&self, unit: &str) -> bool {
        self.image.is_enabled(unit)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.image.variable(name)
    }

    fn own_program(&self) -> String {
        self.image.own_program()
    }

    fn root_disk_bytes(&self) -> Option<u64> {
        self.image.root_disk_bytes()
    }
}
