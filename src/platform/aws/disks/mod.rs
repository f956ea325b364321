//! EBS volumes and instance store, on Nitro and on Xen.

mod nvme;

use anyhow::{Context, Result};
use async_trait::async_trait;

use crate::host::Host;
use crate::host::block::{Disk, access, padded_text};
use crate::platform::disk::{DiskIdentity, DiskNamer};

const AMAZON: [u8; 2] = 0x1d0f_u16.to_le_bytes();
const EBS: &str = "Amazon Elastic Block Store";
const INSTANCE_STORE: &str = "Amazon EC2 NVMe Instance Storage";

pub struct Ec2Disks;

#[async_trait(?Send)]
impl DiskNamer for Ec2Disks {
    async fn identify(&self, host: &Host, disk: &Disk) -> Result<DiskIdentity> {
        let mut identity = DiskIdentity::default();
        let from_sysfs = disk.serial.as_deref().and_then(volume_id);
        if disk.name.starts_with("xvd") {
            identity.declared_name = Some(disk.name.clone());
        } else if disk.model.as_deref() == Some(INSTANCE_STORE) {
            identity.instance_store = true;
        } else if disk.name.starts_with("nvme") && from_sysfs.is_some() {
            let asked = access::bounded(host, disk, |node, _| nvme::identify_controller(node));
            match asked.await.context("NVMe identify failed")? {
                Some(reply) => identity = decode(&reply),
                None => identity.volume_id = from_sysfs,
            }
        }
        Ok(identity)
    }
}

/// An EBS volume's serial number is its id without the hyphen.
fn volume_id(serial: &str) -> Option<String> {
    let digits = serial.strip_prefix("vol")?.trim_start_matches('-');
    Some(format!("vol-{digits}"))
}

fn decode(reply: &nvme::Reply) -> DiskIdentity {
    let is_ebs = reply.starts_with(&AMAZON) && padded_text(&reply[24..64]).as_deref() == Some(EBS);
    // The name has a /dev/ prefix only if the volume was attached after launch.
    let name = padded_text(&reply[3072..3104]).filter(|_| is_ebs);
    DiskIdentity {
        declared_name: name.map(|name| name.trim_start_matches("/dev/").to_owned()),
        volume_id: padded_text(&reply[4..24]).as_deref().and_then(volume_id),
        ..DiskIdentity::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(vendor: [u8; 2], model: &str, name: &str, padding: u8) -> nvme::Reply {
        let mut reply = [0; 4096];
        reply[..2].copy_from_slice(&vendor);
        reply[4..24].copy_from_slice(b"vol0123456789abcdef0");
        reply[24..64].copy_from_slice(format!("{model:40}").as_bytes());
        reply[3072..3104].fill(padding);
        reply[3072..3072 + name.len()].copy_from_slice(name.as_bytes());
        reply
    }

    #[test]
    fn a_declared_name_loses_its_prefix_and_padding() {
        for (stored, padding) in [("sdf", b' '), ("/dev/sdf", b' '), ("/dev/sdf", 0)] {
            let identity = decode(&reply([0x0f, 0x1d], EBS, stored, padding));
            assert_eq!(identity.declared_name.unwrap(), "sdf");
            assert_eq!(identity.volume_id.unwrap(), "vol-0123456789abcdef0");
        }
    }

    #[test]
    fn only_ebs_is_believed_about_its_name() {
        for (vendor, model, name) in [
            ([0x36, 0x1b], EBS, "sdf"),
            (AMAZON, INSTANCE_STORE, "sdf"),
            (AMAZON, EBS, ""),
        ] {
            let identity = decode(&reply(vendor, model, name, b' '));
            assert_eq!(identity.declared_name, None);
        }
    }

    #[tokio::test]
    async fn on_xen_the_kernel_keeps_the_declared_name() {
        let disk = Disk {
            name: "xvdf".to_owned(),
            ..Disk::default()
        };
        let identity = Ec2Disks
            .identify(&Host::new("/nowhere"), &disk)
            .await
            .unwrap();
        assert_eq!(identity.declared_name.unwrap(), "xvdf");
    }
}
