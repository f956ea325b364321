//! Hooks are guarded from the moment that `[lifecycle]` is known, with or without a plan.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeboot::testing::cluster::Pod;
use nodeboot::testing::ec2::{api_error, ec2_error};
use nodeboot::testing::server::Reply;
use nodeboot::testing::spec::{Cloud, Fact, Transition};

use crate::support::eks::{multipart, node_config};
use crate::support::{CLUSTER, LIFECYCLE, Machine, Vm, eventually, script, tracer};

/// An EKS node in a group, whose name only EC2's API can tell.
fn needing_a_look_up(native: &str) -> Machine {
    let machine = Machine::eks("");
    let cluster = format!(
        "cluster: {{name: prod, apiServerEndpoint: '{}', certificateAuthority: bm9uZQ==, cidr: 10.100.0.0/16}}",
        machine.cluster.url
    );
    machine.cloud.model().user_data = Some(node_config(&cluster).into());
    machine.configure(native);
    machine
        .cloud
        .model()
        .set(Fact::Hostname, "host.corp.example");
    let hooks = [
        ("ready", Transition::Launch),
        ("drain", Transition::Terminate),
    ];
    machine.cloud.model().group.hooks = hooks.map(|(name, on)| (name.to_owned(), on)).into();
    machine.move_to("InService");
    machine
}

fn deny_look_ups(machine: &Machine) {
    machine.cloud.intercept(|request| {
        (request.parameter("Action")? == "DescribeInstances")
            .then(|| ec2_error(403, "UnauthorizedOperation", "no"))
    });
}

fn heartbeats(machine: &Machine) -> usize {
    let calls = machine.cloud.model().group.calls.clone();
    calls
        .iter()
        .filter(|call| call.accepted && call.result.is_empty())
        .count()
}

fn brisk_lifecycle(more: &str) -> String {
    LIFECYCLE.replace(
        "\"launch\"",
        &format!("\"launch\", heartbeat-timeout = \"1s\"{more}"),
    )
}

#[test]
fn a_look_up_that_is_refused_runs_the_failed_scripts_and_abandons_the_launch() {
    let failed = script("ship", "failed", "echo \"$NODEBOOT_ERROR\" > trace");
    let machine = needing_a_look_up(&[LIFECYCLE, &failed].concat());
    deny_look_ups(&machine);
    machine.nodeboot("run").exits(1);
    assert_eq!(machine.completions(), ["ready ABANDON"]);
    for file in ["trace", "dev/console"] {
        assert!(
            machine
                .read(file)
                .contains("may not call ec2:DescribeInstances")
        );
    }
    assert_eq!(machine.status()["lifecycle"]["setback"], "abandoned");
    assert!(machine.systemctl().is_empty());
}

#[test]
fn a_program_that_cannot_give_its_version_abandons_the_launch_too() {
    let machine = needing_a_look_up(LIFECYCLE);
    machine.write("etc/eks/kubelet-version.txt", "unknown");
    machine
        .nodeboot("run")
        .exits(1)
        .says("version is unreadable");
    assert_eq!(machine.completions(), ["ready ABANDON"]);
}

#[test]
fn a_look_up_that_is_down_runs_the_failed_scripts_and_leaves_the_hook_alone() {
    let machine = needing_a_look_up(
        &[
            "metadata.timeout = '2s'",
            LIFECYCLE,
            &tracer("ship", "failed"),
        ]
        .concat(),
    );
    machine.cloud.intercept(|request| {
        (request.parameter("Action")? == "DescribeInstances").then(|| Reply::new(503, ""))
    });
    machine.nodeboot("run").exits(1).says("gave up");
    assert_eq!(
        (machine.trace().as_str(), machine.completions().len()),
        ("ship", 0)
    );
}

#[test]
fn a_bad_configuration_abandons_a_launch_out_of_a_warm_pool() {
    let machine = Machine::in_group(&[CLUSTER, LIFECYCLE].concat(), "Warmed:Stopped");
    machine.nodeboot("run").exits(0);
    machine.configure(&["kubelet.max-pods = 0", CLUSTER, LIFECYCLE].concat());
    machine.reboot();
    machine.move_to("InService");
    machine.nodeboot("run").exits(2);
    assert_eq!(machine.completions(), ["ready CONTINUE", "ready ABANDON"]);
}

#[test]
fn watch_answers_the_termination_hook_of_a_node_whose_look_ups_fail() {
    let machine = needing_a_look_up(&[LIFECYCLE, &tracer("last", "pre-terminate")].concat());
    deny_look_ups(&machine);
    let watch = machine.start("watch");
    watch.wait_for_log("watching for notices");
    assert_eq!(machine.api_calls(), [""; 0]);
    machine.move_to("Terminated");
    eventually("the hook", || machine.completions() == ["drain CONTINUE"]);
    assert_eq!(machine.trace(), "last");
}

