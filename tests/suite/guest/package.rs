//! The deb in a clean guest with the real cloud-init: the three ways to start, an upgrade, a
//! removal, and an image made with the Packer scripts.

use std::fs;

use nodeboot::testing::ec2::INSTANCE_ID;
use nodeboot::testing::server::Reply;
use nodeboot::testing::spec::Fact;
use serde_json::{Value, json};

use super::site::{Site, await_cloud_init, finished_run, packaging, with_endpoints};
use crate::support::script;
use crate::testbed::guest::{Disk, Guest, GuestBuilder, HOSTNAME, PATIENCE};
use crate::testbed::provided;
use crate::testbed::wait::wait_until;

const DEB: &str = "/root/nodeboot.deb";

const NODE: &str = r#"
[[volumes]]
volume-id = "vol-0123456789abcdef0"
mount = "/var/lib/containerd"

[lifecycle]
hooks = [{ name = "ready", on = "launch" }]
"#;

/// It restarts the runtime and starts the kubelet, as scripts written for other bootstraps do.
const SHELL_PART: &str = r#"#!/bin/sh
set -e
sed -i 's/"maxPods": [0-9]*/"maxPods": 42/' /etc/kubernetes/kubelet/config.json
systemctl restart containerd
systemctl start kubelet
echo shell part $(systemctl is-active kubelet) >> /var/trace
"#;

fn configuration(site: &Site) -> String {
    let witness = |stage| script(stage, stage, "echo $NODEBOOT_STAGE >> /var/trace");
    let witnesses = ["pre-kubelet", "post-ready"].map(witness).concat();
    let kubelet = "[kubelet]\nmax-pods = 20\n";
    [&site.cluster_section(), kubelet, NODE, &witnesses].concat()
}

/// Launches `root` as an instance with a blank disk. nodeboot reads the user data from the
/// simulated EC2, and cloud-init the same text from its seed.
fn launch(site: &Site, root: GuestBuilder, id: &str, name: &str, user_data: &str) -> Guest {
    site.set_user_data(user_data);
    site.cloud.model().set(Fact::Id, id);
    site.cloud.model().set(Fact::Hostname, name);
    site.cloud.model().group.calls.clear();
    site.move_to("InService");
    with_endpoints(root, &site.cloud)
        .ec2(id, "m5.large")
        .hostname(name)
        .disk(Disk::nvme("vol0123456789abcdef0", 1))
        .cloud_init(id, user_data)
        .boot()
}

fn clean_machine() -> GuestBuilder {
    let deb = fs::read(provided("NODEBOOT_DEB")).unwrap();
    Guest::builder().without_nodeboot().file(DEB, deb)
}

fn node(site: &Site, name: &str) -> Value {
    site.cluster.get(&format!("/api/v1/nodes/{name}"))
}

