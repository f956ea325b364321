//! The machine underneath: files, programs, systemd, saved state, waiting and logging.

pub mod block;
pub mod files;
pub mod grpc;
pub mod http;
pub mod lock;
pub mod log;
pub mod process;
pub mod progress;
pub mod retry;
pub mod state;
pub mod systemd;
pub mod variables;
pub mod worker;
pub mod xattrs;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use tokio::sync::{Mutex, OwnedMutexGuard};

use block::mounts::MountTable;
use http::{Network, Transport, Trusted};
use process::{Output, Program, RealRunner, Runner};
use variables::Variables;
use worker::Workers;

const WRITE_TIMEOUT: Duration = Duration::from_secs(300);

/// The environment that nodeboot runs in. It is all that a rehearsal or a simulation replaces.
#[derive(Clone)]
pub struct Host {
    pub root: PathBuf,
    pub programs: Rc<dyn Runner>,
    /// The time of day. Waits and deadlines use tokio's clock, which a simulation can pause.
    pub clock: Rc<dyn Fn() -> SystemTime>,
    pub transport: Arc<dyn Transport>,
    pub variables: Variables,
    pub trusted: Trusted,
    pub workers: Workers,
    /// As EC2 spells it.
    pub architecture: String,
    writer: Arc<Mutex<()>>,
    mount_table: Rc<MountTable>,
}

/// The turn to write to the disk. Writes take turns, so a cancelled one cannot overtake the next.
pub struct Writer(OwnedMutexGuard<()>, Workers);

impl Writer {
    /// Runs `write` on a worker, so that a slow disk holds up no heartbeat.
    pub async fn run(self, write: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let writing = self.1.run(move || {
            let _turn = self.0;
            write()
        });
        on_root_disk(writing).await?
    }
}

async fn on_root_disk<T>(work: impl Future<Output = T>) -> Result<T> {
    let limited = tokio::time::timeout(WRITE_TIMEOUT, work);
    let outcome = progress::waiting_for("the root disk", limited).await;
    outcome.map_err(|_| anyhow!("the root disk has taken no write for five minutes"))
}

impl Host {
    /// The real machine, with `root` as its `/`.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            programs: Rc::new(RealRunner),
            clock: Rc::new(SystemTime::now),
            transport: Arc::new(Network),
            variables: Variables::of_process(),
            trusted: Trusted::default(),
            workers: Workers::THREADS,
            architecture: std::env::consts::ARCH.replace("aarch64", "arm64"),
            writer: Arc::default(),
            mount_table: Rc::default(),
        }
    }

    pub fn now(&self) -> SystemTime {
        (self.clock)()
    }

    pub async fn writer(&self) -> Result<Writer> {
        on_root_disk(self.writer.clone().lock_owned())
            .await
            .map(|turn| Writer(turn, self.workers))
    }

    /// Where a path of the node really is, given `--root`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        // By bytes, since parsing each path into its parts would be a fortieth of a boot's work.
        let mut bytes = path.as_ref().as_os_str().as_bytes();
        while let [b'/', rest @ ..] | [rest @ .., b'/'] = bytes {
            bytes = rest;
        }
        self.root.join(OsStr::from_bytes(bytes))
    }

    /// The same for `/dev`, `/proc` and `/sys`. A root that has its own `sys` stands in for
    /// the kernel altogether, so that a made-up machine never sees a real disk.
    pub fn kernel_path(&self, path: impl AsRef<Path>) -> PathBuf {
        if self.root != Path::new("/") && self.root.join("sys").is_dir() {
            self.path(path)
        } else {
            path.as_ref().to_owned()
        }
    }

    /// The path of the node that `path` leads to, with links followed inside the root.
    pub fn follow_links(&self, path: &str) -> Option<PathBuf> {
        /// As many as the kernel follows.
        const MOST_LINKS: u8 = 40;
        let (mut done, mut left, mut links) = (PathBuf::from("/"), PathBuf::from(path), 0);
        while let Some(step) = left.components().next() {
            let mut rest = PathBuf::from_iter(left.components().skip(1));
            match step {
                Component::RootDir => done = PathBuf::from("/"),
                Component::ParentDir => drop(done.pop()),
                _ => done.push(step),
            }
            if let Ok(target) = self.path(&done).read_link()
                && done != Path::new("/")
            {
                links += 1;
                if links > MOST_LINKS {
                    return None;
                }
                done.pop();
                rest = target.join(rest);
            }
            left = rest;
        }
        Some(done)
    }

    /// The trimmed text of a `/proc` or `/sys` attribute, if it has any.
    pub fn attribute(&self, path: impl AsRef<Path>) -> Option<String> {
        let text = std::fs::read_to_string(self.kernel_path(path)).ok()?;
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Differs on every boot. The kubelet reports the same value on its Node.
    pub fn boot_id(&self) -> Option<String> {
        self.of_any_kernel("/proc/sys/kernel/random/boot_id")
    }

    /// Unlike the time of day, it cannot be set.
    pub fn uptime(&self) -> Option<Duration> {
        let seconds = self.of_any_kernel("/proc/uptime")?;
        Duration::try_from_secs_f64(seconds.split(' ').next()?.parse().ok()?).ok()
    }

    /// A made-up machine that lacks the attribute has the real one's.
    fn of_any_kernel(&self, path: &str) -> Option<String> {
        (self.attribute(path)).or_else(|| Self::new("/").attribute(path))
    }

    /// Runs a program to its end, whatever its exit status.
    pub async fn output(&self, mut program: Program) -> Result<Output> {
        let configured = self.variables.configured().clone();
        program.variables.splice(..0, configured);
        self.programs.run(program).await
    }

    /// Runs a program that must succeed, and returns what it printed.
    pub async fn run(&self, program: Program) -> Result<String> {
        let shown = program.to_string();
        self.output(program).await?.success(&shown)
    }
}
