//! A cloud's metadata service: tokens, pacing, and trying again until a reply has its shape.

mod shapes;

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use hyper::{Method, StatusCode};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};
use url::Url;

use crate::host::http::{self, Client, ClientSettings, Request};
use crate::host::retry::Failure::{self, Permanent, Transient};
use crate::host::retry::{Policy, Unsent};
use crate::host::variables::Variables;
use crate::host::{Host, progress};
use crate::spec::{Metadata, Tokens};
pub use shapes::{listing, present, scalar, shaped, word};

/// Where all three clouds put the service.
pub const LINK_LOCAL: &str = "http://169.254.169.254";

const TOKEN_LIFE: Duration = Duration::from_secs(21_600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const TOKEN_TIMEOUT: Duration = Duration::from_millis(1500);
/// How many token requests must connect and go unanswered before `optional` goes without.
const SILENCES_BEFORE_FALLBACK: u32 = 3;
/// User data can really be empty, so an empty reply is believed once it has lasted this long.
const EMPTY_USER_DATA_GRACE: Duration = Duration::from_secs(2);

/// `[metadata]`, with a timeout that a command may have shortened.
#[derive(Clone, Copy)]
pub struct Settings {
    pub tokens: Tokens,
    /// How long one answer may take, retries included.
    pub timeout: Duration,
    /// While the machine has no route, `timeout` starts afresh, up to this in all.
    pub offline_timeout: Duration,
}

impl From<&Metadata> for Settings {
    fn from(given: &Metadata) -> Self {
        Self {
            tokens: given.tokens,
            timeout: given.timeout.duration(),
            offline_timeout: given.timeout.duration(),
        }
    }
}

impl Settings {
    /// The deadline of a read that has just found no route, `elapsed` after it began.
    fn deadline_when_offline(self, elapsed: Duration) -> Duration {
        // Rounded up to whole seconds, since the figure goes into a message.
        let restarted = Duration::from_secs(elapsed.as_secs() + 1).saturating_add(self.timeout);
        restarted.min(self.offline_timeout)
    }
}

/// How one cloud's service differs from the others'.
pub struct Dialect {
    /// The steps that every item's path starts with.
    pub root: &'static [&'static str],
    pub header: Option<(&'static str, &'static str)>,
    /// The query that goes with an item's path.
    pub query: fn(&[&str]) -> Option<&'static str>,
    pub tokens: Option<TokenScheme>,
    pub read_timeout: Duration,
    /// The least time between two requests.
    pub spacing: Duration,
    /// How long even a refusal is tried again.
    pub refusal_grace: Duration,
    /// The retry table: what a reply other than 200 and 404 means.
    pub failure_of: fn(StatusCode, &[u8]) -> Failure,
}

pub struct TokenScheme {
    /// The whole path, which need not be under the root.
    pub path: &'static [&'static str],
    pub life_header: &'static str,
    pub header: &'static str,
    /// The answers of a service that has no tokens to give.
    pub not_offered: &'static [u16],
    /// The likely reason for a token request that connects and gets no answer.
    pub silence_hint: &'static str,
    /// A variable that makes tokens required, whatever the configuration says.
    pub required_by: Option<&'static str>,
}

pub struct Service {
    pub host: Host,
    dialect: Dialect,
    client: Arc<dyn Client>,
    /// Tried in turn until one connects.
    addresses: Vec<Address>,
    turn: Cell<usize>,
    next_request: Cell<Instant>,
    settings: Cell<Settings>,
    /// Locked while a token is fetched, so that concurrent reads share one.
    session: Mutex<Option<Session>>,
    silences: Cell<u32>,
    went_without_token: Cell<bool>,
    has_retried: Cell<bool>,
}

struct Address {
    url: Url,
    /// Whether the last request to it found no route.
    is_unrouted: Cell<bool>,
}

#[derive(Clone, PartialEq)]
struct Session {
    token: Option<String>,
    renew_at: Instant,
}

type Reply = (StatusCode, Vec<u8>);
type Sent = Result<http::Response, http::Error>;

