//! Real etcd and kube-apiserver on loopback, authorising requests as a cluster does.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::pki::{self, Identity};
use super::process::{self, Daemon, Output};
use super::wait::wait_until;
use super::{HOST_FROM_GUEST, provided};

pub const SERVICE_CIDR: &str = "10.100.0.0/16";
const TOKEN_ID: &str = "abcdef";
const TOKEN_SECRET: &str = "0123456789abcdef";
const CLIENT: &str = "extendedKeyUsage=clientAuth";
const STARTUP: Duration = Duration::from_secs(180);

/// The ends of the range of Kubernetes versions that can be tested.
#[derive(Clone, Copy, Default)]
pub enum Version {
    Oldest,
    #[default]
    Newest,
}

impl Version {
    fn program(self, name: &str) -> PathBuf {
        let folder = provided(match self {
            Self::Oldest => "NODEBOOT_OLDEST_KUBERNETES",
            Self::Newest => "NODEBOOT_NEWEST_KUBERNETES",
        });
        folder.join(name)
    }
}

#[derive(Default)]
pub struct ControlPlaneBuilder {
    version: Version,
    controller_manager: bool,
    api_server_flags: Vec<String>,
}

impl ControlPlaneBuilder {
    /// A guest needs its own kubelet's version, which is the one that its kubeadm can join.
    pub fn version(mut self, version: Version) -> Self {
        self.version = version;
        self
    }

    /// Approves and signs kubelets' certificates, which a join by token needs, and keeps the
    /// status of disruption budgets. No controller taints nodes or makes pods.
    pub fn controller_manager(mut self) -> Self {
        self.controller_manager = true;
        self
    }

    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Starts it with the server at `url` judging the tokens that it does not know.
    pub fn start_behind_authenticator(self, url: &str) -> ControlPlane {
        let webhook = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "webhook",
            "contexts": [{ "name": "webhook", "context": { "cluster": "webhook" } }],
            "clusters": [{ "name": "webhook", "cluster": { "server": url } }],
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, webhook.to_string()).unwrap();
        let path = file.path().display();
        self.api_server_flag(format!("--authentication-token-webhook-config-file={path}"))
            .start()
    }

    pub fn start(self) -> ControlPlane {
        let folder = TempDir::with_prefix("nodeboot-cluster-").unwrap();
        let mut cluster = ControlPlane {
            version: self.version,
            daemons: Vec::new(),
            port: free_port(),
            ca: pki::create_authority(folder.path()).certificate,
            folder,
        };
        cluster.write_credentials();
        let etcd = cluster.start_etcd();
        cluster.start_api_server(&etcd, self.api_server_flags);
        cluster.admit_nodes();
        if self.controller_manager {
            cluster.start_controller_manager();
        }
        cluster
    }
}

/// Its processes end when it is dropped.
pub struct ControlPlane {
    version: Version,
    daemons: Vec<Daemon>,
    port: u16,
    ca: String,
    folder: TempDir,
}

impl ControlPlane {
    /// etcd and the API server alone.
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder::default()
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn guest_url(&self) -> String {
        format!("https://{HOST_FROM_GUEST}:{}", self.port)
    }

    pub fn ca_pem(&self) -> &str {
        &self.ca
    }

    pub fn bootstrap_token(&self) -> String {
        format!("{TOKEN_ID}.{TOKEN_SECRET}")
    }

    /// What the kubelet of that node would hold once it has joined.
    pub fn node_identity(&self, name: &str) -> Identity {
        let subject = format!("/O=system:nodes/CN=system:node:{name}");
        let file = format!("node-{name}");
        pki::issue(self.folder.path(), &file, &subject, &[CLIENT])
    }

