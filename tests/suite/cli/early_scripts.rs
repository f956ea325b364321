//! `cloud-init.early-scripts`, beside a cloud-init that is only its files. The guests have the real one.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::support::eks::multipart;
use crate::support::{CLUSTER, LIFECYCLE, Machine, eventually, on_files, tracer};

const OPT_IN: &str = "cloud-init.early-scripts = true\n";
const FOLDER: &str = "var/lib/cloud/instances/i-1";
const SEMAPHORE: &str = "var/lib/cloud/instances/i-1/sem/config_scripts_user";

/// A node whose user data has these scripts, which start in its root folder.
fn node(config: &str, scripts: &[&str]) -> Machine {
    let machine = Machine::in_group(&[config, CLUSTER, LIFECYCLE].concat(), "InService");
    give(&machine, scripts);
    symlink(machine.path(FOLDER), machine.path("var/lib/cloud/instance")).unwrap();
    provision(&machine);
    machine
}

/// Sets the user data, and writes its files as cloud-init does on every boot.
fn give(machine: &Machine, scripts: &[&str]) {
    let parts = Vec::from_iter(scripts.iter().map(|it| format!("#!/bin/sh\n{it}")));
    let user_data = multipart(&Vec::from_iter(parts.iter().map(String::as_str)));
    for earlier in fs::read_dir(machine.path(&format!("{FOLDER}/scripts")))
        .into_iter()
        .flatten()
    {
        let file = fs::File::open(earlier.unwrap().path()).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    machine.write(&format!("{FOLDER}/user-data.txt"), &user_data);
    machine.cloud.model().user_data = Some(user_data.into());
    for (number, part) in (1..).zip(&parts) {
        // By way of `program`, so that no other thread's child holds the file open.
        machine.program("part", part);
        let path = machine.path(&format!("{FOLDER}/scripts/part-00{number}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::rename(machine.path("testbed/bin/part"), &path).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
    }
}

fn marks(machine: &Machine) -> usize {
    let names = fs::read_dir(machine.path(&format!("{FOLDER}/sem")))
        .unwrap()
        .flatten();
    names
        .filter(|it| it.file_name().to_string_lossy().starts_with("nodeboot_ran"))
        .count()
}

fn set_stages(machine: &Machine, stages: Value) {
    machine.write(
        "run/cloud-init/status.json",
        &json!({ "v1": stages }).to_string(),
    );
}

fn provision(machine: &Machine) {
    set_stages(
        machine,
        json!({ "init": { "start": 1, "finished": 2, "errors": [] } }),
    );
}

fn finish_cloud_init(machine: &Machine) {
    machine.write(
        "run/cloud-init/result.json",
        r#"{ "v1": { "errors": [] } }"#,
    );
}

fn reboot(machine: &Machine) {
    machine.reboot();
    provision(machine);
}

fn row(machine: &Machine) -> String {
    let steps = machine.status()["steps"].take();
    let mut steps = steps.as_array().unwrap().iter();
    steps.rfind(|it| it["name"] == "cloud-init").unwrap()["detail"].to_string()
}

#[test]
fn the_parts_run_once_in_order_between_the_kubelets_files_and_its_start() {
    let first =
        "test -s etc/kubernetes/kubelet/config.json -a ! -e run/kubelet-runs && echo one >> trace";
    let config = format!("{OPT_IN}{}", tracer("own", "pre-kubelet"));
    let machine = node(&config, &[first, "echo two >> trace"]);
    machine.nodeboot("plan").says("run user-data/part-002");
    assert!(!machine.path(SEMAPHORE).exists());
    set_stages(&machine, json!({ "init": { "start": 1 } }));
    let run = machine.start("run");
    run.wait_for_log("waiting for cloud-init to provision");
    assert_eq!(machine.trace(), "");
    provision(&machine);
    run.wait().exits(0);
    assert!(machine.kubelet_runs() && machine.path(SEMAPHORE).exists());

    machine.nodeboot("run").exits(0);
    reboot(&machine);
    machine.nodeboot("plan").never_says("run user-data");
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.trace(), "one two own");
}

#[test]
fn a_part_that_fails_keeps_the_kubelet_down_on_every_boot_until_it_succeeds() {
    let machine = node(
        OPT_IN,
        &["echo one >> trace", "test -e mended", "echo three >> trace"],
    );
    let failure = "pre-kubelet user-data/part-002: it exited with status 1";
    machine.configure(&[OPT_IN, CLUSTER].concat());
    machine.nodeboot("run").exits(1).says(failure);

    // Neither the setting nor cloud-init's link is there any more.
    machine.configure(CLUSTER);
    fs::remove_file(machine.path("var/lib/cloud/instance")).unwrap();
    reboot(&machine);
    finish_cloud_init(&machine);
    machine.nodeboot("run").exits(1).says(failure);
    assert!(!machine.kubelet_runs());
    machine.write("mended", "");
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.trace(), "one three");
}

#[test]
fn a_part_that_fails_abandons_the_launch() {
    let machine = node(OPT_IN, &["exit 1"]);
    machine.nodeboot("run").exits(1);
    assert_eq!(machine.completions(), ["ready ABANDON"]);
}

#[test]
fn under_continue_a_part_that_fails_is_a_warning_and_is_not_tried_again() {
    let config = format!("{OPT_IN}cloud-init.on-failure = 'continue'\n");
    let machine = node(&config, &["echo one >> trace; exit 3", "echo two >> trace"]);
    machine.nodeboot("run").exits(0).says("status 3; going on");
    reboot(&machine);
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.trace(), "one two");
}

