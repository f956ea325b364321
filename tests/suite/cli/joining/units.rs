//! The operator's unit is read as systemd reads it.

use super::{DROP_IN, HOST_NAME, KUBELET_CONF, UNIT, kubeadm_image};
use crate::support::{CLUSTER, Machine, script, units};

#[test]
fn the_kubelets_arguments_are_those_that_systemd_gives_it() {
    for case in units::cases() {
        let machine = kubeadm_image("");
        machine.write(HOST_NAME, units::HOST_NAME);
        (case.files.iter()).for_each(|(path, text)| machine.write(path, text));
        (machine.nodeboot("run --skip start").exits(0)).never_says("warning");
        assert_eq!(machine.status()["node"], case.name);
    }
}

#[test]
fn a_commented_line_is_left_out_of_the_command_that_is_repeated() {
    let machine = kubeadm_image("taints = ['ours:NoSchedule']");
    machine.write(
        UNIT,
        "[Service]\nEnvironment=KEY=theirs\nExecStart=/usr/bin/kubelet \\\n\
         --register-with-taints=${KEY}:NoSchedule \\\n# --dead \\\n--v=2\n",
    );
    machine.nodeboot("run --skip start").exits(0);
    let ours = machine.read(DROP_IN);
    assert!(ours.contains("=${KEY}:NoSchedule  --v=2 \\\n") && !ours.contains("dead"));
    assert!(ours.contains("taints=theirs:NoSchedule,ours:NoSchedule"));
}

#[test]
fn a_wrapper_that_would_swallow_the_flags_is_named() {
    for (command, swallows) in [
        ("/bin/sh -c 'exec kubelet --v=2 >> /var/log/kubelet'", true),
        ("/bin/bash -ec /usr/bin/kubelet", true),
        ("/bin/sh -c 'exec kubelet \"$$@\"'", true),
        ("/bin/sh -c 'exec kubelet \"$$@\"' kubelet", false),
        ("/opt/closed", true),
        ("/bin/bash /opt/closed", true),
        ("/opt/open", false),
        ("/usr/bin/ionice -c2 /usr/bin/kubelet --v=2", false),
        ("/opt/kubelet-1.31", false),
        ("/usr/bin/nice -n -5 /opt/closed", true),
        ("/usr/bin/env A=/b bash /opt/closed", true),
        ("numactl --interleave=all /bin/sh -c 'exec kubelet'", true),
        ("/bin/bash -euo pipefail -c kubelet", true),
        ("/bin/ash -c kubelet", true),
        ("/usr/bin/su root -c kubelet", true),
        ("/usr/bin/flock /run/kubelet.lock -c kubelet", true),
        ("/usr/local/bin/kubelet", true),
        ("/opt/talkative", true),
        ("numactl --interleave=all /usr/bin/kubelet", false),
        ("chrt --rr 10 taskset -c 0-3 start-kubelet", false),
        ("/usr/bin/flock /run/kubelet.lock /usr/bin/kubelet", false),
        ("kubelet-1.33", false),
        ("/bin/bash --login -- /opt/open", false),
        ("/bin/bash -c -- 'exec kubelet \"$$@\"' kubelet", false),
        ("/opt/python", false),
        ("/opt/array", false),
        ("/opt/loop", false),
    ] {
        let machine = kubeadm_image("taints = ['ours:NoSchedule']");
        for (path, body) in [
            ("opt/closed", "exec kubelet"),
            ("opt/open", "exec kubelet \"$@\""),
            ("usr/bin/start-kubelet", "exec kubelet \"$@\""),
            ("usr/local/bin/kubelet", "exec /opt/real-kubelet --v=2"),
            (
                "opt/talkative",
                "log() { echo \"$*\"; }\n# Not \"$@\".\nkubelet",
            ),
            ("opt/array", "all=(--v=2 \"$@\")\nkubelet \"${all[@]}\""),
            ("opt/loop", "for one; do all+=\" $one\"; done\nkubelet $all"),
        ] {
            machine.write(path, &format!("#!/bin/bash\n{body}\n"));
        }
        machine.write("opt/python", "#!/usr/bin/python3\nrun(sys.argv)\n");
        machine.write(UNIT, &format!("[Service]\nExecStart={command}\n"));
        let log = machine.nodeboot("run --skip start").exits(0).stderr;
        let is_named = log.contains("kubelet.service starts the kubelet through a wrapper");
        assert_eq!(is_named, swallows, "{command}: {log}");
    }
}

const WRAPPED: &str = "[Service]\nExecStart=/bin/sh -c 'exec kubelet'\n";

#[test]
fn a_new_node_does_not_join_through_a_wrapper_that_would_lose_a_setting() {
    for (setting, joins) in [
        ("taints = ['ours:NoSchedule']", false),
        ("max-pods = 20", false),
        ("flags = ['--v=2']", false),
        ("config.podPidsLimit = 9", false),
        ("labels.team = 'a'", true),
    ] {
        let machine = kubeadm_image(&[setting, CLUSTER].concat());
        machine.write(UNIT, WRAPPED);
        let plan = machine.nodeboot("plan").stdout;
        assert_eq!(
            plan.contains("the kubelet is not started"),
            !joins,
            "{plan}"
        );
        (machine.nodeboot("run").exits(i32::from(!joins))).says("through a wrapper");
        assert_eq!(machine.kubelet_runs(), joins, "{setting}");
    }
}

