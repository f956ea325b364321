//! Having the runtime fetch images, a few at a time, each as a row of a report.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use futures_util::future::{OptionFuture, join_all};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

use super::Job;
use crate::apply::inventory::Inventory;
use crate::host::retry::{Backoff, Failure};
use crate::host::{Host, grpc, progress};
use crate::kube::images::cri::{Image, ImageService, Login};
use crate::kube::images::logins::Logins;
use crate::plan::service::Service;
use crate::spec::images::ImageName;

const STATUS_TIMEOUT: Duration = Duration::from_secs(30);
const RUNTIME_POLL: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Where nothing depends on an image. The kubelet tries again for any pod that needs it.
const MOST_ATTEMPTS: u32 = 4;

struct Puller<'a> {
    job: &'a Job,
    runtime: ImageService<'a>,
    logins: Logins<'a>,
    /// The runtime is asked about one image at a time, so that they take their turns in order.
    queue: Mutex<()>,
    /// By registry, so that one which hangs holds up no other.
    turns: BTreeMap<String, Semaphore>,
    /// Why the runtime gave no answer when it was last asked, if it gave none.
    silence: RefCell<Option<String>>,
}

/// Gives the cause for each image that the runtime still lacks.
pub async fn pull_all(host: &Host, job: &Job) -> Vec<Error> {
    let sources = &job.pull.logins;
    let turns = |image: &ImageName| (image.registry(), Semaphore::new(job.pull.parallel));
    let puller = Puller {
        job,
        runtime: ImageService::at(host, &job.pull.socket),
        logins: Logins::new(host, sources, variables_of(host, &sources.unit)),
        queue: Mutex::default(),
        turns: BTreeMap::from_iter(job.pull.images.iter().map(turns)),
        silence: RefCell::default(),
    };
    let rows = (job.pull.images.iter()).map(|it| progress::step(it.as_str(), puller.in_time(it)));
    let outcomes = join_all(rows).await;
    outcomes.into_iter().filter_map(Result::err).collect()
}

fn variables_of(host: &Host, unit: &str) -> Vec<(String, String)> {
    let (files, none) = (Inventory::as_it_is(host), Default::default);
    let service = Service::read(&files, unit, none(), none());
    service.variables.into_iter().collect()
}

