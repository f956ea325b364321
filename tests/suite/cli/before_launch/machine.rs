//! A rehearsal is the machine that was asked for, and says what it made up.

use serde_json::Value;

use super::{eks, rehearse};
use crate::support::CLUSTER;

fn account(flags: &str, text: &str) -> Value {
    rehearse(format!("--json {flags}").trim_end(), text).json()["rehearsals"][0].take()
}

#[test]
fn a_type_has_its_own_architecture_disks_and_accelerator() {
    let config = eks("kubelet.labels.arch = '{instance.architecture}'\n\
        volumes = [{ instance-store = 'raid0', mount = '/data', optional = true }]\n\
        overrides = [{ if.'instance.accelerator' = 'nvidia', kubelet.taints = ['gpu:NoSchedule'] }]");
    let types = "--instance-type c7g.xlarge,g5.12xlarge --instance-type m5d.4xlarge,inf2.xlarge";
    let ran = rehearse(types, &config).exits(0);
    assert_eq!(
        Vec::from_iter(ran.stdout.lines().take(4)),
        [
            "c7g.xlarge   in service  arm64, 4 vCPUs, 8 GiB; 58 pods",
            "g5.12xlarge  in service  x86_64, 48 vCPUs, 192 GiB, 1 local disk(s), nvidia; 737 pods; \
             taints gpu:NoSchedule; overrides a:5",
            "m5d.4xlarge  in service  x86_64, 16 vCPUs, 64 GiB, 2 local disk(s); 234 pods",
            "inf2.xlarge  in service  x86_64, 4 vCPUs, 16 GiB, neuron; 58 pods",
        ]
    );
    assert_eq!(
        account("--instance-type c7g.xlarge", &config)["node"]["labels"]["arch"],
        "arm64"
    );
}

#[test]
fn one_type_that_lacks_what_is_needed_fails_the_group_by_name() {
    let config = eks("volumes = [{ instance-store = 'raid0', mount = '/data' }]");
    (rehearse("--instance-type m5.large,m5d.large", &config).exits(1))
        .says("m5.large   failed")
        .says("m5d.large  in service")
        .says("error: m5.large: volume /data");
    rehearse("", &config)
        .exits(0)
        .says("the type m5d.4xlarge (--instance-type)");
}

#[test]
fn each_cloud_has_its_own_kind_of_disk() {
    let config = format!("volumes = [{{ size = '1GiB', mount = '/data' }}]{CLUSTER}");
    for (cloud, file, kind) in [
        (
            "aws",
            "nvme101n1/device/model",
            "Amazon Elastic Block Store",
        ),
        ("azure", "nvme101n1/device/model", "MSFT NVMe Accelerator"),
        ("cce", "vdab/serial", "00000002-"),
    ] {
        let root = tempfile::tempdir().unwrap();
        rehearse(
            &format!("--platform {cloud} --scratch {}", root.path().display()),
            &config,
        )
        .exits(0);
        let found = std::fs::read_to_string(root.path().join("sys/block").join(file)).unwrap();
        assert!(found.starts_with(kind), "{cloud}: {found}");
    }
}

#[test]
fn a_fact_is_given_by_a_flag_or_refused_and_never_ignored() {
    let config =
        format!("kubelet.labels = {{ a = '{{tag.team}}', b = '{{instance.ipv4}}' }}{CLUSTER}");
    for cloud in ["aws", "azure"] {
        let flags =
            format!("--platform {cloud} --fact tag.team=search --fact instance.ipv4=10.9.9.9");
        let labels = &account(&flags, &config)["node"]["labels"];
        assert_eq!([&labels["a"], &labels["b"]], ["search", "10.9.9.9"]);
    }
    for (flags, words) in [
        ("--fact instance.family=c9", "it comes out as m5"),
        (
            "--platform cce --fact instance.role=a",
            "would give no such fact",
        ),
        (
            "--fact instance.architecture=arm64",
            "it comes out as x86_64",
        ),
        ("--fact instance.ipv4=banana", "invalid IPv4"),
        ("--fact instance.id=", "one word"),
        ("--instance-type m5.large,", "one word"),
        ("--fact instance.type=a --instance-type b", "two values"),
        ("--fact instance.zon=a", "write instance.zone"),
    ] {
        rehearse(flags, CLUSTER).exits(2).says(words);
    }
}

#[test]
fn the_kubelets_version_decides_the_files_and_the_rules() {
    let period = "shutdownGracePeriod";
    rehearse("--kubelet-version 1.33", &eks(""))
        .exits(0)
        .never_says(period);
    rehearse("--kubelet-version 1.34", &eks(""))
        .exits(0)
        .says(period)
        .says("Wrote /var/lib/kubelet/kubeconfig");
    let swap = eks("kubelet.config.memorySwap.swapBehavior = 'NoSwap'");
    rehearse("--kubelet-version 1.29", &swap)
        .exits(2)
        .says("would not start");
}

#[test]
fn what_was_made_up_is_listed_and_what_was_given_is_not() {
    let config =
        eks("kubelet.labels.team = '{tag.team}'\nfiles = [{ path = '/a', content.ssm = '/a' }]");
    let made_up = account("", &config)["made_up"].to_string();
    let given = "--instance-type m5.large --kubelet-version 1.34 --fact tag.team=a";
    let rest = account(given, &config)["made_up"].to_string();
    for words in ["the type m5.large", "kubelet 1.35.0", "tag.team"] {
        assert!(
            made_up.contains(words) && !rest.contains(words),
            "{words}: {made_up} {rest}"
        );
    }
    assert!(rest.contains("the values of references") && rest.contains("the cluster that EKS"));
}

