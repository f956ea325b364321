//! Where log lines go: the journal under systemd, else stderr; warnings to the console too.
//!
//! A log that is closed or full never stops nodeboot, so every write error is ignored.

use std::fmt::{self, Write as _};
use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::libc::{O_NOCTTY, O_NONBLOCK};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// How long a slow serial line may hold one message up.
const CONSOLE_TIMEOUT: Duration = Duration::from_secs(3);

/// `console` gets warnings and errors, since a failed instance may not outlive its journal.
pub fn start(level: Level, console: Option<PathBuf>) {
    let journal = stderr_is_journal()
        .then(tracing_journald::layer)
        .and_then(Result::ok)
        .map(|layer| layer.with_field_prefix(Some("NODEBOOT".to_owned())));
    let stderr = journal.is_none();
    // Only our own lines: the libraries' can hold credentials.
    let subscriber = tracing_subscriber::registry()
        .with(Targets::new().with_target("nodeboot", level))
        .with(journal)
        .with(Plain { stderr, console });
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// systemd names the stream that it connected; children inherit the name but may redirect.
fn stderr_is_journal() -> bool {
    let named = std::env::var("JOURNAL_STREAM").ok();
    let actual = nix::sys::stat::fstat(std::io::stderr());
    actual.is_ok_and(|actual| named == Some(format!("{}:{}", actual.st_dev, actual.st_ino)))
}

struct Plain {
    stderr: bool,
    console: Option<PathBuf>,
}

impl<S: Subscriber> Layer<S> for Plain {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        let mut line = String::from(match level {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        });
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                let _ = writeln!(line, "{value:?}");
            }
        });
        if self.stderr {
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
        if let Some(console) = self.console.as_ref().filter(|_| level <= Level::WARN) {
            let _ = write_console(console, format!("nodeboot: {line}").as_bytes());
        }
    }
}

/// Opens the console anew each time, because a getty hangs up on earlier descriptors.
fn write_console(console: &PathBuf, mut rest: &[u8]) -> std::io::Result<()> {
    let mut options = OpenOptions::new();
    options.append(true).custom_flags(O_NOCTTY | O_NONBLOCK);
    let mut console = options.open(console)?;
    let started = Instant::now();
    while !rest.is_empty() && started.elapsed() < CONSOLE_TIMEOUT {
        match console.write(rest) {
            Ok(written) => rest = rest.get(written..).unwrap_or_default(),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(10));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
