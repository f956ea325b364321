//! kubeadm, k3s and RKE2: ours is added, and none of the operator's is lost.

use serde_json::{Value, json};

use crate::support::{CANARY, CLUSTER, Machine};

const OURS: &str = "max-pods = 40\nlabels = { team = 'search' }\ntaints = ['ours:NoSchedule', 'both=ours:NoExecute']\n";
const DROP_IN: &str = "etc/systemd/system/kubelet.service.d/zz-nodeboot.conf";

fn kubeadm_image(config: &str) -> Machine {
    let machine = Machine::new(&format!("{config}\n[kubelet]\nflavor = 'kubeadm'\n{OURS}"));
    machine.write("proc/sys/kernel/hostname", "Worker-7\n");
    machine.write(
        "usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
        "[Service]\nEnvironment=\"CONFIG=--config=/var/lib/kubelet/config.yaml\"\nEnvironmentFile=-/etc/default/kubelet\n\
         ExecStart=\nExecStart=/usr/bin/kubelet $CONFIG \\\n  $KUBELET_EXTRA_ARGS\n",
    );
    machine
}

#[test]
fn kubeadm_keeps_the_operators_command_name_and_taints() {
    let machine = kubeadm_image("");
    machine.write(
        "var/lib/kubelet/config.yaml",
        "registerWithTaints:\n- {key: filed, effect: NoSchedule}\n",
    );
    machine.nodeboot("run --skip start").exits(0);
    assert!(
        machine
            .read(DROP_IN)
            .contains("=filed=:NoSchedule,ours:NoSchedule,both=ours:NoExecute\"")
    );
    assert_eq!(machine.status()["node"], "worker-7");

    let theirs = "# KUBELET_EXTRA_ARGS=\r\nKUBELET_EXTRA_ARGS=\"--hostname-override theirs --register-with-taints=both=theirs:NoExecute\"\r\n";
    machine.write("etc/default/kubelet", theirs);
    machine.nodeboot("run --skip start").exits(0);
    let words = machine
        .read(DROP_IN)
        .replace('\\', "")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let command = "ExecStart=/usr/bin/kubelet $CONFIG $KUBELET_EXTRA_ARGS \
                   \"--node-labels=nodeboot/capacity-type=on-demand,team=search\" \
                   \"--register-with-taints=both=theirs:NoExecute,ours:NoSchedule\" \"--max-pods=40\"";
    assert!(words.ends_with(command), "{words}");
    assert_eq!(
        (
            machine.status()["node"].as_str(),
            machine.read("etc/default/kubelet").as_str()
        ),
        (Some("theirs"), theirs)
    );
}

#[test]
fn kubeadm_joins_once_with_no_token_on_its_command_line() {
    let machine = kubeadm_image(CLUSTER);
    machine.program("kubeadm", "#!/bin/sh\ncd ${0%/testbed/*}; echo \"$*\" >> trace; cp testbed/kubeconfig etc/kubernetes/kubelet.conf\n");
    for _ in 0..2 {
        machine.nodeboot("run").exits(0);
    }
    let calls = machine.read("trace");
    assert!(calls.starts_with(
        "join --discovery-file=/etc/kubernetes/nodeboot-discovery.conf --node-name=worker-7"
    ));
    assert!(calls.lines().count() == 1 && !calls.contains(CANARY));
}

#[test]
fn k3s_and_rke2_get_a_last_file_whose_keys_append() {
    for name in ["k3s", "rke2"] {
        let machine = Machine::new(&format!("[kubelet]\nflavor = '{name}'\n{OURS}"));
        let folder = format!("etc/rancher/{name}");
        let ours = || {
            serde_json::from_str::<Value>(
                &machine.read(&format!("{folder}/config.yaml.d/zz-nodeboot.yaml")),
            )
            .unwrap()
        };
        machine.write(
            &format!("{folder}/config.yaml"),
            "node-name: theirs\nnode-taint: ours:NoSchedule\n",
        );
        machine.write(
            &format!("{folder}/config.yaml.d/50.yaml"),
            "node-taint:\n- both=theirs:NoExecute\n",
        );
        machine.write(
            &format!("var/lib/rancher/{name}/agent/kubelet.kubeconfig"),
            &machine.read("testbed/kubeconfig"),
        );
        machine.turn_ready();
        machine.nodeboot("run").exits(0).says("node ready: theirs");
        assert_eq!(
            machine.systemctl(),
            [format!("--no-block restart {name}-agent.service")]
        );
        let labels = ["nodeboot/capacity-type=on-demand", "team=search"];
        assert_eq!(
            ours(),
            json!({ "kubelet-arg+": ["max-pods=40"], "node-label+": labels, "node-taint+": ["ours:NoSchedule"] })
        );

        machine.write(
            &format!("{folder}/config.yaml.d/60.yaml"),
            "kubelet-arg+: [register-with-taints=raw:NoExecute]\n",
        );
        machine.nodeboot("run").exits(0);
        assert_eq!(
            ours()["kubelet-arg+"][0],
            "register-with-taints=raw:NoExecute,ours:NoSchedule,both=ours:NoExecute"
        );
    }
}
