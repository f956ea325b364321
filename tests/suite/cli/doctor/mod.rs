//! `doctor`, on images that each lack one thing.

mod image;
mod ordering;

use serde_json::{Value, json};

use crate::support::eks::{multipart, whole_node_config};
use crate::support::{CANARY, CLUSTER, LIFECYCLE, Machine, script};
use image::{Image, LOCAL_UNITS, UNITS};

const VOLUME: &str = "[[volumes]]\ndevice = '/dev/xvdb'\nmount = '/data'\n";
const NODEADM_UNIT: &str = "[Service]\nType=oneshot\nExecStart=/usr/bin/nodeadm init --skip run\n";

#[test]
fn a_whole_image_passes_without_a_warning() {
    let image = Image::new();
    let config = format!(
        "{CLUSTER}{LIFECYCLE}{VOLUME}{}",
        script("a", "pre-kubelet", "true")
    );
    (image.doctor_for(&config).exits(0).never_says("warning"))
        .says("kubelet: /usr/bin/kubelet, version 1.34.1")
        .says("gate: holds kubelet.service")
        .says("is fit for this configuration, under the generic flavor");
    image.doctor(&[]).exits(0).never_says("warning");
    let user_data = multipart(&[&whole_node_config(""), "#!/bin/sh\ntrue"]);
    Image::eks()
        .doctor_for(&user_data)
        .exits(0)
        .never_says("warning");
}

#[test]
fn it_asks_the_cloud_nothing_and_changes_nothing() {
    let machine = Machine::eks(&whole_node_config(""));
    machine.configure("[cluster]\nname = 'prod'\n[kubelet]\nflavor = 'eks'\nlabels.a = '{tag.a}'");
    let before = machine.lasting_files();
    (machine
        .nodeboot("doctor")
        .exits(1)
        .says("containerd.service"))
    .never_says("{tag.a}");
    assert_eq!(machine.lasting_files(), before);
    assert!(machine.cloud.requests().is_empty() && machine.systemctl().is_empty());
}

#[test]
fn a_missing_mkfs_fails_only_a_configuration_that_needs_it() {
    let image = Image::new();
    image.remove("/usr/bin/mkfs.xfs");
    (image.doctor_for(VOLUME).exits(1))
        .says("there is no mkfs.xfs, which is needed for the volume /data")
        .says("fix: install xfsprogs");
    image.doctor_for(CLUSTER).exits(0).never_says("mkfs.xfs");
    image.doctor(&[]).exits(0).says("warning  mkfs.xfs");
    image.write("/etc/nodeboot/conf.d/disk.toml", VOLUME);
    image.doctor(&[]).exits(1).says("failed   mkfs.xfs");
}

#[test]
fn each_kind_of_volume_script_and_secret_names_its_own_programs() {
    let image = Image::new();
    let token = format!("bootstrap-token = {{ command = ['vault-read', '{CANARY}'] }}");
    for (config, program) in [
        (format!("{VOLUME}filesystem = 'ext4'"), "mkfs.ext4"),
        (
            "[[volumes]]\nname = 's'\nlun = 1\nfilesystem = 'swap'".to_owned(),
            "mkswap",
        ),
        (
            "[[volumes]]\ninstance-store = true\nmount = '/d'".to_owned(),
            "mdadm",
        ),
        (
            "[[volume-groups]]\nname = 'g'\ndisks = [{ lun = 1 }]".to_owned(),
            "lvm",
        ),
        (
            script("a", "failed", "#!/usr/bin/env python3\npass"),
            "python3",
        ),
        (format!("[cluster]\n{token}"), "vault-read"),
        (format!("{CLUSTER}[kubelet]\nflavor = 'kubeadm'"), "kubeadm"),
        ("[kubelet]\nflavor = 'k3s'".to_owned(), "k3s-agent.service"),
        (
            format!("{CLUSTER}[resolver]\ndomains = ['a']"),
            "systemd-resolved.service",
        ),
    ] {
        let ran = image.doctor_for(&config).exits(1).never_says(CANARY);
        ran.says(&format!("failed   {program}: there is no {program}"));
    }
}