#[test]
fn after_a_kill_a_part_starts_again_only_if_it_had_not_got_to_its_end() {
    let slow = "echo began >> trace; until test -e go; do sleep 0.05; done; echo ended >> trace";
    for (ends_meanwhile, trace) in [(false, "one began began ended"), (true, "one began ended")] {
        let machine = node(OPT_IN, &["echo one >> trace", slow]);
        let killed = machine.start("run");
        killed.wait_for_log("waiting for the script user-data/part-002");
        drop(killed);
        if ends_meanwhile {
            machine.write("go", "");
            eventually("its end", || marks(&machine) == 2);
        }
        let again = machine.start("run");
        eventually("the repeat", || {
            machine
                .trace()
                .starts_with(trace.trim_end_matches(" ended"))
        });
        machine.write("go", "");
        again.wait().exits(0);
        assert_eq!(machine.trace(), trace);
    }
}

#[test]
fn edited_user_data_repeats_no_part_and_adds_none_once_all_have_run() {
    let [one, two, late] = ["one", "two", "late"].map(|it| format!("echo {it} >> trace"));
    let machine = node(OPT_IN, &[&one, &one, "exit 1"]);
    machine.configure(&[OPT_IN, CLUSTER].concat());
    machine.nodeboot("run").exits(1);
    for scripts in [[&two, &one, &one], [&late, &two, &one]] {
        give(&machine, &scripts.map(String::as_str));
        reboot(&machine);
        machine.nodeboot("run").exits(0);
        assert_eq!(machine.trace(), "one one two");
    }
}

#[test]
fn a_part_that_is_taken_out_of_the_user_data_is_gone_though_cloud_init_leaves_its_file() {
    let [one, two] = ["echo one >> trace", "echo two >> trace"];
    for scripts in [[one, two, "exit 1"], [one, "exit 1", two]] {
        let machine = node(OPT_IN, &scripts);
        machine.configure(&[OPT_IN, CLUSTER].concat());
        machine.nodeboot("run").exits(1);
        give(&machine, &[one, two]);
        reboot(&machine);
        machine.nodeboot("run").exits(0);
        assert_eq!(machine.trace(), "one two");
    }
}

#[test]
fn no_part_is_lost_to_a_clock_that_was_set_back_once_the_user_data_was_saved() {
    let machine = node(OPT_IN, &["echo one >> trace"]);
    give(&machine, &[]);
    let user_data = multipart(&["#!/bin/sh\necho one >> trace"]);
    machine.write(&format!("{FOLDER}/user-data.txt"), &user_data);
    machine.cloud.model().user_data = Some(user_data.into());
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.trace(), "one");
}

