//! What a run would do, from the same selection and the same decision.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;

use super::decision::Verdict;
use super::inventory::group_title;
use super::place::Place;
use super::run::Run;
use super::select::{Miss, Pick};
use super::volume::Job;
use super::{array, filesystem, group};
use crate::spec::Span;
use crate::spec::volume::{Filesystem, Volume, VolumeGroup};

/// What `run` would do about one volume, and why.
#[derive(Serialize)]
pub struct Forecast {
    pub volume: String,
    pub disks: Vec<String>,
    /// `format`, `create`, `reuse`, `refuse`, `wait` or `skip`.
    pub action: String,
    pub reason: String,
}

impl Forecast {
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

    fn on(self, picks: &[Pick]) -> Self {
        let disks = picks.iter().map(|p| p.seen.disk.to_string()).collect();
        Self { disks, ..self }
    }
}

pub async fn all(run: &Run<'_>) -> Result<Vec<Forecast>> {
    let mut groups = BTreeMap::new();
    for group in &run.spec.volume_groups {
        let foreseen = of_group(run, group).await;
        let title = group_title(group);
        let foreseen = foreseen.unwrap_or_else(|error| Forecast::refusal(&title, &error));
        groups.insert(&group.name, foreseen);
    }
    let volumes = join_all(run.spec.volumes.iter().map(async |volume| {
        let foreseen = match volume.group.as_ref().and_then(|name| groups.get(name)) {
            Some(group) => of_logical(run, volume, group).await.map(|one| vec![one]),
            None => of_volume(run, volume).await,
        };
        foreseen.unwrap_or_else(|error| vec![Forecast::refusal(&volume.title(), &error)])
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
) -> Result<Result<Vec<Pick>, Forecast>> {
    let then = if optional { "go on without" } else { "fail" };
    let waiting = |what| Forecast::new(title, "wait", format!("{wait} for {what}, then {then}"));
    let (choice, _) = run.inventory.choice(title).await?;
    Ok(choice.map_err(|miss| match miss {
        Miss::Refused(why) => Forecast::new(title, "refuse", why),
        Miss::NoInstanceStore if optional => Forecast::new(title, "skip", "no instance store"),
        Miss::NoInstanceStore => waiting("instance store".to_owned()),
        Miss::Late(what) => waiting(what),
    }))
}

async fn of_group(run: &Run<'_>, group: &VolumeGroup) -> Result<Forecast> {
    let title = group_title(group);
    let existing = group::physicals(run.host, &group.name).await?;
    if group::is_left_alone(group, &existing)? {
        return Ok(Forecast::new(&title, "skip", "someone else made it"));
    }
    let picks = match choose(run, &title, group.wait, group.optional).await? {
        Ok(picks) => picks,
        Err(forecast) => return Ok(forecast),
    };
    let members = group::members(run, group, &picks);
    let judgement = members.judge().await?;
    group::check_membership(&members, &judgement, &existing)?;
    let forecast = match judgement.ground {
        Some(ground) => Forecast::new(&title, "create", ground),
        None => Forecast::new(&title, "reuse", "nodeboot made it"),
    };
    Ok(forecast.on(&picks))
}

async fn of_logical(run: &Run<'_>, volume: &Volume, group: &Forecast) -> Result<Forecast> {
    let title = volume.title();
    let device = group::device_of(run.host, volume)?;
    let is_raw = volume.filesystem == Filesystem::None;
    Ok(match (group.action.as_str(), device) {
        ("reuse", Some(disk)) => of_job(run, &Job::stacked(volume, disk, false)).await?,
        ("reuse", None) => Forecast::new(&title, "create", "unless it is only inactive"),
        ("create", _) if !is_raw => Forecast::new(&title, "format", "a new logical volume"),
        (action, _) => Forecast::new(&title, action, format!("as {} does", group.volume)),
    })
}

async fn of_volume(run: &Run<'_>, volume: &Volume) -> Result<Vec<Forecast>> {
    let title = volume.title();
    let picks = match choose(run, &title, volume.wait, volume.optional).await? {
        Ok(picks) => picks,
        Err(forecast) => return Ok(vec![forecast]),
    };
    let Some(level) = array::level(volume, &picks)? else {
        let jobs = Job::direct(volume, &picks);
        let foreseen = join_all(jobs.iter().map(|job| of_job(run, job))).await;
        return foreseen.into_iter().collect();
    };
    let members = array::members(run, volume, &picks);
    let forecast = match (members.judge().await?.ground, array::running(&members)) {
        (Some(ground), _) => Forecast::new(&title, "format", format!("as {level}: {ground}")),
        (None, Some(disk)) => of_job(run, &Job::stacked(volume, disk, true)).await?,
        (None, None) => Forecast::new(&title, "reuse", "nodeboot's array, once assembled"),
    };
    Ok(vec![forecast.on(&picks)])
}

async fn of_job(run: &Run<'_>, job: &Job<'_>) -> Result<Forecast> {
    let (title, kind) = (&job.title, job.volume.filesystem.word());
    if job.volume.filesystem == Filesystem::None {
        return Ok(Forecast::new(title, "reuse", "it is left as it is"));
    }
    let found = filesystem::examine(run, job).await?;
    let device = &found.device;
    for point in job.points().filter(|_| !found.serving) {
        let place = Place::of(run.host, point)?;
        place.mounts_in_the_way(run, device).await?;
    }
    let forecast = match &found.verdict {
        Verdict::Format(ground) => Forecast::new(title, "format", format!("as {kind}: {ground}")),
        Verdict::Refuse(why) => Forecast::new(title, "refuse", format!("{device} {why}")),
        _ if found.serving => Forecast::new(title, "reuse", format!("its {kind} is in use")),
        _ => Forecast::new(title, "reuse", format!("it holds {kind}")),
    };
    let disks = vec![device.to_string()];
    Ok(Forecast { disks, ..forecast })
}
