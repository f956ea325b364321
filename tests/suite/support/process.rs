//! Running the built binary.

use std::fs::File;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::PATIENCE;
use crate::testbed::wait::wait_for;

/// The binary, with nothing in its environment but `PATH`, and both AWS endpoints closed.
pub fn nodeboot() -> Command {
    let binary = super::fixtures::recording_binary();
    let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_nodeboot").into()));
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("TMPDIR", std::env::temp_dir())
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1")
        .env("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
    command
}

/// Runs a command on files called `a`, `b` and so on.
pub fn on_files(words: &str, contents: &[&str]) -> Ran {
    let folder = TempDir::new().unwrap();
    let mut command = nodeboot();
    command.current_dir(&folder).args(words.split(' '));
    for (name, content) in ('a'..).zip(contents) {
        let name = name.to_string();
        std::fs::write(folder.path().join(&name), content).unwrap();
        command.arg(name);
    }
    Ran::of(&mut command)
}

#[derive(Debug)]
pub struct Ran {
    /// -1 after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        Running::start(command).wait()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let both = format!("{}{}", self.stdout, self.stderr);
        assert!(both.contains(words), "no {words:?} in:\n{both}");
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        let both = format!("{}{}", self.stdout, self.stderr);
        assert!(!both.contains(words), "{words:?} is in:\n{both}");
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap()
    }
}

/// Killed with SIGKILL when dropped. Its output goes to files, which a daemon cannot hold up.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let to = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(to(&stdout))
            .stderr(to(&stderr))
            .spawn()
            .unwrap();
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        super::eventually(words, || self.log().contains(words));
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        let status = wait_for("nodeboot to exit", PATIENCE * 3, || {
            self.child.try_wait().unwrap()
        });
        Ran {
            code: status.code().unwrap_or(-1),
            stdout: std::fs::read_to_string(&self.stdout).unwrap(),
            stderr: self.log(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("---- nodeboot's log\n{}", self.log());
        }
    }
}
