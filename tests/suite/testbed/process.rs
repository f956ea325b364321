//! The programs that the test bed runs.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    /// The exit code, or 128 plus the signal that ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output, less trailing white space, of a command that had to succeed.
    #[track_caller]
    pub fn expect_success(self, what: &str) -> String {
        assert!(
            self.code == 0,
            "{what} exited with {}\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self.stdout.trim_end().to_owned()
    }
}

pub fn run(command: &mut Command, input: &str) -> Output {
    use std::os::unix::process::ExitStatusExt;

    // A file, unlike a pipe, cannot fill up while the command's output goes unread.
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let output = command
        .stdin(stdin)
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let signal = output.status.signal().unwrap_or_default();
    Output {
        code: output.status.code().unwrap_or(128 + signal),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    run(command, "").expect_success(&format!("{command:?}"))
}

/// A program that runs until this is dropped.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Starts `program` in `folder`, with its output in a file there.
    pub fn start(
        program: &Path,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        folder: &Path,
    ) -> Self {
        let log = folder.join(program.file_name().unwrap());
        let log = log.with_extension("log");
        let output = File::create(&log).unwrap();
        let child = Command::new(program)
            .args(args)
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {}: {error}", program.display()));
        Self { child, log }
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert!(self.is_running(), "a program has exited\n{}", self.log());
    }

    /// The end of its output, under a heading.
    pub fn log(&self) -> String {
        let text = read_text(&self.log);
        format!("---- {}\n{}", self.log.display(), tail(&text, 15))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A log that may not exist yet, or may end in the middle of a character.
pub fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

pub fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