#[test]
fn a_wrapper_stops_neither_a_node_that_has_joined_nor_one_whose_script_replaces_it() {
    let taint = ["taints = ['ours:NoSchedule']", CLUSTER].concat();
    let joined = kubeadm_image(&taint);
    joined.nodeboot("run").exits(0);
    joined.write(UNIT, WRAPPED);
    joined.reboot();
    joined.nodeboot("run").exits(0).says("through a wrapper");
    assert!(joined.kubelet_runs());

    let mended = kubeadm_image("");
    let (unit, sound) = (mended.path(UNIT), mended.path("sound"));
    std::fs::rename(&unit, &sound).unwrap();
    mended.write(UNIT, WRAPPED);
    let body = format!("cp {} {}", sound.display(), unit.display());
    let mend = script("mend", "pre-kubelet", &body);
    mended.configure(&format!("[kubelet]\nflavor = 'kubeadm'\n{taint}{mend}"));
    mended.nodeboot("run").exits(0);
    assert!(mended.kubelet_runs() && !mended.read(DROP_IN).contains("/bin/sh"));
}

#[test]
fn a_node_that_joined_without_nodeboot_is_not_new_and_its_clone_is() {
    let machine = kubeadm_image("taints = ['ours:NoSchedule']");
    machine.write(UNIT, WRAPPED);
    machine.certify(KUBELET_CONF, "worker-7");
    machine.nodeboot("run").exits(0).says("through a wrapper");
    machine.become_instance("i-0fedcba9876543210");
    machine.reboot();
    (machine.nodeboot("run").exits(1)).says("the kubelet is not started");
}

#[test]
fn the_taints_that_a_wrapper_gives_are_kept() {
    let machine = kubeadm_image("taints = ['ours:NoSchedule']");
    let wrapper = "#!/bin/sh\nA=b exec nice kubelet --config-dir $FOLDER \\\n\
                   --register-with-taints=theirs:NoSchedule \"$@\"\n";
    machine.write("opt/open", wrapper);
    machine.write(UNIT, "[Service]\nExecStart=/opt/open\n");
    machine.nodeboot("run --skip start").exits(0);
    let ours = machine.read(DROP_IN);
    assert!(
        ours.contains("taints=theirs:NoSchedule,ours:NoSchedule") && !ours.contains("config-dir")
    );
}

#[test]
fn a_drop_in_that_replaces_the_command_after_nodeboots_is_named() {
    for name in ["zzz.conf", "zzz-after-nodeboot.conf"] {
        for machine in [kubeadm_image(""), Machine::new(CLUSTER)] {
            machine.write(
                &format!("etc/systemd/system/kubelet.service.d/{name}"),
                "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet\n",
            );
            (machine.nodeboot("plan").exits(0)).says(&format!("{name} replaces the command"));
        }
    }
}

#[test]
fn a_comment_in_another_encoding_hides_nothing() {
    let machine = kubeadm_image("taints = ['ours:NoSchedule']");
    machine.write("etc/default/kubelet", "");
    for (path, text) in [
        (
            UNIT,
            "[Service]\nEnvironmentFile=/etc/default/kubelet\nExecStart=/opt/kubelet $MORE\n",
        ),
        (
            "etc/default/kubelet",
            "MORE=--register-with-taints=theirs:NoSchedule\n",
        ),
    ] {
        std::fs::write(
            machine.path(path),
            [b"# caf\xe9\n", text.as_bytes()].concat(),
        )
        .unwrap();
    }
    machine.nodeboot("run --skip start").exits(0);
    assert!((machine.read(DROP_IN)).contains("taints=theirs:NoSchedule,ours:NoSchedule"));
}

#[test]
fn a_launchers_options_are_not_taken_for_the_agents() {
    for (command, folder) in [
        (
            "/usr/bin/taskset -c 0-3 /usr/local/bin/k3s agent",
            "etc/rancher/k3s/config.yaml.d",
        ),
        ("ionice -c 2 k3s agent -c /opt/k3s.yaml", "opt/k3s.yaml.d"),
        (
            "/bin/sh -c 'exec k3s agent'",
            "etc/rancher/k3s/config.yaml.d",
        ),
        (
            "/bin/sh -c 'exec k3s agent --config /opt/k3s.yaml'",
            "opt/k3s.yaml.d",
        ),
    ] {
        let machine = Machine::new("[kubelet]\nflavor = 'k3s'\ntaints = ['ours:NoSchedule']");
        let unit = format!("[Service]\nExecStart={command}\n");
        machine.write("etc/systemd/system/k3s-agent.service", &unit);
        machine.nodeboot("run --skip start").exits(0);
        let ours = machine.read(&format!("{folder}/zz-nodeboot.yaml"));
        assert!(ours.contains("ours:NoSchedule"), "{command}");
    }
}
