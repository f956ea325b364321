//! Scripts that call `nodeadm init` or `bootstrap.sh`, or restart `nodeadm-run`.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::joining;
use crate::support::eks::{multipart, node_config, whole_node_config};
use crate::support::{CANARY, LIFECYCLE, Machine, Ran, Running, eventually, script};

const RECORD: &str = "var/lib/nodeboot/handed-over.json";
const INIT: [&str; 3] = ["init", "-c", "file:///run/node.yaml"];

fn stand_in(machine: &Machine, program: &str, arguments: &[&str]) -> Command {
    let mut command = machine.command(&format!("stand-in {program}"));
    command.arg("--").args(arguments);
    command
}

fn labelled(label: &str) -> String {
    whole_node_config(&format!("kubelet: {{flags: ['--node-labels={label}']}}"))
}

/// A run that is waiting for cloud-init, whose script the test plays.
fn booting(user_data: &[&str]) -> (Machine, Running) {
    let machine = joining(&multipart(&[&["#!/bin/sh\ntrue"], user_data].concat()));
    machine.write("run/cloud-init/enabled", "");
    let running = machine.start("run");
    running.wait_for_log("waiting for cloud-init");
    (machine, running)
}

fn finish_cloud_init(machine: &Machine) {
    machine.write("run/cloud-init/result.json", "{}");
}

fn init(machine: &Machine, config: &str) -> Ran {
    machine.write("run/node.yaml", config);
    Ran::of(&mut stand_in(machine, "nodeadm", &INIT))
}

fn joined() -> Machine {
    let (machine, running) = booting(&[]);
    init(&machine, &labelled("team=a")).exits(0);
    finish_cloud_init(&machine);
    running.wait().exits(0);
    machine
}

/// Plays systemd, which the stand-in asks for a run.
fn call_with_no_run_under_way(machine: &Machine, mut call: Command) -> Ran {
    machine.write("testbed/systemctl.log", "");
    let call = Running::start(&mut call);
    let restart = "restart --no-block nodeboot.service".to_owned();
    eventually("a restart", || machine.systemctl().contains(&restart));
    machine.nodeboot("run");
    call.wait()
}

#[test]
fn nodeadm_init_returns_with_the_files_written_and_the_kubelet_down_until_the_script_ends() {
    let (machine, running) = booting(&[]);
    init(&machine, &labelled("team=a")).exits(0);
    assert!(machine.kubelet_flags().contains("team=a") && !machine.kubelet_runs());
    let edited = machine.kubelet_flags() + " --v=9";
    machine.write("etc/eks/kubelet/environment", &edited);
    finish_cloud_init(&machine);
    running.wait().exits(0);
    assert!(machine.kubelet_runs() && machine.kubelet_flags() == edited);
    let steps = machine.status()["steps"].to_string();
    assert!(
        !steps.contains("failed") && !steps.contains("interrupted"),
        "{steps}"
    );
}

#[test]
fn bootstrap_sh_is_laid_over_every_other_source_and_reads_its_variables() {
    let (machine, running) = booting(&[&labelled("team=a,kept=yes")]);
    let drop_in = node_config("kubelet: {flags: [--node-labels=team=b]}");
    machine.write("etc/eks/nodeadm.d/team.yaml", &drop_in);
    let mut call = stand_in(
        &machine,
        "bootstrap.sh",
        &["other", "--mount-bpf-fs", "true"],
    );
    call.env(
        "KUBELET_EXTRA_ARGS",
        "--node-labels=team=c --register-with-taints=gpu=1:NoSchedule",
    );
    Ran::of(&mut call)
        .exits(0)
        .says("--mount-bpf-fs has no effect");
    let flags = machine.kubelet_flags();
    assert!(
        flags.contains("kept=yes,team=c") && flags.contains("gpu=1:NoSchedule"),
        "{flags}"
    );
    finish_cloud_init(&machine);
    running.wait().exits(0);
}

#[test]
fn the_copy_is_private_outlasts_a_reboot_and_is_no_other_instances() {
    let machine = joined();
    let mode = machine
        .path(RECORD)
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
    let before = machine.kubelet_flags();
    machine.reboot();
    machine.nodeboot("run").exits(0).never_says("last good");
    assert!(machine.kubelet_runs() && machine.kubelet_flags() == before);

    machine.become_instance("i-0fedcba9876543210");
    machine.nodeboot("run").exits(2).says("cannot join without");
    machine.nodeboot("clear --yes").exits(0).says("handed-over");
    assert!(!machine.path(RECORD).exists());
}

