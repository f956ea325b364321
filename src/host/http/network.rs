//! The real transport: reqwest over rustls.

use std::io::ErrorKind::{AddrNotAvailable, NetworkUnreachable};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use futures_util::stream::{self, StreamExt};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Certificate, Identity, Proxy};
use url::Position;

use super::{Body, Client, ClientSettings, Error, Head, Request, Transport};
use crate::host::grpc;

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
        if settings.skips_verification {
            builder = builder.tls_danger_accept_invalid_certs(true);
        } else if let Some(authority) = &settings.authority {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(authority)?);
        } else if settings.server.scheme() != "https" {
            // Loading the system's trust roots takes milliseconds, and plain HTTP needs none.
            builder = builder.tls_certs_only([]);
            // It is for a service on this link, where each request's deadline is check enough.
            builder = (builder.tcp_keepalive(None).tcp_keepalive_interval(None))
                .tcp_keepalive_retries(None)
                .tcp_user_timeout(None);
        }
        if !settings.also_trusted.is_empty() {
            let pem = settings.also_trusted.as_bytes();
            builder = builder.tls_certs_merge(Certificate::from_pem_bundle(pem)?);
        }
        if let Some(identity) = &settings.identity {
            builder = builder.identity(Identity::from_pem(identity)?);
        }
        builder = builder.no_proxy();
        if let Some(name) = settings.alias() {
            let host = settings.server.host_str().unwrap_or_default();
            let resolver = SameHost(host.trim_matches(['[', ']']).to_owned());
            return Ok(Arc::new(Aliased {
                client: builder.dns_resolver(resolver).build()?,
                name: name.to_owned(),
            }));
        }
        let address = |scheme| settings.proxying.address(&settings.variables, scheme);
        if address("https").or_else(|| address("http")).is_some() {
            builder = builder.proxy(Proxy::custom(move |url| settings.proxy_for(url)));
        }
        Ok(Arc::new(builder.build()?))
    }

    async fn resolve(&self, name: &str) -> std::io::Result<Vec<IpAddr>> {
        let found = tokio::net::lookup_host((name, 443)).await?;
        Ok(found.map(|address| address.ip()).collect())
    }

    async fn call(
        &self,
        socket: &Path,
        method: &str,
        message: &[u8],
    ) -> Result<Vec<u8>, grpc::Error> {
        grpc::call(socket, method, message).await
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

/// Greets and verifies a server by another name than its host's.
struct Aliased {
    client: reqwest::Client,
    name: String,
}

#[async_trait]
impl Client for Aliased {
    async fn exchange(&self, request: Request) -> Result<(Head, Body), Error> {
        let host = request.url[Position::BeforeHost..Position::AfterPort].to_owned();
        let mut request = request.header("Host", host);
        (request.url.set_host(Some(&self.name))).map_err(|it| Error::Other(it.to_string()))?;
        self.client.exchange(request).await
    }
}

/// Resolves every name to this host.
struct SameHost(String);

impl Resolve for SameHost {
    fn resolve(&self, _name: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}

/// Keeps only the root cause, since the layers above it each say "error sending request".
fn explain(error: reqwest::Error) -> Error {
    let (is_connect, is_timeout) = (error.is_connect(), error.is_timeout());
    let error = anyhow!(error);
    let cause = error.root_cause();
    match cause.downcast_ref().map(std::io::Error::kind) {
        _ if !is_connect => Error::Other(cause.to_string()),
        _ if is_timeout => Error::Connect("timed out".to_owned()),
        Some(NetworkUnreachable | AddrNotAvailable) => Error::Offline(cause.to_string()),
        _ => Error::Connect(cause.to_string()),
    }
}
