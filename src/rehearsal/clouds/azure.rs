//! Azure as its documents describe it: the instance document, Scheduled Events and Key Vault.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::rehearsal::clock::Clock;
use crate::rehearsal::server::{Model, Reply, Request};
use crate::spec::Fact;

pub const ASSET_TAG: &str = "7783-7084-3265-9085-8269-3286-77";
pub const SIZE: &str = "Standard_D4ds_v5";
pub const VM_NAME: &str = "workers_10";
pub const NODE_NAME: &str = "workers00000a";
pub const PROVIDER_ID: &str = "azure:///subscriptions/aaaa0000-bbbb-1111-cccc-2222dddd3333\
    /resourceGroups/prod-nodes/providers/Microsoft.Compute\
    /virtualMachineScaleSets/workers/virtualMachines/10";

const REQUESTS_A_SECOND: usize = 5;

/// An instance of a Uniform scale set.
pub struct Azure {
    /// The reply to `/metadata/instance`. Change it freely.
    pub instance: Value,
    /// Remove one to cancel it, or to end it.
    pub events: Vec<Value>,
    /// The ids of the events that were acknowledged.
    pub acknowledged: Vec<String>,
    /// How many requests were over the rate limit.
    pub throttled: usize,
    pub clock: Clock,
    pub vault: Vault,
    recent: VecDeque<Instant>,
}

pub struct Vault {
    /// By name.
    pub secrets: BTreeMap<String, String>,
    /// What the machine's identity is given.
    pub token: String,
    pub is_denied: bool,
}

impl Vault {
    fn answer(&self, request: &Request, path: &str) -> Reply {
        let secret = path.split('/').next().and_then(|it| self.secrets.get(it));
        if request.header("authorization") != Some(&format!("Bearer {}", self.token)) {
            vault_error(401, "Unauthorized")
        } else if request.parameter("api-version").is_none() {
            vault_error(400, "BadParameter")
        } else if self.is_denied {
            vault_error(403, "Forbidden")
        } else {
            let found = secret.map(|value| Reply::json(200, &json!({ "value": value })));
            found.unwrap_or_else(|| vault_error(404, "SecretNotFound"))
        }
    }
}

pub fn vault_error(status: u16, code: &str) -> Reply {
    let error = json!({ "code": code, "message": "the vault has refused this" });
    Reply::json(status, &json!({ "error": error }))
}

impl Default for Azure {
    fn default() -> Self {
        let resource = PROVIDER_ID.trim_start_matches("azure://");
        let compute = json!({
            "azEnvironment": "AZUREPUBLICCLOUD",
            "location": "westeurope",
            "name": VM_NAME,
            "osProfile": { "computerName": NODE_NAME.to_uppercase() },
            "platformFaultDomain": "0",
            "priority": "Regular",
            "resourceGroupName": "Prod-Nodes",
            "resourceId": resource.replace("prod-nodes", "Prod-Nodes"),
            "subscriptionId": "aaaa0000-bbbb-1111-cccc-2222dddd3333",
            "tagsList": [],
            "userData": "",
            "vmId": "5c08b38e-4d57-4c23-ac45-aca61037f084",
            "vmScaleSetName": "workers",
            "vmSize": SIZE,
            "zone": "2",
        });
        let interface = json!({ "ipv4": { "ipAddress": [{ "privateIpAddress": "10.0.0.5" }] } });
        Self {
            instance: json!({ "compute": compute, "network": { "interface": [interface] } }),
            events: Vec::new(),
            acknowledged: Vec::new(),
            throttled: 0,
            clock: Clock::default(),
            vault: Vault {
                secrets: BTreeMap::new(),
                token: "simulated-token".to_owned(),
                is_denied: false,
            },
            recent: VecDeque::new(),
        }
    }
}

