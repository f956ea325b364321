//! `support-bundle`: what it holds, and the secrets that it must not.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use nodeboot::testing::server::Reply;
use nodeboot::testing::spec::Cloud;

use crate::support::eks::whole_node_config;
use crate::support::{CANARY, CLUSTER, LIFECYCLE, Machine, Ran, Vm, script};

/// The members' names, and then their texts, as the real tar reads them.
fn unpack(archive: &Path) -> String {
    let tar = |option| {
        Ran::of(Command::new("tar").arg(option).arg(archive))
            .exits(0)
            .stdout
    };
    tar("-tzf") + &tar("-xzOf")
}

fn bundle(machine: &Machine, ran: Ran) -> String {
    let path = ran.exits(0).stdout;
    let path = Path::new(path.trim_end());
    assert!(path.starts_with(machine.path("var/tmp")));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    unpack(path)
}

/// Every journal gets these messages, from `program`.
fn log(machine: &Machine, program: &str, messages: &[&str]) {
    let line = |message| format!("Jan 01 10:00:00.000000 node {program}[7]: {message}\n");
    let journal = machine.read("testbed/journal") + &String::from_iter(messages.iter().map(line));
    machine.write("testbed/journal", &journal);
    machine.write("var/tmp/.keep", "");
}

#[track_caller]
fn assert_holds(bundle: &str, wanted: &[&str], unwanted: &[&str]) {
    for words in wanted {
        assert!(bundle.contains(words), "no {words:?} in:\n{bundle}");
    }
    for words in unwanted {
        assert!(!bundle.contains(words), "{words:?} is in:\n{bundle}");
    }
}

#[test]
fn no_kind_of_secret_is_in_a_bundle_even_where_another_program_has_logged_it() {
    let body = format!("set -x; : {CANARY}-in-a-script-body; exit 1");
    let config = format!(
        r#"[azure.cloud-config]
        aad-client-id = '{CANARY}-inline'
        aad-client-secret = {{ file = '/secret' }}
        aad-client-cert-password = {{ command = ['sh', '-c', 'echo can""ary-by-command', '{CANARY}-argument'] }}
        [environment.kubelet]
        HTTPS_PROXY = 'http://me:{CANARY}-pw@proxy.example'
        DB_PASS = '{CANARY}'
        {CLUSTER}{}error-lines = 5"#,
        script("bad", "post-bootstrap", &body)
    );
    let vm = Vm::on(Cloud::Azure, &config);
    let user_data = format!("environment.kubelet.A = '{CANARY}-in-user-data'");
    vm.azure().model().set_user_data(user_data.as_bytes());
    vm.write("secret", &format!("\u{feff}{CANARY}-in-a-\"file\r\n"));
    vm.nodeboot("run").exits(1);
    // Without the bare canary, each of the others must be known for itself.
    vm.configure(&config.replace(&format!("DB_PASS = '{CANARY}'"), ""));
    let leaked = [
        "-inline",
        "-in-a-\"file",
        "-in-a-\\\"file",
        "-by-command",
        "-argument",
        "-pw",
        "0123456789",
        "-in-user-data",
        "-in-a-script-body",
    ];
    let leaked = leaked.map(|rest| format!("it said {CANARY}{rest} aloud"));
    let likely = [
        format!("pull https://u:{CANARY}@registry.example/a?sig={CANARY} failed"),
        format!("Authorization: Bearer {CANARY}"),
        format!("-----BEGIN EC PRIVATE KEY-----\n   {CANARY}\n   -----END EC PRIVATE KEY-----"),
    ];
    log(
        &vm,
        "kubelet",
        &Vec::from_iter(leaked.iter().chain(&likely).map(String::as_str)),
    );
    vm.write(
        "etc/fstab",
        &format!("//a/b /c cifs password={CANARY} 0 0\n"),
    );
    vm.write("var/log/cloud-init-output.log", &leaked.join("\n"));

    for words in ["support-bundle", "support-bundle --script-output"] {
        let wanted = [
            "it said <hidden> aloud",
            "registry.example",
            "0600 /etc/kubernetes/azure.json: private",
        ];
        assert_holds(
            &bundle(&vm, vm.nodeboot(words)),
            &wanted,
            &[CANARY, "files/etc/kubernetes/azure.json"],
        );
    }
}

#[test]
fn secrets_of_the_runtime_and_of_the_last_good_configuration_are_hidden_too() {
    let machine = Machine::new(&format!(
        "environment.kubelet.A = '{CANARY}-earlier'{CLUSTER}"
    ));
    machine.nodeboot("run").exits(0);
    machine.configure("this is no longer TOML");
    log(&machine, "kubelet", &[&format!("it said {CANARY}-earlier")]);
    assert_holds(
        &bundle(&machine, machine.nodeboot("support-bundle")),
        &["it said <hidden>"],
        &[CANARY],
    );

    let machine = Machine::eks(&whole_node_config(""));
    let table = "plugins.'io.containerd.grpc.v1.cri'.registry.configs.'r.example'.auth";
    machine.configure(&format!(
        "[containerd.config.{table}]\npassword = '{CANARY}-registry'"
    ));
    machine.nodeboot("run --skip start").exits(0);
    log(
        &machine,
        "containerd",
        &[&format!("it said {CANARY}-registry")],
    );
    assert_holds(
        &bundle(&machine, machine.nodeboot("support-bundle")),
        &["it said <hidden>"],
        &[CANARY],
    );
}

