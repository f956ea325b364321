//! The kubelet's rules. `tests/suite/programs` compares them with the real kubelets.

use serde_json::json;

use super::{assert_warns, check, eks};
use crate::support::{CLUSTER, Machine, Ran, nodeboot, script};

const CLASH: &str = "kubelet.config.imageGCHighThresholdPercent = 60";

fn node(version: &str, config: &str) -> Machine {
    let machine = Machine::eks("version = 1");
    machine.set_versions(version, "2.1.0");
    machine.configure(&eks(config));
    machine
}

#[test]
fn what_stops_every_kubelet_is_refused_with_its_line_and_a_fix() {
    for (lines, words) in [
        (
            "kubelet.config.kubeReserved.cpu = 1",
            "a:3: kubelet.config.kubeReserved.cpu: this must be text",
        ),
        (
            CLASH,
            "is 80, which is not below imageGCHighThresholdPercent at 60",
        ),
        (
            "kubelet.flags = ['--image-gc-low-threshold=90']",
            "a:3: kubelet.flags[0]: imageGCLow",
        ),
        (
            "kubelet.config.imageMinimumGCAge = '2d'",
            "there are no days",
        ),
        (
            "kubelet.config.evictionSoft.'pid.available' = '5%'",
            "has no grace period",
        ),
        (
            "kubelet.flags = ['--dns-cluster-ip=10.0.0.10']",
            "a flag of bootstrap.sh",
        ),
        (
            "kubelet.flags = ['--max-pods=many']",
            "must be a whole number",
        ),
    ] {
        check("", &eks(lines))
            .exits(2)
            .says(words)
            .says("would not start");
    }
}

#[test]
fn a_flag_or_gate_is_judged_by_the_version_and_without_one_only_warned_of() {
    for (lines, takes, refuses, words) in [
        (
            "kubelet.flags = ['--register-schedulable']",
            "1.33",
            "1.34",
            "went after 1.33",
        ),
        (
            "kubelet.config.featureGates.KMSv2 = true",
            "1.29",
            "1.34",
            "KMSv2 went after",
        ),
        (
            "kubelet.config.imageMaximumGCAge = '24h'",
            "1.30",
            "1.29",
            "needs the feature gate",
        ),
        (
            "kubelet.config.featureGates.NodeSwap = false",
            "1.33",
            "1.34",
            "is always on",
        ),
        (
            "kubelet.config.enforceNodeAllocatable = ['pods', 'pods']",
            "1.30",
            "1.31",
            "has a level twice",
        ),
        (
            "kubelet.config = { cgroupsPerQOS = false, enforceNodeAllocatable = ['none'] }",
            "1.31",
            "1.30",
            "cgroupsPerQOS is off",
        ),
    ] {
        check(&format!("--strict --kubelet-version {takes}"), &eks(lines)).exits(0);
        check(&format!("--kubelet-version {refuses}"), &eks(lines))
            .exits(2)
            .says(words);
        assert_warns("", &eks(lines), words);
    }
    let typo = eks("kubelet.flags = ['--max-pod=20']");
    check("--kubelet-version v1.31.4-eks-1", &typo)
        .exits(2)
        .says("write --max-pods");
    assert_warns("", &typo, "write --max-pods");
}

#[test]
fn a_rule_that_only_later_kubelets_have_is_a_warning() {
    let negative = eks("kubelet.config.imageMinimumGCAge = '-1m'");
    assert_warns("--kubelet-version 1.34", &negative, "is negative");
}

#[test]
fn a_later_kubelet_is_refused_only_what_its_published_types_rule_out() {
    let wrong_type = eks("kubelet.config.maxPods = '20'");
    check("--kubelet-version 1.36", &wrong_type).exits(2);
    assert_warns("--kubelet-version 1.36", &eks(CLASH), "1.36 may not start");
    for version in ["1.28", "1.99"] {
        assert_warns(
            &format!("--kubelet-version {version}"),
            &wrong_type,
            "may not start",
        );
    }
}

#[test]
fn a_key_that_the_kubelet_would_ignore_is_told_where_it_belongs() {
    for (key, fix) in [
        ("taints = ['a=b:NoSchedule']", "move it to kubelet.taints"),
        ("nodeLabels.a = 'b'", "move it to kubelet.labels"),
        ("max-pods = 9", "write maxPods"),
        ("podPidLimit = 9", "write podPidsLimit"),
        ("rootDir = '/data'", "as --root-dir"),
        (
            "swapBehavior = 'NoSwap'",
            "kubelet.config.memorySwap.swapBehavior",
        ),
    ] {
        assert_warns("", &eks(&format!("kubelet.config.{key}")), fix);
    }
    let later = eks("kubelet.config.podLogsDir = '/var/log/mine'");
    check("--strict", &later).exits(0);
    assert_warns("--kubelet-version 1.29", &later, "ignores this before 1.30");
}

#[test]
fn a_variable_in_a_flag_is_warned_of_and_no_value_is_quoted() {
    assert_warns(
        "",
        &eks("kubelet.flags = ['--node-ip=$ADDRESS']"),
        "no shell reads this",
    );
    let secret = "kubelet.flags = ['--storage-driver-secure=sesame']\n\
                  kubelet.config.staticPodURLHeader.Authorization = 'sesame'";
    check("", &eks(secret))
        .exits(2)
        .says("2 problems")
        .never_says("sesame");
}

