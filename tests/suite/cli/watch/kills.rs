//! A `watch` that is killed at any point.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::{Reply, Request};

use super::{launched, phase, pods};
use crate::support::{Running, eventually, script, tracer};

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
