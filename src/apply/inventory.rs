//! The real machine, as a Plan may see it.

use std::path::{Path, PathBuf};

use super::manifest::Manifest;
use crate::host::files::{self, Snapshot};
use crate::host::{Host, systemd};
use crate::kube::kubeconfig::{Standing, certified_name, standing};
use crate::plan::inventory::HostInventory;
use crate::storage;

const INSTALLED_PROGRAM: &str = "/usr/bin/nodeboot";
const LARGEST_SCRIPT: u64 = 256 << 10;

pub struct Inventory<'a> {
    host: &'a Host,
    manifest: Manifest,
    /// Paths and texts that are read in place of the machine's own.
    assumed: &'a [(&'a str, &'a str)],
}

impl<'a> Inventory<'a> {
    /// With managed files as they were before nodeboot. Writing them reports a damaged manifest.
    pub fn of_image(host: &'a Host) -> Self {
        let manifest = Manifest::load(host).unwrap_or_default();
        Self {
            manifest,
            ..Self::as_it_is(host)
        }
    }

    pub fn as_it_is(host: &'a Host) -> Self {
        Self {
            host,
            manifest: Manifest::default(),
            assumed: &[],
        }
    }

    pub fn assuming(self, assumed: &'a [(&'a str, &'a str)]) -> Self {
        Self { assumed, ..self }
    }

    fn real(&self, path: &str) -> PathBuf {
        if path.starts_with("/sys/") || path.starts_with("/proc/") {
            self.host.kernel_path(path)
        } else {
            self.host.path(path)
        }
    }

    /// Under `--root`, the kernel would follow a link out of the image.
    fn target(&self, path: &str) -> PathBuf {
        let real = self.real(path);
        let is_link = self.host.root != Path::new("/") && real.is_symlink();
        let inside = is_link.then(|| self.host.follow_links(path)).flatten();
        (inside.map(|it| self.host.path(it)).filter(|it| it.exists())).unwrap_or(real)
    }

    /// What this path would have without nodeboot, if that is not what it has now.
    fn original(&self, path: &str) -> Option<Option<Snapshot>> {
        let entry = self.manifest.0.get(path)?;
        let current = Snapshot::of(&self.real(path)).ok()?;
        if entry.wrote(current.as_ref()) {
            return Some(entry.original.clone());
        }
        entry.without_logins(current.as_ref()).map(Some)
    }
}

impl HostInventory for Inventory<'_> {
    fn read(&self, path: &str) -> Option<String> {
        if let Some((_, text)) = self.assumed.iter().find(|(known, _)| *known == path) {
            return Some((*text).to_owned());
        }
        let bytes = match self.original(path) {
            Some(original) => original?.bytes,
            None => files::read(&self.target(path)).ok()??,
        };
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn read_current(&self, path: &str) -> Option<String> {
        Self::as_it_is(self.host).read(path)
    }

    fn read_script(&self, path: &str) -> Option<String> {
        let size = self.target(path).metadata().ok()?.len();
        (size <= LARGEST_SCRIPT).then(|| self.read(path))?
    }

    fn has_certificate(&self, kubeconfig: &str) -> bool {
        standing(self.host, kubeconfig) == Standing::Joined
            && certified_name(self.host, kubeconfig).is_some()
    }

    fn exists(&self, path: &str) -> bool {
        (self.original(path)).map_or_else(|| self.target(path).exists(), |it| it.is_some())
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let names = files::names_in(&self.real(folder)).into_iter();
        (names.map(|name| format!("{folder}/{name}")))
            .filter(|path| self.original(path) != Some(None))
            .collect()
    }

    fn link_target(&self, path: &str) -> Option<PathBuf> {
        self.real(path).read_link().ok()
    }

    fn is_enabled(&self, unit: &str) -> bool {
        systemd::is_enabled(self.host, unit)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.host.variables.get(name)
    }

    fn own_program(&self) -> String {
        let is_installed = self.exists(INSTALLED_PROGRAM) || self.host.path("/") != Path::new("/");
        let running = std::env::current_exe().ok().filter(|_| !is_installed);
        running.map_or(INSTALLED_PROGRAM.to_owned(), |path| {
            path.display().to_string()
        })
    }

    fn root_disk_bytes(&self) -> Option<u64> {
        storage::root_disk_size(self.host)
    }
}
