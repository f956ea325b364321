//! The kubelet's files, and when it is started and restarted.

use nodeboot::testing::server::Reply;
use serde_json::json;

use crate::support::{CLUSTER, Machine, eventually, script};

const CONFIG: &str = "etc/kubernetes/kubelet/config.json";

fn with(kubelet: &str) -> String {
    format!("{CLUSTER}[kubelet]\n{kubelet}\n")
}

#[test]
fn a_repeat_rewrites_and_restarts_nothing_and_a_change_restarts_only_the_kubelet() {
    let machine = Machine::new(&with("max-pods = 20"));
    machine.nodeboot("run").exits(0);
    let (files, calls) = (machine.lasting_files(), machine.systemctl().len());
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.lasting_files(), files);
    assert_eq!(
        machine.systemctl()[calls..],
        ["start containerd.service", "start kubelet.service"]
    );

    machine.configure(&with("max-pods = 21"));
    machine
        .nodeboot("plan")
        .exits(0)
        .says("config.json: replace")
        .says("90-nodeboot.conf: keep");
    machine.nodeboot("run").exits(0);
    assert_eq!(
        machine.systemctl()[calls + 2..],
        ["start containerd.service", "restart kubelet.service"]
    );
    assert_eq!(machine.kubelet_config()["maxPods"], 21);
}

#[test]
fn a_restart_that_is_owed_survives_the_end_of_the_run_that_wrote_the_files() {
    let machine = Machine::new(&with(""));
    machine.nodeboot("run").exits(0);
    machine.configure(&with("flags = ['--v=3']"));
    machine.nodeboot("run --skip start").exits(0);
    let calls = machine.systemctl().len();
    machine.nodeboot("run").exits(0);
    assert_eq!(
        machine.systemctl()[calls..],
        [
            "daemon-reload",
            "start containerd.service",
            "restart kubelet.service"
        ]
    );
}

#[test]
fn a_run_killed_in_a_write_leaves_whole_files_and_the_next_converges() {
    let machine = Machine::new("");
    let draft = machine.path("etc/kubernetes/kubelet/.config.json.nodeboot-draft");
    let (mut round, mut kills_in_a_write) = (0, 0);
    while kills_in_a_write < 10 {
        round += 1;
        assert!(
            round < 1000,
            "only {kills_in_a_write} kills landed in a write"
        );
        let padding = "x".repeat(200_000);
        machine.configure(&with(&format!(
            "max-pods = {round}\nconfig.padding = '{padding}'"
        )));
        let _ = std::fs::remove_file(&draft);
        let mut running = machine.start("run --skip start");
        while !draft.exists() && !running.has_exited() {}
        drop(running);
        kills_in_a_write += u32::from(draft.exists());
        assert!(!machine.path(CONFIG).exists() || machine.kubelet_config()["padding"] == padding);
    }
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.kubelet_config()["maxPods"], round);
    assert!(
        !machine
            .lasting_files()
            .keys()
            .any(|path| path.to_string_lossy().contains("draft"))
    );
}

#[test]
fn changed_labels_reach_a_registered_node_and_changed_taints_are_warned_of() {
    let machine = Machine::new(&with("labels = { kept = '1', changed = '1', gone = '1' }"));
    machine.nodeboot("run").exits(0).never_says("warning");
    machine
        .cluster
        .model()
        .patch(&json!({ "metadata": { "labels": { "kept": "the-operators" } } }));
    machine.configure(&with(
        "labels = { kept = '1', changed = '2' }\ntaints = ['new:NoSchedule']",
    ));
    machine
        .nodeboot("run")
        .exits(0)
        .says("warning: the taints have changed");
    let labels =
        json!({ "kept": "the-operators", "changed": "2", "nodeboot/capacity-type": "on-demand" });
    assert_eq!(machine.cluster.model().node()["metadata"]["labels"], labels);
}

#[test]
fn a_scripts_edit_survives_a_repeat_and_a_reboot_but_not_a_change_of_plan() {
    let edit = script(
        "edit",
        "pre-kubelet",
        &format!("sed -i s/cluster.local/edited.local/ {CONFIG}"),
    );
    let machine = Machine::new(&(with("") + &edit));
    for _ in 0..2 {
        machine.nodeboot("run").exits(0);
        assert_eq!(machine.kubelet_config()["clusterDomain"], "edited.local");
        machine.reboot();
    }
    machine.configure(&(with("max-pods = 5") + &edit));
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.kubelet_config()["clusterDomain"], "cluster.local");
}

