//! Where log lines go: the journal under systemd, else stderr; warnings to the console too.
//!
//! A log that is closed or full never stops `run` or `watch`. One that stalls holds up one line,
//! and is then not waited for until it has taken another.

mod journal;

use std::fmt;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc::{O_NOCTTY, O_NONBLOCK, PIPE_BUF};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tracing::field::{Field, Visit};
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use journal::Journal;

/// How long a slow serial line, or a slow reader of stderr, may hold one message up.
const TIMEOUT: Duration = Duration::from_secs(3);

/// `console` gets warnings and errors, since a failed instance may not outlive its journal.
pub fn start(level: Level, console: Option<PathBuf>) {
    let _ = tracing::subscriber::set_global_default(subscriber(level, console));
}

/// The same for this thread, until the guard is dropped.
pub fn redirect(level: Level, console: PathBuf) -> DefaultGuard {
    tracing::subscriber::set_default(subscriber(level, Some(console)))
}

fn subscriber(level: Level, console: Option<PathBuf>) -> impl Subscriber {
    let finest = console.as_ref().map_or(level, |_| level.max(Level::WARN));
    let outputs = Outputs {
        level,
        journal: stderr_is_journal().then(Journal::connect).flatten(),
        console,
        is_stderr_stalled: false,
        is_console_stalled: false,
    };
    // Only our own lines: the libraries' can hold credentials.
    tracing_subscriber::registry()
        .with(Targets::new().with_target("nodeboot", finest))
        .with(Log(Mutex::new(outputs)))
}

/// systemd names the stream that it connected; children inherit the name but may redirect.
fn stderr_is_journal() -> bool {
    let named = std::env::var("JOURNAL_STREAM").ok();
    let actual = nix::sys::stat::fstat(std::io::stderr());
    actual.is_ok_and(|actual| named == Some(format!("{}:{}", actual.st_dev, actual.st_ino)))
}

struct Line {
    level: Level,
    message: String,
    fields: Vec<(&'static str, String)>,
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            name => self.fields.push((name, format!("{value:?}"))),
        }
    }
}

struct Log(Mutex<Outputs>);

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = Line {
            level: *event.metadata().level(),
            message: String::new(),
            fields: Vec::new(),
        };
        event.record(&mut line);
        (self.0.lock().unwrap_or_else(PoisonError::into_inner)).write(line);
    }
}

struct Outputs {
    /// For the journal or stderr.
    level: Level,
    journal: Option<Journal>,
    console: Option<PathBuf>,
    is_stderr_stalled: bool,
    is_console_stalled: bool,
}

impl Outputs {
    fn write(&mut self, line: Line) {
        let (level, message) = (line.level, &line.message);
        let text = match level {
            Level::ERROR => format!("error: {message}\n"),
            Level::WARN => format!("warning: {message}\n"),
            _ => format!("{message}\n"),
        };
        match (&mut self.journal, &self.console) {
            _ if level > self.level => {}
            (Some(journal), _) => journal.send(line),
            (None, Some(_)) => write_or_drop(
                std::io::stderr().as_fd(),
                &text,
                &mut self.is_stderr_stalled,
            ),
            // Any other command's reader may take its time, as a pager does.
            (None, None) => drop(std::io::stderr().write_all(text.as_bytes())),
        }
        // It is opened anew each time, because a getty hangs up on earlier descriptors.
        let mut options = OpenOptions::new();
        options.append(true).custom_flags(O_NOCTTY | O_NONBLOCK);
        let console = self.console.as_ref().filter(|_| level <= Level::WARN);
        if let Some(Ok(console)) = console.map(|path| options.open(path)) {
            write_or_drop(
                console.as_fd(),
                &format!("nodeboot: {text}"),
                &mut self.is_console_stalled,
            );
        }
    }
}

fn write_or_drop(output: BorrowedFd<'_>, text: &str, is_stalled: &mut bool) {
    let deadline = Instant::now() + if *is_stalled { Duration::ZERO } else { TIMEOUT };
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        let left = deadline.saturating_duration_since(Instant::now());
        let left = PollTimeout::try_from(left).unwrap_or(PollTimeout::ZERO);
        // A pipe that is ready takes this much without blocking.
        let piece = rest.get(..PIPE_BUF).unwrap_or(rest);
        let written = match poll(&mut [PollFd::new(output, PollFlags::POLLOUT)], left) {
            Ok(0) => break,
            ready => ready.and_then(|_| nix::unistd::write(output, piece)),
        };
        match written {
            Ok(count @ 1..) => rest = rest.get(count..).unwrap_or_default(),
            Err(Errno::EINTR | Errno::EAGAIN) if Instant::now() < deadline => {}
            _ => break,
        }
    }
    *is_stalled = !rest.is_empty();
}
