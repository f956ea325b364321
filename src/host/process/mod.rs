//! Child processes: started without a shell, and never waited for without a deadline.

pub mod caller;
pub mod mount;
pub mod script;

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::progress;
use super::worker::Workers;
use mount::PlainMount;
use script::Script;

const OUTPUT_LIMIT: u64 = 8 << 20;

pub fn on_path(program: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    let mut paths = std::env::split_paths(&folders).map(|folder| folder.join(program));
    paths.find(|it| it.is_file())
}

/// A program on `PATH` and its arguments. They are shown in errors, so they hold no secret.
pub struct Program {
    pub name: String,
    pub args: Vec<OsString>,
    pub timeout: Duration,
    pub stdin: Option<File>,
    /// Later ones win.
    pub variables: Vec<(String, String)>,
}

impl Program {
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            args: Vec::new(),
            timeout: Duration::from_secs(120),
            stdin: None,
            variables: Vec::new(),
        }
    }

    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Without any arguments or variable that were written into it by mistake, and may be secret.
    pub fn shown_name(&self) -> &str {
        let is_break = |c: char| c.is_whitespace() || c == '=';
        self.name.split(is_break).next().unwrap_or_default()
    }

    pub fn stdin(mut self, file: File) -> Self {
        self.stdin = Some(file);
        self
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.args
            .iter()
            .try_for_each(|arg| write!(f, " {}", arg.display()))
    }
}

#[derive(Debug, Default)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// What `stdout` was made from, if that is not UTF-8.
    pub binary_stdout: Option<Vec<u8>>,
}

impl Output {
    /// What the program printed, or an error with its status and complaint.
    pub fn success(self, program: &str) -> Result<String> {
        if !self.status.success() {
            let (ending, complaint) = (ending(self.status), complaint(&self.stderr));
            let colon = if complaint.is_empty() { "" } else { ": " };
            bail!("`{program}` {ending}{colon}{complaint}");
        }
        Ok(self.stdout)
    }
}

/// The cause comes after any warnings, and before any usage text.
fn complaint(stderr: &str) -> String {
    let mut lines = Vec::from_iter(stderr.lines().map(str::trim).filter(|it| !it.is_empty()));
    let is_usage = |line: &&str| line.to_ascii_lowercase().starts_with("usage:");
    if let Some(usage) = lines.iter().position(is_usage) {
        lines.truncate(usage.max(1));
    }
    lines.split_off(lines.len().saturating_sub(6)).join(" ")
}

/// How a process ended, in words that tell an exit code from a signal.
pub fn ending(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exited with status {code}"),
        (None, Some(signal)) => format!("was killed by signal {signal}"),
        (None, None) => "ended".to_owned(),
    }
}

#[async_trait(?Send)]
pub trait Runner {
    async fn run(&self, program: Program) -> Result<Output>;

    /// A made-up machine sees it as the program, so that it never reaches the real kernel.
    async fn mount(&self, mount: PlainMount) -> Result<()> {
        let program = mount.into_program();
        let shown = program.to_string();
        self.run(program).await?.success(&shown).map(drop)
    }

    /// Starts a user's script in `folder`. Its output goes to the log under `name`.
    fn start_script(&self, name: &str, program: Program, folder: &Path) -> Result<Box<dyn Script>>;
}

pub struct RealRunner;

#[async_trait(?Send)]
impl Runner for RealRunner {
    async fn run(&self, program: Program) -> Result<Output> {
        let name = program.shown_name().to_owned();
        let rest = if name == program.name {
            ""
        } else {
            "…, whose name holds more than one word"
        };
        let mut child = command(&program)
            .env("LC_ALL", "C")
            .stdin(program.stdin.map_or_else(Stdio::null, Stdio::from))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {name}{rest}"))?;
        let (stdout, stderr) = (capture(child.stdout.take()), capture(child.stderr.take()));
        let finished = async { tokio::try_join!(child.wait(), stdout, stderr) };
        let (status, stdout, stderr) = (await_program(&name, program.timeout, finished).await?)
            .with_context(|| format!("gave up on {name}"))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Output {
            status,
            stdout: text(&stdout),
            stderr: text(&stderr),
            binary_stdout: str::from_utf8(&stdout).is_err().then_some(stdout),
        })
    }

    async fn mount(&self, mount: PlainMount) -> Result<()> {
        await_program(
            "mount",
            mount::TIMEOUT,
            Workers::THREADS.run(|| mount.call()),
        )
        .await?
    }

    fn start_script(&self, name: &str, program: Program, folder: &Path) -> Result<Box<dyn Script>> {
        script::start(name, &program, folder)
    }
}

pub async fn await_program<T>(
    name: &str,
    limit: Duration,
    end: impl Future<Output = T>,
) -> Result<T> {
    let (what, limited) = (
        format!("{name} to finish"),
        tokio::time::timeout(limit, end),
    );
    let limit = humantime::format_duration(limit);
    (progress::waiting_for(&what, limited).await)
        .map_err(|_| anyhow!("{name} did not finish within {limit}"))
}

async fn capture(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(OUTPUT_LIMIT + 1).read_to_end(&mut bytes).await?;
    }
    if bytes.len() as u64 > OUTPUT_LIMIT {
        return Err(io::Error::other("it printed more than 8 MiB"));
    }
    Ok(bytes)
}

/// A command that cannot speak to systemd in nodeboot's name.
fn command(program: &Program) -> Command {
    let mut command = Command::new(&program.name);
    command.args(&program.args).envs(program.variables.clone());
    command.env_remove("NOTIFY_SOCKET");
    command
}
