//! A boot from another tool's document.

use serde_json::json;

use super::site::{Site, finished_run, instance_of};
use crate::formats::{GROUP, edited};
use crate::testbed::guest::Disk;

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn full_an_instance_group_over_a_native_cluster_boots_to_ready() {
    let site = Site::new();
    let group = edited(GROUP, "name: node-ready", "name: ready");
    // QEMU's disks cannot carry the name that EC2 was given for them.
    let group = edited(&group, "/dev/xvdb", "/dev/disk/by-id/virtio-data");
    site.set_user_data(&edited(&group, "persistance: false", "persistance: true"));
    site.move_to("InService");
    let guest = instance_of(&site.cloud)
        .file("/etc/nodeboot/config.toml", site.cluster_section())
        .disk(Disk::virtio("data", 1))
        .boot();

    let status = finished_run(&guest);
    println!("{}", guest.sh("nodeboot status"));
    assert_eq!(
        (&status["result"], &status["warnings"]),
        (&json!("in-service"), &json!([]))
    );
    site.assert_ready_in_this_boot(&guest);
    assert_eq!(site.completions(), ["ready CONTINUE"]);
    assert_eq!(
        guest.sh("cat /run/search-pre /run/search-post"),
        "déjà prêt\njoined"
    );
    assert_eq!(guest.sh("findmnt -no FSTYPE /data"), "xfs");
    assert_eq!(guest.sh("grep -c '^UUID=.* /data ' /etc/fstab"), "1");
    let node = site.node();
    for (key, value) in [
        ("team", "search"),
        ("tier", "hot"),
        ("node.kubernetes.io/role", "search"),
        ("instancemgr.keikoproj.io/lifecycle", "normal"),
    ] {
        assert_eq!(node["metadata"]["labels"][key], value);
    }
    let taint = json!({ "key": "dedicated", "value": "search", "effect": "NoSchedule" });
    assert!(node["spec"]["taints"].as_array().unwrap().contains(&taint));
    assert_eq!(node["status"]["capacity"]["pods"], "40");
}