#[test]
fn with_no_lifecycle_a_rehearsal_says_that_nothing_would_happen() {
    for scenario in ["spot", "terminate", "maintenance"] {
        (rehearse(&format!("--scenario {scenario}"), CLUSTER).exits(0))
            .says("nothing would happen, because there is no [lifecycle]")
            .never_says("evicted");
    }
    (rehearse("--scenario warm-pool --strict", CLUSTER).exits(2))
        .says("Warming: in service")
        .says("nothing parks this machine");
}

#[test]
fn a_zone_and_an_address_bring_their_region_and_their_name() {
    let node = &account(
        "--fact instance.zone=us-east-2a --fact instance.ipv4=10.9.8.7",
        &eks(""),
    )["node"];
    assert_eq!(node["name"], "ip-10-9-8-7.us-east-2.compute.internal");
}

#[test]
fn nvidias_runtime_is_only_on_a_type_with_its_accelerator() {
    let config = eks(
        "[containerd.config.plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'nvidia'",
    );
    super::assert_warns("", &config, "only an image with NVIDIA's runtime");
    (rehearse("--instance-type m5.large,g5.xlarge", &config).exits(2))
        .says("g5.xlarge  in service")
        .says("there is no such runtime");
}

#[test]
fn a_fault_strikes_each_type_of_a_group() {
    (rehearse(
        "--fault never-ready --instance-type m5.large,c7g.large",
        &eks(""),
    )
    .exits(1))
    .says("m5.large   failed")
    .says("c7g.large  failed");
}

#[test]
fn every_clouds_types_have_an_architecture() {
    let config = format!("kubelet.labels.arch = '{{instance.architecture}}'{CLUSTER}");
    for (cloud, kind, architecture) in [
        ("aws", "c99gd.large", "arm64"),
        ("azure", "Standard_D16ps_v5", "arm64"),
        ("azure", "Standard_D4ds_v5", "x86_64"),
        ("cce", "kc1.large.2", "arm64"),
        ("cce", "s6.large.2", "x86_64"),
    ] {
        let flags = format!("--platform {cloud} --instance-type {kind}");
        let labels = &account(&flags, &config)["node"]["labels"];
        assert_eq!(labels["arch"], architecture, "{kind}");
    }
}

#[test]
fn a_reservation_that_the_type_cannot_hold_is_warned_of() {
    for (setting, words) in [
        (
            "config.kubeReserved.memory = '16Gi'",
            "the machine has 8192",
        ),
        (
            "flags = ['--system-reserved=cpu=2']",
            "needs 2.07 processors",
        ),
        (
            "flags = ['--kube-reserved=memory=1Gi', '--system-reserved=cpu=4']",
            "needs 4 processors",
        ),
        (
            "config.systemReserved.memory = '7800Mi'",
            "8474 MiB is kept back",
        ),
        (
            "config = { kubeReserved.memory = '5Gi', evictionHard.'memory.available' = '50%' }",
            "9216 MiB is kept back",
        ),
        (
            "config.systemReserved.memory = '7Gi'",
            "7842 MiB is kept back",
        ),
        (
            "config = { kubeReserved.memory = '100Mi', systemReserved.memory = '8Gi' }",
            "systemReserved.memory: 8392 MiB",
        ),
        ("config.reservedSystemCPUs = '0,2'", "needs 3 processors"),
    ] {
        let config = eks(&format!("kubelet.{setting}"));
        (rehearse("--strict --instance-type m7i.large", &config).exits(2)).says(words);
        rehearse("--strict --instance-type m7i.4xlarge", &config).exits(0);
    }
}

#[test]
fn the_eviction_threshold_that_is_counted_is_the_one_that_the_kubelet_will_have() {
    let generic = format!("kubelet.config.kubeReserved.memory = '8150Mi'\n{CLUSTER}");
    rehearse("", &generic)
        .exits(0)
        .says("8250 MiB is kept back");
    let crowded = |line: &str| {
        rehearse(
            "--instance-type t3.micro",
            &eks(&format!("kubelet.max-pods = 61\n{line}")),
        )
    };
    crowded("").exits(2).says("leaves them 0 MiB");
    for line in [
        "kubelet.config.evictionHard.'memory.available' = '10Mi'",
        "kubelet.flags = ['--eviction-hard=nodefs.available<10%']",
    ] {
        crowded(line).exits(0).says("the machine has 1024");
    }
}

#[test]
fn an_unknown_type_is_warned_of_unless_its_size_is_given() {
    let flags = "--strict --instance-type m5.lrage";
    rehearse(flags, CLUSTER)
        .exits(2)
        .says("knows no EC2 type m5.lrage");
    let size = "--fact instance.vcpus=2 --fact instance.memory-mib=8192";
    rehearse(&format!("{flags} {size}"), CLUSTER).exits(0);
}

#[test]
fn a_made_up_address_is_outside_the_usual_service_range_of_aks() {
    let config = "kubelet.flavor = 'generic'\ncluster.service-cidr = '10.0.0.0/16'";
    rehearse("--strict --platform azure", config).exits(0);
    (rehearse(
        "--strict --platform azure --fact instance.ipv4=10.0.0.5",
        config,
    )
    .exits(2))
    .says("holds this node's own address");
}
