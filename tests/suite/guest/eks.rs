//! A node launched as Karpenter would, from an image of its own making with the oldest kubelet.

use nodeboot::testing::spec::Fact;
use serde_json::{Value, json};

use super::eks_site::{EksSite, NAME};
use super::site::{finished_run, instance_of};
use super::storage::INSTANCE_STORE;
use crate::support::eks::{CREDENTIAL_PROVIDER, EKS_UNIT, multipart, node_config};
use crate::testbed::control_plane::Version;
use crate::testbed::guest::{Disk, PATIENCE};
use crate::testbed::wait::wait_until;

const ODD_FLAG: &str = r#"--volume-plugin-dir=/var/odd "dir" \ it's %h $HOME"#;

/// The kernel settings of the EKS image, without which `protectKernelDefaults` stops the kubelet.
const SYSCTL: &str = "vm.overcommit_memory=1\nkernel.panic=10\nkernel.panic_on_oops=1\n";

const HOOKS: &str = r#"
[lifecycle]
hooks = [{ name = "ready", on = "launch" }, { name = "drain", on = "terminate" }]
"#;

const SHELL_PART: &str = r#"#!/bin/bash
set -e
systemctl is-active kubelet > /var/kubelet-was || true
sed -i 's/"maxPods": 29/"maxPods": 41/' /etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf
mkdir -p /etc/eks/nodeadm.d
cat > /etc/eks/nodeadm.d/late.yaml <<EOF
{apiVersion: node.eks.aws/v1alpha1, kind: NodeConfig, spec: {kubelet: {flags: [--node-labels=late=yes]}}}
EOF
"#;

fn user_data(eks: &EksSite) -> String {
    let users = node_config(&format!(
        "instance: {{environment: {{default: {{GREETING: '5% \"up\"'}}}}}}\nkubelet: {{flags: [{}]}}",
        json!(shlex::try_quote(ODD_FLAG).unwrap())
    ));
    let generated = eks.node_config(
        r#"containerd: {}
instance:
  localStorage:
    strategy: RAID0
kubelet:
  config:
    maxPods: 29
    registerWithTaints:
    - effect: NoExecute
      key: karpenter.sh/unregistered
  flags:
  - --node-labels="karpenter.sh/capacity-type=on-demand,karpenter.sh/nodepool=default""#,
    );
    multipart(&[SHELL_PART, &users, &generated])
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn full_karpenters_user_data_joins_by_token_reboots_and_drains() {
    let eks = EksSite::new(Version::Oldest);
    let site = &eks.site;
    site.cloud
        .model()
        .set(Fact::Hostname, "ip-10-0-2-15.corp.example");
    let mut guest = eks
        .instance(instance_of(&site.cloud), &user_data(&eks))
        .file("/usr/lib/systemd/system/kubelet.service", EKS_UNIT)
        .executable(CREDENTIAL_PROVIDER, "#!/bin/sh\nexit 1\n")
        .file("/etc/sysctl.d/eks.conf", SYSCTL)
        .file(
            "/etc/nodeboot/config.toml",
            [HOOKS, INSTANCE_STORE].concat(),
        )
        .disk(Disk::nvme("AWS1", 1))
        .disk(Disk::nvme("AWS2", 1))
        .boot();
    let node = || eks.node();

    for boot in ["launch", "reboot"] {
        if boot == "reboot" {
            guest.reboot();
        }
        let status = finished_run(&guest);
        assert_eq!(status["result"], "in-service", "{boot}: {status:#}");
        eks.assert_ready_in_this_boot(&guest);
        assert_eq!(node()["status"]["capacity"]["pods"], "41", "{boot}");
        guest.sh("test -e /run/nodeadm/init");
        guest.sh("findmnt -no SOURCE /var/lib/kubelet | grep '^/dev/md.*kubelet'");
    }
    assert_eq!(site.completions(), ["ready CONTINUE"]);
    assert_eq!(guest.sh("cat /var/kubelet-was"), "inactive");
    let labels = &node()["metadata"]["labels"];
    assert_eq!(
        [&labels["karpenter.sh/nodepool"], &labels["late"]],
        ["default", "yes"]
    );
    assert!(
        node()["spec"]["taints"]
            .to_string()
            .contains("karpenter.sh/unregistered")
    );
    let of_kubelet = |file| {
        guest.sh(&format!(
            "tr '\\0' '\\n' < /proc/$(systemctl show -P MainPID kubelet)/{file}"
        ))
    };
    assert!(
        of_kubelet("cmdline").lines().any(|word| word == ODD_FLAG),
        "{}",
        of_kubelet("cmdline")
    );
    assert!(
        of_kubelet("environ")
            .lines()
            .any(|line| line == "GREETING=5% \"up\"")
    );

    site.run_pod_on("web", NAME);
    site.move_to("Terminated");
    wait_until("the drain", PATIENCE, || site.completions().len() == 2);
    assert_eq!(site.pod("web"), Value::Null);
    let verdicts = eks.authenticator.model().0.clone();
    assert!(
        verdicts.len() > 1 && !verdicts.contains(&false),
        "{verdicts:?}"
    );
}
