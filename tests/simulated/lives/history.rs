//! What an outsider saw of a life. The promises are checked against this alone.

use std::cell::RefCell;
use std::fmt;
use std::sync::Once;
use std::time::Duration;

use nodeboot::testing::faults::Fault;
use tokio::time::Instant;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::schedule::Kind;

pub struct Entry {
    pub at: Duration,
    pub event: Event,
    pub sight: Sight,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    StageBegins(Kind),
    StageEnds(Ending),
    FaultBegins(Fault),
    FaultEnds(Fault),
    PowerOff,
    PowerOn,
    Killed,
    RunBegins,
    RunEnds(Result<(), String>),
    /// All faults are over and nothing more is happening, so someone runs `nodeboot run`.
    OperatorSteps,
    Program(String),
    ScriptSucceeds(String),
    Hook(String, String),
    HookExpires,
    /// On Azure.
    Acknowledged,
    NoticeGoes,
    FileRewritten,
    /// Only the sight has changed.
    Seen,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Reached,
    /// The launch was abandoned, or the machine's time was up.
    Lost,
    /// Long after the last fault, it had still not got there.
    Stuck,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sight {
    /// By a report from this boot.
    pub is_ready: bool,
    pub is_cordoned: bool,
    pub pods: usize,
    pub is_gate_open: bool,
    pub is_mounted: bool,
    /// With the content that its reference has.
    pub has_declared_file: bool,
    /// A filesystem's superblock, or someone's data.
    pub is_disk_in_use: bool,
    pub is_hook_open: bool,
    pub has_last_good: bool,
    pub is_recorded_as_gone: bool,
    /// The results in the two reports.
    pub boot: String,
    pub notice: String,
}

pub struct Line {
    pub at: Duration,
    pub level: Level,
    pub text: String,
}

#[derive(Default)]
pub struct History {
    pub entries: Vec<Entry>,
    pub log: Vec<Line>,
}

thread_local! {
    static LOG: RefCell<Option<(Instant, Vec<Line>)>> = const { RefCell::new(None) };
}

struct Listener;

impl<S: tracing::Subscriber> Layer<S> for Listener {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        LOG.with_borrow_mut(|log| {
            if let Some((began, lines)) = log {
                let mut text = String::new();
                event.record(&mut |_: &tracing::field::Field, value: &dyn fmt::Debug| {
                    text += &format!("{value:?} ");
                });
                let (at, level) = (began.elapsed(), *event.metadata().level());
                lines.push(Line { at, level, text });
            }
        });
    }
}

/// Keeps what is logged on this thread, until [`take_log`].
pub fn keep_log() {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| {
        let ours = Targets::new().with_target("nodeboot", Level::INFO);
        let subscriber = tracing_subscriber::registry().with(ours).with(Listener);
        tracing::subscriber::set_global_default(subscriber).unwrap();
    });
    LOG.set(Some((Instant::now(), Vec::new())));
}

pub fn take_log() -> Vec<Line> {
    LOG.take().unwrap().1
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self
            .log
            .iter()
            .map(|it| (it.at, format!("    {} {}", it.level, it.text)));
        let mut all = Vec::from_iter(lines);
        let mut last = &Sight::default();
        for Entry { at, event, sight } in &self.entries {
            all.extend((*event != Event::Seen).then(|| (*at, format!("{event:?}"))));
            all.extend((sight != last).then(|| (*at, format!("  {sight:?}"))));
            last = sight;
        }
        all.sort_by_key(|(at, _)| *at);
        (all.iter()).try_for_each(|(at, text)| writeln!(f, "{:8.3} {text}", at.as_secs_f64()))
    }
}
