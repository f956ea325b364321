//! The calls to EC2 and EKS with which a node finds its name, its type and its cluster.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Ec2, NODE_NAME};
use crate::rehearsal::server::{Reply, Request};
use crate::spec::DerivedFact;

pub struct Described {
    /// Empty, as it is just after a launch, gives an element with no text.
    pub private_dns_name: String,
    /// Types beyond nodeboot's own table: the interfaces on each network card, the first being
    /// the default, and the addresses on each interface.
    pub types: Vec<(String, Vec<u16>, u16)>,
    /// What DescribeCluster says of any cluster. Null means that there is none.
    pub cluster: Value,
}

impl Default for Described {
    fn default() -> Self {
        let authority = "-----BEGIN CERTIFICATE-----\nc2ltdWxhdGVk\n-----END CERTIFICATE-----\n";
        Self {
            private_dns_name: NODE_NAME.to_owned(),
            types: Vec::new(),
            cluster: json!({
                "status": "ACTIVE",
                "endpoint": "https://cluster.invalid",
                "certificateAuthority": { "data": STANDARD.encode(authority) },
                "kubernetesNetworkConfig": { "ipFamily": "ipv4", "serviceIpv4Cidr": "10.100.0.0/16" },
            }),
        }
    }
}

impl Described {
    pub(super) fn set(&mut self, fact: DerivedFact, value: &str) {
        let cluster = &mut self.cluster;
        match fact {
            DerivedFact::PrivateDnsName => value.clone_into(&mut self.private_dns_name),
            DerivedFact::ClusterEndpoint => cluster["endpoint"] = value.into(),
            DerivedFact::ClusterCa => cluster["certificateAuthority"]["data"] = value.into(),
            DerivedFact::ClusterServiceCidr if value.contains(':') => {
                cluster["kubernetesNetworkConfig"] =
                    json!({ "ipFamily": "ipv6", "serviceIpv6Cidr": value });
            }
            DerivedFact::ClusterServiceCidr => {
                cluster["kubernetesNetworkConfig"]["serviceIpv4Cidr"] = value.into();
            }
            DerivedFact::OutpostClusterId => {
                (cluster["id"], cluster["outpostConfig"]) = (value.into(), json!({}));
            }
            _ => {}
        }
    }
}

impl Ec2 {
    /// `None` if the request is another service's.
    pub(super) fn describe(&self, request: &Request) -> Option<Reply> {
        let described = &self.described;
        if request.path.starts_with("/clusters/") {
            return Some(match &described.cluster {
                Value::Null => eks_error(404, "ResourceNotFoundException", "No cluster found"),
                cluster => Reply::json(200, &json!({ "cluster": cluster })),
            });
        }
        let action = request.parameter("Action")?;
        let found = match action.as_str() {
            "DescribeInstances" => self.describe_instance(&request.parameter("InstanceId.1")?),
            "DescribeInstanceTypes" => self.describe_type(&request.parameter("InstanceType.1")?),
            _ => return None,
        };
        Some(match found {
            Ok(body) => Reply::new(200, format!("<{action}Response>{body}</{action}Response>")),
            Err(code) => ec2_error(400, code, "It does not exist"),
        })
    }

    fn describe_instance(&self, id: &str) -> Result<String, &'static str> {
        if id != self.facts.instance_id() {
            return Err("InvalidInstanceID.NotFound");
        }
        Ok(format!(
            "<reservationSet><item><instancesSet><item><instanceId>{id}</instanceId>\
             <privateDnsName>{}</privateDnsName><networkInterfaceSet><item>\
             <privateDnsName>interface.invalid</privateDnsName></item></networkInterfaceSet>\
             </item></instancesSet></item></reservationSet>",
            self.described.private_dns_name
        ))
    }

    fn describe_type(&self, name: &str) -> Result<String, &'static str> {
        let known = self.described.types.iter().find(|(own, ..)| own == name);
        let (_, cards, addresses) = known.ok_or("InvalidInstanceType")?;
        let total: u16 = cards.iter().sum();
        let cards = String::from_iter(cards.iter().enumerate().map(|(index, interfaces)| {
            format!(
                "<item><networkCardIndex>{index}</networkCardIndex>\
                 <maximumNetworkInterfaces>{interfaces}</maximumNetworkInterfaces></item>"
            )
        }));
        Ok(format!(
            "<instanceTypeSet><item><instanceType>{name}</instanceType><hypervisor>nitro</hypervisor>\
             <vCpuInfo><defaultVCpus>96</defaultVCpus></vCpuInfo><networkInfo>\
             <maximumNetworkInterfaces>{total}</maximumNetworkInterfaces>\
             <defaultNetworkCardIndex>0</defaultNetworkCardIndex><networkCards>{cards}</networkCards>\
             <ipv4AddressesPerInterface>{addresses}</ipv4AddressesPerInterface>\
             </networkInfo></item></instanceTypeSet>"
        ))
    }
}

pub fn ec2_error(status: u16, code: &str, message: &str) -> Reply {
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    Reply::new(
        status,
        format!("<Response><Errors>{error}</Errors></Response>"),
    )
}

pub fn eks_error(status: u16, code: &str, message: &str) -> Reply {
    Reply::json(status, &json!({ "message": message })).header("x-amzn-errortype", code)
}
