//! What leaves the configuration leaves the machine, and when it does not.

use nodeboot::testing::server::Reply;

use crate::support::eks::{multipart, whole_node_config};
use crate::support::{CLUSTER, Machine};

const PROXY: &str = "[environment.containerd]\nHTTPS_PROXY = 'http://proxy.example'\n";
const PROXY_FILE: &str = "etc/systemd/system/containerd.service.d/environment.conf";
const CONTAINERD: &str = "etc/containerd/config.toml";

/// A node that has had a proxy, whose configuration now has none.
fn after_losing_its_proxy() -> Machine {
    let machine = Machine::new(&["metadata.timeout = '1s'", CLUSTER, PROXY].concat());
    machine.nodeboot("run").exits(0);
    machine.configure(&["metadata.timeout = '1s'", CLUSTER].concat());
    machine.write("testbed/systemctl.log", "");
    machine
}

#[test]
fn a_proxy_that_is_taken_out_goes_and_its_service_is_restarted() {
    let machine = after_losing_its_proxy();
    machine
        .nodeboot("plan")
        .exits(0)
        .says("environment.conf: remove");
    machine.nodeboot("run").exits(0).never_says("warning");
    assert!(!machine.path(PROXY_FILE).exists());
    assert_eq!(
        machine.systemctl(),
        [
            "daemon-reload",
            "restart containerd.service",
            "start kubelet.service"
        ]
    );
}

#[test]
fn socis_files_go_with_it_and_an_earlier_flavors_give_way_to_the_images_own() {
    let machine = Machine::eks(&whole_node_config(""));
    machine.set_hardware(4, 16_000);
    machine.write(CONTAINERD, "# The image's own.\n");
    machine.write("etc/eks/pause.tar", "");
    let image = machine.tree(&["etc"]);
    let prepare = |native: &str| {
        machine.configure(native);
        // Only a whole run removes anything, and a warm pool ends one before the kubelet starts.
        machine.write("etc/nodeboot/conf.d/pool.toml", "[lifecycle]");
        machine.move_to("Warmed:Stopped");
        machine.nodeboot("run").exits(0).never_says("warning");
        machine.tree(&["etc"])
    };
    let has_soci = |tree: &crate::support::fixtures::Tree| {
        tree.keys().filter(|path| path.contains("soci")).count()
    };
    assert_eq!(has_soci(&prepare("containerd.soci = true")), 2);
    assert_eq!(has_soci(&prepare("")), 0);

    machine.cloud.model().user_data = None;
    let mut left = prepare("");
    left.remove("/etc/nodeboot/conf.d/pool.toml");
    assert_eq!(left, image);
}

