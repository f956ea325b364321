//! `plan`, `plan --diff` and `diff`, and what `check` says a boot will lack.

use nodeboot::testing::spec::Cloud;
use serde_json::json;

use crate::support::eks::whole_node_config;
use crate::support::{CANARY, CLUSTER, LIFECYCLE, Machine, Ran, Vm, on_files, script, tracer};

fn diff(old: &str, new: &str) -> Ran {
    on_files("diff", &[old, new])
}

#[test]
fn plan_keeps_a_file_that_a_script_has_edited_and_names_what_would_restart() {
    let edit = script(
        "edit",
        "pre-kubelet",
        "echo >> etc/kubernetes/kubelet/config.json",
    );
    let machine = Machine::new(&[CLUSTER, &edit].concat());
    machine.nodeboot("run").exits(0);
    machine
        .nodeboot("plan")
        .exits(0)
        .says("config.json: keep")
        .never_says("restart");
    assert_eq!(
        machine.nodeboot("plan --diff").exits(0).stdout,
        "No file or volume would change, and nothing would restart.\n"
    );

    machine.configure(&["kubelet.max-pods = 7", CLUSTER, &edit].concat());
    let before = machine.lasting_files();
    assert_eq!(
        machine.nodeboot("plan --json").json()["restarts"],
        json!(["kubelet.service"])
    );
    (machine.nodeboot("plan --diff").exits(0))
        .says("+++ /etc/kubernetes/kubelet/config.json\treplace (0644)")
        .says("\n+  \"maxPods\": 7,\n")
        .says("Would restart: kubelet.service\n");
    assert_eq!(machine.lasting_files(), before);
}

#[test]
fn a_diff_shows_no_secret_of_the_configuration_or_of_the_image() {
    let proxy = |password: &str| {
        format!("environment.containerd.HTTPS_PROXY = 'http://a:{password}@proxy.example'\n")
    };
    let machine = Machine::eks(&whole_node_config(""));
    let theirs = format!("password = '{CANARY}'\nmirror = 'https://a:{CANARY}@m.example'\n");
    machine.write("etc/containerd/config.toml", &theirs);
    machine.configure(&proxy(CANARY));
    let shown = |words: &str| {
        for command in ["plan", "plan --json"] {
            machine.nodeboot(command).exits(0).never_says(CANARY);
        }
        machine
            .nodeboot("plan --diff")
            .exits(0)
            .never_says(CANARY)
            .says(words);
    };
    shown("-password = \"<hidden>\"");
    machine.nodeboot("run --skip start").exits(0);
    machine.configure(&proxy(&CANARY.repeat(2)));
    shown("only a secret");
    machine.write(
        "etc/systemd/system/containerd.service.d/environment.conf",
        CANARY,
    );
    shown("may hold a secret");
    machine.cloud.model().user_data = None;
    machine.configure("version = 1");
    shown("config.toml\trestore");
}

#[test]
fn plan_runs_no_command_for_a_secret() {
    let by_command = "bootstrap-token.command = ['fetch-token']";
    let machine = Machine::new(&CLUSTER.replace("bootstrap-token =", &format!("{by_command}\n#")));
    machine.program(
        "fetch-token",
        "#!/bin/sh\necho ran >> ${0%/testbed/*}/trace; echo abcdef.0123456789abcdef\n",
    );
    machine
        .nodeboot("plan")
        .exits(0)
        .says("bootstrap-kubelet.conf: create");
    machine.nodeboot("run --skip start").exits(0);
    machine
        .nodeboot("plan")
        .exits(0)
        .says("bootstrap-kubelet.conf: replace if it differs");
    assert_eq!(machine.trace(), "ran");
}

#[test]
fn diff_names_the_settings_files_scripts_and_restarts_that_differ() {
    let proxy = format!("environment.containerd.HTTPS_PROXY = 'http://a:{CANARY}@proxy.example'\n");
    let old = ["kubelet.max-pods = 20\n", &proxy, CLUSTER].concat();
    let volume = "volumes = [{ serial = 'data', mount = '/data' }]\n";
    let new = [
        "kubelet.max-pods = 30\n",
        volume,
        CLUSTER,
        &tracer("warm-up", "post-ready"),
    ]
    .concat();
    (diff(&old, &new).exits(0).never_says(CANARY))
        .says("setting         kubelet.max-pods\n")
        .says("\n-  \"maxPods\": 20,\n+  \"maxPods\": 30,\n")
        .says("--- /etc/systemd/system/containerd.service.d/environment.conf\n+++ /dev/null")
        .says("/data: format")
        .says("warm-up: runs")
        .says("Would restart: containerd.service, kubelet.service\n");
}

#[test]
fn diff_finds_nothing_between_a_file_and_its_conversion() {
    let original = whole_node_config("kubelet: {flags: [--node-labels=a=b]}");
    let converted = on_files("convert", &[&original]).exits(0).stdout;
    let saved_on_windows = format!("\u{feff}{}", converted.replace('\n', "\r\n"));
    diff(&original, &saved_on_windows)
        .exits(0)
        .says("No file or volume would change, and nothing would restart.")
        .never_says("setting")
        .says("b: read without its byte-order mark");
}

#[test]
fn diff_refuses_a_bad_file_by_its_name_and_line() {
    diff(CLUSTER, "\nkubelet.max-pods = 0").exits(2).says("b:2");
    diff("\nkubelet.max-pods = 0", CLUSTER).exits(2).says("a:2");
}