impl Service {
    pub fn among(
        host: &Host,
        addresses: Vec<Url>,
        dialect: Dialect,
        settings: Settings,
    ) -> Result<Self> {
        let first = addresses.first().context("no metadata address")?;
        // With no variables, metadata never goes through a proxy.
        let client = host.transport.client(ClientSettings {
            connect_timeout: CONNECT_TIMEOUT,
            ..ClientSettings::new(first, Variables::default())
        })?;
        let addresses = addresses.into_iter().map(|url| Address {
            url,
            is_unrouted: Cell::new(false),
        });
        Ok(Self {
            host: host.clone(),
            dialect,
            client,
            addresses: addresses.collect(),
            turn: Cell::new(0),
            next_request: Cell::new(Instant::now()),
            settings: Cell::new(settings),
            session: Mutex::new(None),
            silences: Cell::new(0),
            went_without_token: Cell::new(false),
            has_retried: Cell::new(false),
        })
    }

    /// At `endpoint`, or else at the usual address.
    pub fn at(
        host: &Host,
        endpoint: Option<&Url>,
        dialect: Dialect,
        settings: Settings,
    ) -> Result<Self> {
        let address = endpoint.cloned().map_or_else(|| LINK_LOCAL.parse(), Ok)?;
        Self::among(host, vec![address], dialect, settings)
    }

    pub fn configure(&self, settings: Settings) -> Result<()> {
        self.settings.set(settings);
        if self.requires_token() && self.went_without_token.get() {
            bail!(
                "the configuration requires metadata tokens, but was read without one, \
                 because the service gave none"
            );
        }
        Ok(())
    }

