//! `[[overrides]]`, and the facts that they test.

use super::{apply, assert_refused, node};
use crate::support::{Machine, on_files};

fn when(conditions: &str, keys: &str) -> String {
    format!("[[overrides]]\nif = {{ {conditions} }}\n{keys}\n")
}

fn is_taken(machine: &Machine, conditions: &str) -> bool {
    machine.configure(&when(conditions, "kubelet.max-pods = 7"));
    let plan = machine.nodeboot("plan --json").json();
    plan["overrides"]
        .as_array()
        .is_some_and(|it| !it.is_empty())
}

#[test]
fn an_override_is_taken_where_every_condition_matches() {
    // An m5.large, which has 8 GiB in name.
    let machine = node("");
    machine.set_hardware(2, 7700);
    for (conditions, expected) in [
        ("'instance.type' = 'm5.large'", true),
        ("'instance.type' = 'M5.large'", false),
        ("'instance.type' = 'm5'", false),
        ("'instance.type' = 'm*.l*e'", true),
        ("'instance.type' = ['g5.*', 'm5.*']", true),
        ("'instance.type' = ['g5.*', 'p5.*']", false),
        ("'instance.family' = 'm5', 'instance.vcpus' = 2", true),
        ("'instance.family' = 'm5', 'instance.vcpus' = 4", false),
        ("'instance.vcpus' = '>=2'", true),
        ("'instance.vcpus' = '>2'", false),
        ("'instance.vcpus' = '<10'", true),
        ("'instance.vcpus' = '<=1'", false),
        ("'instance.memory-mib' = 8192", true),
        ("'instance.accelerator' = '*'", false),
        ("'tag.absent' = '*'", false),
    ] {
        assert_eq!(is_taken(&machine, conditions), expected, "{conditions}");
    }
}

#[test]
fn a_count_of_processors_that_cannot_be_read_matches_nothing() {
    let machine = node("");
    std::fs::remove_file(machine.path("sys/devices/system/cpu/online")).unwrap();
    assert!(!is_taken(&machine, "'instance.vcpus' = '<=2'"));
}

#[test]
fn a_version_is_compared_as_far_as_the_pattern_goes() {
    let machine = Machine::eks(&crate::support::eks::whole_node_config(""));
    machine.set_versions("1.32.4", "2.1.0");
    for (pattern, expected) in [
        ("<=1.32", true),
        (">1.32", false),
        (">1.32.3", true),
        (">1.9", true),
    ] {
        let conditions = format!("'kubelet.version' = '{pattern}'");
        assert_eq!(is_taken(&machine, &conditions), expected, "{pattern}");
    }
}

#[test]
fn the_accelerator_is_told_by_the_pci_devices() {
    let machine = node("");
    // The first is the same maker's sound card.
    for (class, expected) in [("0x040300\n", false), ("0x030200\n", true)] {
        for (name, text) in [
            ("vendor", "0x10de\n"),
            ("class", class),
            ("device", "0x2237\n"),
        ] {
            machine.write(&format!("sys/bus/pci/devices/0000:00:1e.0/{name}"), text);
        }
        assert_eq!(
            is_taken(&machine, "'instance.accelerator' = 'nvidia'"),
            expected
        );
    }
    machine.write("proc/self/mountinfo", "");
    machine.nodeboot("facts").exits(0).says("nvidia");
}

#[test]
fn the_last_override_wins_within_its_source_and_a_later_source_wins_over_it() {
    let any = "'instance.type' = '*'";
    let config = [
        "kubelet.max-pods = 5\n",
        &when(any, "kubelet.max-pods = 6"),
        &when(any, "kubelet.max-pods = 7"),
        &when("'instance.type' = 'g5.*'", "kubelet.max-pods = 8"),
    ]
    .concat();
    let machine = node("");
    apply(&machine, &config);
    assert_eq!(machine.kubelet_config()["maxPods"], 7);
    let plan = machine.nodeboot("plan --json").json();
    let taken = plan["overrides"].as_array().unwrap();
    assert_eq!(taken.len(), 2);
    assert!(taken[0].as_str().unwrap().contains("config.toml:"));
    machine.cloud.model().user_data = Some("kubelet.max-pods = 9".into());
    apply(&machine, &config);
    assert_eq!(machine.kubelet_config()["maxPods"], 9);
}

#[test]
fn a_tag_chooses_only_labels_taints_annotations_and_max_pods() {
    let tagged = |keys: &str| when("'tag.team' = 'search'", keys);
    let machine = node("");
    let tag = "tag.team".parse().unwrap();
    machine.cloud.model().set(tag, "search");
    let allowed = "kubelet = { labels.a = 'b', taints = ['c:NoSchedule'], annotations.d = 'e', max-pods = 7 }";
    apply(&machine, &tagged(allowed));
    assert_eq!(machine.kubelet_config()["maxPods"], 7);
    let forbidden = [
        "files = [{ path = '/etc/a', content = '' }]",
        "units = [{ name = 'a.service', state = 'started' }]",
        "scripts = [{ name = 'a', stage = 'pre-kubelet', run = 'true' }]",
        "system.modules = ['a']",
        "registries.'a.io'.mirrors = ['https://m.example']",
        "kubelet.flags = ['--v=2']",
        "cluster.endpoint = 'https://a.example'",
    ];
    assert_refused(&forbidden.map(|keys| (tagged(keys), "overrides[0]")));
}

#[test]
fn check_validates_every_branch_and_a_node_only_those_that_it_takes() {
    let elsewhere = "'instance.type' = 'p5.*'";
    let bad = when(elsewhere, "files = [{ path = '/proc/a', content = '' }]");
    let good = when("'instance.type' = 'm5.*'", "kubelet.max-pods = 7");
    let clash = "system.modules = ['a']\n".to_owned()
        + &when(
            elsewhere,
            "files = [{ path = '/etc/modules-load.d/nodeboot.conf', content = '' }]",
        );
    assert_refused(&[
        (good.clone() + &bad, "files[0].path"),
        (clash, "files[0].path"),
        (when(elsewhere, "kubelet.max_pods = 7"), "max_pods"),
    ]);
    apply(&node(""), &(good + &bad));
}

#[test]
fn check_refuses_a_bad_override() {
    let any = |keys: &str| when("'instance.type' = '*'", keys);
    let hundred = any("kubelet.max-pods = 7").repeat(100);
    on_files("check", &[&hundred]).exits(0);
    assert_refused(&[
        (when("'instance.colour' = 'a'", ""), "instance.colour"),
        (when("'instance.vcpus' = '>=many'", ""), "overrides[0]"),
        ("[[overrides]]\nkubelet.max-pods = 7".into(), "overrides[0]"),
        (any("include = [{ url = 's3://b/a' }]"), "include"),
        (any("overrides = []"), "overrides"),
        (any("metadata.timeout = '1s'"), "metadata"),
        (
            when("'kubelet.version' = '*'", "lifecycle.group = 'a'"),
            "lifecycle",
        ),
        (hundred + &any("kubelet.max-pods = 7"), "100"),
    ]);
}

#[test]
fn a_rehearsal_has_a_kubelet_version_under_every_flavor() {
    let file = "files = [{ path = '/etc/v', content = 'has {kubelet.version}', facts = true }]";
    for flavor in ["generic", "eks", "kubeadm", "k3s"] {
        let config = format!(
            "kubelet.flavor = '{flavor}'\n{}",
            when("'kubelet.version' = '>=1.29'", file)
        );
        crate::support::on_files("rehearse", &[&config])
            .exits(0)
            .says("has 1.35.0");
    }
}
