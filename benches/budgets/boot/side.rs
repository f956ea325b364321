//! The images that are compared. All start from the guest laid out like the EKS image.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::json;

use super::baked::BakedFiles;
use crate::CHECKOUT;
use crate::eks::peer;
use crate::testbed::guest::{GuestBuilder, System};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Side {
    Nodeboot,
    Nodeadm,
    /// The kubelet's files are in the image, and there is no agent.
    Floor,
    /// The same, with the priority that nodeboot's package gives the runtime.
    WeightedFloor,
}

/// How every token of EKS begins.
pub const TOKEN_PREFIX: &str = "k8s-aws-v1.";

const UNITS: &str = "/etc/systemd/system";
const NODEADM_UNITS: [&str; 2] = ["nodeadm-config", "nodeadm-run"];

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn stock_image() -> GuestBuilder {
    GuestBuilder::new(System::Eks).without_nodeboot()
}

fn wants_link(service: &str) -> String {
    format!("{UNITS}/multi-user.target.wants/{service}.service")
}

pub fn disable(image: GuestBuilder, service: &str) -> GuestBuilder {
    image.without(&wants_link(service))
}

/// As the package and `replace-nodeadm` leave an image.
pub fn nodeboot_image() -> Result<GuestBuilder> {
    let stand_ins = Path::new(CHECKOUT).join("packaging/stand-ins");
    let mut image = GuestBuilder::new(System::Eks).enable("nodeboot.service");
    for path in ["/usr/bin/nodeadm", "/etc/eks/bootstrap.sh"] {
        let name = Path::new(path).file_name().unwrap_or_default();
        image = image.executable(path, read(&stand_ins.join(name))?);
    }
    for unit in NODEADM_UNITS {
        let text = read(&stand_ins.join(unit).with_extension("service"))?;
        image = image.file(&format!("{UNITS}/{unit}.service"), text);
    }
    Ok(image)
}

pub struct Nodeadm {
    program: Vec<u8>,
    units: [Vec<u8>; 2],
}

impl Nodeadm {
    pub fn find() -> Result<Option<Self>> {
        let (Some(program), Some(folder)) =
            (peer("NODEBOOT_NODEADM"), peer("NODEBOOT_NODEADM_UNITS"))
        else {
            return Ok(None);
        };
        let [config, run] = NODEADM_UNITS.map(|unit| read(&folder.join(format!("{unit}.service"))));
        Ok(Some(Self {
            program: read(&program)?,
            units: [config?, run?],
        }))
    }

    pub fn image(&self) -> GuestBuilder {
        let credential = json!({
            "apiVersion": "client.authentication.k8s.io/v1beta1",
            "kind": "ExecCredential",
            "status": { "token": format!("{TOKEN_PREFIX}nodeadm") },
        });
        let mut image = stock_image()
            .executable("/usr/bin/nodeadm", &self.program)
            // Its kubeconfig runs the AWS CLI, which the guest lacks. This is far quicker.
            .executable("/usr/bin/aws", format!("#!/bin/sh\necho '{credential}'\n"))
            // The unit names cloud-init.service, which this cloud-init has renamed.
            .file(
                &format!("{UNITS}/nodeadm-config.service.d/renamed.conf"),
                "[Unit]\nBefore=cloud-init-network.service\n",
            );
        for (unit, text) in NODEADM_UNITS.iter().zip(&self.units) {
            image = image.file(&format!("{UNITS}/{unit}.service"), text);
        }
        image
    }
}

pub fn floor_image(node_files: &BakedFiles) -> GuestBuilder {
    let image = NODEADM_UNITS.into_iter().fold(stock_image(), disable);
    // The kubelet's unit wants containerd.
    (node_files.add_to(image)).symlink(&wants_link("kubelet"), &format!("{UNITS}/kubelet.service"))
}

pub fn weighted(image: GuestBuilder) -> Result<GuestBuilder> {
    let drop_in = "runtime.slice.d/10-nodeboot-startup.conf";
    let text = read(&Path::new(CHECKOUT).join("systemd").join(drop_in))?;
    Ok(image.file(&format!("{UNITS}/{drop_in}"), text))
}
