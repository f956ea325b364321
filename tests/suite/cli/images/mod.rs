//! `[images]`, against a runtime that is only its CRI socket. The guests have the real one.

mod before_launch;
mod launch;
mod logins;
mod pools;

use serde_json::Value;

use crate::support::runtime::Runtime;
use crate::support::{CLUSTER, LIFECYCLE, Machine};

const SOCKET: &str = "run/containerd/containerd.sock";
const APP: &str = "r.example/app:1";
const PULL_APP: &str = "images.pull = ['r.example/app:1']\n";

/// A generic node with hooks, on its way to `target`. `config` comes before any table.
fn node(config: &str, target: &str) -> (Machine, Runtime) {
    let lifecycle = LIFECYCLE.replace("\"launch\"", "\"launch\", heartbeat-timeout = \"2s\"");
    let machine = Machine::in_group(&[config, CLUSTER, &lifecycle].concat(), target);
    machine.write("usr/lib/systemd/system/containerd.service", "[Unit]\n");
    let runtime = Runtime::at(&machine.path(SOCKET));
    (machine, runtime)
}

/// The report of the pulls, or null while there is none.
fn report(machine: &Machine) -> Value {
    let shown = machine.nodeboot("status --json").stdout;
    serde_json::from_str::<Value>(&shown).unwrap_or_default()["images"].take()
}
