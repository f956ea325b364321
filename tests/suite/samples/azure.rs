//! Microsoft's and AKS's sample replies.

use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::Reply;
use nodeboot::testing::spec::Cloud;
use serde_json::{Value, json};

use super::{ARCHITECTURE, sample};
use crate::support::{CLUSTER, LIFECYCLE, Vm, eventually};

fn document(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(sample(&format!("data/azure/{name}.json"))).unwrap())
        .unwrap()
}

fn facts(instance: Value) -> Value {
    let vm = Vm::on(Cloud::Azure, "");
    vm.azure().model().instance = instance;
    vm.nodeboot("facts --json").json()
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn the_instance_documents_give_the_right_facts() {
    let found = facts(document("imds-instance-linux"));
    let subscription = "xxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxx";
    let resource =
        "resourceGroups/example-rg/providers/Microsoft.Compute/virtualMachines/examplevmname";
    let expected = json!({
        "id": "02aab8a4-74ef-476e-8182-f6d2ba4166a6",
        "type": "Standard_A3",
        "family": "A",
        "architecture": ARCHITECTURE,
        "image": "Canonical:UbuntuServer:16.04.0-LTS:latest",
        "account": subscription,
        "region": "westus",
        "zone": "36",
        "hostname": "examplevmname",
        "ipv4": "10.144.133.132",
        "capacity-type": "on-demand",
        "provider-id": format!("azure:///subscriptions/{subscription}/{resource}"),
        "resource-group": "example-rg",
        "scale-set": "crpteste9vflji9",
        "environment": "AZUREPUBLICCLOUD",
    });
    assert_eq!(
        (&found["instance"], &found["tag"]),
        (&expected, &json!({ "baz": "bash", "foo": "bar" }))
    );

    for (network, ipv6) in [
        ("single-nic", Value::Null),
        ("multi-nic-dualstack", json!("fd00::1")),
    ] {
        let mut instance = document("imds-instance-aks");
        instance["network"] = document(&format!("imds-network-{network}"))["network"].take();
        let found = facts(instance);
        let own =
            ["hostname", "type", "zone", "ipv4", "ipv6"].map(|key| found["instance"][key].clone());
        assert_eq!(
            json!(own),
            json!(["computer", "Standard_DS2_v2", "0", "0.0.0.0", ipv6])
        );
        assert_eq!(
            found["tag"]["aks-managed-orchestrator"],
            "Kubernetes:1.29.7"
        );
        assert_eq!(found["tag"].as_object().unwrap().len(), 10);
    }
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn the_sample_freeze_is_ignored_and_as_a_reboot_is_followed_to_its_end() {
    let vm = Vm::on(Cloud::Azure, &[CLUSTER, LIFECYCLE].concat());
    vm.azure().model().instance["compute"]["name"] = "WestNO_0".into();
    vm.nodeboot("run").exits(0);
    vm.run_pod(Pod::named("web"));
    let watch = vm.start("watch");
    for (name, kind, is_cordoned) in [
        ("2-scheduled", "Freeze", false),
        ("3-started", "Freeze", false),
        ("2-scheduled", "Reboot", true),
        ("3-started", "Reboot", true),
        ("1-empty", "", false),
    ] {
        let body = document(&format!("scheduled-events-{name}"))
            .to_string()
            .replace("Freeze", kind);
        vm.intercept(move |request| {
            request
                .path
                .ends_with("events")
                .then(|| Reply::new(200, body.clone()))
        });
        vm.lets_watch_poll();
        eventually(name, || vm.is_cordoned() == is_cordoned);
    }
    assert!(vm.is_empty() && !watch.log().contains("cannot read"));
    assert!(vm.requests().iter().all(|request| request.method == "GET"));
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn azure_json_has_every_key_of_the_providers_own_example() {
    let vm = Vm::on(
        Cloud::Azure,
        "[azure.cloud-config]
        use-managed-identity-extension = false
        user-assigned-identity-id = 'a'
        exclude-master-from-standard-lb = false
        tags = 'a=b'",
    );
    vm.write(
        "etc/nodeboot/conf.d/rke.yml",
        &include_str!("../formats/fixtures/cluster.yml")
            .replace("Extension: true", "Extension: false"),
    );
    vm.nodeboot("run").exits(0);
    let ours: Value = serde_json::from_str(&vm.read("etc/kubernetes/azure.json")).unwrap();
    for (key, theirs) in document("azure-full").as_object().unwrap() {
        let ours = &ours[key.replace("Ratelimit", "RateLimit")];
        assert_eq!(
            std::mem::discriminant(ours),
            std::mem::discriminant(theirs),
            "{key}"
        );
    }
}
