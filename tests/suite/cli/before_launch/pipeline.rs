//! The flags for a pipeline, and what a terminal shows.

use std::io::{Read, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{check, eks, rehearse};
use crate::support::{CLUSTER, Machine, Ran, nodeboot};

const STRAY: &str = "kubelet.config.podPidLimit = 9";

#[test]
fn check_gives_its_problems_and_warnings_as_json_whether_or_not_it_passes() {
    let shown = |flags: &str, lines: &str, code| {
        serde_json::from_str::<Value>(&check(flags, &eks(lines)).exits(code).stdout).unwrap()
    };
    let problem = json!({
        "source": "a",
        "line": 3,
        "key": "kubelet.config.maxPods",
        "message": "maxPods is out of range, so the kubelet would not start",
        "fix": "write 0 or more",
    });
    assert_eq!(
        shown("--json", "kubelet.config.maxPods = -1", 2)["problems"],
        json!([problem])
    );
    for (flags, code) in [("--json", 0), ("--json --strict", 2)] {
        let shown = shown(flags, STRAY, code);
        assert_eq!(shown["passed"], code == 0);
        assert!(
            shown["warnings"][0]
                .as_str()
                .unwrap()
                .contains("podPidsLimit")
        );
    }
}

#[test]
fn quiet_leaves_only_warnings_and_strict_fails_on_them() {
    for command in [check, rehearse] {
        let clean = command("--quiet --strict", &eks("")).exits(0);
        assert_eq!([clean.stdout, clean.stderr], ["", ""]);
        let warned = command("--quiet", &eks(STRAY)).exits(0);
        assert!(warned.stdout.is_empty() && warned.stderr.contains("podPidsLimit"));
        command("--quiet --strict", &eks(STRAY))
            .exits(2)
            .says("1 warning(s)");
    }
    Machine::new(CLUSTER).nodeboot("plan --strict").exits(0);
    let machine = Machine::new(&format!("{STRAY}{CLUSTER}"));
    machine.nodeboot("plan").exits(0);
    machine
        .nodeboot("plan --strict")
        .exits(2)
        .says("podPidsLimit")
        .says("config.json: create");
}

#[test]
fn a_rehearsal_that_fails_is_json_too() {
    let ran = rehearse("--json --fault never-ready", CLUSTER).exits(1);
    let account = &serde_json::from_str::<Value>(&ran.stdout).unwrap()["rehearsals"][0];
    assert!(account["error"].as_str().unwrap().contains("not Ready"));
    assert_eq!(account["runs"][0]["report"]["result"], "failed");
    ran.never_says("canary");
}

#[test]
fn a_rehearsals_json_says_whether_it_passed() {
    for (flags, code) in [("--json", 0), ("--json --strict", 2)] {
        let ran = rehearse(flags, &eks(STRAY)).exits(code);
        let shown = serde_json::from_str::<Value>(&ran.stdout).unwrap();
        assert_eq!(shown["passed"], code == 0);
    }
}

#[test]
fn the_files_of_several_types_are_printed_on_request() {
    let flags = "--instance-type m5.large,c7g.large";
    rehearse(flags, CLUSTER).exits(0).never_says("Wrote");
    (rehearse(&format!("--contents {flags}"), CLUSTER).exits(0)).says("c7g.large:\nWrote /etc/");
}

#[test]
fn the_help_of_each_command_opens_as_the_list_of_commands_has_it() {
    let help = Ran::of(nodeboot().arg("--help")).exits(0).stdout;
    let lines = help.lines().skip_while(|it| *it != "Commands:").skip(1);
    let commands = lines.map_while(|it| it.trim().split_once("  "));
    let commands = Vec::from_iter(commands.filter(|it| it.0 != "help"));
    assert!(commands.len() > 10);
    for (name, summary) in commands {
        let own = Ran::of(nodeboot().args(["help", name])).exits(0).stdout;
        assert!(own.starts_with(summary.trim()), "{own}");
    }
}

#[test]
fn a_dash_is_stdin() {
    for words in [
        "check -",
        "rehearse --instance-type m5.large,c7g.large -",
        "convert -",
    ] {
        let mut command = nodeboot();
        command
            .args(words.split(' '))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(b"\n[kublet]")
            .unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("stdin:2: "),
            "{words}"
        );
        assert_eq!(output.status.code(), Some(2));
    }
}

#[test]
fn on_a_terminal_a_rehearsal_names_its_files_and_fits_a_screen() {
    let last_screen = |flags: &[&str]| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config.example.toml");
        let mut child = (nodeboot()
            .args(["rehearse", example])
            .args(flags)
            .stdout(terminal.slave))
        .spawn()
        .unwrap();
        let mut bytes = Vec::new();
        // It ends in an error once the other side has closed.
        let _ = std::fs::File::from(terminal.master).read_to_end(&mut bytes);
        assert!(child.wait().unwrap().success());
        String::from_utf8(bytes)
            .unwrap()
            .rsplit("\x1b[J")
            .next()
            .unwrap()
            .to_owned()
    };
    let screen = last_screen(&[]);
    assert!(
        screen.contains("/etc/fstab") && screen.lines().count() <= 40,
        "{screen}"
    );
    assert!(
        !screen.contains("clusterDomain") && last_screen(&["--contents"]).contains("clusterDomain")
    );
}
