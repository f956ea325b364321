//! All that differs between clouds, behind one small interface.

pub mod aws;
pub mod disk;
mod dmi;
mod facts;
pub mod hooks;
pub mod notice;

use std::rc::Rc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use url::Url;

pub use dmi::{detect, fingerprint};
pub use facts::Facts;

use crate::spec::{Fact, Lifecycle, Metadata};
use disk::DiskNamer;
use hooks::Hooks;
use notice::{Notices, Target};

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

#[async_trait(?Send)]
pub trait Platform {
    fn cloud(&self) -> Cloud;

    /// Takes up the settings as they stand once user data has been read, or says why it cannot.
    fn adopt(&self, settings: &Metadata) -> Result<()>;

    /// `None` means that the cloud said there is none, never that it could not be asked.
    async fn user_data(&self) -> Result<Option<Vec<u8>>>;

    /// The facts that come in one read, [`Fact::Id`] among them, and those of `wanted` that
    /// this machine has.
    async fn facts(&self, wanted: &[Fact]) -> Result<Facts>;

    /// The tags that the machine can see, to be asked for by name.
    async fn tags(&self) -> Result<Vec<Fact>>;

    fn disks(&self) -> &dyn DiskNamer;

    /// Where the instance's group is taking it, retried until the service answers.
    async fn target(&self, lifecycle: &Lifecycle) -> Result<Option<Target>>;

    /// One quick look at everything that `lifecycle` does not ignore.
    async fn notices(&self, lifecycle: &Lifecycle) -> Notices;

    fn hooks(&self, lifecycle: &Lifecycle, facts: &Facts) -> Rc<dyn Hooks>;
}

pub fn connect(
    cloud: Cloud,
    endpoints: &Endpoints,
    settings: &Metadata,
) -> Result<Rc<dyn Platform>> {
    match cloud {
        Cloud::Aws => Ok(Rc::new(aws::Ec2::new(endpoints, settings)?)),
        Cloud::Azure | Cloud::Cce => bail!("this version of nodeboot runs only on EC2"),
    }
}
