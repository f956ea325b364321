//! The files that `packaging/release` makes.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{assert_rehearses, run_in};
use crate::testbed::provided;

/// As the rpm and the deb call them.
const ARCHITECTURES: [(&str, &str); 2] = [("x86_64", "amd64"), ("aarch64", "arm64")];

const CONTENTS: [&str; 14] = [
    "lib/nodeboot/before-removal",
    "lib/systemd/system/nodeboot.service",
    "lib/systemd/system/nodeboot-files.service",
    "lib/systemd/system/nodeboot-watch.service",
    "lib/systemd/system/kubelet.service.d/10-nodeboot-gate.conf",
    "lib/systemd/system/k3s-agent.service.d/10-nodeboot-gate.conf",
    "lib/systemd/system/rke2-agent.service.d/10-nodeboot-gate.conf",
    "lib/systemd/system/runtime.slice.d/10-nodeboot-startup.conf",
    "share/bash-completion/completions/nodeboot",
    "share/fish/vendor_completions.d/nodeboot.fish",
    "share/man/man1/nodeboot.1.gz",
    "share/man/man1/nodeboot-rehearse.1.gz",
    "share/man/man5/nodeboot.toml.5.gz",
    "share/nodeboot/schema.json",
];

fn dist() -> PathBuf {
    provided("NODEBOOT_DIST")
}

fn released(ending: &str) -> String {
    let files = dist().read_dir().unwrap();
    let mut paths = files.map(|file| file.unwrap().path().display().to_string());
    let found = paths.find(|path| path.ends_with(ending));
    found.unwrap_or_else(|| panic!("no file ends with {ending}"))
}

#[track_caller]
fn assert_installed_and_working(root: &Path, architecture: &str) {
    for path in CONTENTS {
        assert!(root.join("usr").join(path).is_file(), "{path}");
    }
    assert!(!root.join("etc/systemd").exists(), "something is enabled");
    let binary = root.join("usr/bin/nodeboot");
    let example = root.join("usr/share/nodeboot/config.example.toml");
    match architecture {
        "aarch64" => assert_rehearses(&["qemu-aarch64-static".as_ref(), &binary], &example),
        _ => assert_rehearses(&[&binary], &example),
    }
}

#[test]
#[ignore = "needs a release; run tests/run --full"]
fn full_every_file_has_its_checksum() {
    let checked = run_in(&dist(), "sha256sum", &["--check", "SHA256SUMS"]).stdout;
    assert_eq!(checked.lines().count(), 8, "{checked}");
    assert_eq!(dist().read_dir().unwrap().count(), 9);
}

#[test]
#[ignore = "needs a release; run tests/run --full"]
fn full_the_debs_pass_lintian_and_rehearse() {
    for (architecture, debian) in ARCHITECTURES {
        let (root, deb) = (TempDir::new().unwrap(), released(&format!("{debian}.deb")));
        let verdict = run_in(root.path(), "lintian", &["--fail-on=error,warning", &deb]);
        assert_eq!(verdict.stdout, "");
        run_in(root.path(), "dpkg-deb", &["--extract", &deb, "."]);
        assert_installed_and_working(root.path(), architecture);
    }
}

#[test]
#[ignore = "needs a release; run tests/run --full"]
fn full_the_rpms_install_into_an_empty_root_and_rehearse() {
    for (architecture, _) in ARCHITECTURES {
        let root = TempDir::new().unwrap();
        let rpm = released(&format!("{architecture}.rpm"));
        let folder = root.path().to_str().unwrap();
        let install = ["--root", folder, "--ignorearch", "--install", &rpm];
        run_in(root.path(), "rpm", &install);
        assert_installed_and_working(root.path(), architecture);
    }
}

#[test]
#[ignore = "needs a release; run tests/run --full"]
fn full_the_tarballs_unpack_and_rehearse() {
    for (architecture, _) in ARCHITECTURES {
        let root = TempDir::new().unwrap();
        let tarball = released(&format!("{architecture}.tar.gz"));
        run_in(
            root.path(),
            "tar",
            &["--strip-components=1", "-xf", &tarball],
        );
        assert_installed_and_working(root.path(), architecture);
    }
}
