//! A join by the real kubeadm, on an image that has the operator's own settings.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::site::{Site, finished_run, instance_of};
use crate::testbed::guest::{Disk, GuestBuilder};

const UNIT_DROP_IN: &str = r#"[Service]
Environment="CREDENTIALS=--kubeconfig=/etc/kubernetes/kubelet.conf --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $CREDENTIALS --config=%S/kubelet/config.yaml \
#   --a-flag-that-is-no-more \
    $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"#;

const HOOK: &str = "[lifecycle]\nhooks = [{ name = 'ready', on = 'launch' }]\n";

fn kubeadm_image(site: &Site) -> GuestBuilder {
    prepare_for_joins(site);
    site.move_to("InService");
    let drop_in = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf";
    instance_of(&site.cloud).file(drop_in, UNIT_DROP_IN)
}

fn both_sides_taints() -> Value {
    json!(["theirs", "ours"].map(|key| json!({ "key": key, "effect": "NoSchedule" })))
}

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
    let kubelet = r#"
        [kubelet]
        flavor = "kubeadm"
        max-pods = 31
        labels = { ours = "1" }
        taints = ["ours:NoSchedule"]
        config.podsPerCore = 100
        kubeadm.flags = ["--ignore-preflight-errors=all"]
        [[volumes]]
        volume-id = "vol-0123456789abcdef0"
        filesystem = "swap"
    "#;
    site.set_user_data(&(site.cluster_section() + kubelet + HOOK));
    let guest = kubeadm_image(&site)
        .disk(Disk::nvme("vol0123456789abcdef0", 1))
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
    assert_eq!(node["spec"]["taints"], both_sides_taints());
    assert_eq!(node["status"]["capacity"]["pods"], "31");
    assert_eq!(guest.sh("grep -c /dev/nvme /proc/swaps"), "1");
}

/// Gives a new token, and from now on approves only the requests that are made with it.
fn approve_only_a_new_token(site: &Site) -> &'static str {
    let (cluster, group) = (&site.cluster, "system:bootstrappers:mended");
    let role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
    let subjects = json!({ "subjects": [{ "kind": "Group", "name": group }] });
    let (binding, patch) = (format!("testbed:{role}"), format!("--patch={subjects}"));
    cluster.kubectl(&["patch", "clusterrolebinding", &binding, &patch]);
    cluster.apply(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": { "name": "bootstrap-token-mended", "namespace": "kube-system" },
        "stringData": {
            "token-id": "mended",
            "token-secret": "fedcba9876543210",
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": group,
        },
    }));
    "mended.fedcba9876543210"
}

/// kubeadm waits five minutes for a certificate, and this version has no way to shorten that.
#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run --full"]
fn full_a_join_that_fails_once_succeeds_on_the_repeat_with_the_taints_of_both_sides() {
    let site = Site::new();
    let image = kubeadm_image(&site);
    let mended = approve_only_a_new_token(&site);
    let info = (site.cluster).get("/api/v1/namespaces/kube-public/configmaps/cluster-info");
    let join_file = |token: &str| {
        let join = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta3",
            "kind": "JoinConfiguration",
            "discovery": { "file": { "kubeConfigPath": "/etc/cluster.conf" }, "tlsBootstrapToken": token },
            "nodeRegistration": { "kubeletExtraArgs": { "register-with-taints": "theirs:NoSchedule" } },
        });
        join.to_string()
    };
    let kubelet = "[kubelet]
        flavor = 'kubeadm'
        taints = ['ours:NoSchedule']
        kubeadm.config = '/etc/join.yaml'
    ";
    site.set_user_data(&[kubelet, HOOK].concat());
    let guest = image
        .file(
            "/etc/cluster.conf",
            info["data"]["kubeconfig"].as_str().unwrap(),
        )
        .file("/etc/join.yaml", join_file(&site.cluster.bootstrap_token()))
        .boot();

    let status = finished_run(&guest);
    assert!(
        status["error"].to_string().contains("kubeadm join"),
        "{status}"
    );
    guest.sh("test -s /etc/kubernetes/kubelet.conf");
    guest.sh("test ! -e /var/lib/kubelet/pki/kubelet-client-current.pem");
    assert!(site.node().is_null() && site.completions().is_empty());

    guest.write("/etc/join.yaml", join_file(mended));
    guest.sh("systemctl restart nodeboot");
    let status = finished_run(&guest);
    assert_eq!(status["result"], "in-service", "{status}");
    site.assert_ready_in_this_boot(&guest);
    assert_eq!(site.completions(), ["ready CONTINUE"]);
    assert_eq!(site.node()["spec"]["taints"], both_sides_taints());

    let started = "systemctl show kubelet -p InvocationID";
    let before = guest.sh(started);
    guest.sh("systemctl restart nodeboot");
    assert!(finished_run(&guest).to_string().contains("already joined"));
    assert_eq!(guest.sh(started), before);
}