#[test]
fn a_script_that_ignores_a_refused_call_cannot_make_the_node_join_without_it() {
    for (program, arguments, cause) in [
        ("nodeadm", &INIT[..], "/run/node.yaml"),
        ("nodeadm", &["init", "--sauce=x"], "--sauce"),
        (
            "bootstrap.sh",
            &["prod", "--container-runtime", "dockerd"],
            "--container-runtime",
        ),
    ] {
        let (machine, running) = booting(&[&labelled("team=a")]);
        let ran = Ran::of(&mut stand_in(&machine, program, arguments));
        ran.exits(1).says(cause);
        running.wait().exits(2).says(cause);
        machine.reboot();
        machine.nodeboot("run").exits(2).says(cause);
        assert!(!machine.kubelet_runs());
    }
}

#[test]
fn a_call_that_lacks_the_cluster_fails_and_a_later_one_replaces_it() {
    let (machine, running) = booting(&[]);
    let partial = node_config("kubelet: {flags: [--node-labels=early=yes]}");
    init(&machine, &partial).exits(1).says("cluster.name");
    init(&machine, &labelled("team=a")).exits(0);
    finish_cloud_init(&machine);
    running.wait().exits(0);
    assert!(!machine.kubelet_flags().contains("early"));
}

#[test]
fn on_a_node_that_is_up_a_call_starts_a_run_and_a_bad_one_is_taken_back() {
    let machine = joined();
    machine.write("run/node.yaml", &labelled("team=b"));
    call_with_no_run_under_way(&machine, stand_in(&machine, "nodeadm", &INIT)).exits(0);
    let good = machine.read(RECORD);
    assert!(machine.kubelet_flags().contains("team=b"));

    init(&machine, &labelled("team=not/good"))
        .exits(1)
        .says("kubelet.labels.team");
    assert_eq!(machine.read(RECORD), good);
    // Only a run can tell that no other source gives the cluster.
    machine.write("run/node.yaml", &node_config("kubelet: {}"));
    call_with_no_run_under_way(&machine, stand_in(&machine, "nodeadm", &INIT)).exits(1);
    assert!(machine.kubelet_runs() && machine.read(RECORD) == good);
}

#[test]
fn skipping_the_run_phase_writes_the_files_and_starts_nothing() {
    let machine = joining("#!/bin/sh\ntrue");
    machine.write("etc/conf/b.YML", &labelled("team=b"));
    machine.write("etc/conf/a.yaml", &labelled("team=a,kept=yes"));
    machine.write("etc/conf/c.txt", "not read");
    let arguments = [
        "--development",
        "init",
        "--skip=run",
        "--config-source=file:///etc/conf/",
    ];
    Ran::of(&mut stand_in(&machine, "nodeadm", &arguments)).exits(0);
    assert!(machine.kubelet_flags().contains("kept=yes,team=b") && !machine.kubelet_runs());
}

#[test]
fn a_run_that_is_killed_before_it_answers_leaves_the_call_to_the_next() {
    let (machine, running) = booting(&[]);
    drop(running);
    machine.write("run/node.yaml", &labelled("team=a"));
    let call = Running::start(&mut stand_in(&machine, "nodeadm", &INIT));
    eventually("the copy", || machine.path(RECORD).exists());
    let running = machine.start("run");
    call.wait().exits(0);
    assert!(machine.kubelet_flags().contains("team=a"));
    finish_cloud_init(&machine);
    running.wait().exits(0);
}

#[test]
fn a_hook_is_not_continued_as_a_plain_vms_while_a_script_may_yet_call() {
    let machine = Machine::in_group(LIFECYCLE, "InService");
    machine.install_eks("#!/bin/sh\ntrue");
    machine.write("run/cloud-init/enabled", "");
    let running = machine.start("run");
    running.wait_for_log("waiting for cloud-init");
    machine.reach_simulated_cluster();
    init(&machine, &labelled("team=a")).exits(0);
    assert!(machine.completions().is_empty());
    finish_cloud_init(&machine);
    running.wait().exits(0);
    assert!(machine.kubelet_runs() && machine.completions() == ["ready CONTINUE"]);
}

