//! The rpm on the EKS-like guest, since the EKS image is where it is used.

use std::fs;

use super::eks_site::{EksSite, stock_image};
use super::site::{await_cloud_init, finished_run, packaging};
use crate::support::eks::multipart;
use crate::support::script;
use crate::testbed::control_plane::Version;
use crate::testbed::guest::Disk;
use crate::testbed::provided;

const NODE: &str = r#"
[[volumes]]
volume-id = "vol-0123456789abcdef0"
mount = "/var/lib/containerd"
wipe = true

[lifecycle]
hooks = [{ name = "ready", on = "launch" }]
"#;

/// What `install.sh` takes over. Links are followed, so that a mask or a stand-in shows.
const ORIGINALS: &str = "sha256sum /usr/bin/nodeadm /etc/eks/bootstrap.sh /etc/systemd/system/nodeadm-{config,run}.service";

const PROCESSES: &str = "systemctl show kubelet containerd -P MainPID";

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run --full"]
fn full_a_node_of_the_first_release_runs_on_through_an_upgrade_and_a_removal() {
    let eks = EksSite::new(Version::Newest);
    let released = |name: &str| fs::read(provided("NODEBOOT_RELEASED").join(name)).unwrap();
    let witness = script(
        "witness",
        "post-ready",
        "echo ready >> /var/lib/containerd/trace",
    );
    let image = stock_image()
        .file("/root/released.rpm", released("nodeboot.rpm"))
        .executable("/root/released-install.sh", released("install.sh"))
        .file(
            "/root/nodeboot.rpm",
            fs::read(provided("NODEBOOT_RPM")).unwrap(),
        )
        .executable("/root/install.sh", packaging("packer/install.sh"))
        .file("/etc/nodeboot/config.toml", [NODE, &witness].concat())
        .disk(Disk::nvme("vol0123456789abcdef0", 1));
    let mut guest = (eks.instance(image, &multipart(&[&eks.node_config("")]))).boot();
    await_cloud_init(&guest);
    let originals = guest.sh(ORIGINALS);
    guest.sh(
        "/root/released-install.sh /root/released.rpm; systemctl start nodeboot nodeboot-watch",
    );
    assert_eq!(finished_run(&guest)["result"], "in-service");
    assert_eq!(guest.sh("nodeboot --version"), "nodeboot 0.1.0");
    let filesystem = "findmnt -no UUID /var/lib/containerd";
    let (processes, uuid) = (guest.sh(PROCESSES), guest.sh(filesystem));

    // rpm runs the old package's removal script too, which must see that this is an upgrade.
    guest.sh("rpm --upgrade /root/nodeboot.rpm");
    let version = guest.sh("nodeboot --version");
    assert_eq!(version, concat!("nodeboot ", env!("CARGO_PKG_VERSION")));
    assert_eq!(guest.sh(PROCESSES), processes);
    guest.sh("systemctl is-enabled nodeboot; systemctl is-active nodeboot-watch");

    guest.reboot();
    let status = finished_run(&guest);
    assert_eq!(status["result"], "in-service", "{status:#}");
    eks.assert_ready_in_this_boot(&guest);
    assert_eq!(guest.sh(filesystem), uuid);
    assert_eq!(guest.sh("cat /var/lib/containerd/trace"), "ready");
    assert_eq!(eks.site.completions(), ["ready CONTINUE"]);

    // The new script finds what the old one left, and removal undoes the work of both.
    let processes = guest.sh(PROCESSES);
    guest.sh("/root/install.sh /root/nodeboot.rpm");
    let removal = guest.sh("rpm --erase nodeboot 2>&1");
    assert!(
        removal.contains("still calls `nodeboot token`"),
        "{removal}"
    );
    assert_eq!(guest.sh(PROCESSES), processes);
    assert_eq!(guest.sh(ORIGINALS), originals);
    let left = "find /usr/bin /usr/lib /etc/eks -maxdepth 3 -name '*nodeboot*'
                find /etc/systemd -xtype l -name '*nodeboot*'";
    assert_eq!(guest.sh(left), "");
    assert_eq!(
        guest.sh("systemctl show nodeboot-watch -P ActiveState"),
        "inactive"
    );
    guest.sh("test -s /etc/nodeboot/config.toml; mountpoint /var/lib/containerd");
}
