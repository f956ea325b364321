//! A slow link and a slow disk. Both are slowed inside the guest, since a delay on the host costs
//! a busy guest almost nothing by its own clock.

use anyhow::{Context, Result};

use crate::testbed::guest::GuestBuilder;
use crate::testbed::registry::Registry;

const FETCH_SECONDS: u64 = 4;
/// A full Ethernet frame, and how much of the stream it carries.
const FRAME: u64 = 1514;
const PAYLOAD: u64 = 1460;

pub const LINK_WAS_SLOW: &str = "tc -statistics qdisc show dev slow | grep 'overlimits [1-9]'";
/// A hundred reads take over 0.3 s.
pub const ROOT_DISK_IS_SLOW: &str = "began=${EPOCHREALTIME/./}
    dd if=/usr/bin/kubelet of=/dev/null iflag=direct bs=4k count=100
    ((${EPOCHREALTIME/./} - began > 300000))";

/// Queues what comes from the registry, so that its image takes [`FETCH_SECONDS`] to arrive.
pub fn link(image: GuestBuilder, registry: &Registry) -> Result<GuestBuilder> {
    // The image is this one program, uncompressed.
    let size = std::fs::metadata("/bin/busybox")?.len();
    let bits_a_second = size * FRAME / PAYLOAD * 8 / FETCH_SECONDS;
    let host = registry.host();
    let (_, port) = host.split_once(':').context("the registry has no port")?;
    let rules = format!(
        "qdisc add dev slow root tbf rate {bits_a_second}bit burst 8kb limit 8mb\n\
         qdisc add dev eth0 ingress\n\
         filter add dev eth0 ingress protocol ip u32 match ip sport {port} 0xffff \
         action mirred egress redirect dev slow\n"
    );
    let unit = "[Unit]\nBefore=containerd.service\n\
                [Service]\nType=oneshot\nRemainAfterExit=yes\n\
                ExecStart=ip link add slow up type ifb\nExecStart=tc -batch /etc/slow-link\n\
                [Install]\nWantedBy=multi-user.target\n";
    Ok(image
        .file("/etc/slow-link", rules)
        .file("/usr/lib/systemd/system/slow-link.service", unit)
        .enable("slow-link.service"))
}

pub fn root_disk(image: GuestBuilder) -> GuestBuilder {
    image.executable("/usr/sbin/init", include_str!("slow-root"))
}
