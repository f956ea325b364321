//! `watch`: warm pools, termination, spot and the other notices.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::{Reply, Request};
use serde_json::{Value, json};

use crate::support::{CLUSTER, LIFECYCLE, Machine, Running, eventually, script, tracer};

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
fn the_kubelet_stays_down_in_the_pool_across_reboots() {
    let slow = script(
        "slow",
        "pre-kubelet",
        "[ -e rebooted ] || { echo $$ > started; sleep 600; }",
    );
    let machine = Machine::in_group(&[CLUSTER, LIFECYCLE, &slow].concat(), "Warmed:Stopped");
    let interrupted = machine.start("run");
    eventually("the script", || machine.path("started").exists());
    kill(Pid::from_raw(interrupted.id() as i32), Signal::SIGTERM).unwrap();
    interrupted.wait().exits(1);
    assert!(machine.completions().is_empty());
    machine.write("rebooted", "");
    for _ in 0..2 {
        machine.reboot();
        machine.nodeboot("run").exits(0).says("parked");
        assert!(!machine.kubelet_runs() && !machine.path("run/nodeboot/gate-open").exists());
        assert_eq!(machine.completions(), ["ready CONTINUE"]);
    }
}

#[test]
fn a_missing_target_is_waited_for_where_there_is_a_pool() {
    let machine = Machine::in_group(
        &[CLUSTER, LIFECYCLE, "warm-pool = true"].concat(),
        "Warmed:Stopped",
    );
    let target = machine.cloud.model().group.target.take();
    let running = machine.start("run");
    running.wait_for_log("target-lifecycle-state");
    machine.cloud.model().group.target = target;
    running.wait().exits(0).says("parked");
}

#[test]
fn each_transition_completes_its_own_hook_once_through_every_kind_of_pool() {
    for pool in ["Warmed:Stopped", "Warmed:Running", "Warmed:Hibernated"] {
        let scripts = [
            tracer("once", "pre-bootstrap"),
            tracer("launch", "pre-bootstrap") + "when = 'every-launch'\n",
            tracer("ready", "post-ready"),
            script("bye", "pre-terminate", "echo $NODEBOOT_REASON >> trace"),
        ];
        let machine = launched(&scripts.concat(), pool);
        let mut expected = vec!["ready CONTINUE"];
        for _ in 0..2 {
            assert!(!machine.kubelet_runs());
            machine.move_to("InService");
            if pool == "Warmed:Stopped" {
                machine.reboot();
                machine.nodeboot("run").exits(0);
            }
            let _watch = machine.start("watch");
            reaches(&machine, "in-service");
            assert!(machine.kubelet_runs() && !is_cordoned(&machine));
            machine.cluster.model().pods = vec![Pod::named("web")];
            machine.move_to(pool);
            reaches(&machine, "warm");
            assert!(is_cordoned(&machine) && pods(&machine).is_empty());
            expected.extend(["ready CONTINUE", "drain CONTINUE"]);
            assert_eq!(machine.completions(), expected);
        }
        assert_eq!(
            machine.trace(),
            "once launch launch ready warm-pool launch warm-pool"
        );
        assert!(
            machine
                .cloud
                .model()
                .group
                .calls
                .iter()
                .all(|call| call.accepted || call.result.is_empty())
        );
    }
}

#[test]
fn an_instance_called_into_service_while_it_warms_is_not_continued_before_ready() {
    let slow = script(
        "slow",
        "pre-kubelet",
        "touch started; until [ -e go ]; do sleep 0.05; done",
    );
    let machine = Machine::in_group(&[CLUSTER, LIFECYCLE, &slow].concat(), "Warmed:Running")
        .without_network_plugin();
    let running = machine.start("run");
    eventually("the script", || machine.path("started").exists());
    machine.move_to("InService");
    machine.write("go", "");
    running.wait_for_log("network plugin");
    assert!(machine.completions().is_empty());
    machine.turn_ready();
    running.wait().exits(0);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
}

