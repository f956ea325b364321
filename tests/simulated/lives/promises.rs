//! The promises, as statements about a history. Nothing here calls nodeboot's own code.

use std::ops::RangeInclusive;
use std::time::Duration;

use nodeboot::testing::faults::{BadReply, Fault, Service};
use tracing::Level;

use super::history::{Ending, Entry, Event, History};
use super::schedule::{CANARY, DRAIN_TIMEOUT, HOOK_TIMEOUT, Kind, Setup};

type Promise = fn(&Moment) -> Option<&'static str>;

const PROMISES: [Promise; 12] = [
    no_data_is_lost,
    no_half_made_node_joins,
    cces_kubelet_outlasts_a_failure,
    continue_means_ready,
    only_the_nodes_own_fault_abandons,
    a_late_ready_finishes_the_launch,
    a_repeat_changes_nothing,
    every_stage_ends_once_its_faults_do,
    heartbeats_cover_every_wait,
    a_joined_node_comes_back,
    no_fault_ends_a_drain,
    no_failure_is_recorded_as_done,
];

/// The first promise that was broken, and when.
pub fn check(setup: &Setup, history: &History) -> Result<(), String> {
    let text = history.to_string();
    if let Some(line) = text.lines().find(|line| line.contains(CANARY)) {
        return Err(format!("a secret was shown: {line}"));
    }
    for index in 0..history.entries.len() {
        let (past, now) = (&history.entries[..index], &history.entries[index]);
        let moment = Moment {
            setup,
            history,
            past,
            now,
        };
        if let Some(broken) = PROMISES.iter().find_map(|promise| promise(&moment)) {
            return Err(format!("{broken}, at {:?}", now.at));
        }
    }
    Ok(())
}

struct Moment<'a> {
    setup: &'a Setup,
    history: &'a History,
    past: &'a [Entry],
    now: &'a Entry,
}

impl Moment<'_> {
    fn last(&self, is_it: impl Fn(&Event) -> bool) -> Option<&Entry> {
        self.past.iter().rfind(|entry| is_it(&entry.event))
    }

    /// The present stage, and when it began.
    fn stage(&self) -> Option<(Kind, Duration)> {
        self.past.iter().rev().find_map(|entry| match entry.event {
            Event::StageBegins(kind) => Some((kind, entry.at)),
            _ => None,
        })
    }

    fn in_stage(&self) -> RangeInclusive<Duration> {
        self.stage().map_or(Duration::ZERO, |it| it.1)..=self.now.at
    }

    fn ever(&self) -> RangeInclusive<Duration> {
        Duration::ZERO..=self.now.at
    }

    fn lately(&self, seconds: u64) -> RangeInclusive<Duration> {
        self.now.at.saturating_sub(Duration::from_secs(seconds))..=self.now.at
    }

    /// Whether such a fault was in force at any time in `span`. A stage's end lifts its faults.
    fn had(&self, span: RangeInclusive<Duration>, is_it: impl Fn(Fault) -> bool) -> bool {
        let mut in_force = Vec::new();
        for Entry { at, event, .. } in self.past.iter().filter(|it| it.at <= *span.end()) {
            if at >= span.start() && !in_force.is_empty() {
                return true;
            }
            match *event {
                Event::FaultBegins(fault) if is_it(fault) => in_force.push(fault),
                Event::FaultEnds(fault) if is_it(fault) => drop(in_force.pop()),
                Event::StageEnds(_) => in_force.clear(),
                _ => {}
            }
        }
        !in_force.is_empty()
    }

    fn was_stopped(&self, span: RangeInclusive<Duration>) -> bool {
        let is_stop =
            |event: &Event| matches!(event, Event::Killed | Event::PowerOff | Event::PowerOn);
        (self.past.iter()).any(|entry| span.contains(&entry.at) && is_stop(&entry.event))
    }

    fn has_run(&self, script: &str) -> bool {
        let event = Event::ScriptSucceeds(script.to_owned());
        !self.setup.has_scripts
            || self.last(|it| *it == event).is_some()
            || self.had(self.ever(), |it| it == Fault::DamagedRecord("scripts"))
    }

    fn is_answer(&self, hook: &str, result: &str) -> bool {
        self.now.event == Event::Hook(hook.to_owned(), result.to_owned())
    }

    fn is_launch(&self) -> bool {
        matches!(self.stage(), Some((Kind::Launch { .. }, _)))
    }

    /// No boot can succeed after these, until someone mends the machine.
    fn is_beyond_repair(&self) -> bool {
        self.had(self.ever(), |it| {
            matches!(it, Fault::OccupiedDisk | Fault::DamagedRecord("volumes"))
        })
    }
}

