//! What all calls to AWS share: credentials, the clock, endpoints, and what each error means.

use std::cell::Cell;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use aws_sdk_autoscaling::config::Credentials;
use aws_sigv4::http_request::{self, SignableRequest, SigningInstructions, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use url::Url;

use super::credentials::RoleCredentials;
use super::imds::Imds;
use super::transport::Transport;
use super::{is_switched_on, variable};
use crate::host::progress;
use crate::host::retry::Failure::{self, Permanent, Transient};
use crate::platform::skew;

/// How a region's name begins, its domain, and its domain for dual-stack endpoints.
const PARTITIONS: [(&str, &str, &str); 6] = [
    ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    ("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
];

pub struct Caller {
    pub transport: Transport,
    credentials: RoleCredentials,
    /// Takes every service's calls, whatever the environment says.
    stand_in: Option<Url>,
    /// The service's clock and ours at one moment, once they have been seen to differ.
    clocks: Cell<Option<(SystemTime, SystemTime)>>,
}

/// What a service said to a call that it did not accept.
#[derive(Default)]
pub struct ErrorResponse {
    pub status: u16,
    pub code: String,
    pub message: String,
    pub date: Option<SystemTime>,
}

#[derive(Debug, PartialEq)]
enum ErrorKind {
    Transient,
    StaleCredentials,
    ClockSkew(SystemTime),
    Denied,
    Permanent,
}

impl Caller {
    pub fn new(imds: Rc<Imds>, stand_in: Option<Url>) -> Self {
        Self {
            transport: Transport::default(),
            credentials: RoleCredentials::new(imds, stand_in.is_none()),
            stand_in,
            clocks: Cell::new(None),
        }
    }

    pub fn now(&self) -> SystemTime {
        match self.clocks.get() {
            Some((theirs, ours)) => theirs + ours.elapsed().unwrap_or_default(),
            None => SystemTime::now(),
        }
    }

    pub async fn credentials(&self) -> Result<Credentials> {
        self.credentials.get(self.now()).await
    }

    /// `service` is spelt as in the name of its variable.
    pub fn endpoint_override(&self, service: &str) -> Option<String> {
        (self.stand_in.as_ref().map(Url::to_string))
            .or_else(|| variable(&format!("AWS_ENDPOINT_URL_{service}")))
            .or_else(|| variable("AWS_ENDPOINT_URL"))
    }

    pub fn endpoint(&self, service: &str, region: &str) -> Result<Url> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
        ensure!(region.chars().all(is_plain), "{region:?} is not a region");
        let url = self.endpoint_override(&service.to_uppercase());
        let url = url.unwrap_or_else(|| {
            let fips = is_switched_on("AWS_USE_FIPS_ENDPOINT");
            let dual_stack = is_switched_on("AWS_USE_DUALSTACK_ENDPOINT");
            format!("https://{}", host(service, region, fips, dual_stack))
        });
        Url::parse(&url).with_context(|| format!("the endpoint for {service} is not a URL"))
    }

    pub async fn handle_error(
        &self,
        service: &str,
        action: &str,
        response: &ErrorResponse,
    ) -> Failure {
        let ErrorResponse { status, code, .. } = response;
        // A signature error's later lines repeat the request, session token included.
        let message = response.message.lines().next().unwrap_or_default();
        let error = anyhow!("{action}: HTTP {status} {code} {message}");
        match classify(response, self.now()) {
            ErrorKind::Transient => Transient(error),
            ErrorKind::Permanent => Permanent(error),
            ErrorKind::Denied => Permanent(
                error.context(format!("the instance role may not call {service}:{action}")),
            ),
            ErrorKind::StaleCredentials => {
                self.credentials.discard().await;
                Transient(error)
            }
            ErrorKind::ClockSkew(theirs) => {
                let ours = SystemTime::now();
                self.clocks.set(Some((theirs, ours)));
                let side = if theirs > ours { "behind" } else { "ahead of" };
                let seconds = skew::apart(theirs, ours).as_secs();
                progress::warn(format!(
                    "clock skew: this machine is {seconds} s {side} AWS; signing with AWS's time"
                ));
                Transient(error)
            }
        }
    }
}

/// What a signature is for, and when it is made.
pub struct Scope<'a> {
    pub service: &'a str,
    pub region: &'a str,
    pub time: SystemTime,
}