#[test]
fn secrets_in_cloud_inits_parts_and_in_an_invalid_file_are_hidden_too() {
    let invalid = format!("environment.kubelet.DB_PASS = '{CANARY}-a'{CLUSTER}[kubelet");
    let machine = Machine::new(&invalid);
    let part = format!("#!/bin/sh\nlogin --token {CANARY}-b --name node");
    machine.write("var/lib/cloud/instance/user-data.txt", &part);
    let leaked = format!("it said {CANARY}-a {CANARY}-b {CANARY}0123456789 of this node");
    log(&machine, "kubelet", &[&leaked]);
    let ran = machine
        .nodeboot("support-bundle")
        .says("config.toml is invalid");
    assert_holds(&bundle(&machine, ran), &["of this node"], &[CANARY]);
}

#[test]
fn what_scripts_have_printed_is_there_only_on_request() {
    let machine = Machine::new(CLUSTER);
    machine.nodeboot("run").exits(0);
    log(
        &machine,
        "nodeboot",
        &[
            "my tune| from-a-script",
            "cluster.bootstrap-token: cannot read it",
        ],
    );
    log(
        &machine,
        "cloud-init",
        &["from-a-part", "util.py[WARNING]: a module failed"],
    );
    machine.write("var/log/cloud-init-output.log", "from-the-log");
    // The kubelet's, the runtime's and the kernel's journals have no scripts in them.
    let only_theirs =
        "#!/bin/sh\ncase $* in *nodeboot*|*cloud-final*) cat \"${0%/bin/*}/journal\";; esac";
    machine.program("journalctl", only_theirs);

    let printed = ["from-a-script", "from-a-part", "from-the-log"];
    let usual = [
        "status.json",
        "in service",
        "journals/cloud-init.txt",
        "units/states.txt",
        "a module failed",
        "cluster.bootstrap-token: cannot read it",
        "files/etc/kubernetes/kubelet/config.json",
        "KubeletConfiguration",
    ];
    assert_holds(
        &bundle(&machine, machine.nodeboot("support-bundle")),
        &usual,
        &printed,
    );
    assert_holds(
        &bundle(&machine, machine.nodeboot("support-bundle --script-output")),
        &printed,
        &[],
    );
}

#[test]
fn a_broken_machine_still_gives_a_bundle_that_says_what_it_lacks() {
    let machine = Machine::new(CLUSTER);
    machine.write("var/tmp/.keep", "");
    machine.write("var/lib/nodeboot/files.json", "{");
    machine.program("journalctl", "#!/bin/sh\necho no journal >&2; exit 1");
    machine.cloud.intercept(|_| Some(Reply::silence()));
    let lacking = [
        "has not run since",
        "no journal",
        "the secrets in user data are not known",
    ];
    assert_holds(
        &bundle(&machine, machine.nodeboot("support-bundle")),
        &lacking,
        &[],
    );
    machine
        .nodeboot("support-bundle -o /nowhere/a")
        .exits(1)
        .says("cannot write /nowhere/a");

    let path = machine.path("var/tmp/.keep");
    let words = format!("support-bundle --no-user-data -o {}", path.display());
    bundle(&machine, machine.nodeboot(&words));
}

#[test]
fn the_manuals_failed_script_ships_a_bundle_before_the_hook_is_abandoned() {
    let page = include_str!("../../../docs/troubleshooting.md");
    let shipping = page
        .split("```toml\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let config = [
        CLUSTER,
        LIFECYCLE,
        &script("bad", "pre-kubelet", "exit 3"),
        shipping,
    ]
    .concat();
    let machine = Machine::in_group(&config, "InService");
    let binary = env!("CARGO_BIN_EXE_nodeboot");
    machine.program(
        "nodeboot",
        &format!("#!/bin/sh\nexec {binary} \"$@\" --root \"$NODEBOOT_ROOT\""),
    );
    machine.program(
        "aws",
        "#!/bin/sh\necho \"$*\" > aws-words; cat > shipped.tar.gz",
    );
    machine.nodeboot("run").exits(1).never_says("warning");
    assert!(
        machine
            .read("aws-words")
            .ends_with("/i-0123456789abcdef0.tar.gz\n")
    );
    assert_holds(
        &unpack(&machine.path("shipped.tar.gz")),
        &["exited with status 3"],
        &[CANARY],
    );
    assert_eq!(machine.completions(), ["ready ABANDON"]);
}
