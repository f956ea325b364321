//! Pulls beside a launch: what they hold up, and what they do not.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{APP, PULL_APP, SOCKET, node, report};
use crate::support::runtime::Runtime;
use crate::support::{Machine, eventually, tracer};

fn heartbeats(machine: &Machine) -> usize {
    let calls = machine.api_calls().into_iter();
    calls.filter(|it| it.contains("Heartbeat")).count()
}

#[test]
fn a_stalled_pull_holds_up_neither_the_hook_nor_another_run_nor_a_scale_in() {
    let (machine, runtime) = node(PULL_APP, "InService");
    runtime.model().is_stalled = true;
    let mut run = machine.start("run");
    machine.nodeboot("status --wait").exits(0);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
    eventually("the pull to show", || {
        report(&machine)["steps"][0]["detail"] == format!("waiting for the runtime to fetch {APP}")
    });
    machine.nodeboot("run --skip start").exits(0);
    let _watch = machine.start("watch");
    machine.move_to("Terminated");
    eventually("the way out", || machine.completions().len() == 2);
    assert!(!run.has_exited());

    runtime.model().is_stalled = false;
    run.wait().exits(0);
    assert_eq!(runtime.pulls(), [APP]);
    let shown = machine.nodeboot("status").says("Images at");
    shown.says("pulled 3.0 MiB");
}

#[test]
fn pulls_begin_before_the_node_is_ready_in_order_and_a_few_at_a_time_from_each_registry() {
    let images = ["a:1", "b:1", "docker.io/library/a:1", "c:1", "d:1", APP];
    let (machine, runtime) = node(&format!("images.pull = {images:?}\n"), "InService");
    let machine = machine.without_network_plugin();
    runtime.model().is_stalled = true;
    let run = machine.start("run");
    eventually("one to wait its turn", || {
        let details = report(&machine)["steps"].to_string();
        runtime.pulls().len() >= 4 && details.contains("waiting for its turn")
    });
    let mut begun = runtime.pulls();
    begun.sort();
    assert_eq!(begun, ["a:1", "b:1", "c:1", APP]);
    runtime.model().is_stalled = false;
    machine.turn_ready();
    run.wait().exits(0);
    assert_eq!(runtime.pulls().len(), 5);
}

#[test]
fn a_repeat_pulls_only_what_the_runtime_lacks_and_plan_says_which() {
    let (machine, runtime) = node("images.pull = ['a:1', 'b:1']\n", "InService");
    machine.nodeboot("run").exits(0);
    machine.nodeboot("plan").exits(0).never_says("pull ");
    runtime.model().images.remove("b:1");
    let planned = machine.nodeboot("plan --diff").exits(0);
    planned.says("pull b:1").never_says("pull a:1");
    machine.nodeboot("run").exits(0);
    assert_eq!(runtime.pulls()[2..], ["b:1"]);
    assert_eq!(report(&machine)["steps"][0]["outcome"], "skipped");
}

#[test]
fn a_failed_pull_is_a_warning_with_the_runtimes_cause_and_spares_the_others() {
    let config = "metrics.file = '/m.prom'\nimages.pull = ['gone:1', 'a:1']\n";
    let (machine, runtime) = node(config, "InService");
    let cause = "GET \"https://cdn.example/blob?signature=canary\": 100% not found";
    runtime.refuse("gone:1", 5, cause);
    let ran = machine.nodeboot("run").exits(0).never_says("canary");
    ran.says("gone:1: GET \"https://cdn.example/blob?… 100% not found");
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
    assert_eq!(machine.status()["result"], "in-service");
    assert_eq!(report(&machine)["result"], "incomplete");
    assert!(machine.read("dev/console").contains("gone:1"));
    assert!(
        machine
            .read("m.prom")
            .contains("nodeboot_warnings{run=\"images\"} 1")
    );
    assert!(runtime.model().images.contains("a:1"));
}

#[test]
fn with_wait_the_hook_and_the_last_scripts_are_held_under_heartbeats_through_refusals() {
    let config = format!(
        "{PULL_APP}images.wait = true\n{}",
        tracer("last", "post-ready")
    );
    let (machine, runtime) = node(&config, "InService");
    runtime.refuse(APP, 5, "not found");
    let run = machine.start("run");
    run.wait_for_log("waiting for the runtime to have 1 image(s)");
    let before = heartbeats(&machine);
    eventually("heartbeats", || heartbeats(&machine) >= before + 2);
    assert!(machine.kubelet_runs() && machine.completions().is_empty());
    assert_eq!(machine.trace(), "");
    runtime.model().refusals.clear();
    run.wait().exits(0);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
    assert_eq!(machine.trace(), "last");
}

