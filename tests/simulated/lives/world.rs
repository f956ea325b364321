//! The world's side of a life: the group, the scheduler, an operator, and the mishaps.

use std::future::pending;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use nodeboot::testing::clouds::{CloudEvent, SimulatedCloud};
use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::Request;
use nodeboot::testing::spec::Cloud;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::history::{self, Ending, Event, History, Sight};
use super::machine::Machine;
use super::schedule::{Kind, Mishap, Schedule, Setup, Stage};
use super::witness::Witness;

const TICK: Duration = Duration::from_secs(1);
/// How long after its last fault a stage may take. A hung mkfs is given an hour.
const SETTLING: Duration = Duration::from_secs(4000);
/// How long an operator leaves a failed node alone, which is more than `watch` ever pauses.
const OPERATORS_PATIENCE: Duration = Duration::from_secs(80);
/// The least that a group leaves between one transition and the next.
const GROUPS_PAUSE: Duration = Duration::from_secs(5);

struct World<'a> {
    setup: &'a Setup,
    machine: &'a Machine,
    witness: &'a Witness,
}

/// Lives one life with `root`, an empty folder, as the machine.
pub async fn live(schedule: &Schedule, root: &Path) -> History {
    history::keep_log();
    let machine = Machine::new(&schedule.setup, root);
    let world = World {
        setup: &schedule.setup,
        machine: &machine,
        witness: &machine.witness,
    };
    tokio::select! {
        biased;
        () = world.follow_cloud() => {}
        () = Box::pin(world.play(&schedule.stages)) => {}
        () = Box::pin(machine.live()) => {}
    }
    History {
        entries: machine.witness.entries.take(),
        log: history::take_log(),
    }
}

