//! The real transport: reqwest over rustls.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use futures_util::stream::{self, StreamExt};
use reqwest::{Certificate, Identity, NoProxy, Proxy};

use super::{Body, Client, ClientSettings, Error, Head, Request, Transport, is_loopback};

pub struct Network;

#[async_trait]
impl Transport for Network {
    fn client(&self, settings: ClientSettings) -> Result<Arc<dyn Client>> {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is the small one"
        )]
        let provider = rustls::crypto::ring::default_provider();
        // The only failure is that an earlier client has installed it.
        let _ = provider.install_default();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("nodeboot/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(settings.connect_timeout);
        if let Some(authority) = &settings.authority {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(authority)?);
        } else if settings.server.scheme() != "https" {
            // Loading the system's trust roots takes milliseconds, and plain HTTP needs none.
            builder = builder.tls_certs_only([]);
            // It is for a service on this link, where each request's deadline is check enough.
            builder = (builder.tcp_keepalive(None).tcp_keepalive_interval(None))
                .tcp_keepalive_retries(None)
                .tcp_user_timeout(None);
        }
        if let Some(identity) = &settings.identity {
            builder = builder.identity(Identity::from_pem(identity)?);
        }
        builder = match proxy(&settings) {
            Some(proxy) => builder.proxy(proxy),
            None => builder.no_proxy(),
        };
        Ok(Arc::new(builder.build()?))
    }

    async fn resolve(&self, name: &str) -> std::io::Result<Vec<IpAddr>> {
        let found = tokio::net::lookup_host((name, 443)).await?;
        Ok(found.map(|address| address.ip()).collect())
    }
}

#[async_trait]
impl Client for reqwest::Client {
    async fn exchange(&self, request: Request) -> Result<(Head, Body), Error> {
        let mut outgoing = self.request(request.method, request.url).body(request.body);
        for (name, value) in request.headers {
            outgoing = outgoing.header(name, value);
        }
        let response = outgoing.send().await.map_err(explain)?;
        let head = (response.status(), response.headers().clone());
        let body = stream::try_unfold(response, |mut response| async {
            let chunk = response.chunk().await.map_err(explain)?;
            Ok(chunk.map(|chunk| (chunk, response)))
        });
        Ok((head, body.boxed()))
    }
}

/// The configuration's spelling of a variable beats the process's, in either letter case.
fn proxy(
    ClientSettings {
        server, variables, ..
    }: &ClientSettings,
) -> Option<Proxy> {
    let setting = |name: &str| {
        let spellings = [name.to_uppercase(), name.to_owned()];
        let is_configured = |name: &&String| variables.configured().contains_key(*name);
        let configured = spellings.iter().find(is_configured);
        (configured.into_iter().chain(&spellings)).find_map(|name| variables.get(name))
    };
    let address = setting(&format!("{}_proxy", server.scheme())).or_else(|| setting("all_proxy"));
    let proxy = Proxy::all(address.filter(|_| !is_loopback(server))?).ok()?;
    Some(proxy.no_proxy(setting("no_proxy").and_then(|list| NoProxy::from_string(&list))))
}

/// Keeps only the root cause, since the layers above it each say "error sending request".
fn explain(error: reqwest::Error) -> Error {
    match (error.is_connect(), error.is_timeout()) {
        (true, true) => Error::Connect("timed out".to_owned()),
        (true, false) => Error::Connect(anyhow!(error).root_cause().to_string()),
        (false, _) => Error::Other(anyhow!(error).root_cause().to_string()),
    }
}
