//! The user data that people have, on an image laid out as the EKS image is.

use nodeboot::testing::ec2::INSTANCE_ID;
use serde_json::{Value, json};

use super::eks_site::{EksSite, NAME, packer_image};
use super::site::{assert_fit_for, await_cloud_init, finished_run};
use crate::support::eks::multipart;
use crate::testbed::control_plane::Version;
use crate::testbed::guest::{Disk, Guest, GuestBuilder};

/// What Karpenter puts under `spec`, beside the cluster.
const KARPENTER: &str = r#"containerd: {}
instance:
  localStorage: {}
kubelet:
  config:
    clusterDNS:
    - 10.100.0.10
    maxPods: 29
    registerWithTaints:
    - effect: NoExecute
      key: karpenter.sh/unregistered
  flags:
  - --node-labels="karpenter.sh/capacity-type=spot,karpenter.sh/nodepool=default""#;

/// What a Node must have been registered with.
struct Marks {
    labels: &'static [(&'static str, &'static str)],
    taint: Value,
}

fn karpenters_marks() -> Marks {
    Marks {
        labels: &[
            ("karpenter.sh/capacity-type", "spot"),
            ("karpenter.sh/nodepool", "default"),
        ],
        taint: json!({ "key": "karpenter.sh/unregistered", "effect": "NoExecute" }),
    }
}

/// The network helper's verdict on an interface.
fn manager_of(guest: &Guest, interface: &str) -> String {
    guest.sh(&format!(
        "cat /etc/eks/nodeadm/udev-net-manager/{INSTANCE_ID}/{interface}"
    ))
}

/// The boot has ended with nothing failed, and with a Ready Node that nodeadm had no part in.
#[track_caller]
fn assert_joined(eks: &EksSite, guest: &Guest, marks: &Marks) {
    let status = finished_run(guest);
    assert_eq!(status["result"], "in-service", "{status:#}");
    assert_eq!(status["warnings"], json!([]));
    await_cloud_init(guest);
    assert_eq!(guest.await_startup(), "running");
    let journal = guest.sh("journalctl -b -o cat _PID=1; dmesg");
    assert!(!journal.contains("ordering cycle"), "{journal}");
    assert_eq!(journal.matches("Started kubelet.service").count(), 1);
    assert_eq!(guest.sh("grep -s ^init /var/log/nodeadm-calls || true"), "");
    assert_eq!(manager_of(guest, "eth0"), "io.systemd.Network");
    guest.sh("test -e /run/nodeadm/init");
    // The runtime goes first only while systemd is starting.
    let weight = guest.sh("systemctl show runtime.slice -P StartupCPUWeight");
    assert_eq!(weight, "1000");
    guest.wait_until_sh("grep -x 100 /sys/fs/cgroup/runtime.slice/cpu.weight");

    eks.assert_ready_in_this_boot(guest);
    let node = eks.node();
    for (key, value) in marks.labels {
        assert_eq!(node["metadata"]["labels"][key], *value, "{key}");
    }
    let taints = node["spec"]["taints"].as_array();
    assert!(
        taints.is_some_and(|all| all.contains(&marks.taint)),
        "{taints:?}"
    );
}

/// Only a kubelet that registers sets taints, so the Node is deleted for the next boot to make.
fn reboot(eks: &EksSite, guest: &mut Guest) {
    guest.shutdown();
    eks.site.cluster.kubectl(&["delete", "nodes", "--all"]);
    guest.boot();
}

/// The script of a slow unit. It ends once nodeboot says that it is waiting for `what`, or else
/// once the kubelet has started, so it is slow enough on any machine.
fn linger(what: &str) -> String {
    format!(
        "#!/bin/bash\ngrep -Eq 'waiting for .*({what})|^start: ' \\\n  \
         < <(journalctl --boot --follow --no-tail --output=cat --unit=nodeboot.service)\n"
    )
}

/// Units that come before the kubelet under nodeadm: their names and orderings, and what nodeboot
/// may say that it is waiting for.
const SLOW_UNITS: [(&str, &str, &str); 3] = [
    ("site-setup", "Before=nodeadm-run.service", "site-setup"),
    (
        "neuron-package-install",
        "Before=cloud-init.service cloud-init-network.service",
        "neuron|cloud-init",
    ),
    (
        "nvidia-kmod-load",
        "Wants=network-online.target\nAfter=network-online.target",
        "nvidia",
    ),
];

