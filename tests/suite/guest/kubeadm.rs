//! A join by the real kubeadm, on an image that has the operator's own settings.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::site::{Site, finished_run, instance_of};

const UNIT_DROP_IN: &str = r#"[Service]
Environment="CREDENTIALS=--kubeconfig=/etc/kubernetes/kubelet.conf --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $CREDENTIALS --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"#;

/// What `kubeadm init` leaves in a cluster for joins to read.
fn prepare_for_joins(site: &Site) {
    let cluster = &site.cluster;
    let version = cluster.get("/version")["gitVersion"].clone();
    let settings = json!({ "apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "ClusterConfiguration", "kubernetesVersion": version });
    let kubelet = json!({ "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "systemd" });
    let entry = json!({ "server": cluster.guest_url(), "certificate-authority-data": STANDARD.encode(cluster.ca_pem()) });
    let info = json!({ "apiVersion": "v1", "kind": "Config", "clusters": [{ "name": "", "cluster": entry }] });
    for (namespace, name, key, value) in [
        (
            "kube-system",
            "kubeadm-config",
            "ClusterConfiguration",
            settings,
        ),
        ("kube-system", "kubelet-config", "kubelet", kubelet),
        ("kube-public", "cluster-info", "kubeconfig", info),
    ] {
        cluster.kubectl(&[
            "create",
            "configmap",
            name,
            "-n",
            namespace,
            &format!("--from-literal={key}={value}"),
        ]);
    }
    cluster.kubectl(&[
        "create",
        "clusterrole",
        "join",
        "--verb=get",
        "--resource=configmaps,nodes",
    ]);
    cluster.kubectl(&[
        "create",
        "clusterrolebinding",
        "join",
        "--clusterrole=join",
        "--group=system:bootstrappers",
        "--group=system:nodes",
    ]);
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn full_kubeadm_joins_with_the_operators_labels_and_taints_and_ours() {
    let site = Site::new();
    prepare_for_joins(&site);
    let kubelet = r#"
        [kubelet]
        flavor = "kubeadm"
        max-pods = 31
        labels = { ours = "1" }
        taints = ["ours:NoSchedule"]
        config.podsPerCore = 100
        [lifecycle]
        hooks = [{ name = "ready", on = "launch" }]
    "#;
    site.set_user_data(&(site.cluster_section() + kubelet));
    site.move_to("InService");
    let guest = instance_of(&site.cloud)
        .file(
            "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
            UNIT_DROP_IN,
        )
        .file(
            "/etc/default/kubelet",
            "KUBELET_EXTRA_ARGS=--node-labels=theirs=1 --register-with-taints=theirs:NoSchedule\n",
        )
        .boot();
    let status = finished_run(&guest);
    assert_eq!(status["result"], "in-service", "{status}");
    site.assert_ready_in_this_boot(&guest);
    assert_eq!(site.completions(), ["ready CONTINUE"]);
    let node = site.node();
    assert!(
        ["ours", "theirs"]
            .iter()
            .all(|key| node["metadata"]["labels"][key] == "1")
    );
    assert_eq!(
        node["spec"]["taints"],
        json!(["theirs", "ours"].map(|key| json!({ "key": key, "effect": "NoSchedule" })))
    );
    assert_eq!(node["status"]["capacity"]["pods"], "31");
}
