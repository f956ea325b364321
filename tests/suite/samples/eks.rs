//! nodeadm's end-to-end cases, the EKS image's tables of pods, and botocore's signatures.

use std::fs;

use anyhow::Context;
use nodeboot::testing::capacity::{InstanceType, work_out};
use nodeboot::testing::input::{Origin, yaml_documents};
use nodeboot::testing::server::Reply;
use nodeboot::testing::spec::{Fact, PodNetwork};
use serde::Deserialize;
use serde_json::{Value, json};

use super::sample;
use crate::support::eks::botocore_agrees;
use crate::support::{CANARY, Machine, Ran, nodeboot};

const CONFIG: &str = "etc/kubernetes/kubelet/config.json";
const DROP_IN: &str = "etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf";
const CONTAINERD: &str = "etc/containerd/config.toml";
const PRIVATE_NAME: &str = "ip-172-16-34-43.us-west-2.compute.internal";

fn text(path: &str) -> String {
    fs::read_to_string(sample(&format!("data/eks/{path}"))).expect(path)
}

fn case(path: &str) -> String {
    text(&format!("nodeadm-e2e/{path}"))
}

fn as_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn as_yaml(text: &str) -> Value {
    let documents = yaml_documents(text, &Origin::default()).ok().unwrap();
    Value::deserialize(&documents[0]).unwrap()
}

/// The machine that the cases assume, with one's input as its user data.
fn machine(input: &str, kubelet: &str, containerd: &str) -> Machine {
    let machine = Machine::eks(&case(input));
    machine.set_versions(kubelet, containerd);
    for (fact, value) in [
        (Fact::Id, "i-1234567890abcdef0"),
        (Fact::Type, "m4.xlarge"),
        (Fact::Region, "us-west-2"),
        (Fact::Zone, "us-west-2f"),
        (Fact::Ipv4, "172.16.34.43"),
        (Fact::Hostname, "ip-172-16-34-43.ec2.internal"),
    ] {
        machine.cloud.model().set(fact, value);
    }
    machine.cloud.model().described.private_dns_name = PRIVATE_NAME.to_owned();
    machine
}

fn prepare(machine: &Machine) -> Ran {
    Ran::of(
        machine
            .command("run --skip start")
            .env("AWS_REGION", "us-east-1"),
    )
}

#[track_caller]
fn prepared(input: &str, kubelet: &str) -> Machine {
    let machine = machine(input, kubelet, "1.7.0");
    prepare(&machine).exits(0);
    machine
}

#[test]
#[ignore = "needs ../shared; run tests/run"]
fn the_kubelets_configuration_is_nodeadms() {
    for (folder, input, kubelet) in [
        (
            "kubelet-config-dir",
            "config.kubelet-config-json.yaml",
            "1.29.0",
        ),
        (
            "kubelet-config-dir",
            "config.kubelet-config-yaml.yaml",
            "1.29.0",
        ),
        (
            "kubelet-config-new-instance-type",
            "config.kubelet-config-json.yaml",
            "1.35.0",
        ),
        ("kubelet-config-set-empty", "config.yaml", "1.35.0"),
        ("mime-userdata-merge", "config.yaml", "1.35.0"),
    ] {
        let machine = machine(&format!("{folder}/{input}"), kubelet, "1.7.0");
        if folder.ends_with("new-instance-type") {
            machine.cloud.model().set(Fact::Type, "mock-type.large");
        }
        prepare(&machine).exits(0);
        let expected = |name| as_json(&case(&format!("{folder}/expected-kubelet-{name}.json")));
        assert_eq!(machine.read_json(CONFIG), expected("config"), "{folder}");
        assert_eq!(
            machine.read_json(DROP_IN),
            expected("config-drop-in"),
            "{folder}"
        );
        assert!(
            machine
                .kubelet_flags()
                .contains(&format!("--hostname-override={PRIVATE_NAME}"))
        );
    }
    for scenario in ["custom-networking", "kubelet-config-max-pods"] {
        let folder = format!("custom-max-pods-expression/scenarios/{scenario}");
        let machine = prepared(&format!("{folder}/config.yaml"), "1.32.0");
        assert_eq!(
            machine.read_json(CONFIG),
            as_json(&case(&format!("{folder}/expected.json")))
        );
        if scenario == "kubelet-config-max-pods" {
            let expected = as_json(&case(&format!("{folder}/expected-dropin.json")));
            assert_eq!(machine.read_json(DROP_IN), expected);
        }
    }
    let suffixed = prepared("kubelet-version/config.yaml", "1.35.0-eks-5e0fdde").read(CONFIG);
    assert!(suffixed.contains("shutdownGracePeriod") && !suffixed.contains("kubeAPI"));
}

