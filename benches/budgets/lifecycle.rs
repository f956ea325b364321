//! From Ready to CONTINUE, and `watch` at rest and in a drain. The baseline of each is its budget.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nodeboot::testing::cluster::{Cluster, Pod};
use nodeboot::testing::ec2::Ec2;
use nodeboot::testing::server::Server;
use nodeboot::testing::spec::Transition;
use serde_json::json;
use tempfile::TempDir;

use crate::measure::Figure;

const LAUNCHES: usize = 21;
const POLLS: u64 = 100_000;
/// The target state, the spot notice and the scheduled events.
const REQUESTS_PER_POLL: u64 = 3;
/// A pod with a few containers, and the record of who set its fields, comes to about this.
const POD_BYTES: usize = 12_000;

const CONFIG: &str = r#"
[cluster]
endpoint = "https://cluster.invalid"
ca = "-----BEGIN CERTIFICATE-----\nbm90aGluZw==\n-----END CERTIFICATE-----"
service-cidr = "10.100.0.0/16"
bootstrap-token = "abcdef.0123456789abcdef"
[kubelet]
annotations = { owner = "benchmark" }
[lifecycle]
group = "workers"
hooks = [{ name = "ready", on = "launch" }, { name = "drain", on = "terminate" }]
"#;

/// A folder as the machine, in which `systemctl` does nothing.
struct Machine {
    root: TempDir,
    cloud: Server<Ec2>,
    cluster: Server<Cluster>,
}

/// Killed when dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Machine {
    fn new() -> Result<Self> {
        let mut ec2 = Ec2::default();
        ec2.group.hooks = vec![
            ("ready".to_owned(), Transition::Launch),
            ("drain".to_owned(), Transition::Terminate),
        ];
        ec2.group.move_to("InService");
        let machine = Self {
            root: TempDir::new()?,
            cloud: Server::start(ec2)?,
            cluster: Server::start(Cluster::default())?,
        };
        let kubeconfig = json!({
            "contexts": [{ "context": {} }],
            "clusters": [{ "cluster": { "server": machine.cluster.url.as_str() } }],
            "users": [{ "user": {} }],
        });
        machine.write("var/lib/kubelet/kubeconfig", &kubeconfig.to_string())?;
        machine.write("etc/nodeboot/config.toml", CONFIG)?;
        std::os::unix::fs::symlink("/bin/true", machine.root.path().join("systemctl"))?;
        Ok(machine)
    }

    fn write(&self, path: &str, text: &str) -> Result<()> {
        let path = self.root.path().join(path);
        std::fs::create_dir_all(path.with_file_name(""))?;
        Ok(std::fs::write(path, text)?)
    }

    fn start(&self, binary: &Path, command: &str) -> Result<Running> {
        let url = self.cloud.url.as_str();
        let mut nodeboot = Command::new(binary);
        (nodeboot
            .args([
                command,
                "--platform=aws",
                "--metadata-endpoint",
                url,
                "--root",
            ])
            .arg(self.root.path()))
        .env("PATH", self.root.path())
        .env("AWS_ENDPOINT_URL", url)
        .stderr(Stdio::null());
        Ok(Running(nodeboot.spawn()?))
    }

    /// Milliseconds from the Node's turning Ready to the group's hearing of it.
    fn launch(&self, binary: &Path) -> Result<f64> {
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?
            .trim()
            .to_owned();
        self.cluster.model().report(&boot_id, false);
        let mut run = self.start(binary, "run")?;
        until("a watch on the Node", || self.cluster.request_count() >= 2)?;
        let ready = Instant::now();
        self.cluster.model().report(&boot_id, true);
        ensure!(run.0.wait()?.success(), "the run failed");
        let last = self.cloud.model().group.calls.pop();
        let sent = last
            .filter(|call| call.result == "CONTINUE")
            .context("no CONTINUE")?;
        Ok(sent.at.duration_since(ready).as_secs_f64() * 1000.0)
    }

    /// The peak MiB of a `watch` that drains so many pods, and its calls for each.
    fn drain(&self, binary: &Path, count: usize) -> Result<(f64, f64)> {
        self.launch(binary)?;
        let pod = |index| Pod {
            padding: POD_BYTES,
            ..Pod::named(&format!("pod-{index}"))
        };
        self.cluster.model().pods = (0..count).map(pod).collect();
        let before = self.cluster.request_count();
        self.cloud.model().group.move_to("Terminated");
        let watch = self.start(binary, "watch")?;
        until("the hook", || !self.cloud.model().group.is_waiting())?;
        ensure!(self.cluster.model().pods.is_empty(), "pods are left");
        let calls = self.cluster.request_count() - before;
        Ok((mebibytes(&watch, "VmHWM:")?, calls as f64 / count as f64))
    }
}

