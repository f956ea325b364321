//! What a rehearsal's machine has installed, to suit its flavor.

use anyhow::Result;

use super::machine::Machine;
use crate::plan::flavor::eks::CREDENTIAL_PROVIDER;
use crate::platform::aws::capacity::InstanceType;
use crate::spec::{Environment, FlavorName, Spec};

/// A machine that is to play several flavors gets the image of the last that needs one.
pub fn install(machine: &Machine, flavors: &[FlavorName], instance_type: &str) -> Result<()> {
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
    machine.add_link("/etc/eks/kubelet-version.txt", "v1.35.0")?;
    machine.add_link("/etc/eks/containerd-version.txt", "2.1.0")?;
    machine.add_link("/etc/eks/pause.tar", "")?;
    machine.add_link(CREDENTIAL_PROVIDER, "")?;
    if let Some(known) = InstanceType::built_in(instance_type).filter(|it| it.vcpus > 0) {
        machine.write(
            "/sys/devices/system/cpu/online",
            &format!("0-{}", known.vcpus - 1),
        )?;
        machine.write(
            "/proc/meminfo",
            &format!("MemTotal: {} kB", u64::from(known.memory_mib) << 10),
        )?;
    }
    Ok(())
}

/// A service that is given an environment is taken to be installed, and so is the resolver.
pub fn install_services(machine: &Machine, specs: &[&Spec]) -> Result<()> {
    let named = specs.iter().flat_map(|spec| spec.environment.0.keys());
    let named = named.map(|name| name.as_str()).chain(["systemd-resolved"]);
    for service in named.filter(|name| *name != Environment::DEFAULT) {
        let path = format!("/usr/lib/systemd/system/{service}.service");
        if !machine.files.path(&path).exists() {
            machine.add_link(&path, "[Unit]\n")?;
        }
    }
    Ok(())
}
