//! The life of an instance, as pure functions of what was saved and what the cloud now says.
//!
//! A step is noted when it begins and when it ends, and each can be repeated, so a process
//! that is killed anywhere is told the same thing to do when it comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::host::state::{INSTANCE_FOLDER, Record};
use crate::plan::inputs::BootMode;
use crate::platform::notice::{Kind, Notice, Notices, Target};
use crate::spec::{Lifecycle, Response};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// On the way straight into service.
    #[default]
    Launching,
    Warming,
    Warm,
    /// On the way from the pool into service.
    Waking,
    InService,
    /// On the way from service back to the pool.
    Returning,
    Terminating,
    Terminated,
}

/// How the last launch ended, if it did not end well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LaunchFailure {
    /// Left to the hook's own default result.
    Undecided,
    /// Kept for inspection.
    Held,
    Abandoned,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct LifecycleState {
    pub phase: Phase,
    #[serde(rename = "setback")]
    pub failure: Option<LaunchFailure>,
    #[serde(rename = "occasion")]
    pub generation: Generation,
    /// The launch hooks that the usual sources declare, which a run by hand may not know of.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub launch_hooks: BTreeSet<String>,
    /// The hooks completed in the present transition.
    pub completed: BTreeSet<String>,
    /// The notices that have been answered, and that keep the Node cordoned while they stand.
    pub answered: BTreeMap<String, Kind>,
    /// Those of them whose answer has been begun, and is still owed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unfinished: BTreeSet<String>,
    /// When the present departure began, so that a restart does not extend its deadline.
    pub leaving_since: Option<SystemTime>,
    /// The same by the clock that cannot be set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaving_at_uptime: Option<Uptime>,
    /// The launch lacks only a Ready Node, so `watch` finishes it if that comes. It stays set
    /// until a boot ends, so that one which is killed is taken up again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_ready: bool,
}

/// A boot's id, and how long it has lasted.
pub type Uptime = (String, Duration);

impl Record for LifecycleState {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "lifecycle";
    const MAY_WAIT: bool = true;
}

/// How many times the instance has been called out of a pool, and has come back from leaving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Generation {
    pub launch: u32,
    pub departure: u32,
}

/// What `watch` is to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Launch,
    /// Drain, run scripts and complete the termination hooks, on the way to `target`.
    Depart {
        target: Target,
        spot: Option<Notice>,
    },
    Answer(Notice, Response),
    /// Undo our cordon, since no notice stands any more.
    Release,
}

impl Action {
    /// A drain under way is broken off for an action that ranks higher: a spot notice first,
    /// and then a termination.
    pub fn urgency(&self) -> (bool, u8) {
        match self {
            Self::Depart {
                target: Target::Terminated,
                spot,
            } => (spot.is_some(), 2),
            Self::Depart { spot, .. } => (spot.is_some(), 1),
            Self::Answer(notice, _) if notice.kind == Kind::Termination => (false, 1),
            Self::Answer(notice, _) => (notice.kind == Kind::Spot, 0),
            Self::Launch | Self::Release => (false, 0),
        }
    }
}

impl LifecycleState {
    /// Starts a boot.
    pub fn begin(&mut self, target: Option<Target>) -> BootMode {
        use Phase::*;
        let phase = self.phase;
        let mode = match (phase, target) {
            _ if self.failure == Some(LaunchFailure::Abandoned) => return BootMode::Leave,
            (Terminating | Terminated, _) | (_, Some(Target::Terminated)) => {
                return BootMode::Leave;
            }
            (_, Some(Target::Pool { .. })) if self.has_served() => return BootMode::Return,
            (Warming | Warm | Returning, Some(Target::InService)) => {
                self.enter(Waking);
                self.generation.launch = self.generation.launch.wrapping_add(1);
                self.come_back();
                BootMode::Launch
            }
            (Returning, _) => return BootMode::Return,
            (InService, _) => BootMode::Rejoin,
            (Warming | Warm, _) | (Launching, Some(Target::Pool { .. })) => {
                if self.phase == Launching {
                    self.enter(Warming);
                }
                let hibernated = target == Some(Target::Pool { hibernated: true });
                BootMode::Warm { hibernated }
            }
            (Launching | Waking, _) => BootMode::Launch,
        };
        // A hold outlasts a retry that is cut short, though not its own transition.
        let is_same_transition = self.phase == phase;
        (self.failure).take_if(|it| *it != LaunchFailure::Held || !is_same_transition);
        mode
    }

    /// Ends a boot whose hooks are all completed.
    pub fn arrive(&mut self) {
        self.failure = None;
        self.phase = match self.phase {
            Phase::Launching | Phase::Waking => Phase::InService,
            Phase::Warming => Phase::Warm,
            other => other,
        };
    }

