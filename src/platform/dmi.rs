//! What the firmware says of the machine.

use crate::host::Host;

pub(super) fn field(host: &Host, name: &str) -> String {
    let value = host.attribute(format!("/sys/class/dmi/id/{name}"));
    value.unwrap_or_default()
}

/// Stays the same across reboots, and differs between machines made from one image.
pub fn fingerprint(host: &Host) -> String {
    match field(host, "board_asset_tag") {
        instance_id if instance_id.starts_with("i-") => instance_id,
        _ => field(host, "product_uuid").to_lowercase(),
    }
}
