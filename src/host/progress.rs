//! Steps, and what they say about themselves.
//!
//! The current step travels with the future, so code at any depth can say what it waits for
//! without being handed a reporter. Outside a [`Timeline`] these functions only log.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

/// A wait is logged at most this often, which bounds the log of a node that is stuck.
const REMINDER: Duration = Duration::from_secs(10);
/// A wait this long reaches the console, since the machine may be ended before the wait is.
const LONG_WAIT: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Running,
    Done,
    Skipped,
    Failed,
    /// Stopped because something else failed, or because nodeboot was killed.
    Interrupted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub start_ms: f64,
    pub duration_ms: f64,
    pub outcome: Outcome,
    /// What it did, why it was skipped or failed, or what it is waiting for.
    pub detail: String,
    pub simulated: bool,
}

#[derive(Clone)]
pub struct Timeline(Rc<Shared>);

struct Shared {
    origin: Instant,
    steps: RefCell<Vec<Step>>,
    warnings: RefCell<Vec<String>>,
}

struct Current {
    timeline: Timeline,
    index: Option<usize>,
    reminded: Cell<Option<Instant>>,
    /// Apart from `reminded`, or the wait for a slow attempt would keep its failure from the log.
    retried: Cell<Option<Instant>>,
    waiting: RefCell<Option<String>>,
    began: Instant,
    /// The wait that the console was last told of.
    announced: RefCell<String>,
}

tokio::task_local! {
    static CURRENT: Rc<Current>;
}

impl Default for Timeline {
    fn default() -> Self {
        Self(Rc::new(Shared {
            origin: Instant::now(),
            steps: RefCell::default(),
            warnings: RefCell::default(),
        }))
    }
}

impl Timeline {
    /// Runs `work`, keeping every step and warning in it.
    pub async fn record<T>(&self, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self.at(None), work).await
    }

    pub fn elapsed_ms(&self) -> f64 {
        self.0.origin.elapsed().as_micros() as f64 / 1000.0
    }

    pub fn steps(&self) -> Vec<Step> {
        let mut steps = self.0.steps.borrow().clone();
        for step in &mut steps {
            if step.outcome == Outcome::Running {
                step.duration_ms = self.elapsed_ms() - step.start_ms;
            }
        }
        steps
    }

    pub fn warnings(&self) -> Vec<String> {
        self.0.warnings.borrow().clone()
    }

    /// Whether nothing but durations has changed since these were taken from it.
    pub fn is_told_by(&self, steps: &[Step], warnings: &[String]) -> bool {
        fn gist(step: &Step) -> (Outcome, &str) {
            (step.outcome, &step.detail)
        }
        let own = self.0.steps.borrow();
        let is_same = own.iter().map(gist).eq(steps.iter().map(gist));
        is_same && self.0.warnings.borrow().len() == warnings.len()
    }

    fn at(&self, index: Option<usize>) -> Rc<Current> {
        Rc::new(Current {
            timeline: self.clone(),
            index,
            reminded: Cell::new(None),
            retried: Cell::new(None),
            waiting: RefCell::default(),
            began: Instant::now(),
            announced: RefCell::default(),
        })
    }

    fn begin(&self, name: &str) -> Rc<Current> {
        let mut steps = self.0.steps.borrow_mut();
        steps.push(Step {
            name: name.to_owned(),
            start_ms: self.elapsed_ms(),
            duration_ms: 0.0,
            outcome: Outcome::Running,
            detail: String::new(),
            simulated: false,
        });
        self.at(Some(steps.len() - 1))
    }
}

impl Current {
    fn edit(&self, change: impl FnOnce(&mut Step)) {
        let mut steps = self.timeline.0.steps.borrow_mut();
        if let Some(step) = self.index.and_then(|index| steps.get_mut(index)) {
            change(step);
        }
    }

    /// Takes back the words of a wait that is over, unless something has replaced them.
    fn stop_waiting(&self) {
        if let Some(words) = self.waiting.take() {
            self.edit(|step| {
                if step.detail == words {
                    step.detail.clear();
                }
            });
        }
    }
}

/// Closes a step however its future ends, cancellation included.
struct Open(Rc<Current>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.edit(|step| {
            step.duration_ms = self.0.timeline.elapsed_ms() - step.start_ms;
            if step.outcome == Outcome::Running {
                step.outcome = Outcome::Interrupted;
            }
        });
    }
}

