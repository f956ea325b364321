//! User data to kubelet files against `nodeadm init --skip run`, and `token` against the AWS CLI.
//!
//! `NODEBOOT_NODEADM` and `NODEBOOT_AWS_CLI` name the peers, and `NODEBOOT_EARLIER` an earlier
//! build. Both sides run with scratch folders mounted over `/etc`, `/run` and `/var/lib`, since
//! nodeadm cannot be given another root.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nodeboot::testing::CREDENTIAL_PROVIDER;
use nodeboot::testing::ec2::Ec2;
use nodeboot::testing::server::Server;
use tempfile::TempDir;

use crate::measure::{Figure, medians, run};

const ROUNDS: usize = 31;
const COPIES: usize = 8;
const MIB: f64 = (1 << 20) as f64;
const MEMORY: &str = "/dev/shm";
const DISK: &str = "/var/tmp";
const OURS: &str = "run --platform aws --skip start";
const THEIRS: &str = "init --skip run";

const AUTHORITY: &str = "-----BEGIN CERTIFICATE-----\nbm90aGluZw==\n-----END CERTIFICATE-----\n";
const NODE_CONFIG: &str = "\
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  featureGates: {InstanceIdNodeName: true}
  kubelet:
    config: {maxPods: 29, clusterDNS: [10.100.0.10]}
    flags: [--node-labels=team=search]
  cluster:
    name: prod
    apiServerEndpoint: https://cluster.invalid
    cidr: 10.100.0.0/16
    certificateAuthority: ";

pub fn figures(binary: &Path) -> Result<Vec<Figure>> {
    let user_data = Some(format!("{NODE_CONFIG}{}\n", STANDARD.encode(AUTHORITY)).into());
    let bench = Bench {
        cloud: Server::start(Ec2 {
            user_data,
            ..Ec2::default()
        })?,
        scratch: TempDir::with_prefix("nodeboot-bench-")?,
    };
    let trips = bench.round_trips(binary, OURS)?;
    let mut figures = vec![
        figure(
            "size, against the limit",
            "MiB",
            [size(binary)?, 7.5],
            Some(1.0),
        ),
        figure(
            "serial round trips, against the limit",
            "",
            [trips, 3.0],
            Some(1.0),
        ),
    ];
    if let Some(nodeadm) = peer("NODEBOOT_NODEADM") {
        figures.extend(bench.against_nodeadm(binary, &nodeadm, trips)?);
    }
    if let Some(earlier) = peer("NODEBOOT_EARLIER") {
        figures.extend(bench.against_earlier_build(binary, &earlier)?);
    }
    if let Some(aws) = peer("NODEBOOT_AWS_CLI") {
        let token = |program: &Path, words: &str| {
            let words = format!("{words} --cluster-name prod --region eu-west-1");
            let began = Instant::now();
            let printed = run(&mut bench.command(Command::new(program), &words))?;
            ensure!(printed.contains("k8s-aws-v1."), "there is no token");
            Ok(began.elapsed())
        };
        let sides = medians(
            11,
            [&|| token(binary, "token --platform aws"), &|| {
                token(&aws, "eks get-token")
            }],
        )?;
        figures.push(figure(
            "token, against the AWS CLI",
            "ms",
            sides,
            Some(0.02),
        ));
    }
    Ok(figures)
}

pub fn peer(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable);
    if path.is_none() {
        eprintln!("not measured: the rows that need the program named by {variable}");
    }
    path.map(PathBuf::from)
}

fn figure(what: &str, unit: &'static str, sides: [f64; 2], budget: Option<f64>) -> Figure {
    let (what, [nodeboot, baseline]) = (what.to_owned(), sides);
    Figure {
        what,
        unit,
        nodeboot,
        baseline,
        budget,
    }
}

fn size(program: &Path) -> Result<f64> {
    Ok(program.metadata()?.len() as f64 / MIB)
}

struct Bench {
    cloud: Server<Ec2>,
    scratch: TempDir,
}

impl Bench {
    fn against_nodeadm(&self, binary: &Path, nodeadm: &Path, trips: f64) -> Result<Vec<Figure>> {
        let _bus = Bus::start(self.scratch.path())?;
        let peaks = [self.peak(binary, OURS)?, self.peak(nodeadm, THEIRS)?];
        let mut figures = vec![
            figure(
                "size, against nodeadm",
                "MiB",
                [size(binary)?, size(nodeadm)?],
                None,
            ),
            figure(
                "serial round trips, against nodeadm",
                "",
                [trips, self.round_trips(nodeadm, THEIRS)?],
                None,
            ),
            figure("peak memory, against nodeadm", "MiB", peaks, Some(0.25)),
        ];
        for (delay, folder, medium, budget) in [
            (0, MEMORY, "tmpfs", Some(0.2)),
            (2, MEMORY, "tmpfs", None),
            (20, MEMORY, "tmpfs", None),
            (0, DISK, "disk", None),
        ] {
            self.cloud.delay_replies(Duration::from_millis(delay));
            let ours = || self.configure(Command::new(binary), OURS, folder);
            let theirs = || self.configure(Command::new(nodeadm), THEIRS, folder);
            let what = format!("kubelet files on {medium}, {delay} ms delay, against nodeadm");
            figures.push(figure(
                &what,
                "ms",
                medians(ROUNDS, [&ours, &theirs])?,
                budget,
            ));
        }
        Ok(figures)
    }

