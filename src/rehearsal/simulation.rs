//! A cloud, a cluster and a machine that suit the user's configuration.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};

use super::clock::FastForward;
use super::clouds::SimulatedCloud;
use super::clouds::ec2::INSTANCE_ID;
use super::cluster::Cluster;
use super::configuration::Configuration;
use super::disks::SimulatedDisks;
use super::fault::replies::FaultyClient;
use super::fault::{Fault, Faults};
use super::image;
use super::machine::Machine;
use super::network::SimulatedNetwork;
use super::runtime::Runtime;
use super::server::Server;
use super::shape::{Request, Shape};
use crate::agent::handover::HandedOver;
use crate::agent::options::Options;
use crate::agent::report::RunResult;
use crate::agent::units::Holds;
use crate::agent::{boot, images, sources, watch};
use crate::apply::cloud_init;
use crate::host::state::State;
use crate::host::variables::Variables;
use crate::host::worker::Workers;
use crate::host::{Host, files};
use crate::input::BadConfiguration;
use crate::input::call::{Call, Tool};
use crate::input::envelope::Recipient;
use crate::platform::Endpoints;
use crate::spec::{Fact, Fetched, word};

pub struct Simulation {
    pub options: Options,
    pub cloud: SimulatedCloud,
    pub machine: Rc<Machine>,
    pub(super) runtime: Arc<Runtime>,
}

impl Simulation {
    /// The machine suits all of `configurations`, and its group the first.
    pub fn new(request: &Request, configurations: &[&Configuration], root: &Path) -> Result<Self> {
        if !request.scenario.can_happen_on(request.cloud) {
            let cloud = word(&request.cloud);
            bail!(BadConfiguration::new(format!(
                "that scenario cannot happen on {cloud}; --help says where each can"
            )));
        }
        let specs = Vec::from_iter(configurations.iter().map(|it| &it.loaded.spec));
        let shape = Shape::of(&specs, request);
        let machine = Rc::new(Machine {
            files: Host::new(root),
            disks: SimulatedDisks::attach(root, &specs, request.cloud, &shape)?,
            cluster: Server::in_process(Cluster::default())?,
            shape,
            runs_scripts: request.runs_scripts,
            kubelet_started: tokio::sync::Notify::new(),
            systemd_calls: RefCell::default(),
            faults: Faults::default(),
            fast_forward: FastForward::default(),
        });
        std::fs::create_dir_all(root.join("sys"))?;
        let flavors = Vec::from_iter(specs.iter().filter_map(|spec| Some(spec.node()?.flavor)));
        image::install(&machine, &flavors)?;
        image::install_hardware(&machine)?;
        image::install_services(&machine, &specs)?;
        image::install_system(&machine, &specs)?;
        let lifecycle = specs.first().and_then(|spec| spec.lifecycle.clone());
        let cloud = SimulatedCloud::new(
            request.cloud,
            &machine.shape.facts,
            &lifecycle.unwrap_or_default(),
        )?;

        let mut host = Host::new(root);
        (host.programs, host.variables) = (machine.clone(), Variables::default());
        host.architecture = machine.shape.get(Fact::Architecture).to_owned();
        let faulty = |server, cloud| {
            let faults = machine.faults.clone();
            Arc::new(FaultyClient {
                server,
                cloud,
                faults,
            })
        };
        let runtime = Arc::new(Runtime::new(&machine.faults));
        host.transport = Arc::new(SimulatedNetwork {
            cloud_url: cloud.url().clone(),
            cloud: faulty(cloud.client(), Some(request.cloud)),
            cluster: faulty(machine.cluster.client(), None),
            runtime: runtime.clone(),
        });
        let (clock, faults) = (cloud.clock(), machine.faults.clone());
        host.clock = Rc::new(move || stepped(clock.now(), &faults));
        let options = Options {
            host,
            cloud: request.cloud,
            endpoints: Endpoints {
                metadata: Some(cloud.url().clone()),
                api: Some(cloud.url().clone()),
            },
            config: Vec::new(),
            reads_user_data: true,
            skip: Vec::new(),
            wipe_if_refused: Vec::new(),
            given: Fetched::default(),
            is_by_unit: true,
            pulls: Default::default(),
        };
        Ok(Self {
            options,
            cloud,
            machine,
            runtime,
        })
    }

    /// Gives the machine the files by their own names, so that messages have those.
    pub fn name_files(&mut self, configuration: &Configuration) -> Result<()> {
        let layer = self.write("/stand-ins.toml", configuration.stand_ins().as_bytes())?;
        let layer = layer.map(|path| path.into_os_string().into());
        self.options.given = configuration.given.clone();
        self.options.config = configuration.files.iter().cloned().chain(layer).collect();
        self.hand_to_cloud_init(configuration)
    }

