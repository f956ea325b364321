//! NodeConfigs as the controllers render them, nodeadm's merge rules, and what it lets pass.

use serde_json::{Value, json};

use super::{machine, prepare};
use crate::support::eks::{multipart, node_config, whole_node_config};
use crate::support::{Machine, Ran, nodeboot};

const EVERYTHING: &str = r#"
featureGates: {InstanceIdNodeName: true, FastImagePull: true}
kubelet:
  config: {maxPods: 20, evictionHard: {memory.available: 5%}}
  flags: ['--node-labels="a=b"', --register-with-taints=c=d:NoSchedule, --v=4]
  maxPodsExpression: max_pods - 1
containerd:
  config: |
    [plugins."io.containerd.cri.v1.images"]
    discard_unpacked_layers = false
  baseRuntimeSpec: {process: {rlimits: [{type: RLIMIT_NOFILE, soft: 1, hard: 2}]}}
instance:
  localStorage: {strategy: RAID0, disabledMounts: [SOCI]}
  environment: {default: {A: b}, kubelet: {C: d}}
  network: {nameservers: [10.0.0.2], domains: [corp.example]}"#;

fn offline(words: &str, text: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("input"), text).unwrap();
    Ran::of(
        nodeboot()
            .current_dir(&folder)
            .args(words.split(' '))
            .arg("input"),
    )
}

fn converted(parts: &[&str]) -> Value {
    let parts = Vec::from_iter(parts.iter().map(|spec| node_config(spec)));
    let user_data = multipart(&Vec::from_iter(parts.iter().map(String::as_str)));
    toml::from_str(&offline("convert", &user_data).exits(0).stdout).unwrap()
}

#[test]
fn karpenters_quoted_labels_and_start_up_taint_reach_the_kubelet_with_the_users() {
    let users = node_config("kubelet: {flags: ['--register-with-taints=mine=true:NoExecute']}");
    let generated = whole_node_config(
        "containerd: {}\ninstance: {localStorage: {}}\nkubelet:\n  config:\n    maxPods: 17\n    \
         registerWithTaints:\n    - {effect: NoExecute, key: karpenter.sh/unregistered}\n  flags:\n  \
         - --node-labels=\"karpenter.sh/capacity-type=spot,karpenter.sh/nodepool=default\"",
    );
    let generated = format!(
        "# Karpenter Generated NodeConfig\nmetadata:\n  creationTimestamp: null\n{generated}"
    );
    let machine = Machine::eks(&multipart(&[&users, &generated]));
    prepare(&machine).never_says("ignored");
    let labels = " --node-labels=karpenter.sh/capacity-type=spot,karpenter.sh/nodepool=default";
    assert!(machine.kubelet_flags().ends_with(labels));
    let taints = json!([
        { "key": "mine", "value": "true", "effect": "NoExecute" },
        { "key": "karpenter.sh/unregistered", "effect": "NoExecute" },
    ]);
    assert_eq!(machine.users_kubelet_config()["registerWithTaints"], taints);
    offline(
        "check",
        &node_config("kubelet: {config: {registerWithTaints: null}}"),
    )
    .exits(0);
}

#[test]
fn a_managed_node_groups_parts_merge_and_nodeadm_d_comes_last() {
    let generated = whole_node_config(
        "kubelet:\n  config: {maxPods: 17, clusterDNS: [10.100.0.10], logging: {verbosity: 1}}\n  \
         flags: ['--node-labels=eks.amazonaws.com/nodegroup=web,a=1', --v=1]",
    );
    let users = node_config(
        "cluster: {name: ''}\nkubelet:\n  config: {clusterDNS: [169.254.20.10], logging: {format: json}}\n  \
         flags: [--node-labels=a=2, --v=2]",
    );
    let machine = Machine::eks(&multipart(&[&generated, &users]));
    machine.write(
        "etc/eks/nodeadm.d/10.YAML",
        &node_config("kubelet: {config: {maxPods: 0}, flags: [--v=3]}"),
    );
    machine.write("etc/eks/nodeadm.d/README", "not configuration");
    prepare(&machine);
    let config = machine.users_kubelet_config();
    assert_eq!(config["maxPods"], 0);
    assert_eq!(config["clusterDNS"], json!(["169.254.20.10"]));
    assert_eq!(
        config["logging"],
        json!({ "verbosity": 1, "format": "json" })
    );
    let flags = " --v=1 --v=2 --v=3 --node-labels=a=2,eks.amazonaws.com/nodegroup=web";
    assert!(
        machine.kubelet_flags().ends_with(flags),
        "{}",
        machine.kubelet_flags()
    );
}

