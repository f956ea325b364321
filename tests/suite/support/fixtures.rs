//! Files under `tests/fixtures`, which a binary records and later builds are compared with.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Machine;

/// The binary to record fixtures with, in place of the one that was built.
pub fn recording_binary() -> Option<OsString> {
    std::env::var_os("NODEBOOT_RECORD_WITH")
}

/// The text of a fixture. When recording, `make` writes it first.
pub fn recorded(name: &str, make: impl FnOnce() -> String) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name);
    if recording_binary().is_some() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, make()).unwrap();
    }
    fs::read_to_string(path).expect(name)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedFile {
    pub mode: String,
    pub text: String,
}

/// Files by their path on the machine.
pub type Tree = BTreeMap<String, SavedFile>;

impl Machine {
    /// Every regular file beneath these folders.
    pub fn tree(&self, folders: &[&str]) -> Tree {
        let entries = (folders.iter()).flat_map(|top| walkdir::WalkDir::new(self.path(top)));
        let files = entries.flatten().filter(|it| it.file_type().is_file());
        let describe = |entry: walkdir::DirEntry| {
            let path = entry.path().strip_prefix(self.path("")).unwrap();
            let mode = entry.path().metadata().unwrap().permissions().mode() & 0o7777;
            let file = SavedFile {
                mode: format!("{mode:04o}"),
                text: fs::read_to_string(entry.path()).unwrap(),
            };
            (format!("/{}", path.display()), file)
        };
        files.map(describe).collect()
    }

    pub fn restore(&self, tree: &Tree) {
        for (path, file) in tree {
            self.write(path, &file.text);
            let mode = u32::from_str_radix(&file.mode, 8).unwrap();
            fs::set_permissions(self.path(path), Permissions::from_mode(mode)).unwrap();
        }
    }
}
