//! Metadata that is odd or out of date, and that the AWS SDKs put up with.

use std::time::{Duration, SystemTime};

use nodeboot::testing::ec2::NODE_NAME;
use nodeboot::testing::spec::Fact;
use serde_json::{Value, json};

use super::{machine, prepare};
use crate::support::{CANARY, CLUSTER, LIFECYCLE, Machine};

/// Has metadata serve the machine's credentials with these fields beside them.
fn serve(machine: &Machine, mut document: Value) {
    let mut cloud = machine.cloud.model();
    document["AccessKeyId"] = "ASIASIMULATED".into();
    document["SecretAccessKey"] = cloud.secret_key.clone().into();
    document["Token"] = cloud.session_token.clone().into();
    let path = format!(
        "iam/security-credentials/{}",
        cloud.facts.get(&Fact::Role).unwrap()
    );
    cloud.items.insert(path, document.to_string());
}

#[test]
fn expired_credentials_give_a_token_that_has_not_expired_and_complete_a_hook() {
    let machine = Machine::in_group(&[CLUSTER, LIFECYCLE].concat(), "InService");
    serve(
        &machine,
        json!({ "Code": "Success", "Expiration": "2020-01-01T00:00:00Z" }),
    );
    let asked = SystemTime::now();
    let token = machine.nodeboot("token --cluster-name prod");
    let token = token.says("credentials have expired").json();
    let end = humantime::parse_rfc3339(token["status"]["expirationTimestamp"].as_str().unwrap());
    assert!(end.unwrap() > asked + Duration::from_secs(9 * 60));

    machine.nodeboot("run").exits(0).never_says(CANARY);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
}

#[test]
fn credentials_need_no_code_but_one_that_tells_of_a_failure_is_heeded() {
    let machine = Machine::new("metadata.timeout = '1s'");
    let token = |document| {
        serve(&machine, document);
        machine.nodeboot("token --cluster-name prod")
    };
    let end = "2999-01-01T00:00:00Z";
    token(json!({ "Code": "Failure", "Expiration": end })).exits(1);
    machine.configure("");
    token(json!({ "Expiration": end }))
        .exits(0)
        .says("k8s-aws-v1.");
}

#[test]
fn a_host_name_that_is_no_dns_name_sends_the_boot_to_ec2_for_its_name() {
    for name in [
        "ip-10-0-0-5.büro.example",
        "ip-10-0-0-5.corp/eu",
        "ip-10-0-0-5.a,b",
    ] {
        let machine = machine("");
        machine.cloud.model().set(Fact::Hostname, name);
        prepare(&machine);
        let flag = format!("--hostname-override={NODE_NAME} ");
        assert!(machine.kubelet_flags().contains(&flag));
        assert_eq!(machine.api_calls(), ["DescribeInstances"]);
    }
    let generic = Machine::new(CLUSTER);
    generic.cloud.model().set(Fact::Hostname, "a.b/c");
    (generic.nodeboot("run").exits(2).says("is no DNS name")).says("set kubelet.node-name");
}
