//! What a node's own credential can do to a real API server.

use nodeboot::testing::ec2::NODE_NAME;
use serde_json::{Value, json};

use super::joined;
use crate::support::{CLUSTER, LIFECYCLE, Machine, eventually};
use crate::testbed::control_plane::ControlPlane;
use crate::testbed::guest::sleeping_pod;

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

#[test]
#[ignore = "needs etcd and kube-apiserver; run tests/run"]
fn a_drain_is_held_by_a_disruption_budget_then_proceeds() {
    let cluster = ControlPlane::start();
    let machine = Machine::in_group(
        &["kubelet.annotations.note = 'é \"x\"'", CLUSTER, LIFECYCLE].concat(),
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
    let node = || cluster.get(&format!("/api/v1/nodes/{NODE_NAME}"));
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
