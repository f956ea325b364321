//! What a node that was booted from one configuration would do on being given another.

use std::path::Path;

use anyhow::{Context, Result};

use super::clouds::CloudEvent;
use super::simulation::{Configuration, Request, Simulation};
use crate::agent::boot;
use crate::agent::preview::Preview;
use crate::agent::units::PartsHold;

/// `root`, an empty folder, is the machine.
pub async fn compare(
    request: &Request,
    old: &Configuration,
    new: &Configuration,
    root: &Path,
) -> Result<Preview> {
    let simulation = Simulation::new(request, &[old, new], root)?;
    simulation.configure(old)?;
    simulation.cloud.trigger(CloudEvent::Launch)?;
    simulation.machine.power_on()?;
    let hold = PartsHold::default();
    let booted = simulation
        .with_kubelet(boot::run(&simulation.options, &hold))
        .await;
    booted.context("the old configuration does not boot")?;
    simulation.configure(new)?;
    Preview::of(&simulation.options).await
}