/// The boot has ended with nothing hung, failed or done twice, and this boot's Node is Ready.
#[track_caller]
fn assert_settled(site: &Site, guest: &Guest, name: &str, trace: &str) {
    await_cloud_init(guest);
    guest.wait_until_sh("systemctl show nodeboot -P SubState | grep -E 'exited|failed|dead'");
    println!("{}", guest.sh("nodeboot status"));
    let status: Value = serde_json::from_str(&guest.sh("nodeboot status --json")).unwrap();
    assert_eq!(status["result"], "in-service");
    assert_eq!(status["warnings"], json!([]));
    let state = guest.sh("systemctl is-system-running --wait || systemctl --failed");
    assert_eq!(state, "running");
    let journal = guest.sh("journalctl -b -o cat _PID=1; dmesg");
    assert!(!journal.contains("ordering cycle"), "{journal}");
    // Before a first run from cloud-init, nothing holds back the image's own bare kubelet.
    let guarded = if journal.contains("Starting nodeboot.service") {
        &journal
    } else {
        journal.split_once("Started nodeboot-watch").unwrap().1
    };
    assert_eq!(guarded.matches("Started kubelet.service").count(), 1);
    assert_eq!(guest.sh("cat /var/trace"), trace);
    assert_eq!(site.completions(), ["ready CONTINUE"]);
    assert_eq!(guest.sh("systemctl is-active nodeboot-watch"), "active");
    assert_eq!(guest.sh("findmnt -no FSTYPE /var/lib/containerd"), "xfs");
    assert!(site.cluster.node_is_ready(name));
    assert_eq!(
        node(site, name)["status"]["nodeInfo"]["bootID"],
        guest.sh("cat /proc/sys/kernel/random/boot_id")
    );
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run --full"]
fn full_the_deb_starts_from_runcmd_and_survives_its_upgrade_and_removal() {
    let site = Site::new();
    let cloud_config = json!({
        "write_files": [{ "path": "/etc/nodeboot/config.toml", "content": configuration(&site) }],
        "runcmd": [
            "set -e",
            ["dpkg", "--install", DEB],
            "systemctl show 'nodeboot.service' nodeboot-watch -P ActiveState -P UnitFileState >/root/installed",
            ["nodeboot", "run"],
        ],
    });
    let user_data = format!("#cloud-config\n{cloud_config}\n");
    let mut guest = launch(&site, clean_machine(), INSTANCE_ID, HOSTNAME, &user_data);
    let trace = "pre-kubelet\npost-ready";
    assert_settled(&site, &guest, HOSTNAME, trace);
    assert_eq!(
        guest.sh("grep . /root/installed | sort -u"),
        "disabled\ninactive"
    );
    let verify = "systemd-analyze verify --man=no nodeboot{,-watch,-files}.service kubelet.service";
    assert_eq!(guest.sh(&format!("{verify} 2>&1")), "");
    assert_examples_suit_cloud_init(&guest);

    let processes = "systemctl show kubelet containerd nodeboot-watch -P MainPID";
    let before = guest.sh(processes);
    guest.sh(&format!(
        "cd /root; dpkg-deb --raw-extract {DEB} newer
         sed -i 's/^Version: /&1:/' newer/DEBIAN/control
         dpkg-deb -Znone --build newer; dpkg --install newer.deb"
    ));
    assert_eq!(guest.sh(processes), before);
    guest.reboot();
    assert_eq!(finished_run(&guest)["result"], "in-service");
    assert_settled(&site, &guest, HOSTNAME, trace);

    let eks_user = json!({ "exec": { "command": "/usr/bin/nodeboot", "args": ["token"] } });
    guest.write("/etc/kubernetes/other.conf", format!("{eks_user:#}"));
    let processes = "systemctl show kubelet containerd -P MainPID";
    let before = guest.sh(processes);
    let removal = guest.sh("dpkg --remove nodeboot 2>&1");
    let warnings: Vec<_> = removal.lines().filter(|l| l.contains("warning")).collect();
    assert!(
        matches!(warnings[..], [only] if only.contains("other.conf still calls `nodeboot token`")),
        "{removal}"
    );
    assert_eq!(guest.sh(processes), before);
    guest.sh("test -s /etc/nodeboot/config.toml; mountpoint /var/lib/containerd");
    assert_eq!(
        guest.sh("find /etc/systemd -xtype l -name '*nodeboot*'"),
        ""
    );

    guest.reboot();
    let boot_id = guest.sh("cat /proc/sys/kernel/random/boot_id");
    wait_until("the Node, without nodeboot", PATIENCE, || {
        site.node()["status"]["nodeInfo"]["bootID"] == boot_id
    });
    // Neither a missing gate key nor a missing mount holds anything back now.
    guest.sh(
        "systemctl stop kubelet containerd; umount /var/lib/containerd
              systemctl start kubelet; systemctl is-active containerd; systemctl is-active kubelet",
    );
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run --full"]
fn full_a_node_of_the_first_release_is_upgraded_and_repeats_nothing() {
    let site = Site::new();
    let released = fs::read(provided("NODEBOOT_RELEASED").join("nodeboot.deb")).unwrap();
    let machine = clean_machine().file("/root/released.deb", released);
    let proxy = "[environment.containerd]\nNO_PROXY = 'example.com'\n";
    let lasting = configuration(&site).replace("mount =", "wipe = true\nmount =");
    let mut guest = launch(
        &site,
        machine,
        INSTANCE_ID,
        HOSTNAME,
        &(lasting.clone() + proxy),
    );
    await_cloud_init(&guest);
    guest.sh("dpkg --install /root/released.deb; systemctl enable --now nodeboot nodeboot-watch");
    assert_eq!(finished_run(&guest)["result"], "in-service");
    assert_eq!(guest.sh("nodeboot --version"), "nodeboot 0.1.0");
    guest.sh("echo precious > /var/lib/containerd/marker");
    let files = "findmnt -no UUID /var/lib/containerd; cat /var/lib/containerd/marker
                 find /etc/fstab /etc/kubernetes /etc/systemd/system/*.d -type f | sort | xargs stat -c '%n %i %Y'";
    let before = guest.sh(files);

    guest.sh(&format!("dpkg --install {DEB}"));
    assert_eq!(
        guest.sh("nodeboot --version"),
        concat!("nodeboot ", env!("CARGO_PKG_VERSION"))
    );
    let calls = site.cloud.model().group.calls.len();
    for is_metadata_down in [true, false] {
        (site.cloud).intercept(move |_| is_metadata_down.then(|| Reply::new(503, "")));
        guest.reboot();
        let status = finished_run(&guest);
        assert_eq!(status["result"], "in-service");
        let warnings = status["warnings"].to_string();
        assert_eq!(
            warnings.contains("last good"),
            is_metadata_down,
            "{warnings}"
        );
        site.assert_ready_in_this_boot(&guest);
        assert_eq!(guest.sh(files), before);
        assert_eq!(site.cloud.model().group.calls.len(), calls);
        assert_eq!(guest.sh("cat /var/trace"), "pre-kubelet\npost-ready");
    }
    assert_settled(&site, &guest, HOSTNAME, "pre-kubelet\npost-ready");

    // What the release wrote is this version's to remove.
    site.set_user_data(&lasting);
    let environment = "systemctl show containerd -P Environment";
    assert!(guest.sh(environment).contains("NO_PROXY"));
    guest.sh("systemctl restart nodeboot; until nodeboot status | grep -q 'stale files'; do sleep 1; done");
    assert_eq!(finished_run(&guest)["result"], "in-service");
    assert!(!guest.sh(environment).contains("NO_PROXY"));
}

fn assert_examples_suit_cloud_init(guest: &Guest) {
    let multipart = String::from_utf8(packaging("cloud-init/multipart.txt")).unwrap();
    let mut bodies = multipart.split("--//").filter_map(|p| p.split_once("\n\n"));
    let (_, part) = bodies
        .find(|(head, _)| head.contains("cloud-config"))
        .unwrap();
    for example in [&packaging("cloud-init/runcmd.yaml"), part.as_bytes()] {
        guest.write("/root/example", example);
        let verdict = guest.sh("cloud-init schema --config-file /root/example");
        assert!(verdict.starts_with("Valid"), "{verdict}");
    }
}

/// A machine that has been a node, which is the hardest kind to make an image of.
fn sealed_image(site: &Site) -> Guest {
    let machine = clean_machine()
        .executable("/root/install.sh", packaging("packer/install.sh"))
        .executable("/root/seal.sh", packaging("packer/seal.sh"));
    let mut guest = launch(site, machine, INSTANCE_ID, HOSTNAME, &configuration(site));
    await_cloud_init(&guest);
    guest.sh(&format!("/root/install.sh {DEB}"));
    guest.sh("systemctl start nodeboot");
    assert_eq!(finished_run(&guest)["result"], "in-service");

    println!("{}", guest.sh("rm /var/trace; /root/seal.sh"));
    let secrets = format!(
        "grep -rlF -e 'PRIVATE KEY' -e {} -e x-nodeboot= /etc/{{fstab,kubernetes,systemd}} \
         /var/lib/{{kubelet,nodeboot}} || true",
        site.cluster.bootstrap_token()
    );
    assert_eq!(guest.sh(&secrets), "");
    guest.shutdown();
    guest
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run --full"]
fn full_clones_of_a_packer_image_start_by_the_unit_and_beside_cloud_init_as_their_own_nodes() {
    let site = Site::new();
    let image = sealed_image(&site);
    let native = configuration(&site);
    let both = format!(
        "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=part\n\n\
         --part\nContent-Type: application/x-nodeboot\n\n{native}\n\
         --part\nContent-Type: text/cloud-config\n\n#cloud-config\nruncmd: [[nodeboot, run]]\n\
         --part\nContent-Type: text/x-shellscript\n\n{SHELL_PART}\n--part--\n"
    );
    let clones = [
        (
            "i-0bbbbbbbbbbbbbbbb",
            "both",
            both,
            "shell part inactive\n",
            "42",
        ),
        ("i-0aaaaaaaaaaaaaaaa", "unit", native, "", "20"),
    ];
    let mut machine_ids = vec![node(&site, HOSTNAME)["status"]["nodeInfo"]["machineID"].clone()];
    for (id, name, user_data, part, pods) in clones {
        let root = Guest::builder().root_from(&image.root_path());
        let mut guest = launch(&site, root, id, name, &user_data);
        for is_reboot in [false, true] {
            if is_reboot {
                guest.reboot();
            }
            finished_run(&guest);
            assert_settled(
                &site,
                &guest,
                name,
                &format!("{part}pre-kubelet\npost-ready"),
            );
            assert_eq!(node(&site, name)["status"]["capacity"]["pods"], pods);
        }

        let whoami = "kubectl --kubeconfig /var/lib/kubelet/kubeconfig auth whoami \
                      -o 'jsonpath={.status.userInfo.username}'";
        assert_eq!(guest.sh(whoami), format!("system:node:{name}"));
        let node = node(&site, name);
        assert_eq!(
            node["spec"]["providerID"],
            format!("aws:///eu-west-1b/{id}")
        );
        let machine_id = node["status"]["nodeInfo"]["machineID"].clone();
        assert!(!machine_ids.contains(&machine_id), "{machine_id}");
        machine_ids.push(machine_id);
    }
}