fn is_to(fault: Fault, services: &[Service]) -> bool {
    matches!(fault, Fault::Replies(service, ..) if services.contains(&service))
}

fn is_of_cloud(fault: Fault) -> bool {
    is_to(fault, &[Service::Metadata, Service::CloudApi])
}

/// A reply that says no, as opposed to one that says "not now".
fn is_refusal(fault: Fault) -> bool {
    matches!(
        fault,
        Fault::Replies(_, BadReply::Denied | BadReply::Status(..429), _)
    )
}

/// Nothing tells this from a machine that really has no user data, or lacks a fact.
fn denies_items(fault: Fault) -> bool {
    matches!(
        fault,
        Fault::Replies(Service::Metadata, BadReply::Status(404), _)
    )
}

fn is_of_records(fault: Fault) -> bool {
    matches!(
        fault,
        Fault::DamagedRecord(_) | Fault::FullDisk | Fault::StalledDisk
    )
}

fn is_of_node(fault: Fault) -> bool {
    use Fault::*;
    matches!(
        fault,
        AbsentDisks
            | OccupiedDisk
            | Scripts(_)
            | Tool(..)
            | FullDisk
            | StalledDisk
            | DamagedRecord("volumes")
    )
}

fn broken(is_broken: bool, words: &'static str) -> Option<&'static str> {
    is_broken.then_some(words)
}

fn no_data_is_lost(it: &Moment) -> Option<&'static str> {
    let is_given_data = |event: &Event| match event {
        Event::Program(line) => line.starts_with("mount "),
        other => *other == Event::FaultEnds(Fault::OccupiedDisk),
    };
    let erases = matches!(&it.now.event, Event::Program(line) if line.starts_with("mkfs") || line.contains("--all"));
    let has_data =
        || it.last(is_given_data).is_some() || it.had(it.ever(), |it| it == Fault::OccupiedDisk);
    let is_zeroed = !it.now.sight.is_disk_in_use && it.past.last()?.sight.is_disk_in_use;
    broken(
        (erases || is_zeroed) && has_data(),
        "a disk with data was erased",
    )
}

fn no_half_made_node_joins(it: &Moment) -> Option<&'static str> {
    let sight = &it.now.sight;
    if !sight.is_gate_open || it.past.last()?.sight.is_gate_open {
        return None;
    }
    if it.setup.is_cces && sight.boot == "failed" {
        return None;
    }
    let is_made = sight.is_mounted == it.setup.has_volume
        && sight.has_declared_file == it.setup.declares
        && it.has_run("pre-bootstrap")
        && it.has_run("pre-kubelet");
    broken(!is_made, "the gate opened on a half-made node").or(broken(
        it.stage()?.0 == Kind::Warm,
        "the gate opened in a warm pool",
    ))
}

fn cces_kubelet_outlasts_a_failure(it: &Moment) -> Option<&'static str> {
    let (event, sight) = (&it.now.event, &it.now.sight);
    if !it.setup.is_cces {
        return None;
    }
    let was_open = it.past.last()?.sight.is_gate_open;
    let is_shut = was_open && !sight.is_gate_open && *event != Event::PowerOff;
    let is_stopped =
        matches!(event, Event::Program(line) if line.ends_with("stop kubelet.service"));
    let is_left_gated = matches!(event, Event::RunEnds(Err(_))) && !sight.is_gate_open;
    // A volume's users are stopped while it is mounted, and that is no failure's doing.
    broken(
        is_shut || (is_stopped && sight.boot == "failed" && !it.setup.has_volume),
        "CCE's kubelet was stopped",
    )
    .or(broken(is_left_gated, "a failure left CCE's kubelet gated"))
}

