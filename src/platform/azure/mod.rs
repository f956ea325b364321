//! Microsoft Azure.

mod cloud_config;
mod custom_data;
pub mod disks;
mod events;
mod instance;
mod ntfs;

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use reqwest::StatusCode;
use tokio::sync::OnceCell;

use super::disk::DiskNamer;
use super::file::CloudFile;
use super::hooks::{Hooks, NoHooks};
use super::metadata::{Dialect, Service, present, usual_failure};
use super::notice::{Notice, Notices, Target};
use super::{Cloud, Endpoints, Facts, Platform};
use crate::host::Host;
use crate::host::retry::Failure::{self, Permanent, Transient};
use crate::spec::{Fact, Lifecycle, Metadata, Spec};
use events::Events;
use instance::Instance;

const INSTANCE: [&str; 1] = ["instance"];

const DIALECT: Dialect = Dialect {
    root: &["metadata"],
    header: Some(("Metadata", "true")),
    query: |path| match path == INSTANCE {
        true => Some("api-version=2021-10-01"),
        false => Some("api-version=2020-07-01"),
    },
    tokens: None,
    read_timeout: Duration::from_secs(10),
    // A VM may ask five times a second, all its programs together.
    spacing: Duration::from_millis(250),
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

pub struct Azure {
    imds: Rc<Service>,
    /// Facts, tags and user data all come in this one reply.
    instance: OnceCell<Instance>,
    events: Events,
}

impl Azure {
    pub fn new(endpoints: &Endpoints, settings: &Metadata) -> Result<Self> {
        let imds = Rc::new(Service::at(endpoints.metadata.as_ref(), DIALECT, settings)?);
        Ok(Self {
            events: Events::new(imds.clone()),
            instance: OnceCell::new(),
            imds,
        })
    }

    async fn instance(&self) -> Result<&Instance> {
        let read = || self.imds.required(&INSTANCE, Instance::parse);
        self.instance.get_or_try_init(read).await
    }

    /// In one attempt, for a watcher that started while the service was down.
    async fn name(&self) -> Result<&str, Failure> {
        let read = async || present(self.imds.once(&INSTANCE, Instance::parse).await?);
        Ok(&self.instance.get_or_try_init(read).await?.name)
    }
}

#[async_trait(?Send)]
impl Platform for Azure {
    fn cloud(&self) -> Cloud {
        Cloud::Azure
    }

    fn adopt(&self, settings: &Metadata) -> Result<()> {
        self.imds.adopt(settings)
    }

    async fn user_data(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.instance().await?.user_data.clone())
    }

    fn needs_provisioning(&self) -> bool {
        true
    }

    async fn provisioned_data(&self, host: &Host) -> Result<Option<Vec<u8>>> {
        custom_data::read(host, self.imds.timeout()).await
    }

    async fn facts(&self, wanted: &[Fact]) -> Result<Facts> {
        let all = self.instance().await?.facts.iter();
        let kept = all.filter(|(fact, _)| !matches!(fact, Fact::Tag(_)));
        let mut facts: Facts = kept
            .map(|(fact, value)| (fact.clone(), value.to_owned()))
            .collect();
        for fact in wanted {
            let value = self.instance().await?.tag(fact);
            facts.extend(value.map(|value| (fact.clone(), value.to_owned())));
        }
        Ok(facts)
    }

    async fn tags(&self) -> Result<Vec<Fact>> {
        let all = self.instance().await?.facts.iter().map(|(fact, _)| fact);
        Ok(all
            .filter(|fact| matches!(fact, Fact::Tag(_)))
            .cloned()
            .collect())
    }

    fn disks(&self) -> &dyn DiskNamer {
        &disks::AzureDisks
    }

    fn file(&self, spec: &Spec, facts: &Facts) -> Option<CloudFile> {
        Some(cloud_config::file(spec.azure.cloud_config.as_ref()?, facts))
    }

    async fn target(&self, _: &Lifecycle) -> Result<Option<Target>> {
        Ok(None)
    }

    async fn notices(&self, _: &Lifecycle) -> Notices {
        let look = async { self.events.notices(self.name().await?).await };
        Notices::of(look.await)
    }

    fn takes_acknowledgements(&self) -> bool {
        true
    }

    async fn acknowledge(&self, notice: &Notice) -> Result<(), Failure> {
        self.events.acknowledge(self.name().await?, notice).await
    }

    fn hooks(&self, _: &Lifecycle, _: &Facts) -> Rc<dyn Hooks> {
        Rc::new(NoHooks)
    }
}
