//! max-pods, and the memory that is reserved for it.

use nodeboot::testing::ec2::ec2_error;
use nodeboot::testing::spec::Fact;
use serde_json::{Value, json};

use super::{machine, prepare};
use crate::support::{CLUSTER, Machine, Ran, nodeboot};

fn max_pods(words: &str) -> Ran {
    let mut command = nodeboot();
    command.args(["max-pods", "--root", "/nonexistent", "--instance-type"]);
    Ran::of(command.args(words.split(' '))).exits(0)
}

fn deny_ec2(machine: &Machine) {
    machine.cloud.intercept(|request| {
        let denial = ec2_error(403, "UnauthorizedOperation", "You are not authorized");
        request.parameter("Action").map(|_| denial)
    });
}

fn limit_and_reserve(machine: &Machine) -> Value {
    let config = machine.kubelet_config();
    json!([config["maxPods"], config["kubeReserved"]["memory"]])
}

#[test]
fn max_pods_follows_the_network_mode_and_the_hypervisor() {
    for (words, pods) in [
        ("c5.large", 29),
        ("C5.LARGE --reserved-enis 1", 20),
        ("c5.large --prefix-delegation", 110),
        ("c5.large --prefix-delegation --cap 1000", 434),
        ("c5.large --host-pods 5", 32),
        ("c5.large --ipv6", 110),
        ("c5.large --cap 12", 12),
        ("c5.large --reserved-enis 9", 2),
        ("c5.large --expression max_pods*2", 58),
        ("t3.nano --prefix-delegation", 34),
        ("c5.9xlarge --prefix-delegation", 250),
        ("c5.metal --prefix-delegation", 250),
        ("i3.large --prefix-delegation", 29),
        ("i3.large --ipv6", 29),
    ] {
        assert_eq!(max_pods(words).stdout, format!("{pods}\n"), "{words}");
    }
    max_pods("i3.large --prefix-delegation").says("runs on Xen");
    max_pods("c5.large --reserved-enis 1").says("(3 - 1 reserved) x (10 - 1) + 2");
}

#[test]
fn auto_takes_the_real_type_and_the_clusters_family_under_any_flavor() {
    let auto = "[kubelet]\nmax-pods = 'auto'\npod-network.reserved-enis = 1";
    let machine = Machine::new(&format!("{CLUSTER}{auto}"));
    machine.cloud.model().set(Fact::Type, "m5.4xlarge");
    prepare(&machine);
    assert_eq!(machine.kubelet_config()["maxPods"], 205);
    assert_eq!(machine.nodeboot("max-pods").exits(0).stdout, "234\n");
    machine.configure(&format!(
        "{}{auto}",
        CLUSTER.replace("10.100.0.0/16", "fd00::/108")
    ));
    prepare(&machine);
    assert_eq!(machine.kubelet_config()["maxPods"], 110);
    assert_eq!(machine.api_calls(), [""; 0]);
}

#[test]
fn only_the_default_network_card_counts_in_the_table_and_from_the_api() {
    assert_eq!(max_pods("p4d.24xlarge").stdout, "737\n");
    let machine = machine("");
    machine.cloud.model().set(Fact::Type, "zz9.cards");
    machine.cloud.model().described.types = vec![("zz9.cards".to_owned(), vec![15; 4], 50)];
    machine.set_hardware(96, 1 << 20);
    prepare(&machine);
    assert_eq!(machine.kubelet_config()["maxPods"], 737);
    assert_eq!(machine.api_calls(), ["DescribeInstanceTypes"]);
    let asked = machine.nodeboot("max-pods --instance-type zz9.cards");
    assert_eq!(asked.stdout, "737\n");
}

#[test]
fn an_unknown_type_never_stops_a_boot_and_a_number_needs_no_lookup() {
    let machine = machine("");
    machine.cloud.model().set(Fact::Type, "zz9.large");
    deny_ec2(&machine);
    machine.configure("kubelet.max-pods = 40");
    prepare(&machine).never_says("unknown");
    assert_eq!(machine.kubelet_config()["maxPods"], 40);
    assert_eq!(machine.api_calls(), [""; 0]);

    machine.configure("");
    prepare(&machine).says("may not call ec2:DescribeInstanceTypes");
    assert_eq!(machine.kubelet_config()["maxPods"], 110);
    let offline = max_pods("zz9.large --cap 50").says("zz9.large is unknown");
    assert_eq!(offline.stdout, "50\n");
}

#[test]
fn a_reboot_keeps_the_capacity_that_the_api_once_gave() {
    let machine = Machine::new(&format!("{CLUSTER}[kubelet]\nmax-pods = 'auto'"));
    machine.cloud.model().set(Fact::Type, "zz9.large");
    machine.cloud.model().described.types = vec![("zz9.large".to_owned(), vec![3], 10)];
    machine.nodeboot("run").exits(0);
    machine.reboot();
    deny_ec2(&machine);
    machine
        .nodeboot("run")
        .exits(0)
        .says("keeping max-pods at 29");
    assert_eq!(machine.kubelet_config()["maxPods"], 29);
}

#[test]
fn reserved_memory_follows_the_limit_in_force_unless_a_node_config_sets_it() {
    for (native, spec, expected) in [
        ("", "", json!([29, "574Mi"])),
        ("kubelet.max-pods = 110", "", json!([110, "1465Mi"])),
        (
            "kubelet.flags = ['--max-pods=110']",
            "",
            json!([110, "1465Mi"]),
        ),
        (
            "kubelet.pod-network.prefix-delegation = true",
            "",
            json!([110, "1465Mi"]),
        ),
        (
            "kubelet.max-pods = 110\neks.reserve-for = 'instance-type'",
            "",
            json!([110, "574Mi"]),
        ),
        (
            "",
            "kubelet: {config: {maxPods: 110}}",
            json!([29, "574Mi"]),
        ),
        (
            "",
            "kubelet: {flags: [--max-pods=110]}",
            json!([29, "574Mi"]),
        ),
        (
            "",
            "kubelet: {maxPodsExpression: max_pods + 81}",
            json!([110, "1465Mi"]),
        ),
        (
            "",
            "kubelet: {maxPodsExpression: max_pods / 0}",
            json!([29, "574Mi"]),
        ),
        (
            "",
            "kubelet: {maxPodsExpression: max_pods +}",
            json!([29, "574Mi"]),
        ),
    ] {
        let machine = machine(spec);
        machine.configure(native);
        prepare(&machine);
        assert_eq!(limit_and_reserve(&machine), expected, "{native}{spec}");
    }
}

#[test]
fn little_memory_left_warns_and_none_left_changes_nothing() {
    let machine = machine("");
    machine.set_hardware(2, 1900);
    machine.configure("kubelet.max-pods = 250");
    machine.nodeboot("run").exits(2).says("leaves them 0 MiB");
    assert_eq!(machine.kubelet_flags(), "");
    machine.configure("kubelet.max-pods = 110");
    prepare(&machine).says("1465 MiB reserved for 110 pods leaves them 335 MiB of 1900");
}