#[test]
fn a_reboot_that_a_part_asks_for_comes_before_the_next_part_even_after_a_kill() {
    let asking =
        "until test -e go; do sleep 0.05; done; touch $NODEBOOT_REBOOT_FILE; echo one >> trace";
    for is_killed in [false, true] {
        let machine = node(OPT_IN, &[asking, "echo two >> trace"]);
        if is_killed {
            machine.start("run").wait_for_log("waiting for the script");
        }
        machine.write("go", "");
        eventually("its end", || !is_killed || marks(&machine) == 1);
        machine.nodeboot("run").exits(0).says("result: rebooting");
        assert!(!machine.kubelet_runs() && machine.trace() == "one");
        reboot(&machine);
        machine.nodeboot("run").exits(0).says("result: in-service");
        assert_eq!(machine.trace(), "one two");
    }
}

#[test]
fn a_part_that_a_power_cut_has_emptied_is_no_success() {
    let machine = node(OPT_IN, &["true"]);
    machine.write(&format!("{FOLDER}/scripts/part-001"), "");
    machine.nodeboot("run").exits(1).says("part-001 is empty");
}

#[test]
fn an_error_of_cloud_init_after_the_parts_were_taken_is_a_warning() {
    let machine = node(OPT_IN, &["true"]);
    machine.nodeboot("run").exits(0).never_says("warning");
    set_stages(
        &machine,
        json!({ "init": { "finished": 2 }, "modules-config": { "errors": ["ntp"] } }),
    );
    machine
        .nodeboot("run")
        .exits(0)
        .says("cloud-init has reported an error");
}

#[test]
fn cloud_init_keeps_its_parts_wherever_taking_them_would_lose_or_repeat_any_work() {
    let (settings, own) = ("etc/cloud/cloud.cfg.d/50.cfg", |name| {
        format!("{FOLDER}/{name}")
    });
    let failed = json!({ "v1": { "init": { "finished": 2, "errors": ["growpart"] } } });
    for (path, text, why) in [
        (SEMAPHORE, "612: 1.5\n", "it came to them first"),
        (settings, "{ \"runcmd\": [ls] }", "50.cfg has a runcmd"),
        (
            settings,
            "cloud_final_modules:\n- [scripts-user, always]",
            "when scripts_user runs",
        ),
        (
            settings,
            "cloud_config_modules: [scripts_user]",
            "when scripts_user runs",
        ),
        (
            settings,
            "## template: jinja\n{% if a %}: [",
            "is not plain YAML",
        ),
        (
            "var/lib/cloud/scripts/per-boot/a",
            "",
            "the image gives it scripts",
        ),
        (
            &own("cloud-config.txt"),
            "#cloud-config\npackages: [a]\n",
            "a cloud-config",
        ),
        (
            &own("vendor-cloud-config.txt"),
            "runcmd: [ls]\n",
            "the vendor data",
        ),
        (&own("scripts/vendor/a"), "", "the vendor data"),
        (
            "run/cloud-init/status.json",
            &failed.to_string(),
            "reported an error",
        ),
    ] {
        let machine = node(OPT_IN, &["echo ran >> trace"]);
        machine.write(path, text);
        finish_cloud_init(&machine);
        machine.nodeboot("run").exits(0);
        assert!(row(&machine).contains(why), "{text}: {}", row(&machine));
        assert_eq!(machine.trace(), "");
        assert!(!machine.read(SEMAPHORE).contains("nodeboot"));
    }
}

#[test]
fn a_boot_warns_if_cloud_init_has_saved_none_of_the_parts() {
    let machine = node(OPT_IN, &["echo ran >> trace"]);
    fs::remove_dir_all(machine.path(&format!("{FOLDER}/scripts"))).unwrap();
    finish_cloud_init(&machine);
    let ran = machine.nodeboot("run").exits(0);
    ran.says("no shell part has run");
}

#[test]
fn in_cloud_inits_last_stage_the_parts_go_to_whoever_has_the_semaphore_once_it_has_finished() {
    for (is_overwritten, trace) in [(true, ""), (false, "ran")] {
        let machine = node(OPT_IN, &["echo ran >> trace"]);
        set_stages(
            &machine,
            json!({ "init": { "finished": 2 }, "modules-final": { "start": 3 } }),
        );
        let run = machine.start("run");
        run.wait_for_log("waiting for cloud-init to finish");
        if is_overwritten {
            machine.write(SEMAPHORE, "612: 1.5\n");
        }
        finish_cloud_init(&machine);
        run.wait().exits(0);
        assert_eq!(machine.trace(), trace);
    }
}

