//! NodeConfig, the `eks` flavor, `max-pods` and `token`.

mod access;
mod capacity;
mod credentials;
mod files;
mod node_config;
mod order;
mod scripts;
mod stand_ins;

use crate::support::eks::whole_node_config;
use crate::support::{Machine, Ran};

/// A machine whose user data is a whole NodeConfig with these further lines.
fn machine(spec: &str) -> Machine {
    Machine::eks(&whole_node_config(spec))
}

/// A machine from the EKS image whose Node turns Ready when its kubelet starts.
fn joining(user_data: &str) -> Machine {
    let machine = Machine::eks(user_data);
    machine.reach_simulated_cluster();
    machine
}

#[track_caller]
fn prepare(machine: &Machine) -> Ran {
    machine.nodeboot("run --skip start").exits(0)
}