impl Azure {
    /// Makes it so, for those facts that a VM on Azure can have.
    pub fn set(&mut self, fact: &Fact, value: &str) {
        let compute = &mut self.instance["compute"];
        match fact {
            Fact::Id => compute["vmId"] = value.into(),
            Fact::Type => compute["vmSize"] = value.into(),
            Fact::Region => compute["location"] = value.into(),
            Fact::Hostname => compute["osProfile"]["computerName"] = value.into(),
            Fact::Image => compute["storageProfile"]["imageReference"]["id"] = value.into(),
            Fact::CapacityType if value == "spot" => compute["priority"] = "Spot".into(),
            Fact::Zone => {
                if let Some((region, zone)) = value.rsplit_once('-') {
                    (compute["location"], compute["zone"]) = (region.into(), zone.into());
                }
            }
            Fact::Account => compute["subscriptionId"] = value.into(),
            Fact::ResourceGroup => compute["resourceGroupName"] = value.into(),
            Fact::ScaleSet => compute["vmScaleSetName"] = value.into(),
            Fact::Environment => compute["azEnvironment"] = value.into(),
            Fact::ProviderId => compute["resourceId"] = value.trim_start_matches("azure://").into(),
            Fact::Ipv4 | Fact::Ipv6 => {
                let family = if *fact == Fact::Ipv4 { "ipv4" } else { "ipv6" };
                let addresses = json!({ "ipAddress": [{ "privateIpAddress": value }] });
                self.instance["network"]["interface"][0][family] = addresses;
            }
            Fact::Tag(name) => {
                let tags = compute["tagsList"].as_array_mut().into_iter();
                tags.for_each(|tags| tags.push(json!({ "name": name, "value": value })));
            }
            _ => {}
        }
    }

    pub fn set_user_data(&mut self, bytes: &[u8]) {
        self.instance["compute"]["userData"] = STANDARD.encode(bytes).into();
    }

    /// Schedules a Terminate, Preempt, Reboot, Redeploy or Freeze, and gives its id.
    pub fn schedule(&mut self, kind: &str, machines: &[&str], within: Duration) -> String {
        let id = uuid::Uuid::new_v4().to_string().to_uppercase();
        self.events.push(json!({
            "EventId": id,
            "EventStatus": "Scheduled",
            "EventType": kind,
            "ResourceType": "VirtualMachine",
            "Resources": machines,
            "NotBefore": httpdate::fmt_http_date(self.clock.now() + within),
        }));
        id
    }

    fn start(&mut self, body: &[u8]) -> Reply {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let id = &body["StartRequests"][0]["EventId"];
        let Some(event) = self.events.iter_mut().find(|event| event["EventId"] == *id) else {
            return refusal(400, "there is no such event");
        };
        (event["EventStatus"], event["NotBefore"]) = ("Started".into(), "".into());
        self.acknowledged.extend(id.as_str().map(str::to_owned));
        Reply::new(200, "")
    }
}

impl Model for Azure {
    fn answer(&mut self, request: &Request) -> Reply {
        if let Some(path) = request.path.strip_prefix("/secrets/") {
            return self.vault.answer(request, path);
        }
        (self.recent).retain(|at| request.at.duration_since(*at) < Duration::from_secs(1));
        if self.recent.len() >= REQUESTS_A_SECOND {
            self.throttled += 1;
            return refusal(429, "too many requests");
        }
        self.recent.push_back(request.at);
        if request.header("metadata") != Some("true") || request.header("x-forwarded-for").is_some()
        {
            return refusal(400, "the Metadata header is required");
        }
        let version = request.parameter("api-version").unwrap_or_default();
        match (
            request.method.as_str(),
            request.path.as_str(),
            version.as_str(),
        ) {
            ("GET", "/metadata/instance", "2021-10-01") => Reply::json(200, &self.instance),
            ("GET", "/metadata/scheduledevents", "2020-07-01") => {
                let count = self.events.len() + self.acknowledged.len();
                Reply::json(
                    200,
                    &json!({ "DocumentIncarnation": count, "Events": self.events }),
                )
            }
            ("GET", "/metadata/identity/oauth2/token", "2018-02-01") => {
                let (token, resource) = (&self.vault.token, request.parameter("resource"));
                Reply::json(200, &json!({ "access_token": token, "resource": resource }))
            }
            ("POST", "/metadata/scheduledevents", "2020-07-01") => self.start(&request.body),
            _ => refusal(400, "unknown path or api-version"),
        }
    }
}

fn refusal(status: u16, why: &str) -> Reply {
    Reply::json(status, &json!({ "error": why }))
}
