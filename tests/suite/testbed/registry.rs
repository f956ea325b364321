//! A real image registry for guests, behind a password and a certificate authority of its own.

use std::fs;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use ring::digest::{SHA256, digest};
use serde_json::json;
use tempfile::TempDir;

use super::control_plane::free_port;
use super::process::{Daemon, read_text, succeed};
use super::wait::wait_until;
use super::{HOST_FROM_GUEST, pki, provided};

pub const USERNAME: &str = "nodes";
pub const PASSWORD: &str = r#"it's "$HOME" 100%h canary4f1b"#;
/// Of the password, by bcrypt.
const HASH: &str = "$2b$04$tn1hzhlCZ75IglWZKJtQAeEN.SNOoz0IdSGMooRjJt/T4lcRu5P4q";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Registry {
    pub ca_pem: String,
    port: u16,
    _daemon: Daemon,
    folder: TempDir,
}

impl Registry {
    pub fn start() -> Self {
        let folder = TempDir::with_prefix("nodeboot-registry-").unwrap();
        let (path, port) = (folder.path(), free_port());
        let ca_pem = pki::create_authority(path).certificate;
        let names = format!("subjectAltName=IP:{HOST_FROM_GUEST},IP:127.0.0.1");
        pki::issue(path, "server", "/CN=registry", &[&names]);
        let config = json!({
            "version": 0.1,
            "storage": { "filesystem": { "rootdirectory": path.join("storage") } },
            "auth": { "htpasswd": { "realm": "testbed", "path": "htpasswd" } },
            "http": {
                "addr": format!("127.0.0.1:{port}"),
                "tls": { "certificate": "server.crt", "key": "server.key" },
            },
        });
        fs::write(path.join("config.yml"), config.to_string()).unwrap();
        fs::write(path.join("htpasswd"), format!("{USERNAME}:{HASH}\n")).unwrap();
        let program = provided("NODEBOOT_REGISTRY").join("usr/bin/docker-registry");
        let mut daemon = Daemon::start(&program, ["serve", "config.yml"], path);
        wait_until("the registry", Duration::from_secs(60), || {
            daemon.assert_running();
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self {
            ca_pem,
            port,
            _daemon: daemon,
            folder,
        }
    }

    /// As a guest names it.
    pub fn host(&self) -> String {
        format!("{HOST_FROM_GUEST}:{}", self.port)
    }

    /// Adds an image that sleeps. No other tag has its layer, so each is pulled in full.
    pub fn push(&self, repository: &str, tag: &str) {
        let mut layer = tar::Builder::new(Vec::new());
        let busybox = fs::read("/bin/busybox").unwrap();
        for (name, bytes) in [("busybox", &busybox[..]), ("tag", tag.as_bytes())] {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o755);
            layer.append_data(&mut header, name, bytes).unwrap();
        }
        let api = format!("https://127.0.0.1:{}/v2/{repository}", self.port);
        let upload = |kind: &str, bytes: &[u8]| {
            let sum = format!("sha256:{}", hex::encode(digest(&SHA256, bytes)));
            let binary = "application/octet-stream";
            let place = self.send("POST", &format!("{api}/blobs/uploads/"), binary, b"");
            self.send("PUT", &format!("{place}&digest={sum}"), binary, bytes);
            let kind = format!("application/vnd.oci.image.{kind}");
            json!({ "mediaType": kind, "digest": sum, "size": bytes.len() })
        };
        let layer = upload("layer.v1.tar", &layer.into_inner().unwrap());
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
            "config": { "Cmd": ["/busybox", "sleep", "1000000"] },
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": upload("config.v1+json", config.to_string().as_bytes()),
            "layers": [layer],
        });
        let url = format!("{api}/manifests/{tag}");
        self.send("PUT", &url, MANIFEST, manifest.to_string().as_bytes());
    }

    /// How many layers and configurations it has been asked for.
    pub fn blob_requests(&self) -> usize {
        let log = read_text(&self.folder.path().join("docker-registry.log"));
        let is_for_blob = |line: &&str| line.contains("\"GET /v2/") && line.contains("/blobs/");
        log.lines().filter(is_for_blob).count()
    }

    /// Gives the reply's `Location`.
    fn send(&self, method: &str, url: &str, kind: &str, body: &[u8]) -> String {
        fs::write(self.folder.path().join("body"), body).unwrap();
        succeed(
            Command::new("curl")
                .current_dir(&self.folder)
                .args(["-sS", "--fail-with-body", "--cacert", "ca.crt"])
                .args(["--user", &format!("{USERNAME}:{PASSWORD}")])
                .args(["--header", &format!("Content-Type: {kind}")])
                .args(["--data-binary", "@body", "--write-out", "%header{location}"])
                .args(["--request", method, url]),
        )
    }
}
