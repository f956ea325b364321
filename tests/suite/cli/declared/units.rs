//! `[[units]]`, and a service's secrets.

use std::process::Command;

use super::{apply, assert_in_order, assert_refused, effects, has, mode, node, put_secret};
use crate::support::{LIFECYCLE, Machine, Ran, script};

const FOLDER: &str = "etc/systemd/system";

fn unit(name: &str, more: &str) -> String {
    format!("\n[[units]]\nname = '{name}.service'\ncontent = '[Service]'\n{more}\n")
}

fn calls_for(calls: &[String], name: &str) -> Vec<String> {
    let ending = format!(" {name}.service");
    let chosen = calls.iter().filter(|call| call.ends_with(&ending));
    chosen.cloned().collect()
}

#[test]
fn units_start_in_order_around_the_kubelet_on_every_boot_and_none_is_enabled() {
    let config = [
        unit("after", "state = 'started'"),
        unit("z", "before-kubelet = true"),
        unit("a", "before-kubelet = true"),
        unit("idle", ""),
        script("s", "pre-kubelet", "echo script >> testbed/systemctl.log"),
    ];
    let machine = node("");
    let calls = apply(&machine, &config.concat());
    let order = [
        "start z.service",
        "start a.service",
        "start containerd.service",
        "start kubelet.service",
        "start after.service",
    ];
    assert_in_order(&calls, &order);
    for first in ["script", "daemon-reload"] {
        assert_in_order(&calls, &[first, "start z.service"]);
    }
    assert!(!calls.iter().any(|call| call.starts_with("enable")));
    assert!(
        calls_for(&calls, "idle")
            .iter()
            .all(|it| it.starts_with("try-"))
    );
    assert!(
        machine
            .read(&format!("{FOLDER}/idle.service"))
            .contains("[Service]")
    );

    machine.reboot();
    let calls = apply(&machine, &config.concat());
    assert_in_order(&calls, &order);
    assert!(has(&calls, "start z.service") && has(&calls, "--no-block start after.service"));
}

#[test]
fn a_unit_that_fails_or_hangs_before_the_kubelet_fails_the_boot() {
    for ending in ["exit 1", "exec sleep 30"] {
        let machine = node(&unit("first", "before-kubelet = true\ntimeout = '1s'"));
        let stub = format!(
            "#!/bin/sh\necho \"$*\" >> ${{0%/bin/*}}/systemctl.log\n\
             case \"$*\" in *start\\ first.service) {ending} ;; esac\n"
        );
        machine.program("systemctl", &stub);
        machine.nodeboot("run").exits(1).says("first.service");
        assert_eq!(
            calls_for(&effects(&machine), "kubelet"),
            ["stop kubelet.service"]
        );
    }
}

#[test]
fn no_unit_starts_while_an_instance_warms() {
    let units = unit("a", "before-kubelet = true") + &unit("b", "state = 'started'");
    let machine = Machine::in_group(&(units + LIFECYCLE), "Warmed:Stopped");
    machine.nodeboot("run").exits(0);
    let mut calls = effects(&machine);
    calls.retain(|call| call.contains("start") && !call.starts_with("try-"));
    assert_eq!(
        [calls_for(&calls, "a"), calls_for(&calls, "b")].concat(),
        [""; 0]
    );
    assert!(machine.path(FOLDER).join("b.service").exists());
}

#[test]
fn a_unit_restarts_only_when_its_files_or_variables_change_and_stops_when_it_leaves() {
    let machine = node("");
    let started = |more: &str| unit("a", &format!("state = 'started'\n{more}"));
    let drop_in = "facts = true\ndrop-ins.'x.conf' = '# {instance.region} %i'\n";
    let (start, restart) = ("--no-block start a.service", "--no-block restart a.service");
    for (more, call) in [
        (String::new(), restart),
        (String::new(), start),
        (drop_in.to_owned(), restart),
        (format!("{drop_in}[environment.a]\nA = '1'"), restart),
        (format!("{drop_in}[environment.a]\nA = '1'"), start),
    ] {
        let calls = apply(&machine, &started(&more));
        assert_eq!(calls_for(&calls, "a"), [call], "{more}");
    }
    let text = machine.read(&format!("{FOLDER}/a.service.d/x.conf"));
    assert_eq!(text.trim_end(), "# eu-west-1 %i");
    assert_eq!(calls_for(&apply(&machine, ""), "a"), ["stop a.service"]);
    assert!(!machine.path(FOLDER).join("a.service.d").exists());
}

