//! The disks that a machine starts with, each of its cloud's own kind.

use anyhow::Result;

use super::USUAL_SIZE;
use super::kernel::Kernel;
use crate::plan::resource::Volumes;
use crate::rehearsal::shape::Shape;
use crate::spec::volume::Selector;
use crate::spec::{Cloud, Spec};

/// Past the last LUN that Azure has, and so one that no configuration names.
const FIRST_SPARE_NAMESPACE: u32 = 100;
/// virtio has room for no more.
const LONGEST_VIRTIO_SERIAL: usize = 20;

#[derive(Default)]
pub struct Attached {
    /// Every disk but the root disk.
    pub data: Vec<String>,
    pub instance_store: Vec<String>,
}

pub fn all(kernel: &Kernel, specs: &[&Spec], cloud: Cloud, shape: &Shape) -> Result<Attached> {
    let mut bus = Bus {
        kernel,
        cloud,
        attached: Attached::default(),
    };
    let root_size = specs.iter().find_map(|spec| spec.expect.root_size);
    let root = bus.add_remote(root_size.map_or(20 << 30, |size| size.0), None)?;
    kernel.mount_root(&root)?;
    let mut done = Vec::new();
    for spec in specs {
        let selectors = Volumes::of(spec, None).selectors();
        for selector in selectors.iter().filter(|it| !done.contains(*it)) {
            bus.add_for(selector)?;
        }
        done.extend(selectors);
    }
    for _ in 0..shape.local_disks {
        bus.add_local(shape.local_bytes.unwrap_or(USUAL_SIZE))?;
    }
    Ok(bus.attached)
}

struct Bus<'a> {
    kernel: &'a Kernel,
    cloud: Cloud,
    attached: Attached,
}

impl Bus<'_> {
    fn add_for(&mut self, selector: &Selector) -> Result<()> {
        let serial = match selector {
            Selector::Device(path) => {
                let name = self.add_remote(USUAL_SIZE, None)?;
                return self.kernel.link(path.as_str(), &name);
            }
            Selector::Lun(lun) if self.cloud == Cloud::Azure => {
                let name = self.add_remote(USUAL_SIZE, Some(format!("lun{lun}")))?;
                return (self.kernel).set(&name, "nsid", &(u32::from(*lun) + 2).to_string());
            }
            Selector::Size(size, count) => {
                return (0..*count).try_for_each(|_| self.add_remote(size.0, None).map(drop));
            }
            Selector::VolumeId(id)
                if self.cloud == Cloud::Cce && !id.as_str().starts_with("vol") =>
            {
                id.as_str().chars().take(LONGEST_VIRTIO_SERIAL).collect()
            }
            Selector::VolumeId(id) => id.as_str().replacen("vol-", "vol", 1),
            Selector::Serial(serial) => serial.to_string(),
            Selector::Lun(_) | Selector::InstanceStore(_) => return Ok(()),
        };
        self.add_remote(USUAL_SIZE, Some(serial)).map(drop)
    }

    /// An EBS volume, a managed disk of Azure's, or an EVS disk.
    fn add_remote(&mut self, size: u64, serial: Option<String>) -> Result<String> {
        let (index, name) = (self.kernel.next_minor(), self.add(size)?);
        let serial = serial.unwrap_or_else(|| match self.cloud {
            Cloud::Aws => format!("vol0{:016x}", index + 1),
            Cloud::Azure | Cloud::Cce => format!("{:08x}-0000-4000-8", index + 1),
        });
        let namespace = if index == 0 {
            1
        } else {
            FIRST_SPARE_NAMESPACE + index
        }
        .to_string();
        let attributes: &[(&str, &str)] = match self.cloud {
            Cloud::Aws => &[
                ("device/model", "Amazon Elastic Block Store"),
                ("device/serial", &serial),
            ],
            Cloud::Azure => &[
                ("device/model", "MSFT NVMe Accelerator v1.0"),
                ("device/serial", &serial),
                ("nsid", &namespace),
                ("wwid", &format!("eui.{:032x}", index + 1)),
            ],
            Cloud::Cce => &[("serial", &serial)],
        };
        (attributes.iter()).try_for_each(|(key, value)| self.kernel.set(&name, key, value))?;
        Ok(name)
    }

    fn add_local(&mut self, size: u64) -> Result<()> {
        let name = self.add(size)?;
        let (model, maker) = match self.cloud {
            Cloud::Azure => ("Microsoft NVMe Direct Disk v2", "000"),
            _ => ("Amazon EC2 NVMe Instance Storage", "AWS"),
        };
        let serial = format!("{maker}{:017X}", self.attached.instance_store.len() + 1);
        self.kernel.set(&name, "device/model", model)?;
        self.kernel.set(&name, "device/serial", &serial)?;
        self.attached.instance_store.push(name);
        Ok(())
    }

    /// Data disks get names far from the first ones, which a configuration may give as paths.
    fn add(&mut self, size: u64) -> Result<String> {
        let index = self.kernel.next_minor();
        let letters = || [index / 26 % 26, index % 26].map(|it| char::from(b'a' + it as u8));
        let name = match (self.cloud, index) {
            (Cloud::Cce, 0) => "vda".to_owned(),
            (Cloud::Cce, _) => format!("vd{}", String::from_iter(letters())),
            (_, 0) => "nvme0n1".to_owned(),
            _ => format!("nvme{}n1", index + 100),
        };
        self.kernel.add(&name, size)?;
        self.attached.data.extend((index > 0).then(|| name.clone()));
        Ok(name)
    }
}