fn continue_means_ready(it: &Moment) -> Option<&'static str> {
    let sight = &it.now.sight;
    let is_ready = || sight.is_ready && sight.is_gate_open && it.has_run("post-ready");
    broken(
        it.is_answer("ready", "CONTINUE") && it.is_launch() && !is_ready(),
        "CONTINUE was sent for a node that is not Ready",
    )
}

fn only_the_nodes_own_fault_abandons(it: &Moment) -> Option<&'static str> {
    if !it.is_answer("ready", "ABANDON") {
        return None;
    }
    let has_cause = it.had(it.ever(), |fault| {
        is_of_node(fault) || (is_refusal(fault) && is_of_cloud(fault))
    });
    let powered_on = it.last(|event| *event == Event::PowerOn)?.at;
    let mut log = it.history.log.iter();
    let has_said_why =
        log.any(|line| line.level == Level::ERROR && (powered_on..=it.now.at).contains(&line.at));
    let could_drain = !it.had(it.in_stage(), |fault| {
        is_to(fault, &[Service::ApiServer]) || is_of_records(fault)
    });
    // CCE's kubelet starts after a failure too, and may then register too late to be cordoned.
    let mut before_failure = it.past.iter().take_while(|it| it.sight.boot != "failed");
    let could_drain =
        could_drain && (!it.setup.is_cces || before_failure.any(|it| it.sight.is_ready));
    broken(it.setup.holds, "a held instance was abandoned")
        .or(broken(
            !has_cause,
            "ABANDON was sent with no fault on the node",
        ))
        .or(broken(
            !has_said_why,
            "ABANDON was sent before its cause was logged",
        ))
        .or(broken(
            it.now.sight.pods > 0 && !it.now.sight.is_cordoned && could_drain,
            "ABANDON was sent with no drain",
        ))
}

fn a_late_ready_finishes_the_launch(it: &Moment) -> Option<&'static str> {
    if it.now.event != Event::OperatorSteps || !it.is_launch() {
        return None;
    }
    let Event::RunEnds(Err(error)) = &it.last(|event| matches!(event, Event::RunEnds(_)))?.event
    else {
        return None;
    };
    let is_excused = it.had(it.in_stage(), |fault| {
        is_of_node(fault) || is_of_records(fault) || is_refusal(fault)
    });
    broken(
        error.contains("was not Ready within") && !is_excused,
        "a late Ready went unnoticed",
    )
}

fn a_repeat_changes_nothing(it: &Moment) -> Option<&'static str> {
    let is_repeat = it.stage()?.0 == Kind::Repeat
        && !it.had(it.ever(), |it| is_of_records(it) || denies_items(it));
    match &it.now.event {
        Event::FileRewritten => broken(!it.had(it.ever(), denies_items), "a repeat rewrote a file"),
        Event::Program(line) => {
            let acts = ["restart", "stop", "mkfs", "mount "]
                .iter()
                .any(|word| line.contains(word));
            broken(is_repeat && acts, "a repeat restarted or remade something")
        }
        Event::ScriptSucceeds(name) if name != "failed" && name != "pre-terminate" => {
            let earlier = it.last(|event| *event == it.now.event)?.at;
            let is_unrecorded = it.was_stopped(earlier..=earlier + Duration::from_millis(20))
                || it.had(it.ever(), is_of_records);
            broken(!is_unrecorded, "a `once` script ran twice")
        }
        _ => None,
    }
}

fn every_stage_ends_once_its_faults_do(it: &Moment) -> Option<&'static str> {
    broken(
        it.now.event == Event::StageEnds(Ending::Stuck) && !it.is_beyond_repair(),
        "the stage never got there",
    )
}

