//! Huawei's ECS, on which CCE runs: Huawei Cloud, Flexible Engine and Open Telekom Cloud.

mod api;
mod capacity;
mod facts;
mod scaling;
pub mod signer;

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use hyper::StatusCode;
use serde_json::Value;

use super::disk::{DiskIdentity, DiskNamer};
use super::hooks::Hooks;
use super::metadata::{Dialect, Service, Settings, TokenScheme, scalar, usual_failure};
use super::notice::{Kind, Notice, Notices, Target};
use super::{Endpoints, Platform, PodCapacity, dmi};
use crate::host::Host;
use crate::host::block::Disk;
use crate::host::retry::Failure::{self, Permanent};
use crate::spec::kubelet::PodNetwork;
use crate::spec::{Fact, Facts, Lifecycle, Response};
use scaling::{GroupHooks, Scaling};

/// DMI's chassis asset tags. Flexible Engine has none that is known.
const HUAWEI_TAG: &str = "HUAWEICLOUD";
const TELEKOM_TAG: &str = "OpenTelekomCloud";

const USER_DATA: [&str; 3] = ["openstack", "latest", "user_data"];
const SPOT: [&str; 4] = ["openstack", "latest", "spot", "instance-action"];

const DIALECT: Dialect = Dialect {
    root: &[],
    header: None,
    query: |_| None,
    tokens: Some(TokenScheme {
        path: &["meta-data", "latest", "api", "token"],
        life_header: "X-Metadata-Token-Ttl-Seconds",
        header: "X-Metadata-Token",
        not_offered: &[404, 405, 503],
        silence_hint: "this region may have no tokens",
        required_by: None,
    }),
    read_timeout: Duration::from_secs(10),
    refusal_grace: Duration::ZERO,
    spacing: Duration::ZERO,
    failure_of,
};

/// The retry table.
fn failure_of(status: StatusCode, body: &[u8]) -> Failure {
    let lacks_agency = String::from_utf8_lossy(body).contains("Cloud Service Agency");
    match status.as_u16() {
        401 if lacks_agency => Permanent(anyhow!(
            "this server has no IAM agency, and so no credentials; \
             set iam_agency_name on its scaling group"
        )),
        _ => usual_failure(status),
    }
}

pub fn is_this_cloud(host: &Host) -> bool {
    [HUAWEI_TAG, TELEKOM_TAG].contains(&&*dmi::field(host, "chassis_asset_tag"))
}

pub struct Cce {
    metadata: Rc<Service>,
    scaling: Rc<Scaling>,
}

impl Cce {
    pub fn new(host: &Host, endpoints: &Endpoints, settings: Settings) -> Result<Self> {
        let metadata = Rc::new(Service::at(
            host,
            endpoints.metadata.as_ref(),
            DIALECT,
            settings,
        )?);
        let api = api::Api::new(metadata.clone(), endpoints.api.clone());
        let scaling = Rc::new(Scaling::new(api));
        Ok(Self { metadata, scaling })
    }
}

#[async_trait(?Send)]
impl Platform for Cce {
    fn configure(&self, settings: Settings) -> Result<()> {
        self.metadata.configure(settings)
    }

    async fn user_data(&self) -> Result<Option<Vec<u8>>> {
        self.metadata.user_data(&USER_DATA).await
    }

    async fn facts(&self, wanted: &[Fact]) -> Result<Facts> {
        facts::read(&self.metadata, &self.scaling.api.identity, wanted).await
    }

    async fn tags(&self) -> Result<Vec<Fact>> {
        Ok(Vec::new())
    }

    fn disks(&self) -> &dyn DiskNamer {
        &EvsDisks
    }

    async fn notices(&self, lifecycle: &Lifecycle) -> Notices {
        let parse = |body: &[u8]| parse_spot(body, self.metadata.host.now());
        let mut notices = Notices::of(match lifecycle.spot {
            Response::Ignore => Ok(Vec::new()),
            _ => (self.metadata.once(&SPOT, parse).await).map(Vec::from_iter),
        });
        match self.scaling.is_terminating(lifecycle).await {
            Ok(is_terminating) => notices.target = is_terminating.then_some(Target::Terminated),
            Err(why) => notices.error = Some(why),
        }
        notices
    }

    fn hooks(&self, lifecycle: &Lifecycle, _: &Facts) -> Option<Rc<dyn Hooks>> {
        Some(Rc::new(GroupHooks {
            scaling: self.scaling.clone(),
            lifecycle: lifecycle.clone(),
        }))
    }

    async fn pod_capacity(&self, network: &PodNetwork, facts: &Facts) -> Result<PodCapacity> {
        capacity::of(facts.get(&Fact::Type).unwrap_or_default(), network)
    }
}

/// A time that has passed is when the notice was given, and says nothing of the deadline.
fn parse_spot(body: &[u8], now: SystemTime) -> Option<Notice> {
    let document: Value = serde_json::from_slice(body).ok()?;
    let text = |key: &str| scalar(document[key].as_str()?.as_bytes());
    let at = text("timestamp").and_then(|time| humantime::parse_rfc3339_weak(&time).ok());
    Some(Notice {
        kind: Kind::Spot,
        id: format!("spot interruption ({})", text("action")?),
        at: at.filter(|at| *at > now),
    })
}

/// A volume's serial number is the start of its id, which needs no decoding. The device name
/// that the API gives is often not the guest's, so no disk has a declared name.
struct EvsDisks;

#[async_trait(?Send)]
impl DiskNamer for EvsDisks {
    async fn identify(&self, _: &Host, _: &Disk) -> Result<DiskIdentity> {
        Ok(DiskIdentity::default())
    }
}
