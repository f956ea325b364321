//! The ways in which distributions run cloud-init. nodeadm waits for all of it, so they decide much
//! of the comparison.

use super::side::disable;
use crate::testbed::guest::GuestBuilder;

fn drop_in(image: GuestBuilder, service: &str, text: &str) -> GuestBuilder {
    let path = format!("/etc/systemd/system/{service}.service.d/benchmark.conf");
    image.file(&path, text)
}

/// A process for each stage, as in the older cloud-init of Amazon Linux 2023.
pub fn in_stages(mut image: GuestBuilder) -> GuestBuilder {
    for (service, arguments) in [
        ("cloud-init-local", "init --local"),
        ("cloud-init-network", "init"),
        ("cloud-config", "modules --mode=config"),
        ("cloud-final", "modules --mode=final"),
    ] {
        let text = format!(
            "[Unit]\nAfter=systemd-remount-fs.service\n\
             [Service]\nExecStart=\nExecStart=/usr/bin/cloud-init {arguments}\n"
        );
        image = drop_in(image, service, &text);
    }
    image.symlink("/etc/systemd/system/cloud-init-main.service", "/dev/null")
}

/// Puts back the orderings that the guest's image drops, and disables what would then be a cycle.
pub fn in_debians_order(mut image: GuestBuilder) -> GuestBuilder {
    for (service, order) in [
        ("cloud-init-local", "Before=sysinit.target"),
        ("cloud-init-network", "Before=sysinit.target"),
        ("cloud-final", "After=multi-user.target"),
    ] {
        image = drop_in(image, service, &format!("[Unit]\n{order}\n"));
    }
    let services = ["nodeadm-boot-hook", "nodeadm-config", "nodeadm-run"];
    services.into_iter().fold(image, disable)
}
