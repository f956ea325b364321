//! Microsoft Azure.

mod custom_data;
pub mod disks;
mod events;
mod instance;
mod ntfs;
mod vault;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use hyper::StatusCode;
use tokio::sync::OnceCell;

use super::disk::DiskNamer;
use super::metadata::{Dialect, Service, Settings, present, usual_failure};
use super::notice::{Notice, Notices};
use super::{Acknowledgements, Endpoints, Platform, Provisioning, Store, dmi};
use crate::host::Host;
use crate::host::retry::Failure::{self, Permanent, Transient};
use crate::spec::{Fact, Facts, Lifecycle};
use events::Events;
use instance::Instance;

const INSTANCE: [&str; 1] = ["instance"];

const DIALECT: Dialect = Dialect {
    root: &["metadata"],
    header: Some(("Metadata", "true")),
    query: |path| {
        if path == INSTANCE {
            Some("api-version=2021-10-01")
        } else if path == vault::TOKEN {
            None
        } else {
            Some("api-version=2020-07-01")
        }
    },
    tokens: None,
    read_timeout: Duration::from_secs(10),
    // A VM may ask five times a second, all its programs together.
    spacing: Duration::from_millis(250),
    // The guest agent that guards the service may not have its rules yet.
    refusal_grace: Duration::from_secs(5),
    failure_of,
};

/// The retry table.
fn failure_of(status: StatusCode, _body: &[u8]) -> Failure {
    match status.as_u16() {
        400 => Permanent(anyhow!(
            "the metadata service refused the request or its API version (HTTP 400)"
        )),
        401 => Permanent(anyhow!("the metadata service answered HTTP {status}")),
        404 => Transient(anyhow!("it is not there (HTTP 404)")),
        410 => Transient(anyhow!(
            "the metadata service is away (HTTP 410), which may last 70 s"
        )),
        _ => usual_failure(status),
    }
}

/// Hyper-V is not only Azure, so the tag decides.
pub fn is_this_cloud(host: &Host) -> bool {
    dmi::field(host, "chassis_asset_tag") == "7783-7084-3265-9085-8269-3286-77"
}

pub struct Azure {
    imds: Rc<Service>,
    /// Facts, tags and user data all come in this one reply.
    instance: RefCell<Rc<OnceCell<Rc<Instance>>>>,
    events: Events,
    vault: vault::Vault,
}

impl Azure {
    pub fn new(host: &Host, endpoints: &Endpoints, settings: Settings) -> Result<Self> {
        let imds = Rc::new(Service::at(
            host,
            endpoints.metadata.as_ref(),
            DIALECT,
            settings,
        )?);
        Ok(Self {
            events: Events::new(imds.clone()),
            vault: vault::Vault::new(imds.clone(), endpoints.api.clone()),
            instance: RefCell::default(),
            imds,
        })
    }

    async fn instance(&self) -> Result<Rc<Instance>> {
        let cell = self.instance.borrow().clone();
        let read = || self.imds.required(&INSTANCE, parse);
        cell.get_or_try_init(read).await.cloned()
    }

    /// In one attempt, for a watcher that started while the service was down.
    async fn name(&self) -> Result<String, Failure> {
        let cell = self.instance.borrow().clone();
        let read = async || present(self.imds.once(&INSTANCE, parse).await?);
        Ok(cell.get_or_try_init(read).await?.name.clone())
    }
}

fn parse(body: &[u8]) -> Option<Rc<Instance>> {
    Instance::parse(body).map(Rc::new)
}

#[async_trait(?Send)]
impl Platform for Azure {
    fn configure(&self, settings: Settings) -> Result<()> {
        self.imds.configure(settings)
    }

    async fn user_data(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.instance().await?.user_data.clone())
    }

    async fn facts(&self, wanted: &[Fact]) -> Result<Facts> {
        let instance = self.instance().await?;
        let kept = (instance.facts.iter()).filter(|(fact, _)| !matches!(fact, Fact::Tag(_)));
        let mut facts: Facts = kept
            .map(|(fact, value)| (fact.clone(), value.to_owned()))
            .collect();
        for fact in wanted {
            let value = instance.tag(fact);
            facts.extend(value.map(|value| (fact.clone(), value.to_owned())));
        }
        Ok(facts)
    }

    async fn tags(&self) -> Result<Vec<Fact>> {
        let instance = self.instance().await?;
        let all = instance.facts.iter().map(|(fact, _)| fact);
        Ok(all
            .filter(|fact| matches!(fact, Fact::Tag(_)))
            .cloned()
            .collect())
    }

    fn disks(&self) -> &dyn DiskNamer {
        &disks::AzureDisks
    }

    async fn notices(&self, lifecycle: &Lifecycle) -> Notices {
        let look = async { self.events.notices(&self.name().await?, lifecycle).await };
        (look.await).unwrap_or_else(|failure| Notices::of(Err(failure)))
    }

    fn acknowledgements(&self) -> Option<&dyn Acknowledgements> {
        Some(self)
    }

    fn store(&self) -> Option<&dyn Store> {
        Some(&self.vault)
    }

    fn provisioning(&self) -> Option<&dyn Provisioning> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl Acknowledgements for Azure {
    async fn acknowledge(&self, notice: &Notice) -> Result<(), Failure> {
        self.events.acknowledge(&self.name().await?, notice).await
    }
}

#[async_trait(?Send)]
impl Provisioning for Azure {
    async fn custom_data(&self) -> Result<Option<Vec<u8>>> {
        custom_data::read(&self.imds.host, self.imds.timeout()).await
    }

    fn is_pending(&self) -> bool {
        custom_data::awaits_agent(&self.imds.host)
    }

    async fn refresh(&self) -> Result<()> {
        if self.is_pending() {
            self.custom_data().await?;
        }
        self.instance.take();
        Ok(())
    }
}
