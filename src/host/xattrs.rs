//! Extended attributes, which include ACLs and SELinux labels.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Xattr {
    #[serde(with = "hex")]
    name: Vec<u8>,
    #[serde(with = "hex")]
    value: Vec<u8>,
}

impl Xattr {
    /// Whether it is a digest of the file, and so wrong for any other content.
    pub fn is_signature(&self) -> bool {
        matches!(&*self.name, b"security.ima" | b"security.evm")
    }
}

/// Those of the path itself, even if it is a link.
pub fn read(path: &Path) -> io::Result<Vec<Xattr>> {
    let names = match xattr::list(path) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(Vec::new()),
        names => names?,
    };
    let mut all = Vec::new();
    // xfs shows each ACL a second time, under a name that means nothing elsewhere.
    for name in names.filter(|name| !name.as_bytes().starts_with(b"trusted.SGI_ACL_")) {
        if let Some(value) = xattr::get(path, &name)? {
            let name = name.into_vec();
            all.push(Xattr { name, value });
        }
    }
    Ok(all)
}

pub fn write(path: &Path, all: &[Xattr]) -> io::Result<()> {
    all.iter().try_for_each(|Xattr { name, value }| {
        let name = OsStr::from_bytes(name);
        xattr::set(path, name, value)
            .map_err(|error| io::Error::other(format!("cannot set {}: {error}", name.display())))
    })
}
