//! One boot: the order of its steps, their concurrency, and the report.

pub mod cloud_init;
pub mod context;
mod derived_facts;
pub mod drain;
mod failure;
mod last_good;
mod metrics;
mod preparation;
pub mod report;
mod resolve;
mod steps;
pub mod units;

use std::cell::Cell;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Error, Result, anyhow, bail};
use tokio::time::sleep;

pub use context::Context;
pub use resolve::{Unresolved, recall, resolve};

use crate::host::{Host, progress};
use crate::kubelet::gate;
use crate::lifecycle::state::{BootMode, LifecycleState, response_to};
use crate::platform::notice::Target;
use crate::platform::{Cloud, Endpoints};
use crate::spec::{Response, Transition};
use cloud_init::PartsHold;
use report::{Recorder, RunResult};
use steps::Boot;

/// Where a run looks, and what it talks to.
#[derive(Clone)]
pub struct Options {
    pub host: Host,
    pub cloud: Cloud,
    pub endpoints: Endpoints,
    /// In place of the machine's own files, if any are named.
    pub config: Vec<PathBuf>,
    pub user_data: bool,
    pub skip: Vec<Skip>,
    /// A simulated cluster, used whatever the kubeconfig says.
    pub cluster_stand_in: Option<url::Url>,
    pub pretend_scripts: bool,
    /// Started by nodeboot's own unit, so that nobody is waiting for it to return.
    pub is_by_unit: bool,
}

impl Options {
    fn is_rehearsal(&self) -> bool {
        self.cluster_stand_in.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Skip {
    Scripts,
    Volumes,
    /// Its files, its start and the wait for Ready, and so the launch hook too
    Kubelet,
    /// End once the node is prepared
    Start,
    Hooks,
}

/// Why a boot stopped, and so what is owed to its launch hooks.
enum Fault {
    /// Something is wrong with this node.
    Fatal(Error),
    /// It may be the control plane's fault, or the cloud's. That is not the node's to judge.
    Undecided(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

/// How one pass over the steps ended.
enum Pass {
    Ended(RunResult),
    /// The instance was called into service while it was warming.
    CalledIntoService,
    /// A script or cloud-init changed what the plan was made from.
    Outdated,
}

/// Scripts that have run do not run again, so a plan can be outdated only so often.
const MOST_PASSES: usize = 6;

/// The caller holds the lock. An error has been logged and reported when it is returned.
pub async fn run(options: &Options) -> Result<RunResult> {
    run_holding(options, &PartsHold::default()).await
}

/// The same, for a run that cloud-init's scripts are waiting on.
pub async fn run_holding(options: &Options, hold: &PartsHold) -> Result<RunResult> {
    let recorder = Recorder::new(&options.host, report::BOOT);
    recorder
        .keep(Box::pin(boot(options, hold, &recorder)))
        .await
}

async fn boot(options: &Options, hold: &PartsHold, recorder: &Recorder) -> Result<RunResult> {
    let mut context = configure(options, hold, recorder).await?;
    for _ in 0..MOST_PASSES {
        match follow(&context, hold, recorder).await? {
            Pass::Ended(ending) => return Ok(ending),
            Pass::CalledIntoService => context.target = Some(Target::InService),
            Pass::Outdated => context = configure(options, hold, recorder).await?,
        }
    }
    bail!("the configuration keeps changing under this run")
}

async fn configure(options: &Options, hold: &PartsHold, recorder: &Recorder) -> Result<Context> {
    let host = &options.host;
    // Where the node is already up, a bad edit is for its author to hear about.
    let forgiving = !gate::is_open(host);
    let mut resolved = resolve(options, forgiving).await;
    if resolved
        .as_ref()
        .is_err_and(|unresolved| unresolved.awaits_cloud_init)
    {
        hold.release();
        progress::step("cloud-init", cloud_init::finished(host)).await?;
        resolved = resolve(options, forgiving).await;
    }
    match resolved {
        Ok(context) => {
            if !context.has_cloud_init_parts {
                hold.release();
            }
            recorder.describe(&context);
            Ok(context)
        }
        Err(Unresolved { error, salvage, .. }) => {
            recorder.fail(&error);
            if let Some(context) = salvage {
                failure::abandon_unchanged(&context).await;
            }
            Err(error)
        }
    }
}

async fn follow(context: &Context, hold: &PartsHold, recorder: &Recorder) -> Result<Pass> {
    let mut life: LifecycleState = context.state.load()?;
    let course = life.begin(context.target);
    match course {
        BootMode::Leave => {
            bail!("this instance is being terminated, so its kubelet is not started")
        }
        BootMode::Return => return Ok(Pass::Ended(RunResult::Parked)),
        _ => context.save_life(&life)?,
    }
    let boot = Boot {
        context,
        hold,
        course,
        pending: context.pending(Transition::Launch, &life),
        probed: tokio::sync::Notify::new(),
        was_ready: Cell::new(false),
        life,
    };
    let attempt = async {
        let outcome = tokio::select! {
            biased;
            error = boot.missing_permission() => Err(Fault::Fatal(error)),
            outcome = Box::pin(boot.steps()) => outcome,
            error = boot.installer_deadline() => Err(Fault::Undecided(error)),
            error = overtaken(context) => Err(Fault::Undecided(error)),
        };
        match outcome {
            Ok(pass) => Ok(pass),
            Err(problem) => Err(Box::pin(failure::give_up(&boot, problem, recorder)).await),
        }
    };
    boot.pending.keep_alive_during(attempt).await
}

/// Returns if the cloud decides to end the instance, so that `watch` can have the lock.
async fn overtaken(context: &Context) -> Error {
    let Some(lifecycle) = &context.spec.lifecycle else {
        return std::future::pending().await;
    };
    loop {
        sleep(context.poll_interval()).await;
        let notices = context.platform.notices(lifecycle).await;
        if notices.target == Some(Target::Terminated) {
            return anyhow!("the boot was given up: the instance is being terminated");
        }
        for notice in notices
            .active
            .iter()
            .filter(|notice| notice.kind.is_final())
        {
            if response_to(notice, lifecycle, SystemTime::now()) != Response::Ignore {
                return anyhow!("the boot was given up: {}", notice.id);
            }
        }
    }
}

/// Logs what cannot be helped, on a path that must go on regardless.
pub fn tolerate<T>(result: Result<T>) -> Option<T> {
    result
        .map_err(|error| progress::warn(format!("{error:#}")))
        .ok()
}