#[test]
fn a_link_that_the_image_had_is_put_back_as_a_link() {
    let machine = Machine::new(&[CLUSTER, PROXY].concat());
    machine.write("usr/share/theirs.conf", "[Service]\n");
    std::fs::create_dir_all(machine.path(PROXY_FILE).parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(
        machine.path("usr/share/theirs.conf"),
        machine.path(PROXY_FILE),
    )
    .unwrap();
    machine.nodeboot("run").exits(0);
    assert!(machine.read(PROXY_FILE).contains("proxy.example"));
    machine.configure(CLUSTER);
    machine.nodeboot("run").exits(0);
    assert!(machine.path(PROXY_FILE).is_symlink());
    assert_eq!(machine.read(PROXY_FILE), "[Service]\n");
}

#[test]
fn a_file_that_someone_has_edited_is_kept_and_named() {
    let machine = after_losing_its_proxy();
    machine.write(PROXY_FILE, "edited");
    for command in ["plan", "run"] {
        machine
            .nodeboot(command)
            .exits(0)
            .says("environment.conf has left the configuration");
    }
    assert_eq!(machine.read(PROXY_FILE), "edited");
    std::fs::remove_file(machine.path(PROXY_FILE)).unwrap();
    machine.nodeboot("run").exits(0).never_says("warning");
}

#[test]
fn a_partial_run_removes_nothing() {
    let machine = after_losing_its_proxy();
    let named = format!(
        "run --config {}",
        machine.path("etc/nodeboot/config.toml").display()
    );
    for command in [
        "run --skip scripts",
        "run --skip start",
        "run --no-user-data",
        &named,
    ] {
        machine.nodeboot(command).exits(0);
        assert!(machine.path(PROXY_FILE).exists(), "{command}");
    }
    machine.nodeboot("run").exits(0);
    assert!(!machine.path(PROXY_FILE).exists());
}

#[test]
fn a_boot_from_the_last_good_configuration_removes_nothing() {
    let machine = after_losing_its_proxy();
    machine.nodeboot("run --skip scripts").exits(0);
    machine.reboot();
    machine.cloud.intercept(|_| Some(Reply::new(503, "")));
    machine.nodeboot("run").exits(0).says("last good");
    assert!(machine.path(PROXY_FILE).exists());
}

#[test]
fn nothing_is_removed_while_cloud_init_may_yet_add_a_source() {
    let machine = after_losing_its_proxy();
    machine.cloud.model().user_data = Some(multipart(&["#!/bin/sh\ntrue"]).into());
    machine.write("run/cloud-init/enabled", "");
    machine.write("proc/self/cgroup", "0::/system.slice/cloud-final.service\n");
    machine.nodeboot("run").exits(0);
    assert!(machine.path(PROXY_FILE).exists());

    machine.write("proc/self/cgroup", "");
    let before = machine.lasting_files()[&machine.path(PROXY_FILE)].clone();
    let running = machine.start("run");
    running.wait_for_log("waiting for cloud-init");
    machine.write("etc/nodeboot/conf.d/late.toml", PROXY);
    machine.write("run/cloud-init/result.json", "{}");
    running.wait().exits(0).never_says("stale files");
    assert_eq!(machine.lasting_files()[&machine.path(PROXY_FILE)], before);
}

#[test]
fn an_outposts_lines_leave_the_hosts_file_and_no_others_do() {
    let cluster = "cluster: {apiServerEndpoint: 'https://localhost:1', enableOutpost: true, id: c}";
    let machine = Machine::eks(&multipart(&[
        &whole_node_config(""),
        &crate::support::eks::node_config(cluster),
    ]));
    machine.write("etc/hosts", "# caf\u{e9}\n");
    machine.nodeboot("run --skip start").exits(0);
    assert!(machine.read("etc/hosts").contains("127.0.0.1\tlocalhost"));
    machine.write(
        "etc/hosts",
        &(machine.read("etc/hosts") + "10.0.0.9 theirs\n"),
    );
    machine.cloud.model().user_data = None;
    machine.configure("version = 1");
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.read("etc/hosts"), "# caf\u{e9}\n10.0.0.9 theirs\n");
}

#[test]
fn a_plain_vms_service_gets_its_environment_and_loses_it_again() {
    let machine = Machine::new("[environment.docker]\nHTTPS_PROXY = 'http://proxy.example'");
    machine.write("usr/lib/systemd/system/docker.service", "[Service]\n");
    let file = "etc/systemd/system/docker.service.d/environment.conf";
    let calls = ["daemon-reload", "try-restart --no-block docker.service"];
    machine.nodeboot("run").exits(0);
    machine.nodeboot("run").exits(0);
    assert!(
        machine
            .read(file)
            .contains("HTTPS_PROXY=http://proxy.example")
    );
    assert_eq!(machine.systemctl(), calls);
    machine.configure("version = 1");
    machine.nodeboot("run").exits(0);
    assert!(!machine.path(file).exists());
    assert_eq!(machine.systemctl(), [calls, calls].concat());
}

