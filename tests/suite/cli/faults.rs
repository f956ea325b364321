//! Damaged records, things that block, and programs that misbehave.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::Reply;
use serde_json::json;

use crate::support::{CANARY, CLUSTER, LIFECYCLE, Machine, eventually, on_files, script, tracer};

fn with_token(reference: &str) -> String {
    CLUSTER.replace("\"abcdef.canary0123456789\"", reference)
}

#[test]
fn a_joined_node_comes_back_whichever_records_are_damaged_and_repeats_no_script() {
    let names = ["files", "kubelet", "last-good", "lifecycle", "scripts"];
    for damaged in names.chunks(1).chain([&names[..]]) {
        let config = [
            CLUSTER,
            LIFECYCLE,
            &tracer("one", "pre-bootstrap"),
            &tracer("two", "post-ready"),
        ];
        let machine = Machine::in_group(&config.concat(), "InService");
        machine.nodeboot("run").exits(0);
        for name in damaged {
            let path = format!("var/lib/nodeboot/{name}.json");
            assert!(machine.path(&path).exists(), "{name}");
            machine.write(&path, "{\"format\": 1, ");
        }
        machine.reboot();
        machine.nodeboot("run").exits(0).says("is damaged");
        assert!(machine.kubelet_runs());
        assert_eq!(machine.trace(), "one two", "{damaged:?}");
        assert_eq!(machine.status()["lifecycle"]["phase"], "in-service");
    }
}

#[test]
fn a_damaged_record_of_volumes_stops_the_boot_and_says_what_to_do() {
    let machine = Machine::new(CLUSTER);
    machine.write("var/lib/nodeboot/volumes.json", "");
    let ran = machine.nodeboot("run").exits(1);
    ran.says("volumes.json is damaged")
        .says("Restore it, or else remove it");
    assert!(!machine.kubelet_runs());
}

#[test]
fn a_pipe_among_the_drop_ins_is_refused_and_a_link_to_nothing_masks_one() {
    let machine = Machine::new(CLUSTER);
    machine.write("etc/nodeboot/conf.d/.keep", "");
    std::os::unix::fs::symlink("/dev/null", machine.path("etc/nodeboot/conf.d/masked.toml"))
        .unwrap();
    machine.nodeboot("plan").exits(0);
    mkfifo(
        &machine.path("etc/nodeboot/conf.d/pipe.toml"),
        Mode::S_IRWXU,
    )
    .unwrap();
    machine
        .nodeboot("run")
        .exits(2)
        .says("pipe.toml")
        .says("a pipe or a device");
}

#[test]
fn a_secret_in_a_pipe_holds_up_neither_a_signal_nor_the_reason() {
    let machine = Machine::new(&with_token("{ file = '/token' }"));
    mkfifo(&machine.path("token"), Mode::S_IRWXU).unwrap();
    let running = machine.start("run");
    running.wait_for_log("waiting for /token");
    kill(Pid::from_raw(running.id() as i32), Signal::SIGTERM).unwrap();
    running.wait().exits(1);
    let console = machine.read("dev/console");
    assert!(
        console.contains("stopped during kubelet files, waiting for /token"),
        "{console}"
    );

    let running = machine.start("run");
    machine.write("token", "abcdef.0123456789abcdef");
    running.wait().exits(0);
}

#[test]
fn the_reason_for_a_long_wait_reaches_the_console_and_so_does_a_signal() {
    let machine = Machine::new(CLUSTER).without_network_plugin();
    let running = machine.start("run");
    running.wait_for_log("network plugin");
    let has_said = |words: &str| {
        let console = machine.read("dev/console");
        console
            .lines()
            .any(|line| line.contains(words) && line.contains("network plugin"))
    };
    crate::testbed::wait::wait_until("the console", crate::support::PATIENCE * 2, || {
        has_said("still waiting for Node")
    });
    kill(Pid::from_raw(running.id() as i32), Signal::SIGTERM).unwrap();
    running.wait().exits(1);
    assert!(has_said("stopped during node ready"));
    assert_eq!(machine.status()["result"], "interrupted");
}

