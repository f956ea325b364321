//! A folder that stands for a node's image, with nodeboot's real units.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::eks::{CREDENTIAL_PROVIDER, EKS_UNIT};
use crate::support::{Ran, nodeboot};

pub const UNITS: &str = "/usr/lib/systemd/system";
pub const LOCAL_UNITS: &str = "/etc/systemd/system";

/// Ordered as Debian orders them.
const STOCK_UNITS: [(&str, &str); 9] = [
    ("local-fs.target", "[Unit]\nDefaultDependencies=no\n"),
    (
        "sysinit.target",
        "[Unit]\nWants=local-fs.target\nAfter=local-fs.target\n",
    ),
    ("sockets.target", "[Unit]\n"),
    (
        "basic.target",
        "[Unit]\nRequires=sysinit.target\nWants=sockets.target\nAfter=sysinit.target sockets.target\n",
    ),
    (
        "multi-user.target",
        "[Unit]\nRequires=basic.target\nAfter=basic.target\n",
    ),
    (
        "cloud-init.target",
        "[Unit]\nAfter=multi-user.target\nWants=cloud-final.service\n",
    ),
    (
        "cloud-final.service",
        "[Unit]\nAfter=multi-user.target\n[Service]\nType=oneshot\nExecStart=/usr/bin/true\n",
    ),
    (
        "containerd.service",
        "[Service]\nExecStartPre=-/sbin/modprobe overlay\nExecStart=/usr/bin/containerd\n",
    ),
    ("kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet\n"),
];

const VERSIONS: [(&str, &str); 6] = [
    ("systemctl", "systemd 252 (252.39-1)"),
    ("kubelet", "Kubernetes v1.34.1"),
    (
        "containerd",
        "containerd github.com/containerd/containerd/v2 v2.1.4",
    ),
    ("wipefs", "wipefs from util-linux 2.38.1"),
    ("sfdisk", "sfdisk from util-linux 2.38.1"),
    ("mkfs.xfs", "mkfs.xfs version 6.1.0"),
];

pub struct Image(TempDir);

impl Image {
    /// It has all that a generic node with an xfs volume needs, and nodeboot is enabled.
    pub fn new() -> Self {
        let image = Self(TempDir::new().unwrap());
        for (name, text) in STOCK_UNITS {
            image.write(&format!("{UNITS}/{name}"), text);
        }
        let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("systemd/.");
        let copied = Command::new("cp")
            .arg("-r")
            .arg(own)
            .arg(image.path(UNITS))
            .status();
        assert!(copied.unwrap().success());
        image.link(&format!("{UNITS}/default.target"), "multi-user.target");
        image.want("multi-user.target", "nodeboot.service");
        image.want("multi-user.target", "nodeboot-watch.service");
        image.want("multi-user.target", "cloud-init.target");
        image.want("cloud-final.service", "nodeboot-files.service");
        for (name, version) in VERSIONS {
            image.program(&format!("/usr/bin/{name}"), version);
        }
        for name in "nodeboot bash true flock blkid mount umount partx xfs_growfs".split(' ') {
            image.program(&format!("/usr/bin/{name}"), "");
        }
        image.write("/etc/ssl/certs/ca-certificates.crt", "");
        image
    }

    /// The same with EKS's kubelet unit and programs, but no nodeadm.
    pub fn eks() -> Self {
        let image = Self::new();
        image.write(&format!("{UNITS}/kubelet.service"), EKS_UNIT);
        image.program("/usr/sbin/runc", "");
        image.program(CREDENTIAL_PROVIDER, "");
        image
    }

    /// Installs the package's stand-ins, and puts them in place as an image's build does.
    pub fn replace_nodeadm(&self) {
        let script = r#"mkdir -p "$0/usr/lib/nodeboot" && cp -r stand-ins "$0/usr/lib/nodeboot" &&
            chmod +x "$0"/usr/lib/nodeboot/stand-ins/* && sh replace-nodeadm "$0""#;
        let mut command = Command::new("sh");
        command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("packaging"));
        Ran::of(command.args(["-c", script]).arg(self.0.path())).exits(0);
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path.trim_start_matches('/'))
    }

    /// The real path, with nothing at it and its folder made.
    fn vacant(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&path);
        path
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.vacant(path), text).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        symlink(target, self.vacant(path)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    /// A program that prints this. A child writes it, so that no fork of ours holds it open.
    pub fn program(&self, path: &str, output: &str) {
        self.write("/draft", &format!("#!/bin/sh\necho '{output}'\n"));
        let paths = [self.path("/draft"), self.vacant(path)];
        assert!(
            Command::new("install")
                .args(paths)
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn want(&self, target: &str, unit: &str) {
        let link = format!("{LOCAL_UNITS}/{target}.wants/{unit}");
        self.link(&link, &format!("{UNITS}/{unit}"));
    }

    /// Installs a unit and enables it.
    pub fn enable(&self, unit: &str, text: &str) {
        self.write(&format!("{UNITS}/{unit}"), text);
        self.want("multi-user.target", unit);
    }

    pub fn drop_in(&self, unit: &str, text: &str) {
        self.write(&format!("{LOCAL_UNITS}/{unit}.d/50-local.conf"), text);
    }

    pub fn mask(&self, unit: &str) {
        self.link(&format!("{LOCAL_UNITS}/{unit}"), "/dev/null");
    }

    pub fn doctor(&self, words: &[&str]) -> Ran {
        let mut command = nodeboot();
        command.current_dir(&self.0).args(["doctor", "--root"]);
        Ran::of(command.arg(self.0.path()).args(words))
    }

    pub fn doctor_for(&self, configuration: &str) -> Ran {
        self.write("/given", configuration);
        self.doctor(&["given"])
    }
}
