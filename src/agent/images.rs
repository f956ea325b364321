//! Carrying out pulls beside whatever else a process does, under a report of their own.
//!
//! They need neither the machine's lock nor its supervisor. So those that outlast a boot hold up
//! no hook, no notice and no other run.

use std::convert::Infallible;
use std::future::pending;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::options::Options;
use super::recorder::Recorder;
use super::report::{self, RunResult};
use crate::apply::images::{Job, Pulls, pulling};
use crate::apply::inspection::Change;
use crate::host::lock::Lock;
use crate::host::{Host, files, progress};

/// Held by a run that wants to pull. One that is still pulling then gives way, since its list may
/// be out of date.
const QUEUE: &str = "images-queue.lock";
const SUCCESSOR_POLL: Duration = Duration::from_millis(250);
/// A boot waits no longer for a run that is to stop pulling.
const GIVING_WAY: Duration = Duration::from_secs(5);

/// Runs `work`, and carries out any pulls that it begins for as long as it lasts.
pub async fn beside<T>(options: &Options, work: impl AsyncFnOnce(&Options) -> T) -> T {
    let options = Options {
        pulls: Pulls::default(),
        ..options.clone()
    };
    tokio::select! {
        biased;
        value = Box::pin(work(&options)) => value,
        never = follow(&options) => match never {},
    }
}

/// Waits for the pulls that a boot has left going.
pub async fn finish(options: &Options) {
    if let Some(job) = options.pulls.under_way() {
        job.failure.wait().await;
    }
}

/// For when no image is listed any more: stops the pulls of any run, and removes their report.
pub async fn withdraw(options: &Options) -> Result<()> {
    options.pulls.cancel();
    let Some(report) = report_left(&options.host) else {
        return Ok(());
    };
    let _turn = take_turn(&options.host, Instant::now() + GIVING_WAY).await?;
    files::remove(&report)
}

/// What [`withdraw`] would do.
pub fn inspect_withdrawal(host: &Host) -> Option<Change> {
    let words = "stop any pulls of images, and remove their report";
    report_left(host).map(|_| Change::Command(words.to_owned()))
}

fn report_left(host: &Host) -> Option<PathBuf> {
    Some(report::path(host, report::IMAGES)).filter(|it| it.exists())
}

async fn follow(options: &Options) -> Infallible {
    let mut jobs = options.pulls.subscribe();
    loop {
        let job = jobs.borrow_and_update().clone();
        let working = async {
            if let Some(job) = &job {
                let _ = job
                    .failure
                    .set(Box::pin(carry_out(&options.host, job)).await);
            }
            pending().await
        };
        tokio::select! {
            biased;
            _ = jobs.changed() => {}
            never = working => return never,
        }
    }
}

/// Gives the cause if any image is missing at the end.
async fn carry_out(host: &Host, job: &Job) -> Option<String> {
    // An earlier run may still be pulling, and the two must not write one report.
    let _turn = match take_turn(host, job.deadline).await {
        Ok(lock) => lock,
        Err(error) => {
            progress::warn(format!("no image was pulled: {error:#}"));
            return Some(format!("{error:#}"));
        }
    };
    let (recorder, mut failure) = (Recorder::new(host, report::IMAGES), None);
    recorder.export_to(job.pull.metrics_file.as_deref());
    let pulling = async {
        let causes = pulling::pull_all(host, job).await;
        (causes.iter()).for_each(|cause| progress::warn(format!("{cause:#}")));
        let (missing, all) = (causes.len(), job.pull.images.len());
        failure = (causes.first()).map(|it| format!("{missing} of {all} missing; {it:#}"));
        Ok(match failure {
            Some(_) => RunResult::Incomplete,
            None => RunResult::Pulled,
        })
    };
    let is_superseded = tokio::select! {
        _ = recorder.keep(pulling) => false,
        () = await_successor(host) => true,
    };
    if is_superseded {
        tracing::info!("the pulls give way to a later run");
        return Some("a later run took over".to_owned());
    }
    failure
}

async fn await_successor(host: &Host) {
    while !matches!(Lock::named(host, QUEUE).and_then(Lock::try_take), Ok(None)) {
        sleep(SUCCESSOR_POLL).await;
    }
}

async fn take_turn(host: &Host, deadline: Instant) -> Result<Lock> {
    let take = async |name| {
        let left = deadline.saturating_duration_since(Instant::now());
        Lock::named(host, name)?
            .take("another nodeboot", left)
            .await
    };
    let _waiting = take(QUEUE).await?;
    take("images.lock").await
}
