//! The programs of a rehearsal's machine. None that could reach outside it is really run.

use std::cell::RefCell;
use std::convert::Infallible;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::FutureExt;
use serde_json::json;
use tokio::sync::Notify;

use super::clock::FastForward;
use super::cluster::Cluster;
use super::disks::SimulatedDisks;
use super::fault::{Fault, Faults};
use super::scripts::{self, NotRun, Real};
use super::server::Server;
use super::shape::Shape;
use crate::apply::cloud_init;
use crate::apply::node::registration;
use crate::host::process::script::Script;
use crate::host::process::{Output, Program, RealRunner, Runner, await_program};
use crate::host::{Host, files, progress};
use crate::plan::flavor::gated_units;
use crate::plan::gate;
use crate::spec::DerivedFact;

/// Long enough to see in the waterfall. A real kubelet takes ten seconds or more.
const TIME_TO_READY: Duration = Duration::from_millis(400);

pub struct Machine {
    /// For its paths only.
    pub files: Host,
    pub disks: SimulatedDisks,
    pub cluster: Server<Cluster>,
    pub shape: Shape,
    pub runs_scripts: bool,
    pub kubelet_started: Notify,
    /// The arguments of each.
    pub systemd_calls: RefCell<Vec<String>>,
    pub faults: Faults,
    pub fast_forward: FastForward,
}

impl Machine {
    /// A new boot: nothing of the last one is left in `/run`, and cloud-init has nothing to do.
    pub fn power_on(&self) -> Result<()> {
        self.kubelet_started.notified().now_or_never();
        let run = self.files.path("/run");
        if run.exists() {
            std::fs::remove_dir_all(run)?;
        }
        self.write("/run/cloud-init/enabled", "")?;
        self.write(cloud_init::RESULT, "{}")?;
        self.write(
            "/proc/sys/kernel/random/boot_id",
            &uuid::Uuid::new_v4().to_string(),
        )
    }

    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        files::write(&self.files.path(path), text.as_bytes(), files::PUBLIC)
    }

    /// Adds a file that is not nodeboot's work. It is a link, so that it is not shown as such.
    pub fn add_link(&self, path: &str, text: &str) -> Result<()> {
        let (target, link) = (format!("/usr/share/{path}"), self.files.path(path));
        self.write(&target, text)?;
        std::fs::create_dir_all(link.with_file_name(""))?;
        Ok(symlink(self.files.path(target), link)?)
    }

    /// Plays the kubelet's part each time that it is started.
    pub async fn kubelet(&self) -> Infallible {
        loop {
            self.kubelet_started.notified().await;
            let boot_id = self.files.boot_id().unwrap_or_default();
            tokio::time::sleep(TIME_TO_READY / 2).await;
            progress::tolerate(self.join());
            // A kubelet that is started again within a boot does not take its Node down.
            if self.cluster.model().node()["status"]["nodeInfo"]["bootID"] != boot_id {
                self.cluster.model().report(&boot_id, false);
            }
            tokio::time::sleep(TIME_TO_READY / 2).await;
            (self.faults.until(|all| !all.contains(&Fault::NotReady))).await;
            self.cluster.model().report(&boot_id, true);
        }
    }

    /// Gives the kubelet its kubeconfig, unless it has one or that would leave the scratch folder.
    fn join(&self) -> Result<()> {
        let path = registration::last_kubelet(&self.files)
            .unwrap_or_default()
            .kubeconfig;
        if self.files.path(&path).exists() || path.split('/').any(|part| part == "..") {
            return Ok(());
        }
        let kubeconfig = json!({
            "contexts": [{ "context": {} }],
            "clusters": [{ "cluster": { "server": "https://cluster.invalid" } }],
            "users": [{ "user": {} }],
        });
        self.add_link(&path, &kubeconfig.to_string())
    }
}

#[async_trait(?Send)]
impl Runner for Machine {
    async fn run(&self, program: Program) -> Result<Output> {
        let trouble = self.faults.find(|fault| match fault {
            Fault::Tool(name, trouble) if program.name.starts_with(name) => Some(trouble),
            _ => None,
        });
        if trouble.is_some() {
            progress::simulated();
            let ending = scripts::ending(trouble);
            return Ok(Output {
                status: await_program(program.shown_name(), program.timeout, ending).await?,
                stderr: "a simulated failure".to_owned(),
                ..Output::default()
            });
        }
        let program = match self.disks.run(program, &self.fast_forward).await {
            Ok(output) => return output,
            Err(program) => program,
        };
        progress::simulated();
        let mut output = Output::default();
        let has = |word: &str| program.args.iter().any(|arg| arg == word);
        if has("--version") {
            let version = if program.name.ends_with("containerd") {
                DerivedFact::ContainerdVersion
            } else {
                DerivedFact::KubeletVersion
            };
            self.shape.get(version).clone_into(&mut output.stdout);
        }
        if program.name == "systemctl" {
            let words = Vec::from_iter(program.args.iter().map(|it| it.to_string_lossy()));
            self.systemd_calls.borrow_mut().push(words.join(" "));
        }
        if program.stdin.is_some() && program.name.contains("credential-provider") {
            output.stdout = json!({ "kind": "CredentialProviderResponse" }).to_string();
        }
        if program.name == "modprobe" {
            let names = program.args.iter().filter_map(|it| it.to_str());
            for name in names.filter(|it| !it.starts_with('-')) {
                self.write(
                    &format!("/sys/module/{}/initstate", name.replace('-', "_")),
                    "live",
                )?;
            }
        }
        if program.name == "systemctl" && self.files.path(gate::KEY).exists() {
            if has("start") || has("restart") {
                self.kubelet_started.notify_one();
            } else if has("is-active") && gated_units().into_iter().any(has) {
                "active".clone_into(&mut output.stdout);
            }
        }
        Ok(output)
    }

    fn start_script(&self, name: &str, program: Program, folder: &Path) -> Result<Box<dyn Script>> {
        let is_spared = (program.variables.iter())
            .any(|(name, value)| name == "NODEBOOT_STAGE" && value == "failed");
        let trouble = self.faults.find(|fault| match fault {
            Fault::Scripts(trouble) if !is_spared => Some(trouble),
            _ => None,
        });
        if self.runs_scripts && trouble.is_none() {
            let script = RealRunner.start_script(name, program, folder)?;
            let _pace = self.fast_forward.suspend();
            return Ok(Box::new(Real { script, _pace }));
        }
        progress::simulated();
        if trouble.is_none() {
            progress::skipped("not run");
        }
        Ok(Box::new(NotRun(trouble)))
    }
}
