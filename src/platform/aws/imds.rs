//! The instance metadata service: tokens, and which failures are worth another try.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::header::HeaderValue;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{is_switched_on, variable};
use crate::host::retry::Failure::{self, Lasting, Passing};
use crate::host::retry::Policy;
use crate::host::{http, progress};
use crate::spec::{Metadata, Tokens};

const IPV4: &str = "http://169.254.169.254";
const IPV6: &str = "http://[fd00:ec2::254]";

const TOKEN_LIFE: Duration = Duration::from_secs(21_600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const TOKEN_TIMEOUT: Duration = Duration::from_millis(1500);
const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// How many token requests must connect and go unanswered before `optional` goes without.
const SILENCES_BEFORE_FALLBACK: u32 = 3;

pub struct Imds {
    client: Client,
    /// Tried in turn until one connects.
    addresses: Vec<Url>,
    turn: Cell<usize>,
    settings: RefCell<Metadata>,
    /// Locked while a token is fetched, so that concurrent reads share one.
    session: Mutex<Option<Session>>,
    silences: Cell<u32>,
    went_without_token: Cell<bool>,
}

#[derive(Clone, PartialEq)]
struct Session {
    token: Option<HeaderValue>,
    renew_at: Instant,
}

impl Imds {
    pub fn new(endpoint: Option<&Url>, settings: &Metadata) -> Result<Self> {
        if is_switched_on("AWS_EC2_METADATA_DISABLED") {
            bail!("AWS_EC2_METADATA_DISABLED forbids reading instance metadata");
        }
        let addresses = match endpoint {
            Some(endpoint) => vec![endpoint.clone()],
            None => addresses_from_environment()?,
        };
        let first = addresses.first().context("no metadata address")?;
        let client = http::client_for(first)
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT);
        Ok(Self {
            client: client.build()?,
            addresses,
            turn: Cell::new(0),
            settings: RefCell::new(settings.clone()),
            session: Mutex::new(None),
            silences: Cell::new(0),
            went_without_token: Cell::new(false),
        })
    }

    pub fn adopt(&self, settings: &Metadata) -> Result<()> {
        self.settings.replace(settings.clone());
        if self.requires_token() && self.went_without_token.get() {
            bail!(
                "the configuration requires metadata tokens, but was read without one, \
                 because the service gave none"
            );
        }
        Ok(())
    }

    /// An item that may well be absent: a 404 is its answer. `parse` rejects a wrong shape.
    pub async fn optional<T>(
        &self,
        path: &[&str],
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        self.persist(path, async || self.once(path, &parse).await)
            .await
    }

    /// An item that must come. Early in a boot, even these can be 404 for a while.
    pub async fn required<T>(
        &self,
        path: &[&str],
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T> {
        let attempt = async || {
            let found = self.once(path, &parse).await?;
            found.ok_or_else(|| Passing(anyhow!("it is not there (HTTP 404)")))
        };
        self.persist(path, attempt).await
    }

    /// One attempt, with one new token if the old one is turned down.
    pub async fn once<T>(
        &self,
        path: &[&str],
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, Failure> {
        let (mut status, mut body) = self.get(path).await?;
        if status == StatusCode::UNAUTHORIZED {
            (status, body) = self.get(path).await?;
        }
        match status {
            StatusCode::OK => parse(&body)
                .map(Some)
                .ok_or_else(|| Passing(anyhow!("the reply is empty or has the wrong shape"))),
            StatusCode::NOT_FOUND => Ok(None),
            other => Err(failure_of(other)),
        }
    }

    async fn persist<T>(
        &self,
        path: &[&str],
        attempt: impl AsyncFnMut() -> Result<T, Failure>,
    ) -> Result<T> {
        let policy = Policy {
            first: Duration::from_millis(20),
            longest: Duration::from_millis(500),
            deadline: self.settings.borrow().timeout.duration(),
        };
        policy.run(self.url(path)?.as_str(), attempt).await
    }

    fn requires_token(&self) -> bool {
        self.settings.borrow().tokens == Tokens::Required
            || is_switched_on("AWS_EC2_METADATA_V1_DISABLED")
    }

    fn url(&self, path: &[&str]) -> Result<Url> {
        let base = self.addresses.iter().cycle().nth(self.turn.get());
        let steps = ["latest"].iter().chain(path).copied();
        Ok(http::url_under(base.context("no metadata address")?, steps))
    }

    async fn get(&self, path: &[&str]) -> Result<(StatusCode, Vec<u8>), Failure> {
        let session = self.session().await?;
        let mut request = self.client.get(self.url(path).map_err(Lasting)?);
        if let Some(token) = &session.token {
            request = request.header("X-aws-ec2-metadata-token", token);
        }
        let sent = self.send(request.timeout(READ_TIMEOUT)).await;
        let (status, body) = reply_of(sent).await?;
        if status == StatusCode::UNAUTHORIZED {
            self.session
                .lock()
                .await
                .take_if(|current| *current == session);
        }
        Ok((status, body))
    }

    async fn send(&self, request: RequestBuilder) -> reqwest::Result<reqwest::Response> {
        let sent = http::send(request).await;
        if sent.as_ref().is_err_and(reqwest::Error::is_connect) {
            self.turn.set((self.turn.get() + 1) % self.addresses.len());
        }
        sent
    }

    async fn session(&self) -> Result<Session, Failure> {
        let mut current = self.session.lock().await;
        let is_usable = |session: &&Session| {
            Instant::now() < session.renew_at && (session.token.is_some() || !self.requires_token())
        };
        if let Some(session) = current.as_ref().filter(is_usable) {
            return Ok(session.clone());
        }
        let session = Session {
            token: self.new_token().await?,
            renew_at: Instant::now() + TOKEN_LIFE / 2,
        };
        Ok(current.insert(session).clone())
    }

    async fn new_token(&self) -> Result<Option<HeaderValue>, Failure> {
        let request = (self
            .client
            .put(self.url(&["api", "token"]).map_err(Lasting)?))
        .header("X-aws-ec2-metadata-token-ttl-seconds", TOKEN_LIFE.as_secs())
        .header("Content-Length", 0);
        let sent = self.send(request.timeout(TOKEN_TIMEOUT)).await;
        let silent = sent
            .as_ref()
            .is_err_and(|error| error.is_timeout() && !error.is_connect());
        self.silences
            .set(if silent { self.silences.get() + 1 } else { 0 });
        if silent {
            let why = "the token request connected but got no answer; \
                       in a container, HttpPutResponseHopLimit must be at least 2";
            if self.requires_token() || self.silences.get() < SILENCES_BEFORE_FALLBACK {
                return Err(Passing(anyhow!(why)));
            }
            return Ok(self.go_without_token(why));
        }
        match reply_of(sent).await? {
            (StatusCode::OK, body) => (scalar(&body))
                .and_then(|token| HeaderValue::from_str(&token).ok())
                .map(Some)
                .ok_or_else(|| Passing(anyhow!("the token is empty or has the wrong shape"))),
            (status @ (StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED), _) => {
                let why = format!("the metadata service offers no tokens (HTTP {status})");
                if self.requires_token() {
                    return Err(Lasting(anyhow!("{why}, and they are required")));
                }
                Ok(self.go_without_token(&why))
            }
            (other, _) => Err(failure_of(other)),
        }
    }

    fn go_without_token(&self, why: &str) -> Option<HeaderValue> {
        progress::warn(format!("reading metadata without a token (IMDSv1): {why}"));
        self.went_without_token.set(true);
        None
    }
}

fn addresses_from_environment() -> Result<Vec<Url>> {
    let endpoint = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");
    let mode = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE");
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

async fn reply_of(
    sent: reqwest::Result<reqwest::Response>,
) -> Result<(StatusCode, Vec<u8>), Failure> {
    let response = sent.map_err(|error| Passing(http::explain(error)))?;
    let status = response.status();
    match http::body(response, http::REPLY_LIMIT).await {
        Ok(body) => Ok((status, body)),
        Err(error) if error.is::<http::TooLarge>() => Err(Lasting(error)),
        Err(error) => Err(Passing(error)),
    }
}

/// The retry table.
fn failure_of(status: StatusCode) -> Failure {
    match status.as_u16() {
        401 => Passing(anyhow!(
            "unauthorised (HTTP 401): the service wants a valid token"
        )),
        403 => Lasting(anyhow!(
            "the metadata service is disabled (HTTP 403); set HttpEndpoint to enabled"
        )),
        408 | 429 | 500..=599 => Passing(anyhow!("HTTP {status}")),
        _ => Lasting(anyhow!("the metadata service answered HTTP {status}")),
    }
}

/// One line of text. An empty reply, or some other server's web page, is not one.
pub fn scalar(body: &[u8]) -> Option<String> {
    let text = str::from_utf8(body).ok()?.trim();
    let is_plain = !text.is_empty() && !text.starts_with('<') && !text.contains(char::is_control);
    is_plain.then(|| text.to_owned())
}

/// One item a line.
pub fn listing(body: &[u8]) -> Option<Vec<String>> {
    let lines = str::from_utf8(body)
        .ok()?
        .lines()
        .filter(|line| !line.trim().is_empty());
    lines.map(|line| scalar(line.as_bytes())).collect()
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
