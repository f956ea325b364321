//! A rehearsal's network. Every request is answered in this process, and none reaches a socket.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use url::Url;

use super::runtime::Runtime;
use crate::host::grpc;
use crate::host::http::{Client, ClientSettings, Transport};

pub struct SimulatedNetwork {
    pub cloud_url: Url,
    pub cloud: Arc<dyn Client>,
    /// It answers at every other address, so any kubeconfig leads to it.
    pub cluster: Arc<dyn Client>,
    /// It answers at every Unix socket.
    pub runtime: Arc<Runtime>,
}

#[async_trait]
impl Transport for SimulatedNetwork {
    fn client(&self, settings: ClientSettings) -> Result<Arc<dyn Client>> {
        let is_cloud = settings.server.origin() == self.cloud_url.origin();
        Ok(if is_cloud { &self.cloud } else { &self.cluster }.clone())
    }

    async fn resolve(&self, _name: &str) -> std::io::Result<Vec<IpAddr>> {
        Ok(vec![Ipv4Addr::LOCALHOST.into()])
    }

    async fn call(&self, _: &Path, method: &str, message: &[u8]) -> Result<Vec<u8>, grpc::Error> {
        self.runtime.answer(method, message).await
    }
}
