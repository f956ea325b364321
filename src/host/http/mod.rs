//! HTTP with a deadline on every exchange and a limit on every reply, over any transport.

mod api;
mod network;
mod proxy;

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hyper::body::Bytes;
use hyper::{HeaderMap, Method, StatusCode};
use tokio::time::{Instant, timeout_at};
use url::Url;

pub use api::{ApiClient, Trusted};
pub use network::Network;
pub use proxy::Proxying;

use super::grpc;
use super::variables::Variables;

/// The most that one reply may hold.
pub const REPLY_LIMIT: usize = 4 << 20;

/// Where requests go: to the network, or to a simulation.
#[async_trait]
pub trait Transport: Send + Sync {
    fn client(&self, settings: ClientSettings) -> Result<Arc<dyn Client>>;

    async fn resolve(&self, name: &str) -> std::io::Result<Vec<IpAddr>>;

    /// One gRPC call to a program on this machine.
    async fn call(
        &self,
        socket: &Path,
        method: &str,
        message: &[u8],
    ) -> Result<Vec<u8>, grpc::Error>;
}

/// Sends requests to one server, and follows no redirect.
#[async_trait]
pub trait Client: Send + Sync {
    async fn exchange(&self, request: Request) -> Result<(Head, Body), Error>;
}

#[derive(Clone)]
pub struct ClientSettings {
    pub server: Url,
    /// The proxy variables among these apply, but never to loopback.
    pub variables: Variables,
    pub proxying: Proxying,
    /// The name that the server's certificate has, where that is not its host's.
    pub server_name: Option<String>,
    pub skips_verification: bool,
    /// PEM certificates to trust in place of the system's.
    pub authority: Option<Vec<u8>>,
    /// More of them, to trust as well.
    pub also_trusted: String,
    /// A client certificate and its key, in PEM.
    pub identity: Option<Vec<u8>>,
    pub connect_timeout: Duration,
}

impl ClientSettings {
    pub fn new(server: &Url, variables: Variables) -> Self {
        Self {
            server: server.clone(),
            variables,
            proxying: Proxying::Usual,
            server_name: None,
            skips_verification: false,
            authority: None,
            also_trusted: String::new(),
            identity: None,
            connect_timeout: Duration::from_secs(5),
        }
    }

    pub fn proxy_for(&self, url: &Url) -> Option<Url> {
        self.proxying.proxy_for(&self.variables, url)
    }

    /// `server_name`, where it can be used: it takes the host's place in each URL and is resolved
    /// to that host. A proxy would connect to the name itself, and an address is never resolved.
    pub fn alias(&self) -> Option<&str> {
        let is_name = |name: &&str| matches!(url::Host::parse(name), Ok(url::Host::Domain(_)));
        let is_direct = self.server.scheme() == "https" && self.proxy_for(&self.server).is_none();
        (self.server_name.as_deref()).filter(|name| is_direct && is_name(name))
    }
}

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        let (headers, body) = Default::default();
        Self {
            method,
            url,
            headers,
            body,
        }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self { body, ..self }
    }

    /// `timeout` covers the whole exchange, to the end of the reply's body.
    pub async fn send(self, client: &dyn Client, timeout: Duration) -> Result<Response, Error> {
        let deadline = Instant::now() + timeout;
        let exchange = timeout_at(deadline, client.exchange(self)).await;
        let ((status, headers), body) = exchange.map_err(|_| Error::Timeout)??;
        Ok(Response {
            status,
            headers,
            body,
            deadline,
        })
    }
}

const SMALL_BODY: usize = 64 << 10;

pub type Head = (StatusCode, HeaderMap);
pub type Body = BoxStream<'static, Result<Bytes, Error>>;

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Body,
    deadline: Instant,
}

impl Response {
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let next = timeout_at(self.deadline, self.body.next()).await;
        next.map_err(|_| Error::Timeout)?.transpose()
    }

    /// The whole body, or [`Error::TooLarge`] as soon as it passes `limit`.
    pub async fn bytes(&mut self, limit: usize) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > limit {
                return Err(Error::TooLarge(limit));
            }
            // Growing in steps would scatter copies over the heap, and unused room is not resident.
            if body.len() + chunk.len() > SMALL_BODY {
                body.reserve_exact(limit - body.len());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

#[derive(Debug)]
pub enum Error {
    /// The machine has no route or no address of its own yet, so nothing was sent.
    Offline(String),
    Connect(String),
    Timeout,
    TooLarge(usize),
    Other(String),
}

impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Offline(cause) | Self::Connect(cause) => write!(f, "cannot connect: {cause}"),
            Self::Timeout => f.write_str("connected, but got no answer in time"),
            Self::TooLarge(limit) => {
                write!(
                    f,
                    "more than {} MiB: the reply is larger than the limit",
                    limit >> 20
                )
            }
            Self::Other(cause) => f.write_str(cause),
        }
    }
}

/// A proxy may give its own page with status 200. Where a call has no answer to read, nothing
/// else would tell that from success.
pub fn is_web_page(body: &[u8]) -> bool {
    ["<html", "<!doctype html"].iter().any(|start| {
        let head = body.trim_ascii_start().get(..start.len());
        head.is_some_and(|head| head.eq_ignore_ascii_case(start.as_bytes()))
    })
}

pub fn is_loopback(endpoint: &Url) -> bool {
    match endpoint.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(url::Host::Domain("localhost")),
    }
}

/// `base` with more steps in its path, each escaped so that it stays one step.
pub fn url_under<'a>(base: &Url, steps: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(steps);
    }
    url
}
