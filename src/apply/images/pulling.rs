//! Having the runtime fetch images, a few at a time, each as a row of a report.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, sleep_until};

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

const SILENT: &str = "the container runtime does not answer";

/// Each has queues of its own, so that one which hangs, or whose provider does, holds up no other.
struct Registry {
    turns: Semaphore,
    /// Held while providers run, so that its images cost their API one call.
    asking: Mutex<()>,
}

struct Puller<'a> {
    job: &'a Job,
    runtime: ImageService<'a>,
    logins: Logins<'a>,
    /// The runtime is asked about one image at a time, so that they take their turns in order.
    queue: Mutex<()>,
    /// Why the runtime gave no answer when it was last asked, if it gave none.
    silence: RefCell<Option<String>>,
}

/// Gives the cause for each image that the runtime still lacks.
pub async fn pull_all(host: &Host, job: &Job) -> Vec<Error> {
    let sources = &job.pull.logins;
    let puller = Puller {
        job,
        runtime: ImageService::at(host, &job.pull.socket),
        logins: Logins::new(host, sources, variables_of(host, &sources.unit)),
        queue: Mutex::default(),
        silence: RefCell::default(),
    };
    let mut registries = BTreeMap::<String, Rc<Registry>>::new();
    let rows = job.pull.images.iter().map(|image| {
        let registry = registries.entry(image.registry()).or_insert_with(|| {
            let (turns, asking) = (Semaphore::new(job.pull.parallel), Mutex::default());
            Rc::new(Registry { turns, asking })
        });
        progress::step(image.as_str(), puller.in_time(image, registry.clone()))
    });
    let outcomes = join_all(rows).await;
    outcomes.into_iter().filter_map(Result::err).collect()
}

fn variables_of(host: &Host, unit: &str) -> Vec<(String, String)> {
    let (files, none) = (Inventory::as_it_is(host), Default::default);
    let service = Service::read(&files, unit, none(), none());
    service.variables.into_iter().collect()
}

impl Puller<'_> {
    async fn in_time(&self, image: &ImageName, registry: Rc<Registry>) -> Result<()> {
        let mut last = None;
        tokio::select! {
            // First, or an image would take the turn that another gave up for lack of time.
            biased;
            () = sleep_until(self.job.deadline) => {}
            outcome = self.repeatedly(image, &registry, &mut last) => return outcome,
        }
        let silence = (self.silence.borrow().as_ref()).map(|it| anyhow!("{SILENT}: {it}"));
        let cause = silence.or(last).unwrap_or_else(|| anyhow!(SILENT));
        Err(cause.context(format!("not pulled within {}", self.job.pull.timeout)))
    }

    /// `last` keeps the latest cause, for when the time is up.
    async fn repeatedly(
        &self,
        image: &ImageName,
        registry: &Registry,
        last: &mut Option<Error>,
    ) -> Result<()> {
        let (mut backoff, mut attempts) = (Backoff::new(FIRST_PAUSE, LONGEST_PAUSE), 0);
        loop {
            if self.is_present(image).await? {
                progress::skipped("the runtime has it");
                return Ok(());
            }
            attempts += 1;
            let error = match self.in_turn(image, registry, last).await {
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
    async fn in_turn(
        &self,
        image: &ImageName,
        registry: &Registry,
        last: &mut Option<Error>,
    ) -> Result<(), Failure> {
        let (is_first, queued) = (last.is_none(), Instant::now());
        let mut stand_at = |words: &'static str| {
            if is_first {
                *last = Some(anyhow!(words));
            }
        };
        progress::note("waiting for its turn");
        stand_at("earlier images of its registry took all the time");
        let _turn = registry.turns.acquire().await;
        progress::note("waiting for its logins");
        stand_at("a credential provider was still running");
        let asking = registry.asking.lock().await;
        let (logins, doubts) = self.logins.of(&image.repository(), queued).await;
        drop(asking);
        progress::note("");
        stand_at("the runtime was still fetching it");
        self.attempt(image, &logins, &doubts).await
    }

    /// With each login in turn, as the kubelet does.
    async fn attempt(
        &self,
        image: &ImageName,
        logins: &[Login],
        doubts: &[Error],
    ) -> Result<(), Failure> {
        let fetching = format!("the runtime to fetch {image}");
        let mut refusal = None;
        let anonymous = logins.is_empty().then_some(None);
        for login in logins.iter().map(Some).chain(anonymous) {
            let pulling = self.runtime.pull(image, login);
            match progress::waiting_for(&fetching, pulling).await {
                Ok(()) => {
                    self.note_size(image).await;
                    return Ok(());
                }
                // This login got further than one that was refused.
                Err(error @ grpc::Error::Status(grpc::NOT_FOUND, _)) => refusal = Some(error),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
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
            logins
        ));
        if is_final {
            return Err(Failure::Permanent(error));
        }
        self.logins.forget(&image.repository());
        Err(Failure::Transient(error))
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

/// A runtime passes on a registry's words, which may quote the request's `Authorization`, and the
/// signed URL that a layer was redirected to.
fn without_secrets(message: &str, logins: &[Login]) -> String {
    let mut message = message.to_owned();
    for Login { username, password } in logins.iter().filter(|it| !it.password.is_empty()) {
        let encoded = STANDARD.encode(format!("{username}:{password}"));
        message = message.replace(&encoded, "…").replace(password, "…");
    }
    let mut previous = "";
    let words = message.split_whitespace().map(|word| {
        let is_token = std::mem::replace(&mut previous, word).ends_with("Bearer");
        match word.split_once('?') {
            _ if is_token => "…".to_owned(),
            Some((address, _)) if address.contains("://") => format!("{address}?…"),
            _ => word.to_owned(),
        }
    });
    Vec::from_iter(words).join(" ").chars().take(1000).collect()
}