/// Runs `work` as one row of the waterfall. Its error is prefixed with the step's name.
pub async fn step<T>(name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let timeline = CURRENT.try_with(|current| current.timeline.clone());
    let open = Open(timeline.unwrap_or_default().begin(name));
    let result = CURRENT.scope(open.0.clone(), Box::pin(work)).await;
    open.0.stop_waiting();
    open.0.edit(|step| match &result {
        Err(error) => (step.outcome, step.detail) = (Outcome::Failed, format!("{error:#}")),
        Ok(_) => {
            if step.outcome == Outcome::Running {
                step.outcome = Outcome::Done;
            }
            let ms = (open.0.timeline.elapsed_ms() - step.start_ms) as u64;
            let detail = if step.detail.is_empty() {
                "done"
            } else {
                &step.detail
            };
            tracing::info!(step = name, duration_ms = ms, "{name}: {detail}");
        }
    });
    result.map_err(|error| error.context(name.to_owned()))
}

fn edit(change: impl FnOnce(&mut Step)) {
    let _ = CURRENT.try_with(|current| current.edit(change));
}

/// Says what the current step did.
pub fn note(detail: impl Into<String>) {
    edit(|step| step.detail = detail.into());
}

/// Adds to what the current step did.
pub fn add_note(detail: &str) {
    let _ = CURRENT.try_with(|current| current.stop_waiting());
    edit(|step| {
        let separator = if step.detail.is_empty() { "" } else { ", " };
        step.detail += &format!("{separator}{detail}");
    });
}

/// Says that the current step had nothing to do, and why.
pub fn skipped(why: impl Into<String>) {
    edit(|step| (step.outcome, step.detail) = (Outcome::Skipped, why.into()));
}

/// Says that the current step failed, where its caller goes on to say why.
pub fn failed(detail: impl Into<String>) {
    edit(|step| (step.outcome, step.detail) = (Outcome::Failed, detail.into()));
}

/// Says that the step which was just dropped had no need to go on.
pub fn cut_short(detail: &str) {
    let _ = CURRENT.try_with(|current| {
        let mut steps = current.timeline.0.steps.borrow_mut();
        if let Some(step) = (steps.last_mut()).filter(|it| it.outcome == Outcome::Interrupted) {
            (step.outcome, step.detail) = (Outcome::Done, detail.to_owned());
        }
    });
}

/// Says that the current step met a stand-in instead of the real thing.
pub fn simulated() {
    edit(|step| step.simulated = true);
}

/// Logs a warning and keeps it for `status`, once.
pub fn warn(message: impl Into<String>) {
    let message = message.into();
    let new = CURRENT.try_with(|current| {
        let mut warnings = current.timeline.0.warnings.borrow_mut();
        let new = !warnings.contains(&message);
        warnings.extend(new.then(|| message.clone()));
        new
    });
    if new.unwrap_or(true) {
        tracing::warn!("{message}");
    }
}

/// Turns an error into a warning, on a path that must go on regardless.
pub fn tolerate<T>(result: Result<T>) -> Option<T> {
    result.map_err(|error| warn(format!("{error:#}"))).ok()
}

/// Says what the current step is waiting for. Call it as often as you like.
pub fn waiting(what: &str) {
    if !show_wait(format!("waiting for {what}"), |it| &it.reminded) {
        return;
    }
    let is_news = CURRENT.try_with(|current| {
        let is_long = current.index.is_some() && current.began.elapsed() >= LONG_WAIT;
        is_long && current.announced.replace(what.to_owned()) != what
    });
    if is_news == Ok(true) {
        tracing::warn!("still waiting for {what}");
    } else {
        tracing::info!("waiting for {what}");
    }
}

/// Says that an attempt failed and will be repeated. This reaches the console.
pub fn retrying(what: &str, attempt: u32, cause: &anyhow::Error) {
    let words = format!("waiting for {what} (attempt {attempt}): {cause:#}");
    if show_wait(words.clone(), |it| &it.retried) {
        tracing::warn!(attempt, "{words}");
    }
}

/// Awaits `work`, saying what it is if it turns out to be slow.
pub async fn waiting_for<T>(what: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            biased;
            value = &mut work => return value,
            () = sleep(Duration::from_secs(1)) => waiting(what),
        }
    }
}

/// Shows a wait on the current step, and says whether it is time to log it.
fn show_wait(words: String, logged: fn(&Current) -> &Cell<Option<Instant>>) -> bool {
    let due = CURRENT.try_with(|current| {
        current.edit(|step| step.detail.clone_from(&words));
        current.waiting.replace(Some(words));
        let due = (logged(current).get()).is_none_or(|last| last.elapsed() >= REMINDER);
        if due {
            logged(current).set(Some(Instant::now()));
            current.reminded.set(Some(Instant::now()));
        }
        due
    });
    due.unwrap_or(true)
}
