//! The simulated clouds behind one set of events, so that a scenario names none of them.

pub mod azure;
pub mod cce;
pub mod ec2;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;
use url::Url;

use super::clock::Clock;
use super::server::{Reply, Server};
use crate::host::http::{Client, Request};
use crate::spec::{Cloud, Facts, Lifecycle, Transition};
use azure::{Azure, VM_NAME};
use cce::Cce;
use ec2::Ec2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    /// Launch straight into service
    Boot,
    /// Warm, stop, and start into service (EC2)
    WarmPool,
    /// Launch, then scale in
    Terminate,
    /// Launch, then get a spot interruption notice
    Spot,
    /// Launch, then get notice of a reboot or a move to another host (EC2, Azure)
    Maintenance,
}

impl Scenario {
    /// What the cloud does after the launch, and the title of that part.
    pub fn notice(self) -> Option<(CloudEvent, &'static str)> {
        match self {
            Self::Terminate => Some((CloudEvent::ScaleIn, "Scale-in")),
            Self::Spot => Some((CloudEvent::Spot, "Spot interruption")),
            Self::Maintenance => Some((CloudEvent::Maintenance, "Maintenance")),
            Self::Boot | Self::WarmPool => None,
        }
    }

    pub fn can_happen_on(self, cloud: Cloud) -> bool {
        match cloud {
            Cloud::Aws => true,
            Cloud::Azure => self != Self::WarmPool,
            Cloud::Cce => !matches!(self, Self::WarmPool | Self::Maintenance),
        }
    }
}

pub fn usual_type(cloud: Cloud) -> &'static str {
    match cloud {
        Cloud::Aws => ec2::INSTANCE_TYPE,
        Cloud::Azure => azure::SIZE,
        Cloud::Cce => cce::FLAVOR,
    }
}

/// Whether nodeboot calls any API of the cloud's in a rehearsal, beside its metadata service.
pub fn has_api(cloud: Cloud) -> bool {
    match cloud {
        Cloud::Aws | Cloud::Cce => true,
        Cloud::Azure => false,
    }
}

/// One simulated server plays both the API and the metadata service.
pub fn is_to_api(cloud: Cloud, url: &Url) -> bool {
    match cloud {
        Cloud::Aws => !url.path().starts_with("/latest/"),
        Cloud::Azure => url.path().starts_with("/secrets/"),
        Cloud::Cce => url.path().starts_with("/autoscaling-api/"),
    }
}

/// How the API throttles, or else denies, a request.
pub fn api_refusal(cloud: Cloud, request: &Request, is_throttled: bool) -> Reply {
    let has_header = |name: &str| request.headers.iter().any(|it| it.0 == name);
    if let Some(protocol) = ec2::Protocol::of(has_header) {
        return protocol.refusal(is_throttled);
    }
    let is_ec2 = String::from_utf8_lossy(&request.body).contains("Version=2016-11-15");
    let (slow_down, denied) = ("Rate exceeded", "not authorized to perform this action");
    match (cloud, is_throttled) {
        (Cloud::Aws, true) if is_ec2 => ec2::ec2_error(503, "RequestLimitExceeded", slow_down),
        (Cloud::Aws, false) if is_ec2 => ec2::ec2_error(403, "UnauthorizedOperation", denied),
        (Cloud::Aws, true) => ec2::api_error(400, "Throttling", slow_down),
        (Cloud::Aws, false) => ec2::api_error(403, "AccessDenied", denied),
        (Cloud::Azure, true) => azure::vault_error(429, "Throttled"),
        (Cloud::Azure, false) => azure::vault_error(403, "Forbidden"),
        (Cloud::Cce, true) => Reply::json(
            429,
            &json!({ "error_code": "APIGW.0308", "error_msg": slow_down }),
        ),
        (Cloud::Cce, false) => cce::api_error(403, "Forbidden", denied),
    }
}

pub enum SimulatedCloud {
    Ec2(Server<Ec2>),
    Azure(Server<Azure>),
    Cce(Server<Cce>),
}

/// What a cloud can do to its machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloudEvent {
    Warm,
    Launch,
    ScaleIn,
    Spot,
    Maintenance,
}

impl SimulatedCloud {
    /// One machine with these facts, in a group that has the hooks of `lifecycle`.
    pub fn new(cloud: Cloud, facts: &Facts, lifecycle: &Lifecycle) -> Result<Self> {
        let hooks = (lifecycle.hooks.iter()).map(|hook| (hook.name.to_string(), hook.on));
        let group = lifecycle.group.as_ref().map(ToString::to_string);
        Ok(match cloud {
            Cloud::Aws => {
                let mut ec2 = Ec2::default();
                facts
                    .iter()
                    .for_each(|(fact, value)| ec2.set(fact.clone(), value));
                ec2.group.hooks = hooks.collect();
                ec2.group.name = group.unwrap_or(ec2.group.name);
                Self::Ec2(Server::in_process(ec2)?)
            }
            Cloud::Azure => {
                let mut azure = Azure::default();
                facts
                    .iter()
                    .for_each(|(fact, value)| azure.set(fact, value));
                Self::Azure(Server::in_process(azure)?)
            }
            Cloud::Cce => {
                let mut cce = Cce::default();
                facts.iter().for_each(|(fact, value)| cce.set(fact, value));
                cce.group.hooks = hooks.collect();
                match group {
                    Some(id) if uuid::Uuid::try_parse(&id).is_ok() => cce.group.id = id,
                    name => cce.group.name = name.unwrap_or(cce.group.name),
                }
                Self::Cce(Server::in_process(cce)?)
            }
        })
    }

