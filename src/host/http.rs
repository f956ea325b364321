//! The one HTTP stack: clients that trust only what they need to, and bounded replies.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, RequestBuilder, Response, Url};

use super::environment::{self, Variables};
use super::progress;

/// The most that one reply may hold.
pub const REPLY_LIMIT: usize = 4 << 20;

/// A rehearsal's servers put this on every reply, so that the steps that met them say so.
pub const SIMULATED_HEADER: &str = "x-nodeboot-simulated";

/// A client for `endpoint` that follows no redirect. Proxy variables apply, but never to
/// loopback. Loading the system's trust roots takes milliseconds, so plain HTTP gets none.
pub fn client_for(endpoint: &Url) -> ClientBuilder {
    client_under(&environment::configured(), endpoint)
}

/// The same, with `variables` laid over the process's environment.
pub fn client_under(variables: &Variables, endpoint: &Url) -> ClientBuilder {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is the small one"
    )]
    let provider = rustls::crypto::ring::default_provider();
    // The only failure is that an earlier client has installed it.
    let _ = provider.install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("nodeboot/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(5));
    if endpoint.scheme() != "https" {
        builder = builder.tls_certs_only([]);
    }
    match proxy(variables, endpoint) {
        Some(proxy) => builder.proxy(proxy),
        None => builder.no_proxy(),
    }
}

fn proxy(variables: &Variables, endpoint: &Url) -> Option<Proxy> {
    let setting = |name: &str| {
        let spellings = [name.to_uppercase(), name.to_owned()];
        let configured = spellings.iter().find(|name| variables.contains_key(*name));
        (configured.into_iter().chain(&spellings))
            .find_map(|name| environment::variable_under(variables, name))
    };
    let address = setting(&format!("{}_proxy", endpoint.scheme())).or_else(|| setting("all_proxy"));
    let proxy = Proxy::all(address.filter(|_| !is_loopback(endpoint))?).ok()?;
    Some(proxy.no_proxy(setting("no_proxy").and_then(|list| NoProxy::from_string(&list))))
}

pub fn is_loopback(endpoint: &Url) -> bool {
    match endpoint.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(url::Host::Domain("localhost")),
    }
}

pub async fn send(request: RequestBuilder) -> reqwest::Result<Response> {
    let response = request.send().await?;
    if response.headers().contains_key(SIMULATED_HEADER) {
        progress::simulated();
    }
    Ok(response)
}

/// `base` with more steps in its path, each escaped so that it stays one step.
pub fn url_under<'a>(base: &Url, steps: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(steps);
    }
    url
}

/// Why a body could not be had.
#[derive(Debug)]
pub struct TooLarge;

impl std::error::Error for TooLarge {}

impl std::fmt::Display for TooLarge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the reply is larger than the limit")
    }
}

/// The whole body, or [`TooLarge`] as soon as it passes `limit`.
pub async fn body(mut response: Response, limit: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(explain)? {
        if body.len() + chunk.len() > limit {
            bail!(anyhow!(TooLarge).context(format!("more than {} MiB", limit >> 20)));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// A transport error as its root cause, without the layers that each say "error sending".
pub fn explain(error: reqwest::Error) -> anyhow::Error {
    match (error.is_connect(), error.is_timeout()) {
        (true, true) => anyhow!("cannot connect: timed out"),
        (false, true) => anyhow!("connected, but got no answer in time"),
        (true, false) => anyhow!("cannot connect: {}", anyhow!(error).root_cause()),
        (false, false) => anyhow!("{}", anyhow!(error).root_cause()),
    }
}
