//! Carries the AWS SDK's requests over nodeboot's transport, so that there is one HTTP stack.

use std::fmt;

use anyhow::{Result, ensure};
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;

use crate::host::http::{ApiClient, Request};

#[derive(Clone)]
pub struct Transport(pub ApiClient);

impl Transport {
    pub async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse> {
        let mut outgoing = Request::new(request.method().parse()?, request.uri().parse()?)
            .body(request.body().bytes().unwrap_or_default());
        for (name, value) in request.headers() {
            outgoing = outgoing.header(name, value);
        }
        let ((status, headers), body) = self.0.call(outgoing).await?;
        // Each call that nodeboot makes has a document for its answer. The SDK would go without.
        ensure!(
            !(status.is_success() && body.trim_ascii().is_empty()),
            "the reply is empty, and so not the API's"
        );
        let mut response = HttpResponse::new(status.as_u16().try_into()?, body.into());
        for (name, value) in &headers {
            if let Ok(value) = value.to_str() {
                (response.headers_mut()).try_append(name.to_string(), value.to_owned())?;
            }
        }
        Ok(response)
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transport")
    }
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
