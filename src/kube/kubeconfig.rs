//! Reaching the API server as the kubelet does, from the kubelet's own kubeconfig.
//!
//! It is read afresh for each use, since the certificate that it names is rotated.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use url::Url;

use super::credential::{Credential, TokenSource};
use super::{Api, ApiError};
use crate::document::tree::{Node, Origin, Value};
use crate::document::yaml;
use crate::host::http::{self, ClientSettings};
use crate::host::variables::Variables;
use crate::host::{Host, files};

/// How to reach the cluster.
#[derive(Clone)]
pub struct Access {
    pub host: Host,
    pub kubeconfig: String,
    pub tokens: Rc<dyn TokenSource>,
    /// The kubelet's environment, for its proxy.
    pub variables: Variables,
}

impl Access {
    pub fn open(&self) -> Result<Api, ApiError> {
        (self.read()).map_err(|error| ApiError::NoCredential(format!("{error:#}")))
    }

    fn read(&self) -> Result<Api> {
        let path = &self.kubeconfig;
        let bytes =
            files::read(&self.host.path(path))?.with_context(|| format!("there is no {path}"))?;
        let documents = yaml::documents(&String::from_utf8_lossy(&bytes), &Origin::whole(path));
        let documents = documents.map_err(|problem| anyhow!("{problem}"))?;
        let (cluster, user) = (documents.first().and_then(current_entries))
            .with_context(|| format!("{path} names no cluster and user"))?;

        let server = cluster.child("server").and_then(Node::text);
        let server = Url::parse(server.unwrap_or_default())
            .with_context(|| format!("{path} has no server"))?;
        let mut settings = ClientSettings::new(&server, self.variables.clone());
        settings.authority = self.material(cluster, "certificate-authority")?;
        if let Some(certificate) = self.material(user, "client-certificate")? {
            let key = self.material(user, "client-key")?.unwrap_or_default();
            settings.identity = Some(if key == certificate {
                key
            } else {
                [certificate, key].join(&b'\n')
            });
        }
        let is_private = server.scheme() == "https" || http::is_loopback(&server);
        let client = self.host.transport.client(settings)?;
        let credential = Credential::of(user, &self.host, &self.tokens).filter(|_| is_private);
        Ok(Api::new(&self.host, client, server, credential))
    }

    /// PEM that is given in place under `KEY-data`, or in a file named by `KEY`.
    fn material(&self, entry: &Node, key: &str) -> Result<Option<Vec<u8>>> {
        if let Some(data) = entry.child(&format!("{key}-data")).and_then(Node::text) {
            let decoded = STANDARD.decode(data.trim()).ok();
            return decoded
                .map(Some)
                .with_context(|| format!("{key}-data is not base64"));
        }
        let Some(file) = entry.child(key).and_then(Node::text) else {
            return Ok(None);
        };
        let path = Path::new(&self.kubeconfig).with_file_name("").join(file);
        let bytes = files::read(&self.host.path(&path))?;
        bytes
            .map(Some)
            .with_context(|| format!("there is no {}", path.display()))
    }
}

/// The cluster and the user of the current context.
fn current_entries(config: &Node) -> Option<(&Node, &Node)> {
    let named = |kind: &str, name: Option<&Node>| {
        let Value::List(entries) = &config.child(&format!("{kind}s"))?.value else {
            return None;
        };
        let name = name.and_then(Node::text);
        let is_it = |entry: &&Node| entry.child("name").and_then(Node::text) == name;
        entries.iter().find(is_it).or(entries.first())?.child(kind)
    };
    let context = named("context", config.child("current-context"))?;
    Some((
        named("cluster", context.child("cluster"))?,
        named("user", context.child("user"))?,
    ))
}
