//! What a rehearsal's machine has installed, to suit its flavor.

use anyhow::Result;
use nix::unistd::{getegid, geteuid};

use super::machine::Machine;
use crate::plan::flavor::eks::CREDENTIAL_PROVIDER;
use crate::plan::runtime::NVIDIA_RUNTIME;
use crate::spec::{DerivedFact, Environment, Fact, FlavorName, Spec};

/// A machine that is to play several flavors gets the image of the last that needs one.
pub fn install(machine: &Machine, flavors: &[FlavorName]) -> Result<()> {
    let command = flavors.iter().rev().find_map(|flavor| match flavor {
        FlavorName::Eks => Some("/usr/bin/kubelet $NODEADM_KUBELET_ARGS"),
        FlavorName::Kubeadm => Some("/usr/bin/kubelet $KUBELET_KUBEADM_ARGS"),
        // CCE's installer is taken to have done its part.
        FlavorName::Cce => Some("kubelet --hostname-override=10.0.0.5"),
        _ => None,
    });
    let service = command.map(|command| format!("[Service]\nExecStart={command}\n"));
    machine.write(
        "/usr/lib/systemd/system/kubelet.service",
        service.as_deref().unwrap_or("[Unit]\n"),
    )?;
    if !flavors.contains(&FlavorName::Eks) {
        return Ok(());
    }
    machine.add_link(
        "/etc/eks/kubelet-version.txt",
        machine.shape.get(DerivedFact::KubeletVersion),
    )?;
    machine.add_link(
        "/etc/eks/containerd-version.txt",
        machine.shape.get(DerivedFact::ContainerdVersion),
    )?;
    if machine.shape.get(Fact::Accelerator) == "nvidia" {
        machine.add_link(NVIDIA_RUNTIME, "")?;
    }
    machine.add_link("/etc/eks/pause.tar", "")?;
    machine.add_link(CREDENTIAL_PROVIDER, "")
}

/// Each maker's PCI vendor, class and device.
const ACCELERATORS: [(&str, [&str; 3]); 5] = [
    ("amd", ["0x1002", "0x038000", "0x7362"]),
    ("ascend", ["0x19e5", "0x120000", "0xd100"]),
    ("habana", ["0x1da3", "0x120000", "0x1000"]),
    ("neuron", ["0x1d0f", "0x088000", "0x7264"]),
    ("nvidia", ["0x10de", "0x030200", "0x2237"]),
];

pub fn install_hardware(machine: &Machine) -> Result<()> {
    let shape = &machine.shape;
    let accelerator = (ACCELERATORS.iter()).find(|it| it.0 == shape.get(Fact::Accelerator));
    let values = accelerator.iter().flat_map(|it| it.1);
    for (name, value) in ["vendor", "class", "device"].iter().zip(values) {
        machine.write(&format!("/sys/bus/pci/devices/0000:00:1e.0/{name}"), value)?;
    }
    if let Ok(count @ 1..) = shape.get(Fact::Vcpus).parse::<u16>() {
        machine.write(
            "/sys/devices/system/cpu/online",
            &format!("0-{}", count - 1),
        )?;
    }
    if let Ok(mib) = shape.get(Fact::MemoryMib).parse::<u32>() {
        machine.write(
            "/proc/meminfo",
            &format!("MemTotal: {} kB", u64::from(mib) << 10),
        )?;
    }
    Ok(())
}

/// The kernel is taken to have every setting that is asked for, and the image every owner. Those
/// all have the caller's own ids, since nobody else's files can be made without root.
pub fn install_system(machine: &Machine, specs: &[&Spec]) -> Result<()> {
    let (mut users, mut groups) = (String::new(), String::new());
    for spec in specs {
        for name in spec.system.sysctls.keys() {
            machine.write(&name.path(), "")?;
        }
        for size in spec.system.hugepages.keys() {
            machine.write(&format!("{}/nr_hugepages", size.folder()), "0")?;
        }
        for owner in spec.files.iter().flat_map(|it| &it.owner) {
            let (user, group) = owner.names();
            users += &format!("{user}:x:{}\n", geteuid());
            groups += &format!("{group}:x:{}\n", getegid());
        }
    }
    if !users.is_empty() {
        machine.add_link("/etc/passwd", &users)?;
        machine.add_link("/etc/group", &groups)?;
    }
    Ok(())
}

/// A unit that is named, and not given, is taken to be installed. So are the resolver and, where
/// there are images, containerd.
pub fn install_services(machine: &Machine, specs: &[&Spec]) -> Result<()> {
    let named = specs.iter().flat_map(|spec| spec.environment.0.keys());
    let runtime = specs
        .iter()
        .any(|it| !it.images.pull.is_empty())
        .then_some("containerd");
    let named = (named.map(|name| name.as_str()).chain(runtime)).chain(["systemd-resolved"]);
    let services = named.filter(|name| *name != Environment::DEFAULT);
    let declared = || specs.iter().flat_map(|spec| &spec.units);
    let restarted = specs
        .iter()
        .flat_map(|spec| &spec.files)
        .flat_map(|it| &it.restart);
    let units = declared()
        .map(|it| &it.name)
        .chain(restarted)
        .map(ToString::to_string);
    for unit in services.map(|name| format!("{name}.service")).chain(units) {
        let path = format!("/usr/lib/systemd/system/{unit}");
        let is_given = declared().any(|it| it.name.as_str() == unit && it.content.is_some());
        if !is_given && !machine.files.path(&path).exists() {
            machine.add_link(&path, "[Unit]\n")?;
        }
    }
    Ok(())
}