#[test]
fn a_missing_kubelet_is_named_unless_something_is_to_install_it() {
    let image = Image::new();
    image.remove("/usr/bin/kubelet");
    image.remove(&format!("{UNITS}/kubelet.service"));
    (image
        .doctor_for(CLUSTER)
        .exits(1)
        .says("failed   kubelet: there is no"))
    .says("install kubelet");
    image
        .doctor(&[])
        .exits(0)
        .says("warning  kubelet: there is no");
    image.doctor_for(VOLUME).exits(0).says("as a plain VM");
    image.doctor_for("[kubelet]\nflavor = 'cce'").exits(0);
    let installer = script("a", "pre-bootstrap", "apt-get install -y kubelet");
    (image.doctor_for(&format!("{CLUSTER}{installer}")).exits(0)).says("seems to install it");

    image.program("/opt/k8s/node-1.30", "Kubernetes v1.30.0");
    image.link("/opt/k8s/current", "/opt/k8s/node-1.30");
    let elsewhere = format!("{CLUSTER}[kubelet]\nprogram = '/opt/k8s/current'");
    (image.doctor_for(&elsewhere).exits(0)).says("kubelet: /opt/k8s/current, version 1.30.0");
}

#[test]
fn a_tool_that_is_too_old_is_named_with_the_version_to_get() {
    for (program, output, fix) in [
        (
            "mkfs.xfs",
            "mkfs.xfs version 3.2.2",
            "install xfsprogs 4.3 or later",
        ),
        (
            "wipefs",
            "wipefs from util-linux 2.20.1",
            "install util-linux 2.23 or later",
        ),
        ("systemctl", "systemd 208", "install systemd 219 or later"),
        (
            "kubelet",
            "Kubernetes v1.9.11",
            "install kubelet 1.29 or later",
        ),
    ] {
        let image = Image::new();
        image.program(&format!("/usr/bin/{program}"), output);
        (image
            .doctor_for(&format!("{CLUSTER}{VOLUME}"))
            .exits(1)
            .says("too old"))
        .says(fix);
    }
    let image = Image::new();
    image.program("/usr/bin/sfdisk", "sfdisk from util-linux 2.23.2");
    image.program("/usr/bin/mkfs.xfs", "nothing to see");
    (image.doctor_for(VOLUME).exits(0).says("warning  sfdisk")).says("gave no version");
}

#[test]
fn the_runtime_must_be_able_to_start_as_nodeboot_configures_it() {
    let (image, plain) = (Image::eks(), whole_node_config(""));
    image.program("/usr/bin/containerd", "containerd 1.7.27");
    let schema_3 = whole_node_config("containerd:\n  config: 'version = 3'");
    image
        .doctor_for(&schema_3)
        .exits(1)
        .says("containerd 1.7 cannot read");
    image.remove("/usr/sbin/runc");
    image
        .doctor_for(&plain)
        .exits(1)
        .says("there is no /usr/sbin/runc");
    image.drop_in("containerd.service", "[Unit]\nRequires=keys.service\n");
    (image.doctor_for(&plain)).says("no keys.service, which is needed by containerd.service");
    image.mask("containerd.service");
    image
        .doctor_for(&plain)
        .says("systemctl unmask containerd.service");
}

#[test]
fn nodeadm_fails_an_image_only_while_an_enabled_unit_runs_the_real_one() {
    let image = Image::eks();
    image.program("/usr/bin/nodeadm", "");
    image.program("/etc/eks/bootstrap.sh", "");
    image.write(&format!("{UNITS}/nodeadm-config.service"), NODEADM_UNIT);
    (image
        .doctor(&[])
        .exits(0)
        .says("warning  nodeadm: /usr/bin/nodeadm is not"))
    .says("warning  bootstrap.sh")
    .says("ask for the eks flavor");

    image.want("multi-user.target", "nodeadm-config.service");
    (image.doctor(&[]).exits(1))
        .says("nodeadm is still enabled: nodeadm-config.service")
        .says("fix: run packaging/packer/install.sh");
    image.drop_in(
        "nodeadm-config.service",
        "[Service]\nExecStart=\nExecStart=/usr/bin/true\n",
    );
    image.doctor(&[]).exits(0);
    let wrapped = "[Service]\nExecStart=\nExecStart=/bin/sh -c 'true && nodeadm \\\n init'\n";
    image.drop_in("nodeadm-config.service", wrapped);
    image.doctor(&[]).exits(1);
    image.mask("nodeadm-config.service");
    image.doctor(&[]).exits(0);

    image.replace_nodeadm();
    image.drop_in("nodeadm-config.service", "[Unit]\n");
    image.doctor(&[]).exits(0).never_says("warning");
    image.drop_in("nodeadm-config.service", wrapped);
    image.doctor(&[]).exits(0);
    let original = "[Service]\nExecStartPost=/usr/bin/nodeadm.replaced-by-nodeboot init\n";
    image.drop_in("nodeadm-config.service", original);
    image.doctor(&[]).exits(1).says("nodeadm is still enabled");
}