#[test]
fn azures_settings_on_another_cloud_are_warned_of() {
    let rke = include_str!("../formats/fixtures/cluster.yml");
    let machine = Machine::new(CLUSTER);
    machine.write("etc/nodeboot/conf.d/rke", rke);
    for command in ["plan", "run"] {
        machine
            .nodeboot(command)
            .exits(0)
            .says("warning: the Azure cloud provider's settings have no effect");
    }
    assert!(!machine.path("etc/kubernetes/azure.json").exists());
}

#[test]
fn check_says_that_a_kubeadm_token_needs_an_endpoint_as_run_does() {
    let config = "kubelet.flavor = 'kubeadm'\ncluster.bootstrap-token = 'abcdef.0123456789abcdef'";
    on_files("check", &[config])
        .exits(0)
        .says("another source must supply cluster.endpoint");
    Machine::new(config)
        .nodeboot("run")
        .exits(2)
        .says("cluster.endpoint");
}

#[test]
fn nodeboots_own_text_is_shown_as_it_is_whatever_its_keys_are_called() {
    let machine = Machine::new(&["kubelet.labels = { 'a.example/auth' = 'oidc' }\nkubelet.config.featureGates.BoundToken = true", CLUSTER].concat());
    (machine.nodeboot("plan --diff").exits(0))
        .says("a.example/auth=oidc,")
        .says("\"BoundToken\": true");
}

#[test]
fn plan_ends_where_the_boot_would_fail() {
    let volume = "volumes = [{ serial = 'data', mount = '/data' }]";
    let vm = Vm::on(
        Cloud::Aws,
        &[volume, CLUSTER, LIFECYCLE, &tracer("late", "post-ready")].concat(),
    );
    vm.add_disk("vda", 1 << 30, &[]);
    vm.mount_root("vda");
    vm.add_disk("vdb", 1 << 30, &[("serial", "data"), ("ro", "1")]);
    let plan = vm.nodeboot("plan --json").json();
    assert!(
        plan["error"]
            .as_str()
            .unwrap()
            .starts_with("volume /data: "),
        "{plan:#}"
    );
    assert_eq!(
        [&plan["hooks"][0]["owed"], &plan["scripts"][0]["runs"]],
        [false; 2]
    );
    assert!(plan["restarts"] == json!([]) && !plan["files"].to_string().contains("config.json"));
    vm.nodeboot("plan --diff")
        .exits(0)
        .says("fails           volume /data: ");
    vm.nodeboot("run").exits(1).says("volume /data: ");
    let plan = vm.nodeboot("plan --json").json();
    assert!(plan["error"].as_str().unwrap().contains("being terminated"));
}

#[test]
fn diff_and_rehearse_read_pipes_and_name_an_empty_file() {
    for words in ["diff <(echo kubelet.max-pods = 4)", "rehearse"] {
        let script = format!("$0 {words} <(echo kubelet.max-pods = 5)");
        let mut bash = std::process::Command::new("bash");
        Ran::of(bash.args(["-c", &script, env!("CARGO_BIN_EXE_nodeboot")]))
            .exits(0)
            .says("\"maxPods\": 5");
    }
    diff("", CLUSTER)
        .exits(2)
        .says("no configuration was found in a");
}

#[test]
fn credentials_in_containerds_settings_are_masked_and_make_their_files_private() {
    let registry = r#"config.plugins."io.containerd.grpc.v1.cri".registry"#;
    for (file, setting) in [
        (
            "config.toml",
            format!("{registry}.mirrors.a.endpoint = ['https://u:{CANARY}@m']"),
        ),
        (
            "config.toml",
            format!("config.stream_processors.a.env = ['DSN={CANARY}']"),
        ),
        (
            "config.toml",
            format!("config.stream_processors.a.args = ['--token', '{CANARY}']"),
        ),
        (
            "base-runtime-spec.json",
            format!("base-runtime-spec.process.env = ['DSN={CANARY}']"),
        ),
    ] {
        let machine = Machine::eks(&whole_node_config(""));
        let shown = || {
            for command in ["plan --json", "plan --diff"] {
                machine
                    .nodeboot(command)
                    .exits(0)
                    .never_says(CANARY)
                    .says("<hidden>");
            }
        };
        machine.configure(&format!("containerd.{setting}"));
        shown();
        machine.nodeboot("run --skip start").exits(0);
        let written = &machine.tree(&["etc"])[&format!("/etc/containerd/{file}")];
        assert!(written.mode == "0600" && written.text.contains(CANARY));
        machine.configure("");
        machine.nodeboot("plan --diff").exits(0).never_says(CANARY);
    }
}

#[test]
fn diff_names_a_plain_vms_restarts_and_not_a_kubelet_that_stops() {
    let docker = "environment.docker.HTTPS_PROXY = 'http://proxy.example'";
    diff("version = 1", docker)
        .exits(0)
        .says("Would restart: docker.service\n");
    (diff(CLUSTER, "version = 1").exits(0))
        .says("kubelet.service: stops")
        .says("Nothing would restart.");
}

#[test]
fn credentials_in_the_images_own_containerd_files_are_masked() {
    let machine = Machine::eks(&whole_node_config(""));
    let headers =
        format!("oom_score = -7\n[plugins.cri.registry.headers]\nX-Corp = ['{CANARY}']\n");
    machine.write("etc/containerd/config.toml", &headers);
    let spec = format!(r#"{{"process": {{"env": ["DSN={CANARY}"]}}}}"#);
    machine.write("etc/containerd/base-runtime-spec.json", &spec);
    (machine.nodeboot("plan --diff").exits(0))
        .never_says(CANARY)
        .says("-oom_score = -7")
        .says("DSN=<hidden>");
}