#[test]
fn watch_drains_a_node_that_never_came_into_service_without_looking_anything_up() {
    let machine = needing_a_look_up(&["kubelet.ready-timeout = '1s'", LIFECYCLE].concat())
        .without_network_plugin();
    machine.nodeboot("run").exits(1).says("not Ready");
    eventually("the Node", || !machine.cluster.model().node().is_null());
    machine.cluster.model().pods = vec![Pod::named("web")];
    deny_look_ups(&machine);
    machine.move_to("Terminated");
    let watch = machine.start("watch");
    eventually("the hook", || machine.completions() == ["drain CONTINUE"]);
    assert!(machine.cluster.model().pods.is_empty() && !watch.log().contains("DescribeInstances"));
}

#[test]
fn watch_with_no_lifecycle_exits_without_a_call_to_any_api() {
    let machine = needing_a_look_up("");
    deny_look_ups(&machine);
    machine.nodeboot("watch").exits(0).says("nothing to watch");
    assert_eq!(machine.api_calls(), [""; 0]);
}

/// Its `[lifecycle]` is known, and its cluster is left to cloud-init.
fn awaiting_cloud_init() -> Machine {
    let machine = Machine::in_group(&["[kubelet]", &brisk_lifecycle("")].concat(), "InService");
    machine.cloud.model().user_data = Some(multipart(&["#!/bin/sh\ntrue"]).into());
    machine.write("run/cloud-init/enabled", "");
    machine
}

#[test]
fn heartbeats_cover_the_wait_for_cloud_init_to_supply_the_configuration() {
    let machine = awaiting_cloud_init();
    let running = machine.start("run");
    running.wait_for_log("waiting for cloud-init");
    eventually("heartbeats", || heartbeats(&machine) > 3);
    machine.write("etc/nodeboot/conf.d/cluster.toml", CLUSTER);
    machine.write("run/cloud-init/result.json", "{}");
    running.wait().exits(0);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
}

#[test]
fn a_termination_ends_the_wait_for_cloud_init_and_is_answered() {
    let machine = awaiting_cloud_init();
    let (running, _watch) = (machine.start("run"), machine.start("watch"));
    running.wait_for_log("waiting for cloud-init");
    machine.move_to("Terminated");
    running.wait().exits(1).says("being terminated");
    eventually("the hook", || machine.completions() == ["drain CONTINUE"]);
}

#[test]
fn an_instance_that_is_held_for_a_bad_configuration_is_kept_alive() {
    let held = brisk_lifecycle(", on-failure = 'hold'");
    let machine = Machine::in_group(
        &["kubelet.max-pods = 0", CLUSTER, &held].concat(),
        "InService",
    );
    machine.nodeboot("run").exits(2).says("held for inspection");
    let (before, _watch) = (heartbeats(&machine), machine.start("watch"));
    eventually("heartbeats", || heartbeats(&machine) > before + 3);
    machine.configure(&[CLUSTER, &held].concat());
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
}

#[test]
fn a_refused_look_up_leaves_a_running_node_alone_unless_its_hook_is_known_to_be_open() {
    for is_hook_readable in [false, true] {
        let machine = needing_a_look_up(&["kubelet.ready-timeout = '1s'", LIFECYCLE].concat())
            .without_network_plugin();
        machine.nodeboot("run").exits(1).says("not Ready");
        machine.turn_ready();
        machine.cluster.model().pods = vec![Pod::named("web")];
        machine.cloud.intercept(move |request| {
            let is_denied =
                request.parameter("Action")? == "DescribeInstances" || !is_hook_readable;
            is_denied
                .then(|| api_error(403, "AccessDenied", "no"))
                .map(|other| match request.parameter("Version").as_deref() {
                    Some("2016-11-15") => ec2_error(403, "UnauthorizedOperation", "no"),
                    _ => other,
                })
        });
        machine.nodeboot("run").exits(1);
        assert_eq!(machine.kubelet_runs(), !is_hook_readable);
        assert_eq!(machine.cluster.model().pods.is_empty(), is_hook_readable);
        assert_eq!(machine.completions() == ["ready ABANDON"], is_hook_readable);
    }
}

