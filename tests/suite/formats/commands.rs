//! Each format through the binary: `check`, `convert`, `schema`, `plan`, `rehearse` and `run`.

use nodeboot::testing::spec::Fact;
use serde_json::{Value, json};

use super::*;
use crate::support::{Machine, on_files};

#[test]
fn check_lists_what_has_no_effect_and_what_is_still_needed() {
    let expected = "a:12: spec.forProvider.tags has no effect on a node\n\
                    a:14: spec.providerConfigRef has no effect on a node\n\
                    another source must supply cluster.endpoint\n";
    on_files("check", &[PLACEMENT])
        .exits(0)
        .says(expected)
        .says("\nvalid\n");
    on_files("check", &[CLUSTER, PLACEMENT])
        .exits(0)
        .never_says("must supply");
    on_files("check", &["#!/bin/sh\ntrue"])
        .exits(0)
        .says("a:1: left to cloud-init");
    on_files("check", &[""]).exits(2).says("no configuration");
    for command in ["check", "convert"] {
        let ran = on_files(command, &[&edited(GROUP, "XFS", "zfs")])
            .exits(2)
            .says("a:50: ");
        assert_eq!(ran.stdout, "");
    }
}

#[test]
fn convert_prints_only_what_was_set_in_a_tidy_order() {
    let ran = on_files("convert", &[MANAGED_GROUP]).exits(0);
    let expected = "version = 1\ndefault-flavor = \"eks\"\n\n[cluster]\nname = \"prod\"\n\n\
                    [kubelet.labels]\nteam = \"tools\"\n";
    assert_eq!(ran.stdout, expected);
    assert!(
        ran.stderr
            .contains("a:14: spec.eks-managed.configuration.volSize has no effect")
    );
    on_files("convert", &["kubelet: {config: {a: null}}"])
        .exits(0)
        .says("not exact");
}

#[test]
fn convert_to_mime_keeps_cloud_inits_parts() {
    let script = ("text/x-shellscript", "#!/bin/sh\necho é");
    let original = multipart("b", &[("application/x-nodeboot", GROUP), script]);
    on_files("convert", &[&original])
        .exits(0)
        .says("--mime keeps them");
    let converted = load(&[on_files("convert --mime", &[&original]).exits(0).stdout]);
    assert_eq!(
        Spec {
            version: None,
            ..converted.spec
        },
        spec(&[GROUP])
    );
    assert_eq!(converted.others_parts[0].body, script.1.as_bytes());
    assert!(converted.has_cloud_init_parts);
}

#[test]
fn check_warns_of_each_clouds_size_limit() {
    let check = |kib: usize| {
        let script = crate::support::script("big", "failed", &"x".repeat(kib << 10));
        on_files("check", &[&script]).exits(0)
    };
    check(15).never_says("limit");
    check(16)
        .says("limit of EC2 (16 KiB); with gzip")
        .says("which fits");
    check(64).says("EC2 (16 KiB), CCE (32 KiB), Azure (64 KiB)");
}

/// Whether every key in `value` is one that `schema` describes.
fn is_described(value: &Value, schema: &Value, root: &Value) -> bool {
    if let Some(reference) = schema["$ref"].as_str() {
        return is_described(value, root.pointer(&reference[1..]).unwrap(), root);
    }
    if let Some(choices) = schema["anyOf"].as_array().or(schema["allOf"].as_array()) {
        return choices
            .iter()
            .any(|choice| is_described(value, choice, root));
    }
    match value {
        _ if schema == true => true,
        Value::Object(table) => table.iter().all(|(key, value)| {
            let inner = schema["properties"]
                .get(key)
                .unwrap_or(&schema["additionalProperties"]);
            is_described(value, inner, root)
        }),
        Value::Array(items) => items
            .iter()
            .all(|item| is_described(item, &schema["items"], root)),
        _ => schema.is_object(),
    }
}

#[test]
fn the_schema_describes_every_conversion_and_no_stray_key() {
    let schema = on_files("schema", &[]).json();
    for text in every_fixture() {
        let native = toml::from_str(&round_trip::conversion(&load(&[text]))).unwrap();
        assert!(is_described(&native, &schema, &schema), "{native}");
    }
    assert!(!is_described(
        &json!({ "expect": { "zone": "a" } }),
        &schema,
        &schema
    ));
}

/// What a machine with no disks to spare can boot, whatever flavor the document implies.
const GENERIC: &str = "[kubelet]\nflavor = 'generic'\nmax-pods = 20\n";

