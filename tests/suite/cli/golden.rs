//! Every file that a first boot writes, and every call to systemd, for each flavor and cloud.

use nodeboot::testing::spec::Cloud;

use crate::support::eks::{CREDENTIAL_PROVIDER, EKS_UNIT};
use crate::support::fixtures::recorded;
use crate::support::{CLUSTER, Vm};

const UNIT: &str = "usr/lib/systemd/system/kubelet.service";
const CCE_FOLDER: &str = "opt/cloud/cce/kubernetes/kubelet";

const KUBELET: &str = "
max-pods = 40
labels = { team = 'search', 'example.com/size' = '{instance.type}' }
taints = ['dedicated=search:NoSchedule']
config = { podPidsLimit = 4096 }
[resolver]
nameservers = ['10.0.0.2']
";

const ENVIRONMENT: &str = "
[environment]
default.NO_PROXY = 'example.com'
containerd.HTTPS_PROXY = 'http://proxy.example:3128'
";

const AZURE: &str = "
[azure.cloud-config]
tenant-id = 'tenant'
aad-client-id = 'client'
aad-client-secret = { file = '/etc/secret' }
";

/// Gives the machine the image that goes with `case`, and returns the case's configuration.
fn install_image(vm: &Vm, case: &str) -> String {
    let joined_at = |path: &str| vm.write(path, &vm.read("testbed/kubeconfig"));
    let kubelet =
        |flavor: &str, more: &str| format!("[kubelet]\nflavor = '{flavor}'\n{more}{KUBELET}");
    match case {
        "plain" => "version = 1\n".to_owned(),
        "generic" => [CLUSTER, &kubelet(case, "flags = ['--v=2']")].concat(),
        "eks" => {
            vm.write(UNIT, EKS_UNIT);
            vm.write(CREDENTIAL_PROVIDER, "");
            vm.write("etc/eks/pause.tar", "");
            vm.write("etc/containerd/config.toml", "# The image's own.\n");
            vm.set_versions("1.34.0", "2.1.0");
            vm.set_hardware(4, 16_000);
            let flags = "flags = ['--kubeconfig=/testbed/kubeconfig']";
            let cluster = format!("{CLUSTER}name = 'prod'\n[containerd]\nsoci = true\n");
            cluster + &kubelet(case, flags)
        }
        "kubeadm" => {
            vm.write(UNIT, "[Service]\nExecStart=/usr/bin/kubelet $ARGS\n");
            vm.write("usr/lib/systemd/system/containerd.service", "");
            joined_at("etc/kubernetes/kubelet.conf");
            [CLUSTER, &kubelet(case, "flags = ['--v=2']")].concat()
        }
        "k3s" | "rke2" => {
            joined_at(&format!("var/lib/rancher/{case}/agent/kubelet.kubeconfig"));
            kubelet(case, "flags = ['--v=2']")
        }
        _ => {
            let command = match case {
                "cce-by-script" => "/bin/sh /opt/start-kubelet",
                _ => "/usr/local/bin/kubelet --hostname-override=10.0.0.5",
            };
            vm.write(UNIT, &format!("[Service]\nExecStart={command}\n"));
            let theirs = "kind: KubeletConfiguration\nmaxPods: 20\n";
            vm.write(&format!("{CCE_FOLDER}/kubelet_config.yaml"), theirs);
            joined_at(&format!("{CCE_FOLDER}/kubeconfig"));
            kubelet("cce", "")
        }
    }
}

fn first_boot(cloud: Cloud, case: &str) -> String {
    let vm = Vm::on(cloud, "");
    vm.write("proc/sys/kernel/hostname", "worker-7\n");
    vm.write("etc/secret", "hunter2\n");
    vm.write("var/lib/kubelet/kubeconfig", &vm.read("testbed/kubeconfig"));
    vm.program(
        "ctr",
        "#!/bin/sh\necho ctr \"$*\" >> ${0%/bin/*}/systemctl.log\n",
    );
    let azure = if cloud == Cloud::Azure { AZURE } else { "" };
    vm.configure(&[&install_image(&vm, case), ENVIRONMENT, azure].concat());
    vm.turn_ready();
    let folders = ["etc", "opt", "run/nodeadm", "run/systemd", "var"];
    let before = vm.tree(&folders);
    vm.nodeboot("run").exits(0);

    let mut text = format!("==== calls\n{}\n", vm.systemctl().join("\n"));
    for (path, file) in vm.tree(&folders) {
        if before.get(&path) != Some(&file) && !path.starts_with("/var/lib/nodeboot") {
            text += &format!("==== {path} {}\n{}\n", file.mode, file.text);
        }
    }
    text
}

fn assert_golden(cloud: Cloud, name: &str, own_cases: &[&str]) {
    for case in ["plain", "generic", "kubeadm", "k3s", "rke2"]
        .iter()
        .chain(own_cases)
    {
        let found = first_boot(cloud, case);
        let golden = recorded(&format!("golden/{name}-{case}.txt"), || found.clone());
        assert!(found == golden, "{name}-{case} is now:\n{found}");
    }
}

#[test]
fn each_flavor_writes_its_golden_tree_on_ec2() {
    assert_golden(Cloud::Aws, "aws", &["eks"]);
}

#[test]
fn each_flavor_writes_its_golden_tree_on_azure() {
    assert_golden(Cloud::Azure, "azure", &[]);
}

#[test]
fn each_flavor_writes_its_golden_tree_on_cce() {
    assert_golden(Cloud::Cce, "cce", &["cce", "cce-by-script"]);
}
