//! The executor. Each kind of resource has `inspect`, which changes nothing, and `apply`, which
//! calls that same `inspect` and acts on what it finds.

mod cleanup;
pub mod clear;
pub mod cloud_init;
mod command;
pub mod eks_image;
mod file;
pub mod images;
pub mod inspection;
pub mod inventory;
mod kernel;
pub mod manifest;
pub mod node;
mod queue;
pub mod script;
mod secret;
pub mod shell_parts;
mod trust_store;
mod unit;
mod volumes;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use anyhow::{Context, Result};
use tokio::time::Instant;

use crate::host::state::State;
use crate::host::{Host, progress};
use crate::lifecycle::state::LifecycleState;
use crate::plan::resource::{Blame, Resource, Step};
use crate::plan::{End, Plan};
use crate::platform::Platform;
use crate::spec::{Facts, Fetched};
use images::Pulls;
use inspection::Inspection;

#[derive(Clone)]
pub struct Executor {
    state: State,
    platform: Option<Rc<dyn Platform>>,
    life: LifecycleState,
    /// Both become variables for scripts.
    facts: Facts,
    variables: Vec<(String, String)>,
    scripts: Rc<RefCell<Option<script::Ledger>>>,
    /// What references have given.
    pub fetched: Fetched,
    pub pulls: Pulls,
    /// Cuts scripts' timeouts short where the machine will not wait.
    pub deadline: Option<Instant>,
    /// The Node has been Ready in this run.
    pub was_ready: Cell<bool>,
}

/// Starts the worker for writes and probes the processor for SHA-256, once the caller waits for
/// something. Each takes a tenth of a millisecond, which is then off the boot's path.
pub fn warm_up() {
    tokio::spawn(async {
        // The first wait is for a connection, and is short. The second is for a reply.
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
        tokio::task::spawn_blocking(|| manifest::digest(&[]));
    });
}

impl Executor {
    /// For files and units only, before the cloud or the instance is known.
    pub fn offline(host: &Host) -> Self {
        Self {
            state: State::shared(host),
            platform: None,
            life: LifecycleState::default(),
            facts: Facts::default(),
            variables: Vec::new(),
            scripts: Rc::default(),
            fetched: Fetched::default(),
            pulls: Pulls::default(),
            deadline: None,
            was_ready: Cell::new(false),
        }
    }

    pub fn new(
        state: &State,
        platform: Rc<dyn Platform>,
        life: &LifecycleState,
        facts: &Facts,
    ) -> Self {
        Self {
            state: state.clone(),
            platform: Some(platform),
            life: life.clone(),
            facts: facts.clone(),
            ..Self::offline(&state.host)
        }
    }

    /// Adds a variable for scripts.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// What following the Plan would do, up to the first failure that can be foreseen.
    pub async fn inspect(&self, plan: &Plan) -> Result<Inspection> {
        let mut found = Inspection::preview(&self.state)?;
        found.fetched = self.fetched.clone();
        if let End::Failed(why) = &plan.end {
            found.failure = Some(why.clone());
        }
        for step in &plan.steps {
            self.inspect_all(&mut found, &step.resources).await?;
            let tolerated = found.failure.take_if(|_| step.blame == Blame::Nobody);
            found.warnings.extend(tolerated);
            if found.failure.is_some() {
                break;
            }
        }
        Ok(found)
    }

    async fn inspect_all(&self, found: &mut Inspection, resources: &[Resource]) -> Result<()> {
        for resource in resources {
            match resource {
                Resource::Files(files) => file::inspect(found, files).await?,
                Resource::Cleanup(cleanup) => cleanup::inspect(found, cleanup)?,
                Resource::Unit(unit) => unit::inspect(found, unit),
                Resource::Command(command) => drop(command::inspect(found, command)),
                Resource::Kernel(kernel) => drop(kernel::inspect(found, kernel)),
                Resource::TrustStore(store) => drop(trust_store::inspect(found, store)?),
                Resource::Script(script) => drop(script::inspect(self, found, script)?),
                Resource::Volumes(volumes) => volumes::inspect(self, found, volumes).await?,
                Resource::CloudInit(stage) => cloud_init::inspect(found, *stage)?,
                Resource::ShellParts(parts) => shell_parts::inspect(&self.state, found, *parts)?,
                Resource::EksImage(wait) => eks_image::inspect(found, *wait).await?,
                Resource::Kubelet(node, files) => {
                    node::registration::inspect(found, node, files).await?
                }
                Resource::Ready(node) => node::inspect(found, node),
                Resource::Pull(pull) => Box::pin(images::inspect(found, pull)).await,
                Resource::Pulled(limit) => images::inspect_wait(found, *limit),
            }
        }
        Ok(())
    }

    pub async fn apply(&self, resources: &[Resource]) -> Result<()> {
        let state = &self.state;
        for resource in resources {
            match resource {
                Resource::Files(files) => file::apply(self.inspection()?, files).await?,
                Resource::Cleanup(cleanup) => cleanup::apply(state, cleanup).await?,
                Resource::Unit(unit) => unit::apply(state, unit).await?,
                Resource::Command(command) => command::apply(state, command).await?,
                Resource::Kernel(kernel) => Box::pin(kernel::apply(state, kernel)).await?,
                Resource::TrustStore(store) => Box::pin(trust_store::apply(state, store)).await?,
                Resource::Script(script) => script::apply(self, script).await?,
                Resource::Volumes(volumes) => Box::pin(volumes::apply(self, volumes)).await?,
                Resource::CloudInit(stage) => cloud_init::apply(state, *stage).await?,
                Resource::ShellParts(parts) => Box::pin(shell_parts::apply(self, *parts)).await?,
                Resource::EksImage(wait) => Box::pin(eks_image::apply(state, *wait)).await?,
                Resource::Kubelet(node, files) => {
                    node::registration::apply(self.inspection()?, node, files).await?
                }
                Resource::Ready(node) => Box::pin(node::apply(self, node)).await?,
                Resource::Pull(pull) => self.pulls.begin(pull),
                Resource::Pulled(_) => Box::pin(self.pulls.wait()).await?,
            }
        }
        Ok(())
    }

    /// Applies a step as a row of the report. A failure that is nobody's fault is a warning.
    pub async fn step(&self, step: &Step) -> Result<()> {
        let work = Box::pin(self.apply(&step.resources));
        let outcome = match &step.name {
            Some(name) => progress::step(name, work).await,
            None => work.await,
        };
        match outcome {
            Err(error) if step.blame == Blame::Nobody => {
                progress::warn(format!("{error:#}; going on"))
            }
            other => other?,
        }
        Ok(())
    }

    /// A new one, for files that may have references.
    fn inspection(&self) -> Result<Inspection> {
        let mut found = Inspection::new(&self.state)?;
        found.fetched = self.fetched.clone();
        Ok(found)
    }

    fn platform(&self) -> Result<&Rc<dyn Platform>> {
        self.platform.as_ref().context("the cloud is not known")
    }
}
