//! A launch, its reboots, a launch that fails, and a life in a warm pool.

use std::sync::mpsc;

use nodeboot::testing::server::Reply;
use serde_json::json;

use super::site::{Site, assert_fit_for, ec2, finished_run, instance_of};
use crate::support::{CANARY, CLUSTER, script};
use crate::testbed::guest::{Disk, HOSTNAME, PATIENCE};
use crate::testbed::wait::wait_until;

const LIFECYCLE: &str = r#"
[lifecycle]
hooks = [{ name = "ready", on = "launch" }, { name = "drain", on = "terminate" }]
"#;

const VOLUME: &str = r#"
[[volumes]]
volume-id = "vol-0123456789abcdef0"
mount = "/var/lib/containerd"
"#;

/// A script for each stage, which notes what it found.
fn witnesses() -> String {
    let body = "mountpoint -q /var/lib/containerd && disk=mounted || disk=bare
                echo $NODEBOOT_STAGE $disk $(systemctl is-active kubelet) | tee -a /var/trace";
    let stages = [
        "pre-bootstrap",
        "pre-kubelet",
        "post-bootstrap",
        "post-ready",
        "pre-terminate",
    ];
    stages.map(|stage| script(stage, stage, body)).concat()
}

const FIRST_BOOT: &str = "pre-bootstrap bare inactive\npre-kubelet mounted inactive\n\
                          post-bootstrap mounted active\npost-ready mounted active";

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn an_instance_launches_and_comes_back_from_reboots_without_its_configuration() {
    let site = Site::new();
    let kubelet = r#"
        [metadata]
        tokens = "required"
        [kubelet]
        max-pods = 23
        labels = { team = "search", "example.com/size" = "{instance.type}" }
        taints = ["dedicated=search:NoSchedule"]
        annotations = { "example.com/owner" = "Search & \"rescue\"" }
        flags = ['--volume-plugin-dir=/var/odd "dir" %h $$']
    "#;
    // It starts the kubelet, which must neither happen nor hang, and leaves a daemon behind.
    let meddler = script(
        "meddler",
        "pre-bootstrap",
        "systemctl start kubelet; while echo tick; do sleep 1; done & echo $! > /run/daemon",
    );
    let user_data = [
        &site.cluster_section(),
        kubelet,
        VOLUME,
        LIFECYCLE,
        &meddler,
        &witnesses(),
    ]
    .concat();
    site.set_user_data(&user_data);
    site.move_to("InService");
    // The completion is held while the test looks at the Node.
    let ((arrived, arrival), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
    site.cloud.intercept(move |request| {
        if request.parameter("Action")? == "CompleteLifecycleAction" && arrived.send(()).is_ok() {
            let _ = resumed.recv_timeout(PATIENCE);
        }
        None
    });
    let mut guest = instance_of(&site.cloud)
        .disk(Disk::nvme("vol0123456789abcdef0", 1))
        .disk(Disk::nvme("vol0fedcba9876543210", 1))
        .boot();
    arrival.recv_timeout(PATIENCE).unwrap();
    let node = site.node();
    resume.send(()).unwrap();
    let ready = node["status"]["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|one| one["type"] == "Ready");
    assert_eq!(ready.unwrap()["status"], "True");

    let status = finished_run(&guest);
    println!("{}", guest.sh("nodeboot status"));
    assert_eq!(
        (&status["result"], &status["warnings"]),
        (&json!("in-service"), &json!([]))
    );
    assert_eq!(site.completions(), ["ready CONTINUE"]);
    let (labels, annotations) = (
        &node["metadata"]["labels"],
        &node["metadata"]["annotations"],
    );
    assert_eq!(
        (&labels["team"], &labels["example.com/size"]),
        (&json!("search"), &json!("m5.large"))
    );
    assert_eq!(labels["nodeboot/capacity-type"], "on-demand");
    assert_eq!(annotations["example.com/owner"], "Search & \"rescue\"");
    assert_eq!(
        node["spec"]["taints"],
        json!([{ "key": "dedicated", "value": "search", "effect": "NoSchedule" }])
    );
    assert_eq!(
        node["spec"]["providerID"],
        "aws:///eu-west-1b/i-0123456789abcdef0"
    );
    assert_eq!(node["status"]["capacity"]["pods"], "23");
    assert_eq!(guest.sh("cat /var/trace"), FIRST_BOOT);
    assert_eq!(guest.sh("findmnt -no FSTYPE /var/lib/containerd"), "xfs");
    let arguments = guest.sh("tr '\\0' '\\n' < /proc/$(systemctl show kubelet -P MainPID)/cmdline");
    assert!(
        arguments.ends_with("\n--volume-plugin-dir=/var/odd \"dir\" %h $$"),
        "{arguments}"
    );
    let journal = guest.sh("journalctl -u nodeboot -o cat NODEBOOT_SCRIPT=post-ready");
    assert_eq!(journal, "post-ready| post-ready mounted active");
    let is_tokenless = |request: &nodeboot::testing::server::Request| {
        request.method == "GET" && request.header("x-aws-ec2-metadata-token").is_none()
    };
    assert!(!site.cloud.requests().iter().any(is_tokenless));
    site.run_pod("web");
    assert_fit_for(&guest, &user_data);

    let processes = "systemctl show kubelet containerd -P MainPID; kill -0 $(cat /run/daemon)";
    let before = guest.sh(processes);
    guest.sh("systemctl restart nodeboot");
    assert_eq!(finished_run(&guest)["result"], "in-service");
    assert_eq!(guest.sh(processes), before);
    let secret = site.cluster.bootstrap_token();
    assert!(
        !guest
            .sh("journalctl -b -o verbose -u nodeboot -u nodeboot-watch")
            .contains(&secret)
    );
    guest.sh("echo precious > /var/lib/containerd/keep");

    let mut comes_back = |because: &str| {
        guest.shutdown();
        guest.disks.reverse();
        guest.boot();
        let status = finished_run(&guest);
        assert_eq!(status["result"], "in-service");
        let warnings = status["warnings"].to_string();
        assert!(
            warnings.contains("last good configuration") && warnings.contains(because),
            "{warnings}"
        );
        site.assert_ready_in_this_boot(&guest);
        assert_eq!(
            guest.sh("cat /var/lib/containerd/keep /var/trace"),
            format!("precious\n{FIRST_BOOT}")
        );
    };
    site.cloud.intercept(|_| Some(Reply::silence()));
    comes_back("gave up on");
    if std::env::var_os("NODEBOOT_FULL").is_some() {
        site.cloud.intercept(|_| None);
        site.set_user_data(&user_data.replace("max-pods", "max-pod"));
        comes_back("unknown key");
    }
    let calls = site.cloud.model().group.calls.clone();
    assert_eq!(
        calls.iter().filter(|call| !call.result.is_empty()).count(),
        1
    );
}

#[test]
#[ignore = "needs QEMU; run tests/run"]
fn a_failed_script_keeps_an_enabled_kubelet_down_and_abandons() {
    let cloud = ec2();
    let failing = script("prepare", "pre-kubelet", "echo private-output; exit 2");
    let bundling = script(
        "bundle",
        "failed",
        "nodeboot support-bundle -o /var/bundle.tgz",
    );
    cloud.model().user_data = Some([CLUSTER, LIFECYCLE, &failing, &bundling].concat().into());
    cloud.model().group.move_to("InService");
    // Without the drop-in, so that this is also the test of the gate that nodeboot erects itself.
    let guest = instance_of(&cloud)
        .without("/usr/lib/systemd/system/kubelet.service.d/10-nodeboot-gate.conf")
        .boot();
    wait_until("ABANDON", PATIENCE, || {
        cloud.model().group.completions() == ["ready ABANDON"]
    });
    let cause = "nodeboot: error: pre-kubelet prepare: it exited with status 2";
    wait_until("the cause on the console", PATIENCE, || {
        guest.console().contains(cause)
    });
    assert!(!guest.console().contains("private-output"));
    assert_eq!(finished_run(&guest)["result"], "failed");
    guest.sh("! nodeboot status --wait");
    let member =
        |name: &str| guest.sh(&format!("tar -xzOf /var/bundle.tgz --wildcards '*/{name}'"));
    assert_eq!(member("not-gathered.txt"), "");
    assert!(member("journals/nodeboot.txt").contains("it exited with status 2"));
    assert!(member("units/states.txt").contains("Id=kubelet.service"));
    assert!(member("disks/lsblk.txt").contains("ext4") && !member("*").contains("private-output"));
    let asked = guest.sh("nodeboot support-bundle --script-output --no-user-data -o - | tar -xzO");
    assert!(asked.contains("prepare| private-output") && !asked.contains(CANARY));
    guest.sh("systemctl is-system-running --wait || true; systemctl is-enabled kubelet; systemctl start kubelet");
    assert_eq!(
        guest.sh("systemctl show kubelet -P ExecMainStartTimestampMonotonic"),
        "0"
    );
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn full_an_instance_warms_stops_serves_and_terminates() {
    let site = Site::new();
    site.set_user_data(
        &[
            &site.cluster_section(),
            LIFECYCLE,
            "warm-pool = true\n",
            VOLUME,
            &witnesses(),
        ]
        .concat(),
    );
    site.move_to("Warmed:Stopped");
    let mut guest = instance_of(&site.cloud)
        .disk(Disk::nvme("vol0123456789abcdef0", 1))
        .boot();
    assert_eq!(finished_run(&guest)["result"], "parked");
    assert_eq!(site.completions(), ["ready CONTINUE"]);
    guest.sh("systemctl is-system-running --wait || true");
    assert_eq!(
        guest.sh("systemctl show kubelet -P ExecMainStartTimestampMonotonic"),
        "0"
    );
    guest.shutdown();

    // The start finds the old target, as it may on EC2, and leaves the launch to `watch`.
    guest.boot();
    assert_eq!(finished_run(&guest)["result"], "parked");
    assert!(site.node().is_null());
    site.move_to("InService");
    wait_until("the second CONTINUE", PATIENCE, || {
        site.completions().len() == 2
    });
    site.assert_ready_in_this_boot(&guest);
    site.run_pod("web");

    site.move_to("Terminated");
    wait_until("the last CONTINUE", PATIENCE, || {
        site.completions().len() == 3
    });
    assert!(site.pod("web").is_null());
    assert_eq!(site.node()["spec"]["unschedulable"], true);
    assert_eq!(
        guest.sh("cat /var/trace"),
        format!("{FIRST_BOOT}\npre-terminate mounted active")
    );
    guest.wait_until_sh("nodeboot status | grep 'Lifecycle: terminated'");
    println!("{}", guest.sh("nodeboot status"));
    assert_eq!(
        site.completions(),
        ["ready CONTINUE", "ready CONTINUE", "drain CONTINUE"]
    );
    let calls = site.cloud.model().group.calls.clone();
    assert_eq!(
        calls.iter().filter(|call| !call.result.is_empty()).count(),
        3
    );
    let described = site.cluster.kubectl(&["describe", "node", HOSTNAME]);
    assert!(
        ["Launched", "Cordoned", "Drained"]
            .iter()
            .all(|event| described.contains(event)),
        "{described}"
    );
}
