//! Where a call that may block is made, so that it holds up no heartbeat, deadline or signal.

use anyhow::Result;

pub type Job = Box<dyn FnOnce() + Send>;

/// Starts a job, which goes on even if nobody waits for it any more.
#[derive(Clone, Copy)]
pub struct Workers(pub fn(Job));

impl Workers {
    /// Nothing joins them, so a call that is stuck in the kernel cannot hold up the exit.
    pub const THREADS: Self = Self(|job| drop(tokio::task::spawn_blocking(job)));

    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        self.0(Box::new(move || drop(sender.send(work()))));
        receiver.await?
    }
}