#[test]
fn an_image_with_no_kubelet_unit_is_given_one() {
    let machine = Machine::new(&with(
        "node-name = '{instance.id}'\nprovider-id = ''\nprogram = '/opt/k8s/kubelet'",
    ));
    std::fs::remove_file(machine.path("usr/lib/systemd/system/kubelet.service")).unwrap();
    machine.write("etc/resolv.conf", "nameserver 127.0.0.53\n");
    machine.nodeboot("run").exits(0);
    assert!(
        machine
            .read("etc/systemd/system/kubelet.service")
            .contains("[Unit]")
    );
    assert!(
        machine
            .kubelet_drop_in()
            .contains("ExecStart=\"/opt/k8s/kubelet\"")
    );
    assert!(
        machine
            .kubelet_drop_in()
            .contains("--hostname-override=i-0123456789abcdef0")
    );
    assert_eq!(
        machine.kubelet_config()["resolvConf"],
        "/run/systemd/resolve/resolv.conf"
    );
    assert_eq!(machine.kubelet_config().get("providerID"), None);
}

#[test]
fn a_run_that_no_unit_started_enables_the_units_and_stops_a_kubelet_that_has_not_joined() {
    let machine = Machine::new(CLUSTER);
    for unit in ["nodeboot", "nodeboot-watch"] {
        machine.write(&format!("usr/lib/systemd/system/{unit}.service"), "");
    }
    machine.nodeboot("run").exits(0);
    assert_eq!(
        machine.systemctl()[..3],
        [
            "enable nodeboot.service",
            "start --no-block nodeboot-watch.service",
            "stop kubelet.service"
        ]
    );
}

fn with_cloud_init(config: &str) -> Machine {
    let machine = Machine::new(config);
    machine.cloud.model().user_data = Some("#!/bin/sh\nfalse\n".into());
    machine.write("run/cloud-init/enabled", "");
    machine
}

fn cloud_init_ends(machine: &Machine, errors: &[&str]) {
    machine.write("run/cloud-init/enabled", "");
    machine.write(
        "run/cloud-init/result.json",
        &json!({ "v1": { "errors": errors } }).to_string(),
    );
}

#[test]
fn cloud_inits_parts_come_between_the_files_and_the_start_and_what_they_do_counts() {
    let machine = with_cloud_init(CLUSTER);
    let running = machine.start("run");
    running.wait_for_log("waiting for cloud-init");
    assert!(!machine.kubelet_runs());
    machine.write(
        CONFIG,
        &machine
            .read(CONFIG)
            .replace("cluster.local", "edited.local"),
    );
    machine.write(
        "etc/nodeboot/conf.d/late.toml",
        "kubelet.labels.late = 'yes'",
    );
    cloud_init_ends(&machine, &[]);
    running.wait().exits(0);
    assert_eq!(machine.kubelet_config()["clusterDomain"], "edited.local");
    assert!(machine.kubelet_drop_in().contains("late=yes") && machine.kubelet_runs());
}

#[test]
fn configuration_that_only_cloud_init_will_write_is_waited_for() {
    let machine = with_cloud_init("");
    let running = machine.start("run");
    running.wait_for_log("waiting for cloud-init");
    machine.configure(CLUSTER);
    cloud_init_ends(&machine, &[]);
    running.wait().exits(0);
    eventually("the kubelet", || machine.kubelet_runs());
}

#[test]
fn a_failed_cloud_init_script_fails_this_boot_and_the_next() {
    let machine = with_cloud_init(CLUSTER);
    cloud_init_ends(
        &machine,
        &["('scripts-user', RuntimeError('PASSWORD=canary'))"],
    );
    machine
        .nodeboot("run")
        .exits(1)
        .says("scripts_user failed")
        .never_says("canary");
    machine.reboot();
    cloud_init_ends(&machine, &[]);
    machine
        .nodeboot("run")
        .exits(1)
        .says("failed on an earlier boot");
    assert!(!machine.kubelet_runs());
}

#[test]
fn a_joined_node_comes_back_when_the_outage_fails_cloud_init_too() {
    let machine = with_cloud_init(&["metadata.timeout = '1s'", CLUSTER].concat());
    cloud_init_ends(&machine, &[]);
    machine.nodeboot("run").exits(0);
    machine.reboot();
    machine.cloud.intercept(|_| Some(Reply::new(503, "")));
    cloud_init_ends(&machine, &["no datasource was found"]);
    machine.nodeboot("run").exits(0).says("a stage failed");
    assert!(machine.kubelet_runs());
}