#[test]
fn the_plan_of_a_conversion_is_that_of_its_original() {
    let machine = Machine::in_group(CLUSTER, "InService");
    machine.write("etc/nodeboot/conf.d/z", GENERIC);
    let plan = |text: &str| {
        machine.write("etc/nodeboot/conf.d/a", text);
        machine.nodeboot("plan --json").json()
    };
    let plain = plan("");
    for text in every_fixture() {
        let original = plan(text);
        assert_eq!(
            plan(&on_files("convert", &[text]).exits(0).stdout),
            original
        );
        let is_for_ec2 = ![TERRAFORM, CLUSTER_YML, CLUSTER].contains(&text);
        assert!(original != plain || !is_for_ec2, "{text}");
    }
}

#[test]
fn every_format_can_be_rehearsed_on_a_machine_that_meets_it() {
    for text in every_fixture() {
        let is_for_azure = [TERRAFORM, CLUSTER_YML].contains(&text);
        let command = if is_for_azure {
            "rehearse --platform azure"
        } else {
            "rehearse"
        };
        on_files(command, &[CLUSTER, text, GENERIC])
            .exits(0)
            .never_says("warning");
    }
}

#[test]
fn status_shows_expectations_and_a_mismatch_fails_only_if_asked_to() {
    let machine = Machine::new(CLUSTER);
    machine.cloud.model().user_data = Some(gzip("zones: [eu-west-1b]\ntype: c6i.large"));
    let mismatch = "instance type: expected c6i.large, found m5.large";
    machine.write("etc/nodeboot/conf.d/strict", "expect.on-mismatch = 'fail'");
    machine.nodeboot("run").exits(1).says(mismatch);
    assert!(!machine.kubelet_runs());

    machine.write("etc/nodeboot/conf.d/strict", "");
    machine.nodeboot("run").exits(0).says(mismatch);
    machine.nodeboot("status").says(mismatch);
    let met = |index: usize| machine.status()["expectations"][index]["met"].clone();
    assert_eq!([met(0), met(1)], [true, false]);
}

#[test]
fn a_placement_group_in_user_data_labels_the_node() {
    let machine = Machine::new(CLUSTER);
    machine.cloud.model().user_data = Some(PLACEMENT.into());
    machine
        .cloud
        .model()
        .set(Fact::PlacementGroup, "kafka-racks");
    machine.cloud.model().set(Fact::PlacementPartition, "4");
    machine.nodeboot("run").exits(0).never_says("warning");
    assert!(
        machine
            .kubelet_drop_in()
            .contains("nodeboot/placement-strategy=partition")
    );
}

#[test]
fn pre_bootstrap_runs_again_on_the_boot_out_of_a_warm_pool() {
    let stage =
        |name| json!({ "stage": name, "data": format!("echo {name} >> $NODEBOOT_ROOT/trace") });
    let group = json!({ "kind": "InstanceGroup", "metadata": { "name": "pool" }, "spec": { "eks": {
        "warmPool": {},
        "configuration": { "userData": [stage("PostBootstrap"), stage("PreBootstrap")] },
    } } });
    let machine = Machine::in_group(CLUSTER, "Warmed:Stopped");
    machine.cloud.model().user_data = Some(group.to_string().into());
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.trace(), "PreBootstrap");
    machine.move_to("InService");
    for _ in 0..2 {
        machine.reboot();
        machine.nodeboot("run").exits(0);
        assert_eq!(machine.trace(), "PreBootstrap PreBootstrap PostBootstrap");
    }
}

#[test]
fn truncated_user_data_changes_nothing_on_the_node() {
    let machine = Machine::new(CLUSTER);
    let tracer = crate::support::tracer("early", "pre-bootstrap");
    let whole = multipart(
        "b",
        &[
            ("application/x-nodeboot", &tracer),
            ("application/x-nodeboot", GROUP),
        ],
    );
    machine.cloud.model().user_data = Some(whole.as_bytes()[..whole.len() / 2].into());
    let before = machine.lasting_files();
    machine.nodeboot("run").exits(2).says("user data (part 2):");
    let mut after = machine.lasting_files();
    after.retain(|path, _| !path.starts_with(machine.path("var/lib/nodeboot")));
    assert_eq!((after, machine.trace()), (before, String::new()));
    assert!(!machine.kubelet_runs());
}