    /// How a file lies in the page cache moves its time by several percent, which is more than two
    /// builds differ by. So each side takes turns among fresh copies.
    fn against_earlier_build(&self, binary: &Path, earlier: &Path) -> Result<Vec<Figure>> {
        self.cloud.delay_replies(Duration::ZERO);
        let copies = TempDir::with_prefix_in("nodeboot-bench-", DISK)?;
        let copy = |side: &str, index: usize| copies.path().join(format!("{side}-{index}"));
        for index in 0..COPIES {
            fs::copy(binary, copy("this", index))?;
            fs::copy(earlier, copy("that", index))?;
        }
        nix::unistd::syncfs(File::open(copies.path())?)?;
        let mut figures = Vec::new();
        for (folder, medium) in [(MEMORY, "tmpfs"), (DISK, "disk")] {
            let time = |side| {
                let program = copy(side, fastrand::usize(..COPIES));
                self.configure(Command::new(program), OURS, folder)
            };
            let sides = medians(20 * ROUNDS, [&|| time("this"), &|| time("that")])?;
            let what = format!("kubelet files on {medium}, against the earlier build");
            figures.push(figure(&what, "ms", sides, None));
        }
        Ok(figures)
    }

    /// With nothing on `PATH`, so a run that started any program would fail.
    fn command(&self, mut command: Command, words: &str) -> Command {
        let bus = format!("unix:path={}/bus", self.scratch.path().display());
        (command.args(words.split(' ')).env_clear())
            .env("PATH", "/nonexistent")
            .env("USER", "root")
            .env("HOME", self.scratch.path())
            .env("DBUS_SYSTEM_BUS_ADDRESS", bus)
            .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", self.cloud.url.as_str())
            .env("AWS_ENDPOINT_URL", self.cloud.url.as_str());
        command
    }

    /// One run on a fresh image, whose lasting files are under `folder`.
    fn configure(&self, command: Command, words: &str, folder: &str) -> Result<Duration> {
        let _image = Image::mount(folder)?;
        let mut command = self.command(command, words);
        let began = Instant::now();
        run(&mut command)?;
        let time = began.elapsed();
        let flags = fs::read_to_string("/etc/eks/kubelet/environment")?;
        ensure!(flags.contains("team=search"), "the files are not there");
        Ok(time)
    }

    fn peak(&self, program: &Path, words: &str) -> Result<f64> {
        let report = self.scratch.path().join("peak");
        let mut timed = Command::new("/usr/bin/time");
        timed
            .args(["--format=%M", "--output"])
            .arg(&report)
            .arg(program);
        self.configure(timed, words, MEMORY)?;
        Ok(fs::read_to_string(report)?.trim().parse::<f64>()? / 1024.0)
    }

    /// With slow replies, requests arrive in waves that are a reply apart.
    fn round_trips(&self, program: &Path, words: &str) -> Result<f64> {
        let (delay, began) = (Duration::from_millis(200), Instant::now());
        self.cloud.delay_replies(delay);
        self.configure(Command::new(program), words, MEMORY)?;
        self.cloud.delay_replies(Duration::ZERO);
        let mut waves = Vec::from_iter(self.cloud.requests().iter().map(|request| request.at));
        waves.retain(|at| *at > began);
        waves.dedup_by(|later, first| *later - *first < delay);
        Ok(waves.len() as f64)
    }
}

/// What both programs expect of the EKS image, mounted in the benchmark's own namespace.
struct Image {
    covered: Vec<&'static str>,
    folders: Vec<TempDir>,
}

impl Image {
    fn mount(lasting: &str) -> Result<Self> {
        let (covered, folders) = (Vec::new(), Vec::new());
        let mut image = Self { covered, folders };
        for (target, parent) in [("/etc", lasting), ("/var/lib", lasting), ("/run", MEMORY)] {
            let folder = TempDir::with_prefix_in("nodeboot-bench-", parent)?;
            mount(
                Some(folder.path()),
                target,
                None::<&str>,
                MsFlags::MS_BIND,
                None::<&str>,
            )?;
            image.covered.push(target);
            image.folders.push(folder);
        }
        for (path, text) in [
            ("/etc/eks/kubelet-version.txt", "v1.35.0"),
            ("/etc/eks/containerd-version.txt", "2.1.0"),
            (
                "/etc/systemd/system/kubelet.service",
                "[Service]\nExecStart=kubelet $NODEADM_KUBELET_ARGS",
            ),
            (CREDENTIAL_PROVIDER, ""),
        ] {
            fs::create_dir_all(Path::new(path).with_file_name(""))?;
            fs::write(path, text)?;
            File::open(path)?.sync_all()?;
        }
        Ok(image)
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        for target in &self.covered {
            let _ = umount2(*target, MntFlags::MNT_DETACH);
        }
    }
}

/// nodeadm connects to a system bus even when it has nothing to say on it.
struct Bus(Child);

impl Bus {
    fn start(folder: &Path) -> Result<Self> {
        let address = format!("--address=unix:path={}/bus", folder.display());
        let mut daemon = Command::new("dbus-daemon");
        daemon.args(["--session", "--nofork", "--print-address", &address]);
        let mut bus = Self(
            daemon
                .stdout(Stdio::piped())
                .spawn()
                .context("dbus-daemon")?,
        );
        let listening = bus.0.stdout.as_mut().context("no output")?;
        std::io::Read::read_exact(listening, &mut [0])?;
        Ok(bus)
    }
}

impl Drop for Bus {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
