//! The operator's unit is read as systemd reads it.

use super::{DROP_IN, HOST_NAME, UNIT, kubeadm_image};
use crate::support::units;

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

#[test]
fn a_drop_in_that_replaces_the_command_after_nodeboots_is_named() {
    let machine = kubeadm_image("");
    machine.write(
        "etc/systemd/system/kubelet.service.d/zzz.conf",
        "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet\n",
    );
    (machine.nodeboot("plan").exits(0)).says("zzz.conf replaces the command");
}