#[test]
fn an_earlier_flavors_kubelet_is_stopped_once_and_before_its_unit_goes() {
    for next in ["version = 1", "kubelet.flavor = 'k3s'"] {
        let machine = Machine::new(CLUSTER);
        std::fs::remove_file(machine.path("usr/lib/systemd/system/kubelet.service")).unwrap();
        machine.nodeboot("run").exits(0);
        machine.write(
            "var/lib/rancher/k3s/agent/kubelet.kubeconfig",
            &machine.read("testbed/kubeconfig"),
        );
        machine.configure(next);
        machine
            .nodeboot("plan --diff")
            .exits(0)
            .says("kubelet.service: stops");
        for _ in 0..2 {
            machine.nodeboot("run").exits(0);
            assert!(
                !machine.kubelet_runs()
                    && !machine.path("etc/systemd/system/kubelet.service").exists()
            );
        }
        assert_eq!(
            machine
                .systemctl()
                .iter()
                .filter(|call| call.starts_with("stop"))
                .count(),
            1
        );
    }
}

#[test]
fn the_ca_that_kubeadm_shares_with_an_earlier_flavor_stays() {
    let machine = Machine::new(CLUSTER);
    machine.nodeboot("run").exits(0);
    machine.write(
        "etc/kubernetes/kubelet.conf",
        &machine.read("testbed/kubeconfig"),
    );
    machine.configure("kubelet.flavor = 'kubeadm'");
    machine.nodeboot("run").exits(0).says("stale files");
    assert!(machine.path("etc/kubernetes/pki/ca.crt").exists());
}

#[test]
fn the_images_own_comes_back_once_an_edited_file_is_out_of_the_way() {
    let machine = Machine::new(&[CLUSTER, PROXY].concat());
    machine.write(PROXY_FILE, "[Service]\n");
    machine.nodeboot("run").exits(0);
    machine.configure(CLUSTER);
    std::fs::remove_file(machine.path(PROXY_FILE)).unwrap();
    std::fs::create_dir(machine.path(PROXY_FILE)).unwrap();
    machine
        .nodeboot("run")
        .exits(0)
        .says("has left the configuration");
    machine.nodeboot("clear").exits(2).says("Would remove");
    std::fs::remove_dir(machine.path(PROXY_FILE)).unwrap();
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.read(PROXY_FILE), "[Service]\n");
}

#[test]
fn what_a_killed_write_left_goes_with_its_file() {
    for command in ["run", "clear --yes"] {
        let machine = after_losing_its_proxy();
        let draft = PROXY_FILE.replace("environment.conf", ".environment.conf.nodeboot-draft");
        std::fs::rename(machine.path(PROXY_FILE), machine.path(&draft)).unwrap();
        machine.nodeboot(command).exits(0);
        assert!(!machine.path(&draft).exists(), "{command}");
    }
}

#[test]
fn a_run_from_other_sources_does_not_replace_the_last_good_configuration() {
    let machine = Machine::new(&["metadata.timeout = '1s'", CLUSTER].concat());
    let max_pods_when_cut_off = || {
        machine.reboot();
        machine.cloud.intercept(|_| Some(Reply::new(503, "")));
        machine.nodeboot("run").exits(0).says("last good");
        machine.cloud.intercept(|_| None);
        machine.kubelet_config()["maxPods"].clone()
    };
    let run_named = |pods: u8| {
        machine.write("named", &format!("kubelet.max-pods = {pods}\n{CLUSTER}"));
        let words = format!(
            "run --no-user-data --config {}",
            machine.path("named").display()
        );
        machine.nodeboot(&words).exits(0);
    };
    // A machine that is only ever run that way comes back from the latest.
    [5, 6].into_iter().for_each(run_named);
    assert_eq!(max_pods_when_cut_off(), 6);
    machine.cloud.model().user_data = Some("kubelet.max-pods = 7".into());
    machine.nodeboot("run").exits(0);
    run_named(8);
    assert_eq!(max_pods_when_cut_off(), 7);
}