impl Puller<'_> {
    async fn in_time(&self, image: &ImageName) -> Result<()> {
        let mut last = None;
        let outcome = timeout_at(self.job.deadline, self.repeatedly(image, &mut last)).await;
        outcome.unwrap_or_else(|_| {
            let words = format!("not pulled within {}", self.job.pull.timeout);
            let silence = self.silence.borrow().clone();
            let silence = silence.map(|it| anyhow!("the container runtime does not answer: {it}"));
            Err(match silence.or(last) {
                Some(cause) => cause.context(words),
                None => anyhow!(words),
            })
        })
    }

    /// `last` keeps the latest cause, for when the time is up.
    async fn repeatedly(&self, image: &ImageName, last: &mut Option<Error>) -> Result<()> {
        let (mut backoff, mut attempts) = (Backoff::new(FIRST_PAUSE, LONGEST_PAUSE), 0);
        loop {
            if self.is_present(image).await? {
                progress::skipped("the runtime has it");
                return Ok(());
            }
            attempts += 1;
            let error = match self.in_turn(image, last).await {
                Ok(()) => return Ok(()),
                Err(Failure::Permanent(error)) => return Err(error),
                Err(Failure::Transient(error)) => error,
            };
            if attempts >= MOST_ATTEMPTS && !self.job.pull.is_required {
                return Err(error.context(format!("not pulled in {attempts} attempts")));
            }
            progress::retrying(image.as_str(), attempts, &error);
            *last = Some(error);
            backoff.pause().await;
        }
    }

    /// Waits until the runtime answers, which one that starts with its kubelet takes a while to.
    async fn is_present(&self, image: &ImageName) -> Result<bool> {
        // Only the first in a queue writes to the log, which a hundred images would flood.
        progress::note("waiting for the container runtime");
        let _place = self.queue.lock().await;
        let began = Instant::now();
        loop {
            let answer = self.runtime.find(image, STATUS_TIMEOUT).await;
            self.silence
                .replace(answer.as_ref().err().map(ToString::to_string));
            match answer {
                Ok(found) => return Ok(found.is_some()),
                Err(error @ grpc::Error::Status(grpc::UNIMPLEMENTED, _)) => {
                    let why = "the runtime does not serve the CRI; its plugin may be turned off";
                    return Err(Error::new(error).context(why));
                }
                Err(error) => progress::waiting(&format!("the container runtime: {error}")),
            }
            sleep((began.elapsed() / 20).clamp(RUNTIME_POLL, FIRST_PAUSE)).await;
        }
    }

    /// An image whose attempt fails leaves its turn to another.
    async fn in_turn(&self, image: &ImageName, last: &mut Option<Error>) -> Result<(), Failure> {
        let is_first = last.is_none();
        let mut stand_at = |words: &'static str| {
            if is_first {
                *last = Some(anyhow!(words));
            }
        };
        progress::note("waiting for its turn");
        stand_at("earlier images of its registry took all the time");
        let _turn =
            OptionFuture::from(self.turns.get(&image.registry()).map(Semaphore::acquire)).await;
        progress::note("");
        stand_at("the runtime was still fetching it");
        self.attempt(image).await
    }

    /// With each login in turn, as the kubelet does.
    async fn attempt(&self, image: &ImageName) -> Result<(), Failure> {
        let fetching = format!("the runtime to fetch {image}");
        let repository = image.repository();
        let (logins, doubts) = self.logins.of(&repository).await;
        let mut refusal = None;
        let anonymous = logins.is_empty().then_some(None);
        for login in logins.iter().map(Some).chain(anonymous) {
            let pulling = self.runtime.pull(image, login);
            match progress::waiting_for(&fetching, pulling).await {
                Ok(()) => {
                    self.note_size(image).await;
                    return Ok(());
                }
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        self.logins.forget(&repository).await;
        let is_final = match refusal {
            Some(grpc::Error::Status(grpc::INVALID_ARGUMENT | grpc::UNIMPLEMENTED, _)) => true,
            // A mirror may be yet to get an image that has only just been pushed.
            Some(grpc::Error::Status(grpc::NOT_FOUND, _)) => {
                !self.job.pull.is_required && doubts.is_empty()
            }
            _ => false,
        };
        let causes = (refusal.iter().map(ToString::to_string))
            .chain(doubts.iter().map(|it| format!("{it:#}")));
        let error = anyhow!(without_secrets(
            &Vec::from_iter(causes).join("; and "),
            &logins
        ));
        Err(if is_final {
            Failure::Permanent(error)
        } else {
            Failure::Transient(error)
        })
    }

    async fn note_size(&self, image: &ImageName) {
        progress::note(match self.runtime.find(image, STATUS_TIMEOUT).await {
            Ok(Some(Image { size: size @ 1.. })) => {
                format!("pulled {:.1} MiB", size as f64 / f64::from(1 << 20))
            }
            _ => "pulled".to_owned(),
        });
    }
}

/// A runtime passes on a registry's words, and the signed URL that a layer was redirected to.
fn without_secrets(message: &str, logins: &[Login]) -> String {
    let passwords = logins
        .iter()
        .map(|it| &it.password)
        .filter(|it| !it.is_empty());
    let message = passwords.fold(message.to_owned(), |text, it| text.replace(it, "…"));
    let words = message
        .split_whitespace()
        .map(|word| match word.split_once('?') {
            Some((address, _)) if address.contains("://") => format!("{address}?…"),
            _ => word.to_owned(),
        });
    Vec::from_iter(words).join(" ").chars().take(1000).collect()
}