/// One of the kernel's figures for a process's memory.
fn mebibytes(process: &Running, key: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.0.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix(key));
    let kib = line.context("it has exited")?.trim_end_matches("kB");
    Ok(kib.trim().parse::<f64>()? / 1024.0)
}

fn until(what: &str, done: impl Fn() -> bool) -> Result<()> {
    let started = Instant::now();
    while !done() {
        ensure!(
            started.elapsed() < Duration::from_secs(900),
            "gave up on {what}"
        );
        sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Resident MiB and open descriptors, the least of several looks between and during polls.
fn footprint(process: &Running) -> Result<(f64, f64)> {
    let (mut resident, mut descriptors) = (f64::MAX, f64::MAX);
    for _ in 0..20 {
        resident = resident.min(mebibytes(process, "VmRSS:")?);
        descriptors =
            descriptors.min(fs::read_dir(format!("/proc/{}/fd", process.0.id()))?.count() as f64);
    }
    Ok((resident, descriptors))
}

pub fn figures(binary: &Path) -> Result<Vec<Figure>> {
    let mut delays = (0..LAUNCHES)
        .map(|_| Machine::new()?.launch(binary))
        .collect::<Result<Vec<_>>>()?;
    delays.sort_by(f64::total_cmp);

    let (few, many) = (
        Machine::new()?.drain(binary, 500)?,
        Machine::new()?.drain(binary, 5000)?,
    );

    let machine = Machine::new()?;
    machine.launch(binary)?;
    machine.write(
        "etc/nodeboot/conf.d/fast.toml",
        "lifecycle.poll-interval = '0s'",
    )?;
    let watch = machine.start(binary, "watch")?;
    let after = |polls: u64| {
        until("polls", || {
            machine.cloud.request_count() > polls * REQUESTS_PER_POLL
                || mebibytes(&watch, "VmRSS:").is_err()
        })?;
        footprint(&watch)
    };
    let (early, late) = (after(1000)?, after(POLLS + 1000)?);

    let figure = |what: &str, unit, nodeboot, baseline, budget| Figure {
        what: what.to_owned(),
        unit,
        nodeboot,
        baseline,
        budget: Some(budget),
    };
    Ok(vec![
        figure(
            "draining 5,000 pods, peak, against the budget",
            "MiB",
            many.0,
            24.0,
            1.0,
        ),
        figure(
            "calls for 100 of 5,000 pods, against 100 of 500",
            "",
            many.1 * 100.0,
            few.1 * 100.0,
            1.0,
        ),
        figure(
            "Ready to CONTINUE sent, median, against the budget",
            "ms",
            delays[LAUNCHES / 2],
            100.0,
            1.0,
        ),
        figure(
            "Ready to CONTINUE sent, slowest, against the budget",
            "ms",
            delays[LAUNCHES - 1],
            100.0,
            1.0,
        ),
        figure(
            "watch, resident, against the budget",
            "MiB",
            late.0,
            6.0,
            1.0,
        ),
        figure(
            "watch, resident after 100,000 polls, against before",
            "MiB",
            late.0,
            early.0,
            1.02,
        ),
        figure(
            "watch, descriptors after them, against before",
            "",
            late.1,
            early.1,
            1.0,
        ),
    ])
}
