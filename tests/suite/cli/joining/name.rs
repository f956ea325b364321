//! The Node that is awaited and drained is the one that the kubelet's certificate names.

use std::collections::BTreeSet;

use nodeboot::testing::cluster::Pod;
use nodeboot::testing::ec2::NODE_NAME;
use serde_json::Value;

use super::{DROP_IN, HOST_NAME, KUBELET_CONF, UNIT, kubeadm_image};
use crate::support::{CLUSTER, LIFECYCLE, Machine, eventually, script};

const K3S_KUBECONFIG: &str = "var/lib/rancher/k3s/agent/kubelet.kubeconfig";

/// The Nodes that requests have named in their paths.
fn nodes_asked_for(machine: &Machine) -> BTreeSet<String> {
    let requests = machine.cluster.requests();
    let paths = requests.iter().map(|request| request.path.as_str());
    let names = paths.filter_map(|path| path.strip_prefix("/api/v1/nodes/"));
    names.map(str::to_owned).collect()
}

fn agent(name: &str, more: &str) -> Machine {
    let config = format!("[kubelet]\nflavor = '{name}'\n{more}");
    let machine = Machine::in_group(&config, "InService");
    machine.write(HOST_NAME, "worker-7\n");
    machine
}

fn terminate(machine: &Machine) {
    machine.move_to("Terminated");
    let _watch = machine.start("watch");
    eventually("the hook", || {
        (machine.completions().iter()).any(|it| it == "drain CONTINUE")
    });
}

#[test]
fn the_certificates_node_is_awaited_patched_reported_and_drained() {
    for (flavor, kubeconfig) in [
        ("k3s", K3S_KUBECONFIG),
        ("rke2", "var/lib/rancher/rke2/agent/kubelet.kubeconfig"),
        ("kubeadm", KUBELET_CONF),
        ("cce", "opt/cloud/cce/kubernetes/kubelet/kubeconfig"),
    ] {
        let tell = "echo $NODEBOOT_NODE_NAME >> $NODEBOOT_ROOT/trace";
        let scripts = script("a", "post-ready", tell) + &script("b", "pre-terminate", tell);
        let machine = agent(
            flavor,
            &["annotations.a = 'b'", LIFECYCLE, &scripts].concat(),
        );
        if flavor == "cce" {
            machine.write(UNIT, "[Service]\nExecStart=/bin/sh /opt/start-kubelet\n");
        }
        machine.certify(kubeconfig, "chosen-x7k2p");
        machine.turn_ready();
        // Under cce the first run is taken for the installer's, and leaves the rest to the unit.
        let socket = machine.path("notify");
        let _systemd = std::os::unix::net::UnixDatagram::bind(&socket).unwrap();
        crate::support::Ran::of(machine.command("run").env("NOTIFY_SOCKET", socket)).exits(0);
        assert_eq!(machine.status()["node"], "chosen-x7k2p", "{flavor}");
        let files = machine.lasting_files();
        machine.nodeboot("run").exits(0);
        assert!(machine.lasting_files() == files, "{flavor}");

        machine.cluster.model().pods.push(Pod::named("web"));
        terminate(&machine);
        assert!(machine.cluster.model().pods.is_empty());
        assert_eq!(Vec::from_iter(nodes_asked_for(&machine)), ["chosen-x7k2p"]);
        assert_eq!(machine.trace(), "chosen-x7k2p chosen-x7k2p", "{flavor}");
    }
}

#[test]
fn a_certificate_that_is_replaced_during_the_wait_changes_the_node_awaited() {
    let machine = agent("k3s", "");
    machine.certify(K3S_KUBECONFIG, "earlier");
    let running = machine.start("run");
    running.wait_for_log("Node earlier");
    machine.certify(K3S_KUBECONFIG, "later");
    eventually("a look", || nodes_asked_for(&machine).contains("later"));
    machine.turn_ready();
    running.wait().exits(0).says("node ready: later");
}

#[test]
fn a_node_that_was_never_ready_is_drained_unless_its_certificate_is_another_machines() {
    for is_ours in [true, false] {
        let machine = agent("k3s", &["ready-timeout = '1s'", LIFECYCLE].concat());
        machine.certify(K3S_KUBECONFIG, "certified");
        let boot = Some(machine.boot_id()).filter(|_| is_ours);
        (machine.cluster.model()).report(boot.as_deref().unwrap_or("another"), !is_ours);
        machine.nodeboot("run").exits(1);
        terminate(&machine);
        let mut requests = machine.cluster.requests().into_iter();
        let was_cordoned =
            requests.any(|it| it.method == "PATCH" && it.path.ends_with("certified"));
        assert_eq!(was_cordoned, is_ours);
    }
}

#[test]
fn a_new_name_for_a_node_that_has_joined_is_warned_of() {
    let machine = Machine::new(CLUSTER);
    machine.certify("var/lib/kubelet/kubeconfig", NODE_NAME);
    machine.nodeboot("run").exits(0).never_says("warning");
    machine.configure(&["kubelet.node-name = 'other'", CLUSTER].concat());
    (machine.nodeboot("plan").exits(0)).says(&format!("has joined as {NODE_NAME}"));
}

