//! The `cce` flavor, called from the installer's own scripts.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;

use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::Reply;

use super::vm;
use crate::support::{CLUSTER, LIFECYCLE, Ran, Vm, eventually, script, tracer};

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
    enable(&vm, "nodeboot.service");
    vm
}

fn enable(vm: &Vm, unit: &str) {
    let wants = vm.path("etc/systemd/system/multi-user.target.wants");
    fs::create_dir_all(&wants).unwrap();
    symlink("/nowhere", wants.join(unit)).unwrap();
}

/// A node that CCE has installed, at the start of a boot.
fn installed(config: &str) -> Vm {
    let vm = vm(config);
    install(&vm, "/usr/local/bin/kubelet --hostname-override=10.0.0.5");
    enable(&vm, "nodeboot.service");
    enable(&vm, "kubelet.service");
    vm
}

fn is_gate_open(vm: &Vm) -> bool {
    vm.path("run/nodeboot/gate-open").exists()
}

fn was_stopped(vm: &Vm) -> bool {
    vm.systemctl().contains(&"stop kubelet.service".to_owned())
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
    let path = format!("{FOLDER}/kubelet_config.yaml");
    let theirs = vm.read(&path);
    let mode = || vm.path(&path).metadata().unwrap().permissions().mode() & 0o777;
    let set_mode = |mode| fs::set_permissions(vm.path(&path), Permissions::from_mode(mode));
    set_mode(0o640).unwrap();
    vm.turn_ready();
    let ran = run_as_unit(&vm).exits(0).says("10.0.0.5");
    ran.says("only the taints that are set on the CCE node")
        .never_says("upgrade");
    assert_eq!(vm.read(&path), theirs.replace("maxPods: 20", "maxPods: 64"));
    assert_eq!(mode(), 0o640);
    assert_eq!(
        vm.cluster.model().node()["metadata"]["labels"]["team"],
        "search"
    );
    let files = vm.lasting_files();
    vm.nodeboot("run").exits(0).says("in-service");
    assert_eq!(vm.lasting_files(), files);

    // As the first release left it.
    set_mode(0o644).unwrap();
    let more = "config = { port = 10250, podPidsLimit = 9, serializeImagePulls = false }";
    vm.configure(&[KUBELET, more].concat());
    let ran = vm.nodeboot("run").exits(0);
    ran.says("upgrade will report the change to serializeImagePulls in");
    assert_eq!(mode(), 0o640);

    vm.write("run/cloud-init/result.json", "{}");
    vm.configure("kubelet = { flavor = 'cce', max-pods = 20, taints = ['theirs:NoSchedule'] }");
    vm.nodeboot("run").exits(0).never_says("CCE registers");
    assert_eq!((vm.read(&path), mode()), (theirs, 0o640));

    vm.configure(&(KUBELET.to_owned() + "flags = ['--v=4']"));
    vm.nodeboot("run").exits(2).says("takes no flags");
}

#[test]
fn a_script_that_fails_at_any_stage_leaves_cces_kubelet_running_and_its_pods_alone() {
    for stage in [
        "pre-bootstrap",
        "pre-kubelet",
        "post-bootstrap",
        "post-ready",
    ] {
        for lifecycle in ["", "[lifecycle]"] {
            let vm = installed(&[KUBELET, lifecycle, &script("bad", stage, "false")].concat());
            vm.run_pod(Pod::named("web"));
            run_as_unit(&vm).exits(1);
            assert!(is_gate_open(&vm) && vm.kubelet_runs(), "{stage}");
            assert!(!was_stopped(&vm) && !vm.is_empty() && !vm.is_cordoned());
        }
    }
}

#[test]
fn a_failure_stops_or_gates_cces_kubelet_when_that_is_asked_for() {
    for stage in ["pre-bootstrap", "post-bootstrap"] {
        let asking = "cce.stop-on-failure = true";
        let vm = installed(&[KUBELET, asking, &script("bad", stage, "false")].concat());
        run_as_unit(&vm).exits(1);
        assert!(!is_gate_open(&vm) && !vm.kubelet_runs(), "{stage}");
    }
}

#[test]
fn cces_kubelet_starts_though_the_configuration_the_cloud_or_metadata_cannot_be_made_out() {
    type Trouble = fn(&Vm);
    let troubles: [(Trouble, i32); 5] = [
        (|vm| vm.configure("[kubelet"), 2),
        (|vm| vm.configure("kubelet.flavor = 'cee'"), 2),
        (|vm| vm.write("sys/class/dmi/id/chassis_asset_tag", ""), 2),
        (|vm| vm.intercept(|_| Some(Reply::new(503, ""))), 1),
        (
            |vm| vm.configure(&script("plain", "pre-bootstrap", "false")),
            1,
        ),
    ];
    for (index, (trouble, status)) in troubles.into_iter().enumerate() {
        let vm = installed(&["metadata.timeout = '2s'\n", KUBELET].concat());
        trouble(&vm);
        run_as_unit(&vm).exits(status);
        assert!(is_gate_open(&vm) && vm.kubelet_runs(), "{index}");
    }
}

#[test]
fn another_flavors_kubelet_stays_gated_even_on_an_image_that_cce_once_installed() {
    let vm = installed(&[CLUSTER, &script("bad", "pre-kubelet", "false")].concat());
    run_as_unit(&vm).exits(1);
    assert!(!is_gate_open(&vm) && !vm.kubelet_runs());
}