    /// Makes it reachable from other processes too.
    pub fn listen(mut self) -> Result<Self> {
        let address = "127.0.0.1:0";
        match &mut self {
            Self::Ec2(server) => server.listen(address)?,
            Self::Azure(server) => server.listen(address)?,
            Self::Cce(server) => server.listen(address)?,
        }
        Ok(self)
    }

    pub fn client(&self) -> Arc<dyn Client> {
        match self {
            Self::Ec2(server) => server.client(),
            Self::Azure(server) => server.client(),
            Self::Cce(server) => server.client(),
        }
    }

    pub fn requests(&self) -> Vec<super::server::Request> {
        match self {
            Self::Ec2(server) => server.requests(),
            Self::Azure(server) => server.requests(),
            Self::Cce(server) => server.requests(),
        }
    }

    pub fn url(&self) -> &Url {
        match self {
            Self::Ec2(server) => &server.url,
            Self::Azure(server) => &server.url,
            Self::Cce(server) => &server.url,
        }
    }

    pub fn clock(&self) -> Clock {
        match self {
            Self::Ec2(server) => server.model().clock,
            Self::Azure(server) => server.model().clock,
            Self::Cce(server) => server.model().clock,
        }
    }

    /// For the hooks that open from now on.
    pub fn set_hook_timeout(&self, timeout: Duration) {
        match self {
            Self::Ec2(server) => server.model().group.heartbeat_timeout = timeout,
            Self::Azure(_) => {}
            Self::Cce(server) => server.model().group.hook_timeout = timeout,
        }
    }

    pub fn has_open_hook(&self) -> bool {
        match self {
            Self::Ec2(server) => server.model().group.is_waiting(),
            Self::Azure(_) => false,
            Self::Cce(server) => server.model().group.is_waiting(),
        }
    }

    /// What the hooks have got so far, in order: a hook's name, and a result or `None` for a
    /// heartbeat.
    pub fn hook_calls(&self) -> Vec<(String, Option<String>)> {
        let call = |hook: &str, result: &str| {
            let is_result = !matches!(result, "" | "EXTEND");
            (hook.to_owned(), is_result.then(|| result.to_owned()))
        };
        match self {
            Self::Ec2(server) => (server.model().group.calls.iter())
                .filter(|it| it.accepted && !it.hook.is_empty())
                .map(|it| call(&it.hook, &it.result))
                .collect(),
            Self::Azure(_) => Vec::new(),
            Self::Cce(server) => (server.model().group.callbacks.iter())
                .filter_map(|it| it.split_once(' '))
                .map(|(hook, result)| call(hook, result))
                .collect(),
        }
    }

    pub fn trigger(&self, event: CloudEvent) -> Result<()> {
        let minutes = |count: u64| Duration::from_secs(count * 60);
        match (self, event) {
            (Self::Ec2(ec2), CloudEvent::Warm) => ec2.model().group.move_to("Warmed:Stopped"),
            (Self::Ec2(ec2), CloudEvent::Launch) => ec2.model().group.move_to("InService"),
            (Self::Ec2(ec2), CloudEvent::ScaleIn) => ec2.model().group.move_to("Terminated"),
            (Self::Ec2(ec2), CloudEvent::Spot) => ec2.model().give_spot_notice(minutes(2)),
            (Self::Ec2(ec2), CloudEvent::Maintenance) => ec2.model().schedule_reboot(minutes(10)),
            (Self::Azure(_), CloudEvent::Launch) => {}
            (
                Self::Azure(azure),
                CloudEvent::ScaleIn | CloudEvent::Spot | CloudEvent::Maintenance,
            ) => {
                let (kind, notice) = match event {
                    CloudEvent::ScaleIn => ("Terminate", minutes(5)),
                    CloudEvent::Spot => ("Preempt", Duration::from_secs(30)),
                    _ => ("Redeploy", minutes(10)),
                };
                azure.model().schedule(kind, &[VM_NAME], notice);
            }
            (Self::Cce(cce), CloudEvent::Launch) => cce.model().group.begin(Transition::Launch),
            (Self::Cce(cce), CloudEvent::ScaleIn) => cce.model().group.begin(Transition::Terminate),
            (Self::Cce(cce), CloudEvent::Spot) => cce.model().give_spot_notice(minutes(5)),
            _ => bail!("this cloud does not do that"),
        }
        Ok(())
    }
}
