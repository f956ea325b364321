//! A thread for a call that may block.

use anyhow::Result;

/// Runs `work` on a thread that nothing joins, so a call stuck in the kernel cannot hold up exit.
pub async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    receiver.await?
}
