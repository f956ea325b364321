//! Pulls: begun by one resource, carried out beside the boot, and perhaps awaited by another.

pub mod pulling;

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::{SetOnce, watch};
use tokio::time::Instant;

use super::inspection::{Change, Inspection};
use crate::host::progress;
use crate::kube::images::cri::ImageService;
use crate::plan::resource::Pull;
use crate::spec::Span;

/// A preview does not wait long for a runtime that may be stuck.
const GLANCE: Duration = Duration::from_secs(5);

/// The pulls that a process has been asked for. Whoever makes this also carries them out.
#[derive(Clone, Default)]
pub struct Pulls(watch::Sender<Option<Rc<Job>>>);

pub struct Job {
    pub pull: Pull,
    pub deadline: Instant,
    /// Set at the end, with the cause if any image is missing.
    pub failure: SetOnce<Option<String>>,
}

impl Pulls {
    pub fn subscribe(&self) -> watch::Receiver<Option<Rc<Job>>> {
        self.0.subscribe()
    }

    /// A Plan that is made again leaves the same pulls going.
    pub(super) fn begin(&self, pull: &Pull) {
        if self.under_way().is_none_or(|job| job.pull != *pull) {
            self.0.send_replace(Some(Rc::new(Job {
                pull: pull.clone(),
                deadline: Instant::now() + pull.timeout.duration(),
                failure: SetOnce::new(),
            })));
        }
    }

    pub fn cancel(&self) {
        self.0.send_replace(None);
    }

    pub fn under_way(&self) -> Option<Rc<Job>> {
        (self.0.borrow().clone()).filter(|job| !job.failure.initialized())
    }

    pub(super) async fn wait(&self) -> Result<()> {
        let Some(job) = self.0.borrow().clone() else {
            return Ok(());
        };
        let count = job.pull.images.len();
        let what = format!("the runtime to have {count} image(s)");
        if let Some(why) = progress::waiting_for(&what, job.failure.wait()).await {
            bail!("{why}");
        }
        progress::note(format!("the runtime has all {count}"));
        Ok(())
    }
}

/// A runtime that is down is taken to have none of them.
pub(super) async fn inspect(found: &mut Inspection, pull: &Pull) {
    let (runtime, mut is_up) = (ImageService::at(&found.state.host, &pull.socket), true);
    for image in &pull.images {
        if is_up {
            let answer = runtime.find(image, GLANCE).await;
            is_up = answer.is_ok();
            if matches!(answer, Ok(Some(_))) {
                continue;
            }
        }
        found.changes.push(Change::Command(format!("pull {image}")));
    }
}

pub(super) fn inspect_wait(found: &mut Inspection, limit: Span) {
    let words = format!("up to {limit} for the images");
    found.changes.push(Change::Wait(words));
}
