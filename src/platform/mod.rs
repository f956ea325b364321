//! All that differs between clouds, behind one small interface with optional parts.

pub mod aws;
pub mod azure;
pub mod cce;
pub mod disk;
pub mod dmi;
pub mod hooks;
mod metadata;
pub mod notice;
mod signing;

use std::rc::Rc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use clap::ValueEnum;
use url::Url;

use crate::host::Host;
use crate::host::retry::Failure;
use crate::input::BadConfiguration;
use crate::spec::kubelet::PodNetwork;
use crate::spec::remote::Remote;
use crate::spec::{Cloud, ClusterToken, Fact, Facts, Lifecycle, word};
use disk::DiskNamer;
use hooks::Hooks;
pub use metadata::Settings;
use notice::{Notice, Notices};

#[async_trait(?Send)]
pub trait Platform {
    /// Takes up `[metadata]` as it stands once user data has been read, or says why it cannot.
    fn configure(&self, settings: Settings) -> Result<()>;

    /// `None` means that the cloud said there is none, never that it could not be asked.
    async fn user_data(&self) -> Result<Option<Vec<u8>>>;

    /// The facts that come in one read, [`Fact::Id`] among them, and those of `wanted` that
    /// this machine has.
    async fn facts(&self, wanted: &[Fact]) -> Result<Facts>;

    /// Reads facts that most boots turn out to need, before the configuration has said so.
    async fn prefetch(&self) {}

    /// The tags that the machine can see, to be asked for by name.
    async fn tags(&self) -> Result<Vec<Fact>>;

    fn disks(&self) -> &dyn DiskNamer;

    /// One quick read of every notice that `lifecycle` does not ignore.
    async fn notices(&self, lifecycle: &Lifecycle) -> Notices;

    /// For the machine that `facts` describe, which have at least [`Fact::Type`].
    async fn pod_capacity(&self, _network: &PodNetwork, _facts: &Facts) -> Result<PodCapacity> {
        bail!("max-pods cannot be worked out on this cloud; write a number")
    }

    fn hooks(&self, _lifecycle: &Lifecycle, _facts: &Facts) -> Option<Rc<dyn Hooks>> {
        None
    }

    fn acknowledgements(&self) -> Option<&dyn Acknowledgements> {
        None
    }

    fn managed_cluster(&self) -> Option<&dyn ManagedCluster> {
        None
    }

    fn provisioning(&self) -> Option<&dyn Provisioning> {
        None
    }

    fn store(&self) -> Option<&dyn Store> {
        None
    }
}

/// For a cloud that keeps secrets and objects, which the machine's own identity may read.
#[async_trait(?Send)]
pub trait Store {
    /// Gets that identity's credentials, and retries until the metadata service gives them.
    async fn sign_in(&self, remote: &Remote) -> Result<()>;

    /// One attempt.
    async fn read(&self, remote: &Remote) -> Result<Vec<u8>, Failure>;
}

/// For a cloud that can start an announced event early once the node is ready for it.
#[async_trait(?Send)]
pub trait Acknowledgements {
    /// One attempt.
    async fn acknowledge(&self, notice: &Notice) -> Result<(), Failure>;
}

/// For a cloud that runs the control plane.
#[async_trait(?Send)]
pub trait ManagedCluster {
    /// The name by which such a cluster knows this machine. `facts` have its host name.
    async fn private_dns_name(&self, facts: &Facts) -> Result<String>;

    /// The facts that say how to reach the cluster.
    async fn describe(&self, cluster: &str, facts: &Facts) -> Result<Facts>;

    /// Proves to the cluster which machine this is. The region is by default the machine's.
    async fn token(&self, cluster: &str, region: Option<&str>) -> Result<ClusterToken>;
}

/// For a cloud whose guest agent must provision the machine before its local disks are settled.
#[async_trait(?Send)]
pub trait Provisioning {
    /// What that agent was given, which is used where there is no user data.
    async fn custom_data(&self) -> Result<Option<Vec<u8>>>;

    /// Whether the cloud's own agent, as opposed to cloud-init, has yet to provision the machine.
    fn is_pending(&self) -> bool;

    /// Waits for that agent, and forgets the metadata that was read before it had finished.
    async fn refresh(&self) -> Result<()>;
}

/// Addresses to use in place of the cloud's own.
#[derive(Clone, Default)]
pub struct Endpoints {
    pub metadata: Option<Url>,
    pub api: Option<Url>,
}

/// What `max-pods = "auto"` comes to.
pub struct PodCapacity {
    pub pods: u32,
    /// How, a step to a line.
    pub working: Vec<String>,
    /// The machine's type was not known, and a warning has said so.
    pub is_guess: bool,
}

pub fn connect(
    host: &Host,
    cloud: Cloud,
    endpoints: &Endpoints,
    settings: Settings,
) -> Result<Rc<dyn Platform>> {
    Ok(match cloud {
        Cloud::Aws => Rc::new(aws::Ec2::new(host, endpoints, settings)?),
        Cloud::Azure => Rc::new(azure::Azure::new(host, endpoints, settings)?),
        Cloud::Cce => Rc::new(cce::Cce::new(host, endpoints, settings)?),
    })
}

/// Recognises the cloud from the firmware, without the network.
pub fn detect(host: &Host) -> Result<Cloud, BadConfiguration> {
    let is_it = |cloud: &&Cloud| match cloud {
        Cloud::Aws => aws::is_this_cloud(host),
        Cloud::Azure => azure::is_this_cloud(host),
        Cloud::Cce => cce::is_this_cloud(host),
    };
    // EC2 is tried last, since Huawei's older Xen hosts can look like it.
    let clouds = Cloud::value_variants();
    clouds.iter().rfind(is_it).copied().ok_or_else(|| {
        BadConfiguration::new(format!(
            "this machine's DMI vendor, {:?}, is no cloud that nodeboot knows; \
             name one with --platform {}",
            dmi::field(host, "sys_vendor"),
            Vec::from_iter(clouds.iter().map(word)).join("|"),
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::files;

    #[test]
    fn each_cloud_is_known_by_its_firmware_and_a_plain_hypervisor_is_none() {
        let azure = "7783-7084-3265-9085-8269-3286-77";
        for (field, value, xen_uuid, cloud) in [
            ("sys_vendor", "Amazon EC2", "", Some(Cloud::Aws)),
            ("bios_version", "4.2.amazon", "", Some(Cloud::Aws)),
            ("sys_vendor", "Xen", "ec2e1916", Some(Cloud::Aws)),
            ("chassis_asset_tag", azure, "", Some(Cloud::Azure)),
            ("chassis_asset_tag", "HUAWEICLOUD", "", Some(Cloud::Cce)),
            (
                "chassis_asset_tag",
                "OpenTelekomCloud",
                "ec2",
                Some(Cloud::Cce),
            ),
            ("chassis_asset_tag", "OpenStack Nova", "", None),
            ("sys_vendor", "Microsoft Corporation", "", None),
            ("sys_vendor", "QEMU", "", None),
            ("sys_vendor", "Xen", "", None),
        ] {
            let root = tempfile::tempdir().unwrap();
            let host = Host::new(root.path());
            let write =
                |path: &str, text: &str| files::write(&host.path(path), text.as_bytes(), 0o644);
            write(&format!("/sys/class/dmi/id/{field}"), value).unwrap();
            write("/sys/hypervisor/uuid", xen_uuid).unwrap();
            assert_eq!(detect(&host).ok(), cloud, "{value}");
        }
    }
}
