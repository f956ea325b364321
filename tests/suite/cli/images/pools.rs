//! Pulls while an instance warms, and when it is called out of its pool.

use super::{APP, PULL_APP, SOCKET, node, report};
use crate::support::eventually;
use crate::support::runtime::Runtime;

#[test]
fn a_warming_instance_answers_its_hook_only_once_it_has_pulled_with_the_kubelet_down() {
    let (machine, runtime) = node(PULL_APP, "Warmed:Stopped");
    runtime.model().is_stalled = true;
    let run = machine.start("run");
    run.wait_for_log("waiting for the runtime to have 1 image(s)");
    assert!(machine.completions().is_empty());
    runtime.model().is_stalled = false;
    run.wait().exits(0).says("parked");
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
    assert!(!machine.kubelet_runs() && runtime.model().images.contains(APP));
    assert!(
        machine
            .systemctl()
            .iter()
            .any(|it| it.ends_with("start containerd.service"))
    );
}

#[test]
fn the_launch_out_of_a_pool_pulls_again_only_if_the_stop_lost_the_images() {
    for is_lost in [false, true] {
        let (machine, _warm) = node(PULL_APP, "Warmed:Stopped");
        machine.nodeboot("run").exits(0);
        machine.move_to("InService");
        machine.reboot();
        let runtime = Runtime::at(&machine.path(SOCKET));
        runtime
            .model()
            .images
            .extend((!is_lost).then(|| APP.to_owned()));
        machine.nodeboot("run").exits(0);
        assert_eq!(runtime.pulls().len(), usize::from(is_lost));
    }
}

#[test]
fn watch_pulls_for_the_launch_that_it_makes_and_goes_on_watching_meanwhile() {
    let (machine, runtime) = node(PULL_APP, "Warmed:Running");
    machine.nodeboot("run").exits(0);
    runtime.model().images.clear();
    runtime.model().is_stalled = true;
    let watch = machine.start("watch");
    machine.move_to("InService");
    watch.wait_for_log("hook ready: CONTINUE");
    machine.nodeboot("status --wait").exits(0);
    eventually("the launch", || {
        machine.completions().len() == 2 && runtime.pulls().len() == 2
    });
    machine.move_to("Terminated");
    eventually("the way out", || machine.completions().len() == 3);
    runtime.model().is_stalled = false;
    eventually("the pull", || report(&machine)["result"] == "pulled");
}

#[test]
fn a_call_into_service_does_not_wait_for_the_pools_pulls_which_go_on() {
    let (machine, runtime) = node(PULL_APP, "Warmed:Running");
    runtime.model().is_stalled = true;
    let run = machine.start("run");
    run.wait_for_log("waiting for the runtime to have");
    machine.move_to("InService");
    run.wait_for_log("result: in-service");
    assert!(machine.kubelet_runs());
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
    runtime.model().is_stalled = false;
    run.wait().exits(0);
    assert_eq!(runtime.pulls(), [APP]);
}

#[test]
fn a_failed_pull_parks_the_instance_all_the_same_unless_it_is_waited_for() {
    for (wait, code, answers) in [(false, 0, 1), (true, 1, 0)] {
        let config = format!("{PULL_APP}images.wait = {wait}\n");
        let (machine, runtime) = node(&config, "Warmed:Stopped");
        runtime.refuse(APP, 3, "no such platform");
        machine.nodeboot("run").exits(code).says("no such platform");
        assert_eq!(machine.completions(), vec!["ready CONTINUE"; answers]);
    }
}

#[test]
fn the_runtime_is_stopped_again_where_a_unit_must_start_before_it() {
    let unit = "[[units]]\nname = 'early.service'\ncontent = '[Service]'\nbefore-kubelet = true\n";
    let (machine, _runtime) = node(&format!("{PULL_APP}{unit}"), "Warmed:Running");
    machine.nodeboot("run").exits(0);
    let calls = machine.systemctl();
    assert_eq!(calls.last().unwrap(), "stop containerd.service");
    assert!(!calls.iter().any(|it| it.ends_with(" start early.service")));
}
