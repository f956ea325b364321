//! Parents mount before children, while everything else about volumes runs at once. Mount points
//! are compared by where their links lead.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Error, Result, anyhow, bail, ensure};
use tokio::sync::SetOnce;

use crate::host::progress;
use crate::spec::volume::{MountPoint, Volume};

/// How a volume group turned out, which its logical volumes wait to hear.
#[derive(Clone, Copy)]
pub enum GroupOutcome {
    Ready { ephemeral: bool },
    Absent,
    Foreign,
    Failed,
}

pub struct Order<'a> {
    points: Vec<Point<'a>>,
    /// What this run has covered so far, as configured and as resolved.
    claimed: RefCell<Vec<(MountPoint, MountPoint)>>,
}

struct Point<'a> {
    configured: &'a MountPoint,
    /// As its links were before anything was mounted, less those that another volume will cover.
    resolved: MountPoint,
    /// The one that its volume mounts just before it.
    previous: Option<&'a MountPoint>,
    /// Whether it turned out fit to build on.
    is_fit: SetOnce<bool>,
}

impl Point<'_> {
    fn lies_beneath(&self, other: &Self) -> bool {
        is_beneath(self.configured, other.configured) || is_beneath(&self.resolved, &other.resolved)
    }

    async fn await_fit(&self) -> Result<()> {
        let name = self.configured;
        let is_fit = progress::waiting_for(name.as_str(), self.is_fit.wait()).await;
        ensure!(is_fit, "it lies beneath {name}, which failed");
        Ok(())
    }
}

fn is_beneath(point: &MountPoint, other: &MountPoint) -> bool {
    point != other && point.is_within(other)
}

/// A volume's binds in the order in which they are made.
pub fn binds(volume: &Volume) -> Vec<&MountPoint> {
    let mut binds = Vec::from_iter(&volume.bind);
    binds.sort_by_key(|bind| bind.path().components().count());
    binds
}

impl<'a> Order<'a> {
    pub fn new(volumes: &'a [Volume], resolve: &dyn Fn(&MountPoint) -> MountPoint) -> Self {
        let foresee = |point: &MountPoint| {
            let all = volumes.iter().flat_map(Volume::mount_points);
            let Some(top) = all.filter(|other| is_beneath(point, other)).min() else {
                return resolve(point);
            };
            let rest = point
                .as_str()
                .strip_prefix(top.as_str())
                .unwrap_or_default();
            format!("{}{rest}", resolve(top))
                .parse()
                .unwrap_or(point.clone())
        };
        let mut points = Vec::new();
        for volume in volumes {
            let mut previous = None;
            for configured in volume.mount.iter().chain(binds(volume)) {
                points.push(Point {
                    configured,
                    resolved: foresee(configured),
                    previous: previous.replace(configured),
                    is_fit: SetOnce::new(),
                });
            }
        }
        let claimed = RefCell::default();
        Self { points, claimed }
    }

    fn find(&self, configured: &MountPoint) -> Option<&Point<'a>> {
        self.points.iter().find(|it| it.configured == configured)
    }

    /// Fails if links give it another's place, or leave no order in which to mount it.
    pub fn check(&self, configured: &MountPoint) -> Result<()> {
        let Some(point) = self.find(configured) else {
            return Ok(());
        };
        let resolved = &point.resolved;
        let mut others = self.points.iter().filter(|it| it.configured != configured);
        if let Some(other) = others.find(|other| other.resolved == *resolved) {
            let other = other.configured;
            bail!("{configured} and {other} both lead to {resolved}; change or remove one");
        }
        let (mut seen, mut pending) = (BTreeSet::new(), vec![point]);
        while let Some(later) = pending.pop() {
            let is_earlier =
                |it: &&Point| later.lies_beneath(it) || later.previous == Some(it.configured);
            for earlier in self.points.iter().filter(is_earlier) {
                ensure!(
                    earlier.configured != configured,
                    "through links, {configured} and {} would each have to be mounted first; write \
                     the paths that they lead to",
                    later.configured
                );
                pending.extend(seen.insert(earlier.configured).then_some(earlier));
            }
        }
        Ok(())
    }

    /// Whether another volume is to cover a folder above it.
    pub fn has_parent(&self, configured: &MountPoint) -> bool {
        self.parents(configured).next().is_some()
    }

    fn parents(&self, configured: &MountPoint) -> impl Iterator<Item = &Point<'a>> {
        let point = self.find(configured);
        (self.points.iter()).filter(move |other| point.is_some_and(|it| it.lies_beneath(other)))
    }

    /// Each parent's own waits have deadlines, which bound this one.
    pub async fn after_parents(&self, configured: &MountPoint) -> Result<()> {
        for parent in self.parents(configured) {
            parent.await_fit().await?;
        }
        Ok(())
    }

    /// The last look before a mount, for the links that an earlier mount has brought into view.
    /// A point that they have moved gives way to the others, so that no race decides.
    pub async fn claim(&self, configured: &MountPoint, resolved: &MountPoint) -> Result<()> {
        let has_moved = self
            .find(configured)
            .is_some_and(|it| it.resolved != *resolved);
        let others = self
            .points
            .iter()
            .filter(|it| has_moved && it.configured != configured);
        for other in others {
            let is_above = is_beneath(resolved, &other.resolved);
            if is_above && (other.is_fit.initialized() || self.is_independent(other)) {
                other.await_fit().await?;
            } else if is_above
                || (other.resolved.is_within(resolved) && !is_beneath(other.configured, configured))
            {
                return Err(clash(configured, other.configured));
            }
        }
        let earlier = self.claimed.borrow().clone();
        if let Some((other, _)) = (earlier.iter()).find(|(_, at)| at.is_within(resolved)) {
            return Err(clash(configured, other));
        }
        (self.claimed.borrow_mut()).push((configured.clone(), resolved.clone()));
        let parents = earlier.iter().filter(|(_, at)| is_beneath(resolved, at));
        for parent in parents.filter_map(|(other, _)| self.find(other)) {
            parent.await_fit().await?;
        }
        Ok(())
    }

    /// Whether it is mounted without waiting for any other volume, and so is safe to wait for.
    fn is_independent(&self, point: &Point) -> bool {
        let previous = point.previous.and_then(|it| self.find(it));
        !self.has_parent(point.configured) && previous.is_none_or(|it| self.is_independent(it))
    }

    /// Only the first call for a mount point counts.
    pub fn conclude(&self, configured: &MountPoint, is_fit: bool) {
        if let Some(point) = self.find(configured) {
            let _ = point.is_fit.set(is_fit);
        }
    }
}

fn clash(point: &MountPoint, other: &MountPoint) -> Error {
    anyhow!(
        "through links, {point} and {other} would hide one another; write the paths that they lead to"
    )
}