#[test]
fn watch_answers_from_the_machines_own_files_while_user_data_is_down() {
    for timeout in ["1s", "1h"] {
        let config = format!("metadata.timeout = '{timeout}'\n{LIFECYCLE}");
        let machine = Machine::in_group(&config, "Terminated");
        (machine.cloud).intercept(|request| {
            request
                .path
                .ends_with("user-data")
                .then(|| Reply::new(500, ""))
        });
        let _watch = machine.start("watch");
        eventually("the hook", || machine.completions() == ["drain CONTINUE"]);
    }
}

#[test]
fn a_hold_outlasts_a_retry_that_is_cut_short() {
    let held = brisk_lifecycle(", on-failure = 'hold'");
    let with = |body| [CLUSTER, &held, &script("try", "pre-kubelet", body)].concat();
    let machine = Machine::in_group(&with("false"), "InService");
    machine.nodeboot("run").exits(1).says("held for inspection");
    machine.configure(&with(
        "echo begun > trace; until test -e go; do sleep 0.1; done",
    ));
    let retry = machine.start("run");
    eventually("the script", || machine.trace() == "begun");
    drop(retry);
    machine.write("go", "");
    machine.nodeboot("run --skip start").exits(0);

    let (before, _watch) = (heartbeats(&machine), machine.start("watch"));
    eventually("heartbeats", || heartbeats(&machine) > before + 3);
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
    assert!(machine.status()["lifecycle"]["setback"].is_null());
}

#[test]
fn a_run_that_does_not_know_of_the_launch_hook_leaves_it_to_one_that_does() {
    for (keys, setback) in [(", on-failure = 'hold'", Some("held")), ("", None)] {
        let machine = Machine::in_group(CLUSTER, "InService");
        let body = "test -e mended";
        let user_data = brisk_lifecycle(keys) + &script("try", "pre-kubelet", body);
        machine.cloud.model().user_data = Some(user_data.into());
        match setback {
            Some(_) => machine.nodeboot("run").exits(1),
            None => machine.nodeboot("run --skip scripts --skip hooks").exits(0),
        };
        machine.nodeboot("run --no-user-data").exits(0);
        assert_eq!(machine.status()["lifecycle"]["setback"].as_str(), setback);

        machine.write("mended", "");
        machine.nodeboot("run").exits(0);
        assert_eq!(machine.completions(), ["ready CONTINUE"]);
    }
}

#[test]
fn a_disk_that_never_opens_holds_up_no_heartbeat_and_no_signal() {
    // The first is opened to be identified, and the second to be locked.
    for (name, serial) in [("nvme1n1", "vol0123"), ("vdb", "data")] {
        let hooks = LIFECYCLE.replace(r#""launch""#, r#""launch", heartbeat-timeout = "1s""#);
        let volume = format!("volumes = [{{ serial = '{serial}', mount = '/data' }}]");
        let vm = Vm::on(Cloud::Aws, &[volume, hooks].concat());
        vm.add_disk("vda", 1 << 30, &[]);
        vm.mount_root("vda");
        vm.add_disk(
            name,
            1 << 30,
            &[("device/serial", serial), ("serial", serial)],
        );
        // Opening a pipe that nobody writes to blocks, as opening a dead disk does.
        let node = vm.path("dev").join(name);
        std::fs::remove_file(&node).unwrap();
        nix::unistd::mkfifo(&node, nix::sys::stat::Mode::S_IRWXU).unwrap();

        let run = vm.start("run");
        run.wait_for_log(&format!("waiting for /dev/{name} to answer"));
        let before = vm.cloud.hook_calls().len();
        eventually("a heartbeat", || vm.cloud.hook_calls().len() > before);
        kill(Pid::from_raw(run.id() as i32), Signal::SIGTERM).unwrap();
        run.wait().exits(1).says("stopped by a signal");
    }
}

#[test]
fn a_run_starts_a_watch_that_had_exited_before_the_configuration_was_mended() {
    let start = "start --no-block nodeboot-watch.service".to_owned();
    for (before, code) in [("this is no TOML", 2), (CLUSTER, 0)] {
        let machine = Machine::in_group(before, "InService");
        let wants = machine.path("etc/systemd/system/multi-user.target.wants");
        std::fs::create_dir_all(&wants).unwrap();
        std::os::unix::fs::symlink("/dev/null", wants.join("nodeboot-watch.service")).unwrap();
        machine.nodeboot("watch").exits(code);
        machine.configure(&[CLUSTER, LIFECYCLE].concat());
        machine.nodeboot("plan").exits(0).says(&start);
        for _ in 0..2 {
            machine.nodeboot("run").exits(0);
            assert_eq!(
                machine
                    .systemctl()
                    .iter()
                    .filter(|it| **it == start)
                    .count(),
                1
            );
        }
    }
}
