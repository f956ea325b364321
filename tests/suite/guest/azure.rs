//! A scale-set instance, from its launch to its Terminate.

use std::time::Duration;

use nodeboot::testing::azure::{ASSET_TAG, Azure, PROVIDER_ID, VM_NAME};
use nodeboot::testing::server::{Reply, Server};
use nodeboot::testing::spec::Fact;
use serde_json::{Value, json};

use super::site::{Site, finished_run, machine_of};
use crate::support::{CANARY, script};
use crate::testbed::guest::{HOSTNAME, PATIENCE};
use crate::testbed::wait::wait_until;

const RKE: &str = include_str!("../formats/fixtures/cluster.yml");
const PROBE: &str = r"exec 3<> /dev/tcp/127.0.0.1/10280
    printf 'GET /rich HTTP/1.1\r\nHost: localhost\r\n\r\n' >&3; cat <&3";

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn full_a_vm_boots_with_an_rke_document_turns_healthy_and_drains_on_terminate() {
    let (site, azure) = (Site::new(), Server::start(Azure::default()).unwrap());
    let rke = RKE
        .replace("Extension: true", "Extension: false")
        .replace("francecentral", "''");
    azure.model().set_user_data(rke.as_bytes());
    azure.model().set(&Fact::Hostname, HOSTNAME);
    let parting = script("bye", "pre-terminate", "echo $NODEBOOT_REASON > /run/bye");
    let config = site.cluster_section() + "[lifecycle]\n" + &parting;
    azure.intercept(|_| Some(Reply::new(410, "")));
    let guest = machine_of(&azure.url)
        .dmi(
            1,
            &[
                ("manufacturer", "Microsoft Corporation"),
                ("product", "Virtual Machine"),
            ],
        )
        .dmi(3, &[("asset", ASSET_TAG)])
        .file("/etc/nodeboot/config.toml", config)
        .boot();

    // While the metadata service is away, a step of the clock must not use up the deadline.
    for step in ["+1 hour", "-1 hour"] {
        let asked = azure.request_count();
        wait_until("more attempts", PATIENCE, || {
            azure.request_count() > asked + 6
        });
        guest.sh(&format!("date --set='{step}'"));
    }
    azure.intercept(|_| None);

    guest.wait_until_sh(PROBE);
    let early = guest.sh(PROBE);
    assert!(
        early.starts_with("HTTP/1.1 503") || site.cluster.node_is_ready(HOSTNAME),
        "{early}"
    );
    let status = finished_run(&guest);
    assert_eq!(
        (&status["result"], &status["warnings"]),
        (&json!("in-service"), &json!([]))
    );
    site.assert_ready_in_this_boot(&guest);
    assert_eq!(site.node()["spec"]["providerID"], PROVIDER_ID);
    assert!(
        guest
            .sh(PROBE)
            .ends_with(r#"{"ApplicationHealthState":"Healthy"}"#)
    );
    assert_eq!(
        guest.sh("stat -c '%a %U' /etc/kubernetes/azure.json"),
        "600 root"
    );
    let written: Value = serde_json::from_str(&guest.sh("cat /etc/kubernetes/azure.json")).unwrap();
    assert_eq!(
        (&written["aadClientSecret"], &written["location"]),
        (&json!("canary-clé-${x}"), &json!("westeurope"))
    );

    site.run_pod("web");
    let event = azure
        .model()
        .schedule("Terminate", &[VM_NAME], Duration::from_secs(300));
    wait_until("the acknowledgement", PATIENCE, || {
        azure.model().acknowledged == [event.clone()]
    });
    assert!(site.pod("web").is_null());
    assert_eq!(site.node()["spec"]["unschedulable"], true);
    assert_eq!(guest.sh("cat /run/bye"), "terminate");
    assert!(
        !guest
            .sh("journalctl -b -o verbose -u 'nodeboot*'")
            .contains(CANARY)
    );
    assert_eq!(azure.model().throttled, 0);
    println!("{}", guest.sh("nodeboot status"));
}
