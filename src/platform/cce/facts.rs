//! Where each fact is in OpenStack's metadata, and the shape that it must have.

use std::net::Ipv4Addr;

use anyhow::Result;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::platform::metadata::{Service, listing, word};
use crate::spec::{Fact, Facts};

pub const DOCUMENT: [&str; 3] = ["openstack", "latest", "meta_data.json"];

/// The document is read once, into `identity`. The EC2-style paths give what it lacks.
pub async fn read(
    metadata: &Service,
    identity: &OnceCell<Facts>,
    wanted: &[Fact],
) -> Result<Facts> {
    let item = async |name, is_wanted: bool, shape: fn(&[u8]) -> Option<String>| {
        if is_wanted {
            metadata
                .optional(&["latest", "meta-data", name], shape)
                .await
        } else {
            Ok(None)
        }
    };
    let (identity, address, flavor, groups) = tokio::try_join!(
        identity.get_or_try_init(|| metadata.required(&DOCUMENT, parse)),
        item("local-ipv4", true, ipv4),
        item("instance-type", true, word),
        item(
            "security-groups",
            wanted.contains(&Fact::SecurityGroups),
            joined
        ),
    )?;
    let mut facts = identity.clone();
    facts.extend(known([
        (Fact::Ipv4, address),
        (Fact::Type, flavor),
        (
            Fact::SecurityGroups,
            groups.filter(|groups| !groups.is_empty()),
        ),
    ]));
    Ok(facts)
}

pub fn parse(body: &[u8]) -> Option<Facts> {
    let document: Value = serde_json::from_slice(body).ok()?;
    let text = |pointer: &str| word(document.pointer(pointer)?.as_str()?.as_bytes());
    let less = |text: String, suffix| text.trim_end_matches(suffix).to_owned();
    let (id, zone) = (text("/uuid")?, text("/availability_zone")?);
    let hostname = text("/hostname").or_else(|| text("/name"));
    let flavor = text("/meta/metering.resourcespeccode");
    let capacity = text("/meta/charging_mode").map(|mode| match mode.as_str() {
        "2" => "spot".to_owned(),
        _ => "on-demand".to_owned(),
    });
    let facts = [
        (Fact::ProviderId, Some(format!("huaweicloud://{id}"))),
        (Fact::Id, Some(id)),
        (
            Fact::Region,
            text("/region_id").or_else(|| region_of(&zone)),
        ),
        (Fact::Zone, Some(zone)),
        (Fact::Account, text("/project_id")),
        (
            Fact::Hostname,
            hostname.map(|name| less(name, ".novalocal")),
        ),
        (Fact::Type, flavor.map(|flavor| less(flavor, ".linux"))),
        (Fact::Image, text("/meta/metering.image_id")),
        (Fact::CapacityType, capacity),
    ];
    Some(known(facts).collect())
}

fn known<const N: usize>(
    facts: [(Fact, Option<String>); N],
) -> impl Iterator<Item = (Fact, String)> {
    (facts.into_iter()).filter_map(|(fact, value)| Some((fact, value?)))
}

/// `eu-west-0a` is in `eu-west-0`, and Open Telekom Cloud's `eu-de-01` is in `eu-de`.
fn region_of(zone: &str) -> Option<String> {
    let region = zone.strip_suffix(|last: char| last.is_ascii_alphabetic());
    let region = region.or_else(|| Some(zone.rsplit_once('-')?.0));
    region.map(str::to_owned)
}

fn ipv4(body: &[u8]) -> Option<String> {
    word(body).filter(|text| text.parse::<Ipv4Addr>().is_ok())
}

fn joined(body: &[u8]) -> Option<String> {
    Some(listing(body)?.join(","))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_zone_names_its_region() {
        for (zone, region) in [
            ("eu-west-0a", "eu-west-0"),
            ("eu-de-01", "eu-de"),
            ("eu-ch2b", "eu-ch2"),
        ] {
            assert_eq!(super::region_of(zone).unwrap(), region);
        }
    }
}
