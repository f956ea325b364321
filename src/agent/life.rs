//! The record of an instance's life. Neither damage to it nor a disk that takes no write may keep
//! a hook from being answered, so nothing here fails.

use super::report::{BOOT, NOTICE, Report, RunResult};
use crate::apply::node::registration;
use crate::host::progress::{self, tolerate};
use crate::host::state::State;
use crate::lifecycle::state::{LaunchFailure, LifecycleState, Phase};
use crate::plan::gate;
use crate::platform::notice::Kind;

/// For a damaged record, this boot's reports say how far the instance has come, and the cloud says
/// the rest. A launch that is in doubt is finished again, which does no harm.
pub fn load(state: &State) -> LifecycleState {
    let saved = state.try_find().map(Option::unwrap_or_default);
    saved.unwrap_or_else(|error| {
        progress::warn(format!("{error:#}; going on from what the cloud says"));
        recover(state)
    })
}

fn recover(state: &State) -> LifecycleState {
    let result = |name| Some(Report::read(&state.host, name).ok()??.result);
    let has_returned =
        result(NOTICE) == Some(RunResult::Parked) && !state.host.path(gate::KEY).exists();
    let mut life = LifecycleState::default();
    match result(BOOT) {
        Some(RunResult::InService) if !has_returned => {
            life.phase = Phase::InService;
            // So that any cordon is undone once no notice stands.
            life.answered.insert(
                "a notice that the record has lost".to_owned(),
                Kind::Rebalance,
            );
        }
        Some(RunResult::InService | RunResult::Parked) => life.phase = Phase::Warm,
        // So that a pool as the target means a scale-in, and not a first warming.
        _ => life.failure = registration::has_joined(state).then_some(LaunchFailure::Undecided),
    }
    life
}

/// Skips the write if nothing has changed, as on a first launch.
pub async fn save(state: &State, life: &LifecycleState) {
    let saved = state.try_find().map(Option::unwrap_or_default);
    if !saved.is_ok_and(|saved: LifecycleState| saved == *life) {
        tolerate(state.save(life).await);
    }
}

pub async fn update(state: &State, change: impl FnOnce(&mut LifecycleState)) {
    let mut life = load(state);
    change(&mut life);
    save(state, &life).await;
}
