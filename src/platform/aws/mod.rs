//! Amazon EC2.

mod autoscaling;
mod credentials;
pub mod disks;
mod facts;
mod imds;
mod notices;
mod transport;

use std::rc::Rc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::disk::DiskNamer;
use super::hooks::Hooks;
use super::notice::{Notices, Target};
use super::{Cloud, Endpoints, Facts, Platform};
use crate::spec::{Fact, Lifecycle, Metadata};
use imds::Imds;

pub struct Ec2 {
    imds: Rc<Imds>,
    api_endpoint: Option<url::Url>,
    identity: OnceCell<Facts>,
}

impl Ec2 {
    pub fn new(endpoints: &Endpoints, settings: &Metadata) -> Result<Self> {
        Ok(Self {
            imds: Rc::new(Imds::new(endpoints.metadata.as_ref(), settings)?),
            api_endpoint: endpoints.api.clone(),
            identity: OnceCell::new(),
        })
    }
}

#[async_trait(?Send)]
impl Platform for Ec2 {
    fn cloud(&self) -> Cloud {
        Cloud::Aws
    }

    fn adopt(&self, settings: &Metadata) -> Result<()> {
        self.imds.adopt(settings)
    }

    async fn user_data(&self) -> Result<Option<Vec<u8>>> {
        self.imds
            .optional(&["user-data"], |bytes| Some(bytes.to_vec()))
            .await
    }

    async fn facts(&self, wanted: &[Fact]) -> Result<Facts> {
        let identity = self
            .identity
            .get_or_try_init(|| facts::identity(&self.imds));
        let (identity, others) = tokio::try_join!(identity, facts::read(&self.imds, wanted))?;
        let mut facts = identity.clone();
        facts.extend(others);
        Ok(facts)
    }

    async fn tags(&self) -> Result<Vec<Fact>> {
        facts::tags(&self.imds).await
    }

    fn disks(&self) -> &dyn DiskNamer {
        &disks::Ec2Disks
    }

    async fn target(&self, lifecycle: &Lifecycle) -> Result<Option<Target>> {
        notices::target(&self.imds, lifecycle).await
    }

    async fn notices(&self, lifecycle: &Lifecycle) -> Notices {
        notices::look(&self.imds, lifecycle).await
    }

    fn hooks(&self, lifecycle: &Lifecycle, facts: &Facts) -> Rc<dyn Hooks> {
        let (imds, endpoint) = (self.imds.clone(), self.api_endpoint.as_ref());
        Rc::new(autoscaling::AutoScaling::new(
            imds, endpoint, lifecycle, facts,
        ))
    }
}

/// One of the variables that the AWS SDKs read, unless it is empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_switched_on(name: &str) -> bool {
    variable(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}