#[test]
fn an_agents_unit_says_where_its_files_are_and_what_it_is_called() {
    for (unit, config, name) in [
        (
            "EnvironmentFile=-/etc/default/%N\nExecStart=/usr/local/bin/§ agent",
            "data-dir: /data/agent/\n",
            "by-variable",
        ),
        (
            "ExecStart=/usr/local/bin/§ \\\n agent \\\n\t'-c' '/etc/moved.yaml' \\\n\t'-d' '/data/agent' \\\n\
             \t'--node-name' \\\n\t'by-flag' \\\n --node-taint both:NoSchedule \\\n",
            "node-name: filed\ndata-dir: /unused\n",
            "by-flag",
        ),
    ] {
        for flavor in ["k3s", "rke2"] {
            let machine = agent(flavor, "taints = ['both:NoSchedule', 'ours:NoSchedule']");
            let text = format!("[Service]\n{}\n", unit.replace('§', flavor));
            machine.write(&format!("etc/systemd/system/{flavor}-agent.service"), &text);
            let variables = "§_NODE_NAME='by-variable'\n§_CONFIG_FILE=/etc/moved.yaml\n";
            let variables = variables.replace('§', &flavor.to_uppercase());
            machine.write(&format!("etc/default/{flavor}-agent"), &variables);
            machine.write("etc/moved.yaml", config);
            let kubeconfig = machine.read("testbed/kubeconfig");
            machine.write("data/agent/agent/kubelet.kubeconfig", &kubeconfig);
            machine.turn_ready();
            (machine.nodeboot("run").exits(0)).says(&format!("node ready: {name}"));
            let ours = machine.read("etc/moved.yaml.d/zz-nodeboot.yaml");
            assert!(ours.contains("ours:NoSchedule"));
            assert_eq!(ours.contains("both:NoSchedule"), name != "by-flag");
            assert!((machine.path("data/agent/agent/etc/kubelet.conf.d")).exists());
        }
    }
}

#[test]
fn the_host_name_is_read_once_provisioning_has_set_it() {
    for early in ["localhost.localdomain", "image-builder"] {
        let machine = kubeadm_image(CLUSTER);
        machine.write(HOST_NAME, early);
        machine.write("run/cloud-init/enabled", "");
        (machine.nodeboot("plan").exits(0)).says("cloud-init to provision");
        let running = machine.start("run");
        running.wait_for_log("cloud-init to provision");
        assert!(!machine.kubelet_runs());
        machine.write(HOST_NAME, "provisioned");
        let status = r#"{"v1": {"init": {"finished": 1}}}"#;
        machine.write("run/cloud-init/status.json", status);
        running.wait().exits(0).says("node ready: provisioned");
        assert!(machine.trace().contains("--node-name=provisioned"));
        assert!(!machine.read(DROP_IN).contains("hostname-override"));
    }
}

#[test]
fn a_machine_that_stays_localhost_joins_under_the_clouds_name() {
    let machine = kubeadm_image(CLUSTER);
    machine.write(HOST_NAME, "localhost.localdomain");
    machine.nodeboot("run").exits(0).never_says("localhost");
    assert!(
        machine
            .trace()
            .contains(&format!("--node-name={NODE_NAME}"))
    );
    let (ours, flag) = (
        machine.read(DROP_IN),
        format!("--hostname-override={NODE_NAME}"),
    );
    assert!(ours.contains(&flag));
    let written = format!("KUBELET_KUBEADM_ARGS=\"{flag}\"");
    machine.write("var/lib/kubelet/kubeadm-flags.env", &written);
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.read(DROP_IN), ours);
}

#[test]
fn a_host_name_that_is_only_late_does_not_rename_a_node_that_has_joined() {
    let with_id = format!("{NODE_NAME}-1a2b3c4d");
    for (first, joined_as, given) in [
        ("worker-7", "worker-7", Value::Null),
        ("localhost", &with_id, NODE_NAME.into()),
    ] {
        let machine = agent("k3s", "");
        machine.certify(K3S_KUBECONFIG, joined_as);
        for host_name in [first, "localhost"] {
            machine.reboot();
            machine.write(HOST_NAME, host_name);
            machine.turn_ready();
            machine.nodeboot("run").exits(0);
            let ours = machine.read("etc/rancher/k3s/config.yaml.d/zz-nodeboot.yaml");
            let ours: Value = serde_json::from_str(&ours).unwrap();
            assert_eq!(ours["node-name"], given);
        }
    }
}

#[test]
fn a_clone_does_not_join_under_the_name_that_kubeadm_wrote_down_for_its_original() {
    let machine = kubeadm_image(CLUSTER);
    machine.nodeboot("run").exits(0);
    let written = "KUBELET_KUBEADM_ARGS=\"--hostname-override=original\"";
    machine.write("var/lib/kubelet/kubeadm-flags.env", written);
    machine.become_instance("i-0fedcba9876543210");
    machine.write(HOST_NAME, "clone");
    machine.nodeboot("run").exits(0);
    assert!(machine.trace().contains("--node-name=clone"));
}
