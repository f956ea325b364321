//! Joining: nodeboot reads whether the kubelet has joined, under what name and with what command.

mod credential;
mod images;
mod kubeadm;
mod name;
mod units;

use crate::support::Machine;

const UNIT: &str = "usr/lib/systemd/system/kubelet.service";
const DROP_IN: &str = "etc/systemd/system/kubelet.service.d/zz-nodeboot.conf";
const KUBELET_CONF: &str = "etc/kubernetes/kubelet.conf";
const HOST_NAME: &str = "proc/sys/kernel/hostname";

/// `config` goes on from `[kubelet]`. Its kubeadm notes its arguments in `trace`, and joins.
fn kubeadm_image(config: &str) -> Machine {
    let machine = Machine::new(&format!("[kubelet]\nflavor = 'kubeadm'\n{config}"));
    machine.write(HOST_NAME, "worker-7\n");
    machine.write(
        UNIT,
        "[Service]\nEnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\n\
         ExecStart=/usr/bin/kubelet $KUBELET_KUBEADM_ARGS\n",
    );
    machine.program(
        "kubeadm",
        "#!/bin/sh\ncd ${0%/testbed/*}; echo \"$*\" >> trace\n\
         install -D testbed/kubeconfig etc/kubernetes/kubelet.conf\n\
         [ ! -e testbed/client.pem ] || cp testbed/client.pem etc/kubernetes/\n",
    );
    machine
}