fn heartbeats_cover_every_wait(it: &Moment) -> Option<&'static str> {
    if it.now.event != Event::HookExpires {
        return None;
    }
    let was_calm =
        |seconds| !it.had(it.lately(seconds), is_of_cloud) && !it.was_stopped(it.lately(seconds));
    if matches!(it.stage()?.0, Kind::ScaleIn | Kind::ReturnToPool) {
        let has_booted = it.last(|event| *event == Event::RunEnds(Ok(()))).is_some();
        return broken(
            was_calm(30) && (has_booted || !it.had(it.ever(), denies_items)),
            "the termination hook timed out, though the cloud could be told",
        );
    }
    let timeout = HOOK_TIMEOUT.as_secs();
    let mut recent = it
        .past
        .iter()
        .rev()
        .take_while(|entry| it.lately(timeout).contains(&entry.at));
    let is_under_way =
        it.now.sight.boot == "running" && recent.all(|entry| entry.sight.boot != "failed");
    broken(
        is_under_way && was_calm(timeout / 2 + 15),
        "the launch hook timed out during a boot",
    )
}

fn a_joined_node_comes_back(it: &Moment) -> Option<&'static str> {
    if !matches!(it.now.event, Event::RunEnds(Err(_))) || it.stage()?.0 != Kind::Reboot {
        return None;
    }
    let is_survivable = |fault| match fault {
        Fault::DamagedRecord(name) => name != "volumes" && name != "last-good",
        other => is_of_cloud(other) || matches!(other, Fault::ClockStep(_)),
    };
    // Every stage has a spell of NotReady, and only a long one fails a boot.
    let is_late = it.had(it.lately(1), |fault| fault == Fault::NotReady);
    let is_excused = it.had(it.in_stage(), |fault| {
        fault != Fault::NotReady && !is_survivable(fault)
    });
    broken(
        it.now.sight.has_last_good
            && !it.now.sight.is_ready
            && !is_late
            && !is_excused
            && !it.is_beyond_repair(),
        "a joined node did not come back",
    )
}

fn no_fault_ends_a_drain(it: &Moment) -> Option<&'static str> {
    let (kind, began) = it.stage()?;
    let has_pods = it.now.sight.pods > 0;
    if it.now.event == Event::StageEnds(Ending::Lost) && matches!(kind, Kind::Spot | Kind::ScaleIn)
    {
        let hinders = |fault| matches!(fault, Fault::Replies(..) | Fault::DisruptionBudget);
        let was_calm = !it.had(it.lately(30), hinders) && !it.was_stopped(it.lately(30));
        return broken(
            has_pods && was_calm,
            "the machine went with its pods, though there was time",
        );
    }
    if it.now.event == Event::NoticeGoes {
        let is_late = it.now.at > began + Duration::from_secs(300);
        return broken(
            has_pods && is_late,
            "a notice stood, and the node was not drained",
        );
    }
    if !it.is_answer("drain", "CONTINUE") && it.now.event != Event::Acknowledged {
        return None;
    }
    // A node that nodeboot never saw Ready is not waited for, and a reboot goes by the time of day.
    let has_served = it.past.iter().any(|entry| entry.sight.boot == "in-service");
    let has_lost_time = it.had(it.in_stage(), |fault| matches!(fault, Fault::ClockStep(_)))
        && (it.was_stopped(it.in_stage()) || !it.setup.has_hooks());
    // The machine's uptime moves in whole seconds.
    let is_early = it.now.at + Duration::from_secs(1) < began + DRAIN_TIMEOUT && kind != Kind::Spot;
    broken(
        has_pods && is_early && has_served && !has_lost_time,
        "the drain ended early, with pods left",
    )
}

fn no_failure_is_recorded_as_done(it: &Moment) -> Option<&'static str> {
    let sight = &it.now.sight;
    let is_news = sight.notice != it.past.last()?.sight.notice;
    let is_gone = sight.notice == "terminated" || sight.is_recorded_as_gone;
    broken(
        is_gone && sight.is_hook_open,
        "an open hook was recorded as answered",
    )
    .or(broken(
        is_news && sight.notice == "drained" && sight.pods > 0,
        "a node with pods was recorded as drained",
    ))
}
