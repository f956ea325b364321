//! Signed calls to the Auto Scaling API with the agency's credentials, and what its errors mean.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use hyper::Method;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use super::{HUAWEI_TAG, TELEKOM_TAG, facts, signer};
use crate::host::http::{self, ApiClient, Request};
use crate::host::retry::Failure::{self, Permanent, Transient};
use crate::platform::dmi;
use crate::platform::hooks::Denied;
use crate::platform::metadata::{Service, present, scalar, shaped};
use crate::platform::signing::Signing;
use crate::spec::{Fact, Facts, Lifecycle};

const SECURITY_KEY: [&str; 3] = ["openstack", "latest", "securitykey"];

pub struct Api {
    pub identity: OnceCell<Facts>,
    metadata: Rc<Service>,
    endpoint: Option<Url>,
    client: ApiClient,
    signing: Signing<Credentials>,
}

#[derive(Clone)]
struct Credentials {
    access: String,
    secret: String,
    token: String,
}

pub struct Call<'a> {
    /// IAM's name for it.
    pub action: &'a str,
    /// Under the project.
    pub path: &'a [&'a str],
    pub query: &'a [(&'a str, &'a str)],
    /// Makes it a PUT.
    pub body: Option<Value>,
}

#[derive(Debug, PartialEq)]
enum ErrorKind {
    NotOpen,
    Transient,
    Unauthenticated,
    Denied,
    Permanent,
}

impl Api {
    pub fn new(metadata: Rc<Service>, endpoint: Option<Url>) -> Self {
        Self {
            identity: OnceCell::new(),
            client: ApiClient::new(&metadata.host, None),
            signing: Signing::new(&metadata.host),
            metadata,
            endpoint,
        }
    }

    pub async fn fact(&self, fact: Fact) -> Result<&str, Failure> {
        let read = async || present(self.metadata.once(&facts::DOCUMENT, facts::parse).await?);
        let value = self.identity.get_or_try_init(read).await?.get(&fact);
        value.ok_or_else(|| Permanent(anyhow!("metadata gives no {fact}, which the API needs")))
    }

    /// By the service's clock.
    pub fn now(&self) -> SystemTime {
        self.signing.now()
    }

    /// One attempt. `None` is the service saying that it has no such hook waiting, or instance.
    pub async fn call(
        &self,
        lifecycle: &Lifecycle,
        call: Call<'_>,
    ) -> Result<Option<Value>, Failure> {
        let (action, url) = (call.action, self.url(lifecycle, &call).await?);
        let mut are_new = false;
        let fetch = async || {
            are_new = true;
            present(self.metadata.once(&SECURITY_KEY, parse_credentials).await?)
        };
        let credentials = self.signing.credentials(fetch).await?;
        let project = self.fact(Fact::Account).await?;
        let request = self.sign(url, project, call.body.as_ref(), &credentials);
        let sent = self.client.call(request).await;
        let ((status, headers), body) = sent.context(action.to_owned()).map_err(Transient)?;
        let date = headers.get("date").and_then(|date| date.to_str().ok());
        let (status, was_skewed) = (
            status.as_u16(),
            self.signing.correct_clock(date, "the cloud"),
        );
        let reply = serde_json::from_slice::<Value>(&body).ok();
        match (status, &call.body) {
            (204, Some(_)) => return Ok(Some(Value::Null)),
            (200..=299, _) => return shaped(reply.filter(|_| call.body.is_none())).map(Some),
            _ => {}
        }

        let reply = reply.unwrap_or_default();
        let text = |own: &str, gateways: &str| {
            let text = reply["error"][own].as_str().or(reply[gateways].as_str());
            // The gateway's message can go on to quote the request, security token included.
            let line = text.unwrap_or_default().lines().next().unwrap_or_default();
            line.replace(&credentials.token, "<hidden>")
        };
        let (code, message) = (text("code", "error_code"), text("message", "error_msg"));
        let message = message.split("canonical").next().unwrap_or_default();
        let error = anyhow!("{action}: HTTP {status} {code} {message}");
        Err(match classify(status, &code) {
            ErrorKind::NotOpen => return Ok(None),
            ErrorKind::Transient => Transient(error),
            ErrorKind::Permanent => Permanent(error),
            ErrorKind::Denied => {
                Permanent(error.context(Denied(format!("the agency may not call {action}"))))
            }
            ErrorKind::Unauthenticated if was_skewed => Transient(error),
            ErrorKind::Unauthenticated => {
                self.signing.discard_credentials().await;
                // With new credentials and a right clock, the same signature would fail again.
                if are_new && code == "APIGW.0301" {
                    Permanent(error)
                } else {
                    Transient(error)
                }
            }
        })
    }

