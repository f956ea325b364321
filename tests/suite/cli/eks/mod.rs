//! NodeConfig, the `eks` flavor, `max-pods` and `token`.

mod access;
mod capacity;
mod files;
mod node_config;

use crate::support::eks::whole_node_config;
use crate::support::{Machine, Ran};

/// A machine whose user data is a whole NodeConfig with these further lines.
fn machine(spec: &str) -> Machine {
    Machine::eks(&whole_node_config(spec))
}

#[track_caller]
fn prepare(machine: &Machine) -> Ran {
    machine.nodeboot("run --skip start").exits(0)
}
