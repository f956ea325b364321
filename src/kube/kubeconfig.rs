//! Reaching the API server as the kubelet does, from the kubelet's own kubeconfig.
//!
//! It is read afresh for each use, since the certificate that it names is rotated.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::{Certificate, Identity, Url};

use super::credential::Credential;
use super::{Api, ApiError};
use crate::document::tree::{Node, Origin, Value};
use crate::document::yaml;
use crate::host::environment::Variables;
use crate::host::{Host, files, http};
use crate::platform::Platform;

/// How to reach the cluster.
#[derive(Clone)]
pub struct Access {
    pub host: Host,
    pub kubeconfig: String,
    /// Makes the tokens of a kubeconfig that would run nodeboot for them.
    pub platform: Rc<dyn Platform>,
    /// What the configuration adds to the kubelet's environment: its proxy, say.
    pub variables: Variables,
    /// A simulated cluster to use instead, so that a rehearsal never calls the real one.
    pub stand_in: Option<Url>,
}

impl Access {
    pub async fn open(&self) -> Result<Api, ApiError> {
        let opened = match &self.stand_in {
            Some(server) => anonymous(server),
            None => self.read(),
        };
        opened.map_err(|error| ApiError::NoCredential(format!("{error:#}")))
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
        let mut client = http::client_under(&self.variables, &server);
        if let Some(authority) = self.material(cluster, "certificate-authority")? {
            client = client.tls_certs_only(Certificate::from_pem_bundle(&authority)?);
        }
        if let Some(certificate) = self.material(user, "client-certificate")? {
            let key = self.material(user, "client-key")?.unwrap_or_default();
            let both = if key == certificate {
                key
            } else {
                [certificate, key].join(&b'\n')
            };
            client = client.identity(Identity::from_pem(&both)?);
        }
        let is_private = server.scheme() == "https" || http::is_loopback(&server);
        Ok(Api {
            client: client.build()?,
            server,
            credential: Credential::of(user, self).filter(|_| is_private),
        })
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

fn anonymous(server: &Url) -> Result<Api> {
    Ok(Api {
        client: http::client_for(server).build()?,
        server: server.clone(),
        credential: None,
    })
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
