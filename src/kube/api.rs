//! Requests to the API server, and which link failed when one does.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hyper::Method;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::credential::{Credential, Proof};
use crate::host::Host;
use crate::host::http::{self, Client, ClientSettings, Request, Response};
use crate::host::retry::{Failure, Policy};
use crate::spec::Hidden;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A server that asks for a longer pause than this gets this one.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Api {
    pub(super) host: Host,
    /// With what it was made from, since a plugin may give another certificate.
    client: RefCell<(Arc<dyn Client>, ClientSettings)>,
    server: Url,
    credential: Option<Credential>,
    headers: Vec<(&'static str, String)>,
    /// No request is sent before this, as `Retry-After` has asked.
    not_before: Cell<Instant>,
    last_contact: Cell<Instant>,
    /// The latest `Date` header, and when it came.
    date: Cell<Option<(SystemTime, Instant)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ApiError {
    /// The kubelet has no usable kubeconfig or certificate.
    NoCredential(String),
    /// Its kubeconfig says how to get a token, and that failed.
    NoToken(String),
    /// The kubelet is set to do something that nodeboot cannot.
    Unsupported(String),
    Endpoint(String),
    Tls(String),
    /// The server answered, with this status and message.
    Refused(u16, String),
    TooLarge,
}

impl ApiError {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused(status, _) => Some(*status),
            _ => None,
        }
    }

    /// Throttling has the same status.
    pub fn is_disruption_budget(&self) -> bool {
        matches!(self, Self::Refused(429, why) if why.contains("disruption budget"))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoCredential(why) => write!(f, "the kubelet has no credential yet ({why})"),
            Self::NoToken(why) => write!(f, "authentication: cannot get a token: {why}"),
            Self::Unsupported(what) => {
                write!(f, "the kubelet uses {what}, which nodeboot cannot follow")
            }
            Self::Endpoint(why) => write!(f, "endpoint: {why}"),
            Self::Tls(why) => write!(f, "TLS: {why}; is the cluster's CA the right one?"),
            Self::Refused(401, _) => {
                f.write_str("authentication: the API server rejects the credential")
            }
            Self::Refused(403, why) => write!(f, "authorisation: {why}"),
            Self::Refused(status, why) => write!(f, "the API server answered HTTP {status}: {why}"),
            Self::TooLarge => http::Error::TooLarge(http::REPLY_LIMIT).fmt(f),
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
    pub(super) fn new(
        host: &Host,
        settings: ClientSettings,
        credential: Option<Credential>,
        headers: Vec<(&'static str, String)>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            host: host.clone(),
            server: settings.server.clone(),
            client: RefCell::new((host.transport.client(settings.clone())?, settings)),
            credential,
            headers,
            not_before: Cell::new(Instant::now()),
            last_contact: Cell::new(Instant::now()),
            date: Cell::new(None),
        })
    }

    /// When the server last gave any answer but a refusal of the credential.
    pub fn last_contact(&self) -> Instant {
        self.last_contact.get()
    }

    /// Returns once any pause that the server has asked for is over.
    pub async fn respect_pause(&self) {
        while self.not_before.get() > Instant::now() {
            sleep_until(self.not_before.get()).await;
        }
    }

    pub(super) fn server_time(&self) -> SystemTime {
        (self.date.get()).map_or_else(|| self.host.now(), |(date, at)| date + at.elapsed())
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<T, ApiError> {
        self.read(self.stream(path, query, CALL_TIMEOUT).await?)
            .await
    }

    async fn read<T: DeserializeOwned>(&self, mut response: Response) -> Result<T, ApiError> {
        let body = response.bytes(http::REPLY_LIMIT).await;
        self.parse(&body.map_err(|error| self.broken(error))?)
    }

    pub(super) async fn stream(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
        timeout: Duration,
    ) -> Result<Response, ApiError> {
        self.send(self.request(Method::GET, path, query), timeout)
            .await
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, ApiError> {
        serde_json::from_slice(body).map_err(|_| self.unreachable(&"the reply is not the API's"))
    }

    pub async fn post(&self, path: &[&str], body: &Value) -> Result<(), ApiError> {
        self.write(Method::POST, "application/json", path, body)
            .await
    }

    pub async fn patch(&self, path: &[&str], body: &Value) -> Result<(), ApiError> {
        self.write(Method::PATCH, "application/merge-patch+json", path, body)
            .await
    }

    async fn write(
        &self,
        method: Method,
        kind: &str,
        path: &[&str],
        body: &Value,
    ) -> Result<(), ApiError> {
        let request = self.request(method, path, &[]).header("Content-Type", kind);
        let response = self.send(request.body(body.to_string()), CALL_TIMEOUT);
        self.read::<IgnoredAny>(response.await?).await.map(drop)
    }

    fn request(&self, method: Method, path: &[&str], query: &[(&str, &str)]) -> Request {
        let mut url = http::url_under(&self.server, ["api", "v1"].iter().chain(path).copied());
        for (key, value) in query.iter().filter(|(_, value)| !value.is_empty()) {
            url.query_pairs_mut().append_pair(key, value);
        }
        Request::new(method, url)
    }

    async fn send(&self, mut request: Request, timeout: Duration) -> Result<Response, ApiError> {
        self.respect_pause().await;
        let token = self.prove().await;
        if let Some(token) = token.map_err(|error| ApiError::NoToken(format!("{error:#}")))? {
            request = request.header("Authorization", format!("Bearer {}", token.reveal()));
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let client = self.client.borrow().0.clone();
        let sent = request.send(&*client, timeout).await;
        let mut response = sent.map_err(|error| self.broken(error))?;
        let (status, now) = (response.status, Instant::now());
        let header = |name| response.headers.get(name)?.to_str().ok();
        let pause = header("retry-after").and_then(|seconds| seconds.parse().ok());
        if let Some(Ok(date)) = header("date").map(httpdate::parse_http_date) {
            self.date.set(Some((date, now)));
        }
        if !matches!(status.as_u16(), 401 | 403) {
            self.last_contact.set(now);
        }
        if let (401, Some(credential)) = (status.as_u16(), &self.credential) {
            credential.forget();
        }
        if status.is_success() {
            return Ok(response);
        }
        let body = response.bytes(http::REPLY_LIMIT).await.unwrap_or_default();
        let explanation = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let message = explanation["message"].as_str().unwrap_or_default();
        let error = ApiError::Refused(status.as_u16(), message.chars().take(400).collect());
        // One pod's budget is no reason to hold up the others.
        if let Some(seconds) = pause.filter(|_| !error.is_disruption_budget()) {
            let until = now + Duration::from_secs(seconds).min(LONGEST_PAUSE);
            self.not_before.update(|earlier| earlier.max(until));
        }
        Err(error)
    }

    /// Gives the token for a request, and takes up any new certificate.
    async fn prove(&self) -> anyhow::Result<Option<Hidden>> {
        let Some(credential) = &self.credential else {
            return Ok(None);
        };
        let Proof { token, identity } = credential.proof().await?;
        let (client, settings) = &mut *self.client.borrow_mut();
        if identity.is_some() && identity != settings.identity {
            let renewed = ClientSettings {
                identity,
                ..settings.clone()
            };
            *client = self.host.transport.client(renewed.clone())?;
            *settings = renewed;
        }
        Ok(token)
    }

    pub(super) fn broken(&self, error: http::Error) -> ApiError {
        if let http::Error::TooLarge(_) = error {
            return ApiError::TooLarge;
        }
        let cause = error.to_string();
        // rustls' error is buried in layers of io::Error that hide it from `source`.
        if ["certificate", "fatal alert", "corrupt message"]
            .iter()
            .any(|sign| cause.contains(sign))
        {
            let settings = &self.client.borrow().1;
            if settings.server_name.is_some() && settings.alias().is_none() {
                let what = "a tls-server-name that is an address, or is behind a proxy";
                return ApiError::Unsupported(format!("{what} ({cause})"));
            }
            return ApiError::Tls(format!("{}: {cause}", self.server));
        }
        self.unreachable(&cause)
    }

    fn unreachable(&self, cause: &dyn fmt::Display) -> ApiError {
        ApiError::Endpoint(format!("{}: {cause}", self.server))
    }
}
