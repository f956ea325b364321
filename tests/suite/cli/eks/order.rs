//! What the EKS image and cloud-init do before the kubelet starts, and after its files are written.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;

use nodeboot::testing::ec2::INSTANCE_ID;

use super::joining;
use crate::support::eks::{multipart, node_config, whole_node_config};
use crate::support::{Machine, Running, eventually, script};

const MARKER: &str = "run/nodeadm/init";
const CONTAINERD: &str = "etc/containerd/config.toml";

/// As systemd shows them, with the stand-ins in place.
const UNITS: &str = "Id=nodeadm-run.service\nAfter=nodeboot.service theirs.service basic.target\n\
    Requires=nodeadm-config.service vital.service\n\n\
    Id=cloud-init.service\nAfter=neuron-package-install.service nodeadm-config.service\n\n\
    Id=cloud-final.service\nAfter=network-online.target cloud-config.service\n";

fn on_eks_image(user_data: &str) -> Machine {
    let machine = joining(user_data);
    machine.write("etc/systemd/system/nodeadm-run.service", "");
    machine.write("etc/systemd/system/udev-net-manager@.service", "");
    machine.write("testbed/units", UNITS);
    machine
}

fn set_jobs(machine: &Machine, units: &[&str]) {
    let lines = units.iter().map(|unit| format!("7 {unit} start running\n"));
    machine.write("testbed/jobs.new", &String::from_iter(lines));
    std::fs::rename(
        machine.path("testbed/jobs.new"),
        machine.path("testbed/jobs"),
    )
    .unwrap();
}

fn add_interface(machine: &Machine, name: &str, driver: &str) {
    let device = machine.path(&format!("sys/class/net/{name}/device"));
    std::fs::create_dir_all(&device).unwrap();
    symlink(format!("../drivers/{driver}"), device.join("driver")).unwrap();
}

#[track_caller]
fn waits_for(machine: &Machine, what: &str) {
    let words = format!("waiting for {what}");
    eventually(&words, || {
        machine.read("run/nodeboot/boot.json").contains(&words)
    });
    assert!(!machine.kubelet_runs() && !machine.path(MARKER).exists());
}

fn with_cloud_config(config: &str) -> String {
    multipart(&[&whole_node_config(""), &format!("#cloud-config\n{config}")])
}

#[test]
fn the_marker_waits_until_the_network_helper_has_judged_each_interface() {
    let machine = on_eks_image(&whole_node_config(""));
    for (name, driver) in [("ens5", "ena"), ("ens6", "other"), ("ens7", "other")] {
        add_interface(&machine, name, driver);
    }
    machine.write("sys/class/net/lo/mtu", "");
    let judge = |instance: &str, name: &str| {
        machine.write(
            &format!("etc/eks/nodeadm/udev-net-manager/{instance}/{name}"),
            "",
        );
    };
    judge("i-of-the-image", "ens5");
    set_jobs(&machine, &["udev-net-manager@ens6.service"]);
    let plan = machine.nodeboot("plan").exits(0);
    plan.says("wait for udev-net-manager to judge ens5, ens6");
    let running = machine.start("run");
    waits_for(&machine, "udev-net-manager to judge ens5, ens6");
    judge(INSTANCE_ID, "ens5");
    waits_for(&machine, "udev-net-manager to judge ens6");
    judge(INSTANCE_ID, "ens6");
    running.wait().exits(0);
    assert!(machine.kubelet_runs() && machine.path(MARKER).exists());
}

