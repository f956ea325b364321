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

/// Marks the error of a call that the machine has no right to make.
#[derive(Debug)]
pub struct Denied(pub String);

impl std::fmt::Display for Denied {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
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
    /// Where the group is taking the instance, if it says. This one call does retry.
    async fn target(&self) -> anyhow::Result<Option<Target>> {
        Ok(None)
    }

    async fn heartbeat(&self, hook: &str) -> Result<Answer, Failure>;

    async fn complete(&self, hook: &str, result: HookResult) -> Result<Answer, Failure>;

    /// How far the transition towards `target` has come. Costly, so asked only after `NotOpen`.
    async fn state(&self, hook: &str, target: Target) -> Result<HookState, Failure>;
}