#[test]
fn a_ready_from_before_the_return_to_the_pool_does_not_count() {
    let machine = launched("", "InService");
    let watch = machine.start("watch");
    machine.move_to("Warmed:Running");
    reaches(&machine, "warm");
    machine.program("systemctl", "#!/bin/sh\n");
    machine.move_to("InService");
    watch.wait_for_log("not from this start of the kubelet");
    machine.turn_ready();
    reaches(&machine, "in-service");
}

#[test]
fn termination_drains_runs_scripts_and_completes_after_a_steady_state_with_no_calls() {
    let parting = script("fails", "pre-terminate", "false") + &tracer("bye", "pre-terminate");
    let machine = launched(
        &(parting + "[metrics]\nfile = '/var/lib/metrics/nodeboot.prom'"),
        "InService",
    );
    machine.cluster.model().pods = vec![
        Pod::named("web"),
        Pod {
            is_daemon: true,
            ..Pod::named("agent")
        },
    ];
    let calls = || {
        (
            machine.cloud.model().group.calls.len(),
            machine.cluster.request_count(),
        )
    };
    let (before, _watch) = (calls(), machine.start("watch"));
    lets_watch_poll(&machine);
    assert_eq!(calls(), before);

    machine.move_to("Terminated");
    reaches(&machine, "terminated");
    assert_eq!(machine.completions(), ["ready CONTINUE", "drain CONTINUE"]);
    assert_eq!(
        (pods(&machine), machine.trace()),
        (vec!["agent".to_owned()], "bye".to_owned())
    );
    let events = machine.cluster.model().events.clone();
    assert_eq!(
        events[1..],
        [
            "Cordoned: the instance is being terminated",
            "Drained: 1 pod(s) evicted: the instance is being terminated"
        ]
    );
    let metrics = || machine.read("var/lib/metrics/nodeboot.prom");
    eventually("metrics", || {
        metrics().contains(r#"nodeboot_run_duration_seconds{run="notice",result="terminated"} "#)
    });
    assert!(metrics().contains(
        r#"nodeboot_step_duration_seconds{run="boot",step="node ready",outcome="done"} "#
    ));
    machine
        .nodeboot("status")
        .exits(0)
        .says("hook drain")
        .says("Lifecycle: terminated");
    machine.reboot();
    machine.nodeboot("run").exits(1).says("being terminated");
}

#[test]
fn the_hook_is_completed_for_a_node_that_never_joined_and_with_the_log_closed() {
    for config in ["kubelet.ready-timeout = '10m'", "kubelet.max-pods = 'lots'"] {
        let machine = Machine::in_group(&[config, CLUSTER, LIFECYCLE].concat(), "InService");
        machine.program("systemctl", "#!/bin/sh\n");
        let booting = machine.start("run");
        booting.wait_for_log(if config.contains("lots") {
            "ABANDON"
        } else {
            "waiting for Node"
        });
        let mut watch = machine
            .command("watch")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        drop(watch.stderr.take());
        machine.move_to("Terminated");
        assert_ne!(booting.wait().code, 0);
        eventually("CONTINUE", || {
            machine
                .completions()
                .last()
                .is_some_and(|last| last == "drain CONTINUE")
        });
        kill(Pid::from_raw(watch.id() as i32), Signal::SIGTERM).unwrap();
        assert!(watch.wait().unwrap().success());
    }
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

#[test]
fn an_api_server_that_is_down_or_a_budget_that_never_yields_does_not_keep_the_hook_open() {
    for is_down in [true, false] {
        let machine = launched("drain-timeout = '2s'", "InService");
        machine.cluster.model().pods = vec![Pod {
            is_protected: true,
            ..Pod::named("db")
        }];
        machine
            .cluster
            .intercept(move |_| is_down.then(Reply::silence));
        let watch = machine.start("watch");
        machine.move_to("Terminated");
        reaches(&machine, "terminated");
        assert_eq!(machine.completions(), ["ready CONTINUE", "drain CONTINUE"]);
        watch.wait_for_log(if is_down {
            "gave up on the API server"
        } else {
            "default/db (held by a disruption budget)"
        });
        assert_eq!(pods(&machine), ["db"]);
    }
}

#[test]
fn a_spot_notice_breaks_into_a_slow_drain_fits_it_to_the_notice_and_is_undone_on_return() {
    let machine = launched(
        &("rebalance = 'drain'\n".to_owned() + &tracer("bye", "pre-terminate")),
        "InService",
    );
    machine.cluster.model().pods = vec![Pod {
        is_protected: true,
        ..Pod::named("db")
    }];
    machine.cloud.model().items.insert(
        REBALANCE.to_owned(),
        json!({ "noticeTime": "2027-01-01T00:00:00Z" }).to_string(),
    );
    let watch = machine.start("watch");
    watch.wait_for_log("held by a disruption budget");
    let grace = || {
        let last = machine
            .cluster
            .requests()
            .into_iter()
            .rfind(|request| request.path.ends_with("eviction"));
        serde_json::from_slice::<Value>(&last.unwrap().body).unwrap()["deleteOptions"]["gracePeriodSeconds"].as_u64()
    };
    assert_eq!(grace(), None);
    machine
        .cloud
        .model()
        .give_spot_notice(Duration::from_secs(35));
    eventually("a shortened grace period", || {
        grace().is_some_and(|seconds| seconds < 30)
    });
    machine.cluster.model().pods[0].is_protected = false;
    eventually("both notices answered", || {
        machine.status()["lifecycle"]["notices"]
            .as_array()
            .unwrap()
            .len()
            == 2
    });
    assert_eq!(machine.trace(), "bye");

    machine.cloud.model().items.clear();
    eventually("the uncordon", || !is_cordoned(&machine));
    machine
        .cloud
        .model()
        .give_spot_notice(Duration::from_secs(120));
    eventually("the second interruption", || machine.trace() == "bye bye");
    machine.move_to("Terminated");
    reaches(&machine, "terminated");
    assert_eq!(
        (machine.trace().as_str(), machine.completions().len()),
        ("bye bye", 2)
    );
}

#[test]
fn maintenance_is_ignored_cordoned_or_drained_and_only_our_own_cordon_is_undone() {
    let soon = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(300));
    let event = |state| {
        json!([{ "Code": "system-reboot", "State": state, "NotBefore": &soon[5..] }]).to_string()
    };
    for (response, was_cordoned) in [
        ("ignore", false),
        ("cordon", false),
        ("drain", false),
        ("drain", true),
    ] {
        let machine = launched(&format!("maintenance = '{response}'"), "InService");
        machine.cluster.model().pods = vec![Pod::named("web")];
        machine
            .cluster
            .model()
            .patch(&json!({ "spec": { "unschedulable": was_cordoned } }));
        let notices = |state, count| {
            machine
                .cloud
                .model()
                .items
                .insert("events/maintenance/scheduled".to_owned(), event(state));
            lets_watch_poll(&machine);
            eventually("the answer", || {
                machine.status()["lifecycle"]["notices"]
                    .as_array()
                    .unwrap()
                    .len()
                    == count
            });
        };
        let _watch = machine.start("watch");
        notices("active", usize::from(response != "ignore"));
        assert_eq!(
            (is_cordoned(&machine), pods(&machine).is_empty()),
            (response != "ignore", response == "drain")
        );
        machine.reboot();
        machine.nodeboot("run").exits(0);
        assert_eq!(is_cordoned(&machine), response != "ignore");
        notices("completed", 0);
        assert_eq!(is_cordoned(&machine), was_cordoned);
    }
}

/// Kills `watch` twice at each kind of request: once before it takes effect, and once after.
#[derive(Default)]
struct Assassin {
    victim: Option<Pid>,
    seen: BTreeMap<String, u32>,
    kills: u32,
    /// Removed once the kills at a heartbeat are over.
    hold: Option<PathBuf>,
}

impl Assassin {
    fn meets(&mut self, request: &Request) -> Option<Reply> {
        if request.path.starts_with("/latest") {
            return None;
        }
        let kind = format!(
            "{} {} {:?}",
            request.method,
            request.path,
            request.parameter("Action")
        );
        let is_heartbeat = kind.contains("RecordLifecycleActionHeartbeat");
        let times = self.seen.entry(kind).or_default();
        if *times == 2
            && is_heartbeat
            && let Some(hold) = self.hold.take()
        {
            std::fs::remove_file(hold).unwrap();
        }
        let victim = self.victim.take_if(|_| *times < 2)?;
        kill(victim, Signal::SIGKILL).unwrap();
        (*times, self.kills) = (*times + 1, self.kills + 1);
        (*times == 1).then(Reply::silence)
    }
}

#[test]
fn killed_at_every_step_of_every_state_watch_resumes_and_repeats_no_finished_script() {
    let suicide = |stage| {
        script(
            &format!("{stage}-kill"),
            stage,
            "mkdir killed-$NODEBOOT_STAGE && kill -9 $PPID; true",
        )
    };
    let scripts = [
        tracer("ready", "post-ready"),
        suicide("post-ready"),
        // A heartbeat goes out beside the scripts, and a script killed part-way rightly runs again.
        script(
            "hold",
            "pre-terminate",
            "while [ -e $NODEBOOT_ROOT/hold ]; do sleep 0.01; done",
        ),
        tracer("bye", "pre-terminate"),
        suicide("pre-terminate"),
    ];
    let machine = launched(&scripts.concat(), "Warmed:Running");
    let assassin = Arc::new(Mutex::new(Assassin::default()));
    let (at_cloud, at_cluster) = (assassin.clone(), assassin.clone());
    machine
        .cloud
        .intercept(move |request| at_cloud.lock().unwrap().meets(request));
    machine
        .cluster
        .intercept(move |request| at_cluster.lock().unwrap().meets(request));

    let mut watch: Option<Running> = None;
    let mut goes_on_until = |what: &str, done: &dyn Fn() -> bool| {
        assassin.lock().unwrap().seen.clear();
        eventually(what, || {
            let mut assassin = assassin.lock().unwrap();
            if watch.as_mut().is_none_or(Running::has_exited) {
                assassin.victim = Some(Pid::from_raw(
                    watch.insert(machine.start("watch")).id() as i32
                ));
            }
            drop(assassin);
            done()
        });
        assert!(!machine.cloud.model().group.is_waiting());
    };
    for (target, expected) in [
        ("InService", "in-service"),
        ("Warmed:Running", "warm"),
        ("InService", "in-service"),
    ] {
        machine.cluster.model().pods = vec![Pod::named("web")];
        if expected == "warm" {
            machine.write("hold", "");
            assassin.lock().unwrap().hold = Some(machine.path("hold"));
        }
        machine.move_to(target);
        goes_on_until(expected, &|| phase(&machine) == expected);
    }
    machine
        .cloud
        .model()
        .give_spot_notice(Duration::from_secs(120));
    goes_on_until("the spot drain", &|| {
        machine.status()["lifecycle"]["notices"][0].is_string()
    });
    machine.move_to("Terminated");
    goes_on_until("the end", &|| phase(&machine) == "terminated");

    let hooks = ["ready", "ready", "drain", "ready", "drain"];
    assert_eq!(
        machine.completions(),
        hooks.map(|hook| format!("{hook} CONTINUE"))
    );
    assert_eq!(
        (machine.trace().as_str(), pods(&machine).len()),
        ("ready bye bye", 0)
    );
    assert!(assassin.lock().unwrap().kills > 30);
}

#[test]
fn status_shows_the_phase_while_a_run_is_still_waiting_for_metadata() {
    let machine = launched("", "Warmed:Stopped");
    machine.reboot();
    machine.cloud.intercept(|_| Some(Reply::silence()));
    let _running = machine.start("run");
    eventually("a report", || machine.nodeboot("status").code == 0);
    assert_eq!(phase(&machine), "warm");
}
