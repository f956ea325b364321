//! `watch`, on an instance that has been launched.

mod kills;
mod notices;
mod pools;
mod targets;
mod termination;

use serde_json::Value;

use crate::support::{CLUSTER, LIFECYCLE, Machine, eventually};

const REBALANCE: &str = "events/recommendations/rebalance";

/// `lifecycle` is more keys for `[lifecycle]`, and then any further sections.
fn launched(lifecycle: &str, target: &str) -> Machine {
    let machine = Machine::in_group(&[CLUSTER, LIFECYCLE, lifecycle].concat(), target);
    machine.nodeboot("run").exits(0);
    machine
}

fn phase(machine: &Machine) -> Value {
    machine.status()["lifecycle"]["phase"].clone()
}

#[track_caller]
fn reaches(machine: &Machine, expected: &str) {
    eventually(expected, || phase(machine) == expected);
}

fn is_cordoned(machine: &Machine) -> bool {
    machine.cluster.model().node()["spec"]["unschedulable"] == true
}

fn pods(machine: &Machine) -> Vec<String> {
    machine
        .cluster
        .model()
        .pods
        .iter()
        .map(|pod| pod.name.clone())
        .collect()
}

fn lets_watch_poll(machine: &Machine) {
    let polled = machine.cloud.request_count();
    eventually("more polls", || machine.cloud.request_count() > polled + 30);
}

#[test]
fn descriptors_stay_flat_as_it_polls() {
    let machine = launched("", "InService");
    machine.configure(&[CLUSTER, &LIFECYCLE.replace("30ms", "0s")].concat());
    let watch = machine.start("watch");
    let descriptors_after = |requests: u64| {
        eventually("polls", || machine.cloud.request_count() > requests);
        (0..20)
            .map(|_| {
                std::fs::read_dir(format!("/proc/{}/fd", watch.id()))
                    .unwrap()
                    .count()
            })
            .min()
    };
    let early = descriptors_after(200);
    machine.cloud.model().tokens.clear();
    assert!(descriptors_after(3000) <= early.map(|count| count + 1));
}
