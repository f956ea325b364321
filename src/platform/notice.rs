//! What a cloud says is about to happen to this machine, in words that name no cloud.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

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
    /// The machine is being taken back, and no hook can delay that.
    Spot,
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
    pub standing: Vec<Notice>,
    /// Why the look was incomplete. A notice that is missing from one may still stand.
    pub trouble: Option<String>,
}