#[test]
#[ignore = "needs ../shared; run tests/run"]
fn the_kubelets_flags_and_credentials_are_nodeadms_but_for_the_token_command() {
    let flags = prepared("kubelet-flags/config.yaml", "1.35.0").kubelet_flags();
    let users = "--v=5 --node-labels=foo=bar,foo2=baz --register-with-taints=foo=bar:NoSchedule";
    assert!(flags.ends_with(users), "{flags}");
    assert!(flags.contains("--hostname-override=i-1234567890abcdef0"));
    let flags = prepared("pod-infra-container/config.yaml", "1.35.0").kubelet_flags();
    assert!(flags.contains("--node-ip=172.16.34.43") && !flags.contains("pod-infra"));

    for (kubelet, suffix) in [("1.31.0", "-1.31"), ("1.36.0", "")] {
        let machine = prepared("image-credential-provider/config.yaml", kubelet);
        let expected = format!(
            "image-credential-provider/expected-image-credential-provider-config{suffix}.json"
        );
        assert_eq!(
            machine.read_json("etc/eks/image-credential-provider/config.json"),
            as_json(&case(&expected))
        );
    }
    for kubelet in ["1.29.0", "1.35.0"] {
        let machine = prepared("kubeconfig/config.yaml", kubelet);
        let mut expected = as_yaml(&case("kubeconfig/expected-kubeconfig.yaml"));
        let exec = &mut expected["users"][0]["user"]["exec"];
        exec["command"] = json!("/usr/bin/nodeboot");
        exec["args"] = json!([
            "token",
            "--cluster-name",
            "my-cluster",
            "--region",
            "us-west-2",
            "--platform",
            "aws"
        ]);
        assert_eq!(
            as_yaml(&machine.read("var/lib/kubelet/kubeconfig")),
            expected
        );
        assert_eq!(
            machine.read("etc/kubernetes/pki/ca.crt"),
            "certificateAuthority"
        );
    }
    let outpost = prepared("kubeconfig-outpost/config.yaml", "1.35.0");
    for address in std::net::ToSocketAddrs::to_socket_addrs("localhost:1").unwrap() {
        assert!(
            outpost
                .read("etc/hosts")
                .contains(&format!("{}\tlocalhost\n", address.ip()))
        );
    }
}

