//! The one retry policy, full jitter under a deadline, and the one way to poll.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Error, Result};
use tokio::time::{Instant, sleep, sleep_until};

use super::progress;

/// The pause after an attempt that was [`Unsent`], for as long as a network usually takes to come.
const UNSENT_PAUSE: Duration = Duration::from_millis(25);
const UNSENT_PATIENCE: Duration = Duration::from_secs(30);

/// Why an attempt failed, and so whether another is worth making.
#[derive(Debug)]
pub enum Failure {
    Transient(Error),
    Permanent(Error),
}

impl Failure {
    pub fn into_error(self) -> Error {
        match self {
            Self::Transient(error) | Self::Permanent(error) => error,
        }
    }

    /// For a refusal that is not to be believed yet.
    pub fn transient_before(self, end: Instant) -> Self {
        match self {
            Self::Permanent(error) if Instant::now() < end => Self::Transient(error),
            other => other,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Policy {
    /// The longest pause after the first failure. It doubles up to `longest`.
    pub first: Duration,
    pub longest: Duration,
    /// For all attempts and pauses together.
    pub deadline: Duration,
}

/// Pauses drawn evenly from zero to a doubling ceiling, which spreads a fleet out.
pub struct Backoff {
    ceiling: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let ceiling = first;
        Self { ceiling, longest }
    }

    pub async fn pause(&mut self) {
        sleep(self.next_pause()).await;
    }

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.ceiling.mul_f64(fastrand::f64());
        self.ceiling = (self.ceiling * 2).min(self.longest);
        pause
    }

    fn pause_after(&mut self, error: &Error, began: Instant) -> Duration {
        if error.is::<Unsent>() && began.elapsed() < UNSENT_PATIENCE {
            return UNSENT_PAUSE;
        }
        self.next_pause()
    }
}

impl Policy {
    /// Repeats `attempt` while it fails in a transient way. `what` names the thing awaited.
    pub async fn run<T>(
        self,
        what: &str,
        attempt: impl AsyncFnMut() -> Result<T, Failure>,
    ) -> Result<T> {
        self.run_until(&Cell::default(), what, attempt).await
    }

    /// The same, but an attempt may put the deadline off by setting a later one in `extended`.
    pub async fn run_until<T>(
        self,
        extended: &Cell<Duration>,
        what: &str,
        mut attempt: impl AsyncFnMut() -> Result<T, Failure>,
    ) -> Result<T> {
        let mut backoff = Backoff::new(self.first, self.longest);
        let mut attempts = 0_u32;
        let mut last = None;
        let began = Instant::now();
        let deadline = || self.deadline.max(extended.get());
        let trying = async {
            loop {
                attempts += 1;
                let error = match attempt().await {
                    Ok(value) => return Ok(value),
                    Err(Failure::Permanent(error)) => return Err(error),
                    Err(Failure::Transient(error)) => last.insert(error),
                };
                progress::retrying(what, attempts, error);
                sleep(backoff.pause_after(error, began)).await;
            }
        };
        tokio::select! {
            biased;
            outcome = trying => return outcome,
            () = expiry(began, &deadline) => {}
        }
        let limit = humantime::format_duration(deadline());
        let cause = last.unwrap_or_else(|| Error::msg("no answer"));
        let words = format!("gave up on {what} after {limit} and {attempts} attempts");
        Err(cause.context(GaveUp(words)))
    }
}

/// Not generic, so that the binary has one copy of it for all kinds of attempt.
async fn expiry(began: Instant, deadline: &dyn Fn() -> Duration) {
    while began.elapsed() < deadline() {
        sleep_until(began + deadline()).await;
    }
}

/// Marks the error of something that was still failing in a transient way at the deadline.
#[derive(Debug)]
pub struct GaveUp(String);

impl std::fmt::Display for GaveUp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// The error of an attempt that never left the machine. It burdened nobody, and so is soon repeated.
#[derive(Debug)]
pub struct Unsent(pub String);

impl std::fmt::Display for Unsent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Repeats `check` until it finds something. `None` means that `timeout` passed first.
pub async fn poll<T>(
    interval: Duration,
    timeout: Duration,
    mut check: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let deadline = Instant::now() + timeout;
    loop {
        let found = check().await?;
        if found.is_some() || Instant::now() >= deadline {
            return Ok(found);
        }
        sleep(interval).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: Policy = Policy {
        first: Duration::from_millis(100),
        longest: Duration::from_secs(1),
        deadline: Duration::from_secs(30),
    };

    #[tokio::test(start_paused = true)]
    async fn an_attempt_can_put_the_deadline_off_but_never_bring_it_forward() {
        for (asked, expected) in [(5, 30), (45, 45)] {
            let (began, extended) = (Instant::now(), Cell::default());
            let attempt = async || {
                extended.set(Duration::from_secs(asked));
                Err::<(), _>(Failure::Transient(Error::msg("busy")))
            };
            let error = POLICY
                .run_until(&extended, "it", attempt)
                .await
                .unwrap_err();
            assert_eq!(began.elapsed().as_secs(), expected);
            assert!(error.to_string().contains(&format!("after {expected}s")));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_transient_failure_ends_at_the_deadline_with_its_cause() {
        let started = Instant::now();
        let refused = async || Err::<(), _>(Failure::Transient(Error::msg("refused")));
        let error = format!("{:#}", POLICY.run("the door", refused).await.unwrap_err());
        assert_eq!(started.elapsed().as_secs(), 30);
        assert!(
            error.starts_with("gave up on the door after 30s"),
            "{error}"
        );
        assert!(error.ends_with(": refused"), "{error}");
    }

    #[tokio::test(start_paused = true)]
    async fn an_unsent_attempt_is_soon_repeated_until_the_network_is_overdue() {
        let (started, mut times) = (Instant::now(), Vec::new());
        let offline = async || {
            times.push(started.elapsed());
            let error = Error::msg(Unsent("no route".to_owned()));
            Err::<(), _>(Failure::Transient(error))
        };
        let policy = Policy {
            deadline: UNSENT_PATIENCE * 2,
            ..POLICY
        };
        fastrand::seed(1);
        let error = policy.run("the door", offline).await.unwrap_err();
        assert!(format!("{error:#}").ends_with(": no route"));
        let (early, late) = times.split_at(times.partition_point(|it| *it < UNSENT_PATIENCE));
        assert_eq!((early.len(), early[1]), (1200, UNSENT_PAUSE));
        assert!(late.len() < 100, "{}", late.len());
    }

    #[tokio::test(start_paused = true)]
    async fn a_permanent_failure_is_tried_once() {
        let mut attempts = 0;
        let denied = async || {
            attempts += 1;
            Err::<(), _>(Failure::Permanent(Error::msg("denied")))
        };
        assert!(POLICY.run("the door", denied).await.is_err());
        assert_eq!(attempts, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn an_attempt_that_hangs_cannot_outlast_the_deadline() {
        let hangs = async || std::future::pending::<Result<(), Failure>>().await;
        let error = POLICY.run("the door", hangs).await.unwrap_err();
        assert!(format!("{error:#}").ends_with("no answer"));
    }
}