#[test]
fn the_images_unit_is_restarted_with_a_drop_in_and_again_without_it() {
    let machine = node("");
    machine.write("usr/lib/systemd/system/a.service", "[Unit]\n");
    let config = "units = [{ name = 'a.service', drop-ins.'x.conf' = '[Service]' }]";
    for config in [config, ""] {
        let calls = apply(&machine, config);
        assert_in_order(
            &calls,
            &["daemon-reload", "try-restart --no-block a.service"],
        );
        assert!(!has(&calls, "stop a.service"));
    }
}

#[test]
fn a_masked_unit_is_stopped_and_is_an_empty_file() {
    let machine = node("");
    machine.write("usr/lib/systemd/system/a.timer", "[Unit]\n");
    let calls = apply(&machine, "units = [{ name = 'a.timer', state = 'masked' }]");
    assert!(has(&calls, "stop a.timer"), "{calls:?}");
    let path = machine.path(FOLDER).join("a.timer");
    assert_eq!(path.metadata().unwrap().len(), 0);
    assert!(has(&apply(&machine, ""), "daemon-reload") && !path.exists());
}

#[test]
fn a_services_secret_is_in_a_private_file_and_stays_text() {
    let value = "sesame 100% $HOME \"a\" 'b' \\n #c\nOTHER=d";
    let machine = node("");
    put_secret(&machine, "s", &format!(" {value}\n"));
    let config = "[environment.a]\nREGION = 'here'\nKEY = { secrets-manager = 's' }";
    apply(&machine, config);
    let private = format!("{FOLDER}/a.service.d/secrets.env");
    assert_eq!(mode(&machine, &private), "0600");
    let public = machine.read(&format!("{FOLDER}/a.service.d/environment.conf"));
    assert!(public.contains("REGION=here") && !public.contains("sesame"));
    assert!(public.contains(&format!("EnvironmentFile=/{private}")));
    // systemd reads the quotes in such a file as a shell does.
    let mut shell = Command::new("sh");
    shell.args(["-c", ". \"$0\"; printf %s \"$KEY$OTHER\""]);
    let ran = Ran::of(shell.arg(machine.path(&private)));
    assert_eq!(ran.exits(0).stdout, value);
}

#[test]
fn check_refuses_a_bad_unit() {
    let entries = [
        "name = 'a', content = '[Unit]'",
        "name = '../a.service', content = '[Unit]'",
        "name = 'a.service', drop-ins.a = '[Unit]'",
        "name = 'a.service', drop-ins.'../a.conf' = '[Unit]'",
        "name = 'a.service', state = 'enabled'",
        "name = 'a@.service', state = 'started'",
        "name = 'a.service', content = '{tag.a}', facts = true",
        "name = 'kubelet.service', content = '[Unit]'",
        "name = 'kubelet.service', state = 'masked'",
        "name = 'nodeboot.service', content = '[Unit]'",
    ];
    let config = |entry: &str| format!("units = [{{ {entry} }}]{}", crate::support::CLUSTER);
    assert_refused(&entries.map(|entry| (config(entry), "units[0]")));
    assert_refused(&[("environment.default.A.ssm = '/a'", "environment.default")]);
}

#[test]
fn a_oneshot_service_runs_once_in_a_boot() {
    let config = "[[units]]\nname = 'a.service'\nbefore-kubelet = true\n\
                  content = \"[Service]\\nType=oneshot\"\n";
    let machine = node("");
    assert_eq!(
        calls_for(&apply(&machine, config), "a"),
        ["restart a.service"]
    );
    assert_eq!(calls_for(&apply(&machine, config), "a"), [""; 0]);
    machine.reboot();
    assert_eq!(
        calls_for(&apply(&machine, config), "a"),
        ["start a.service"]
    );
}

#[test]
fn a_service_that_the_image_has_masked_is_not_restarted() {
    let file = "files = [{ path = '/etc/a', content = '', restart = ['a.service'] }]";
    for config in ["environment.a.A = '1'", file] {
        let machine = Machine::new("");
        machine.write("usr/lib/systemd/system/a.service", "[Unit]\n");
        std::fs::create_dir_all(machine.path(FOLDER)).unwrap();
        std::os::unix::fs::symlink("/dev/null", machine.path(FOLDER).join("a.service")).unwrap();
        let calls = calls_for(&apply(&machine, config), "a");
        assert!(!calls.concat().contains("restart"), "{config}: {calls:?}");
    }
}

#[test]
fn a_unit_whose_start_failed_is_stopped_once_it_is_no_longer_to_be_started() {
    let machine = node(&unit("a", "before-kubelet = true"));
    let usual = machine.read("testbed/bin/systemctl");
    machine.program(
        "systemctl",
        "#!/bin/sh\n[ \"$*\" != 'restart a.service' ]\n",
    );
    machine.nodeboot("run").exits(1).says("a.service");
    machine.program("systemctl", &usual);
    assert!(has(&apply(&machine, &unit("a", "")), "stop a.service"));
}
