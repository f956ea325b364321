//! Simulated time. It follows tokio's clock, which leaps over every wait once it is paused.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// The time of day.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
    epoch: SystemTime,
}

impl Default for Clock {
    /// It starts on a whole second, so that stamps are rounded alike in a replay.
    fn default() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            origin: Instant::now(),
            epoch: SystemTime::UNIX_EPOCH + Duration::from_secs(now.as_secs()),
        }
    }
}

impl Clock {
    pub fn now(&self) -> SystemTime {
        self.epoch + self.origin.elapsed()
    }
}

pub fn instant() -> std::time::Instant {
    Instant::now().into_std()
}

/// Skips waits, except while a real program runs, whose deadline would otherwise pass at once.
#[derive(Clone, Default)]
pub struct FastForward {
    /// How many real programs are running. `None` until it is switched on.
    programs: Rc<Cell<Option<usize>>>,
}

/// Time passes at its real pace until this is dropped.
pub struct RealTime(FastForward);

/// Waits are skipped until this is dropped.
pub struct VirtualTime(FastForward);

impl FastForward {
    /// Call it once, before any program is started.
    pub fn switch_on(&self) -> VirtualTime {
        self.programs.set(Some(0));
        tokio::time::pause();
        VirtualTime(self.clone())
    }

    /// Every timer that falls due in this span fires at its end.
    pub async fn leap(&self, span: Duration) {
        if self.programs.get() == Some(0) {
            tokio::time::advance(span).await;
        }
    }

    pub fn suspend(&self) -> RealTime {
        let before = self.programs.replace(self.programs.get().map(|it| it + 1));
        if before == Some(0) {
            tokio::time::resume();
        }
        RealTime(self.clone())
    }
}

impl Drop for VirtualTime {
    fn drop(&mut self) {
        if self.0.programs.take() == Some(0) {
            tokio::time::resume();
        }
    }
}

impl Drop for RealTime {
    fn drop(&mut self) {
        let programs = &self.0.programs;
        if programs.replace(programs.get().map(|it| it.saturating_sub(1))) == Some(1) {
            tokio::time::pause();
        }
    }
}
