//! Scripts: their order, their state, their deadlines and their children.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{CLUSTER, LIFECYCLE, Machine, eventually, script, tracer};

fn pid_in(machine: &Machine, file: &str) -> Pid {
    eventually(file, || machine.read(file).ends_with('\n'));
    Pid::from_raw(machine.read(file).trim().parse().unwrap())
}

fn is_running(pid: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
}

#[test]
fn scripts_run_in_stage_order_once_per_instance_or_per_boot() {
    let stages = [
        "post-ready",
        "post-bootstrap",
        "pre-kubelet",
        "pre-bootstrap",
        "failed",
        "pre-terminate",
    ];
    let each_boot = tracer("each", "pre-bootstrap") + "when = 'every-boot'\n";
    let machine = Machine::new(
        &[
            CLUSTER,
            &stages.map(|stage| tracer(stage, stage)).concat(),
            &each_boot,
        ]
        .concat(),
    );
    let launch = "pre-bootstrap each pre-kubelet post-bootstrap post-ready";
    for _ in 0..2 {
        machine.nodeboot("run").exits(0);
        assert_eq!(machine.trace(), launch);
    }
    machine.reboot();
    machine
        .nodeboot("plan")
        .exits(0)
        .says("post-ready: already ran on this instance");
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.trace(), format!("{launch} each"));

    machine.write(
        "var/lib/kubelet/pki/kubelet-client-current.pem",
        "the old node's",
    );
    machine.become_instance("i-0fedcba9876543210");
    machine
        .nodeboot("run")
        .exits(0)
        .says("came from a used machine");
    assert_eq!(machine.trace(), format!("{launch} each {launch}"));
    assert!(
        !machine
            .path("var/lib/kubelet/pki/kubelet-client-current.pem")
            .exists()
    );
}

#[test]
fn a_scripts_flood_of_output_is_bounded_and_keeps_its_end() {
    let machine = Machine::new(&script("flood", "pre-bootstrap", "seq 100000"));
    let ran = machine
        .nodeboot("run")
        .exits(0)
        .says("flood| 1\n")
        .says("lines left out")
        .says("flood| 100000\n");
    assert!(ran.stderr.lines().count() < 2100);
}

#[test]
fn facts_arrive_as_variables_and_a_shebang_is_obeyed() {
    let body = "\n  #!/usr/bin/env sh\r\necho \"$NODEBOOT_INSTANCE_TYPE $NODEBOOT_STAGE $NODEBOOT_PLACEMENT_GROUP\" >/dev/stderr\r\n";
    let machine = Machine::new(
        &[
            script("a", "pre-kubelet", body),
            script("b", "pre-kubelet", "#!/usr/bin/tail -n1\nlast line"),
        ]
        .concat(),
    );
    machine
        .cloud
        .model()
        .set("placement.group".parse().unwrap(), "$(false) `x`");
    machine
        .nodeboot("run")
        .exits(0)
        .says("a| m5.large pre-kubelet $(false) `x`\n")
        .says("b| last line");
}

#[test]
fn a_script_may_opt_out_of_failing_the_boot_and_is_tried_again_next_boot() {
    let optional = script("optional", "pre-kubelet", "echo optional >> trace; exit 2")
        + "on-failure = 'continue'\n";
    let machine = Machine::new(&[CLUSTER, &optional].concat());
    machine
        .nodeboot("run")
        .exits(0)
        .says("warning: pre-kubelet optional: it exited with status 2");
    machine.nodeboot("run").exits(0);
    assert!(machine.kubelet_runs());
    machine.reboot();
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.trace(), "optional optional");
}

#[test]
fn a_timeout_kills_the_whole_group_and_shows_systemds_pending_jobs() {
    let stuck = script(
        "stuck",
        "pre-kubelet",
        "trap '' TERM; sleep 600 & echo $! > child; wait",
    ) + "timeout = '2s'\n";
    let machine = Machine::new(&[CLUSTER, &stuck].concat());
    machine.write("testbed/jobs", " 91 late.service start waiting\n");
    machine
        .nodeboot("run")
        .exits(1)
        .says("did not finish within 2s (pending systemd jobs: late.service start waiting)");
    let child = pid_in(&machine, "child");
    eventually("the child to end", || !is_running(child));
    assert!(!machine.kubelet_runs());
}

