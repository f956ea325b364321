//! A cloud's lifecycle hooks. Each call is one attempt; `lifecycle` decides about repeats.

use async_trait::async_trait;

use super::notice::Target;
use crate::host::retry::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookResult {
    Continue,
    Abandon,
}

impl HookResult {
    pub fn word(self) -> &'static str {
        match self {
            Self::Continue => "CONTINUE",
            Self::Abandon => "ABANDON",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    /// The group is not waiting on this hook: not yet, no longer, or never.
    NotOpen,
}

/// Why a hook is not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookState {
    NotInGroup,
    /// The transition has not reached its wait.
    Early,
    /// The group waits, for this hook or another.
    Waiting,
    /// The transition is behind us.
    Over,
    /// The instance is being terminated instead.
    Leaving,
    NoSuchHook,
}

#[async_trait(?Send)]
pub trait Hooks {
    /// Where a cloud has none, declared hooks are owed nothing.
    fn exist(&self) -> bool {
        true
    }

    async fn heartbeat(&self, hook: &str) -> Result<Answer, Failure>;

    async fn complete(&self, hook: &str, result: HookResult) -> Result<Answer, Failure>;

    /// How the transition towards `target` stands. Costly, so asked only after `NotOpen`.
    async fn state(&self, hook: &str, target: Target) -> Result<HookState, Failure>;
}

pub struct NoHooks;

#[async_trait(?Send)]
impl Hooks for NoHooks {
    fn exist(&self) -> bool {
        false
    }

    async fn heartbeat(&self, _: &str) -> Result<Answer, Failure> {
        Ok(Answer::NotOpen)
    }

    async fn complete(&self, _: &str, _: HookResult) -> Result<Answer, Failure> {
        Ok(Answer::NotOpen)
    }

    async fn state(&self, _: &str, _: Target) -> Result<HookState, Failure> {
        Ok(HookState::NoSuchHook)
    }
}
