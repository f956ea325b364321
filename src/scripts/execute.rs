//! Running one script: its interpreter, its output, its deadline, and what it leaves running.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Child;
use tokio::time::timeout;

use super::Scripts;
use super::ledger::ThisBoot;
use crate::host::process::{self, GroupGuard};
use crate::host::state::BOOT_FOLDER;
use crate::host::{files, progress, systemd};
use crate::spec::Script;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

pub async fn run(scripts: &Scripts<'_>, script: &Script, limit: Duration) -> Result<()> {
    end_orphan(scripts)?;
    let file = scripts.host.path(BOOT_FOLDER).join("script");
    files::write(&file, script.run.reveal().as_bytes(), files::PRIVATE)?;
    let (interpreter, option) = interpreter_of(script.run.reveal());
    let (reader, writer) = std::io::pipe()?;
    let mut child = process::command(interpreter)
        .args(option)
        .arg(&file)
        .envs(scripts.variables.iter().cloned())
        .env("NODEBOOT_STAGE", crate::spec::word(&script.stage))
        .env("NODEBOOT_REBOOT_FILE", scripts.reboot_file())
        .current_dir(scripts.host.path("/"))
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()
        .with_context(|| format!("cannot start {interpreter}"))?;
    let group = GroupGuard::of(&child);
    let running = child.id().and_then(|id| Some((id, start_time(id)?)));
    scripts
        .state
        .update(|boot: &mut ThisBoot| boot.running = running)?;

    let mut output = Output::new(script.name.as_str(), reader.into())?;
    let what = format!("the script {} to finish", script.name);
    let ended = timeout(
        limit,
        progress::waiting_for(&what, output.relay_until_exit(&mut child)),
    )
    .await;
    let Ok(status) = ended else {
        let jobs = systemd::pending_jobs(scripts.host).await;
        group.signal(Signal::SIGTERM);
        let _ = timeout(GRACE, output.relay_until_exit(&mut child)).await;
        output.close();
        bail!(
            "it did not finish within {}{jobs}",
            humantime::format_duration(limit)
        );
    };
    group.release();
    output.close();
    files::remove(&file)?;
    scripts
        .state
        .update(|boot: &mut ThisBoot| boot.running = None)?;
    match status? {
        status if status.success() => Ok(()),
        status => bail!("it {}", process::ending(status)),
    }
}

/// Reads the `#!` line as the kernel would. Starting it ourselves works on a noexec `/run`.
fn interpreter_of(body: &str) -> (&str, Option<&str>) {
    let first_line = body.trim_start().lines().next().unwrap_or_default();
    match first_line.strip_prefix("#!").map(str::trim) {
        None | Some("") => ("bash", None),
        Some(line) => match line.split_once([' ', '\t']) {
            Some((interpreter, option)) => (interpreter, Some(option.trim())),
            None => (line, None),
        },
    }
}

/// A script outlives a nodeboot that was killed, and must not run beside its own repeat.
fn end_orphan(scripts: &Scripts<'_>) -> Result<()> {
    if let Some((id, started)) = scripts.state.load::<ThisBoot>()?.running
        && start_time(id) == Some(started)
    {
        drop(GroupGuard::of_leader(Some(id)));
    }
    Ok(())
}

/// Tells a process from a later one with the same id.
fn start_time(id: u32) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    Some(
        stat.rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(19)?
            .to_owned(),
    )
}

/// A script's output on its way to the log. Past a limit only the end is kept, since the
/// journal drops everything from a unit that floods it, the cause of a failure included.
struct Output<'a> {
    script: &'a str,
    pipe: Receiver,
    is_open: bool,
    line: Vec<u8>,
    lines_seen: usize,
    tail: VecDeque<String>,
}

impl<'a> Output<'a> {
    const FIRST_LINES: usize = 2000;
    const LAST_LINES: usize = 50;
    const LINE_BYTES: usize = 4096;
    /// The most that a pipe can be made to hold.
    const PIPE_BYTES: usize = 1 << 20;
    const CHUNK_BYTES: usize = 8192;

    fn new(script: &'a str, pipe: OwnedFd) -> Result<Self> {
        Ok(Self {
            script,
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
            return self.log(&line);
        }
        if self.tail.len() == Self::LAST_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(line);
    }

    fn log(&self, line: &str) {
        tracing::info!(script = self.script, "{}| {line}", self.script);
    }

    fn close(mut self) {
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
        self.tail.iter().for_each(|line| self.log(line));
        // With no reader, a daemon that the script started would die of SIGPIPE.
        if self.is_open
            && let Ok(pipe) = self.pipe.into_blocking_fd()
        {
            let mut sink = process::command("cat");
            let _ = sink
                .stdin(pipe)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn();
        }
    }
}
