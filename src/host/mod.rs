//! The machine underneath: files, programs, systemd, saved state, waiting and logging.

pub mod block;
pub mod files;
pub mod http;
pub mod lock;
pub mod log;
pub mod process;
pub mod progress;
pub mod retry;
pub mod state;
pub mod systemd;
pub mod variables;
pub mod xattrs;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use tokio::sync::{Mutex, OwnedMutexGuard};

use http::{Network, Transport};
use process::{Output, Program, RealRunner, Runner};
use variables::Variables;

/// The environment that nodeboot runs in. It is all that a rehearsal or a simulation replaces.
#[derive(Clone)]
pub struct Host {
    pub root: PathBuf,
    pub programs: Rc<dyn Runner>,
    /// The time of day. Waits and deadlines use tokio's clock, which a simulation can pause.
    pub clock: Rc<dyn Fn() -> SystemTime>,
    pub transport: Arc<dyn Transport>,
    pub variables: Variables,
    writer: Arc<Mutex<()>>,
}

/// The turn to write to the disk. Writes take turns, so a cancelled one cannot overtake the next.
pub struct Writer(OwnedMutexGuard<()>);

impl Writer {
    /// Runs `write` on a worker, so that a slow disk holds up no heartbeat.
    pub async fn run(self, write: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let writing = tokio::task::spawn_blocking(move || {
            let _turn = self.0;
            write()
        });
        progress::waiting_for("the root disk", writing).await?
    }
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
            writer: Arc::default(),
        }
    }

    pub fn now(&self) -> SystemTime {
        (self.clock)()
    }

    pub async fn writer(&self) -> Writer {
        Writer(self.writer.clone().lock_owned().await)
    }

    /// Where a path of the node really is, given `--root`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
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

    /// The trimmed text of a `/proc` or `/sys` attribute, if it has any.
    pub fn attribute(&self, path: impl AsRef<Path>) -> Option<String> {
        let text = std::fs::read_to_string(self.kernel_path(path)).ok()?;
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Differs on every boot. The kubelet reports the same value on its Node.
    pub fn boot_id(&self) -> Option<String> {
        const PATH: &str = "/proc/sys/kernel/random/boot_id";
        self.attribute(PATH)
            .or_else(|| Self::new("/").attribute(PATH))
    }

    /// Runs a program to its end, whatever its exit status.
    pub async fn output(&self, mut program: Program) -> Result<Output> {
        program
            .variables
            .extend(self.variables.configured().clone());
        self.programs.run(program).await
    }

    /// Runs a program that must succeed, and returns what it printed.
    pub async fn run(&self, program: Program) -> Result<String> {
        let shown = program.to_string();
        self.output(program).await?.success(&shown)
    }
}
