//! What a run would do, from the same selection and the same decision. The ledger is edited as
//! a run would edit it, and never committed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;
use uuid::Uuid;

use super::decision::Decision;
use super::inventory::group_title;
use super::job::Job;
use super::ledger::Settled;
use super::place::{self, Place};
use super::run::Run;
use super::select::{SelectError, Selection};
use super::{array, erase, filesystem, group, next_boot};
use crate::host::block::Disk;
use crate::host::block::mounts::Mounts;
use crate::spec::Span;
use crate::spec::volume::{Filesystem, Volume, VolumeGroup};

/// What `run` would do about one volume or group, and why.
#[derive(Serialize)]
pub struct VolumeChange {
    pub volume: String,
    pub disks: Vec<String>,
    /// `format`, `create`, `reuse`, `refuse`, `wait` or `skip`.
    pub action: &'static str,
    pub reason: String,
    /// What follows the action, such as `mount /data`.
    pub steps: Vec<String>,
    /// As things stand, it would fail the boot.
    #[serde(skip)]
    pub fails: bool,
    #[serde(skip)]
    is_ephemeral: bool,
}

impl std::fmt::Display for VolumeChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            volume,
            disks,
            action,
            reason,
            steps,
            ..
        } = self;
        write!(f, "{volume}: {action} {} ({reason})", disks.join(" "))?;
        steps.iter().try_for_each(|step| write!(f, ", {step}"))
    }
}

impl VolumeChange {
    fn new(volume: &str, action: &'static str, reason: impl ToString) -> Self {
        Self {
            volume: volume.to_owned(),
            disks: Vec::new(),
            action,
            reason: reason.to_string(),
            steps: Vec::new(),
            fails: action == "refuse",
            is_ephemeral: false,
        }
    }

    fn refusal(volume: &str, error: &anyhow::Error) -> Self {
        Self::new(volume, "refuse", format!("{error:#}"))
    }

    fn on(mut self, selections: &[Selection]) -> Self {
        for Selection { candidate, .. } in selections {
            self.is_ephemeral |= candidate.identity.instance_store;
        }
        self.disks = Vec::from_iter(selections.iter().map(|it| it.candidate.disk.to_string()));
        self
    }
}

/// Touches no disk and waits for nothing. It asks of [`super::run::System`] what a run would.
pub async fn inspect(run: &Run<'_>) -> Result<Vec<VolumeChange>> {
    let inspector = Inspector {
        run,
        unmounted: RefCell::default(),
    };
    let mut groups = BTreeMap::new();
    for group in &run.spec.volume_groups {
        let change = inspector.group(group).await;
        let change =
            change.unwrap_or_else(|error| VolumeChange::refusal(&group_title(group), &error));
        groups.insert(&group.name, change);
    }
    let volumes = join_all(run.spec.volumes.iter().map(async |volume| {
        let changes = match volume.group.as_ref().and_then(|name| groups.get(name)) {
            Some(group) => inspector.logical(volume, group).await.map(|one| vec![one]),
            None => inspector.volume(volume).await,
        };
        (volume.mount_points()).for_each(|point| run.order.conclude(point, true));
        changes.unwrap_or_else(|error| vec![VolumeChange::refusal(&volume.title(), &error)])
    }))
    .await;
    let failed = (run.spec.volumes.iter().zip(&volumes))
        .filter_map(|(volume, changes)| changes.iter().any(|it| it.fails).then_some(volume));
    next_boot::settle(run, &Vec::from_iter(failed))?;
    next_boot::persist(run).await?;
    let volumes = volumes.into_iter().flatten();
    Ok(groups.into_values().chain(volumes).collect())
}

struct Inspector<'a> {
    run: &'a Run<'a>,
    /// What the run would have unmounted by now, to make way for a volume.
    unmounted: RefCell<BTreeSet<PathBuf>>,
}

