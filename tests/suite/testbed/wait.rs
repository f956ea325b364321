//! Polling with a deadline.

use std::time::{Duration, Instant};

/// Polls until `done`, and fails the test, naming `what`, if that takes longer than `timeout`.
#[track_caller]
pub fn wait_until(what: &str, timeout: Duration, mut done: impl FnMut() -> bool) {
    wait_for(what, timeout, || done().then_some(()));
}

/// Like [`wait_until`], for a value.
#[track_caller]
pub fn wait_for<T>(what: &str, timeout: Duration, mut poll: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(value) = poll() {
            return value;
        }
        let waited = started.elapsed();
        assert!(waited < timeout, "gave up after {timeout:?} on: {what}");
        // Polls take processor time from what is awaited, so long waits poll less often, and so
        // do polls that are costly, as all are in a guest.
        let pause = (waited / 10).clamp(Duration::from_millis(20), Duration::from_secs(1));
        std::thread::sleep(pause.max((asked.elapsed() * 6).min(waited / 5)));
    }
}
