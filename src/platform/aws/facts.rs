//! Where each fact is in instance metadata, and the shape that it must have.

use std::net::Ipv6Addr;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::imds::{Imds, listing, scalar};
use crate::host::progress;
use crate::platform::metadata::word;
use crate::spec::{Fact, Facts};

const CAPACITY_TYPE: &[&str] = &["meta-data", "instance-life-cycle"];
const PLACEMENT_GROUP: &[&str] = &["meta-data", "placement", "group-name"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    instance_id: String,
    instance_type: String,
    region: String,
    availability_zone: String,
    image_id: Option<String>,
    account_id: Option<String>,
    architecture: Option<String>,
    private_ip: Option<String>,
}

/// The facts that one request gives.
pub async fn identity(imds: &Imds) -> Result<Facts> {
    imds.required(
        &["dynamic", "instance-identity", "document"],
        parse_identity,
    )
    .await
}

fn parse_identity(body: &[u8]) -> Option<Facts> {
    let document: Identity = serde_json::from_slice(body).ok()?;
    let id = word(document.instance_id.as_bytes())?;
    let zone = word(document.availability_zone.as_bytes())?;
    let certain = [
        (Fact::ProviderId, format!("aws:///{zone}/{id}")),
        (Fact::Id, id),
        (Fact::Zone, zone),
        (Fact::Type, word(document.instance_type.as_bytes())?),
        (Fact::Region, word(document.region.as_bytes())?),
    ];
    let possible = [
        (Fact::Image, document.image_id),
        (Fact::Account, document.account_id),
        (Fact::Architecture, document.architecture),
        (Fact::Ipv4, document.private_ip),
    ];
    let given =
        (possible.into_iter()).filter_map(|(fact, value)| Some((fact, word(value?.as_bytes())?)));
    Some(certain.into_iter().chain(given).collect())
}

/// A fact's value or its absence, if an attempt settled it.
type Answer = Option<Option<String>>;

/// The capacity type and the placement group, which every node's labels need. Each gets one early
/// attempt, and if that fails is read as any other fact is.
#[derive(Default)]
pub struct Prefetched {
    capacity_type: OnceCell<Answer>,
    placement_group: OnceCell<Answer>,
}

impl Prefetched {
    pub async fn fetch(&self, imds: &Imds) {
        tokio::join!(self.capacity_type(imds), self.placement_group(imds));
    }

    async fn answer(&self, imds: &Imds, fact: &Fact) -> Answer {
        match fact {
            Fact::CapacityType => self.capacity_type(imds).await,
            Fact::PlacementGroup => self.placement_group(imds).await,
            // Only a group has partitions.
            Fact::PlacementPartition => self.placement_group(imds).await.filter(Option::is_none),
            _ => None,
        }
    }

    /// Every instance has one, so a 404 means only that it was too early to ask.
    async fn capacity_type(&self, imds: &Imds) -> Answer {
        let attempt = async || imds.once(CAPACITY_TYPE, word).await.ok();
        let answer = self.capacity_type.get_or_init(attempt).await;
        answer.clone().filter(Option::is_some)
    }

    /// A 404 is believed only of a service that has answered all else at once.
    async fn placement_group(&self, imds: &Imds) -> Answer {
        let attempt = async || imds.once(PLACEMENT_GROUP, scalar).await.ok();
        let group = self.placement_group.get_or_init(attempt).await.clone()?;
        let is_certain =
            group.is_some() || (self.capacity_type(imds).await.is_some() && !imds.has_retried());
        is_certain.then_some(group)
    }
}