#[test]
fn a_failure_before_the_installation_lets_only_cces_kubelet_through_afterwards() {
    let vm = being_installed(&[KUBELET, &script("bad", "pre-bootstrap", "false")].concat());
    run_as_unit(&vm).exits(1);
    assert!(is_gate_open(&vm) && !vm.kubelet_runs());

    let exemption = "run/systemd/system/kubelet.service.d/11-nodeboot-cce.conf";
    let condition = format!("ConditionPathExists=|/{FOLDER}\n");
    let vm = being_installed("[kubelet");
    run_as_unit(&vm).exits(2);
    assert!(!is_gate_open(&vm) && vm.read(exemption).contains(&condition));
    assert!(vm.read(exemption).contains("=|/run/nodeboot/gate-open"));

    // cloud-init may yet supply a configuration, but not until the installer has its kubelet.
    let vm = being_installed("");
    let run = vm.start("run");
    run.wait_for_log("waiting for cloud-init");
    assert!(!is_gate_open(&vm) && vm.read(exemption).contains(&condition));
}

#[test]
fn a_launch_that_is_abandoned_is_drained_first_with_cces_kubelet_left_running() {
    let vm = installed(&[KUBELET, LIFECYCLE, &script("bad", "pre-kubelet", "false")].concat());
    vm.turn_ready();
    vm.run_pod(Pod::named("web"));
    run_as_unit(&vm).exits(1);
    assert_eq!(
        vm.cce().model().group.callbacks.last().unwrap(),
        "ready ABANDON"
    );
    assert!(vm.is_empty() && vm.kubelet_runs() && !was_stopped(&vm));

    // A bad configuration does not say how to drain, so the hook's timeout decides.
    let vm = installed(&[KUBELET, "misspelt = true", LIFECYCLE].concat());
    run_as_unit(&vm).exits(2);
    assert!(vm.kubelet_runs());
    assert!(
        !vm.cce()
            .model()
            .group
            .callbacks
            .concat()
            .contains("ABANDON")
    );
}

#[test]
fn a_launch_is_drained_even_if_systemd_does_not_confirm_the_start_of_cces_kubelet() {
    let vm = installed(&[KUBELET, LIFECYCLE, &script("bad", "pre-kubelet", "false")].concat());
    let usual = vm.read("testbed/bin/systemctl");
    let unconfirmed = r#"[ "$*" != "start --no-block kubelet.service" ]"#;
    vm.program(
        "systemctl",
        &usual.replace("\nexit 0", &format!("\n{unconfirmed}")),
    );
    vm.turn_ready();
    vm.run_pod(Pod::named("web"));
    run_as_unit(&vm).exits(1).says("start --no-block");
    let callbacks = vm.cce().model().group.callbacks.clone();
    assert_eq!(callbacks.last().unwrap(), "ready ABANDON");
    assert!(vm.is_empty());
}

#[test]
fn a_killed_run_that_enabled_the_units_has_neither_stopped_nor_gated_cces_kubelet() {
    let slow = script(
        "slow",
        "pre-bootstrap",
        "touch began; while [ -e began ]; do sleep 0.1; done",
    );
    let vm = vm(&[KUBELET, &slow].concat());
    install(&vm, "/usr/local/bin/kubelet --kubeconfig=/not/yet");
    vm.write("usr/lib/systemd/system/nodeboot.service", "[Unit]\n");
    let run = vm.start("run");
    eventually("the script", || vm.path("began").exists());
    drop(run);
    assert!(
        vm.systemctl()
            .contains(&"enable nodeboot.service".to_owned())
    );
    assert!(is_gate_open(&vm) && !was_stopped(&vm));
}

#[test]
fn a_missing_volume_would_hold_back_cces_kubelet_only_when_that_is_asked_for() {
    for (asking, is_guarded) in [("", false), ("cce.stop-on-failure = true", true)] {
        let volume = "\n[[volumes]]\nsize = '2GiB'\nmount = '/var/log/pods'\n";
        let vm = installed(&[KUBELET, asking, volume].concat());
        vm.add_disk("vda", 4 << 30, &[]);
        vm.mount_root("vda");
        vm.add_disk("vdb", 2 << 30, &[("serial", "62f0d06b-808d-480d-9")]);
        let plan = vm.nodeboot("plan").exits(0).says("/dev/vdb").stdout;
        let guard = "kubelet.service.d/20-nodeboot-volumes.conf";
        assert_eq!(plan.contains(guard), is_guarded, "{plan}");
    }
}

const NODE: &str = "
apiVersion: cce.flexibleengine.upbound.io/v1beta1
kind: Node
spec:
  forProvider:
    flavorId: s6.xlarge.2
    availabilityZone: random
    rootVolume: [{size: 50, volumetype: SSD}]
    dataVolumes: []
    preinstall: echo pre >> trace
    postinstall: nodeboot run --root $NODEBOOT_ROOT && echo post >> trace
";

#[test]
fn a_nodes_scripts_are_left_to_the_installer_where_there_is_one_and_may_call_nodeboot() {
    let vm = installed(NODE);
    vm.nodeboot("run").exits(0).says("prepared");
    assert_eq!(vm.trace(), "");

    let vm = self::vm(NODE);
    vm.write("etc/nodeboot/conf.d/cluster.toml", CLUSTER);
    let own = vm.command("").get_program().to_owned();
    symlink(own, vm.path("testbed/bin/nodeboot")).unwrap();
    vm.nodeboot("run").exits(0).says("in-service");
    assert_eq!(vm.trace(), "pre post");
}