impl Scope<'_> {
    pub fn sign(
        &self,
        request: SignableRequest<'_>,
        credentials: Credentials,
        settings: SigningSettings,
    ) -> Result<SigningInstructions> {
        let identity = credentials.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(self.region)
            .name(self.service)
            .time(self.time)
            .settings(settings)
            .build()?;
        Ok(http_request::sign(request, &parameters.into())?
            .into_parts()
            .0)
    }
}

fn host(service: &str, region: &str, fips: bool, dual_stack: bool) -> String {
    let partition = PARTITIONS
        .iter()
        .find(|(start, ..)| region.starts_with(start));
    let (_, plain, both) = partition.unwrap_or(&("", "amazonaws.com", "api.aws"));
    match (fips, dual_stack) {
        (false, true) => format!("{service}.{region}.{both}"),
        (true, true) => format!("{service}-fips.{region}.{both}"),
        // In GovCloud the ordinary endpoints are the FIPS ones.
        _ if !fips || region.starts_with("us-gov-") => format!("{service}.{region}.{plain}"),
        _ if service == "eks" && partition.is_none() => format!("fips.eks.{region}.{plain}"),
        _ => format!("{service}-fips.{region}.{plain}"),
    }
}

/// The retry table. Throttling comes as HTTP 400, so the code in the body decides.
fn classify(response: &ErrorResponse, now: SystemTime) -> ErrorKind {
    let skewed = response
        .date
        .filter(|theirs| skew::apart(*theirs, now) > skew::TOLERANCE);
    match response.code.as_str() {
        "Throttling"
        | "ThrottlingException"
        | "RequestLimitExceeded"
        | "RequestThrottled"
        | "TooManyRequestsException"
        | "ResourceContention"
        | "RequestTimeout" => ErrorKind::Transient,
        // EC2's API hears of a new instance some time after it has booted.
        "InvalidInstanceID.NotFound" => ErrorKind::Transient,
        "ExpiredToken"
        | "ExpiredTokenException"
        | "InvalidClientTokenId"
        | "UnrecognizedClientException" => ErrorKind::StaleCredentials,
        // EC2 has these two codes for both causes.
        "AuthFailure" | "RequestExpired" => {
            skewed.map_or(ErrorKind::StaleCredentials, ErrorKind::ClockSkew)
        }
        "SignatureDoesNotMatch" | "RequestTimeTooSkewed" | "InvalidSignatureException" => {
            skewed.map_or(ErrorKind::Permanent, ErrorKind::ClockSkew)
        }
        "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => ErrorKind::Denied,
        // No code means that the reply was not the service's: a proxy's page, say.
        "" => ErrorKind::Transient,
        _ if response.status >= 500 || response.status == 429 => ErrorKind::Transient,
        _ => ErrorKind::Permanent,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_bad_signature_is_skew_only_if_the_clocks_differ() {
        let now = SystemTime::now();
        let at = |date| ErrorResponse {
            code: "SignatureDoesNotMatch".to_owned(),
            date: Some(date),
            ..ErrorResponse::default()
        };
        let later = now + Duration::from_secs(1200);
        assert_eq!(classify(&at(later), now), ErrorKind::ClockSkew(later));
        assert_eq!(classify(&at(now), now), ErrorKind::Permanent);
    }

    #[test]
    fn each_partition_has_its_own_endpoints() {
        for (expected, service, region, fips, dual_stack) in [
            (
                "sts.us-east-1.amazonaws.com",
                "sts",
                "us-east-1",
                false,
                false,
            ),
            (
                "ec2.cn-north-1.amazonaws.com.cn",
                "ec2",
                "cn-north-1",
                false,
                false,
            ),
            (
                "ec2-fips.us-east-2.amazonaws.com",
                "ec2",
                "us-east-2",
                true,
                false,
            ),
            (
                "fips.eks.us-east-2.amazonaws.com",
                "eks",
                "us-east-2",
                true,
                false,
            ),
            (
                "eks.us-gov-west-1.amazonaws.com",
                "eks",
                "us-gov-west-1",
                true,
                false,
            ),
            ("eks.eu-west-1.api.aws", "eks", "eu-west-1", false, true),
        ] {
            assert_eq!(host(service, region, fips, dual_stack), expected);
        }
    }
}
