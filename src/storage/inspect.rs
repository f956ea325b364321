//! What a run would do, from the same selection and the same decision.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;

use super::decision::Decision;
use super::inventory::group_title;
use super::place::Place;
use super::run::Run;
use super::select::{SelectError, Selection};
use super::volume::Job;
use super::{array, filesystem, group};
use crate::spec::Span;
use crate::spec::volume::{Filesystem, Volume, VolumeGroup};

/// What `run` would do about one volume, and why.
#[derive(Serialize)]
pub struct VolumeChange {
    pub volume: String,
    pub disks: Vec<String>,
    /// `format`, `create`, `reuse`, `refuse`, `wait` or `skip`.
    pub action: String,
    pub reason: String,
}

impl VolumeChange {
    fn new(volume: &str, action: &str, reason: impl ToString) -> Self {
        Self {
            volume: volume.to_owned(),
            disks: Vec::new(),
            action: action.to_owned(),
            reason: reason.to_string(),
        }
    }

    fn refusal(volume: &str, error: &anyhow::Error) -> Self {
        Self::new(volume, "refuse", format!("{error:#}"))
    }

    fn on(self, selections: &[Selection]) -> Self {
        let disks = selections
            .iter()
            .map(|p| p.candidate.disk.to_string())
            .collect();
        Self { disks, ..self }
    }
}

pub async fn all(run: &Run<'_>) -> Result<Vec<VolumeChange>> {
    let mut groups = BTreeMap::new();
    for group in &run.spec.volume_groups {
        let planned = of_group(run, group).await;
        let title = group_title(group);
        let planned = planned.unwrap_or_else(|error| VolumeChange::refusal(&title, &error));
        groups.insert(&group.name, planned);
    }
    let volumes = join_all(run.spec.volumes.iter().map(async |volume| {
        let planned = match volume.group.as_ref().and_then(|name| groups.get(name)) {
            Some(group) => of_logical(run, volume, group).await.map(|one| vec![one]),
            None => of_volume(run, volume).await,
        };
        planned.unwrap_or_else(|error| vec![VolumeChange::refusal(&volume.title(), &error)])
    }));
    let volumes = volumes.await.into_iter().flatten();
    Ok(groups.into_values().chain(volumes).collect())
}

/// The disks, or the forecast that their absence makes.
async fn choose(
    run: &Run<'_>,
    title: &str,
    wait: Span,
    optional: bool,
) -> Result<Result<Vec<Selection>, VolumeChange>> {
    let then = if optional { "go on without" } else { "fail" };
    let waiting =
        |what| VolumeChange::new(title, "wait", format!("{wait} for {what}, then {then}"));
    let (choice, _) = run.inventory.choice(title).await?;
    Ok(choice.map_err(|error| match error {
        SelectError::Refused(why) => VolumeChange::new(title, "refuse", why),
        SelectError::NoInstanceStore if optional => {
            VolumeChange::new(title, "skip", "no instance store")
        }
        SelectError::NoInstanceStore => waiting("instance store".to_owned()),
        SelectError::Late(what) => waiting(what),
    }))
}

async fn of_group(run: &Run<'_>, group: &VolumeGroup) -> Result<VolumeChange> {
    let title = group_title(group);
    let existing = group::physicals(run.host, &group.name).await?;
    if group::is_left_alone(group, &existing)? {
        return Ok(VolumeChange::new(&title, "skip", "someone else made it"));
    }
    let selections = match choose(run, &title, group.wait, group.optional).await? {
        Ok(selections) => selections,
        Err(planned) => return Ok(planned),
    };
    let members = group::members(run, group, &selections);
    let decided = members.decide().await?;
    group::check_membership(&members, &decided, &existing)?;
    let planned = match decided.reason {
        Some(reason) => VolumeChange::new(&title, "create", reason),
        None => VolumeChange::new(&title, "reuse", "nodeboot made it"),
    };
    Ok(planned.on(&selections))
}

async fn of_logical(run: &Run<'_>, volume: &Volume, group: &VolumeChange) -> Result<VolumeChange> {
    let title = volume.title();
    let device = group::device_of(run.host, volume)?;
    let is_raw = volume.filesystem == Filesystem::None;
    Ok(match (group.action.as_str(), device) {
        ("reuse", Some(disk)) => of_job(run, &Job::stacked(volume, disk, false)).await?,
        ("reuse", None) => VolumeChange::new(&title, "create", "unless it is only inactive"),
        ("create", _) if !is_raw => VolumeChange::new(&title, "format", "a new logical volume"),
        (action, _) => VolumeChange::new(&title, action, format!("as {} does", group.volume)),
    })
}

async fn of_volume(run: &Run<'_>, volume: &Volume) -> Result<Vec<VolumeChange>> {
    let title = volume.title();
    let selections = match choose(run, &title, volume.wait, volume.optional).await? {
        Ok(selections) => selections,
        Err(planned) => return Ok(vec![planned]),
    };
    let Some(level) = array::level(volume, &selections)? else {
        let jobs = Job::direct(volume, &selections);
        let planned = join_all(jobs.iter().map(|job| of_job(run, job))).await;
        return planned.into_iter().collect();
    };
    let members = array::members(run, volume, &selections);
    let planned = match (members.decide().await?.reason, array::running(&members)) {
        (Some(reason), _) => VolumeChange::new(&title, "format", format!("as {level}: {reason}")),
        (None, Some(disk)) => of_job(run, &Job::stacked(volume, disk, true)).await?,
        (None, None) => VolumeChange::new(&title, "reuse", "nodeboot's array, once assembled"),
    };
    Ok(vec![planned.on(&selections)])
}

async fn of_job(run: &Run<'_>, job: &Job<'_>) -> Result<VolumeChange> {
    let (title, kind) = (&job.title, job.volume.filesystem.word());
    if job.volume.filesystem == Filesystem::None {
        return Ok(VolumeChange::new(title, "reuse", "it is left as it is"));
    }
    let found = filesystem::examine(run, job).await?;
    let device = &found.device;
    for point in job.points().filter(|_| !found.serving) {
        let place = Place::of(run.host, point)?;
        place.mounts_in_the_way(run, device).await?;
    }
    let planned = match &found.decision {
        Decision::Format(reason) => {
            VolumeChange::new(title, "format", format!("as {kind}: {reason}"))
        }
        Decision::Refuse(why) => VolumeChange::new(title, "refuse", format!("{device} {why}")),
        _ if found.serving => VolumeChange::new(title, "reuse", format!("its {kind} is in use")),
        _ => VolumeChange::new(title, "reuse", format!("it holds {kind}")),
    };
    let disks = vec![device.to_string()];
    Ok(VolumeChange { disks, ..planned })
}
