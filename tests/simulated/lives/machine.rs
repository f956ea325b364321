//! The machine's side of a life: its power, systemd's handling of the two units, and cloud-init.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use nodeboot::testing::clouds::SimulatedCloud;
use nodeboot::testing::input::BadConfiguration;
use nodeboot::testing::simulation::{Configuration, Request, Simulation};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::declared;
use super::history::Event;
use super::schedule::{CANARY, CLOUD_INIT_TAKES, HOOK_TIMEOUT, Setup, Source};
use super::witness::Witness;

const LATENCY: Duration = Duration::from_millis(7);
const DOWNTIME: Duration = Duration::from_secs(8);
const SUPPLIED: &str = "/etc/nodeboot/conf.d/cluster.toml";
const CLUSTER: &str = concat!("\n", include_str!("../../fixtures/cluster.toml"));

pub struct Machine {
    pub witness: Rc<Witness>,
    source: Source,
    power: watch::Sender<bool>,
    kills: Notify,
    run_wanted: Notify,
    pub is_running: Cell<bool>,
}

impl Machine {
    /// It is off.
    pub fn new(setup: &Setup, root: &Path) -> Self {
        let (own, file) = (setup.configuration(), root.join("whole.toml"));
        let whole = own.clone() + CLUSTER;
        fs::write(&file, &whole).unwrap();
        let configuration = Configuration::read(vec![file.into_os_string().into()]).unwrap();
        let request = Request::on(setup.cloud);
        let mut simulation = Simulation::new(&request, &[&configuration], root).unwrap();
        simulation.do_without_threads();
        simulation.machine.disks.runs_programs.set(false);
        simulation.machine.cluster.delay_replies(LATENCY);

        declared::stock(&simulation);
        let [own, whole] = [own, whole].map(|text| declared::include(setup) + &text);
        let (file, user_data) = match setup.source {
            Source::Files => (Some(whole), None),
            Source::UserData => (None, Some(whole)),
            Source::CloudInit => (Some(own), Some("#!/bin/sh\nsupply\n".to_owned())),
        };
        if let Some(text) = file {
            simulation
                .machine
                .write("/etc/nodeboot/config.toml", &text)
                .unwrap();
        }
        prepare_cloud(&simulation.cloud, setup, user_data.map(String::into_bytes));
        let wants = root.join("etc/systemd/system/multi-user.target.wants");
        fs::create_dir_all(&wants).unwrap();
        for unit in ["nodeboot.service", "nodeboot-watch.service"] {
            symlink("/dev/null", wants.join(unit)).unwrap();
        }
        if setup.is_cces {
            symlink("/dev/null", wants.join("kubelet.service")).unwrap();
        }
        Self {
            witness: Witness::new(simulation, root),
            source: setup.source,
            power: watch::Sender::new(false),
            kills: Notify::new(),
            run_wanted: Notify::new(),
            is_running: Cell::new(false),
        }
    }

    /// Switching on a machine that is on reboots it.
    pub fn switch(&self, is_on: bool) {
        self.power.send_replace(is_on);
    }

    pub fn is_on(&self) -> bool {
        *self.power.borrow()
    }

    pub fn kill(&self) {
        self.witness.record(Event::Killed);
        self.kills.notify_waiters();
    }

    pub fn run_by_hand(&self) {
        self.is_running.set(true);
        self.run_wanted.notify_waiters();
    }

    pub async fn live(&self) {
        let (mut power, simulation) = (self.power.subscribe(), &self.witness.simulation);
        loop {
            power.wait_for(|is_on| *is_on).await.unwrap();
            simulation.machine.power_on().unwrap();
            self.witness.record(Event::PowerOn);
            let units = async {
                tokio::join!(biased; self.uptime(), self.cloud_init(), self.run(), self.watch());
            };
            tokio::select! {
                biased;
                _ = power.changed() => {}
                () = simulation.with_kubelet(units) => {}
            }
            self.is_running.set(true);
            fs::remove_dir_all(self.witness.root.join("run")).unwrap();
            simulation.machine.disks.restart().unwrap();
            self.witness.record(Event::PowerOff);
            sleep(DOWNTIME).await;
        }
    }

    async fn uptime(&self) {
        let (began, path) = (Instant::now(), self.witness.root.join("proc/uptime"));
        loop {
            fs::write(&path, began.elapsed().as_secs().to_string()).unwrap();
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn cloud_init(&self) {
        let (root, machine) = (&self.witness.root, &self.witness.simulation.machine);
        if self.source != Source::CloudInit || root.join(&SUPPLIED[1..]).exists() {
            return;
        }
        fs::remove_file(root.join("run/cloud-init/result.json")).unwrap();
        let provisioned = r#"{"v1":{"init":{"finished":1}}}"#;
        machine
            .write("/run/cloud-init/status.json", provisioned)
            .unwrap();
        sleep(CLOUD_INIT_TAKES).await;
        machine.write(SUPPLIED, CLUSTER).unwrap();
        machine.write("/run/cloud-init/result.json", "{}").unwrap();
    }

    /// `Restart=on-abnormal`.
    async fn run(&self) {
        loop {
            self.is_running.set(true);
            self.witness.record(Event::RunBegins);
            tokio::select! {
                biased;
                () = self.kills.notified() => sleep(Duration::from_secs(1)).await,
                outcome = Box::pin(self.witness.simulation.run()) => {
                    let outcome = outcome.map(drop).map_err(|error| format!("{error:#}"));
                    self.witness.record(Event::RunEnds(outcome));
                    self.is_running.set(false);
                    self.run_wanted.notified().await;
                }
            }
        }
    }

    /// `Restart=on-failure`, but not for bad configuration.
    async fn watch(&self) {
        loop {
            tokio::select! {
                biased;
                () = self.kills.notified() => {}
                outcome = Box::pin(self.witness.simulation.watch()) => match outcome {
                    Ok(()) => self.witness.watch_wanted.notified().await,
                    Err(error) => {
                        tracing::error!(target: "nodeboot", "watch exits: {error:#}");
                        if error.is::<BadConfiguration>() {
                            self.witness.watch_wanted.notified().await;
                        }
                    }
                }
            }
            sleep(Duration::from_secs(2)).await;
        }
    }
}

fn prepare_cloud(cloud: &SimulatedCloud, setup: &Setup, user_data: Option<Vec<u8>>) {
    cloud.set_hook_timeout(HOOK_TIMEOUT);
    let (key, token) = (format!("{CANARY}-key"), format!("{CANARY}-token"));
    match cloud {
        SimulatedCloud::Ec2(server) => {
            server.delay_replies(LATENCY);
            let mut ec2 = server.model();
            (ec2.user_data, ec2.secret_key, ec2.session_token) = (user_data, key, token);
            ec2.group.default_result = setup.default_result;
        }
        SimulatedCloud::Azure(server) => {
            server.delay_replies(LATENCY);
            server.model().set_user_data(&user_data.unwrap_or_default());
        }
        SimulatedCloud::Cce(server) => {
            server.delay_replies(LATENCY);
            let mut cce = server.model();
            (cce.user_data, cce.secret_key, cce.security_token) = (user_data, key, token);
            cce.group.default_result = setup.default_result;
        }
    }
}
