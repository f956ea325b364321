//! The operator's unit is read as systemd reads it.

use super::{DROP_IN, HOST_NAME, UNIT, kubeadm_image};
use crate::support::{script, units};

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
    ] {
        let machine = kubeadm_image("taints = ['ours:NoSchedule']");
        machine.write("opt/closed", "#!/bin/sh\nexec kubelet\n");
        machine.write("opt/open", "#!/bin/sh\nexec kubelet \"$@\"\n");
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
        let machine = kubeadm_image(setting);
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
    let taint = "taints = ['ours:NoSchedule']\n";
    let joined = kubeadm_image(taint);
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
fn a_drop_in_that_replaces_the_command_after_nodeboots_is_named() {
    let machine = kubeadm_image("");
    machine.write(
        "etc/systemd/system/kubelet.service.d/zzz.conf",
        "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet\n",
    );
    (machine.nodeboot("plan").exits(0)).says("zzz.conf replaces the command");
}