#[test]
fn a_gate_that_would_not_hold_is_named_with_the_file_to_blame() {
    let gate = "kubelet.service.d/10-nodeboot-gate.conf";
    let image = Image::new();
    // nodeboot then adds it for each boot.
    image.remove(&format!("{UNITS}/{gate}"));
    image.doctor_for(CLUSTER).exits(0).says("gate: holds");
    for (line, words) in [
        ("ConditionHost=", "50-local.conf clears the gate"),
        (
            "ConditionPathExists=|/etc",
            "50-local.conf is enough to let it through",
        ),
    ] {
        image.drop_in("kubelet.service", &format!("[Unit]\n{line}\n"));
        image.doctor_for(CLUSTER).exits(1).says(words);
    }
    image.drop_in("kubelet.service", "[Unit]\nConditionPathExists=/etc\n");
    image.doctor_for(CLUSTER).exits(0);
    image.mask(gate);
    image
        .doctor_for(CLUSTER)
        .exits(1)
        .says("is masked or has been changed");
    let unordered = "[Service]\nExecStart=/usr/bin/nodeboot run\n";
    image.write(&format!("{LOCAL_UNITS}/nodeboot.service"), unordered);
    image
        .doctor_for(CLUSTER)
        .exits(1)
        .says("add Before=kubelet.service");
}

#[test]
fn nodeboots_own_units_must_be_able_to_run_once_it_is_enabled() {
    let image = Image::new();
    image.mask("nodeboot-watch.service");
    image.doctor_for(CLUSTER).exits(0);
    image
        .doctor_for(LIFECYCLE)
        .exits(1)
        .says("no notice is answered");
    image.remove("/usr/bin/nodeboot");
    image
        .doctor_for(CLUSTER)
        .exits(1)
        .says("there is no /usr/bin/nodeboot");
    image.mask("nodeboot.service");
    image
        .doctor_for(CLUSTER)
        .exits(1)
        .says("systemctl unmask nodeboot.service");
    image.remove(&format!("{LOCAL_UNITS}/nodeboot.service"));
    image.remove(&format!(
        "{LOCAL_UNITS}/multi-user.target.wants/nodeboot.service"
    ));
    image
        .doctor_for(CLUSTER)
        .exits(0)
        .says("must call `nodeboot run`");
}

#[test]
fn json_is_printed_for_a_failure_too_and_bad_configuration_exits_2() {
    let image = Image::new();
    assert_eq!(image.doctor(&["--json"]).json()["flavor_is_guessed"], true);
    image.remove("/usr/bin/mkfs.xfs");
    image.write("/given", VOLUME);
    let ran = image.doctor(&["--json", "given"]).exits(1);
    let shown: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(
        (&shown["result"], &shown["flavor"]),
        (&json!("failed"), &json!(null))
    );
    let failure = json!({
        "subject": "mkfs.xfs",
        "outcome": "failed",
        "detail": "there is no mkfs.xfs, which is needed for the volume /data",
        "fix": "install xfsprogs",
    });
    assert!(shown["checks"].as_array().unwrap().contains(&failure));
    image.doctor_for("[kubelet]\nlables = 1").exits(2);
    image.doctor(&["absent"]).exits(2);
}