#[test]
fn with_wait_a_pull_that_never_ends_leaves_the_launch_undecided_and_a_repeat_finishes_it() {
    let config = format!("{PULL_APP}images.wait = true\nimages.timeout = '2s'\n");
    let (machine, runtime) = node(&config, "InService");
    runtime.model().is_stalled = true;
    let ran = machine.nodeboot("run").exits(1);
    ran.says("images: 1 of 1 missing; r.example/app:1: not pulled within 2s");
    assert!(machine.kubelet_runs() && machine.completions().is_empty());
    assert_eq!(machine.status()["lifecycle"]["setback"], "undecided");
    runtime.model().is_stalled = false;
    machine.configure(
        &machine
            .read("etc/nodeboot/config.toml")
            .replace("'2s'", "'5m'"),
    );
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
}

#[test]
fn a_restart_without_the_image_frees_a_boot_that_was_waiting_for_it() {
    for (wait, target) in [(true, "InService"), (false, "Warmed:Stopped")] {
        let (machine, runtime) = node(&format!("{PULL_APP}images.wait = {wait}\n"), target);
        runtime.model().is_stalled = true;
        let stuck = machine.start("run");
        stuck.wait_for_log("waiting for the runtime to have 1 image(s)");
        let config = machine.read("etc/nodeboot/config.toml");
        machine.configure(&config.replace(PULL_APP, ""));
        kill(Pid::from_raw(stuck.id() as i32), Signal::SIGTERM).unwrap();
        stuck.wait();
        machine.nodeboot("run").exits(0);
        assert_eq!(machine.completions(), ["ready CONTINUE"]);
    }
}

#[test]
fn a_node_that_has_launched_comes_back_from_a_reboot_without_its_images_despite_wait() {
    let (machine, _first) = node(&format!("{PULL_APP}images.wait = true\n"), "InService");
    machine.nodeboot("run").exits(0);
    machine.reboot();
    let runtime = Runtime::at(&machine.path(SOCKET));
    runtime.refuse(APP, 5, "not found");
    machine.nodeboot("run").exits(0).says("not found");
    assert_eq!(machine.status()["result"], "in-service");
}

#[test]
fn being_stopped_after_the_boot_is_no_failure_and_the_pulls_show_as_interrupted() {
    let (machine, runtime) = node(PULL_APP, "InService");
    runtime.model().is_stalled = true;
    let run = machine.start("run");
    run.wait_for_log("result: in-service");
    run.wait_for_log("waiting for the runtime to fetch");
    kill(Pid::from_raw(run.id() as i32), Signal::SIGTERM).unwrap();
    run.wait().exits(0);
    assert_eq!(machine.status()["result"], "in-service");
    assert_eq!(report(&machine)["result"], "interrupted");
}

#[test]
fn a_later_run_takes_over_from_one_that_is_still_pulling_an_older_list() {
    let (machine, runtime) = node(PULL_APP, "InService");
    runtime.model().is_stalled = true;
    let earlier = machine.start("run");
    earlier.wait_for_log("waiting for the runtime to fetch");
    machine.configure(&machine.read("etc/nodeboot/config.toml").replace(APP, "b:1"));
    let later = machine.start("run");
    earlier.wait().exits(0).says("give way to a later run");
    runtime.model().is_stalled = false;
    later.wait().exits(0);
    assert_eq!(report(&machine)["result"], "pulled");
    assert_eq!(report(&machine)["steps"][0]["name"], "b:1");
}