#[test]
fn without_the_setting_or_with_another_kind_of_part_the_boot_waits_for_cloud_init() {
    let mixed = multipart(&["#!/bin/sh\ntrue", "#cloud-config\nruncmd: [ls]"]);
    for (config, user_data) in [("", None), (OPT_IN, Some(mixed))] {
        let machine = node(config, &["echo ran >> trace"]);
        if let Some(user_data) = user_data {
            machine.cloud.model().user_data = Some(user_data.into());
        }
        let run = machine.start("run");
        run.wait_for_log("waiting for cloud-init to finish");
        finish_cloud_init(&machine);
        run.wait().exits(0);
        assert!(machine.trace().is_empty() && !machine.path(SEMAPHORE).exists());
    }
}

#[test]
fn check_says_whether_the_parts_would_run_early_and_if_not_why() {
    let per_boot = multipart(&["#!/bin/sh\nls"]).replace("shellscript", "shellscript-per-boot");
    for (user_data, words) in [
        ("#!/bin/sh\necho reboot", "run early by nodeboot"),
        ("#!/bin/sh\r\nls\r\n", "run early by nodeboot"),
        ("#cloud-boothook\nls", "is not a plain script"),
        ("## template: jinja\n#!/bin/sh\nls", "is not a plain script"),
        (&per_boot, "is not a plain script"),
        (
            "#!/bin/sh\nif true; then sudo /sbin/reboot; fi",
            "reboots or stops",
        ),
        (
            "#!/bin/sh\nsystemctl start reboot.target",
            "reboots or stops",
        ),
        ("#!/bin/sh\nbash -c 'sleep 5; reboot' &", "reboots or stops"),
        ("#!/bin/sh\ninit 6", "reboots or stops"),
        ("#!/bin/sh\ninit\t6", "reboots or stops"),
        ("#!/bin/sh\nbash <<E\nreboot\nE", "reboots or stops"),
        ("#!/bin/sh\necho reboot | at now", "reboots or stops"),
        ("#!/bin/sh\necho reboot | tee /l", "run early by nodeboot"),
        ("#!/bin/sh\nsh -c '(reboot)'", "reboots or stops"),
        ("#!/bin/sh\necho \"$(nodeadm init)\"", "calls nodeadm"),
        (
            "#!/bin/sh\nsystemctl restart nodeadm-run.service",
            "calls nodeadm",
        ),
        ("#!/bin/sh\nretry 3 nodeadm init", "calls nodeadm"),
        ("#!/bin/sh\n${N:-nodeadm} init", "calls nodeadm"),
        ("#!/bin/bash\nbash <<< reboot", "reboots or stops"),
        (
            "#!/bin/sh\n/etc/eks/bootstrap.sh prod",
            "calls nodeadm or bootstrap.sh",
        ),
    ] {
        on_files("check", &[user_data, OPT_IN]).exits(0).says(words);
    }
}

#[test]
fn a_rehearsal_plays_them_as_scripts() {
    let files = ["#!/bin/sh\nexit 7", OPT_IN, CLUSTER];
    let played = on_files("rehearse", &files).exits(0);
    played.says("pre-kubelet user-data/part-001");
    let really = on_files("rehearse --run-scripts", &files).exits(1);
    really.says("exited with status 7");
    let failing = on_files("rehearse --fault failing-script", &files);
    failing.says("user-data/part-001: it exited with status 1");
}

#[test]
fn diff_runs_no_part_again_whoever_ran_it_in_the_old_boot() {
    let [early, late] = [OPT_IN, ""].map(|setting| {
        let config = format!("#nodeboot\n{setting}{CLUSTER}");
        let parts = multipart(&[&config, "#!/bin/sh\necho once\n"]);
        parts.replace("application/node.eks.aws", "application/toml")
    });
    for (old, new) in [(&late, &early), (&early, &late), (&early, &early)] {
        let shown = on_files("diff", &[old, new]).exits(0);
        shown.never_says("user-data/part-");
    }
}
