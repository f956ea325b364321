//! What signed calls need on any cloud: the service's time, and credentials that are still valid.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::host::{Host, progress};

/// Clocks that differ by more than this are corrected.
const TOLERANCE: Duration = Duration::from_secs(120);
/// Clouds publish new credentials at least this long before the old ones expire.
pub const RENEWAL_LEAD: Duration = Duration::from_secs(300);

pub struct Signing<C> {
    host: Host,
    /// The service's time at one instant, once ours has proved wrong. The instant is monotonic,
    /// so the correction still holds after our clock is set.
    correction: Cell<Option<(SystemTime, Instant)>>,
    /// With their expiry. Locked during a fetch, so that concurrent calls share one.
    credentials: Mutex<Option<(C, SystemTime)>>,
}

impl<C: Clone> Signing<C> {
    pub fn new(host: &Host) -> Self {
        Self {
            host: host.clone(),
            correction: Cell::new(None),
            credentials: Mutex::new(None),
        }
    }

    pub fn now(&self) -> SystemTime {
        (self.correction.get())
            .map_or_else(|| self.host.now(), |(theirs, at)| theirs + at.elapsed())
    }

    /// Takes up the time in a reply's `Date` header if ours is far from it, and says if it was.
    pub fn correct_clock(&self, date: Option<&str>, cloud: &str) -> bool {
        let Some(theirs) = date.and_then(|date| httpdate::parse_http_date(date).ok()) else {
            return false;
        };
        let (skew, side) = match theirs.duration_since(self.now()) {
            Ok(skew) => (skew, "behind"),
            Err(error) => (error.duration(), "ahead of"),
        };
        if skew > TOLERANCE {
            self.correction.set(Some((theirs, Instant::now())));
            let seconds = skew.as_secs();
            progress::warn(format!(
                "clock skew: this machine is {seconds} s {side} {cloud}; signing with {cloud}'s time"
            ));
        }
        skew > TOLERANCE
    }

    /// The cached credentials, or else new ones from `fetch`. If that fails the old ones serve
    /// for a while longer, since only the service can say that they no longer will.
    pub async fn credentials<E>(
        &self,
        fetch: impl AsyncFnOnce() -> Result<(C, SystemTime), E>,
    ) -> Result<C, E> {
        let mut cached = self.credentials.lock().await;
        let current = match cached.clone() {
            Some(fresh) if self.now() + RENEWAL_LEAD < fresh.1 => fresh,
            Some((old, _)) => (fetch().await).unwrap_or_else(|_| {
                progress::warn("the credentials could not be renewed; using the old ones");
                (old, self.now() + RENEWAL_LEAD * 2)
            }),
            None => fetch().await?,
        };
        Ok(cached.insert(current).0.clone())
    }

    pub async fn discard_credentials(&self) {
        self.credentials.lock().await.take();
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_large_skew_is_corrected_and_the_correction_outlasts_a_clock_step() {
        let theirs = SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30);
        let date = httpdate::fmt_http_date(theirs);
        let ours = Rc::new(Cell::new(theirs - TOLERANCE));
        let (mut host, clock) = (Host::new("/nowhere"), ours.clone());
        host.clock = Rc::new(move || clock.get());
        let signing = Signing::<()>::new(&host);
        assert!(!signing.correct_clock(Some(&date), "AWS"));
        ours.set(theirs - TOLERANCE * 10);
        assert!(signing.correct_clock(Some(&date), "AWS"));
        ours.set(theirs);
        assert_eq!(signing.now(), theirs);
    }

    #[tokio::test]
    async fn credentials_that_cannot_be_renewed_serve_until_the_service_rejects_them() {
        let signing = Signing::new(&Host::new("/nowhere"));
        let (expired, outage) = (SystemTime::UNIX_EPOCH, async || Err(()));
        let first = signing.credentials::<()>(async || Ok(("old", expired)));
        assert_eq!(first.await, Ok("old"));
        assert_eq!(signing.credentials(outage).await, Ok("old"));
        let unasked = signing.credentials::<()>(async || Ok(("new", expired)));
        assert_eq!(unasked.await, Ok("old"));
        signing.discard_credentials().await;
        assert_eq!(signing.credentials(outage).await, Err(()));
    }
}
