//! Images that nodeboot did not build: older programs, absent ones, and another provisioner.

use super::{UNIT, kubeadm_image};
use crate::support::{CLUSTER, Machine, on_files, script};

#[test]
fn units_are_written_as_the_images_systemd_takes_them() {
    let proxy = "HTTPS_PROXY = 'http://me:a%40b@proxy.example'";
    for (library, program, password) in [
        (
            "usr/lib/systemd/other.so",
            "/usr/local/bin/kubelet",
            "a%40b",
        ),
        (
            "usr/lib/systemd/libsystemd-shared-239.so",
            "kubelet",
            "a%40b",
        ),
        (
            "usr/lib64/systemd/libsystemd-shared-252-46.el9.so",
            "kubelet",
            "a%%40b",
        ),
    ] {
        let config = format!("{CLUSTER}[environment]\ndefault.{proxy}\nkubelet.{proxy}");
        let machine = Machine::new(&config);
        for path in ["usr/lib/systemd/systemd", "usr/local/bin/kubelet", library] {
            machine.write(path, "");
        }
        machine.nodeboot("run --skip start").exits(0);
        assert!((machine.kubelet_drop_in()).contains(&format!("ExecStart=\"{program}\"")));
        let environment = |of: &str| machine.read(&format!("etc/systemd/{of}.d/environment.conf"));
        assert!(environment("system.conf").contains(password));
        assert!(environment("system/kubelet.service").contains("a%%40b"));
    }
}

#[test]
fn ignitions_user_data_is_left_to_it() {
    let ignition =
        "{\n\t\"ignition\": {\"version\": \"3.4.0\"},\n\t\"storage\": {\"files\": []}\n}";
    let machine = Machine::new(CLUSTER);
    machine.cloud.model().user_data = Some(ignition.into());
    machine.nodeboot("run").exits(0).never_says("warning");
    on_files("check", &[CLUSTER, ignition]).exits(0);
    (on_files("check", &[ignition]).exits(2)).says("no configuration was found");
}

#[test]
fn a_resolver_with_no_systemd_resolved_fails_with_the_cause_until_it_is_taken_out() {
    let machine = Machine::new(&["resolver.nameservers = ['10.0.0.2']", CLUSTER].concat());
    let unit = machine.path("usr/lib/systemd/system/systemd-resolved.service");
    std::fs::remove_file(unit).unwrap();
    let cause = "[resolver] needs systemd-resolved";
    machine.nodeboot("plan").says(cause);
    for _ in 0..2 {
        machine.nodeboot("run").exits(1).says(cause);
    }
    assert!(!machine.kubelet_runs());
    machine.configure(CLUSTER);
    machine.nodeboot("run").exits(0);
    assert!(!machine.systemctl().concat().contains("resolved"));
}

#[test]
fn an_agent_that_does_not_join_has_its_last_distinct_lines_shown() {
    let machine = Machine::new("[kubelet]\nflavor = 'k3s'\nready-timeout = '1s'");
    let round = |second: u32| {
        let time = format!("time=\"2026-01-01T00:00:{second:02}Z\"");
        format!(
            "{time} level=error msg=\"failed to get CA certs\"\n\
             {time} level=info msg=\"Waiting: Node password rejected\"\n"
        )
    };
    machine.write("testbed/journal", &String::from_iter((0..20).map(round)));
    machine.nodeboot("run").exits(1);
    let error = machine.status()["error"].to_string();
    for words in ["failed to get CA certs", "Node password rejected"] {
        assert_eq!(error.matches(words).count(), 1, "{error}");
    }
}

#[test]
fn a_kubelet_too_old_to_merge_drop_ins_is_warned_of() {
    for (flavor, program, version, is_old) in [
        ("kubeadm", "kubelet", "Kubernetes v1.28.15", true),
        ("kubeadm", "kubelet", "Kubernetes v1.29.0", false),
        ("kubeadm", "kubelet", "not yet installed", false),
        ("k3s", "k3s", "k3s version v1.31.4+k3s1", true),
        ("rke2", "rke2", "rke2 version v1.32.0+rke2r1", false),
    ] {
        let machine = kubeadm_image("");
        machine.configure(&format!(
            "[kubelet]\nflavor = '{flavor}'\nconfig.podPidsLimit = 9"
        ));
        machine.program(program, &format!("#!/bin/sh\necho {version}\n"));
        let log = machine.nodeboot("run --skip start").exits(0).stderr;
        assert_eq!(log.contains("does not merge drop-ins"), is_old, "{log}");
    }
}

#[test]
fn a_new_node_does_not_join_with_such_a_kubelet_unless_a_script_upgrades_it() {
    let machine = kubeadm_image(&["config.podPidsLimit = 9", CLUSTER].concat());
    let note = "etc/eks/kubelet-version.txt";
    machine.write(note, "v1.28.15");
    (machine.nodeboot("run").exits(1)).says("not started, because kubelet 1.28.15 does not merge");
    assert!(!machine.kubelet_runs());

    let body = format!("echo v1.30.1 > {}", machine.path(note).display());
    let upgrade = script("upgrade", "pre-kubelet", &body);
    machine.write("etc/nodeboot/conf.d/upgrade.toml", &upgrade);
    machine.nodeboot("run").exits(0);
    assert!(machine.kubelet_runs());
}

#[test]
fn the_kubelet_that_is_asked_for_its_version_is_the_units() {
    for (in_unit, on_path) in [("1.28.9", "1.33.1"), ("1.33.1", "1.28.9")] {
        let machine = kubeadm_image("config.podPidsLimit = 9");
        let says = |version| format!("#!/bin/sh\necho Kubernetes v{version}\n");
        machine.program("kubelet", &says(in_unit));
        std::fs::create_dir(machine.path("opt")).unwrap();
        let (draft, path) = (
            machine.path("testbed/bin/kubelet"),
            machine.path("opt/kubelet"),
        );
        std::fs::rename(draft, path).unwrap();
        machine.program("kubelet", &says(on_path));
        machine.write(
            UNIT,
            "[Service]\nExecStart=/usr/bin/nice -n -5 /opt/kubelet\n",
        );
        let log = machine.nodeboot("run --skip start").exits(0).stderr;
        assert_eq!(
            log.contains("1.28.9 does not merge"),
            in_unit == "1.28.9",
            "{log}"
        );
    }
}
