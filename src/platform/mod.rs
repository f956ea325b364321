//! All that differs between clouds, behind one small interface.

pub mod aws;
pub mod azure;
pub mod cce;
pub mod disk;
mod dmi;
mod facts;
pub mod file;
pub mod hooks;
mod metadata;
pub mod notice;
mod skew;

use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Result, bail};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use url::Url;

pub use dmi::{detect, fingerprint};
pub use facts::Facts;

use crate::host::Host;
use crate::host::retry::Failure;
use crate::spec::kubelet::PodNetwork;
use crate::spec::{Fact, Hidden, Lifecycle, Metadata, Spec};
use disk::DiskNamer;
use file::CloudFile;
use hooks::Hooks;
use notice::{Notice, Notices, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Cloud {
    Aws,
    Azure,
    Cce,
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

#[derive(Clone)]
pub struct ClusterToken {
    pub token: Hidden,
    pub expires: SystemTime,
}

#[async_trait(?Send)]
pub trait Platform {
    fn cloud(&self) -> Cloud;

    /// Takes up the settings as they stand once user data has been read, or says why it cannot.
    fn adopt(&self, settings: &Metadata) -> Result<()>;

    /// `None` means that the cloud said there is none, never that it could not be asked.
    async fn user_data(&self) -> Result<Option<Vec<u8>>>;

    /// Whether an agent in the guest must provision the machine before its local disks, or
    /// [`Self::provisioned_data`], can be trusted.
    fn needs_provisioning(&self) -> bool {
        false
    }

    /// What that agent was given, which stands in where there is no user data.
    async fn provisioned_data(&self, _host: &Host) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// The facts that come in one read, [`Fact::Id`] among them, and those of `wanted` that
    /// this machine has.
    async fn facts(&self, wanted: &[Fact]) -> Result<Facts>;

    /// The tags that the machine can see, to be asked for by name.
    async fn tags(&self) -> Result<Vec<Fact>>;

    fn disks(&self) -> &dyn DiskNamer;

    /// The file that the cloud's add-ons read, if `spec` asks for one.
    fn file(&self, _spec: &Spec, _facts: &Facts) -> Option<CloudFile> {
        None
    }

    /// Where the instance's group is taking it, retried until the service answers.
    async fn target(&self, lifecycle: &Lifecycle) -> Result<Option<Target>>;

    /// One quick look at everything that `lifecycle` does not ignore.
    async fn notices(&self, lifecycle: &Lifecycle) -> Notices;

    /// Whether the cloud would like to hear when a notice has been seen to.
    fn takes_acknowledgements(&self) -> bool {
        false
    }

    /// One attempt to say that what the notice announces may go ahead.
    async fn acknowledge(&self, _notice: &Notice) -> Result<(), Failure> {
        Ok(())
    }

    fn hooks(&self, lifecycle: &Lifecycle, facts: &Facts) -> Rc<dyn Hooks>;

    /// For the machine that `facts` describe, which have at least [`Fact::Type`].
    async fn pod_capacity(&self, _network: &PodNetwork, _facts: &Facts) -> Result<PodCapacity> {
        bail!("max-pods cannot be worked out on this cloud; write a number")
    }

    /// The name by which the cloud's API knows this machine. `facts` have its host name.
    async fn private_dns_name(&self, _facts: &Facts) -> Result<String> {
        bail!("only EC2 gives a private DNS name; set kubelet.node-name")
    }

    /// The findings that say how to reach a cluster that the cloud runs.
    async fn describe_cluster(&self, _name: &str, _facts: &Facts) -> Result<Facts> {
        bail!("a cluster cannot be looked up on this cloud; give its endpoint, ca and service-cidr")
    }

    /// Proves to such a cluster which machine this is.
    async fn cluster_token(&self, _name: &str, _facts: &Facts) -> Result<ClusterToken> {
        bail!("only EC2 gives tokens for a cluster")
    }
}

pub fn connect(
    cloud: Cloud,
    endpoints: &Endpoints,
    settings: &Metadata,
) -> Result<Rc<dyn Platform>> {
    match cloud {
        Cloud::Aws => Ok(Rc::new(aws::Ec2::new(endpoints, settings)?)),
        Cloud::Azure => Ok(Rc::new(azure::Azure::new(endpoints, settings)?)),
        Cloud::Cce => Ok(Rc::new(cce::Cce::new(endpoints, settings)?)),
    }
}
