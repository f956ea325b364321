//! A certificate authority in a folder, by way of the `openssl` command.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::process::succeed;

/// A certificate and its private key, both as PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

/// Writes `ca.crt` and `ca.key`.
pub fn create_authority(folder: &Path) -> Identity {
    create(folder, "ca", "/CN=testbed", &[])
}

/// Writes `NAME.crt` and `NAME.key`, signed by the folder's authority.
pub fn issue(folder: &Path, name: &str, subject: &str, extensions: &[&str]) -> Identity {
    let mut args = vec!["-CA", "ca.crt", "-CAkey", "ca.key"];
    for extension in ["basicConstraints=critical,CA:FALSE"]
        .iter()
        .chain(extensions)
    {
        args.extend(["-addext", extension]);
    }
    create(folder, name, subject, &args)
}

fn create(folder: &Path, name: &str, subject: &str, args: &[&str]) -> Identity {
    let (certificate, key) = (format!("{name}.crt"), format!("{name}.key"));
    succeed(
        Command::new("openssl")
            .current_dir(folder)
            .args(["req", "-x509", "-noenc", "-days", "30", "-subj", subject])
            .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"])
            .args(["-out", &certificate, "-keyout", &key])
            .args(args),
    );
    Identity {
        certificate: fs::read_to_string(folder.join(certificate)).unwrap(),
        key: fs::read_to_string(folder.join(key)).unwrap(),
    }
}
