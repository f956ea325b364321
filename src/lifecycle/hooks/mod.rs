//! Keeping one transition's hooks alive, and completing them.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep_until};

use crate::host::progress;
use crate::host::retry::{Backoff, Failure, Policy};
use crate::platform::hooks::{Answer, Denied, HookResult, HookState, Hooks};
use crate::platform::notice::Target;
use crate::spec::lifecycle::OnDenial;
use crate::spec::{Hook, Transition};

#[derive(Default)]
pub struct PendingHooks(Vec<PendingHook>);

pub struct PendingHook {
    cloud: Rc<dyn Hooks>,
    pub hook: Hook,
    is_closed: Cell<bool>,
}

/// How a hook came to be closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookOutcome {
    Accepted,
    WasNotOpen,
    /// It may still be open, but is not this machine's to answer.
    Denied,
}

/// The API's allowance is shared by a whole fleet. Pauses this long keep a thousand nodes from
/// swamping it, and yet leave none of it unused.
fn api_retry(deadline: Duration) -> Policy {
    Policy {
        first: Duration::from_millis(500),
        longest: Duration::from_secs(30).min(deadline / 4),
        deadline,
    }
}

/// Heartbeats extend a hook to a hundred times its timeout, or 48 hours, and no further.
pub fn longest_life(timeout: Duration) -> Duration {
    (timeout * 100).min(Duration::from_secs(48 * 3600))
}