    /// Runs kubectl as an administrator, and returns its output. It must succeed.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        self.try_kubectl(args)
            .expect_success(&format!("kubectl {args:?}"))
    }

    pub fn try_kubectl(&self, args: &[&str]) -> Output {
        process::run(self.kubectl_command().args(args), "")
    }

    /// Creates or updates an object, or a `List` of them.
    #[track_caller]
    pub fn apply(&self, object: &Value) {
        let args = ["apply", "--validate=false", "--filename=-"];
        process::run(self.kubectl_command().args(args), &object.to_string())
            .expect_success("kubectl apply");
    }

    /// The object at an API path such as `/api/v1/nodes/NAME`, or null if there is none.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let output = self.try_kubectl(&["get", "--raw", path]);
        if output.stderr.contains("(NotFound)") {
            return Value::Null;
        }
        serde_json::from_str(&output.expect_success(&format!("GET {path}"))).unwrap()
    }

    pub fn node_is_ready(&self, name: &str) -> bool {
        let node = self.get(&format!("/api/v1/nodes/{name}"));
        let conditions = node["status"]["conditions"].as_array();
        conditions.is_some_and(|all| {
            all.iter()
                .any(|each| each["type"] == "Ready" && each["status"] == "True")
        })
    }

    fn kubectl_command(&self) -> Command {
        let mut command = Command::new(self.version.program("kubectl"));
        command
            .env("HOME", self.folder.path())
            .env("KUBECONFIG", self.folder.path().join("admin.conf"));
        command
    }

    fn write_credentials(&self) {
        let folder = self.folder.path();
        let names = format!("subjectAltName=DNS:localhost,IP:127.0.0.1,IP:{HOST_FROM_GUEST}");
        let server = ["extendedKeyUsage=serverAuth", &names];
        pki::issue(folder, "server", "/CN=kube-apiserver", &server);
        pki::issue(folder, "admin", "/O=system:masters/CN=admin", &[CLIENT]);
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "admin",
            "contexts": [{"name": "admin", "context": {"cluster": "testbed", "user": "admin"}}],
            "clusters": [{
                "name": "testbed",
                "cluster": {"server": self.url(), "certificate-authority": "ca.crt"},
            }],
            "users": [{
                "name": "admin",
                "user": {"client-certificate": "admin.crt", "client-key": "admin.key"},
            }],
        });
        fs::write(folder.join("admin.conf"), kubeconfig.to_string()).unwrap();
    }

    fn spawn(&mut self, program: &Path, args: Vec<String>) {
        let daemon = Daemon::start(program, args, self.folder.path());
        self.daemons.push(daemon);
    }

    fn start_etcd(&mut self) -> String {
        let [clients, peers] = [free_port(), free_port()].map(|p| format!("http://127.0.0.1:{p}"));
        let args = vec![
            "--data-dir=etcd".to_owned(),
            "--unsafe-no-fsync".to_owned(),
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=default={peers}"),
        ];
        self.spawn(&provided("NODEBOOT_ETCD").join("usr/bin/etcd"), args);
        clients
    }

    fn start_api_server(&mut self, etcd: &str, extra_flags: Vec<String>) {
        let mut args = Vec::from(
            [
                &format!("--etcd-servers={etcd}"),
                &format!("--secure-port={}", self.port),
                &format!("--service-cluster-ip-range={SERVICE_CIDR}"),
                &format!("--advertise-address={HOST_FROM_GUEST}"),
                "--bind-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--authorization-mode=Node,RBAC",
                "--enable-admission-plugins=NodeRestriction",
                // Without the controllers nothing would lift the not-ready taint that the first
                // adds, or make the accounts that the second asks of pods.
                "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
                "--enable-bootstrap-token-auth",
                "--client-ca-file=ca.crt",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=server.crt",
                "--service-account-signing-key-file=server.key",
            ]
            .map(str::to_owned),
        );
        args.extend(extra_flags);
        self.spawn(&self.version.program("kube-apiserver"), args);
        wait_until("the API server to be ready", STARTUP, || {
            self.daemons.iter_mut().for_each(Daemon::assert_running);
            ["/readyz", "/api/v1/namespaces/default"]
                .iter()
                .all(|path| self.try_kubectl(&["get", "--raw", path]).code == 0)
        });
    }

    fn admit_nodes(&self) {
        let binding = |role: &str, group: &str| {
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": format!("testbed:{role}")},
                "roleRef": {"kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "Group", "name": group}],
            })
        };
        let requests = "system:certificates.k8s.io:certificatesigningrequests";
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": [
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "type": "bootstrap.kubernetes.io/token",
                "metadata": {"name": format!("bootstrap-token-{TOKEN_ID}"), "namespace": "kube-system"},
                "stringData": {
                    "token-id": TOKEN_ID,
                    "token-secret": TOKEN_SECRET,
                    "usage-bootstrap-authentication": "true",
                    "usage-bootstrap-signing": "true",
                },
            },
            binding("system:node-bootstrapper", "system:bootstrappers"),
            binding(&format!("{requests}:nodeclient"), "system:bootstrappers"),
            binding(&format!("{requests}:selfnodeclient"), "system:nodes"),
        ]}));
    }

    fn start_controller_manager(&mut self) {
        let args = [
            "--kubeconfig=admin.conf",
            "--controllers=csrapproving,csrsigning,disruption,bootstrapsigner",
            "--cluster-signing-cert-file=ca.crt",
            "--cluster-signing-key-file=ca.key",
            "--leader-elect=false",
            "--secure-port=0",
        ];
        let program = self.version.program("kube-controller-manager");
        self.spawn(&program, args.map(str::to_owned).into());
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for daemon in &mut self.daemons {
                if !daemon.is_running() {
                    eprintln!("{}", daemon.log());
                }
            }
        }
    }
}

/// A port below the kernel's own range, so that no other test is given it before it is bound.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}
