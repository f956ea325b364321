//! A rehearsal's disks: image files behind a made-up `/sys` and `/dev`.

use std::path::Path;

use anyhow::Result;

use crate::host::process::{Output, Program};
use crate::spec::Spec;

pub struct SimulatedDisks;

impl SimulatedDisks {
    /// Makes, under `root`, a root disk and a blank disk for everything that `spec` selects.
    pub fn attach(_root: &Path, _spec: &Spec) -> Result<Self> {
        Ok(Self)
    }

    /// Runs or stands in for a storage program. Gives the program back if it is not one.
    pub async fn run(&self, program: Program) -> Result<Result<Output>, Program> {
        Err(program)
    }

    /// What a stop and start does: nothing is mounted, and instance store is blank.
    pub fn stop_and_start(&self) -> Result<()> {
        Ok(())
    }
}