impl PendingHooks {
    pub fn new(cloud: &Rc<dyn Hooks>, hooks: impl Iterator<Item = Hook>) -> Self {
        let pending = |hook| PendingHook {
            cloud: cloud.clone(),
            hook,
            is_closed: Cell::new(false),
        };
        Self(hooks.map(pending).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &PendingHook> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One heartbeat each, to show up a missing permission. Says whether any hook is open, or
    /// `None` if that is not known. Throttling is not retried, since completions need the allowance.
    pub async fn probe(&self) -> Result<Option<bool>> {
        let probes = self.iter().map(async |owed| {
            let PendingHook { cloud, hook, .. } = owed;
            match cloud.heartbeat(hook.name.as_str()).await {
                Ok(answer) => Ok(Some(answer == Answer::Accepted)),
                Err(Failure::Permanent(error)) if owed.excuse(&error) => Ok(None),
                Err(Failure::Permanent(error)) => Err(error.context(format!("hook {}", hook.name))),
                Err(Failure::Transient(error)) => {
                    tracing::warn!("a heartbeat for {} failed: {error:#}", hook.name);
                    Ok(None)
                }
            }
        });
        let answers = try_join_all(probes).await?;
        let is_open = answers.contains(&Some(true));
        Ok((is_open || !answers.contains(&None)).then_some(is_open))
    }

    /// Sends each hook a heartbeat at every half of its timeout, counted from `since`.
    pub async fn keep_alive(&self, since: Instant) -> Infallible {
        let beats = (self.iter()).map(|it| it.send_heartbeats(since + it.period(), false));
        join_all(beats).await;
        std::future::pending().await
    }

    /// The same from now on, for hooks that have opened. It returns once all have closed.
    pub async fn hold_open(&self) {
        let beats = (self.iter()).map(|it| it.send_heartbeats(Instant::now(), true));
        join_all(beats).await;
    }
}

impl PendingHook {
    fn period(&self) -> Duration {
        self.hook.heartbeat_timeout.duration() / 2
    }

    /// Warns of a denial that the configuration lets pass, and says whether this is one.
    fn excuse(&self, error: &Error) -> bool {
        let denial = error.downcast_ref::<Denied>();
        let denial = denial.filter(|_| self.hook.on_denial == OnDenial::Warn);
        if let Some(denial) = denial {
            progress::warn(format!(
                "{denial}, so the hook {} is left to another system, or to its timeout and its \
                 default result",
                self.hook.name
            ));
        }
        denial.is_some()
    }

    /// Unless the hook `has_opened`, "not open" may only be early, and is no reason to stop.
    async fn send_heartbeats(&self, mut due: Instant, has_opened: bool) {
        let name = self.hook.name.as_str();
        let what = format!("a heartbeat for {name}");
        loop {
            sleep_until(due).await;
            due = Instant::now() + self.period();
            if self.is_closed.get() {
                return;
            }
            let attempt = async || self.cloud.heartbeat(name).await;
            let answer = progress::tolerate(api_retry(self.period()).run(&what, attempt).await);
            if has_opened && answer.is_some_and(|answer| answer != Answer::Accepted) {
                return;
            }
        }
    }

    /// The same hook guards the way into service, so a late answer must not land there.
    async fn check_still_warming(&self) -> Result<(), Failure> {
        match self.cloud.target().await.map_err(Failure::Transient)? {
            Some(Target::InService) => Err(Failure::Permanent(anyhow!(
                "the instance has been called into service"
            ))),
            _ => Ok(()),
        }
    }

    /// Completes it, on the transition towards `target`.
    pub async fn complete(&self, result: HookResult, target: Target) -> Result<HookOutcome> {
        let name = self.hook.name.as_str();
        let timeout = self.hook.heartbeat_timeout.duration();
        let mut retry = api_retry((timeout * 2).min(Duration::from_secs(900)));
        // On the way out, any failure is tried again for as long as the hook can be open.
        let is_leaving = self.hook.on == Transition::Terminate;
        if is_leaving {
            retry.deadline = longest_life(timeout);
        }
        let mut backoff = Backoff::new(
            Duration::from_millis(500),
            Duration::from_secs(10).min(timeout / 4),
        );
        let (mut refused_since, mut is_first) = (None, true);
        let is_warming = !is_leaving && matches!(target, Target::Pool { .. });
        let outcome = loop {
            let attempt = async || {
                if !std::mem::take(&mut is_first) && is_warming {
                    self.check_still_warming().await?;
                }
                match self.cloud.complete(name, result).await {
                    Err(Failure::Permanent(error)) if is_leaving => Err(Failure::Transient(error)),
                    answer => answer,
                }
            };
            let answer = retry.run(&format!("the hook {name}"), attempt).await;
            if answer.as_ref().is_err_and(|error| self.excuse(error)) {
                progress::skipped("denied");
                break HookOutcome::Denied;
            }
            if answer? == Answer::Accepted {
                progress::note(result.word());
                break HookOutcome::Accepted;
            }
            let waited = refused_since.get_or_insert_with(Instant::now).elapsed();
            let state = self
                .cloud
                .state(name, target)
                .await
                .map_err(Failure::into_error);
            if is_closed(name, state, waited >= timeout.min(Duration::from_secs(60)))? {
                break HookOutcome::WasNotOpen;
            }
            backoff.pause().await;
        };
        self.is_closed.set(true);
        Ok(outcome)
    }
}

/// What "no active lifecycle action" meant this time. `false` is "ask again".
fn is_closed(name: &str, state: Result<HookState>, has_timed_out: bool) -> Result<bool> {
    let why = match &state {
        Ok(HookState::Over) => {
            progress::skipped("not open: completed before, timed out, or added after this launch");
            return Ok(true);
        }
        Ok(HookState::Leaving) => bail!("the hook is not open: the instance is being terminated"),
        Ok(HookState::NoSuchHook) => bail!("the group has no hook named {name}"),
        Ok(HookState::NotInGroup) => "the instance is in no scaling group",
        Ok(HookState::Early) => "the group has not reached it",
        Ok(HookState::Waiting) => "the group is waiting, but perhaps for another hook",
        Err(_) => "its state cannot be checked",
    };
    if !has_timed_out {
        progress::waiting(&format!("the hook {name} to open: {why}"));
        return Ok(false);
    }
    match state.context(why) {
        // An image may be started outside the group that its hooks are for.
        Ok(HookState::Waiting | HookState::NotInGroup) => {
            progress::warn(format!("the hook {name} is not open: {why}"))
        }
        Err(error) => progress::warn(format!("the hook {name} is not open, and {error:#}")),
        Ok(_) => bail!("the hook never opened: {why}"),
    }
    progress::skipped(format!("not open: {why}"));
    Ok(true)
}

#[cfg(test)]
mod fleet;
