//! Recognising the machine from its firmware, without the network.

use super::Cloud;
use crate::host::Host;
use crate::input::BadConfiguration;

fn field(host: &Host, name: &str) -> String {
    let value = host.attribute(format!("/sys/class/dmi/id/{name}"));
    value.unwrap_or_default()
}

pub fn detect(host: &Host) -> Result<Cloud, BadConfiguration> {
    let xen_uuid = host.attribute("/sys/hypervisor/uuid").unwrap_or_default();
    recognise(|name| field(host, name), &xen_uuid).ok_or_else(|| {
        BadConfiguration::new(format!(
            "this machine's DMI vendor, {:?}, is no cloud that nodeboot knows; \
             name one with --platform aws|azure|cce",
            field(host, "sys_vendor")
        ))
    })
}

/// The product UUID is no evidence: one in 2048 random ones looks like EC2's.
fn recognise(field: impl Fn(&str) -> String, xen_uuid: &str) -> Option<Cloud> {
    // The tags come first, since Huawei's older hosts run Xen too, and Hyper-V is not only Azure.
    match field("chassis_asset_tag").as_str() {
        "7783-7084-3265-9085-8269-3286-77" => return Some(Cloud::Azure),
        "HUAWEICLOUD" | "OpenTelekomCloud" => return Some(Cloud::Cce),
        _ => {}
    }
    let nitro = field("sys_vendor") == "Amazon EC2" || field("bios_vendor") == "Amazon EC2";
    let xen = field("bios_version").contains("amazon") || xen_uuid.starts_with("ec2");
    (nitro || xen).then_some(Cloud::Aws)
}

/// Stays the same across reboots, and differs between machines made from one image.
pub fn fingerprint(host: &Host) -> String {
    match field(host, "board_asset_tag") {
        instance_id if instance_id.starts_with("i-") => instance_id,
        _ => field(host, "product_uuid").to_lowercase(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Option<Cloud> {
        recognise(
            |asked| if asked == name { value } else { "" }.to_owned(),
            "",
        )
    }

    #[test]
    fn nitro_and_xen_are_ec2_and_plain_qemu_is_nothing() {
        assert_eq!(with("sys_vendor", "Amazon EC2"), Some(Cloud::Aws));
        assert_eq!(with("bios_version", "4.2.amazon"), Some(Cloud::Aws));
        assert_eq!(
            recognise(|_| String::new(), "ec2e1916-9099"),
            Some(Cloud::Aws)
        );
        assert_eq!(with("sys_vendor", "QEMU"), None);
        assert_eq!(with("sys_vendor", "Xen"), None);
    }

    #[test]
    fn azure_and_huawei_are_known_by_their_tags_alone() {
        let tagged = |tag| with("chassis_asset_tag", tag);
        assert_eq!(
            tagged("7783-7084-3265-9085-8269-3286-77"),
            Some(Cloud::Azure)
        );
        assert_eq!(tagged("HUAWEICLOUD"), Some(Cloud::Cce));
        assert_eq!(tagged("OpenStack Nova"), None);
        assert_eq!(with("sys_vendor", "Microsoft Corporation"), None);
        let on_xen = |name: &str| match name {
            "chassis_asset_tag" => "OpenTelekomCloud".to_owned(),
            _ => String::new(),
        };
        assert_eq!(recognise(on_xen, "ec2e1916-9099"), Some(Cloud::Cce));
    }
}
