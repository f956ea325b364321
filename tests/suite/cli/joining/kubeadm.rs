//! What the operator tells kubeadm counts, and so does the rest of nodeboot's configuration.

use std::os::unix::fs::symlink;

use super::{DROP_IN, kubeadm_image};
use crate::support::{CLUSTER, Ran, nodeboot};

const OWN_FILE: &str = "kubeadm.config = '/etc/join.yaml'\n";

fn join_file(registration: &str) -> String {
    format!("kind: JoinConfiguration\nnodeRegistration: {registration}\n")
}

#[test]
fn taints_among_the_joins_kubelet_arguments_are_kept_before_and_after_it() {
    for extra in [
        "{register-with-taints: 'theirs:NoSchedule', hostname-override: extra}",
        "[{name: register-with-taints, value: 'theirs:NoSchedule'}, {name: hostname-override, value: extra}]",
    ] {
        let machine = kubeadm_image(&[OWN_FILE, "taints = ['ours:NoSchedule']"].concat());
        let registration = format!("{{name: beaten, kubeletExtraArgs: {extra}}}");
        machine.write("etc/join.yaml", &join_file(&registration));
        for left in ["", "theirs:NoSchedule", "since-mended:NoExecute"] {
            let flags = format!("KUBELET_KUBEADM_ARGS=\"--register-with-taints={left}\"\n");
            machine.write("var/lib/kubelet/kubeadm-flags.env", &flags);
            machine.nodeboot("run").exits(0).says("node ready: extra");
            assert!((machine.read(DROP_IN)).contains("taints=theirs:NoSchedule,ours:NoSchedule"));
        }
    }
}

#[test]
fn no_check_is_named_beside_all() {
    for (flags, filed) in [("'--ignore-preflight-errors=All'", ""), ("", "all")] {
        let machine = kubeadm_image(&format!("{OWN_FILE}kubeadm.flags = [{flags}]"));
        let registration = format!("{{ignorePreflightErrors: [{filed}]}}");
        machine.write("etc/join.yaml", &join_file(&registration));
        machine.nodeboot("run").exits(0);
        let call = machine.trace();
        assert!(call.starts_with("join") && !call.contains("Port-10250"));
    }
}

#[test]
fn a_swap_volume_lets_the_kubelet_run_with_swap() {
    let swap = "[[volumes]]\ndevice = '/dev/xvdb'\nfilesystem = 'swap'\n";
    for (own, is_flagged) in [("", true), ("config.failSwapOn = false\n", false)] {
        let machine = kubeadm_image(&[own, swap].concat());
        (machine.nodeboot("run --skip volumes --skip start")).exits(0);
        let has_flag = machine.read(DROP_IN).contains("--fail-swap-on=false");
        assert_eq!(has_flag, is_flagged);
    }
}

#[test]
fn clear_removes_the_serving_key_too() {
    let machine = kubeadm_image(CLUSTER);
    machine.nodeboot("run").exits(0);
    for name in [
        "kubelet.crt",
        "kubelet.key",
        "kubelet-server-2026-01-01.pem",
        "kubelet-client.key.tmp",
    ] {
        machine.write(&format!("var/lib/kubelet/pki/{name}"), "key");
    }
    let mut clear = nodeboot();
    Ran::of(
        clear
            .args(["clear", "--yes", "--root"])
            .arg(machine.path("")),
    )
    .exits(0);
    assert!(machine.tree(&["var/lib/kubelet/pki"]).is_empty());
}

#[test]
fn only_the_runtime_that_the_node_uses_is_started() {
    let both = ["containerd", "crio"].as_slice();
    let socket = |path: &str| format!("{{criSocket: 'unix://{path}'}}");
    for (installed, enabled, registration, started) in [
        (both, "none", "{}".to_owned(), "containerd"),
        (both, "crio", "{}".to_owned(), "crio"),
        (&["crio"], "none", "{}".to_owned(), "crio"),
        (
            both,
            "containerd",
            socket("/var/run/crio/crio.sock"),
            "crio",
        ),
        (both, "none", socket("/run/cri-dockerd.sock"), "kubelet"),
    ] {
        let machine = kubeadm_image(OWN_FILE);
        machine.write("etc/join.yaml", &join_file(&registration));
        for name in installed {
            machine.write(&format!("usr/lib/systemd/system/{name}.service"), "");
        }
        let wants = machine.path("etc/systemd/system/multi-user.target.wants");
        std::fs::create_dir_all(&wants).unwrap();
        symlink("/nowhere", wants.join(format!("{enabled}.service"))).unwrap();
        machine.nodeboot("run").exits(0);
        let mut starts = machine.systemctl();
        starts.retain(|call| call.contains("start "));
        assert!(
            starts[0].ends_with(&format!("{started}.service")),
            "{starts:?}"
        );
        assert_eq!(starts.len(), if started == "kubelet" { 1 } else { 2 });
    }
}