    /// How long one answer may take, retries included.
    pub fn timeout(&self) -> Duration {
        self.settings.get().timeout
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

    /// Any bytes at all, but for a web page and a reply that is empty only in passing.
    pub async fn user_data(&self, path: &[&str]) -> Result<Option<Vec<u8>>> {
        let grace = EMPTY_USER_DATA_GRACE.min(self.timeout() / 4);
        let empty_since = OnceCell::new();
        let is_sound = |body: &[u8]| match body {
            [] => empty_since.get_or_init(Instant::now).elapsed() >= grace,
            _ => !http::is_web_page(body),
        };
        self.optional(path, |body| is_sound(body).then(|| body.to_vec()))
            .await
    }

    /// An item that must come. Early in a boot, even these can be 404 for a while.
    pub async fn required<T>(
        &self,
        path: &[&str],
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T> {
        self.persist(path, async || present(self.once(path, &parse).await?))
            .await
    }

    /// One attempt, with one new token if the old one is turned down.
    pub async fn once<T>(
        &self,
        path: &[&str],
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, Failure> {
        let body = self.read(path, self.dialect.read_timeout).await?;
        body.map(|body| shaped(parse(&body))).transpose()
    }

    /// The same, unparsed, for an item that may take `timeout` to come.
    pub async fn read(&self, path: &[&str], timeout: Duration) -> Result<Option<Vec<u8>>, Failure> {
        let (mut status, mut body) = self.exchange(path, None, timeout).await?;
        if status == StatusCode::UNAUTHORIZED && self.dialect.tokens.is_some() {
            (status, body) = self.exchange(path, None, timeout).await?;
        }
        match status {
            StatusCode::OK => Ok(Some(body)),
            StatusCode::NOT_FOUND => Ok(None),
            other => Err((self.dialect.failure_of)(other, &body)),
        }
    }

    /// One attempt at an item that takes a query of its own, whatever the reply's status.
    pub async fn ask(&self, path: &[&str], query: &str) -> Result<Reply, Failure> {
        (self.exchange_with(path, Some(query), None, self.dialect.read_timeout)).await
    }

    /// One attempt to send JSON.
    pub async fn post(&self, path: &[&str], json: String) -> Result<(), Failure> {
        let timeout = self.dialect.read_timeout;
        match self.exchange(path, Some(json), timeout).await? {
            (StatusCode::OK, body) => shaped((!http::is_web_page(&body)).then_some(())),
            (other, body) => Err((self.dialect.failure_of)(other, &body)),
        }
    }

    pub fn has_retried(&self) -> bool {
        self.has_retried.get()
    }

    /// Repeats an attempt to read an item, until `[metadata]`'s timeout.
    pub async fn persist<T>(
        &self,
        path: &[&str],
        mut attempt: impl AsyncFnMut() -> Result<T, Failure>,
    ) -> Result<T> {
        let (began, settings) = (Instant::now(), self.settings.get());
        let policy = Policy {
            first: Duration::from_millis(20),
            // Where requests are rationed, other programs on the machine need their share.
            longest: Duration::from_millis(500).max(self.dialect.spacing * 8),
            deadline: settings.timeout,
        };
        let extended = Cell::default();
        let grace = self.dialect.refusal_grace.min(policy.deadline / 2);
        let mut grace_ends = began + grace;
        let attempt = async || {
            let outcome = attempt().await.inspect_err(|_| self.has_retried.set(true));
            if self.is_offline() {
                extended.set(settings.deadline_when_offline(began.elapsed()));
                grace_ends = Instant::now() + grace;
            }
            outcome.map_err(|failure| failure.transient_before(grace_ends))
        };
        let url = self.item_url(path)?;
        policy.run_until(&extended, url.as_str(), attempt).await
    }

    /// One address without a route says nothing: most machines have only IPv4 or only IPv6.
    fn is_offline(&self) -> bool {
        self.addresses.iter().all(|it| it.is_unrouted.get())
    }

    fn requires_token(&self) -> bool {
        (self.dialect.tokens.as_ref()).is_some_and(|scheme| {
            (scheme.required_by).is_some_and(|name| self.host.variables.is_true(name))
                || self.settings.get().tokens == Tokens::Required
        })
    }

    fn address(&self) -> Option<&Address> {
        self.addresses.get(self.turn.get())
    }

    fn url(&self, steps: &[&str]) -> Result<Url> {
        let base = self.address().context("no metadata address")?;
        Ok(http::url_under(&base.url, steps.iter().copied()))
    }

    fn item_url(&self, path: &[&str]) -> Result<Url> {
        let mut url = self.url(&[self.dialect.root, path].concat())?;
        url.set_query((self.dialect.query)(path));
        Ok(url)
    }

    async fn exchange(
        &self,
        path: &[&str],
        json: Option<String>,
        timeout: Duration,
    ) -> Result<Reply, Failure> {
        (self.exchange_with(path, (self.dialect.query)(path), json, timeout)).await
    }

    async fn exchange_with(
        &self,
        path: &[&str],
        query: Option<&str>,
        json: Option<String>,
        timeout: Duration,
    ) -> Result<Reply, Failure> {
        let session = self.session().await?;
        let mut url = self.item_url(path).map_err(Permanent)?;
        url.set_query(query);
        let mut request = match json {
            Some(json) => (Request::new(Method::POST, url).body(json))
                .header("Content-Type", "application/json"),
            None => Request::new(Method::GET, url),
        };
        if let Some((name, value)) = self.dialect.header {
            request = request.header(name, value);
        }
        if let (Some(scheme), Some(token)) = (&self.dialect.tokens, &session.token) {
            request = request.header(scheme.header, token);
        }
        let (status, body) = reply_of(self.send(request, timeout).await).await?;
        if status == StatusCode::UNAUTHORIZED {
            let mut current = self.session.lock().await;
            current.take_if(|current| *current == session);
        }
        Ok((status, body))
    }

    async fn send(&self, request: Request, timeout: Duration) -> Sent {
        let address = self.address();
        let (now, due) = (Instant::now(), self.next_request.get());
        self.next_request.set(now.max(due) + self.dialect.spacing);
        if due > now {
            sleep_until(due).await;
        }
        let sent = request.send(&*self.client, timeout).await;
        let is_unrouted = matches!(sent, Err(http::Error::Offline(_)));
        address.inspect(|it| it.is_unrouted.set(is_unrouted));
        if is_unrouted || matches!(sent, Err(http::Error::Connect(_))) {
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
            token: match &self.dialect.tokens {
                Some(scheme) => self.new_token(scheme).await?,
                None => None,
            },
            renew_at: Instant::now() + TOKEN_LIFE / 2,
        };
        Ok(current.insert(session).clone())
    }

    async fn new_token(&self, scheme: &TokenScheme) -> Result<Option<String>, Failure> {
        let request = Request::new(Method::PUT, self.url(scheme.path).map_err(Permanent)?)
            .header(scheme.life_header, TOKEN_LIFE.as_secs())
            .header("Content-Length", 0);
        let sent = self.send(request, TOKEN_TIMEOUT).await;
        let silent = matches!(sent, Err(http::Error::Timeout));
        self.silences
            .set(if silent { self.silences.get() + 1 } else { 0 });
        if silent {
            let hint = scheme.silence_hint;
            let why = format!("the token request connected but got no answer; {hint}");
            if self.requires_token() || self.silences.get() < SILENCES_BEFORE_FALLBACK {
                return Err(Transient(anyhow!(why)));
            }
            return Ok(self.go_without_token(&why));
        }
        match reply_of(sent).await? {
            (StatusCode::OK, body) => (scalar(&body))
                .map(Some)
                .ok_or_else(|| Transient(anyhow!("the token is empty or has the wrong shape"))),
            (status, _) if scheme.not_offered.contains(&status.as_u16()) => {
                let why = format!("the metadata service offers no tokens (HTTP {status})");
                if !self.requires_token() {
                    return Ok(self.go_without_token(&why));
                }
                let error = anyhow!("{why}, and they are required");
                Err(if status.is_server_error() {
                    Transient(error)
                } else {
                    Permanent(error)
                })
            }
            (other, body) => Err((self.dialect.failure_of)(other, &body)),
        }
    }

    fn go_without_token(&self, why: &str) -> Option<String> {
        if !self.went_without_token.replace(true) {
            progress::warn(format!("reading metadata without a token (IMDSv1): {why}"));
        }
        None
    }
}

async fn reply_of(sent: Sent) -> Result<Reply, Failure> {
    let mut response = sent.map_err(|error| match error {
        http::Error::Offline(_) => Transient(Error::msg(Unsent(error.to_string()))),
        _ => Transient(error.into()),
    })?;
    match response.bytes(http::REPLY_LIMIT).await {
        Ok(body) => Ok((response.status, body)),
        Err(error @ http::Error::TooLarge(_)) => Err(Permanent(error.into())),
        Err(error) => Err(Transient(error.into())),
    }
}

/// The rows that every retry table has.
pub fn usual_failure(status: StatusCode) -> Failure {
    match status.as_u16() {
        401 => Transient(anyhow!(
            "unauthorised (HTTP 401): the service wants a valid token"
        )),
        408 | 429 | 500..=599 => Transient(anyhow!("HTTP {status}")),
        _ => Permanent(anyhow!("the metadata service answered HTTP {status}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::http::{Network, Transport};

    #[tokio::test]
    async fn only_a_request_with_no_route_counts_as_unsent() {
        // The kernel never routes TCP to the first, and nothing can listen on the second.
        for (address, is_unsent) in [("255.255.255.255", true), ("127.0.0.1:0", false)] {
            let url: Url = format!("http://{address}").parse().unwrap();
            let settings = ClientSettings::new(&url, Variables::default());
            let client = Network.client(settings).unwrap();
            let sent = Request::new(Method::GET, url).send(&*client, Duration::from_secs(60));
            let error = reply_of(sent.await).await.unwrap_err().into_error();
            assert!(error.to_string().starts_with("cannot connect: "), "{error}");
            assert_eq!(error.is::<Unsent>(), is_unsent, "{error}");
        }
    }

    #[tokio::test]
    async fn a_machine_is_offline_only_while_no_address_has_a_route() {
        for (second, is_offline) in [("255.255.255.255:81", true), ("127.0.0.1:0", false)] {
            let addresses = ["255.255.255.255", second].map(|it| format!("http://{it}"));
            let addresses = addresses.map(|it| it.parse().unwrap()).to_vec();
            let dialect = Dialect {
                root: &[],
                header: None,
                query: |_| None,
                tokens: None,
                read_timeout: Duration::from_secs(60),
                spacing: Duration::ZERO,
                refusal_grace: Duration::ZERO,
                failure_of: |status, _| usual_failure(status),
            };
            let settings = Settings::from(&Metadata::default());
            let service = Service::among(&Host::new("/"), addresses, dialect, settings).unwrap();
            for expected in [false, is_offline, is_offline] {
                service.once(&["item"], scalar).await.unwrap_err();
                assert_eq!(service.is_offline(), expected, "{second}");
            }
        }
    }
}
