//! One entry of `[[volumes]]`, from its selector to its mounts.

use anyhow::{Context, Result};
use futures_util::future::join_all;

use super::job::{Job, pin};
use super::run::{Run, all_errors};
use super::{array, filesystem, group, mounting, place};
use crate::host::progress;
use crate::spec::volume::{Filesystem, Volume};

pub async fn bring_up(run: &Run<'_>, volume: &Volume) -> Result<()> {
    let title = volume.title();
    let mut notes = Vec::new();
    let mut unpinned = Vec::new();
    let jobs = if let Some(name) = &volume.group {
        let Some(ephemeral) = group::wait_for(run, name).await? else {
            return Ok(());
        };
        place::check(run, volume)?;
        let disk = group::device_of(run.host, volume)?.context("LVM has not activated it")?;
        vec![Job::stacked(volume, disk, ephemeral)]
    } else {
        let obtaining = run.inventory.obtain(&title, volume.wait, volume.optional);
        let Some(selections) = obtaining.await? else {
            return Ok(());
        };
        place::check(run, volume)?;
        if let Some(level) = array::level(volume, &selections)? {
            let (disk, note) = array::provide(run, volume, level, &selections).await?;
            notes.push(note);
            vec![Job::stacked(volume, disk, true)]
        } else {
            unpinned = selections;
            Job::direct(volume, &unpinned)
        }
    };
    if volume.filesystem == Filesystem::None {
        notes.extend(
            jobs.iter()
                .map(|job| format!("{} is left as it is", job.disk)),
        );
        progress::note(notes.join("; "));
        return Ok(());
    }

    let providing = jobs.iter().map(|job| filesystem::provide(run, job));
    let provided = all_errors(join_all(providing).await)?;
    if !unpinned.is_empty() {
        pin(run, &title, &unpinned, provided.iter().map(|one| one.uuid));
    }
    run.ledger.commit().await?;

    let mounting = (jobs.iter().zip(&provided)).map(|(job, one)| mounting::place(run, job, one));
    notes.extend(all_errors(join_all(mounting).await)?);
    progress::note(notes.join("; "));
    Ok(())
}