#[test]
#[ignore = "needs ../shared; run tests/run"]
fn containerds_configuration_is_nodeadms() {
    let configure = |folder: &str, input: &str, kubelet: &str, containerd: &str| {
        let machine = machine(&format!("{folder}/{input}.yaml"), kubelet, containerd);
        if folder.ends_with("nvidia") {
            machine.write("usr/bin/nvidia-container-runtime", "");
        }
        (prepare(&machine).code == 0).then(|| machine.read_toml(CONTAINERD))
    };
    let expected = |folder: &str, suffix: &str| -> Option<Value> {
        let path = format!("{folder}/expected-containerd-config{suffix}.toml");
        Some(toml::from_str(&case(&path)).unwrap())
    };
    let folder = "containerdv1-config";
    assert_eq!(
        configure(folder, "configv2", "1.31.0", "1.7.0"),
        expected(folder, "-pre-1.32")
    );
    for (kind, kubelet) in [
        ("config", "1.32.0"),
        ("runtime-config-neuron", "1.27.0"),
        ("runtime-config-nvidia", "1.27.0"),
    ] {
        let folder = &format!("containerdv1-{kind}");
        assert_eq!(
            configure(folder, "configv2", kubelet, "1.7.0"),
            expected(folder, "")
        );
        assert_eq!(configure(folder, "configv3", kubelet, "1.7.0"), None);

        let folder = &format!("containerdv2-{kind}");
        assert_eq!(
            configure(folder, "configv3", "1.32.0", "2.0.5"),
            expected(folder, "v3")
        );
        // nodeadm has containerd migrate this one to a file. It does the same as it loads ours.
        let ours = configure(folder, "configv2", "1.32.0", "2.0.5").unwrap();
        let migrated = expected(folder, "v2").unwrap();
        let old = &ours["plugins"]["io.containerd.grpc.v1.cri"];
        let [images, runtime] = ["images", "runtime"]
            .map(|name| &migrated["plugins"][format!("io.containerd.cri.v1.{name}")]);
        assert_eq!(ours["version"], 2);
        assert_eq!(ours["grpc"]["address"], migrated["grpc"]["address"]);
        assert_eq!(old["sandbox_image"], images["pinned_images"]["sandbox"]);
        assert_eq!(
            old["containerd"]["discard_unpacked_layers"],
            images["discard_unpacked_layers"]
        );
        assert_eq!(
            old["containerd"]["default_runtime_name"],
            runtime["containerd"]["default_runtime_name"]
        );
    }
}

#[test]
#[ignore = "needs ../shared; run tests/run"]
fn the_stock_files_have_nodeadms_values() {
    const SPEC: &str = "etc/containerd/base-runtime-spec.json";
    for containerd in ["1.7.0", "2.0.5"] {
        let machine = machine(
            "containerd-base-runtime-spec/config.yaml",
            "1.27.0",
            containerd,
        );
        prepare(&machine).exits(0);
        let expected = case("containerd-base-runtime-spec/expected-base-runtime-spec.json");
        assert_eq!(machine.read_json(SPEC), as_json(&expected));
    }
    let machine = machine("kubeconfig/config.yaml", "1.35.0", "2.0.5");
    machine.configure("containerd.soci = true");
    machine.set_hardware(4, 8000);
    prepare(&machine).exits(0);
    assert_eq!(
        machine.read_json(SPEC),
        as_json(&text("nodeadm-schema/base-runtime-spec.json"))
    );
    let soci: Value = toml::from_str(&text("nodeadm-schema/soci-snapshotter.config.toml")).unwrap();
    assert_eq!(
        machine.read_toml("etc/soci-snapshotter-grpc/config.toml"),
        soci
    );
}

#[test]
#[ignore = "needs ../shared; run tests/run"]
fn the_environment_and_the_resolver_are_nodeadms() {
    let none = None::<&str>;
    for (input, suffixes) in [
        ("basic-env", [Some(""), none, none]),
        ("quote-escaping", [Some(""), none, none]),
        (
            "service-only",
            [none, Some("-kubelet"), Some("-containerd")],
        ),
        (
            "service-specific",
            [Some("-default"), Some("-kubelet"), Some("-containerd")],
        ),
        ("no-env", [none; 3]),
        ("empty-env", [none; 3]),
    ] {
        let machine = machine(
            &format!("nodeadm-environment-config/config-{input}.yaml"),
            "1.34.0",
            "1.7.0",
        );
        prepare(&machine).exits(0);
        let folders = [
            "system.conf",
            "system/kubelet.service",
            "system/containerd.service",
        ];
        for (folder, suffix) in folders.into_iter().zip(suffixes) {
            let expected = suffix.map(|suffix| {
                case(&format!(
                    "nodeadm-environment-config/expected-config-{input}{suffix}.conf"
                ))
            });
            let written = fs::read_to_string(
                machine.path(&format!("etc/systemd/{folder}.d/environment.conf")),
            );
            assert_eq!(written.ok(), expected, "{input}");
        }
    }
    let machine = prepared("network-name-resolution/config.yaml", "1.31.0");
    let expected = case("network-name-resolution/expected-resolved.conf");
    assert_eq!(
        machine.read("run/systemd/resolved.conf.d/40-eks.conf"),
        expected
    );
}

