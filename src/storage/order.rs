//! Parents mount before children, while everything else about volumes runs at once.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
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

/// For each mount point, whether it turned out fit to build on.
pub struct Order<'a>(BTreeMap<&'a MountPoint, SetOnce<bool>>);

impl<'a> Order<'a> {
    pub fn new(volumes: &'a [Volume]) -> Self {
        let points = volumes.iter().flat_map(Volume::mount_points);
        Self(points.map(|point| (point, SetOnce::new())).collect())
    }

    /// `point` is as configured. Each parent's own waits have deadlines, which bound this one.
    pub async fn after_parents(&self, point: &MountPoint) -> Result<()> {
        for (parent, outcome) in &self.0 {
            if *parent != point && point.path().starts_with(parent.path()) {
                let is_fit = progress::waiting_for(parent.as_str(), outcome.wait()).await;
                ensure!(is_fit, "it lies beneath {parent}, which failed");
            }
        }
        Ok(())
    }

    /// Only the first call for a mount point counts.
    pub fn conclude(&self, point: &MountPoint, is_fit: bool) {
        if let Some(outcome) = self.0.get(point) {
            let _ = outcome.set(is_fit);
        }
    }
}
