//! The formats that describe only the machine: MachinePool and PlacementGroup.

use super::*;

#[test]
fn a_pool_becomes_expectations() {
    let native = r#"
        metadata.tokens = "required"
        [expect]
        zones = ["eu-west-3a", "eu-west-3b"]
        types = ["m6i.xlarge"]
        image = "ami-0a1b2c3d4e5f60718"
        root-size = "120GiB"
        role = "workers"
        security-groups = ["sg-0aa11bb22cc33dd44"]
    "#;
    assert_eq!(spec(&[POOL]), spec(&[native]));
    assert_eq!(spec(&[edited(POOL, "amiID", "amiId")]), spec(&[native]));
    let named = serde_json::json!({ "name": "worker", "platform": { "aws": json(POOL) } });
    assert_eq!(spec(&[named.to_string()]), spec(&[native]));
}

#[test]
fn a_pool_overrides_the_default_only_where_it_is_set() {
    let native = r#"
        metadata.tokens = "required"
        expect = { zones = ["eu-west-3a"], types = ["c6i.large"], root-size = "200GiB", profile = "workers" }
    "#;
    assert_eq!(spec(&[INSTALL_CONFIG]), spec(&[native]));
    let loaded = load(&[INSTALL_CONFIG]);
    for key in [
        "pullSecret",
        "controlPlane",
        "platform.aws.defaultMachinePlatform.type",
    ] {
        assert!(unused(&loaded).contains(&key), "{key}");
    }
    let master = edited(
        INSTALL_CONFIG,
        "name: prod",
        "annotations: {nodeboot/machine-pool: master}",
    );
    let expect = spec(&[master]).expect;
    assert_eq!(expect.types[0].as_str(), "m6i.2xlarge");
    assert_eq!(expect.role.unwrap().as_str(), "everyone");
}

#[test]
fn the_installers_rules_hold() {
    let eleven = ["sg-1"; 11].join("\n  - ");
    assert_refusals(
        POOL,
        &[
            ("Required", "required", "write \"Required\""),
            (
                "iamRole: workers",
                "iamRole: a\niamProfile: b",
                "cannot have both",
            ),
            ("sg-0aa11bb22cc33dd44", &eleven, "more than 10"),
            (
                "sg-0aa11bb22cc33dd44",
                "default",
                "not a security group's id",
            ),
            ("size: 120", "size: -1", "out of range"),
            ("gp3", "gp2", "provisioned IOPS"),
            ("zones", "zone", "write `zones`"),
        ],
    );
    assert_refusals(
        INSTALL_CONFIG,
        &[
            ("name: worker", "name: edge", "no pool is called worker"),
            ("platform:\n  aws:", "platform:\n  gcp:", "not for AWS"),
        ],
    );
}

#[test]
fn a_placement_group_is_expected_and_labelled() {
    let native = r#"
        kubelet.labels."nodeboot/placement-strategy" = "partition"
        expect = { region = "eu-west-1", placement-group = "kafka-racks", partitions = 5 }
    "#;
    assert_eq!(spec(&[PLACEMENT]), spec(&[native]));
    let plain = edited(
        &edited(PLACEMENT, "partitionCount: 5", ""),
        "external-name",
        "other",
    );
    let expect = spec(&[plain]).expect;
    assert_eq!(expect.placement_group.unwrap().as_str(), "kafka");
    assert_eq!(expect.partitions.unwrap().get(), 2);
}

#[test]
fn a_strategy_is_needed_unless_the_group_is_only_observed() {
    let without = edited(PLACEMENT, "strategy: partition", "");
    assert!(refusal(&without).contains("needs a strategy"));
    let initial = format!("{without}  initProvider: {{strategy: partition}}\n");
    assert_eq!(spec(&[initial]), spec(&[PLACEMENT]));
    let observed = format!("{without}  managementPolicies: [Observe]\n");
    assert_eq!(spec(&[&observed]).kubelet, None);
    let seen = observed + "status: {atProvider: {strategy: partition}}";
    assert_eq!(spec(&[seen]), spec(&[PLACEMENT]));
}

#[test]
fn the_placement_rules_hold() {
    assert_refusals(
        PLACEMENT,
        &[
            ("partitionCount: 5", "partitionCount: 8", "from 1 to 7"),
            ("partitionCount: 5", "partitionCount: 0", "from 1 to 7"),
            ("partitionCount: 5", "partitionCount: 2.5", "a fraction"),
            (
                "partitionCount: 5",
                "spreadLevel: rack",
                "only the spread strategy",
            ),
            (
                "strategy: partition",
                "strategy: cluster",
                "only the partition strategy",
            ),
            ("strategy: partition", "strategy: packed", "unknown value"),
            ("region: eu-west-1", "", "`region` is missing"),
        ],
    );
}
