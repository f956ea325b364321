//! A running script: its process group, its output, and what it leaves running.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Child;

use super::{Program, command};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// A process id, and the start time that tells the process from a later one with that id.
pub type ProcessId = (u32, String);

/// Dropped before its end, it is killed with its whole process group.
#[async_trait(?Send)]
pub trait Script {
    fn id(&self) -> Option<ProcessId>;

    async fn wait(&mut self) -> Result<ExitStatus>;

    /// Gives it a moment to end by itself.
    async fn terminate(&mut self);

    /// The last that it has printed, oldest first.
    fn last_lines(&self) -> Vec<&str> {
        Vec::new()
    }
}

struct Running {
    child: Child,
    /// `None` once the script has exited, since the daemons that it started may stay.
    group: Option<u32>,
    output: Output,
}

pub(super) fn start(name: &str, program: &Program, folder: &Path) -> Result<Box<dyn Script>> {
    let (reader, writer) = std::io::pipe()?;
    let output = Output::new(name, reader.into())?;
    let child = command(program)
        .current_dir(folder)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()
        .with_context(|| format!("cannot start {}", program.name))?;
    let group = child.id();
    Ok(Box::new(Running {
        child,
        group,
        output,
    }))
}

#[async_trait(?Send)]
impl Script for Running {
    fn id(&self) -> Option<ProcessId> {
        self.group.and_then(identify)
    }

    async fn wait(&mut self) -> Result<ExitStatus> {
        let status = self.output.relay_until_exit(&mut self.child).await;
        self.group = None;
        self.output.close();
        Ok(status?)
    }

    async fn terminate(&mut self) {
        signal(self.group, Signal::SIGTERM);
        let ended = async {
            let _ = self.output.relay_until_exit(&mut self.child).await;
            // Its children may still be cleaning up.
            while signal(self.group, None) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = tokio::time::timeout(GRACE, ended).await;
        self.output.close();
    }

    fn last_lines(&self) -> Vec<&str> {
        self.output.tail.iter().map(String::as_str).collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        signal(self.group, Signal::SIGKILL);
    }
}

/// Kills a script that outlived the nodeboot that started it.
pub fn kill_orphan(orphan: &ProcessId) {
    if identify(orphan.0).as_ref() == Some(orphan) {
        signal(Some(orphan.0), Signal::SIGKILL);
    }
}

/// Says whether the group has any process left.
fn signal(group: Option<u32>, signal: impl Into<Option<Signal>>) -> bool {
    matches!(group.map(i32::try_from), Some(Ok(group @ 2..)) if killpg(Pid::from_raw(group), signal).is_ok())
}

fn identify(id: u32) -> Option<ProcessId> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let start_time = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?;
    Some((id, start_time.to_owned()))
}

/// A script's output on its way to the log. Past a limit only the end is kept, since the
/// journal drops everything from a unit that floods it, the cause of a failure included.
struct Output {
    script: String,
    pipe: Receiver,
    is_open: bool,
    line: Vec<u8>,
    lines_seen: usize,
    tail: VecDeque<String>,
}

impl Output {
    const FIRST_LINES: usize = 2000;
    const LAST_LINES: usize = 50;
    const LINE_BYTES: usize = 4096;
    /// The most that a pipe can be made to hold.
    const PIPE_BYTES: usize = 1 << 20;
    const CHUNK_BYTES: usize = 8192;

    fn new(script: &str, pipe: OwnedFd) -> Result<Self> {
        Ok(Self {
            script: script.to_owned(),
            pipe: Receiver::from_owned_fd(pipe)?,
            is_open: true,
            line: Vec::new(),
            lines_seen: 0,
            tail: VecDeque::new(),
        })
    }

    /// The exit counts, not the end of output, which a daemon may hold open for ever.
    async fn relay_until_exit(&mut self, child: &mut Child) -> std::io::Result<ExitStatus> {
        let mut chunk = vec![0; Self::CHUNK_BYTES];
        loop {
            tokio::select! {
                status = child.wait() => return status,
                read = tokio::io::AsyncReadExt::read(&mut self.pipe, &mut chunk), if self.is_open => {
                    self.take(chunk.get(..read.unwrap_or(0)).unwrap_or_default());
                }
            }
        }
    }

    fn take(&mut self, bytes: &[u8]) {
        self.is_open = !bytes.is_empty();
        for &byte in bytes {
            if byte != b'\n' {
                self.line.push(byte);
            }
            if byte == b'\n' || self.line.len() >= Self::LINE_BYTES {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&std::mem::take(&mut self.line)).into_owned();
        self.lines_seen += 1;
        if self.lines_seen <= Self::FIRST_LINES {
            self.log(&line);
        }
        if self.tail.len() == Self::LAST_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(line);
    }

    fn log(&self, line: &str) {
        tracing::info!(script = self.script, "{}| {line}", self.script);
    }

    fn close(&mut self) {
        let mut chunk = vec![0; Self::CHUNK_BYTES];
        for _ in 0..Self::PIPE_BYTES / Self::CHUNK_BYTES {
            match nix::unistd::read(&self.pipe, &mut chunk).map_err(std::io::Error::from) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                read => self.take(chunk.get(..read.unwrap_or(0)).unwrap_or_default()),
            }
            if !self.is_open {
                break;
            }
        }
        if !self.line.is_empty() {
            self.end_line();
        }
        if let left_out @ 1.. = self
            .lines_seen
            .saturating_sub(Self::FIRST_LINES + Self::LAST_LINES)
        {
            self.log(&format!("({left_out} lines left out)"));
        }
        let unlogged = self.lines_seen.saturating_sub(Self::FIRST_LINES);
        let logged = self.tail.len().saturating_sub(unlogged);
        (self.tail.iter().skip(logged)).for_each(|line| self.log(line));
        // With no reader, a daemon that the script started would die of SIGPIPE.
        if self.is_open
            && let Ok(pipe) = self.pipe.as_fd().try_clone_to_owned()
            && let Ok(pipe) = Receiver::from_owned_fd(pipe).and_then(Receiver::into_blocking_fd)
        {
            let mut sink = command(&Program::new("cat"));
            let _ = sink
                .stdin(pipe)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn();
        }
    }
}
