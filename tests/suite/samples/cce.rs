//! Huawei's and Open Telekom Cloud's sample replies.

use nodeboot::testing::server::Reply;
use nodeboot::testing::spec::{Cloud, Fact};
use serde_json::{Value, json};

use super::{ARCHITECTURE, sample};
use crate::support::{Ran, Vm, eventually, nodeboot};

fn document(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(sample(&format!("data/cce/{name}.json"))).unwrap())
        .unwrap()
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn the_metadata_documents_give_the_right_facts() {
    let facts = |name| {
        let vm = Vm::on(Cloud::Cce, "");
        vm.cce().model().document = document(name);
        vm.cce().model().items.clear();
        vm.nodeboot("facts --json").json()["instance"].take()
    };
    let expected = json!({
        "id": "ca9e8b7c-f2be-4b6d-a639-f10b4d994d04",
        "provider-id": "huaweicloud://ca9e8b7c-f2be-4b6d-a639-f10b4d994d04",
        "type": "s3.medium.2",
        "family": "s3",
        "architecture": ARCHITECTURE,
        "image": "3a64bd37-955e-40cd-ab9e-129db56bc05d",
        "account": "6e8b0c94265645f39c5abbe63c4113c6",
        "region": "lt-test-1",
        "zone": "lt-test-1c",
        "hostname": "ecs-ddd4",
        "capacity-type": "on-demand",
    });
    assert_eq!(facts("meta_data-otc"), expected);
    let expected = json!({
        "id": "b77c45c1-b6cf-4f5e-b072-0ee86daeb6c2",
        "provider-id": "huaweicloud://b77c45c1-b6cf-4f5e-b072-0ee86daeb6c2",
        "region": "ap-southeast-1",
        "zone": "ap-southeast-1b",
        "hostname": "k8s-a01",
        "architecture": ARCHITECTURE,
    });
    assert_eq!(facts("meta_data-huawei-minimal"), expected);
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn the_sample_suspension_is_a_scale_in_for_its_own_server() {
    let list = document("as-suspension-list");
    let entry = list["instance_hanging_info"][0].clone();
    let hooks = "hooks = [{ name = 'hook-test', on = 'terminate' }]";
    let vm = Vm::on(
        Cloud::Cce,
        &format!(
            "[lifecycle]\ngroup = {}\n{hooks}",
            entry["scaling_group_id"]
        ),
    );
    vm.cce()
        .model()
        .set(&Fact::Id, entry["instance_id"].as_str().unwrap());
    vm.intercept(move |request| match request.path.rsplit('/').next()? {
        "list" => Some(Reply::json(200, &list)),
        "callback" => Some(Reply::new(204, "")),
        _ => None,
    });
    let _watch = vm.start("watch");
    let expected = json!({
        "instance_id": entry["instance_id"],
        "lifecycle_hook_name": "hook-test",
        "lifecycle_action_result": "CONTINUE",
    });
    eventually("CONTINUE", || {
        (vm.requests_to("/callback").iter())
            .any(|sent| serde_json::from_slice::<Value>(&sent.body).unwrap() == expected)
    });
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn the_sample_node_rehearses_into_cces_layout() {
    let node = sample("data/cce/crossplane-node.yaml");
    (Ran::of(nodeboot().args(["rehearse", "--platform", "cce"]).arg(node)).exits(0))
        .says("Launch: in service")
        .says("group vgpaas")
        .says("/mnt/paas/kubernetes/kubelet")
        .never_says("warning");
}
