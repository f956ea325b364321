//! A rehearsal against the real `run` and `watch`, as processes of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::Request;
use nodeboot::testing::spec::Fact;
use serde_json::{Value, json};

use super::rehearse;
use crate::support::{CLUSTER, LIFECYCLE, Machine, eventually};

const SETTINGS: &str = "kubelet = { labels.life = '{instance.capacity-type}', annotations.a = 'b' }\n\
    files = [{ path = '/etc/motd', content = 'Hello.' }]\n";

/// On a quick disk a boot can end before it first polls for notices, so the Node waits for that.
fn launch(machine: &Machine, has_lifecycle: bool) {
    let run = machine.start("run");
    if has_lifecycle {
        let ends_poll = |it: &Request| it.path.ends_with("/maintenance/scheduled");
        eventually("the kubelet, and a whole poll", || {
            machine.kubelet_runs() && machine.cloud.requests().iter().any(ends_poll)
        });
        machine.turn_ready();
    }
    run.wait().exits(0);
}

/// Gives its calls to systemd.
fn live(machine: &Machine, scenario: &str, has_lifecycle: bool) -> Vec<String> {
    let mut calls = Vec::new();
    if scenario == "spot" {
        machine.cloud.model().set(Fact::CapacityType, "spot");
    }
    if scenario == "warm-pool" {
        machine.nodeboot("run").exits(0);
        calls = machine.systemctl();
        machine.reboot();
    }
    machine.move_to("InService");
    launch(machine, has_lifecycle);
    let daemon = Pod {
        is_daemon: true,
        ..Pod::named("log-agent")
    };
    machine.cluster.model().pods = vec![Pod::named("web-1"), Pod::named("web-2"), daemon];
    match scenario {
        "terminate" => machine.move_to("Terminated"),
        "spot" => machine
            .cloud
            .model()
            .give_spot_notice(Duration::from_secs(120)),
        "maintenance" => machine
            .cloud
            .model()
            .schedule_reboot(Duration::from_secs(600)),
        _ => return [calls, machine.systemctl()].concat(),
    }
    let watch = machine.start("watch");
    if has_lifecycle {
        let is_over = |result: &Value| result == "drained" || result == "terminated";
        eventually("the drain", || {
            is_over(&machine.status()["notice"]["result"])
        });
    } else {
        watch.wait().exits(0);
    }
    machine.systemctl()
}

/// How often something is polled depends on the time that a run takes. So does whether the Node
/// must be watched, which it need not be if it is Ready at the first look.
fn kinds<'a>(calls: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
    let calls = calls.into_iter().filter(|it| *it != "GET /api/v1/nodes");
    calls.map(str::to_owned).collect()
}

#[test]
fn a_rehearsal_makes_a_nodes_calls_and_writes_its_files_in_every_scenario() {
    for scenario in ["boot", "warm-pool", "terminate", "spot", "maintenance"] {
        for lifecycle in ["", LIFECYCLE] {
            let (config, case) = (
                [SETTINGS, CLUSTER, lifecycle].concat(),
                (scenario, lifecycle),
            );
            let mut rehearsed = rehearse(&format!("--json --scenario {scenario}"), &config).json();
            let rehearsed = rehearsed["rehearsals"][0].take();
            let first = if scenario == "warm-pool" {
                "Warmed:Stopped"
            } else {
                "InService"
            };
            let mut machine = Machine::in_group(&config, first);
            if !lifecycle.is_empty() {
                machine = machine.without_network_plugin();
            }
            let systemd = live(&machine, scenario, !lifecycle.is_empty());
            assert_eq!(rehearsed["calls"]["systemd"], json!(systemd), "{case:?}");
            for (name, requests) in [
                ("cloud", machine.cloud.requests()),
                ("cluster", machine.cluster.requests()),
            ] {
                let real = Vec::from_iter(requests.iter().map(Request::summary));
                let listed = rehearsed["calls"][name].as_array().unwrap().iter();
                let [ours, real] = [
                    kinds(listed.filter_map(Value::as_str)),
                    kinds(real.iter().map(String::as_str)),
                ];
                assert_eq!(ours, real, "{case:?}");
            }
            let shown = rehearsed["files"].as_array().unwrap().iter();
            let shown = shown.map(|it| {
                (
                    it["path"].as_str().unwrap().to_owned(),
                    it["content"].as_str().map(str::to_owned),
                )
            });
            let mut written = BTreeMap::new();
            for (path, (mode, _, bytes)) in machine.lasting_files() {
                let path = format!(
                    "/{}",
                    path.strip_prefix(machine.path("")).unwrap().display()
                );
                let text = (mode & 0o004 != 0).then(|| String::from_utf8(bytes).unwrap());
                written.extend(
                    (path.starts_with("/etc/") && !path.starts_with("/etc/nodeboot/"))
                        .then_some((path, text)),
                );
            }
            assert_eq!(BTreeMap::from_iter(shown), written, "{case:?}");
        }
    }
}