#[test]
fn stderr_that_nobody_reads_holds_up_no_drain() {
    let flood = script(
        "flood",
        "pre-terminate",
        "yes $(printf %0900d 0) | head -1000",
    );
    let machine = Machine::in_group(&[CLUSTER, LIFECYCLE, &flood].concat(), "InService");
    machine.nodeboot("run").exits(0);
    machine.cluster.model().pods = vec![Pod::named("web")];
    let mut watch = machine
        .command("watch")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    machine.move_to("Terminated");
    eventually("CONTINUE", || machine.completions().len() == 2);
    kill(Pid::from_raw(watch.id() as i32), Signal::SIGTERM).unwrap();
    assert!(watch.wait().unwrap().success());
}

#[test]
fn user_data_that_is_absent_for_a_moment_is_waited_for_only_if_nothing_else_configures_the_node() {
    for (config, reads) in [("", 3), ("metadata.timeout = '1m'", 1)] {
        let machine = Machine::new(config);
        machine.cloud.model().user_data = Some(CLUSTER.into());
        let mut early = 0..2;
        machine.cloud.intercept(move |request| {
            (request.path.ends_with("user-data") && early.next().is_some())
                .then(|| Reply::new(404, ""))
        });
        machine.nodeboot("run").exits(0);
        let requests = machine.cloud.requests().into_iter();
        assert_eq!(
            requests.filter(|it| it.path.ends_with("user-data")).count(),
            reads
        );
    }
}

#[test]
fn the_children_of_a_script_that_timed_out_get_their_grace() {
    let body = r#"(trap 'sleep 0.2; echo tidied >> "$NODEBOOT_ROOT/trace"; exit' TERM; sleep 60 & wait) & wait"#;
    let machine = Machine::new(&(script("slow", "pre-bootstrap", body) + "timeout = '2s'"));
    machine.nodeboot("run").exits(1).says("did not finish");
    assert_eq!(machine.trace(), "tidied");
}

#[test]
fn a_secrets_command_neither_fills_memory_nor_shows_its_words() {
    for (command, words) in [
        ("['yes']", "printed more than"),
        ("['echo abcdef.canary0123456789']", "more than one word"),
        ("['TOKEN=canary', 'printenv']", "more than one word"),
    ] {
        let machine = Machine::new(&with_token(&format!("{{ command = {command} }}")));
        machine
            .nodeboot("run")
            .exits(1)
            .says(words)
            .never_says(CANARY);
        assert!(!machine.read("run/nodeboot/boot.json").contains(CANARY));
    }
    let variable = "[environment.default]\n'TOKEN=canary' = ''";
    on_files("check", &[variable])
        .exits(2)
        .says("TOKEN=…")
        .never_says(CANARY);
}

#[test]
fn a_credential_plugins_variables_pass_through_no_command_line() {
    let machine = Machine::new(CLUSTER);
    machine.program("env", "#!/bin/sh\nexit 1\n");
    machine.program(
        "plugin",
        "#!/bin/sh\necho \"{\\\"status\\\": {\\\"token\\\": \\\"$KEY\\\"}}\"\n",
    );
    let exec = json!({ "command": "plugin", "env": [{ "name": "KEY", "value": CANARY }] });
    machine.join_with(
        &json!({ "server": machine.cluster.url.as_str() }),
        &json!({ "exec": exec }),
    );
    machine.nodeboot("run").exits(0).never_says(CANARY);
    assert_eq!(
        machine.cluster.requests()[0].header("authorization"),
        Some("Bearer canary")
    );
}

#[test]
fn a_programs_error_keeps_its_last_lines() {
    let machine = Machine::new(CLUSTER);
    machine.program(
        "systemctl",
        "#!/bin/sh\nseq -f 'warning %g' 20 >&2; echo the cause >&2; exit 1\n",
    );
    machine
        .nodeboot("run")
        .exits(1)
        .says("warning 20 the cause");
}
