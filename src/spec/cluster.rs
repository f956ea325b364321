//! `[cluster]`: where the control plane is, and how a node proves itself to it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::{checked_text, written_as_text};
use super::{KeyProblem, Name, Secret, ValueProblem};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Cluster {
    pub name: Option<Name>,
    /// The API server.
    pub endpoint: Option<Endpoint>,
    pub ca: Option<Authority>,
    /// Its tenth address is the cluster's DNS.
    pub service_cidr: Option<ServiceCidr>,
    pub bootstrap_token: Option<Secret>,
}

impl Cluster {
    pub fn problems(&self) -> Vec<KeyProblem> {
        let Some(Secret::Inline(token)) = &self.bootstrap_token else {
            return Vec::new();
        };
        let problem = check_bootstrap_token(token.reveal()).err();
        Vec::from_iter(problem.map(|problem| problem.at(&["cluster", "bootstrap-token"])))
    }
}

pub fn check_bootstrap_token(token: &str) -> Result<(), ValueProblem> {
    let is_part = |part: &str, length: usize| {
        part.len() == length && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'))
    };
    match token.split_once('.') {
        Some((id, secret)) if is_part(id, 6) && is_part(secret, 16) => Ok(()),
        _ => Err(ValueProblem::new(
            "this is not a bootstrap token",
            "use 6 lower-case letters or digits, a dot, then 16 more",
        )),
    }
}

checked_text!(
    /// An `https://` URL.
    Endpoint,
    |text| match url::Url::parse(text) {
        Ok(url)
            if url.scheme() == "https"
                && !url.authority().contains('@')
                && !text.contains(char::is_whitespace) =>
            Ok(()),
        _ => Err(ValueProblem::new(
            "this is not the URL of an API server",
            "write it as https://host or https://host:port",
        )),
    }
);

/// Certificates in PEM, held with LF line ends.
#[derive(Clone, Debug, PartialEq)]
pub struct Authority(String);

impl FromStr for Authority {
    type Err = ValueProblem;

    fn from_str(text: &str) -> Result<Self, ValueProblem> {
        let packed: String = text.split_whitespace().collect();
        let decoded = STANDARD.decode(packed).unwrap_or_else(|_| text.into());
        let pem: String = (String::from_utf8_lossy(&decoded).trim().lines())
            .flat_map(|line| [line.trim(), "\n"])
            .collect();
        match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(found) if !found.is_empty() && !pem.contains("PRIVATE KEY") => Ok(Self(pem)),
            _ => Err(ValueProblem::new(
                "this is not a certificate",
                "give the cluster's CA certificate, without its key, as PEM or as base64 of PEM",
            )),
        }
    }
}

impl fmt::Display for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

written_as_text!(
    Authority,
    "The cluster's CA certificate: PEM, or base64 of it"
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServiceCidr(ipnet::IpNet);

impl ServiceCidr {
    pub fn is_ipv6(self) -> bool {
        self.0.addr().is_ipv6()
    }

    pub fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }

    /// The tenth address, where clusters put their DNS service.
    pub fn dns(self) -> IpAddr {
        match self.0.network() {
            IpAddr::V4(first) => IpAddr::V4((first.to_bits() | 10).into()),
            IpAddr::V6(first) => IpAddr::V6((first.to_bits() | 10).into()),
        }
    }
}

impl FromStr for ServiceCidr {
    type Err = ValueProblem;

    fn from_str(text: &str) -> Result<Self, ValueProblem> {
        match text.parse::<ipnet::IpNet>() {
            Ok(range) if range.max_prefix_len() - range.prefix_len() >= 4 => Ok(Self(range)),
            _ => Err(ValueProblem::new(
                "this is not a range of 16 or more addresses",
                "write it as 10.100.0.0/16 or fd00:10::/108",
            )),
        }
    }
}

impl fmt::Display for ServiceCidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

written_as_text!(
    ServiceCidr,
    "The cluster's service addresses, such as 10.100.0.0/16"
);
