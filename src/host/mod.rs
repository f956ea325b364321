//! The machine underneath: files, programs, systemd, saved state, waiting and logging.

pub mod belongings;
pub mod block;
pub mod environment;
pub mod files;
pub mod http;
pub mod lock;
pub mod log;
pub mod process;
pub mod progress;
pub mod retry;
pub mod state;
pub mod systemd;

use std::path::{Path, PathBuf};
use std::rc::Rc;

use process::{Output, Program, RealRunner, Runner};

/// Where files go and how programs are started. A rehearsal swaps both.
#[derive(Clone)]
pub struct Host {
    root: PathBuf,
    runner: Rc<dyn Runner>,
}

impl Host {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self::with_runner(root, Rc::new(RealRunner))
    }

    pub fn with_runner(root: impl Into<PathBuf>, runner: Rc<dyn Runner>) -> Self {
        let root = root.into();
        Self { root, runner }
    }

    /// Where a path of the node really is, given `--root`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The same for `/dev`, `/proc` and `/sys`. A root that has its own `sys` stands in for
    /// the kernel altogether, so that a made-up machine never sees a real disk.
    pub fn kernel_path(&self, path: impl AsRef<Path>) -> PathBuf {
        if self.root.join("sys").is_dir() {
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
    pub async fn output(&self, program: Program) -> anyhow::Result<Output> {
        self.runner.run(program).await
    }

    /// Runs a program that must succeed, and returns what it printed.
    pub async fn run(&self, program: Program) -> anyhow::Result<String> {
        let shown = program.to_string();
        self.output(program).await?.success(&shown)
    }
}