    /// Makes the files the machine's own, in place of any that it had.
    pub fn configure(&mut self, configuration: &Configuration) -> Result<()> {
        self.options.config.clear();
        self.options.given = configuration.given.clone();
        let folder = sources::DROP_IN_FOLDER;
        for (index, bytes) in configuration
            .sources
            .iter()
            .flat_map(|it| &it.bytes)
            .enumerate()
        {
            self.write(&format!("{folder}/file-{index}"), bytes)?;
        }
        self.write(
            &format!("{folder}/stand-ins"),
            configuration.stand_ins().as_bytes(),
        )?;
        self.hand_to_cloud_init(configuration)
    }

    /// Starts the machine afresh, and does one run on it.
    pub async fn boot(&self) -> Result<RunResult> {
        self.machine.power_on()?;
        self.and_pull(async |options| boot::run(options, &Holds::default()).await)
            .await
    }

    /// Does what `run` does, on a machine that is on.
    pub async fn run(&self) -> Result<Option<RunResult>> {
        self.and_pull(async |options| boot::run_in_turn(options, &Holds::default()).await)
            .await
    }

    /// Returns once the pulls that `run` began have ended too.
    async fn and_pull<T>(&self, run: impl AsyncFnOnce(&Options) -> T) -> T {
        images::beside(&self.options, async |options| {
            let outcome = run(options).await;
            images::finish(options).await;
            outcome
        })
        .await
    }

    /// Has blocking calls made on this thread, a moment later, so that their order is the same in
    /// a replay and no deadline passes on virtual time while they last.
    pub fn do_without_threads(&mut self) {
        self.options.host.workers = Workers(|job| {
            tokio::spawn(async {
                tokio::time::sleep(Duration::from_millis(1)).await;
                job();
            });
        });
    }

    /// Does what `watch` does, for as long as it would.
    pub async fn watch(&self) -> Result<()> {
        watch::run(&self.options).await
    }

    /// Runs `work` beside the simulated kubelet.
    pub async fn with_kubelet<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            value = Box::pin(work) => value,
            never = self.machine.kubelet() => match never {},
        }
    }

    /// cloud-init's last stage marks the instance's scripts as run, unless nodeboot has taken them.
    pub(super) fn finish_cloud_init(&self) -> Result<()> {
        let folder = self.options.host.path(cloud_init::INSTANCE);
        let semaphore = folder.join(cloud_init::SCRIPTS_SEMAPHORE);
        files::write_new(&semaphore, b"", files::PUBLIC)
    }

    /// The files stand for the user data, so cloud-init is taken to have been given them, and its
    /// scripts to have made the call that was foreseen in them.
    fn hand_to_cloud_init(&self, configuration: &Configuration) -> Result<()> {
        let bytes = configuration
            .sources
            .first()
            .and_then(|it| it.bytes.as_deref().ok());
        self.write(cloud_init::USER_DATA, bytes.unwrap_or_default())?;
        let parts = configuration.loaded.others_parts.iter();
        let parts = parts.filter(|it| it.recipient == Recipient::CloudInit);
        for (number, part) in (1..).zip(parts.filter(|_| configuration.loaded.has_early_scripts()))
        {
            let path = format!("{}/scripts/part-{number:03}", cloud_init::INSTANCE);
            let text = String::from_utf8_lossy(&part.body).replace("\r\n", "\n");
            files::write(&self.options.host.path(path), text.as_bytes(), 0o700)?;
        }
        let call = &configuration.loaded.foreseen_call;
        let instance = self
            .machine
            .shape
            .facts
            .get(&Fact::Id)
            .unwrap_or(INSTANCE_ID);
        let record = HandedOver(call.clone().unwrap_or(Call::unknown(Tool::Nodeadm)));
        let (path, json) = State::new(&self.options.host, instance).encode(&record)?;
        match call {
            Some(_) => files::write(&path, &json, files::PRIVATE),
            None => files::remove(&path),
        }
    }

    /// Gives the file's real path. An empty one is removed instead.
    fn write(&self, path: &str, bytes: &[u8]) -> Result<Option<PathBuf>> {
        let path = self.options.host.path(path);
        if bytes.is_empty() {
            return files::remove(&path).map(|()| None);
        }
        files::write(&path, bytes, files::PRIVATE).map(|()| Some(path))
    }
}

fn stepped(now: SystemTime, faults: &Faults) -> SystemTime {
    let seconds = |count: i32| Duration::from_secs(count.unsigned_abs().into());
    let stepped = faults.find(|fault| match fault {
        Fault::ClockStep(count @ 0..) => now.checked_add(seconds(count)),
        Fault::ClockStep(count) => now.checked_sub(seconds(count)),
        _ => None,
    });
    stepped.unwrap_or(now)
}