#[test]
fn the_kubelet_follows_each_unit_that_it_follows_under_nodeadm_and_no_other() {
    let machine = on_eks_image(&whole_node_config(""));
    let others = [
        "cloud-final.service",
        "network-online.target",
        "sshd.service",
    ];
    let earlier = [
        "theirs.service",
        "neuron-package-install.service",
        "nvidia-kmod-load.service",
        "cni-cache-reset.service",
        "nodeadm-run.service",
    ];
    set_jobs(&machine, &earlier);
    let running = machine.start("run");
    for unit in earlier {
        set_jobs(&machine, &[&others[..], &[unit]].concat());
        waits_for(&machine, &format!("{unit}\""));
    }
    let drop_in = node_config("kubelet: {flags: [--node-labels=late=yes]}");
    machine.write("etc/eks/nodeadm.d/late.yaml", &drop_in);
    machine.nodeboot("stand-in nodeadm-run").exits(0);
    running.wait().exits(0);
    assert!(machine.kubelet_runs() && machine.kubelet_flags().contains("late=yes"));
}

#[test]
fn a_failed_unit_that_nodeadm_run_requires_keeps_the_kubelet_down() {
    for (unit, code) in [("vital", 1), ("nodeadm-run", 1), ("theirs", 0)] {
        let machine = on_eks_image(&whole_node_config(""));
        machine.write(&format!("testbed/failed/{unit}.service"), "");
        let ran = machine.nodeboot("run").exits(code);
        assert_eq!(
            ran.stderr.contains(&format!("{unit}.service failed")),
            code == 1
        );
        assert_eq!(machine.kubelet_runs(), code == 0);
    }
}

#[test]
fn the_kubelet_waits_for_cloud_init_only_if_the_image_gives_it_work() {
    for (path, text, waits) in [
        ("var/lib/cloud/scripts/per-boot/tune", "", true),
        (
            "etc/cloud/cloud.cfg.d/50-own.cfg",
            "a: b\nruncmd:\n- tune",
            true,
        ),
        (
            "etc/cloud/cloud.cfg",
            "modules:\n - runcmd\n# runcmd:",
            false,
        ),
    ] {
        let machine = on_eks_image(&whole_node_config(""));
        machine.write("run/cloud-init/enabled", "");
        machine.write(path, text);
        let running = machine.start("run");
        if waits {
            waits_for(&machine, "cloud-init to finish");
            machine.write("run/cloud-init/result.json", "{}");
        }
        running.wait().exits(0);
    }
}

#[test]
fn the_kubelet_waits_for_a_root_filesystem_that_may_yet_be_grown() {
    for (sectors, waits) in [(1_u64 << 42, true), (1 << 10, false)] {
        let machine = joining(&whole_node_config(""));
        machine.write("sys/block/vda/dev", "254:0");
        machine.write("sys/block/vda/size", &sectors.to_string());
        machine.write(
            "proc/self/mountinfo",
            "1 0 254:0 / / rw - xfs /dev/vda rw\n",
        );
        machine.write("run/cloud-init/enabled", "");
        let running = machine.start("run");
        if waits {
            waits_for(&machine, "cloud-init to grow the root filesystem");
            let status = r#"{"v1": {"init": {"finished": 1}}}"#;
            machine.write("run/cloud-init/status.json", status);
        }
        running.wait().exits(0);
    }
}

#[test]
fn a_file_of_write_files_wins_whether_cloud_init_comes_first_or_last() {
    let config = format!(
        "write_files:\n- {{path: /{CONTAINERD}, content: theirs}}\n\
         - {{path: /etc/eks/kubelet/environment, content: ' --v=9', append: true}}"
    );
    for is_first in [true, false] {
        let machine = joining(&with_cloud_config(&config));
        machine.write("run/cloud-init/enabled", "");
        machine.write(CONTAINERD, if is_first { "theirs" } else { "the image's" });
        let running = machine.start("run");
        waits_for(&machine, "cloud-init");
        if !is_first {
            machine.write(CONTAINERD, "theirs");
        }
        machine.write("run/cloud-init/result.json", "{}");
        running.wait().exits(0);
        assert!(machine.kubelet_flags().contains("--kubeconfig"));
        machine.reboot();
        machine.write("var/lib/cloud/instance/boot-finished", "");
        machine.nodeboot("run").exits(0).never_says("is kept");
        assert_eq!(machine.read(CONTAINERD), "theirs");
    }
}