#[test]
fn a_daemon_that_holds_the_output_open_delays_nothing_and_survives() {
    let body = "(for i in $(seq 3000); do echo tick || exit; echo >> ticks; sleep 0.02; done) & echo $! > daemon";
    let machine = Machine::new(&script("daemon", "pre-bootstrap", body));
    machine.nodeboot("run").exits(0);
    let (daemon, ticks) = (pid_in(&machine, "daemon"), machine.read("ticks").len());
    eventually("the daemon to go on writing", || {
        machine.read("ticks").len() > ticks + 5
    });
    kill(daemon, Signal::SIGKILL).unwrap();
}

#[test]
fn a_script_that_outlived_a_killed_run_is_ended_before_it_is_repeated() {
    let body = "[ -e first ] || { echo $$ > first; sleep 600; }";
    let machine = Machine::new(
        &[
            tracer("done", "pre-bootstrap"),
            script("slow", "pre-bootstrap", body),
        ]
        .concat(),
    );
    let running = machine.start("run");
    running.wait_for_log("waiting for the script slow");
    let first = pid_in(&machine, "first");
    drop(running);
    assert!(is_running(first));
    machine.nodeboot("run").exits(0);
    eventually("the orphan to end", || !is_running(first));
    assert_eq!(machine.trace(), "done");
}

#[test]
fn a_script_may_ask_for_one_reboot_and_the_boot_resumes_after_it() {
    let kernel = script(
        "kernel",
        "pre-bootstrap",
        "echo kernel >> trace; touch \"$NODEBOOT_REBOOT_FILE\"",
    );
    let config = [CLUSTER, LIFECYCLE, &tracer("next", "pre-kubelet"), &kernel].concat();
    let machine = Machine::in_group(&config, "InService");
    for _ in 0..2 {
        machine.nodeboot("run").exits(0);
        assert_eq!(machine.systemctl().last().unwrap(), "reboot --no-block");
    }
    assert!(machine.completions().is_empty() && !machine.kubelet_runs());
    machine.reboot();
    machine.nodeboot("run").exits(0);
    assert_eq!(
        (machine.trace(), machine.completions()),
        ("kernel next".to_owned(), vec!["ready CONTINUE".to_owned()])
    );

    machine.configure(&(config + "when = 'every-boot'\n"));
    machine.reboot();
    machine.nodeboot("run").exits(1).says("a second reboot");
}

#[test]
fn two_runs_at_once_do_the_work_once() {
    let slow = script(
        "slow",
        "pre-bootstrap",
        "echo slow >> trace; until [ -e go ]; do sleep 0.05; done",
    );
    let machine = Machine::in_group(&[CLUSTER, LIFECYCLE, &slow].concat(), "InService");
    let first = machine.start("run");
    eventually("the script", || machine.trace() == "slow");
    let second = machine.start("run");
    second.wait_for_log("waiting for another nodeboot");
    machine.write("go", "");
    first.wait().exits(0);
    second.wait().exits(0);
    assert_eq!(
        (machine.trace().as_str(), machine.completions().len()),
        ("slow", 1)
    );
}

#[test]
fn a_script_that_opts_in_has_its_last_lines_in_its_error() {
    let body = r"seq 3000; printf 'no \033[1mspace\n\npassword=hunter2\n'; exit 1";
    let quiet = [CLUSTER, &script("a", "pre-kubelet", body)].concat();
    let machine = Machine::new(&quiet);
    let error = || {
        machine.nodeboot("run").exits(1);
        machine.status()["error"].as_str().unwrap().to_owned()
    };
    let cause = "pre-kubelet a: it exited with status 1";
    assert_eq!(error(), cause);
    machine.configure(&format!("{quiet}error-lines = 3"));
    let quoted = format!("{cause}\n  | 3000\n  | no space\n  | password= <hidden>");
    assert_eq!(error(), quoted);
    assert!(machine.read("dev/console").contains(&quoted));

    let slow = script("a", "pre-kubelet", "echo stuck here; sleep 600");
    machine.configure(&format!("{CLUSTER}{slow}error-lines = 3\ntimeout = '3s'"));
    assert!(error().ends_with("within 3s\n  | stuck here"));
    machine.configure(&format!("{quiet}error-lines = 51"));
    machine.reboot();
    machine.nodeboot("run").exits(2).says("use 50 or fewer");
}
