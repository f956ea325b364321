//! One pass over all volumes, and the record of it for the next boot.

use anyhow::Result;
use futures_util::future::{join, join_all};

use super::order::GroupOutcome;
use super::run::{Run, all_errors};
use super::{group, next_boot, volume};
use crate::host::progress;
use crate::spec::volume::Volume;

/// Brings every volume to its mount, each as a step. It is also called with no volumes, to
/// forget those that have left the configuration. Unless one has, that starts no program.
pub async fn prepare(run: &Run<'_>) -> Result<()> {
    if !(run.spec.volumes.is_empty() && run.spec.volume_groups.is_empty()) {
        run.tool_lock().await?;
    }
    let groups = run.spec.volume_groups.iter().map(async |group| {
        let name = format!("volume group {}", group.name);
        let outcome = progress::step(&name, group::bring_up(run, group)).await;
        if let Some(signal) = run.groups.get(&group.name) {
            let _ = signal.set(*outcome.as_ref().unwrap_or(&GroupOutcome::Failed));
        }
        outcome.map(drop)
    });
    let volumes = run.spec.volumes.iter().map(async |volume| {
        let name = format!("volume {}", volume.title());
        let outcome = progress::step(&name, volume::bring_up(run, volume)).await;
        for point in volume.mount_points() {
            run.order.conclude(point, outcome.is_ok());
        }
        outcome
    });
    let (groups, volumes) = join(join_all(groups), join_all(volumes)).await;
    let failed = (run.spec.volumes.iter().zip(&volumes))
        .filter_map(|(volume, outcome)| outcome.is_err().then_some(volume));
    let recorded = record(run, &failed.collect::<Vec<_>>()).await;
    all_errors(groups.into_iter().chain(volumes).chain([recorded])).map(drop)
}

async fn record(run: &Run<'_>, failed: &[&Volume]) -> Result<()> {
    next_boot::settle(run, failed)?;
    run.ledger.commit().await?;
    next_boot::persist(run).await
}
