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
mod store;
mod token;
mod transport;

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::disk::DiskNamer;
use super::hooks::Hooks;
use super::notice::Notices;
use super::{Endpoints, ManagedCluster, Platform, PodCapacity, Settings, Store, dmi};
use crate::host::Host;
use crate::host::retry::Failure;
use crate::spec::kubelet::PodNetwork;
use crate::spec::remote::Remote;
use crate::spec::{ClusterToken, Fact, Facts, Lifecycle, Metadata};
use caller::Caller;
use capacity::InstanceType;
use describe::Describer;
use imds::Imds;

/// EC2 can take minutes to list a new instance, and throttles a fleet that launches at once.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(600);

/// The product UUID is no evidence: one in 2048 random ones looks like EC2's.
pub fn is_this_cloud(host: &Host) -> bool {
    let is_nitro = ["sys_vendor", "bios_vendor"]
        .iter()
        .any(|name| dmi::field(host, name) == "Amazon EC2");
    is_nitro
        || dmi::field(host, "bios_version").contains("amazon")
        || (host.attribute("/sys/hypervisor/uuid")).is_some_and(|uuid| uuid.starts_with("ec2"))
}

pub struct Ec2 {
    imds: Rc<Imds>,
    caller: Rc<Caller>,
    targets: Rc<notices::Targets>,
    identity: OnceCell<Facts>,
    prefetched: facts::Prefetched,
}

impl Ec2 {
    pub fn new(host: &Host, endpoints: &Endpoints, settings: Settings) -> Result<Self> {
        let imds = Rc::new(Imds::new(host, endpoints.metadata.as_ref(), settings)?);
        Ok(Self {
            caller: Rc::new(Caller::new(imds.clone(), endpoints.api.clone())),
            targets: Rc::new(notices::Targets::new(imds.clone())),
            imds,
            identity: OnceCell::new(),
            prefetched: facts::Prefetched::default(),
        })
    }

    async fn region(&self, given: Option<&str>) -> Result<String> {
        let region = match given {
            Some(region) => Some(region.to_owned()),
            None => (self.facts(&[]).await?.get(&Fact::Region)).map(str::to_owned),
        };
        region.context("the region is not known")
    }

    async fn describer(&self, facts: &Facts) -> Result<Describer<'_>> {
        // The timeout is shorter than usual where the user or a last good configuration says so.
        let mut timeout = self.imds.timeout();
        if timeout == Metadata::default().timeout.duration() {
            timeout = LOOK_UP_TIMEOUT;
        }
        Ok(Describer {
            caller: &self.caller,
            region: self.region(facts.get(&Fact::Region)).await?,
            timeout,
        })
    }
}

#[async_trait(?Send)]
impl Platform for Ec2 {
    fn configure(&self, settings: Settings) -> Result<()> {
        self.imds.configure(settings)
    }

    async fn user_data(&self) -> Result<Option<Vec<u8>>> {
        self.imds.user_data(&["user-data"]).await
    }

    async fn facts(&self, wanted: &[Fact]) -> Result<Facts> {
        let identity = self
            .identity
            .get_or_try_init(|| facts::identity(&self.imds));
        let others = facts::read(&self.imds, &self.prefetched, wanted);
        let (identity, others) = tokio::try_join!(identity, others)?;
        let mut facts = identity.clone();
        facts.extend(others);
        Ok(facts)
    }

    async fn prefetch(&self) {
        self.prefetched.fetch(&self.imds).await;
    }

    async fn tags(&self) -> Result<Vec<Fact>> {
        facts::tags(&self.imds).await
    }

    fn disks(&self) -> &dyn DiskNamer {
        &disks::Ec2Disks
    }

    async fn notices(&self, lifecycle: &Lifecycle) -> Notices {
        notices::read_all(&self.targets, lifecycle).await
    }

    fn hooks(&self, lifecycle: &Lifecycle, facts: &Facts) -> Option<Rc<dyn Hooks>> {
        let (imds, caller) = (self.imds.clone(), self.caller.clone());
        let group =
            autoscaling::AutoScaling::new(imds, caller, self.targets.clone(), lifecycle, facts);
        Some(Rc::new(group))
    }

    async fn pod_capacity(&self, network: &PodNetwork, facts: &Facts) -> Result<PodCapacity> {
        let name = facts.get(&Fact::Type).unwrap_or_default();
        let described = match InstanceType::built_in(name) {
            Some(known) => Ok(known),
            None => async { self.describer(facts).await?.instance_type(name).await }.await,
        };
        Ok(capacity::work_out(name, described, network))
    }

    fn managed_cluster(&self) -> Option<&dyn ManagedCluster> {
        Some(self)
    }

    fn store(&self) -> Option<&dyn Store> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl Store for Ec2 {
    async fn sign_in(&self, _: &Remote) -> Result<()> {
        self.caller.credentials().await.map(drop)
    }

    async fn read(&self, remote: &Remote) -> Result<Vec<u8>, Failure> {
        let (caller, region) = (
            &self.caller,
            self.region(None).await.map_err(Failure::Permanent)?,
        );
        store::Reader { caller, region }
            .read(&remote.location)
            .await
    }
}

#[async_trait(?Send)]
impl ManagedCluster for Ec2 {
    async fn private_dns_name(&self, facts: &Facts) -> Result<String> {
        match facts::certain_dns_name(facts) {
            Some(name) => Ok(name.to_owned()),
            None => (self.describer(facts).await?.dns_name(facts.instance_id())).await,
        }
    }

    async fn describe(&self, name: &str, facts: &Facts) -> Result<Facts> {
        self.describer(facts).await?.cluster(name).await
    }

    async fn token(&self, name: &str, region: Option<&str>) -> Result<ClusterToken> {
        let (region, credentials) =
            tokio::try_join!(self.region(region), self.caller.credentials())?;
        let endpoint = self.caller.endpoint("sts", &region)?;
        token::mint(name, &endpoint, &region, credentials, self.caller.now())
    }
}
