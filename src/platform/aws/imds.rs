//! EC2's instance metadata service: where it is, and which failures are worth another try.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hyper::StatusCode;
use url::Url;

pub use crate::platform::metadata::{Service as Imds, listing, scalar};

use crate::host::Host;
use crate::host::retry::Failure::{self, Permanent};
use crate::platform::metadata::{
    Dialect, LINK_LOCAL as IPV4, Settings, TokenScheme, usual_failure,
};

const IPV6: &str = "http://[fd00:ec2::254]";

impl Imds {
    /// EC2's.
    pub fn new(host: &Host, endpoint: Option<&Url>, settings: Settings) -> Result<Self> {
        let addresses = match endpoint {
            Some(endpoint) => vec![endpoint.clone()],
            None if host.variables.is_true("AWS_EC2_METADATA_DISABLED") => {
                bail!("AWS_EC2_METADATA_DISABLED forbids reading instance metadata")
            }
            None => addresses_from_environment(host)?,
        };
        let dialect = Dialect {
            root: &["latest"],
            header: None,
            query: |_| None,
            tokens: Some(TokenScheme {
                path: &["latest", "api", "token"],
                life_header: "X-aws-ec2-metadata-token-ttl-seconds",
                header: "X-aws-ec2-metadata-token",
                not_offered: &[404, 405],
                silence_hint: "in a container, HttpPutResponseHopLimit must be at least 2",
                required_by: Some("AWS_EC2_METADATA_V1_DISABLED"),
            }),
            read_timeout: Duration::from_secs(3),
            refusal_grace: Duration::ZERO,
            spacing: Duration::ZERO,
            failure_of,
        };
        Self::among(host, addresses, dialect, settings)
    }
}

fn addresses_from_environment(host: &Host) -> Result<Vec<Url>> {
    let endpoint = host.variables.get("AWS_EC2_METADATA_SERVICE_ENDPOINT");
    let mode = host.variables.get("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE");
    let parsed = addresses(endpoint.as_deref(), mode.as_deref())
        .into_iter()
        .map(Url::parse);
    parsed
        .collect::<Result<_, _>>()
        .context("AWS_EC2_METADATA_SERVICE_ENDPOINT is not a URL")
}

fn addresses<'a>(endpoint: Option<&'a str>, mode: Option<&str>) -> Vec<&'a str> {
    match (endpoint, mode.map(str::to_ascii_lowercase).as_deref()) {
        (Some(endpoint), _) => vec![endpoint],
        (None, Some("ipv4")) => vec![IPV4],
        (None, Some("ipv6")) => vec![IPV6],
        (None, _) => vec![IPV4, IPV6],
    }
}

/// The retry table.
fn failure_of(status: StatusCode, _body: &[u8]) -> Failure {
    match status.as_u16() {
        403 => Permanent(anyhow!(
            "the metadata service is disabled (HTTP 403); set HttpEndpoint to enabled"
        )),
        _ => usual_failure(status),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_beats_the_mode_and_no_mode_tries_both_families() {
        assert_eq!(
            addresses(Some("http://[::1]:1"), Some("IPv4")),
            ["http://[::1]:1"]
        );
        assert_eq!(addresses(None, Some("IPv6")), [IPV6]);
        assert_eq!(addresses(None, None), [IPV4, IPV6]);
    }
}