#[test]
fn a_node_names_a_flag_in_its_warning_as_check_does() {
    let config = format!("kubelet.flags = ['--v=2', '--root-dir=$HOME']\n{CLUSTER}");
    assert_warns("", &config, "kubelet.flags[1]: ");
    (Machine::new(&config).nodeboot("run").exits(0)).says("kubelet.flags[1]: ");
}

#[test]
fn nodeboots_defaults_give_way_to_what_the_user_set() {
    let periods = ["shutdownGracePeriod", "shutdownGracePeriodCriticalPods"];
    let cgroups = ["kubeReservedCgroup", "systemReservedCgroup"];
    for (lines, keys, left) in [
        ("config.podPidsLimit = 1", periods, json!(["2m30s", "30s"])),
        (
            "config.shutdownGracePeriod = '20s'",
            periods,
            json!([null, "4s"]),
        ),
        (
            "config.shutdownGracePeriodCriticalPods = '5m'",
            periods,
            json!(["420s", null]),
        ),
        (
            "config.shutdownGracePeriodByPodPriority = [{ priority = 0 }]",
            periods,
            json!([null, null]),
        ),
        (
            "flags = ['--feature-gates=GracefulNodeShutdown=false']",
            periods,
            json!([null, null]),
        ),
        (
            "config.featureGates.AllBeta = false",
            periods,
            json!([null, null]),
        ),
        (
            "config.reservedSystemCPUs = '0'",
            cgroups,
            json!([null, null]),
        ),
        (
            "flags = ['--reserved-cpus=0']",
            cgroups,
            json!([null, null]),
        ),
    ] {
        let machine = node("1.34.0", &format!("kubelet.{lines}"));
        machine
            .nodeboot("run --skip start")
            .exits(0)
            .never_says("warning");
        assert_eq!(
            json!(keys.map(|it| machine.kubelet_config()[it].clone())),
            left,
            "{lines}"
        );
    }
}

#[test]
fn a_node_refuses_what_would_stop_its_kubelet_and_changes_nothing() {
    let machine = node("1.34.0", CLASH);
    let before = machine.tree(&["etc"]);
    machine
        .nodeboot("run")
        .exits(2)
        .says("the kubelet 1.34 would not start");
    assert_eq!(machine.tree(&["etc"]), before);
}

#[test]
fn a_node_only_warns_where_something_else_could_make_the_setting_good() {
    let with_script = format!("{CLASH}{}", script("tune", "pre-kubelet", "true"));
    let with_drop_in = node("1.34.0", CLASH);
    with_drop_in.write("etc/kubernetes/kubelet/config.json.d/50-image.conf", "{}");
    for machine in [
        node("1.34.0", &with_script),
        node("1.99.0", CLASH),
        with_drop_in,
    ] {
        machine
            .nodeboot("run --skip start")
            .exits(0)
            .says("may not start");
    }
    assert_warns("", &eks(&with_script), "may not start");
    for flavor in ["kubeadm", "k3s", "cce"] {
        assert_warns(
            "",
            &format!("kubelet.flavor = '{flavor}'\n{CLASH}"),
            "may not start",
        );
    }
}

#[test]
fn the_kubelet_is_asked_for_its_version_only_if_some_version_would_stop() {
    let boot = |lines: &str, version: &str| {
        let machine = Machine::new(&format!("{lines}\n{CLUSTER}"));
        machine.program(
            "kubelet",
            &format!("#!/bin/sh\ntouch \"$0.asked\"\n{version}\n"),
        );
        let code = machine.nodeboot("run").code;
        (code, machine.path("testbed/bin/kubelet.asked").exists())
    };
    assert_eq!(
        boot("kubelet.config.podPidsLimit = 9", "echo v1.34.0"),
        (0, false)
    );
    assert_eq!(boot(CLASH, "echo v1.34.0"), (2, true));
    assert_eq!(boot(CLASH, "false"), (0, true));
}

#[test]
fn a_joined_node_comes_back_from_a_setting_that_would_stop_its_kubelet() {
    let machine = Machine::new(CLUSTER);
    machine.program("kubelet", "#!/bin/sh\necho v1.34.0\n");
    machine.nodeboot("run").exits(0);
    machine.configure(&format!("{CLASH}\n{CLUSTER}"));
    machine.reboot();
    machine
        .nodeboot("run")
        .exits(0)
        .says("using the last good configuration");
}

#[test]
fn two_taints_of_one_key_and_effect_are_refused_before_launch_and_still_boot() {
    let config = format!(
        "kubelet.flags = ['--register-with-taints=a=1:NoSchedule,a=2:NoSchedule']\n{CLUSTER}"
    );
    check("", &config)
        .exits(2)
        .says("a=1:NoSchedule and a=2:NoSchedule");
    check("--strict", &config.replace("a=2", "a=1")).exits(0);
    Machine::new(&config)
        .nodeboot("run")
        .exits(0)
        .says("the first is lost");
}

#[test]
fn the_schema_has_the_kubelets_fields() {
    let schema = Ran::of(nodeboot().arg("schema")).json();
    let fields = &schema["definitions"]["Kubelet"]["properties"]["config"]["properties"];
    assert_eq!(fields["maxPods"]["type"][0], "integer");
    assert_eq!(
        fields["evictionHard"]["additionalProperties"]["type"][0],
        "string"
    );
    assert_eq!(fields["podLogsDir"]["description"], "From kubelet 1.30.");
}
