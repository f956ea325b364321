//! Putting a fault in force on a simulated machine, and lifting it again.

use std::fs;
use std::time::Duration;

use anyhow::Result;

use super::fault::Fault;
use super::machine::Machine;
use super::simulation::Simulation;
use crate::host::files;
use crate::host::progress::tolerate;
use crate::host::state::INSTANCE_FOLDER;

const RECORDS: [&str; 7] = [
    "files",
    "kubelet",
    "last-good",
    "lifecycle",
    "restarts",
    "scripts",
    "volumes",
];

struct InForce<'a>(&'a Machine, Fault);

impl Drop for InForce<'_> {
    fn drop(&mut self) {
        let Self(machine, fault) = *self;
        machine.faults.end(fault);
        if !machine.faults.has(fault) {
            tolerate(set(machine, fault, false));
        }
    }
}

impl Simulation {
    /// The fault is in force for this long, or until the future is dropped.
    pub async fn suffer(&self, fault: Fault, lasts: Duration) -> Result<()> {
        self.machine.faults.begin(fault);
        let _in_force = InForce(&self.machine, fault);
        set(&self.machine, fault, true)?;
        let _turn = match fault {
            Fault::StalledDisk => Some(self.options.host.writer().await?),
            _ => None,
        };
        tokio::time::sleep(lasts).await;
        Ok(())
    }
}

/// The other faults leave no mark: the network, the programs and the clock look them up.
fn set(machine: &Machine, fault: Fault, is_on: bool) -> Result<()> {
    let record = |name: &str| machine.files.path(format!("{INSTANCE_FOLDER}/{name}.json"));
    match fault {
        Fault::DisruptionBudget => machine.cluster.model().has_blocking_budget = is_on,
        Fault::AbsentDisks => machine.disks.show(!is_on)?,
        Fault::OccupiedDisk if is_on => machine.disks.occupy()?,
        Fault::DamagedRecord(name) if is_on && record(name).exists() => {
            fs::write(record(name), "\0\0\0\0")?;
        }
        // A folder in the place of each record's draft fails its writes, as a full disk would.
        Fault::FullDisk => {
            for draft in RECORDS.map(|name| files::draft_of(&record(name))) {
                if is_on {
                    fs::create_dir_all(draft)?;
                } else {
                    fs::remove_dir(draft)?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}