#[test]
fn emptying_the_list_stops_an_earlier_runs_pulls_and_removes_their_report() {
    let (machine, runtime) = node(PULL_APP, "InService");
    runtime.model().is_stalled = true;
    let earlier = machine.start("run");
    earlier.wait_for_log("result: in-service");
    eventually("the report", || !report(&machine).is_null());
    let config = machine.read("etc/nodeboot/config.toml");
    machine.configure(&config.replace(PULL_APP, ""));
    // It cannot know that the list is empty.
    let partial = machine.nodeboot("plan --no-user-data").exits(0);
    partial.never_says("stop any pulls");
    machine.nodeboot("run --no-user-data").exits(0);
    for command in ["plan", "plan --diff", "plan --json"] {
        machine.nodeboot(command).exits(0).says("stop any pulls");
    }
    assert_eq!(report(&machine)["result"], "running");
    machine.nodeboot("run").exits(0);
    earlier.wait().exits(0).says("give way to a later run");
    assert_eq!(report(&machine), json!(null));
    machine
        .nodeboot("plan")
        .exits(0)
        .never_says("stop any pulls");
}

#[test]
fn an_image_that_never_had_its_turn_says_so_when_the_time_is_up() {
    let config = "images = { parallel = 1, timeout = '3s', pull = ['a:1', 'b:1'] }\n";
    let (machine, runtime) = node(config, "InService");
    runtime.model().is_stalled = true;
    let ran = machine.nodeboot("run").exits(0);
    ran.never_says("b:1: not pulled within 3s: the runtime was still fetching it");
    assert!(!runtime.pulls().contains(&"b:1".to_owned()));
}

#[test]
fn a_runtime_that_listens_but_is_frozen_is_named_when_the_time_is_up() {
    let machine = Machine::new(&format!("{PULL_APP}images.timeout = '1s'"));
    machine.write("run/containerd/other", "");
    let _frozen = std::os::unix::net::UnixListener::bind(machine.path(SOCKET)).unwrap();
    let ran = machine.nodeboot("run").exits(0);
    ran.says("not pulled within 1s: the container runtime does not answer");
}

#[test]
fn a_boot_that_fails_does_not_stay_for_its_pulls() {
    let failing = crate::support::script("bad", "post-ready", "exit 3");
    let (machine, runtime) = node(&format!("{PULL_APP}{failing}"), "InService");
    runtime.model().is_stalled = true;
    machine.nodeboot("run").exits(1).says("status 3");
}

#[test]
fn a_runtime_that_comes_up_late_is_waited_for_and_one_that_never_does_is_named() {
    let machine = Machine::new(&format!("{PULL_APP}images.timeout = '1s'"));
    let ran = machine
        .nodeboot("run")
        .exits(0)
        .says("there is no containerd.service");
    ran.says("not pulled within 1s: the container runtime does not answer");

    machine.write("usr/lib/systemd/system/containerd.service", "[Unit]\n");
    machine.configure(PULL_APP);
    let run = machine.start("run");
    run.wait_for_log("waiting for the container runtime");
    let runtime = Runtime::at(&machine.path(SOCKET));
    run.wait().exits(0);
    assert_eq!(runtime.pulls(), [APP]);
    let start = "--no-block start containerd.service".to_owned();
    assert!(machine.systemctl().contains(&start));
    assert_eq!(report(&machine)["warnings"], json!([]));
}

#[test]
fn the_socket_is_the_one_that_the_kubelet_gets_its_images_from() {
    let theirs =
        "[Service]\nExecStart=/usr/bin/kubelet --container-runtime-endpoint=unix:///run/x.sock\n";
    for (kubelet, socket) in [
        ("flavor = 'k3s'", "run/k3s/containerd/containerd.sock"),
        ("flavor = 'kubeadm'", "run/x.sock"),
        (
            "flavor = 'kubeadm'\nconfig.imageServiceEndpoint = 'unix:///run/y.sock'",
            "run/y.sock",
        ),
        (
            "flags = ['--container-runtime-endpoint=unix:///run/crio/crio.sock']",
            "run/crio/crio.sock",
        ),
    ] {
        let cluster = if kubelet.contains("flavor") {
            ""
        } else {
            crate::support::CLUSTER
        };
        let machine = Machine::new(&format!("{PULL_APP}[kubelet]\n{kubelet}\n{cluster}"));
        if kubelet.contains("kubeadm") {
            machine.write("usr/lib/systemd/system/kubelet.service", theirs);
        }
        machine.write("usr/lib/systemd/system/k3s-agent.service", "[Unit]\n");
        let runtime = Runtime::at(&machine.path(socket));
        let _run = machine.start("run");
        eventually(kubelet, || runtime.pulls() == [APP]);
    }
}