    async fn url(&self, lifecycle: &Lifecycle, call: &Call<'_>) -> Result<Url, Failure> {
        let base = match (&self.endpoint, &lifecycle.endpoint) {
            (Some(endpoint), _) => Ok(endpoint.clone()),
            (None, Some(endpoint)) => endpoint.as_str().parse(),
            (None, None) => {
                let tag = dmi::field(&self.metadata.host, "chassis_asset_tag");
                usual_endpoint(self.fact(Fact::Region).await?, &tag).parse()
            }
        };
        let base = base
            .context("the API has no valid address")
            .map_err(Permanent)?;
        let project = ["autoscaling-api", "v1", self.fact(Fact::Account).await?];
        let mut url = http::url_under(&base, project.iter().chain(call.path).copied());
        if !call.query.is_empty() {
            url.query_pairs_mut().extend_pairs(call.query);
        }
        Ok(url)
    }

    fn sign(
        &self,
        url: Url,
        project: &str,
        json: Option<&Value>,
        credentials: &Credentials,
    ) -> Request {
        let method = if json.is_some() {
            Method::PUT
        } else {
            Method::GET
        };
        let body = json.map(Value::to_string).unwrap_or_default();
        let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
        let headers = BTreeMap::from([
            ("host", host.to_owned()),
            ("x-project-id", project.to_owned()),
            ("x-security-token", credentials.token.clone()),
            (signer::DATE_HEADER, signer::date(self.now())),
        ]);
        let signed = signer::Request {
            method: method.as_str(),
            url: &url,
            headers: &headers,
            body: body.as_bytes(),
        };
        let authorization = signed.authorization(&credentials.access, &credentials.secret);
        let mut request = (Request::new(method, url).body(body))
            .header("authorization", authorization)
            .header("content-type", "application/json");
        for (name, value) in headers {
            request = request.header(name, value);
        }
        request
    }
}

fn parse_credentials(body: &[u8]) -> Option<(Credentials, SystemTime)> {
    let document: Value = serde_json::from_slice(body).ok()?;
    let part = |key: &str| scalar(document["credential"][key].as_str()?.as_bytes());
    let credentials = Credentials {
        access: part("access")?,
        secret: part("secret")?,
        token: part("securitytoken")?,
    };
    let expiry = humantime::parse_rfc3339_weak(&part("expires_at")?).ok()?;
    Some((credentials, expiry))
}

/// Metadata does not say whose cloud this is. The asset tag does, where there is one, and it goes
/// first: Huawei and Flexible Engine both have an `eu-west-0`.
fn usual_endpoint(region: &str, asset_tag: &str) -> String {
    let domain = match (asset_tag, region) {
        (HUAWEI_TAG, "eu-west-0") => "myhuaweicloud.com",
        (_, "eu-ch2") => "sc.otc.t-systems.com",
        (TELEKOM_TAG, _) | (_, "eu-de" | "eu-nl") => "otc.t-systems.com",
        (_, "eu-west-0") => "prod-cloud-ocb.orange-business.com",
        _ if region.starts_with("eu-west-1") => "myhuaweicloud.eu",
        _ => "myhuaweicloud.com",
    };
    format!("https://as.{region}.{domain}")
}

/// The retry table.
fn classify(status: u16, code: &str) -> ErrorKind {
    match (status, code) {
        (_, "AS.7042" | "AS.4006") => ErrorKind::NotOpen,
        // No code means that the reply was not the service's: a proxy's page, say.
        (408 | 429 | 500..=599, _) | (_, "") => ErrorKind::Transient,
        (401, _) => ErrorKind::Unauthenticated,
        (403, _) => ErrorKind::Denied,
        _ => ErrorKind::Permanent,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cloud_has_its_own_domain() {
        for (tag, region, domain) in [
            (HUAWEI_TAG, "ap-southeast-3", "myhuaweicloud.com"),
            (HUAWEI_TAG, "eu-west-101", "myhuaweicloud.eu"),
            (HUAWEI_TAG, "eu-west-0", "myhuaweicloud.com"),
            ("", "eu-west-0", "prod-cloud-ocb.orange-business.com"),
            ("", "eu-de", "otc.t-systems.com"),
            (TELEKOM_TAG, "eu-xx", "otc.t-systems.com"),
            (TELEKOM_TAG, "eu-ch2", "sc.otc.t-systems.com"),
        ] {
            let expected = format!("https://as.{region}.{domain}");
            assert_eq!(usual_endpoint(region, tag), expected);
        }
    }
}
