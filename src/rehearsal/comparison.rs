//! What a node that was booted from one configuration would do on being given another.

use std::path::Path;

use anyhow::{Result, ensure};

use super::clouds::CloudEvent;
use super::configuration::Configuration;
use super::shape::Request;
use super::simulation::Simulation;
use crate::agent::preview::Preview;

/// `root`, an empty folder, is the machine.
pub async fn compare(
    request: &Request,
    old: &Configuration,
    new: &Configuration,
    root: &Path,
) -> Result<Preview> {
    let mut simulation = Simulation::new(request, &[old, new], root)?;
    simulation.cloud.trigger(CloudEvent::Launch)?;
    simulation.machine.power_on()?;
    // Each is first planned under its own name, which messages then have.
    let mut warnings = Vec::new();
    for configuration in [old, new] {
        simulation.name_files(configuration)?;
        warnings = Preview::of(&simulation.options).await?.warnings;
    }
    simulation.configure(old)?;
    let booted = simulation.with_kubelet(simulation.boot()).await;
    ensure!(
        booted.is_ok(),
        "the old configuration does not boot on the simulated machine"
    );
    simulation.finish_cloud_init()?;
    simulation.configure(new)?;
    Ok(Preview {
        warnings,
        ..Preview::of(&simulation.options).await?
    })
}
