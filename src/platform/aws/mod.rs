//! Amazon EC2.

mod autoscaling;
mod caller;
pub mod capacity;
mod credentials;
mod describe;
pub mod disks;
mod facts;
mod imds;
mod notices;
mod token;
mod transport;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::disk::DiskNamer;
use super::hooks::Hooks;
use super::notice::{Notices, Target};
use super::{Cloud, ClusterToken, Endpoints, Facts, Platform, PodCapacity};
use crate::host::environment::variable;
use crate::spec::kubelet::PodNetwork;
use crate::spec::{Fact, Lifecycle, Metadata};
use caller::Caller;
use capacity::InstanceType;
use describe::Describer;
use imds::Imds;

pub struct Ec2 {
    imds: Rc<Imds>,
    caller: Rc<Caller>,
    /// How long a look-up may take: as long as an answer from metadata.
    timeout: Cell<Duration>,
    identity: OnceCell<Facts>,
}

impl Ec2 {
    pub fn new(endpoints: &Endpoints, settings: &Metadata) -> Result<Self> {
        let imds = Rc::new(Imds::new(endpoints.metadata.as_ref(), settings)?);
        Ok(Self {
            caller: Rc::new(Caller::new(imds.clone(), endpoints.api.clone())),
            imds,
            timeout: Cell::new(settings.timeout.duration()),
            identity: OnceCell::new(),
        })
    }

    /// From `facts`, or else from metadata.
    async fn region(&self, facts: &Facts) -> Result<String> {
        let region = |facts: &Facts| facts.get(&Fact::Region).map(str::to_owned);
        match region(facts) {
            Some(region) => Ok(region),
            None => region(&self.facts(&[]).await?).context("the region is not known"),
        }
    }

    async fn describer(&self, facts: &Facts) -> Result<Describer<'_>> {
        Ok(Describer {
            caller: &self.caller,
            region: self.region(facts).await?,
            timeout: self.timeout.get(),
        })
    }
}

#[async_trait(?Send)]
impl Platform for Ec2 {
    fn cloud(&self) -> Cloud {
        Cloud::Aws
    }

    fn adopt(&self, settings: &Metadata) -> Result<()> {
        self.timeout.set(settings.timeout.duration());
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
        let (imds, caller) = (self.imds.clone(), self.caller.clone());
        Rc::new(autoscaling::AutoScaling::new(
            imds, caller, lifecycle, facts,
        ))
    }

    async fn pod_capacity(&self, network: &PodNetwork, facts: &Facts) -> Result<PodCapacity> {
        let name = facts.get(&Fact::Type).unwrap_or_default();
        let described = match InstanceType::built_in(name) {
            Some(known) => Ok(known),
            None => async { self.describer(facts).await?.instance_type(name).await }.await,
        };
        Ok(capacity::work_out(name, described, network))
    }

    async fn private_dns_name(&self, facts: &Facts) -> Result<String> {
        match facts::certain_dns_name(facts) {
            Some(name) => Ok(name.to_owned()),
            None => (self.describer(facts).await?.dns_name(facts.instance_id())).await,
        }
    }

    async fn describe_cluster(&self, name: &str, facts: &Facts) -> Result<Facts> {
        self.describer(facts).await?.cluster(name).await
    }

    async fn cluster_token(&self, name: &str, facts: &Facts) -> Result<ClusterToken> {
        let (region, credentials) =
            tokio::try_join!(self.region(facts), self.caller.credentials())?;
        let endpoint = self.caller.endpoint("sts", &region)?;
        token::mint(name, &endpoint, &region, credentials, self.caller.now())
    }
}

fn is_switched_on(name: &str) -> bool {
    variable(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}
