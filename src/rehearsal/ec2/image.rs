//! A machine of some instance type, started from the EKS image.

use std::os::unix::fs::symlink;

use anyhow::Result;

use crate::host::{Host, files};
use crate::kubelet::eks::image::CREDENTIAL_PROVIDER;
use crate::platform::aws::capacity::InstanceType;

/// What the image has under `/etc` is linked there, so that it is not shown as nodeboot's work.
pub fn install_eks_image(host: &Host, instance_type: &str) -> Result<()> {
    let write =
        |path: &str, text: &str| files::write(&host.path(path), text.as_bytes(), files::PUBLIC);
    write(
        "/usr/lib/systemd/system/kubelet.service",
        "[Service]\nExecStart=/usr/bin/kubelet $NODEADM_KUBELET_ARGS\n",
    )?;
    for (path, text) in [
        ("/etc/eks/kubelet-version.txt", "v1.35.0"),
        ("/etc/eks/containerd-version.txt", "2.1.0"),
        ("/etc/eks/pause.tar", ""),
        (CREDENTIAL_PROVIDER, ""),
    ] {
        let original = format!("/usr/share{path}");
        write(&original, text)?;
        std::fs::create_dir_all(host.path(path).with_file_name(""))?;
        symlink(host.path(original), host.path(path))?;
    }
    if let Some(machine) = InstanceType::built_in(instance_type).filter(|it| it.vcpus > 0) {
        write(
            "/sys/devices/system/cpu/online",
            &format!("0-{}", machine.vcpus - 1),
        )?;
        write(
            "/proc/meminfo",
            &format!("MemTotal: {} kB", u64::from(machine.memory_mib) << 10),
        )?;
    }
    Ok(())
}
