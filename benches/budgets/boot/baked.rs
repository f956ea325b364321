//! Files that are taken from one guest, to be in the image of others.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::side::{TOKEN_PREFIX, stock_image};
use crate::testbed::guest::{Guest, GuestBuilder};

const KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";

/// Their paths and contents.
pub struct BakedFiles(Vec<(String, Vec<u8>)>);

impl BakedFiles {
    /// containerd's store with the pause image in it, as the EKS image has. The guest would import
    /// that at each boot, and a pod that came first would wait ten seconds for its next try.
    pub fn of_image_store() -> Result<Self> {
        let guest = stock_image().boot();
        guest.sh("systemctl start containerd");
        guest.wait_until_sh("ctr --namespace k8s.io images list | grep localhost/busybox");
        guest.sh("systemctl stop testbed-images containerd");
        Self::under(&guest, "/var/lib/containerd")
    }

    /// What nodeboot gave the kubelet and containerd, with a fixed token in the kubeconfig.
    pub fn of_node(guest: &Guest) -> Result<Self> {
        let folders = "/etc/{kubernetes,containerd,eks/kubelet,eks/image-credential-provider}";
        let mut files = Self::under(guest, folders)?;
        // It ends with its user, who runs nodeboot for a token.
        let kubeconfig = guest.sh(&format!("cat {KUBECONFIG}"));
        let (start, _) = (kubeconfig.split_once("exec:")).context("the kubeconfig runs nothing")?;
        let kubeconfig = format!("{start}token: {TOKEN_PREFIX}floor\n");
        files.0.push((KUBECONFIG.to_owned(), kubeconfig.into()));
        Ok(files)
    }

    pub fn add_to(&self, image: GuestBuilder) -> GuestBuilder {
        (self.0.iter()).fold(image, |image, (path, content)| image.file(path, content))
    }

    fn under(guest: &Guest, folders: &str) -> Result<Self> {
        let listing = guest.sh(&format!(
            "find {folders} -type f ! -executable \
             -printf '%p ' -exec base64 --wrap=0 {{}} ';' -printf '\\n'"
        ));
        let files = listing.lines().map(|line| {
            let (path, content) = line.split_once(' ').unwrap_or((line, ""));
            Ok((path.to_owned(), STANDARD.decode(content)?))
        });
        files.collect::<Result<_>>().map(Self)
    }
}
