//! What a node's own credential can do to a real API server.

use nodeboot::testing::ec2::NODE_NAME;
use serde_json::{Value, json};

use super::joined;
use crate::support::{CLUSTER, LIFECYCLE, Machine, PATIENCE, eventually};
use crate::testbed::control_plane::ControlPlane;
use crate::testbed::guest::sleeping_pod;
use crate::testbed::wait::wait_until;

const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const REBALANCE: &str = "events/recommendations/rebalance";

fn set_status(cluster: &ControlPlane, kind: &str, name: &str, status: &Value) {
    let patch = json!({ "status": status }).to_string();
    cluster.kubectl(&[
        "patch",
        kind,
        name,
        "--subresource=status",
        "--type=merge",
        "-p",
        &patch,
    ]);
}

fn is_evicted(cluster: &ControlPlane, pod: &str) -> bool {
    cluster.get(&format!("/api/v1/namespaces/default/pods/{pod}"))["metadata"]["deletionTimestamp"]
        .is_string()
}

fn node(cluster: &ControlPlane) -> Value {
    cluster.get(&format!("/api/v1/nodes/{NODE_NAME}"))
}

/// A machine whose Node is Ready. `lifecycle` is more keys for `[lifecycle]`.
fn in_service(lifecycle: &str) -> (ControlPlane, Machine) {
    let cluster = ControlPlane::start();
    let machine = Machine::in_group(
        &[
            "kubelet.annotations.note = 'é \"x\"'",
            CLUSTER,
            LIFECYCLE,
            lifecycle,
        ]
        .concat(),
        "InService",
    );
    joined(&machine, &cluster, cluster.ca_pem());
    let running = machine.start("run");
    running.wait_for_log("there is no such Node");
    cluster
        .apply(&json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": NODE_NAME } }));
    let ready = json!([{ "type": "Ready", "status": "True" }]);
    set_status(
        &cluster,
        "node",
        NODE_NAME,
        &json!({ "conditions": ready, "nodeInfo": { "bootID": machine.boot_id() } }),
    );
    running.wait().exits(0);
    (cluster, machine)
}

#[test]
#[ignore = "needs etcd and kube-apiserver; run tests/run"]
fn a_drain_is_held_by_a_disruption_budget_then_proceeds() {
    let (cluster, machine) = in_service("");
    let (node, ready) = (
        || node(&cluster),
        json!([{ "type": "Ready", "status": "True" }]),
    );
    assert_eq!(node()["metadata"]["annotations"]["note"], "é \"x\"");

    let owner = json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true });
    for (name, host, key, value) in [
        ("web", NODE_NAME, "annotations", json!({})),
        ("db", NODE_NAME, "annotations", json!({})),
        ("daemon", NODE_NAME, "ownerReferences", json!([owner])),
        (
            "mirror",
            NODE_NAME,
            "annotations",
            json!({ "kubernetes.io/config.mirror": "1" }),
        ),
        ("elsewhere", "another-node", "annotations", json!({})),
    ] {
        let mut pod = sleeping_pod(name, host);
        pod["metadata"][key] = value;
        cluster.apply(&pod);
        set_status(
            &cluster,
            "pod",
            name,
            &json!({ "phase": "Running", "conditions": ready }),
        );
    }
    cluster.kubectl(&[
        "create",
        "pdb",
        "db",
        "--selector=app=db",
        "--min-available=1",
    ]);
    let allow = |count: u32| {
        let status = json!({ "observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 1 + count, "desiredHealthy": 1, "expectedPods": 2 });
        set_status(&cluster, "pdb", "db", &status);
    };
    allow(0);

    let watch = machine.start("watch");
    machine.move_to("Terminated");
    watch.wait_for_log("default/db (held by a disruption budget)");
    assert!(is_evicted(&cluster, "web") && !is_evicted(&cluster, "db"));
    assert_eq!(node()["spec"]["unschedulable"], true);
    allow(1);
    eventually("the eviction", || is_evicted(&cluster, "db"));
    // With no kubelet the pods stay terminating, and the hook must wait for them.
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
    cluster.kubectl(&["delete", "pod", "web", "db", "--force", "--grace-period=0"]);
    eventually("CONTINUE", || {
        machine.completions() == ["ready CONTINUE", "drain CONTINUE"]
    });
    assert!(
        ["daemon", "mirror", "elsewhere"]
            .iter()
            .all(|pod| !is_evicted(&cluster, pod))
    );
    assert!(
        cluster
            .kubectl(&["describe", "node", NODE_NAME])
            .contains("2 pod(s) evicted")
    );
}

fn remove_pod(cluster: &ControlPlane, name: &str) {
    cluster.kubectl(&["delete", "pod", name, "--force", "--grace-period=0"]);
}

#[test]
#[ignore = "needs etcd and kube-apiserver; run tests/run"]
fn a_node_leaves_load_balancers_then_evicts_critical_pods_last_and_awaits_its_volumes() {
    let (cluster, machine) = in_service("");
    let mut critical = sleeping_pod("dns", NODE_NAME);
    critical["spec"]["priorityClassName"] = "system-cluster-critical".into();
    // A pod that stays keeps its own volume, which is not waited for.
    let mut daemon = sleeping_pod("daemon", NODE_NAME);
    let owner = json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true });
    daemon["metadata"]["ownerReferences"] = json!([owner]);
    daemon["spec"]["volumes"] =
        json!([{ "name": "logs", "persistentVolumeClaim": { "claimName": "logs" } }]);
    let mut web = sleeping_pod("web", NODE_NAME);
    web["spec"]["terminationGracePeriodSeconds"] = 300.into();
    for pod in [critical, daemon, web] {
        cluster.apply(&pod);
    }
    let set_volumes = |names: &[&str]| {
        set_status(
            &cluster,
            "node",
            NODE_NAME,
            &json!({ "volumesInUse": names }),
        )
    };
    set_volumes(&["logs", "data"]);

    let watch = machine.start("watch");
    machine.move_to("Terminated");
    eventually("the label", || {
        node(&cluster)["metadata"]["labels"][EXCLUSION] == "nodeboot"
    });
    watch.wait_for_log("default/web (stopping), default/dns (critical, so it goes last)");
    assert!(!is_evicted(&cluster, "dns"));
    remove_pod(&cluster, "web");
    eventually("the critical pod's turn", || is_evicted(&cluster, "dns"));
    remove_pod(&cluster, "dns");
    watch.wait_for_log("1 volume(s) to be released");
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
    set_volumes(&["logs"]);
    eventually("CONTINUE", || machine.completions().len() == 2);
    assert!(!watch.log().contains("gave up"));
}