#[test]
fn a_file_that_cloud_init_will_not_write_after_all_is_still_nodeboots() {
    let own = format!("write_files: [{{path: /{CONTAINERD}, content: theirs}}]");
    let replacing = "#cloud-config\nwrite_files: [{path: /other, content: ''}]";
    let parts = [
        &whole_node_config(""),
        &format!("#cloud-config\n{own}"),
        replacing,
    ];
    for (user_data, is_enabled) in [(with_cloud_config(&own), false), (multipart(&parts), true)] {
        let machine = joining(&user_data);
        if is_enabled {
            machine.write("run/cloud-init/enabled", "");
        }
        super::prepare(&machine);
        assert!(machine.read(CONTAINERD).contains("SystemdCgroup"));
    }
}

/// Starts a run as systemd would, and returns once it has reported.
fn start_by_unit(machine: &Machine) -> Running {
    let socket = UnixDatagram::bind(machine.path("notify")).unwrap();
    let mut command = machine.command("run");
    let running = Running::start(command.env("NOTIFY_SOCKET", machine.path("notify")));
    socket.recv(&mut [0; 64]).unwrap();
    running
}

fn is_held(machine: &Machine, lock: &str) -> bool {
    let file = std::fs::File::open(machine.path(&format!("run/nodeboot/{lock}.lock")));
    file.unwrap().try_lock().is_err()
}

#[test]
fn the_stand_in_units_last_until_the_files_are_written_and_the_kubelet_has_started() {
    let machine = on_eks_image(&with_cloud_config("bootcmd: [edit]"));
    machine.write("run/cloud-init/enabled", "");
    machine.cloud.intercept({
        let go = machine.path("go");
        move |_| (!go.exists()).then(|| nodeboot::testing::server::Reply::new(503, ""))
    });
    let running = start_by_unit(&machine);
    let mut run_unit = machine.start("stand-in nodeadm-run");
    assert!(is_held(&machine, "config"));
    machine.write("go", "");
    eventually("the release", || !is_held(&machine, "config"));
    assert!(machine.read(CONTAINERD).contains("SystemdCgroup"));
    waits_for(&machine, "cloud-init");
    assert!(is_held(&machine, "start") && !run_unit.has_exited());
    machine.write("run/cloud-init/result.json", "{}");
    run_unit.wait().exits(0);
    assert!(machine.kubelet_runs());
    running.wait().exits(0);
}

#[test]
fn a_script_that_needs_cloud_inits_network_stage_does_not_have_it_held_back() {
    let machine = on_eks_image(&with_cloud_config("bootcmd: [edit]"));
    let probe = "cd \"$NODEBOOT_ROOT/run/nodeboot\"; flock -n config.lock true && ! flock -n files.lock true";
    machine.configure(&script("probe", "pre-bootstrap", probe));
    start_by_unit(&machine).wait().exits(0);
}

#[test]
fn a_failure_of_cloud_init_keeps_the_kubelet_down_unless_it_is_to_be_passed_over() {
    let machine = joining(&with_cloud_config("runcmd: [fail]"));
    machine.write("run/cloud-init/enabled", "");
    let result = r#"{"v1": {"errors": ["('scripts-user', RuntimeError())"]}}"#;
    machine.write("run/cloud-init/result.json", result);
    machine.nodeboot("run").exits(1).says("scripts_user failed");
    assert!(!machine.kubelet_runs());
    machine.configure("cloud-init.on-failure = 'continue'");
    for result in [result, "{}"] {
        machine.write("run/cloud-init/result.json", result);
        machine.nodeboot("plan").exits(0).never_says("fails");
        machine.nodeboot("run").exits(0).says("going on");
        assert!(machine.kubelet_runs());
    }
}