impl Inspector<'_> {
    /// The disks, or the change that their absence makes.
    async fn choose(
        &self,
        title: &str,
        wait: Span,
        optional: bool,
    ) -> Result<Result<Vec<Selection>, VolumeChange>> {
        let then = if optional { "go on without" } else { "fail" };
        let waiting = |what| VolumeChange {
            fails: !optional,
            ..VolumeChange::new(title, "wait", format!("{wait} for {what}, then {then}"))
        };
        let (choice, _) = self.run.inventory.choice(title).await?;
        Ok(choice.map_err(|error| match error {
            SelectError::Refused(why) => VolumeChange::new(title, "refuse", why),
            SelectError::NoInstanceStore if optional => {
                VolumeChange::new(title, "skip", "no instance store")
            }
            SelectError::NoInstanceStore => waiting("instance store".to_owned()),
            SelectError::Late(what) => waiting(what),
        }))
    }

    async fn group(&self, group: &VolumeGroup) -> Result<VolumeChange> {
        let title = group_title(group);
        let existing = group::physicals(self.run.host, &group.name).await?;
        if group::is_left_alone(group, &existing)? {
            return Ok(VolumeChange::new(&title, "skip", "someone else made it"));
        }
        let selections = match self.choose(&title, group.wait, group.optional).await? {
            Ok(selections) => selections,
            Err(change) => return Ok(change),
        };
        let members = group::members(self.run, group, &selections);
        let (decided, _) = group::decide(&members, &group.name, existing).await?;
        let change = match decided.reason {
            Some(reason) => VolumeChange::new(&title, "create", reason),
            None => VolumeChange::new(&title, "reuse", "nodeboot made it"),
        };
        Ok(change.on(&selections))
    }

    async fn logical(&self, volume: &Volume, group: &VolumeChange) -> Result<VolumeChange> {
        let job = |disk| Job::stacked(volume, disk, group.is_ephemeral);
        let unseen = job(Disk::default());
        if matches!(group.action, "reuse" | "create") {
            place::check(self.run, volume)?;
        }
        let as_group = || VolumeChange {
            fails: group.fails,
            ..VolumeChange::new(
                &unseen.title,
                group.action,
                format!("as {} does", group.volume),
            )
        };
        match (group.action, group::device_of(self.run.host, volume)?) {
            ("reuse", Some(disk)) => self.job(&job(disk)).await,
            ("reuse", None) => {
                self.unseen(&unseen, "create", "unless it is only inactive")
                    .await
            }
            ("create", _) if volume.filesystem != Filesystem::None => {
                self.unseen(&unseen, "format", "a new logical volume").await
            }
            _ => Ok(as_group()),
        }
    }

    async fn volume(&self, volume: &Volume) -> Result<Vec<VolumeChange>> {
        let selections = match self
            .choose(&volume.title(), volume.wait, volume.optional)
            .await?
        {
            Ok(selections) => selections,
            Err(change) => return Ok(vec![change]),
        };
        place::check(self.run, volume)?;
        let Some(level) = array::level(volume, &selections)? else {
            let jobs = Job::direct(volume, &selections);
            return join_all(jobs.iter().map(|job| self.job(job)))
                .await
                .into_iter()
                .collect();
        };
        let members = array::members(self.run, volume, &selections);
        let job = Job::stacked(volume, array::running(&members).unwrap_or_default(), true);
        let change = match members.decide(&[]).await?.reason {
            Some(reason) => {
                self.unseen(&job, "format", &format!("as {level}: {reason}"))
                    .await
            }
            None if job.disk.size > 0 => self.job(&job).await,
            None => {
                self.unseen(&job, "reuse", "nodeboot's array, once assembled")
                    .await
            }
        };
        Ok(vec![change?.on(&selections)])
    }

    /// For a device that does not exist until the run has made or assembled it.
    async fn unseen(
        &self,
        job: &Job<'_>,
        action: &'static str,
        reason: &str,
    ) -> Result<VolumeChange> {
        let mut change = VolumeChange::new(&job.title, action, reason);
        if job.volume.filesystem != Filesystem::None {
            let known = self.run.ledger.entry(&job.title).settled;
            let uuid = known
                .filter(|_| action != "format")
                .map(|settled| settled.uuid);
            change.steps = self.place(job, &job.disk, uuid, None).await?;
        }
        Ok(change)
    }

    async fn job(&self, job: &Job<'_>) -> Result<VolumeChange> {
        let (title, kind) = (&job.title, job.volume.filesystem.word());
        if job.volume.filesystem == Filesystem::None {
            return Ok(VolumeChange::new(title, "reuse", "it is left as it is"));
        }
        let found = filesystem::examine(self.run, job).await?;
        let device = &found.device;
        let mut change = match &found.decision {
            Decision::Format(reason) => {
                VolumeChange::new(title, "format", format!("as {kind}: {reason}"))
            }
            Decision::Refuse(why) => {
                let advice = erase::advice(std::slice::from_ref(&found));
                VolumeChange::new(title, "refuse", format!("{device} {why}{advice}"))
            }
            _ if found.serving => {
                VolumeChange::new(title, "reuse", format!("its {kind} is in use"))
            }
            _ => VolumeChange::new(title, "reuse", format!("it holds {kind}")),
        };
        if !change.fails {
            let reused = found
                .superblock
                .as_ref()
                .filter(|_| change.action == "reuse");
            let (uuid, size) = reused.map(|it| (it.uuid, it.size)).unzip();
            change.steps = self.place(job, device, uuid, size).await?;
        }
        change.disks.push(device.to_string());
        Ok(change)
    }

    /// Notes what mounting the job's filesystem takes, and gives its steps. `uuid` is `None` for a
    /// new filesystem, and `size` also for one that cannot be read yet.
    async fn place(
        &self,
        job: &Job<'_>,
        device: &Disk,
        uuid: Option<Uuid>,
        size: Option<u64>,
    ) -> Result<Vec<String>> {
        let run = self.run;
        let known = (run.ledger.entry(&job.title).settled).filter(|it| Some(it.uuid) == uuid);
        let (settled, mut steps) = (known.clone().unwrap_or_default(), Vec::new());
        let mut is_mounted = true;
        for (index, point) in job.points().enumerate() {
            let (verb, folder, configured) = match index {
                0 => ("mount", "", job.volume.mount.as_ref().unwrap_or(point)),
                _ => ("bind", point.last_part(), point),
            };
            run.order.after_parents(configured).await?;
            let place = Place::of(run, point)?;
            run.order.claim(point, &place.point).await?;
            let is_gone = self.unmounted.borrow().contains(&place.real);
            if uuid.is_none() || is_gone || !place.shows(run.host, device, folder)? {
                is_mounted &= index > 0;
                let mut in_the_way = place.mounts_in_the_way(run, device).await?;
                in_the_way.retain(|target| !self.unmounted.borrow().contains(target));
                self.unmounted.borrow_mut().extend(in_the_way.clone());
                if place.may_be_in_use(&in_the_way) {
                    run.vacate(place.point.as_str()).await?;
                }
                if known.is_none() {
                    job.forget_old_mount(run, &place).await?;
                }
                let root = run.host.path("/").canonicalize()?;
                let earlier = in_the_way.iter().flat_map(|it| it.strip_prefix(&root));
                steps.extend(earlier.map(|target| format!("unmount /{}", target.display())));
                steps.push(format!("{verb} {}", place.point));
            }
            if index == 0 {
                let has_room = size.is_some_and(|size| filesystem::has_room(job, device, size));
                let current = place.real.metadata().ok().filter(|_| is_mounted);
                steps.extend((has_room && job.may_grow(&settled)).then(|| "grow".to_owned()));
                steps.extend(job.new_owner(&settled).map(|it| format!("chown {it}")));
                steps.extend(
                    job.new_mode(&settled, current)
                        .map(|it| format!("chmod {it:04o}")),
                );
            }
            run.order.conclude(point, true);
        }
        if job.mount.is_none() && !Mounts::read(run.host)?.is_swap(device) {
            steps.push("swapon".to_owned());
        }
        let placeholder = Uuid::from_u128(run.placed.borrow().len() as u128 + 1);
        let cloned = match (uuid, known) {
            (_, Some(known)) if is_mounted || device.size == 0 => known.cloned,
            (Some(uuid), _) if job.mount.is_some() => {
                filesystem::has_twin(run.host, device, uuid).await?
            }
            _ => false,
        };
        let uuid = uuid.unwrap_or(placeholder);
        job.record(
            run,
            Settled {
                uuid,
                cloned,
                ..Settled::default()
            },
        )?;
        Ok(steps)
    }
}
