//! The `cce` flavor, called from the installer's own scripts.

use std::os::unix::net::UnixDatagram;

use serde_json::{Value, json};

use super::vm;
use crate::support::{Ran, Vm, script, tracer};

const FOLDER: &str = "opt/cloud/cce/kubernetes/kubelet";
const KUBELET: &str = "[kubelet]
    flavor = 'cce'
    max-pods = 64
    labels.team = 'search'
    taints = ['a=b:NoSchedule']
    annotations.owner = 'us'
";

/// With nodeboot enabled, and the installer at work as a part of cloud-init that never ends.
fn being_installed(config: &str) -> Vm {
    let vm = vm(config).without_network_plugin();
    vm.cce().model().user_data = Some("#!/bin/sh\n/usr/bin/install-cce\n".into());
    vm.write("run/cloud-init/enabled", "");
    std::fs::remove_file(vm.path("usr/lib/systemd/system/kubelet.service")).unwrap();
    let wants = vm.path("etc/systemd/system/multi-user.target.wants");
    std::fs::create_dir_all(&wants).unwrap();
    std::os::unix::fs::symlink("/nowhere", wants.join("nodeboot.service")).unwrap();
    vm
}

fn install(vm: &Vm, command: &str) {
    vm.write(
        "usr/lib/systemd/system/kubelet.service",
        &format!("[Service]\nExecStart={command}\n"),
    );
    vm.write(
        &format!("{FOLDER}/kubeconfig"),
        &vm.read("testbed/kubeconfig"),
    );
    let theirs = "kind: KubeletConfiguration\nmaxPods: 20\nport: 10250\n\
                  registerWithTaints:\n- {key: theirs, effect: NoSchedule}\n";
    vm.write(&format!("{FOLDER}/kubelet_config.yaml"), theirs);
}

fn run_as_unit(vm: &Vm) -> Ran {
    let _ = std::fs::remove_file(vm.path("notify"));
    let _systemd = UnixDatagram::bind(vm.path("notify")).unwrap();
    Ran::of(vm.command("run").env("NOTIFY_SOCKET", vm.path("notify")))
}

#[test]
fn neither_script_waits_for_the_node_and_the_unit_finishes_the_launch() {
    let group = "[[volume-groups]]\nname = 'vgpaas'\ndisks = [{ size = '100GiB' }]\n";
    let scripts = [
        ("pre", "pre-bootstrap"),
        ("post", "post-bootstrap"),
        ("ready", "post-ready"),
    ];
    let scripts = scripts.map(|(name, stage)| tracer(name, stage)).concat();
    let vm = being_installed(&[KUBELET, &scripts, group].concat());
    vm.nodeboot("run")
        .exits(0)
        .says("prepared")
        .never_says("vgpaas");
    assert!(vm.path("run/nodeboot/gate-open").exists() && vm.trace() == "pre");

    vm.configure(&[KUBELET, &scripts].concat());
    install(
        &vm,
        "/usr/local/bin/kubelet --hostname-override=10.0.0.5 --register-with-taints=c=d:NoExecute",
    );
    vm.nodeboot("run").exits(0).says("prepared");
    assert_eq!(vm.trace(), "pre post");
    assert_eq!(
        vm.systemctl().last().unwrap(),
        "restart --no-block nodeboot.service"
    );
    let unit = vm.read("etc/systemd/system/kubelet.service.d/zz-nodeboot.conf");
    for words in [
        "--max-pods=64",
        "team=search",
        "c=d:NoExecute,a=b:NoSchedule",
    ] {
        assert!(unit.contains(words), "{unit}");
    }
    assert!(!unit.contains("provider-id"));

    vm.turn_ready();
    run_as_unit(&vm).exits(0).says("in-service");
    assert_eq!(vm.trace(), "pre post ready");
    assert_eq!(
        vm.cluster.model().node()["metadata"]["annotations"]["owner"],
        "us"
    );
    let restarts = vm
        .systemctl()
        .into_iter()
        .filter(|call| call == "restart kubelet.service");
    assert_eq!(restarts.count(), 1);
}

#[test]
fn a_script_that_asks_for_a_reboot_gets_none() {
    let asking = script("kernel", "pre-bootstrap", "touch $NODEBOOT_REBOOT_FILE");
    let vm = being_installed(&[KUBELET, &asking, &tracer("next", "pre-bootstrap")].concat());
    vm.nodeboot("run")
        .exits(0)
        .says("shutdown -r 1")
        .says("prepared");
    assert!(!vm.systemctl().iter().any(|call| call.contains("reboot")));
    assert_eq!(vm.trace(), "next");
}

#[test]
fn behind_a_start_up_script_the_kubelets_own_file_is_amended() {
    let vm = being_installed(KUBELET);
    install(&vm, "/bin/sh -c 'kubelet $ARGS >> /var/log/kubelet.log'");
    vm.turn_ready();
    run_as_unit(&vm).exits(0).says("10.0.0.5");
    let config: Value =
        serde_json::from_str(&vm.read(&format!("{FOLDER}/kubelet_config.yaml"))).unwrap();
    let taints = json!([{ "key": "theirs", "effect": "NoSchedule" }, { "key": "a", "value": "b", "effect": "NoSchedule" }]);
    assert_eq!(
        config,
        json!({ "kind": "KubeletConfiguration", "maxPods": 64, "port": 10250, "registerWithTaints": taints })
    );
    assert_eq!(
        vm.cluster.model().node()["metadata"]["labels"]["team"],
        "search"
    );
    let files = vm.lasting_files();
    vm.nodeboot("run").exits(0).says("in-service");
    assert_eq!(vm.lasting_files(), files);

    vm.configure(&(KUBELET.to_owned() + "flags = ['--v=4']"));
    vm.nodeboot("run").exits(2).says("takes no flags");
}