#[test]
#[ignore = "needs etcd and kube-apiserver; run tests/run"]
fn pods_beyond_one_page_are_evicted_and_none_is_awaited_long_after_its_time_with_no_kubelet() {
    let (cluster, machine) = in_service("");
    let pods = (0..130).map(|index| {
        let mut pod = sleeping_pod(&format!("pod-{index}"), NODE_NAME);
        pod["spec"]["terminationGracePeriodSeconds"] = 1.into();
        pod
    });
    cluster.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(pods) }));
    let watch = machine.start("watch");
    machine.move_to("Terminated");
    wait_until("CONTINUE", PATIENCE * 4, || {
        machine.completions().len() == 2
    });
    assert!(watch.log().contains("gave up on 130 pod(s)"));

    let metrics = cluster.kubectl(&["get", "--raw", "/metrics"]);
    let evictions = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total") && line.contains(r#"subresource="eviction""#)
    });
    let counts = evictions.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap());
    assert_eq!(counts.sum::<u32>(), 130);
}

#[test]
#[ignore = "needs etcd and kube-apiserver; run tests/run"]
fn only_a_cordon_that_is_still_nodeboots_own_is_undone() {
    let (cluster, machine) = in_service("rebalance = 'drain'");
    let _watch = machine.start("watch");
    let notice = json!({ "noticeTime": "2027-01-01T00:00:00Z" }).to_string();
    for operator in [&[][..], &["uncordon", "cordon"]] {
        (machine.cloud.model().items).insert(REBALANCE.to_owned(), notice.clone());
        eventually("the drain", || {
            machine.status()["lifecycle"]["notices"][0].is_string()
        });
        assert_eq!(node(&cluster)["spec"]["unschedulable"], true);
        for verb in operator {
            cluster.kubectl(&[verb, NODE_NAME]);
        }
        machine.cloud.model().items.clear();
        eventually("the release", || {
            machine.status()["lifecycle"]["notices"][0].is_null()
        });
        let node = node(&cluster);
        assert_eq!(node["spec"]["unschedulable"] == true, !operator.is_empty());
        assert!(node["metadata"]["labels"][EXCLUSION].is_null());
        assert!(node["metadata"]["annotations"]["nodeboot/cordoned"].is_null());
    }
}

#[test]
#[ignore = "needs etcd and kube-apiserver; run tests/run"]
fn a_cordon_that_comes_between_nodeboots_look_and_its_own_stays_the_operators() {
    let (cluster, machine) = in_service("rebalance = 'cordon'");
    // It is asked before each request, and holds the second one, the patch, until `go` exists.
    let plugin = r#"#!/bin/sh
        cd "${0%/*}"; echo >> asked
        while [ $(wc -l < asked) = 2 ] && [ ! -e go ]; do sleep 0.1; done
        cat ../answer"#;
    let pem = machine.read("var/lib/kubelet/pki/kubelet-client-current.pem");
    let status = json!({ "clientCertificateData": pem, "clientKeyData": pem, "expirationTimestamp": "2020-01-01T00:00:00Z" });
    machine.write("testbed/answer", &json!({ "status": status }).to_string());
    machine.program("plugin", plugin);
    let path = "var/lib/kubelet/kubeconfig";
    let mut kubeconfig: Value = serde_json::from_str(&machine.read(path)).unwrap();
    kubeconfig["users"][0]["user"] = json!({ "exec": { "command": "plugin" } });
    machine.write(path, &kubeconfig.to_string());

    let watch = machine.start("watch");
    let notice = json!({ "noticeTime": "2027-01-01T00:00:00Z" }).to_string();
    (machine.cloud.model().items).insert(REBALANCE.to_owned(), notice);
    eventually("the patch", || machine.read("testbed/bin/asked").len() == 2);
    cluster.kubectl(&["cordon", NODE_NAME]);
    machine.write("testbed/bin/go", "");
    watch.wait_for_log("HTTP 409");
    watch.wait_for_log("cordon: rebalance");
    assert!(node(&cluster)["metadata"]["annotations"]["nodeboot/cordoned"].is_null());
}