#[test]
fn one_of_nodeboots_own_scripts_may_call_without_waiting_for_itself() {
    // `sudo` drops the variables too.
    let orphan = "(parent=$BASHPID\n\
                  (while [ -e /proc/$parent ]; do sleep 0.01; done; exec env -i CALL) &) | cat";
    for form in ["CALL", "env -i CALL", "exec env -i CALL", orphan] {
        let machine = joining(&labelled("team=a"));
        let call = format!(
            "{} stand-in bootstrap.sh --root \"$NODEBOOT_ROOT\" -- prod \
             --kubelet-extra-args --node-labels=team=b",
            env!("CARGO_BIN_EXE_nodeboot")
        );
        let body = form.replace("CALL", &call);
        machine.configure(&script("join", "pre-bootstrap", &body));
        machine.nodeboot("run").exits(0);
        assert!(machine.kubelet_flags().contains("team=b"), "{form}");
    }
}

#[test]
fn a_script_that_has_lost_its_variables_never_waits_for_its_own_run() {
    let nodeboot = |words: &str| {
        let program = env!("CARGO_BIN_EXE_nodeboot");
        format!("env -u NODEBOOT_STAGE {program} {words} --root \"$NODEBOOT_ROOT\"")
    };
    let restart = format!(
        "mkdir -p proc/77; cd proc/77; echo systemctl > comm; echo \"PPid: $PPID\" > status\n\
         printf 'systemctl\\0restart\\0nodeadm-run' > cmdline\n{}",
        nodeboot("stand-in nodeadm-run")
    );
    let wait = format!("! {} 2> said; grep waiting said", nodeboot("status --wait"));
    for body in [nodeboot("run"), restart, wait] {
        let machine = joining(&labelled("team=a"));
        machine.configure(&script("calls", "pre-kubelet", &body));
        machine.nodeboot("run").exits(0);
        assert!(machine.kubelet_runs());
    }
}

#[test]
fn restarting_nodeadm_run_has_its_drop_ins_applied_and_keeps_the_earlier_call() {
    let (machine, running) = booting(&[]);
    init(&machine, &labelled("team=a")).exits(0);
    let drop_in = node_config("kubelet: {flags: [--node-labels=late=yes]}");
    machine.write("etc/eks/nodeadm.d/late.yaml", &drop_in);
    machine.write("proc/77/comm", "systemctl\n");
    machine.write("proc/77/cmdline", "systemctl\0restart\0nodeadm-run\0");
    machine.nodeboot("stand-in nodeadm-run").exits(0);
    assert!(machine.kubelet_flags().contains("late=yes,team=a") && !machine.kubelet_runs());
    finish_cloud_init(&machine);
    running.wait().exits(0);
}

#[test]
fn nodeadms_other_subcommands_go_to_the_original() {
    let machine = joining("");
    machine.program("original", "#!/bin/sh\necho \"original $*\"\nexit 7\n");
    std::fs::create_dir_all(machine.path("usr/bin")).unwrap();
    let original = machine.path("usr/bin/nodeadm.replaced-by-nodeboot");
    std::fs::rename(machine.path("testbed/bin/original"), original).unwrap();
    for words in ["config check -c file:///init", "--version", "init --help"] {
        let arguments = Vec::from_iter(words.split(' '));
        let ran = Ran::of(&mut stand_in(&machine, "nodeadm", &arguments));
        ran.exits(7).says(&format!("original {words}"));
    }
    assert!(!machine.path(RECORD).exists());
}

#[test]
fn a_secret_that_was_handed_over_is_in_no_log_or_bundle() {
    let (machine, running) = booting(&[]);
    let secret = format!("instance: {{environment: {{kubelet: {{API_TOKEN: {CANARY}-handed}}}}}}");
    init(&machine, &whole_node_config(&secret))
        .exits(0)
        .never_says(CANARY);
    machine.write("testbed/journal", &format!("a line with {CANARY}-handed\n"));
    let bundle = machine.path("bundle.tar.gz");
    let words = format!("support-bundle --output {}", bundle.display());
    machine.nodeboot(&words).exits(0);
    let unpacked = Command::new("gzip")
        .arg("-dc")
        .arg(bundle)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&unpacked.stdout);
    assert!(text.contains("a line with") && !text.contains(CANARY));
    finish_cloud_init(&machine);
    running.wait().exits(0).never_says(CANARY);
}

