//! The record of an instance's life. Neither damage to it nor a disk that takes no write may keep
//! a hook from being answered, so nothing here fails.

use super::report::{BOOT, Report, RunResult};
use crate::host::progress::{self, tolerate};
use crate::host::state::State;
use crate::lifecycle::state::{LifecycleState, Phase};

/// For a damaged record, this boot's report says how far the instance has come, and the cloud says
/// the rest. A launch that is in doubt is finished again, which does no harm.
pub fn load(state: &State) -> LifecycleState {
    let saved = state.try_find().map(Option::unwrap_or_default);
    saved.unwrap_or_else(|error| {
        progress::warn(format!("{error:#}; going on from what the cloud says"));
        let report = Report::read(&state.host, BOOT).ok().flatten();
        let phase = match report.map(|report| report.result) {
            Some(RunResult::InService) => Phase::InService,
            Some(RunResult::Parked) => Phase::Warm,
            _ => Phase::Launching,
        };
        LifecycleState {
            phase,
            ..LifecycleState::default()
        }
    })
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
