//! SIGTERM and SIGINT. Either drops the work, which ends the programs that it started. That
//! leaves what a kill leaves, and the next run resumes.

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Debug)]
pub struct Stopped;

impl std::fmt::Display for Stopped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stopped by a signal")
    }
}

pub async fn until_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        // The work goes first, since it may have its own answer to a signal.
        biased;
        outcome = work => outcome,
        _ = terminate.recv() => bail!(Stopped),
        _ = interrupt.recv() => bail!(Stopped),
    }
}