#[test]
fn removal_puts_the_originals_back_however_often_they_were_replaced() {
    let machine = joining("");
    let paths = [
        "usr/bin/nodeadm",
        "etc/eks/bootstrap.sh",
        "etc/systemd/system/nodeadm-config.service",
        "etc/systemd/system/nodeadm-run.service",
    ];
    paths.iter().for_each(|path| machine.write(path, path));
    let replace = |flags: &[&str]| {
        let mut sh = Command::new("sh");
        sh.arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/packaging/replace-nodeadm"
        ));
        Ran::of(sh.args(flags).arg(machine.path(""))).exits(0);
    };
    for _ in 0..2 {
        replace(&[]);
        for path in paths {
            let target = machine.path(path).read_link().unwrap();
            assert!(target.starts_with("/usr/lib/nodeboot/stand-ins"), "{path}");
        }
    }
    for _ in 0..2 {
        replace(&["--undo"]);
        assert_eq!(paths.map(|path| machine.read(path)), paths);
    }
}

#[test]
fn a_launch_whose_script_never_calls_does_not_pass_for_a_plain_vms() {
    let machine = Machine::in_group(LIFECYCLE, "InService");
    machine.install_eks("#!/bin/sh\ntrue");
    let unit = machine.path("etc/systemd/system/nodeadm-run.service");
    machine.write("usr/lib/systemd/system/nodeadm-run.service", "");
    std::fs::create_dir_all(unit.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink("/usr/lib/nodeboot/stand-ins/nodeadm-run.service", unit).unwrap();
    machine.write("run/cloud-init/enabled", "");
    finish_cloud_init(&machine);
    machine
        .nodeboot("run")
        .exits(1)
        .says("no script has called");
    assert_eq!(machine.completions(), ["ready ABANDON"]);
}

#[test]
fn two_calls_at_once_take_turns_and_the_files_are_those_of_the_one_that_is_kept() {
    let (machine, running) = booting(&[&labelled("team=a")]);
    let calls = ["b", "c"].map(|team| {
        let flags = format!("--node-labels=team={team}");
        let arguments = ["prod", "--kubelet-extra-args", &flags];
        Running::start(&mut stand_in(&machine, "bootstrap.sh", &arguments))
    });
    for call in calls {
        call.wait().exits(0);
    }
    finish_cloud_init(&machine);
    running.wait().exits(0);
    let has_b = |text: String| text.contains("team=b");
    assert_eq!(has_b(machine.read(RECORD)), has_b(machine.kubelet_flags()));
}

#[test]
fn a_call_is_taken_while_the_run_waits_for_ready() {
    let machine = joining(&labelled("team=a")).without_network_plugin();
    let running = machine.start("run");
    running.wait_for_log("waiting for Node");
    init(&machine, &labelled("team=b")).exits(0);
    assert!(machine.kubelet_flags().contains("team=b"));
    machine.turn_ready();
    running.wait().exits(0);
}

#[test]
fn variables_that_user_data_adds_to_bootstrap_sh_reach_nodeboot() {
    let machine = joining("");
    machine.program(
        "nodeboot",
        "#!/bin/sh\necho \"$* with $USE_MAX_PODS\"\nexit 3\n",
    );
    let text = include_str!("../../../../packaging/stand-ins/bootstrap.sh");
    let program = machine.path("testbed/bin/nodeboot").display().to_string();
    machine.write("bootstrap.sh", &text.replace("/usr/bin/nodeboot", &program));
    machine.write("settings", "USE_MAX_PODS=false");
    let script = "sed -i '/^set -o errexit/a source ./settings' bootstrap.sh\n\
                  . ./bootstrap.sh prod; echo \"went on after $?\"";
    let mut bash = Command::new("bash");
    let ran = Ran::of(bash.current_dir(machine.path("")).args(["-c", script]));
    ran.says("stand-in bootstrap.sh -- prod with false")
        .says("went on after 3");
}