#[test]
fn links_that_lead_nowhere_and_units_without_end_do_not_hang_it() {
    let image = Image::new();
    image.link("/usr/local/bin", "/usr/local/bin/../bin");
    image.link(&format!("{LOCAL_UNITS}/a.service"), "a.service");
    image.want("multi-user.target", "a.service");
    image.write(
        &format!("{UNITS}/b@.service"),
        "[Unit]\nWants=b@%i-0.service b@%i-1.service\n",
    );
    image.drop_in("multi-user.target", "[Unit]\nWants=b@0.service\n");
    image.doctor_for(VOLUME).exits(0);
}

#[test]
fn a_script_that_calls_bootstrap_sh_needs_its_stand_in() {
    let image = Image::eks();
    let scripts =
        ["prod", "$CLUSTER"].map(|name| format!("#!/bin/sh\n/etc/eks/bootstrap.sh {name}"));
    for script in &scripts {
        let ran = image.doctor_for(script).exits(1);
        ran.says("a script calls bootstrap.sh");
    }
    let stand_in = "/usr/lib/nodeboot/stand-ins/bootstrap.sh";
    image.program(stand_in, "");
    image.link("/etc/eks/bootstrap.sh", stand_in);
    image.doctor_for(&scripts[0]).exits(0);
}

#[test]
fn a_wrapper_fails_only_a_configuration_that_would_lose_a_setting_to_it() {
    let image = Image::new();
    let wrapper = "[Service]\nExecStart=\nExecStart=/bin/sh -c 'exec kubelet'\n";
    image.drop_in("kubelet.service", wrapper);
    let kubeadm = "[kubelet]\nflavor = 'kubeadm'\n";
    image.doctor_for(kubeadm).says("warning  configuration");
    let tainted = format!("{kubeadm}taints = ['a:NoSchedule']");
    (image.doctor_for(&tainted).exits(1)).says("failed   configuration");
}

#[test]
fn a_kubelet_is_found_behind_a_launcher_and_a_drop_in_behind_a_link() {
    let (image, kubeadm) = (Image::new(), "[kubelet]\nflavor = 'kubeadm'\nmax-pods = 9");
    let start = |command: &str| format!("[Service]\nExecStart=\nExecStart={command}\n");
    image.drop_in(
        "kubelet.service",
        &start("/usr/bin/nice -n -5 /opt/kubelet"),
    );
    (image.doctor_for(kubeadm).exits(1)).says("there is no /opt/kubelet");
    image.program("/opt/kubelet", "Kubernetes v1.27.3");
    (image.doctor_for(kubeadm).exits(1)).says("1.27.3, which is too old");
    image.program("/opt/kubelet", "Kubernetes v1.33.0");
    image.doctor_for(kubeadm).exits(0);
    image.write("/opt/late.conf", &start("/opt/kubelet"));
    image.link(
        &format!("{LOCAL_UNITS}/kubelet.service.d/zzz.conf"),
        "/opt/late.conf",
    );
    (image.doctor_for(kubeadm).exits(1)).says("zzz.conf replaces the command");
}

#[test]
fn a_join_needs_its_configuration_file_and_a_runtime() {
    let image = Image::new();
    image.program("/usr/bin/kubeadm", "v1.34.1");
    let config = "[kubelet]\nflavor = 'kubeadm'\nkubeadm.config = '/etc/join.yaml'\n";
    (image.doctor_for(config).exits(1)).says("there is no /etc/join.yaml");
    let scripted = [config, &script("a", "pre-kubelet", "true")].concat();
    (image.doctor_for(&scripted).exits(0)).says("warning  kubeadm.config");
    image.write("/etc/join.yaml", "");
    image.doctor_for(config).exits(0).never_says("warning");
    image.remove(&format!("{UNITS}/containerd.service"));
    (image.doctor_for(config).exits(0)).says("warning  container runtime");
}

#[test]
fn the_size_of_the_machine_that_builds_the_image_counts_for_nothing() {
    let image = Image::eks();
    image.write("/sys/devices/system/cpu/online", "0");
    image.write("/proc/meminfo", "MemTotal: 900000 kB");
    (image.doctor_for(&whole_node_config("")).exits(0)).never_says("warning");
    let soci = whole_node_config("featureGates:\n  FastImagePull: true");
    (image.doctor_for(&soci).exits(1)).says("soci-snapshotter");
}