#[test]
fn instance_managers_parts_boot_with_their_empty_taint_flag() {
    let rendered = node_config(
        "kubelet:\n  flags:\n  - --node-labels=a=,node.kubernetes.io/role=web\n  - --register-with-taints=",
    );
    let parts = [
        "#!/bin/bash\necho before",
        &whole_node_config(""),
        &rendered,
        "#!/bin/bash\necho after",
    ];
    let machine = Machine::eks(&multipart(&parts));
    prepare(&machine);
    assert!(
        machine
            .kubelet_flags()
            .ends_with(" --node-labels=a=,node.kubernetes.io/role=web")
    );
}

#[test]
fn flags_are_split_as_systemd_would_and_written_so_that_it_splits_them_back() {
    let machine = machine(
        r#"kubelet: {flags: ['--v 4 --a=1', --b, '-1', '', '--c="x \"y\" $z"', --container-runtime=remote]}"#,
    );
    prepare(&machine).says("--container-runtime is left out");
    let written = r#" --v=4 --a=1 --b=-1 "--c=x \\"y\\" $z""#;
    assert!(
        machine.kubelet_flags().ends_with(written),
        "{}",
        machine.kubelet_flags()
    );
    machine.configure("kubelet.flags = [\"--d=1\\nLD_PRELOAD=x\"]");
    machine.nodeboot("run").exits(2).says("line break");
}

#[test]
fn later_parts_follow_nodeadms_rules() {
    let native = converted(&[
        "featureGates: {InstanceIdNodeName: true}\ncontainerd: {config: \"a.b = 1\\na.c = [1]\"}\n\
         instance: {network: {nameservers: [1.1.1.1], domains: [a]}, environment: {default: {A: a, B: b}}}",
        "featureGates: {InstanceIdNodeName: false}\ncontainerd: {config: 'a.c = [2]'}\n\
         instance: {network: {nameservers: [2.2.2.2], domains: []}, environment: {default: {B: ''}}}",
    ]);
    assert_eq!(
        native["kubelet"]["node-name"],
        "{instance.private-dns-name}"
    );
    assert_eq!(
        native["containerd"]["config"],
        json!({ "a": { "b": 1, "c": [2] } })
    );
    assert_eq!(
        native["resolver"],
        json!({ "nameservers": ["2.2.2.2"], "domains": ["a"] })
    );
    assert_eq!(
        native["environment"]["default"],
        json!({ "A": "a", "B": "" })
    );
}

#[test]
fn local_storage_is_one_volume_however_its_keys_are_spread() {
    let volume = |keys: &[&str]| {
        let parts = Vec::from_iter(
            keys.iter()
                .map(|keys| format!("instance: {{localStorage: {{{keys}}}}}")),
        );
        let native = converted(&Vec::from_iter(parts.iter().map(String::as_str)));
        let [volume] = native["volumes"].as_array().unwrap().as_slice() else {
            panic!("{native}");
        };
        assert_eq!(volume["optional"], true);
        json!([volume["instance-store"], volume["mount"], volume["bind"]])
    };
    assert_eq!(
        volume(&[
            "mountPath: /data",
            "strategy: RAID0",
            "disabledMounts: [SOCI, PodLogs]"
        ]),
        json!([
            "raid0",
            "/data/0",
            ["/var/lib/kubelet", "/var/lib/containerd"]
        ])
    );
    assert_eq!(
        volume(&["strategy: RAID10", "strategy: Mount"]),
        json!(["each", "/mnt/k8s-disks", []])
    );
}

