//! Looks at the simulated machine, cloud and cluster from outside, and writes the history.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use nodeboot::testing::clouds::SimulatedCloud;
use nodeboot::testing::programs::{Output, ProcessId, Program, Runner, Script};
use nodeboot::testing::simulation::Simulation;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::declared;
use super::history::{Entry, Event, Sight};
use super::schedule::MOUNT_POINT;

pub struct Witness {
    pub simulation: Simulation,
    pub root: PathBuf,
    pub entries: RefCell<Vec<Entry>>,
    pub began: Instant,
    /// `systemctl` was asked to start `watch`.
    pub watch_wanted: Notify,
    answers_seen: Cell<usize>,
    was_hook_open: Cell<bool>,
}

impl Witness {
    /// From here on it sees every program that nodeboot runs.
    pub fn new(mut simulation: Simulation, root: &Path) -> Rc<Self> {
        Rc::new_cyclic(|witness| {
            let (programs, witness) = (simulation.options.host.programs.clone(), witness.clone());
            simulation.options.host.programs = Rc::new(Watched { programs, witness });
            Self {
                simulation,
                root: root.to_owned(),
                entries: RefCell::default(),
                began: Instant::now(),
                watch_wanted: Notify::new(),
                answers_seen: Cell::new(0),
                was_hook_open: Cell::new(false),
            }
        })
    }

    pub fn record(&self, event: Event) {
        let (at, sight) = (self.began.elapsed(), self.look());
        let mut entries = self.entries.borrow_mut();
        if event != Event::Seen || entries.last().is_none_or(|last| last.sight != sight) {
            entries.push(Entry { at, event, sight });
        }
    }

    /// Records the answers that the cloud has newly taken, and a hook that has closed without one.
    pub fn ask_cloud(&self) {
        let cloud = &self.simulation.cloud;
        let answers: Vec<Event> = match cloud {
            SimulatedCloud::Azure(azure) => (azure
                .model()
                .acknowledged
                .iter()
                .map(|_| Event::Acknowledged))
            .collect(),
            _ => (cloud.hook_calls().into_iter())
                .filter_map(|(hook, result)| Some(Event::Hook(hook, result?)))
                .collect(),
        };
        let (seen, is_open) = (
            self.answers_seen.replace(answers.len()),
            cloud.has_open_hook(),
        );
        if self.was_hook_open.replace(is_open) && !is_open && seen == answers.len() {
            self.record(Event::HookExpires);
        }
        answers
            .into_iter()
            .skip(seen)
            .for_each(|it| self.record(it));
    }

    pub fn look(&self) -> Sight {
        let read = |path: &str| fs::read_to_string(self.root.join(path)).unwrap_or_default();
        let result = |name| {
            let report = read(&format!("run/nodeboot/{name}.json"));
            let rest = report.split_once(r#""result":""#).map(|(_, rest)| rest);
            rest.and_then(|it| it.split('"').next())
                .unwrap_or_default()
                .to_owned()
        };
        let cluster = self.simulation.machine.cluster.model();
        let node = cluster.node();
        let mut head = [0; 4];
        if let Ok(disk) = File::open(self.root.join("dev/nvme101n1")) {
            disk.read_exact_at(&mut head, 0).unwrap();
        }
        Sight {
            is_ready: node["status"]["conditions"][0]["status"] == "True"
                && node["status"]["nodeInfo"]["bootID"] == read("proc/sys/kernel/random/boot_id"),
            is_cordoned: node["spec"]["unschedulable"] == true,
            pods: cluster.pods.len(),
            is_gate_open: self.root.join("run/nodeboot/gate-open").exists(),
            is_mounted: read("proc/self/mountinfo").contains(&format!("{MOUNT_POINT} ")),
            has_declared_file: read(&declared::FILE[1..]) == declared::secret(),
            is_disk_in_use: head != [0; 4],
            is_hook_open: self.simulation.cloud.has_open_hook(),
            has_last_good: read("var/lib/nodeboot/last-good.json").starts_with('{'),
            is_recorded_as_gone: read("var/lib/nodeboot/lifecycle.json")
                .contains(r#""terminated""#),
            boot: result("boot"),
            notice: result("notice"),
        }
    }
}

/// Programs and scripts take a while here, so that mishaps can land in the midst of them.
struct Watched {
    programs: Rc<dyn Runner>,
    witness: std::rc::Weak<Witness>,
}

#[async_trait(?Send)]
impl Runner for Watched {
    async fn run(&self, program: Program) -> Result<Output> {
        let witness = self.witness.upgrade().unwrap();
        let line = (program.to_string()).replace(witness.root.to_str().unwrap(), "");
        sleep(Duration::from_millis(40)).await;
        let output = self.programs.run(program).await?;
        if output.status.success() {
            if line.contains("start") && line.contains("nodeboot-watch") {
                witness.watch_wanted.notify_one();
            }
            witness.record(Event::Program(line));
        }
        sleep(Duration::from_millis(40)).await;
        Ok(output)
    }

    fn start_script(&self, name: &str, program: Program, folder: &Path) -> Result<Box<dyn Script>> {
        Ok(Box::new(WatchedScript {
            script: self.programs.start_script(name, program, folder)?,
            name: name.to_owned(),
            witness: self.witness.upgrade().unwrap(),
        }))
    }
}

struct WatchedScript {
    script: Box<dyn Script>,
    name: String,
    witness: Rc<Witness>,
}

#[async_trait(?Send)]
impl Script for WatchedScript {
    fn id(&self) -> Option<ProcessId> {
        None
    }

    async fn wait(&mut self) -> Result<ExitStatus> {
        sleep(Duration::from_millis(1500)).await;
        let status = self.script.wait().await?;
        if status.success() {
            self.witness
                .record(Event::ScriptSucceeds(self.name.clone()));
        }
        Ok(status)
    }

    async fn terminate(&mut self) {}
}