fn with_slow_unit(image: GuestBuilder, (name, order, what): (&str, &str, &str)) -> GuestBuilder {
    let program = format!("/usr/local/bin/{name}");
    let unit = format!(
        "[Unit]\n{order}\n[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={program}\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    image
        .executable(&program, linger(what))
        .file(&format!("/usr/lib/systemd/system/{name}.service"), unit)
        .enable(&format!("{name}.service"))
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run --full"]
fn full_karpenters_default_user_data_joins_after_the_images_slow_units_and_network_helper() {
    let eks = EksSite::new(Version::Newest);
    let user_data = multipart(&[&eks.node_config(KARPENTER)]);
    let image = (SLOW_UNITS.into_iter().fold(packer_image(), with_slow_unit))
        .executable("/etc/testbed/before-judging", linger("udev-net-manager"));
    let mut guest = eks.instance(image, &user_data).boot();
    for is_reboot in [false, true] {
        if is_reboot {
            reboot(&eks, &mut guest);
        }
        assert_joined(&eks, &guest, &karpenters_marks());
        let moment = |unit: &str, event: &str| -> u64 {
            let shown = guest.sh(&format!(
                "systemctl show {unit} -P {event}TimestampMonotonic"
            ));
            shown.parse().unwrap()
        };
        let before_kubelet = 1..moment("kubelet", "InactiveExit");
        for (unit, ..) in SLOW_UNITS {
            assert!(
                before_kubelet.contains(&moment(unit, "ExecMainExit")),
                "{unit}"
            );
        }
    }
    assert_fit_for(&guest, &user_data);

    // An interface that comes after the marker is the CNI's.
    guest.sh("rm /etc/testbed/before-judging; systemctl start udev-net-manager@eth1");
    assert_eq!(manager_of(&guest, "eth1"), "cni");
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run --full"]
fn full_a_script_that_runs_nodeadm_init_finds_the_kubelets_files_and_joins() {
    let eks = EksSite::new(Version::Newest);
    let config = eks.node_config(
        "kubelet:\n  flags:\n  - --node-labels=team=$team\n  - --register-with-taints=team=$team:NoSchedule",
    );
    // The file is under /run, so the reboot has only nodeboot's copy.
    let user_data = format!(
        "#!/bin/bash\nset -ex\nteam=$(echo search)\ncat > /run/node.yaml <<END\n{config}END\n\
         nodeadm config check -c file:///run/node.yaml\n\
         nodeadm init -c file:///run/node.yaml\n\
         grep team=search /etc/eks/kubelet/environment\n\
         test -s /var/lib/kubelet/kubeconfig\n\
         test -s /etc/kubernetes/kubelet/config.json\n\
         systemctl restart nodeadm-run\n\
         echo ended >> /var/trace\n"
    );
    let marks = Marks {
        labels: &[("team", "search")],
        taint: json!({ "key": "team", "value": "search", "effect": "NoSchedule" }),
    };
    let mut guest = eks.instance(packer_image(), &user_data).boot();
    assert_joined(&eks, &guest, &marks);
    reboot(&eks, &mut guest);
    assert_joined(&eks, &guest, &marks);
    assert_eq!(
        guest.sh("cat /var/trace /var/log/nodeadm-calls"),
        "ended\nconfig check -c file:///run/node.yaml"
    );
}

/// The shape that instance-manager gives Amazon Linux 2: its own stages and a volume around a
/// traced call, with the kubelet's flags in one quoted word.
fn instance_managers_script(eks: &EksSite) -> String {
    format!(
        "#!/bin/bash\necho before >> /var/trace\n\
         mkfs.xfs /dev/vda\nmkdir /data\nmount /dev/vda /data\n\
         echo '/dev/vda /data xfs defaults 0 2' >> /etc/fstab\n\
         set -o xtrace\n\
         /etc/eks/bootstrap.sh prod --use-max-pods false --container-runtime containerd \
         --b64-cluster-ca {} --apiserver-endpoint {} --dns-cluster-ip 10.100.0.10 \
         --kubelet-extra-args '--node-labels=instancemgr.keikoproj.io/lifecycle=normal,\
         node.kubernetes.io/role=batch,spare=\"\" --register-with-taints=batch=:NoSchedule \
         --eviction-hard=memory.available<300Mi --max-pods=20'\n\
         echo bootstrap.sh gave $? >> /var/trace\n\
         set +o xtrace\n",
        eks.authority(),
        eks.site.cluster.guest_url(),
    )
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn instance_managers_call_of_bootstrap_sh_joins_and_comes_back_from_a_reboot() {
    let eks = EksSite::new(Version::Newest);
    let user_data = instance_managers_script(&eks);
    let marks = Marks {
        labels: &[
            ("instancemgr.keikoproj.io/lifecycle", "normal"),
            ("node.kubernetes.io/role", "batch"),
            ("spare", ""),
        ],
        taint: json!({ "key": "batch", "effect": "NoSchedule" }),
    };
    let image = packer_image().disk(Disk::virtio("data", 1));
    let mut guest = eks.instance(image, &user_data).boot();
    for is_reboot in [false, true] {
        if is_reboot {
            reboot(&eks, &mut guest);
        }
        assert_joined(&eks, &guest, &marks);
        assert_eq!(eks.node()["status"]["capacity"]["pods"], "20");
        let trace = guest.sh("mountpoint -q /data; cat /var/trace");
        assert_eq!(trace, "before\nbootstrap.sh gave 0");
    }
    assert_fit_for(&guest, &user_data);
    eks.site.run_pod_on("web", NAME);
}

const THEIR_CONTAINERD: &str = r#"version = 3
root = "/var/lib/their-containerd"

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }"#;

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run --full"]
fn full_write_files_replaces_containerds_configuration_and_wins() {
    let eks = EksSite::new(Version::Newest);
    let file = json!({ "path": "/etc/containerd/config.toml", "content": THEIR_CONTAINERD });
    let cloud_config = format!("#cloud-config\n{}", json!({ "write_files": [file] }));
    let user_data = multipart(&[&cloud_config, &eks.node_config(KARPENTER)]);
    let mut guest = eks.instance(packer_image(), &user_data).boot();
    for is_reboot in [false, true] {
        if is_reboot {
            reboot(&eks, &mut guest);
        }
        assert_joined(&eks, &guest, &karpenters_marks());
        assert_eq!(
            guest.sh("cat /etc/containerd/config.toml"),
            THEIR_CONTAINERD
        );
        let open = guest.sh("readlink /proc/$(systemctl show containerd -P MainPID)/fd/* || true");
        assert!(open.contains("/var/lib/their-containerd/"), "{open}");
    }
}

/// Holds the network back for longer than a joined node waits for metadata that is down.
const LATE_NETWORK: &str = "[Service]
TimeoutStartSec=infinity
ExecStartPre=+/bin/sh -c 'until [ -e /run/nodeboot/boot.json ]; do sleep 1; done; sleep 30'";

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run --full"]
fn full_a_reboot_with_a_late_network_reads_the_user_data_of_today() {
    let eks = EksSite::new(Version::Newest);
    let user_data = multipart(&[&eks.node_config(KARPENTER)]);
    let mut guest = eks.instance(packer_image(), &user_data).boot();
    assert_joined(&eks, &guest, &karpenters_marks());
    let folder = "/etc/systemd/system/systemd-networkd.service.d";
    guest.sh(&format!(
        "mkdir -p {folder}; cat > {folder}/late.conf <<'END'\n{LATE_NETWORK}\nEND"
    ));
    (eks.site).set_user_data(&user_data.replace("maxPods: 29", "maxPods: 31"));
    reboot(&eks, &mut guest);
    assert_joined(&eks, &guest, &karpenters_marks());
    assert_eq!(eks.node()["status"]["capacity"]["pods"], "31");
    let journal = guest.sh("journalctl -b -o cat -u nodeboot");
    assert!(journal.contains("Network unreachable"), "{journal}");
}