/// Reads, all at once, those of `wanted` that the identity document does not hold.
pub async fn read(
    imds: &Imds,
    prefetched: &Prefetched,
    wanted: &[Fact],
) -> Result<Vec<(Fact, String)>> {
    let reads = wanted.iter().map(async |fact| {
        let value = read_one(imds, prefetched, fact).await?;
        anyhow::Ok(value.map(|value| (fact.clone(), value)))
    });
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

async fn read_one(imds: &Imds, prefetched: &Prefetched, fact: &Fact) -> Result<Option<String>> {
    type Shape = fn(&[u8]) -> Option<String>;
    let (path, shape): (&[&str], Shape) = match fact {
        Fact::Hostname => {
            let path = ["meta-data", "local-hostname"];
            let name = imds.required(&path, first_name).await?;
            if name.is_none() {
                progress::warn("the host name in metadata is no DNS name, and is ignored");
            }
            return Ok(name);
        }
        Fact::SecurityGroups => return security_groups(imds).await,
        Fact::ZoneId => (&["meta-data", "placement", "availability-zone-id"], word),
        Fact::PlacementGroup => (PLACEMENT_GROUP, scalar),
        Fact::PlacementPartition => (&["meta-data", "placement", "partition-number"], word),
        Fact::CapacityType => (CAPACITY_TYPE, word),
        Fact::Ipv6 => (&["meta-data", "ipv6"], ipv6),
        Fact::Role => (&["meta-data", "iam", "security-credentials", ""], scalar),
        Fact::Profile => (&["meta-data", "iam", "info"], profile_name),
        Fact::Tag(key) => (&["meta-data", "tags", "instance", key], tag_value),
        _ => return Ok(None),
    };
    let attempt = async || match prefetched.answer(imds, fact).await {
        Some(answer) => Ok(answer),
        None => imds.once(path, shape).await,
    };
    imds.persist(path, attempt).await
}

/// A DHCP option set with several domains gives several names. Its domain can be any text, so an
/// odd name is an answer, and asking again would not mend it.
fn first_name(body: &[u8]) -> Option<Option<String>> {
    let mut names = (body.trim_ascii()).split(|byte| byte.is_ascii_whitespace() || *byte == b',');
    let first = names.next()?;
    // The host's own part is EC2's, so anything odd there is a damaged reply.
    word(first.split(|byte| *byte == b'.').next()?)?;
    Some(word(first))
}

/// The host name, if it is in EC2's own domain and so must be the private DNS name too.
pub fn certain_dns_name(facts: &Facts) -> Option<&str> {
    let name = facts.get(&Fact::Hostname)?;
    let (host, domain) = name.split_once('.')?;
    let own_domain = match facts.get(&Fact::Region)? {
        "us-east-1" => "ec2.internal".to_owned(),
        region => format!("{region}.compute.internal"),
    };
    let by_address = (facts.get(&Fact::Ipv4)).map(|ip| format!("ip-{}", ip.replace('.', "-")));
    let is_own_host = host == facts.instance_id() || by_address.as_deref() == Some(host);
    (is_own_host && domain == own_domain).then_some(name)
}

fn ipv6(body: &[u8]) -> Option<String> {
    Some(
        listing(body)?
            .first()?
            .parse::<Ipv6Addr>()
            .ok()?
            .to_string(),
    )
}

fn profile_name(body: &[u8]) -> Option<String> {
    let info: serde_json::Value = serde_json::from_slice(body).ok()?;
    scalar(
        info.get("InstanceProfileArn")?
            .as_str()?
            .rsplit('/')
            .next()?
            .as_bytes(),
    )
}

/// A tag may be empty, or any text that fits in a variable.
fn tag_value(body: &[u8]) -> Option<String> {
    let text = str::from_utf8(body).ok()?;
    (!text.contains('\0')).then(|| text.to_owned())
}

async fn security_groups(imds: &Imds) -> Result<Option<String>> {
    let mac = imds.required(&["meta-data", "mac"], scalar).await?;
    let ids = [
        "meta-data",
        "network",
        "interfaces",
        "macs",
        &mac,
        "security-group-ids",
    ];
    let names = ["meta-data", "security-groups"];
    let (ids, names) =
        tokio::try_join!(imds.optional(&ids, listing), imds.optional(&names, listing))?;
    let all: Vec<String> = ids.into_iter().chain(names).flatten().collect();
    Ok((!all.is_empty()).then(|| all.join(",")))
}

pub async fn tags(imds: &Imds) -> Result<Vec<Fact>> {
    let keys = imds
        .optional(&["meta-data", "tags", "instance"], listing)
        .await?;
    Ok(keys.into_iter().flatten().map(Fact::Tag).collect())
}
