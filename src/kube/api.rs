//! Requests to the API server, and which link failed when one does.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hyper::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::credential::Credential;
use crate::host::Host;
use crate::host::http::{self, Client, Request, Response};
use crate::host::retry::{Failure, Policy};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A full node's pod list runs to tens of megabytes.
const REPLY_LIMIT: usize = 64 << 20;

pub struct Api {
    pub(super) host: Host,
    pub(super) client: Arc<dyn Client>,
    pub(super) server: Url,
    pub(super) credential: Option<Credential>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ApiError {
    /// The kubelet has no usable kubeconfig or certificate.
    NoCredential(String),
    /// Its kubeconfig says how to get a token, and that failed.
    NoToken(String),
    Endpoint(String),
    Tls(String),
    /// The server answered, with this status and message.
    Refused(u16, String),
}

impl ApiError {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused(status, _) => Some(*status),
            _ => None,
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoCredential(why) => write!(f, "the kubelet has no credential yet ({why})"),
            Self::NoToken(why) => write!(f, "authentication: cannot get a token: {why}"),
            Self::Endpoint(why) => write!(f, "endpoint: {why}"),
            Self::Tls(why) => write!(f, "TLS: {why}; is the cluster's CA the right one?"),
            Self::Refused(401, _) => {
                f.write_str("authentication: the API server rejects the credential")
            }
            Self::Refused(403, why) => write!(f, "authorisation: {why}"),
            Self::Refused(status, why) => write!(f, "the API server answered HTTP {status}: {why}"),
        }
    }
}

impl std::error::Error for ApiError {}

/// Repeats a call for up to `deadline`, unless the server calls it malformed or forbidden.
pub async fn retry<T>(
    deadline: Duration,
    call: impl AsyncFn() -> Result<T, ApiError>,
) -> anyhow::Result<T> {
    let policy = Policy {
        first: Duration::from_millis(100),
        longest: Duration::from_secs(5),
        deadline,
    };
    let classify = |error: ApiError| match error.status() {
        Some(400 | 403 | 422) => Failure::Permanent(error.into()),
        _ => Failure::Transient(error.into()),
    };
    let attempt = async || call().await.map_err(classify);
    policy.run("the API server", attempt).await
}

impl Api {
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<T, ApiError> {
        let request = self.request(Method::GET, path, query);
        let body = self
            .send(request, CALL_TIMEOUT)
            .await?
            .bytes(REPLY_LIMIT)
            .await;
        let body = body.map_err(|error| self.unreachable(&error))?;
        serde_json::from_slice(&body).map_err(|_| self.unreachable(&"the reply is not the API's"))
    }

    pub async fn post(&self, path: &[&str], body: &Value) -> Result<(), ApiError> {
        self.write(Method::POST, "application/json", path, body)
            .await
    }

    pub async fn patch(&self, path: &[&str], body: &Value) -> Result<(), ApiError> {
        self.write(Method::PATCH, "application/merge-patch+json", path, body)
            .await
    }

    /// Hands each event of a watch to `seen`, until it returns something or the stream ends.
    /// With no resource version, the stream begins with the current state.
    pub async fn watch<T>(
        &self,
        path: &[&str],
        selector: &str,
        mut seen: impl FnMut(Value) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        let query = [
            ("fieldSelector", selector),
            ("watch", "true"),
            ("timeoutSeconds", "30"),
        ];
        let request = self.request(Method::GET, path, &query);
        let mut response = self.send(request, Duration::from_secs(40)).await?;
        let mut unread = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))? {
            unread.extend_from_slice(&chunk);
            while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = unread.drain(..=end).collect();
                if let Some(found) = serde_json::from_slice(&line).ok().and_then(&mut seen) {
                    return Ok(Some(found));
                }
            }
            if unread.len() > http::REPLY_LIMIT {
                return Err(self.unreachable(&http::Error::TooLarge(http::REPLY_LIMIT)));
            }
        }
        Ok(None)
    }

    async fn write(
        &self,
        method: Method,
        kind: &str,
        path: &[&str],
        body: &Value,
    ) -> Result<(), ApiError> {
        let request = self.request(method, path, &[]).header("Content-Type", kind);
        self.send(request.body(body.to_string()), CALL_TIMEOUT)
            .await
            .map(drop)
    }

    fn request(&self, method: Method, path: &[&str], query: &[(&str, &str)]) -> Request {
        let mut url = http::url_under(&self.server, ["api", "v1"].iter().chain(path).copied());
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        Request::new(method, url)
    }

    async fn send(&self, mut request: Request, timeout: Duration) -> Result<Response, ApiError> {
        if let Some(credential) = &self.credential {
            let token = credential.token().await;
            let token = token.map_err(|error| ApiError::NoToken(format!("{error:#}")))?;
            request = request.header("Authorization", format!("Bearer {}", token.reveal()));
        }
        let sent = request.send(&*self.client, timeout).await;
        let mut response = sent.map_err(|error| self.broken(error))?;
        let status = response.status;
        if status.is_success() {
            return Ok(response);
        }
        let body = response.bytes(http::REPLY_LIMIT).await.unwrap_or_default();
        let explanation = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let message = explanation["message"].as_str().unwrap_or_default();
        Err(ApiError::Refused(
            status.as_u16(),
            message.chars().take(400).collect(),
        ))
    }

    fn broken(&self, error: http::Error) -> ApiError {
        let cause = error.to_string();
        // rustls' error is buried in layers of io::Error that hide it from `source`.
        if ["certificate", "fatal alert", "corrupt message"]
            .iter()
            .any(|sign| cause.contains(sign))
        {
            return ApiError::Tls(format!("{}: {cause}", self.server));
        }
        self.unreachable(&cause)
    }

    fn unreachable(&self, cause: &dyn fmt::Display) -> ApiError {
        ApiError::Endpoint(format!("{}: {cause}", self.server))
    }
}
