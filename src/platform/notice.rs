//! What a cloud says is about to happen to this machine, in words that name no cloud.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::host::retry::Failure;

/// Where the instance's group is taking it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    InService,
    /// A warm pool. Hibernating there blanks instance store with no boot to notice it.
    Pool {
        hibernated: bool,
    },
    Terminated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Rebalance,
    Maintenance,
    /// A scale-in that comes at a set time, instead of waiting for a hook.
    Termination,
    /// The machine is being taken back, and no hook can delay that.
    Spot,
}

impl Kind {
    /// Whether the machine will not be coming back.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Termination | Self::Spot)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub kind: Kind,
    /// The same for as long as the notice stands.
    pub id: String,
    /// When it takes effect.
    pub at: Option<SystemTime>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notices {
    pub target: Option<Target>,
    pub active: Vec<Notice>,
    /// The ids of those that `approve-user-events` lets go ahead early.
    pub to_approve: Vec<String>,
    /// Why the look was incomplete. A notice that is missing from one may still stand.
    pub error: Option<String>,
}

impl Notices {
    /// From one look at one list.
    pub fn of(look: Result<Vec<Notice>, Failure>) -> Self {
        let mut notices = Self::default();
        match look {
            Ok(active) => notices.active = active,
            Err(failure) => notices.error = Some(format!("{:#}", failure.into_error())),
        }
        notices
    }

    /// Whether `notice` is known to stand no longer.
    pub fn lack(&self, notice: &Notice) -> bool {
        self.error.is_none() && self.active.iter().all(|other| other.id != notice.id)
    }
}
