//! Carries the AWS SDK's requests over reqwest, so that the binary has one HTTP and TLS stack.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use reqwest::{Certificate, Client, Url};
use tokio::sync::OnceCell;

use super::variable;
use crate::host::http;

const CALL_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, Default)]
pub struct Transport(Arc<OnceCell<Client>>);

impl Transport {
    pub async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse> {
        let url = Url::parse(request.uri())?;
        let origin = url.origin().ascii_serialization();
        let exchanged = async {
            let client = self.0.get_or_try_init(|| build_client(url.clone())).await?;
            let mut outgoing = client.request(request.method().parse()?, url.clone());
            for (name, value) in request.headers() {
                outgoing = outgoing.header(name, value);
            }
            let outgoing = outgoing.body(request.body().bytes().unwrap_or_default().to_vec());
            let incoming = http::send(outgoing).await.map_err(http::explain)?;
            let (status, headers) = (incoming.status().as_u16(), incoming.headers().clone());
            let body = http::body(incoming, http::REPLY_LIMIT).await?;
            let mut response = HttpResponse::new(status.try_into()?, body.into());
            for (name, value) in &headers {
                if let Ok(value) = value.to_str() {
                    response
                        .headers_mut()
                        .try_append(name.to_string(), value.to_owned())?;
                }
            }
            anyhow::Ok(response)
        };
        exchanged.await.context(origin)
    }
}

/// Reading the system's trust roots off a cold disk must not hold up the rest of the boot.
async fn build_client(url: Url) -> Result<Client> {
    let build = move || {
        let mut builder = http::client_for(&url).timeout(CALL_TIMEOUT);
        if let Some(path) = variable("AWS_CA_BUNDLE") {
            let bundle = std::fs::read(path).context("cannot read AWS_CA_BUNDLE")?;
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(&bundle)?);
        }
        builder
            .build()
            .context("cannot set up TLS; are CA certificates installed?")
    };
    tokio::task::spawn_blocking(build).await?
}

impl HttpConnector for Transport {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let transport = self.clone();
        HttpConnectorFuture::new(async move {
            let exchanged = transport.exchange(request).await;
            exchanged.map_err(|error| ConnectorError::io(format!("{error:#}").into()))
        })
    }
}

impl HttpClient for Transport {
    fn http_connector(
        &self,
        _: &HttpConnectorSettings,
        _: &RuntimeComponents,
    ) -> SharedHttpConnector {
        SharedHttpConnector::new(self.clone())
    }
}