#[test]
fn what_nodeadm_lets_pass_warns_with_its_line_and_what_it_cannot_boot_is_refused() {
    for (spec, code, words) in [
        (
            "kubelet: {flag: []}",
            0,
            "input:4: spec.kubelet.flag is unknown, and is ignored; did you mean flags?",
        ),
        (
            "featureGates: {Future: true}",
            0,
            "spec.featureGates.Future is unknown",
        ),
        ("cluster: {apiServerEndpoint: 'http://a'}", 0, "not HTTPS"),
        (
            "cluster: {certificateAuthority: bm9uZQ==}",
            0,
            "holds no certificate",
        ),
        (
            "kubelet: {maxPodsExpression: '1 +'}",
            0,
            "maxPodsExpression is ignored",
        ),
        (
            "instance: {localStorage: {disabledMounts: [Kubelet]}}",
            0,
            "the mounts are",
        ),
        (
            "instance: {environment: {default: {a-b: c}}}",
            0,
            "would not take this",
        ),
        (
            "cluster: {name: a, enableOutpost: true}",
            0,
            "must supply eks.cluster-id",
        ),
        (
            "cluster: {certificateAuthority: '!'}",
            2,
            "not a certificate",
        ),
        ("cluster: {cidr: 10.100.0.0}", 2, "input:4"),
        ("cluster: prod", 2, "spec.cluster is not a table"),
        ("kubelet: {flags: --v=2}", 2, "not a list of texts"),
        (
            "kubelet: {flags: [--node-labels=node-role.kubernetes.io/a=b]}",
            2,
            "node-role",
        ),
        (
            "containerd:\n  config: |\n    a = 1\n    b = ",
            2,
            "input:7",
        ),
        (
            "instance: {localStorage: {strategy: RAID5}}",
            2,
            "unknown strategy",
        ),
        (
            "instance: {environment: {../a: {B: c}}}",
            2,
            "cannot name a service",
        ),
    ] {
        offline("check", &node_config(spec)).says(words).exits(code);
    }
}

#[test]
fn a_converted_node_config_gives_the_same_plan_and_both_can_be_rehearsed() {
    let doubtful = node_config(
        "cluster: {apiServerEndpoint: 'http://localhost:1', certificateAuthority: bm9uZQ==, enableOutpost: true, id: c}",
    );
    let original = multipart(&[&whole_node_config(EVERYTHING), &doubtful]);
    let native = offline("convert", &original)
        .exits(0)
        .never_says("not exact")
        .stdout;
    let plan = |user_data: &str| {
        let machine = Machine::eks(user_data);
        machine.set_hardware(4, 16_000);
        machine.write("sys/block/vda/dev", "254:0");
        machine.write("sys/block/vda/size", "2048");
        machine.write(
            "proc/self/mountinfo",
            "1 0 254:0 / / rw - ext4 /dev/vda rw\n",
        );
        let mut plan = machine.nodeboot("plan --json").json();
        // They name the lines of their source.
        plan["warnings"].take();
        assert_eq!(plan["error"], json!(null));
        plan
    };
    assert_eq!(plan(&original), plan(&native));
    assert_eq!(plan(&native)["files"].as_array().unwrap().len(), 16);
    for text in [&original, &native] {
        let rehearsed = offline("rehearse --instance-type m6id.2xlarge", text).exits(0);
        rehearsed
            .says("Wrote /etc/soci-snapshotter-grpc/config.toml")
            .says(r#""cpu": "90m""#);
    }
    let by_name = offline(
        "rehearse --scenario terminate",
        &node_config("cluster: {name: prod}"),
    );
    by_name.exits(0).never_says("version.txt");
}

#[test]
fn yaml_words_are_booleans_without_quotes_and_text_within_them() {
    let words = "{a: no, b: 'no', c: \"on\", d: Y, e: !!str off, f: [OFF, 'y']}";
    let expected =
        json!({ "a": false, "b": "no", "c": "on", "d": true, "e": "off", "f": [false, "y"] });
    let from_node_config = converted(&[&format!("kubelet: {{config: {words}}}")]);
    assert_eq!(from_node_config["kubelet"]["config"], expected);

    let native = format!(
        "kubelet: {{config: {words}, labels: {{a: no}}}}\nvolumes: [{{serial: a, mount: /a, grow: no}}]"
    );
    let native: Value = toml::from_str(&offline("convert", &native).exits(0).stdout).unwrap();
    assert_eq!(native["kubelet"]["config"], expected);
    assert_eq!(native["kubelet"]["labels"]["a"], "no");
    assert_eq!(native["volumes"][0]["grow"], false);
}

#[test]
fn a_quoted_word_for_a_switch_still_boots_with_a_warning() {
    let gate = |word: &str| {
        let text = node_config(&format!("featureGates: {{FastImagePull: {word}}}"));
        offline("convert", &text).exits(0).says("soci = true")
    };
    gate("y").never_says("warning");
    gate("'yes'").says("a word in quotes is text; write true");
}