#[test]
#[ignore = "needs ../shared; run tests/run"]
fn sources_checks_and_local_disks_behave_as_the_cases_expect() {
    let offline = |command: &str, input: &str| {
        let path = sample(&format!("data/eks/nodeadm-e2e/{input}"));
        Ran::of(nodeboot().arg(command).arg(path))
    };
    offline("check", "config-check/config-good.yaml")
        .exits(0)
        .never_says("must supply");
    offline("check", "config-check/config-bad.yaml").says("must supply cluster.name");
    prepare(&machine("config-check/config-bad.yaml", "1.31.0", "1.7.0")).exits(2);
    offline("convert", "local-disks/config.yaml").says("instance-store = \"raid0\"");
    offline("rehearse", "local-disks/config.yaml")
        .exits(0)
        .says("made raid0 of");

    let chain = prepared("config-provider-chain/config.yaml", "1.31.0");
    chain.write(
        "etc/eks/nodeadm.d/config.yaml",
        &case("config-provider-chain/config.yaml"),
    );
    prepare(&chain).exits(0).says("already right");
    chain.cloud.model().user_data = None;
    prepare(&chain).exits(0).says("already right");

    let silent = machine("aws-api-connection-timeout/config.yaml", "1.29.0", "1.7.0");
    silent.configure("metadata.timeout = '1s'");
    silent
        .cloud
        .intercept(|request| request.parameter("Action").map(|_| Reply::silence()));
    prepare(&silent)
        .exits(1)
        .says("gave up on ec2:DescribeInstances after 1s");
}

#[test]
#[ignore = "needs ../shared; run tests/run"]
fn max_pods_agrees_with_both_of_the_eks_images_tables() {
    let ours = |name: &str| {
        let known = InstanceType::built_in(name)
            .with_context(|| name.to_owned())
            .unwrap();
        u64::from(work_out(name, Ok(known), &PodNetwork::default()).pods)
    };
    let (old, new) = (text("eni-max-pods.txt"), text("instance-info.jsonl"));
    let old = Vec::from_iter(old.lines().filter(|line| !line.starts_with('#')));
    for (name, pods) in old.iter().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(ours(name).to_string(), pods, "{name}");
    }
    for row in new.lines().map(as_json) {
        let [enis, addresses] =
            ["defaultMaxENIs", "ipv4AddressesPerInterface"].map(|key| row[key].as_u64().unwrap());
        assert_eq!(
            ours(row["instanceType"].as_str().unwrap()),
            enis * (addresses - 1) + 2,
            "{row}"
        );
    }
    assert_eq!((old.len(), new.lines().count()), (1197, 1384));
}

#[test]
#[ignore = "needs botocore; run tests/run"]
fn botocore_signs_the_same_token() {
    let machine = Machine::eks("");
    let (key, session) = (format!("{CANARY}-key"), "Ab+/c==");
    machine.cloud.model().session_token = session.to_owned();
    for region in ["eu-west-1", "cn-north-1"] {
        let mut command =
            machine.command(&format!("token --cluster-name prod_1 --region {region}"));
        let printed = Ran::of(command.env(
            "AWS_ENDPOINT_URL_STS",
            format!("https://sts.{region}.invalid"),
        ))
        .json();
        let token = printed["status"]["token"].as_str().unwrap();
        assert!(botocore_agrees(token, "prod_1", region, [&key, session]));
        assert!(!botocore_agrees(token, "another", region, [&key, session]));
        assert!(!botocore_agrees(
            token,
            "prod_1",
            region,
            ["another", session]
        ));
    }
}