    /// Starts, or goes on with, [`Action::Depart`].
    pub fn depart(&mut self, target: Target, now: SystemTime, uptime: Option<Uptime>) {
        let phase = match target {
            Target::Terminated => Phase::Terminating,
            _ => Phase::Returning,
        };
        if self.phase != phase {
            self.enter(phase);
            (self.leaving_since, self.leaving_at_uptime) = (Some(now), uptime);
        }
    }

    /// How long the departure has lasted. Only across a reboot does that go by the time of day.
    pub fn time_leaving(&self, now: SystemTime, uptime: Option<Uptime>) -> Duration {
        match (&self.leaving_at_uptime, uptime) {
            (Some((boot, then)), Some((this_boot, now))) if *boot == this_boot => {
                now.saturating_sub(*then)
            }
            _ => (self
                .leaving_since
                .and_then(|since| now.duration_since(since).ok()))
            .unwrap_or_default(),
        }
    }

    /// Starts [`Action::Answer`]. From here on there may be a cordon to undo.
    pub fn begin_answer(&mut self, notice: &Notice) {
        self.answered.insert(notice.id.clone(), notice.kind);
        self.unfinished.insert(notice.id.clone());
    }

    pub fn finish_answer(&mut self, notice: &Notice) {
        self.unfinished.remove(&notice.id);
    }

    pub fn has_answered(&self, id: &str) -> bool {
        self.answered.contains_key(id) && !self.unfinished.contains(id)
    }

    /// Ends [`Action::Depart`].
    pub fn departed(&mut self) {
        (self.leaving_since, self.leaving_at_uptime) = (None, None);
        if self.phase == Phase::Terminating {
            self.phase = Phase::Terminated;
        } else {
            // No launch hook is open in the pool, whatever its name.
            self.phase = Phase::Warm;
            self.failure = None;
        }
    }

    /// Ends [`Action::Release`].
    pub fn release(&mut self) {
        if self.answered.values().any(|kind| kind.is_final()) {
            self.come_back();
        }
        self.answered.clear();
        self.unfinished.clear();
    }

    /// Whether the launch hooks may still be waiting.
    pub fn owes_launch(&self) -> bool {
        matches!(
            self.phase,
            Phase::Launching | Phase::Warming | Phase::Waking
        )
    }

    /// What to do about `notices`, if anything.
    pub fn next(&self, notices: &Notices, policy: &Lifecycle, now: SystemTime) -> Option<Action> {
        use Phase::*;
        let due: Vec<(&Notice, Response)> = (notices.active.iter())
            .map(|notice| (notice, response_to(notice, policy, now)))
            .filter(|(_, response)| *response != Response::Ignore)
            .collect();
        let spot = due.iter().find(|(notice, _)| notice.kind == Kind::Spot);
        let depart = |target| {
            let spot = spot.map(|(notice, _)| (*notice).clone());
            Some(Action::Depart { target, spot })
        };
        match (self.phase, notices.target) {
            (Terminated, _) => None,
            (Terminating, _) | (_, Some(Target::Terminated)) => depart(Target::Terminated),
            _ if self.failure == Some(LaunchFailure::Abandoned) => None,
            (Warming | Warm | Returning, Some(Target::InService)) => Some(Action::Launch),
            (Returning, None) => depart(Target::Pool { hibernated: false }),
            (_, Some(pool @ Target::Pool { .. })) if self.has_served() => depart(pool),
            (Waking, _) if self.failure.is_none() && spot.is_none() => Some(Action::Launch),
            (Warming | Warm, _) => None,
            _ if due.is_empty() && notices.error.is_none() && !self.answered.is_empty() => {
                Some(Action::Release)
            }
            _ => (due.into_iter())
                .filter(|(notice, _)| !self.has_answered(&notice.id))
                .max_by_key(|(notice, response)| (notice.kind, *response))
                .map(|(notice, response)| Action::Answer(notice.clone(), response)),
        }
    }

    /// A pool as the target is a first warming or a scale-in, and only this tells which.
    /// A launch left undecided may have been put in service by the hook's default result.
    fn has_served(&self) -> bool {
        match self.phase {
            Phase::Waking | Phase::InService | Phase::Returning => true,
            Phase::Launching => self.failure.is_some(),
            _ => false,
        }
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.completed.clear();
        self.awaits_ready = false;
    }

    fn come_back(&mut self) {
        self.generation.departure = self.generation.departure.wrapping_add(1);
        self.answered.clear();
        self.unfinished.clear();
        (self.leaving_since, self.leaving_at_uptime) = (None, None);
    }
}

pub fn response_to(notice: &Notice, policy: &Lifecycle, now: SystemTime) -> Response {
    let time_left = notice
        .at
        .and_then(|at| at.duration_since(now).ok())
        .unwrap_or(Duration::ZERO);
    match notice.kind {
        Kind::Termination => Response::Drain,
        Kind::Spot => policy.spot,
        Kind::Rebalance => policy.rebalance,
        Kind::Maintenance if time_left > policy.maintenance_lead.duration() => Response::Ignore,
        Kind::Maintenance => policy.maintenance,
    }
}

#[cfg(test)]
mod tests;
