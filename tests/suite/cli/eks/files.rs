//! What the `eks` flavor makes of the image, the hardware and containerd's settings.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{machine, prepare};
use crate::support::eks::CREDENTIAL_PROVIDER;
use crate::support::{CANARY, CLUSTER, Machine};

const CONTAINERD: &str = "etc/containerd/config.toml";
const CRI: &str = "io.containerd.grpc.v1.cri";

fn mode(machine: &Machine, path: &str) -> u32 {
    machine.path(path).metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn each_kubelet_version_gets_its_own_gates_and_flags() {
    for minor in 29..=35 {
        let machine = machine("kubelet: {config: {a: 1}, flags: [--pod-infra-container-image=x]}");
        machine.set_versions(&format!("1.{minor}.3-eks-5e0fdde"), "1.7.27");
        machine.write("sys/bus/pci/devices/0000:00:1e.0/vendor", "0x10de\n");
        prepare(&machine);
        let (config, flags) = (machine.kubelet_config(), machine.kubelet_flags());
        let has = [
            flags.contains("KUBELET_CONFIG_DROPIN_DIR_ALPHA=on"),
            machine.read_toml(CONTAINERD)["plugins"][CRI]["enable_cdi"] == true,
            machine
                .read("etc/eks/image-credential-provider/config.json")
                .contains("ecr-public"),
            config["featureGates"]["DynamicResourceAllocation"] == true,
            config["shutdownGracePeriod"] == "2m30s",
            flags.contains("nvidia.com/gpu.present=true"),
            flags.contains("--pod-infra-container-image"),
        ];
        let due = [
            minor < 30,
            minor >= 32,
            minor >= 32,
            minor >= 33,
            minor >= 34,
            minor >= 35,
            minor < 35,
        ];
        assert_eq!(has, due, "1.{minor}");
    }
}

#[test]
fn soci_needs_a_large_machine_and_gets_the_pause_image_before_the_kubelet_starts() {
    let machine = machine("featureGates: {FastImagePull: yes}");
    machine.write("etc/eks/pause.tar", "");
    prepare(&machine);
    assert!(!machine.read(CONTAINERD).contains("soci"));

    machine.set_hardware(4, 7700);
    machine.configure("kubelet.ready-timeout = '1ms'");
    machine.program(
        "ctr",
        "#!/bin/sh\necho \"ctr $*\" >> \"${0%/bin/*}/systemctl.log\"\n",
    );
    machine.nodeboot("run").exits(1).says("was not Ready");
    let config = machine.read_toml(CONTAINERD);
    assert_eq!(
        config["plugins"]["io.containerd.cri.v1.images"]["snapshotter"],
        "soci"
    );
    let socket = config["proxy_plugins"]["soci"]["address"].as_str().unwrap();
    assert_eq!(
        machine.kubelet_config()["imageServiceEndpoint"],
        format!("unix://{socket}")
    );
    let calls = machine.systemctl().join("\n");
    let order = "daemon-reload\nrestart containerd.service\nctr --namespace k8s.io images import \
                 --snapshotter soci --discard-unpacked-layers=false --local /etc/eks/pause.tar\n\
                 restart kubelet.service";
    assert!(calls.contains(order), "{calls}");
}

#[test]
fn containerds_schema_follows_its_version_and_the_users_keys() {
    let old = format!("[plugins.\"{CRI}\"]");
    let new = "[plugins.\"io.containerd.cri.v1.images\"]";
    for (version, toml, schema) in [
        ("1.7.27", "", Some(2)),
        ("1.7.27", new, None),
        ("2.1.0", "", Some(3)),
        ("2.1.0", &old, Some(2)),
        ("2.1.0", new, Some(3)),
        ("2.1.0", "version = 3", Some(3)),
    ] {
        let machine = machine(&format!("containerd: {{config: '{toml}'}}"));
        machine.set_versions("1.33.0", version);
        let ran = machine.nodeboot("run --skip start");
        match schema {
            Some(schema) => assert_eq!(machine.read_toml(CONTAINERD)["version"], schema, "{toml}"),
            None => drop(
                ran.exits(2)
                    .says("user data:")
                    .says("containerd 1.7 cannot read"),
            ),
        }
    }
}

#[test]
fn a_registrys_password_makes_containerds_file_private() {
    let toml = format!("plugins.\"{CRI}\".registry.configs.a.auth.password = \"{CANARY}\"");
    let machine = machine(&format!("containerd: {{config: '{toml}'}}"));
    prepare(&machine).never_says(CANARY);
    assert!(machine.read(CONTAINERD).contains(CANARY));
    assert_eq!(mode(&machine, CONTAINERD), 0o600);
    machine.nodeboot("plan --json").exits(0).never_says(CANARY);
}

#[test]
fn an_image_that_is_not_ekss_is_asked_its_versions_and_given_the_command_line() {
    let machine = machine("");
    prepare(&machine);
    assert_eq!(machine.kubelet_drop_in(), "");
    for path in [
        "etc/eks/kubelet-version.txt",
        "usr/lib/systemd/system/kubelet.service",
        CREDENTIAL_PROVIDER,
    ] {
        std::fs::remove_file(machine.path(path)).unwrap();
    }
    machine.program("kubelet", "#!/bin/sh\nexit 3\n");
    machine
        .nodeboot("run")
        .exits(1)
        .says("there is no /etc/eks/kubelet-version.txt");
    machine.program("kubelet", "#!/bin/sh\necho Kubernetes v1.31.2\n");
    prepare(&machine).says("cannot be pulled from ECR");
    assert!(
        machine
            .kubelet_drop_in()
            .contains("ExecStart=\"kubelet\" $NODEADM_KUBELET_ARGS")
    );
    assert!(
        !machine
            .kubelet_flags()
            .contains("image-credential-provider")
    );
    assert_eq!(
        machine.kubelet_config()["featureGates"],
        json!({ "RotateKubeletServerCertificate": true })
    );
    prepare(&machine).says("already right");
}

#[test]
fn the_environment_and_the_resolver_take_effect_at_once_under_any_flavor() {
    let machine = Machine::new(&format!(
        "{CLUSTER}[resolver]\ndomains = ['~corp.example']\n\
         [environment]\ndefault.A = \"5% $x \\\"y\\\"\\nB=1\"\nchronyd.C = ''\n{}",
        crate::support::script(
            "env",
            "pre-bootstrap",
            "echo \"$A\" > \"$NODEBOOT_ROOT/trace\""
        )
    ));
    prepare(&machine);
    let manager = "etc/systemd/system.conf.d/environment.conf";
    assert_eq!(
        machine.read(manager),
        "[Manager]\nDefaultEnvironment=\"A=5%% $x \\\"y\\\"\\x0aB=1\"\n"
    );
    assert_eq!(mode(&machine, manager), 0o600);
    let service = machine.read("etc/systemd/system/chronyd.service.d/environment.conf");
    assert_eq!(service, "[Service]\nEnvironment=\"C=\"\n");
    assert_eq!(machine.trace(), "5% $x \"y\" B=1");
    assert_eq!(
        machine.systemctl(),
        ["daemon-reload", "try-restart systemd-resolved.service"]
    );
    machine.nodeboot("run").exits(0);
    assert!(
        machine
            .systemctl()
            .contains(&"restart containerd.service".to_owned())
    );
    assert!(!machine.systemctl().concat().contains("chronyd"));
}
