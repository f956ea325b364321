//! The executor. Each kind of resource has `inspect`, which changes nothing, and `apply`, which
//! calls that same `inspect` and acts on what it finds.

pub mod clear;
pub mod cloud_init;
mod command;
mod file;
pub mod inspection;
pub mod inventory;
mod manifest;
pub mod node;
mod queue;
pub mod script;
mod secret;
mod unit;
mod volumes;

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Context, Result};
use tokio::time::Instant;

use crate::host::state::State;
use crate::host::{Host, progress};
use crate::lifecycle::state::LifecycleState;
use crate::plan::resource::{Blame, Resource, Step};
use crate::platform::Platform;
use inspection::Inspection;

#[derive(Clone)]
pub struct Executor {
    state: State,
    platform: Option<Rc<dyn Platform>>,
    life: LifecycleState,
    /// For scripts.
    variables: Vec<(String, String)>,
    /// Cuts scripts' timeouts short where the machine will not wait.
    pub deadline: Option<Instant>,
    /// The Node has been Ready in this run.
    pub was_ready: Cell<bool>,
}

impl Executor {
    /// For files and units only, before the cloud or the instance is known.
    pub fn offline(host: &Host) -> Self {
        Self {
            state: State::shared(host),
            platform: None,
            life: LifecycleState::default(),
            variables: Vec::new(),
            deadline: None,
            was_ready: Cell::new(false),
        }
    }

    pub fn new(state: &State, platform: Rc<dyn Platform>, life: &LifecycleState) -> Self {
        Self {
            state: state.clone(),
            platform: Some(platform),
            life: life.clone(),
            ..Self::offline(&state.host)
        }
    }

    /// Adds a variable for scripts.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables
            .push((name.to_owned(), value.replace('\0', "")));
        self
    }

    /// What applying the steps in turn would do.
    pub async fn inspect(&self, steps: &[Step]) -> Result<Inspection> {
        let mut found = Inspection::preview(&self.state)?;
        for resource in steps.iter().flat_map(|step| &step.resources) {
            match resource {
                Resource::Files(files) => file::inspect(&mut found, files).await?,
                Resource::OnlyFiles(files) => file::stale::inspect(&mut found, files)?,
                Resource::Unit(unit) => unit::inspect(&mut found, unit),
                Resource::Command(command) => drop(command::inspect(&mut found, command)),
                Resource::Script(script) => drop(script::inspect(self, &mut found, script)?),
                Resource::Volumes(volumes) => volumes::inspect(self, &mut found, volumes).await?,
                Resource::CloudInit(stage) => cloud_init::inspect(&mut found, *stage),
                Resource::Registration(node) => node::registration::inspect(&mut found, node)?,
                Resource::Ready(node) => node::inspect(&mut found, node),
            }
        }
        Ok(found)
    }

    pub async fn apply(&self, resources: &[Resource]) -> Result<()> {
        let state = &self.state;
        for resource in resources {
            match resource {
                Resource::Files(files) => file::apply(state, files).await?,
                Resource::OnlyFiles(files) => file::stale::apply(state, files).await?,
                Resource::Unit(unit) => unit::apply(state, unit).await?,
                Resource::Command(command) => command::apply(state, command).await?,
                Resource::Script(script) => script::apply(self, script).await?,
                Resource::Volumes(volumes) => Box::pin(volumes::apply(self, volumes)).await?,
                Resource::CloudInit(stage) => cloud_init::apply(state, *stage).await?,
                Resource::Registration(node) => node::registration::apply(state, node).await?,
                Resource::Ready(node) => Box::pin(node::apply(self, node)).await?,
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

    fn platform(&self) -> Result<&Rc<dyn Platform>> {
        self.platform.as_ref().context("the cloud is not known")
    }
}