impl World<'_> {
    fn cloud(&self) -> &SimulatedCloud {
        &self.witness.simulation.cloud
    }

    /// Looks as soon as the cloud has had anything but a question.
    async fn follow_cloud(&self) {
        let called = Arc::new(Notify::new());
        let notifier = called.clone();
        let notify = move |request: &Request| {
            if request.method != "GET" {
                notifier.notify_one();
            }
            None
        };
        match self.cloud() {
            SimulatedCloud::Ec2(server) => server.intercept(notify),
            SimulatedCloud::Azure(server) => server.intercept(notify),
            SimulatedCloud::Cce(server) => server.intercept(notify),
        }
        loop {
            called.notified().await;
            self.witness.ask_cloud();
        }
    }

    async fn play(&self, stages: &[Stage]) {
        for (index, stage) in stages.iter().enumerate() {
            if self.play_stage(stage).await == Ending::Reached {
                continue;
            }
            // A group ends an instance that it has given up, and the termination hook opens.
            if let Some(last) = stages.last().filter(|it| it.kind == Kind::ScaleIn)
                && index + 1 < stages.len()
            {
                self.play_stage(last).await;
            }
            return;
        }
    }

    async fn play_stage(&self, stage: &Stage) -> Ending {
        if matches!(stage.kind, Kind::Launch { was_stopped: true }) && self.machine.is_on() {
            self.machine.switch(false);
        }
        sleep(GROUPS_PAUSE).await;
        self.witness.record(Event::StageBegins(stage.kind));
        let mishaps = async {
            join_all(stage.mishaps.iter().map(|(at, it)| self.befall(*at, *it))).await;
            pending().await
        };
        let calm = Instant::now() + stage.calm_after();
        let ending = tokio::select! {
            biased;
            ending = mishaps => ending,
            ending = self.take_course(stage.kind, calm) => ending,
            () = tokio::time::sleep_until(calm + SETTLING) => Ending::Stuck,
        };
        self.witness.record(Event::StageEnds(ending));
        ending
    }

    async fn befall(&self, after: Duration, mishap: Mishap) {
        if !after.is_zero() {
            sleep(after).await;
        }
        match mishap {
            Mishap::Fault(fault, lasts) => {
                self.witness.record(Event::FaultBegins(fault));
                self.witness.simulation.suffer(fault, lasts).await.unwrap();
                self.witness.record(Event::FaultEnds(fault));
            }
            Mishap::Kill => self.machine.kill(),
            Mishap::Reboot => self.machine.switch(true),
            Mishap::NoticeMoves => self.move_notice(),
        }
    }

    async fn take_course(&self, kind: Kind, calm: Instant) -> Ending {
        let (began, first) = (Instant::now(), self.witness.entries.borrow().len());
        match kind {
            Kind::Warm => self.boot(CloudEvent::Warm, "parked", calm).await,
            Kind::Launch { .. } => self.boot(CloudEvent::Launch, "in-service", calm).await,
            Kind::Repeat => self.repeat().await,
            Kind::Reboot => {
                self.machine.switch(true);
                self.await_boot("in-service", calm).await
            }
            Kind::Maintenance { stands } => {
                self.trigger(CloudEvent::Maintenance);
                self.until(|it| (it.pods == 0 && it.is_cordoned) || began.elapsed() >= stands)
                    .await;
                self.withdraw_notice();
                // A reboot among its mishaps may have failed.
                let ending = self.await_boot("in-service", calm).await;
                if ending == Ending::Reached {
                    self.until(|it| !it.is_cordoned && it.notice != "running")
                        .await;
                }
                ending
            }
            Kind::ScaleIn if self.setup.cloud == Cloud::Azure => {
                self.trigger(CloudEvent::ScaleIn);
                let is_acknowledged = || self.has_happened(first, &Event::Acknowledged);
                self.until(|_| is_acknowledged() || began.elapsed().as_secs() >= 300)
                    .await;
                if is_acknowledged() {
                    Ending::Reached
                } else {
                    Ending::Lost
                }
            }
            Kind::ReturnToPool | Kind::ScaleIn => {
                let is_final = kind == Kind::ScaleIn;
                self.trigger(if is_final {
                    CloudEvent::ScaleIn
                } else {
                    CloudEvent::Warm
                });
                self.until(|it| !it.is_hook_open).await;
                if self.has_happened(first, &Event::HookExpires) {
                    Ending::Lost
                } else {
                    Ending::Reached
                }
            }
            Kind::Spot => {
                self.trigger(CloudEvent::Spot);
                let notice = match self.setup.cloud {
                    Cloud::Aws => 120,
                    Cloud::Azure => 30,
                    Cloud::Cce => 300,
                };
                let sight = self
                    .until(|it| it.pods == 0 || began.elapsed().as_secs() >= notice)
                    .await;
                if sight.pods == 0 {
                    Ending::Reached
                } else {
                    Ending::Lost
                }
            }
        }
    }

    fn trigger(&self, event: CloudEvent) {
        self.cloud().trigger(event).unwrap();
        self.witness.ask_cloud();
    }

    async fn boot(&self, event: CloudEvent, result: &str, calm: Instant) -> Ending {
        self.trigger(event);
        if !self.machine.is_on() {
            self.machine.switch(true);
        }
        self.await_boot(result, calm).await
    }

    /// An operator steps in once, if a boot has failed and nothing more comes of it.
    async fn await_boot(&self, result: &str, calm: Instant) -> Ending {
        let first = self.witness.entries.borrow().len();
        let abandon = Event::Hook("ready".to_owned(), "ABANDON".to_owned());
        let (mut idle_since, mut has_stepped_in) = (calm, false);
        loop {
            let sight = self.until(|_| true).await;
            let is_expired = self.has_happened(first, &Event::HookExpires);
            if self.has_happened(first, &abandon)
                || (is_expired && self.setup.default_result == "ABANDON")
            {
                return Ending::Lost;
            }
            let is_busy = self.machine.is_running.get() || sight.boot == "running";
            let is_there = sight.boot == result && sight.is_gate_open == (result == "in-service");
            // A group does not wait for a machine whose hook has timed out on its way to the pool.
            if (is_there && !is_busy && !sight.is_hook_open) || (is_expired && result == "parked") {
                return Ending::Reached;
            }
            if is_busy {
                idle_since = idle_since.max(Instant::now());
            } else if has_stepped_in {
                return Ending::Stuck;
            } else if Instant::now() >= idle_since + OPERATORS_PATIENCE {
                self.witness.record(Event::OperatorSteps);
                self.machine.run_by_hand();
                has_stepped_in = true;
            }
        }
    }

    async fn repeat(&self) -> Ending {
        let before = inodes(&self.witness.root.join("etc"));
        self.machine.run_by_hand();
        let sight = self.until(|_| !self.machine.is_running.get()).await;
        if inodes(&self.witness.root.join("etc")) != before {
            self.witness.record(Event::FileRewritten);
        }
        if sight.boot == "in-service" {
            Ending::Reached
        } else {
            Ending::Stuck
        }
    }

    /// Lets time pass, a tick at least, with the scheduler at work.
    async fn until(&self, is_met: impl Fn(&Sight) -> bool) -> Sight {
        loop {
            sleep(TICK).await;
            self.witness.ask_cloud();
            self.witness.record(Event::Seen);
            let sight = self.witness.entries.borrow().last().unwrap().sight.clone();
            if sight.is_ready
                && sight.is_gate_open
                && !sight.is_cordoned
                && sight.pods == 0
                && sight.notice != "running"
            {
                let pods = ["web", "db"]
                    .map(|it| Pod::named(&format!("{it}-{:?}", self.witness.began.elapsed())));
                self.witness.simulation.machine.cluster.model().pods = pods.into();
            }
            if is_met(&sight) {
                return sight;
            }
        }
    }

    fn has_happened(&self, since: usize, event: &Event) -> bool {
        (self.witness.entries.borrow()[since..].iter()).any(|it| it.event == *event)
    }

    fn move_notice(&self) {
        let sooner = Duration::from_secs(420);
        match self.cloud() {
            SimulatedCloud::Ec2(ec2) if !ec2.model().items.is_empty() => {
                ec2.model().schedule_reboot(sooner)
            }
            SimulatedCloud::Azure(azure) => {
                let time = httpdate::fmt_http_date(self.cloud().clock().now() + sooner);
                let mut azure = azure.model();
                let scheduled = azure.events.iter_mut().filter(|it| it["NotBefore"] != "");
                scheduled.for_each(|event| event["NotBefore"] = time.as_str().into());
            }
            _ => {}
        }
    }

    fn withdraw_notice(&self) {
        match self.cloud() {
            SimulatedCloud::Ec2(ec2) => ec2.model().items.clear(),
            SimulatedCloud::Azure(azure) => azure.model().events.clear(),
            SimulatedCloud::Cce(_) => {}
        }
        self.witness.record(Event::NoticeGoes);
    }
}

fn inodes(folder: &Path) -> Vec<(PathBuf, u64)> {
    let entries = walkdir::WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .flatten();
    entries
        .map(|it| {
            (
                it.path().to_owned(),
                it.path().symlink_metadata().unwrap().ino(),
            )
        })
        .collect()
}
