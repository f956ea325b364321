//! A folder that stands for an EC2 instance, with a `systemctl` that only takes notes.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nodeboot::testing::cluster::Cluster;
use nodeboot::testing::ec2::{Ec2, INSTANCE_ID};
use nodeboot::testing::server::Server;
use nodeboot::testing::spec::{Fact, Transition};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Ran, Running, nodeboot};

/// In the secret half of [`super::CLUSTER`]'s token, and in the role's credentials.
pub const CANARY: &str = "canary";

const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";

/// Starting the kubelet gives it the credential in `testbed/kubeconfig`, as a join would.
const SYSTEMCTL: &str = r#"#!/bin/sh
root=${0%/testbed/bin/*}
echo "$*" >> "$root/testbed/systemctl.log"
case "$*" in
*start*kubelet.service)
    [ -e "$root/run/nodeboot/gate-open" ] || exit 0
    mkdir -p "$root/var/lib/kubelet"
    [ -e "$root/var/lib/kubelet/kubeconfig" ] || cp "$root/testbed/kubeconfig" "$root/var/lib/kubelet/"
    touch "$root/run/kubelet-runs" "$root/run/kubelet-started" ;;
"stop kubelet.service") rm -f "$root/run/kubelet-runs" ;;
show\ --property=Id*) cat "$root/testbed/units" 2>/dev/null ;;
is-active*) [ ! -e "$root/testbed/failed/$2" ] || { echo failed; exit; }
    [ -e "$root/run/kubelet-runs" ] && echo active || echo inactive ;;
list-jobs*) cat "$root/testbed/jobs" 2>/dev/null ;;
esac
exit 0
"#;

pub struct Machine {
    pub cloud: Server<Ec2>,
    pub cluster: Arc<Server<Cluster>>,
    turns_ready: Arc<AtomicBool>,
    root: TempDir,
}

impl Machine {
    /// `config` becomes `/etc/nodeboot/config.toml`. Its Node turns Ready when the kubelet starts.
    pub fn new(config: &str) -> Self {
        let mut ec2 = Ec2::default();
        (ec2.secret_key, ec2.session_token) =
            (format!("{CANARY}-key"), format!("{CANARY}-session"));
        let machine = Self {
            cloud: Server::start(ec2).unwrap(),
            cluster: Arc::new(Server::start(Cluster::default()).unwrap()),
            turns_ready: Arc::new(AtomicBool::new(true)),
            root: TempDir::with_prefix("nodeboot-machine-").unwrap(),
        };
        machine.configure(config);
        machine.write("sys/class/dmi/id/sys_vendor", "Amazon EC2\n");
        machine.write("usr/lib/systemd/system/kubelet.service", "[Unit]\n");
        machine.write("usr/lib/systemd/system/systemd-resolved.service", "");
        machine.write("dev/console", "");

        fs::create_dir(machine.path("sys/block")).unwrap();
        machine.program("systemctl", SYSTEMCTL);
        machine.program("journalctl", "#!/bin/sh\ncat \"${0%/bin/*}/journal\"\n");
        machine.join_with(
            &json!({ "server": machine.cluster.url.as_str() }),
            &json!({}),
        );
        machine.become_instance(INSTANCE_ID);
        machine.play_kubelet();
        machine
    }

    /// The same, launched towards `target` by a group that has the hooks of [`super::LIFECYCLE`].
    pub fn in_group(config: &str, target: &str) -> Self {
        let machine = Self::new(config);
        let hooks = [
            ("ready", Transition::Launch),
            ("drain", Transition::Terminate),
        ];
        machine.cloud.model().group.hooks = hooks.map(|(name, on)| (name.to_owned(), on)).into();
        machine.move_to(target);
        machine
    }

    pub fn move_to(&self, target: &str) {
        self.cloud.model().group.move_to(target);
    }

    /// The completions that the group accepted, such as `ready CONTINUE`.
    pub fn completions(&self) -> Vec<String> {
        self.cloud.model().group.completions()
    }

    pub fn configure(&self, config: &str) {
        self.write("etc/nodeboot/config.toml", config);
    }

    /// The cluster and user entries of the kubeconfig that the kubelet will be given.
    pub fn join_with(&self, cluster: &Value, user: &Value) {
        let kubeconfig = json!({
            "current-context": "default",
            "contexts": [{ "name": "default", "context": { "cluster": "default", "user": "default" } }],
            "clusters": [{ "name": "default", "cluster": cluster }],
            "users": [{ "name": "default", "user": user }],
        });
        self.write("testbed/kubeconfig", &kubeconfig.to_string());
    }

    /// From now on the Node registers, but stays NotReady until [`Self::turn_ready`].
    pub fn without_network_plugin(self) -> Self {
        self.turns_ready.store(false, Ordering::SeqCst);
        self
    }

    pub fn turn_ready(&self) {
        self.turns_ready.store(true, Ordering::SeqCst);
        self.cluster.model().report(&self.boot_id(), true);
    }

    pub fn boot_id(&self) -> String {
        self.read(BOOT_ID)
    }

    pub fn reboot(&self) {
        let _ = fs::remove_dir_all(self.path("run"));
        self.write(BOOT_ID, &uuid::Uuid::new_v4().to_string());
        self.write("testbed/systemctl.log", "");
    }

    /// Boots the same disk as another instance.
    pub fn become_instance(&self, id: &str) {
        self.cloud.model().set(Fact::Id, id);
        self.write("sys/class/dmi/id/board_asset_tag", id);
        self.reboot();
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path.trim_start_matches('/'))
    }

    pub fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// Puts a script on the machine's `PATH`, ahead of the real program.
    pub fn program(&self, name: &str, text: &str) {
        // Written by a child, since a descriptor that another thread's fork inherited would
        // make the file too busy to run.
        self.write("testbed/bin/.draft", text);
        let mut install = Command::new("install");
        install.args([
            self.path("testbed/bin/.draft"),
            self.path("testbed/bin").join(name),
        ]);
        assert!(install.status().unwrap().success());
    }

    /// What [`super::tracer`] scripts have written, joined by spaces.
    pub fn trace(&self) -> String {
        self.read("trace")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// The calls to `systemctl` since the last reboot.
    pub fn systemctl(&self) -> Vec<String> {
        self.read("testbed/systemctl.log")
            .lines()
            .map(str::to_owned)
            .collect()
    }

    pub fn kubelet_runs(&self) -> bool {
        self.path("run/kubelet-runs").exists()
    }

    pub fn kubelet_config(&self) -> Value {
        serde_json::from_str(&self.read("etc/kubernetes/kubelet/config.json")).unwrap()
    }

    pub fn kubelet_drop_in(&self) -> String {
        self.read("etc/systemd/system/kubelet.service.d/90-nodeboot.conf")
    }

    /// Every file under `etc` and `var`, with its mode and its inode, which a rewrite changes.
    pub fn lasting_files(&self) -> BTreeMap<PathBuf, (u32, u64, Vec<u8>)> {
        let entries = ["etc", "var"]
            .into_iter()
            .flat_map(|top| walkdir::WalkDir::new(self.path(top)));
        let files = entries
            .flatten()
            .map(|entry| entry.path().to_owned())
            .filter(|path| path.is_file());
        let describe = |path: PathBuf| {
            let found = path.metadata().unwrap();
            let content = fs::read(&path).unwrap();
            (
                path,
                (found.permissions().mode() & 0o777, found.ino(), content),
            )
        };
        files.map(describe).collect()
    }

    /// `nodeboot WORDS --root …`, pointed at this machine's cloud.
    pub fn command(&self, words: &str) -> Command {
        let mut command = nodeboot();
        let path = format!(
            "{}:{}",
            self.path("testbed/bin").display(),
            std::env::var("PATH").unwrap()
        );
        (command
            .args(words.split_whitespace())
            .arg("--root")
            .arg(self.root.path()))
        .env("PATH", path)
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", self.cloud.url.as_str())
        .env("AWS_ENDPOINT_URL", self.cloud.url.as_str());
        command
    }

    #[track_caller]
    pub fn nodeboot(&self, words: &str) -> Ran {
        Ran::of(&mut self.command(words))
    }

    pub fn start(&self, words: &str) -> Running {
        Running::start(&mut self.command(words))
    }

    pub fn status(&self) -> Value {
        self.nodeboot("status --json").json()
    }

    fn play_kubelet(&self) {
        let (started, boot_id) = (self.path("run/kubelet-started"), self.path(BOOT_ID));
        let (cluster, turns_ready): (Weak<_>, _) =
            (Arc::downgrade(&self.cluster), self.turns_ready.clone());
        std::thread::spawn(move || {
            while let Some(cluster) = cluster.upgrade() {
                if fs::remove_file(&started).is_ok() {
                    let boot_id = fs::read_to_string(&boot_id).unwrap_or_default();
                    let mut model = cluster.model();
                    model.report(&boot_id, turns_ready.load(Ordering::SeqCst));
                }
                drop(cluster);
                std::thread::sleep(Duration::from_millis(10));
            }
        });
    }
}
