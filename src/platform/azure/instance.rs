//! The instance document: facts, tags and user data.

use std::net::{Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::platform::metadata::{scalar, word};
use crate::spec::{Fact, Facts};

pub struct Instance {
    /// The resource's name, by which events name it. In a scale set it is not the host name.
    pub name: String,
    pub facts: Facts,
    pub user_data: Option<Vec<u8>>,
}

impl Instance {
    /// `None` for a document that lacks what every VM has, as an early one can.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let document: Value = serde_json::from_slice(body).ok()?;
        let compute = document.get("compute")?;
        let raw = |pointer: &str| compute.pointer(pointer).and_then(Value::as_str);
        let text = |pointer: &str| scalar(raw(pointer)?.as_bytes());
        let plain = |pointer: &str| word(raw(pointer)?.as_bytes());

        let (name, scale_set) = (text("/name")?, text("/vmScaleSetName"));
        let region = plain("/location")?.to_lowercase();
        // A VM that was made from a specialised image has no computer name.
        let node_name = match scale_set {
            Some(_) => text("/osProfile/computerName"),
            None => Some(name.clone()),
        };
        let is_spot = text("/priority")
            .is_some_and(|priority| ["spot", "low"].contains(&priority.to_lowercase().as_str()));
        let capacity = if is_spot { "spot" } else { "on-demand" };
        let zone = plain("/zone").map(|zone| format!("{region}-{zone}"));
        let image = |key: &str| text(&format!("/storageProfile/imageReference/{key}"));
        let urn = || ["publisher", "offer", "sku", "version"].map(image);
        let urn = || Some(Option::<Vec<_>>::from_iter(urn())?.join(":"));
        let address = |family: &str| {
            let pointer = format!("/network/interface/0/{family}/ipAddress/0/privateIpAddress");
            document.pointer(&pointer)?.as_str()
        };
        let ipv4 = address("ipv4").and_then(|text| text.parse::<Ipv4Addr>().ok());
        let ipv6 = address("ipv6").and_then(|text| text.parse::<Ipv6Addr>().ok());
        let facts = [
            (Fact::Id, Some(plain("/vmId")?)),
            (Fact::Type, Some(plain("/vmSize")?)),
            (Fact::ProviderId, Some(provider_id(&text("/resourceId")?))),
            (Fact::Hostname, node_name.map(|name| name.to_lowercase())),
            (Fact::Region, Some(region)),
            (Fact::Zone, zone.or_else(|| plain("/platformFaultDomain"))),
            (Fact::Account, plain("/subscriptionId")),
            (Fact::ResourceGroup, text("/resourceGroupName")),
            (Fact::Environment, plain("/azEnvironment")),
            (Fact::ScaleSet, scale_set),
            (Fact::Image, image("id").or_else(urn)),
            (Fact::CapacityType, Some(capacity.to_owned())),
            (Fact::Ipv4, ipv4.map(|address| address.to_string())),
            (Fact::Ipv6, ipv6.map(|address| address.to_string())),
        ];
        let known = (facts.into_iter()).filter_map(|(fact, value)| Some((fact, value?)));
        let tags = (tags(compute).into_iter())
            .filter(|(_, value)| !value.contains('\0'))
            .filter_map(|(key, value)| {
                Some((format!("tag.{key}").parse().ok()?, value.to_owned()))
            });
        Some(Self {
            name,
            facts: known.chain(tags).collect(),
            user_data: decode(raw("/userData").unwrap_or_default()).ok()?,
        })
    }

    /// Azure does not tell tags apart by the case of their names.
    pub fn tag(&self, wanted: &Fact) -> Option<&str> {
        let is_it = |(fact, _): &(&Fact, &str)| match (fact, wanted) {
            (Fact::Tag(own), Fact::Tag(key)) => own.to_lowercase() == key.to_lowercase(),
            _ => false,
        };
        self.facts.iter().find(is_it).map(|(_, value)| value)
    }
}

/// User data or custom data. `None` if there is none.
pub fn decode(text: &str) -> Result<Option<Vec<u8>>, base64::DecodeError> {
    let bytes = STANDARD.decode(String::from_iter(text.split_ascii_whitespace()))?;
    Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
}

/// The joined form cannot hold a `;`, so it serves only where there is no list.
fn tags(compute: &Value) -> Vec<(&str, &str)> {
    match compute["tagsList"].as_array() {
        Some(list) => (list.iter())
            .filter_map(|tag| Some((tag["name"].as_str()?, tag["value"].as_str()?)))
            .collect(),
        None => (compute["tags"].as_str().unwrap_or_default().split(';'))
            .filter_map(|tag| tag.split_once(':'))
            .collect(),
    }
}

/// The cloud controller wants the subscription and the group in lower case, and nothing else.
fn provider_id(resource: &str) -> String {
    let steps = resource
        .split('/')
        .enumerate()
        .map(|(index, step)| match index {
            2 | 4 => step.to_lowercase(),
            _ => step.to_owned(),
        });
    format!("azure://{}", Vec::from_iter(steps).join("/"))
}
