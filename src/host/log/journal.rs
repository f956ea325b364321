//! The journal, written to from a thread of its own, since a send to a full socket blocks.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::layer::SubscriberExt;

use super::Line;

/// How long one line may hold nodeboot up.
const TIMEOUT: Duration = Duration::from_secs(1);
/// How many lines are kept for a journal that has stalled. Of more, only warnings and errors are.
const BACKLOG: usize = 1000;

pub struct Journal {
    lines: Sender<Line>,
    receipts: Receiver<()>,
    unsent: usize,
}

impl Journal {
    pub fn connect() -> Option<Self> {
        let ((lines, queue), (sent, receipts)) = (mpsc::channel(), mpsc::channel());
        // Connecting sends a message too, and gets a receipt as any line does.
        let relay = move || {
            let layer = tracing_journald::layer().ok()?;
            let layer = layer.with_field_prefix(Some("NODEBOOT".to_owned()));
            let _journal =
                tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
            loop {
                sent.send(()).ok()?;
                emit(&queue.recv().ok()?);
            }
        };
        std::thread::Builder::new()
            .spawn::<_, Option<()>>(relay)
            .ok()?;
        let unsent = match receipts.recv_timeout(TIMEOUT) {
            Ok(()) => 0,
            Err(RecvTimeoutError::Timeout) => 1,
            Err(RecvTimeoutError::Disconnected) => return None,
        };
        Some(Self {
            lines,
            receipts,
            unsent,
        })
    }

    /// Returns once the journal has the line, so that a cause is there before what follows from
    /// it. A journal that has stalled is not waited for.
    pub fn send(&mut self, line: Line) {
        self.unsent -= self.receipts.try_iter().count();
        let room = if line.level <= Level::WARN {
            2 * BACKLOG
        } else {
            BACKLOG
        };
        if self.unsent >= room || self.lines.send(line).is_err() {
            return;
        }
        if self.unsent > 0 || self.receipts.recv_timeout(TIMEOUT).is_err() {
            self.unsent += 1;
        }
    }
}

fn emit(line: &Line) {
    let field = |name: &str| {
        Some(
            line.fields
                .iter()
                .find(|(other, _)| *other == name)?
                .1
                .as_str(),
        )
    };
    let [step, duration_ms, attempt, script] =
        ["step", "duration_ms", "attempt", "script"].map(field);
    let message = &line.message;
    match line.level {
        Level::ERROR => tracing::error!("{message}"),
        Level::WARN => tracing::warn!(attempt, "{message}"),
        _ => tracing::info!(step, duration_ms, script, "{message}"),
    }
}
