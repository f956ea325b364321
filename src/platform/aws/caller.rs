//! What all calls to AWS share: credentials, the clock, endpoints, and what each error means.

use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use aws_sdk_autoscaling::config::Credentials;
use aws_sigv4::http_request::{self, SignableRequest, SigningInstructions, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use url::Url;

use super::credentials;
use super::imds::Imds;
use super::transport::Transport;
use crate::host::http::ApiClient;
use crate::host::retry::Failure::{self, Permanent, Transient};
use crate::host::variables::Variables;
use crate::platform::hooks::Denied;
use crate::platform::signing::Signing;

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
    pub variables: Variables,
    imds: Rc<Imds>,
    signing: Signing<Credentials>,
    /// Takes every service's calls, whatever the environment says.
    endpoint: Option<Url>,
}

/// What a service said to a call that it did not accept.
pub struct ErrorResponse<'a> {
    pub status: u16,
    pub code: String,
    pub message: String,
    pub date: Option<&'a str>,
}

#[derive(Debug, PartialEq)]
enum ErrorKind {
    Transient,
    StaleCredentials,
    Denied,
    Permanent,
}

impl Caller {
    pub fn new(imds: Rc<Imds>, endpoint: Option<Url>) -> Self {
        Self {
            transport: Transport(ApiClient::new(&imds.host, Some("AWS_CA_BUNDLE"))),
            variables: imds.host.variables.clone(),
            signing: Signing::new(&imds.host),
            imds,
            endpoint,
        }
    }

    pub fn now(&self) -> SystemTime {
        self.signing.now()
    }

    /// As in the SDKs, credentials in the environment come first.
    pub async fn credentials(&self) -> Result<Credentials> {
        if let Some(credentials) = credentials::from_environment(&self.variables) {
            return Ok(credentials);
        }
        let fetch = async || credentials::of_role(&self.imds).await;
        self.signing.credentials(fetch).await
    }

    /// `service` is spelt as in the name of its variable.
    pub fn endpoint_override(&self, service: &str) -> Option<String> {
        (self.endpoint.as_ref().map(Url::to_string))
            .or_else(|| self.variables.get(&format!("AWS_ENDPOINT_URL_{service}")))
            .or_else(|| self.variables.get("AWS_ENDPOINT_URL"))
    }

    pub fn endpoint(&self, service: &str, region: &str) -> Result<Url> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
        ensure!(region.chars().all(is_plain), "{region:?} is not a region");
        let name = match service {
            "secretsmanager" => "SECRETS_MANAGER".to_owned(),
            other => other.to_uppercase(),
        };
        let url = self.endpoint_override(&name);
        let url = url.unwrap_or_else(|| {
            let fips = self.variables.is_true("AWS_USE_FIPS_ENDPOINT");
            let dual_stack = self.variables.is_true("AWS_USE_DUALSTACK_ENDPOINT");
            format!("https://{}", host(service, region, fips, dual_stack))
        });
        Url::parse(&url).with_context(|| format!("the endpoint for {service} is not a URL"))
    }

    pub async fn handle_error(
        &self,
        service: &str,
        action: &str,
        response: &ErrorResponse<'_>,
    ) -> Failure {
        let ErrorResponse { status, code, .. } = response;
        // A signature error's later lines repeat the request, session token included.
        let message = response.message.lines().next().unwrap_or_default();
        let error = anyhow!("{action}: HTTP {status} {code} {message}");
        let was_skewed = || self.signing.correct_clock(response.date, "AWS");
        match classify(*status, code, was_skewed) {
            ErrorKind::Transient => Transient(error),
            ErrorKind::Permanent => Permanent(error),
            ErrorKind::Denied => Permanent(error.context(Denied(format!(
                "the instance role may not call {service}:{action}"
            )))),
            ErrorKind::StaleCredentials => {
                self.signing.discard_credentials().await;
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
    let marks = |is_so: bool, mark| if is_so { mark } else { "" };
    match (fips, dual_stack) {
        // These two keep the plain domain, and have FIPS endpoints of their own in GovCloud too.
        _ if matches!(service, "s3" | "secretsmanager") => {
            let dual_stack = marks(dual_stack && service == "s3", ".dualstack");
            format!(
                "{service}{}{dual_stack}.{region}.{plain}",
                marks(fips, "-fips")
            )
        }
        (false, true) => format!("{service}.{region}.{both}"),
        (true, true) => format!("{service}-fips.{region}.{both}"),
        // In GovCloud the ordinary endpoints are the FIPS ones.
        _ if !fips || region.starts_with("us-gov-") => format!("{service}.{region}.{plain}"),
        _ if service == "eks" && partition.is_none() => format!("fips.eks.{region}.{plain}"),
        _ => format!("{service}-fips.{region}.{plain}"),
    }
}

/// The retry table. Throttling comes as HTTP 400, so the code in the body decides.
fn classify(status: u16, code: &str, was_skewed: impl Fn() -> bool) -> ErrorKind {
    match code {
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
        "AuthFailure"
        | "RequestExpired"
        | "SignatureDoesNotMatch"
        | "RequestTimeTooSkewed"
        | "InvalidSignatureException"
            if was_skewed() =>
        {
            ErrorKind::Transient
        }
        // EC2 has these two codes for a wrong clock and for old credentials alike.
        "AuthFailure" | "RequestExpired" => ErrorKind::StaleCredentials,
        "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => ErrorKind::Denied,
        // No code means that the reply was not the service's: a proxy's page, say.
        "" => ErrorKind::Transient,
        _ if status >= 500 || status == 429 => ErrorKind::Transient,
        _ => ErrorKind::Permanent,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_signature_is_tried_again_only_if_the_clocks_differed() {
        let kind = |was_skewed| classify(403, "SignatureDoesNotMatch", || was_skewed);
        assert_eq!(kind(true), ErrorKind::Transient);
        assert_eq!(kind(false), ErrorKind::Permanent);
    }

    #[test]
    fn the_stores_have_the_endpoints_that_botocore_gives_them() {
        for (service, region, fips, dual_stack, expected) in [
            ("s3", "eu-west-1", false, true, "s3.dualstack.eu-west-1"),
            (
                "s3",
                "us-gov-west-1",
                true,
                true,
                "s3-fips.dualstack.us-gov-west-1",
            ),
            ("ssm", "us-gov-west-1", true, false, "ssm.us-gov-west-1"),
            (
                "secretsmanager",
                "us-east-1",
                true,
                true,
                "secretsmanager-fips.us-east-1",
            ),
        ] {
            assert_eq!(
                host(service, region, fips, dual_stack),
                format!("{expected}.amazonaws.com")
            );
        }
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
