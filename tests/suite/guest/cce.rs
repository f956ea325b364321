//! A server in a scaling group, made a node by a Crossplane Node.

use nodeboot::testing::cce::{Cce, SERVER_ID};
use nodeboot::testing::server::Server;
use nodeboot::testing::spec::{Fact, Transition};

use super::site::{Site, finished_run, machine_of};
use crate::testbed::guest::{ADDRESS, Disk, HOSTNAME, PATIENCE};
use crate::testbed::wait::wait_until;

const NODE: &str = include_str!("../formats/fixtures/cce-node.yaml");
const LIFECYCLE: &str = r#"
[lifecycle]
hooks = [{ name = "ready", on = "launch" }, { name = "drain", on = "terminate" }]
"#;

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn full_a_server_boots_from_a_crossplane_node_onto_lvm_and_completes_its_hooks() {
    let mut cce = Cce::default();
    cce.set(&Fact::Hostname, HOSTNAME);
    cce.set(&Fact::Ipv4, ADDRESS);
    // The guest has too little memory to reserve much.
    cce.user_data = Some(NODE.replace("\"1024\"", "\"64\"").into());
    let hooks = [
        ("ready", Transition::Launch),
        ("drain", Transition::Terminate),
    ];
    cce.group.hooks = hooks.map(|(name, on)| (name.to_owned(), on)).into();
    cce.group.begin(Transition::Launch);
    let (site, cce) = (Site::new(), Server::start(cce).unwrap());
    let guest = machine_of(&cce.url)
        .dmi(3, &[("asset", "HUAWEICLOUD")])
        .file(
            "/etc/nodeboot/config.toml",
            site.cluster_section() + LIFECYCLE,
        )
        .disk(Disk::virtio("7c1e9a40-52d3-4b6f-a", 500))
        .disk(Disk::virtio("62f0d06b-808d-480d-8", 100))
        .disk(Disk::virtio("e4b8a217-0c95-47d1-9", 100))
        .boot();

    let status = finished_run(&guest);
    println!("{}", guest.sh("nodeboot status"));
    assert_eq!(status["result"], "in-service");
    // The guest's root disk is smaller than any that CCE sells.
    let mut warnings = status["warnings"].as_array().unwrap().iter();
    assert!(warnings.all(|text| text.as_str().unwrap().starts_with("root")));
    site.assert_ready_in_this_boot(&guest);
    assert_eq!(cce.model().group.callbacks, ["ready CONTINUE"]);
    let node = site.node();
    assert_eq!(
        node["spec"]["providerID"],
        format!("huaweicloud://{SERVER_ID}")
    );
    assert_eq!(node["metadata"]["labels"]["team"], "search");
    assert_eq!(
        node["metadata"]["annotations"]["example.com/owner"],
        "Équipe recherche"
    );
    assert_eq!(node["status"]["capacity"]["pods"], "64");
    let volumes = "lvs --noheadings --units g --nosuffix --separator , -o name,size,stripes vgpaas
        for m in /var/lib/containerd /mnt/paas/kubernetes/kubelet /data; do findmnt -no SOURCE,FSTYPE $m; done";
    let found = guest.sh(volumes);
    println!("{found}");
    for (name, gibibytes) in [("dockersys", 140.0), ("kubernetes", 20.0), ("user", 40.0)] {
        let line = found
            .lines()
            .find_map(|line| line.trim().strip_prefix(name))
            .unwrap();
        let size: f64 = line.strip_suffix(",2").unwrap()[1..].parse().unwrap();
        assert!((size - gibibytes).abs() < 0.1, "{found}");
        assert!(
            found.contains(&format!("/dev/mapper/vgpaas-{name} ext4")),
            "{found}"
        );
    }
    assert_eq!(
        guest.sh("wipefs /dev/disk/by-id/virtio-7c1e9a40-52d3-4b6f-a"),
        ""
    );

    site.run_pod("web");
    cce.model().group.begin(Transition::Terminate);
    wait_until("the last CONTINUE", PATIENCE, || {
        cce.model().group.callbacks == ["ready CONTINUE", "drain CONTINUE"]
    });
    assert!(site.pod("web").is_null());
}
