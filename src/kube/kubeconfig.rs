//! Reaching the API server as the kubelet does, from the kubelet's own kubeconfig.
//!
//! It is read afresh for each use, since the certificate that it names is rotated.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value as Json, json};
use url::Url;

use super::certificate::Certificate;
use super::credential::{Credential, Plugin, TokenSource};
use super::{Api, ApiError};
use crate::document::tree::{Node, Origin, Value};
use crate::document::yaml;
use crate::host::http::{self, ClientSettings, Proxying};
use crate::host::variables::Variables;
use crate::host::{Host, files};
use crate::spec::Hidden;

/// How to reach the cluster.
#[derive(Clone)]
pub struct Access {
    pub host: Host,
    pub kubeconfig: String,
    pub tokens: Rc<dyn TokenSource>,
    /// The kubelet's environment, for its proxy and its credential plugin.
    pub variables: Variables,
}

/// Whether a kubelet has joined. It writes its kubeconfig before it has the certificate.
#[derive(Debug, PartialEq)]
pub enum Standing {
    /// There is no kubeconfig, or not yet the certificate that it names.
    NotYet,
    Damaged,
    Expired(SystemTime),
    Joined,
}

pub fn standing(host: &Host, kubeconfig: &str) -> Standing {
    if host.path(kubeconfig).symlink_metadata().is_err() {
        return Standing::NotYet;
    }
    let read = || {
        let config = Kubeconfig::load(host, kubeconfig)?;
        let named = config.file(&config.user, "client-certificate");
        if named.is_some_and(|path| host.path(path).symlink_metadata().is_err())
            && text(&config.user, "client-certificate-data").is_none()
        {
            return Ok(Standing::NotYet);
        }
        let Some(identity) = config.identity()? else {
            return Ok(Standing::Joined);
        };
        PrivateKeyDer::from_pem_slice(&identity)?;
        anyhow::Ok(match Certificate::parse(&identity)?.expires {
            end if end < host.now() => Standing::Expired(end),
            _ => Standing::Joined,
        })
    };
    read().unwrap_or(Standing::Damaged)
}

/// The Node that the kubelet's client certificate is for, if it has one.
pub fn certified_name(host: &Host, kubeconfig: &str) -> Option<String> {
    let config = Kubeconfig::load(host, kubeconfig).ok()?;
    let pem = config.material(&config.user, "client-certificate").ok()??;
    Certificate::parse(&pem).ok()?.node_name
}

impl Access {
    pub fn open(&self) -> Result<Api, ApiError> {
        self.read().map_err(|error| {
            (error.downcast()).unwrap_or_else(|error| ApiError::NoCredential(format!("{error:#}")))
        })
    }

    pub fn certified_name(&self) -> Option<String> {
        certified_name(&self.host, &self.kubeconfig)
    }

    fn read(&self) -> Result<Api> {
        let config = Kubeconfig::load(&self.host, &self.kubeconfig)?;
        let settings = config.settings(&self.variables)?;
        let credential = self.credential(&config, &settings)?;
        let is_private = settings.server.scheme() == "https" || http::is_loopback(&settings.server);
        let credential = credential.filter(|_| is_private);
        Api::new(&self.host, settings, credential, config.impersonation()?)
    }

    /// A plugin is run only for a user that has nothing else.
    fn credential(
        &self,
        config: &Kubeconfig,
        settings: &ClientSettings,
    ) -> Result<Option<Credential>> {
        let user = &config.user;
        let token = text(user, "token").map(Hidden::new);
        if let Some(path) = config.file(user, "tokenFile") {
            let (path, fallback) = (self.host.path(path), token);
            return Ok(Some(Credential::File { path, fallback }));
        }
        if token.is_some() || settings.identity.is_some() {
            return Ok(token.map(Credential::Fixed));
        }
        let Some(exec) = user.child("exec") else {
            config.refuse(&["auth-provider", "username"])?;
            return Ok(None);
        };
        if let Some(own) = Credential::own(exec, &self.tokens) {
            return Ok(Some(own));
        }
        let command = match text(exec, "command") {
            Some(path) if path.contains('/') => Some(config.beside(path).display().to_string()),
            name => name.map(str::to_owned),
        };
        let variables = self.variables.configured().clone();
        let cluster = is_set(exec, "provideClusterInfo").then(|| config.cluster_info(settings));
        let plugin = command.map(|it| Plugin::new(&self.host, it, exec, variables, cluster));
        Ok(plugin.map(|plugin| Credential::Plugin(Box::new(plugin))))
    }
}

/// The cluster and the user of the current context.
struct Kubeconfig<'a> {
    host: &'a Host,
    path: &'a str,
    cluster: Node,
    user: Node,
}

impl<'a> Kubeconfig<'a> {
    fn load(host: &'a Host, path: &'a str) -> Result<Self> {
        let bytes =
            files::read(&host.path(path))?.with_context(|| format!("there is no {path}"))?;
        let saved = String::from_utf8_lossy(&bytes);
        let documents = yaml::documents(&saved, &Origin::whole(path));
        let documents = documents.map_err(|problem| anyhow!("{problem}"))?;
        let (cluster, user) = (documents.first().and_then(current_entries))
            .with_context(|| format!("{path} names no cluster and user"))?;
        Ok(Self {
            host,
            path,
            cluster: cluster.clone(),
            user: user.clone(),
        })
    }

    fn settings(&self, variables: &Variables) -> Result<ClientSettings> {
        let Self { path, cluster, .. } = self;
        let server = text(cluster, "server").unwrap_or_default();
        let scheme = if server.contains("://") {
            ""
        } else {
            "https://"
        };
        let server = Url::parse(&format!("{scheme}{server}"))
            .with_context(|| format!("{path} has no server"))?;
        let proxy = text(cluster, "proxy-url").map(Url::parse).transpose();
        let proxy = proxy.with_context(|| format!("the proxy-url of {path} is no URL"))?;
        let key = proxy.as_ref().map_or("HTTPS_PROXY", |_| "proxy-url");
        let settings = ClientSettings {
            authority: self.material(cluster, "certificate-authority")?,
            identity: self.identity()?,
            server_name: text(cluster, "tls-server-name").map(str::to_owned),
            skips_verification: is_set(cluster, "insecure-skip-tls-verify"),
            proxying: proxy.map_or(Proxying::LikeKubelet, Proxying::Through),
            ..ClientSettings::new(&server, variables.clone())
        };
        match settings.proxy_for(&server) {
            Some(proxy) if !matches!(proxy.scheme(), "http" | "https") => {
                Err(ApiError::Unsupported(format!("a {} proxy in {key}", proxy.scheme())).into())
            }
            _ => Ok(settings),
        }
    }

    /// The client certificate and its key.
    fn identity(&self) -> Result<Option<Vec<u8>>> {
        let Some(certificate) = self.material(&self.user, "client-certificate")? else {
            return Ok(None);
        };
        let key = self.material(&self.user, "client-key")?.unwrap_or_default();
        Ok(Some(if key == certificate {
            key
        } else {
            [certificate, key].join(&b'\n')
        }))
    }

    /// The headers that make a request another user's.
    fn impersonation(&self) -> Result<Vec<(&'static str, String)>> {
        self.refuse(&["as-user-extra"])?;
        let mut headers = Vec::new();
        for (key, header) in [
            ("as", "Impersonate-User"),
            ("as-uid", "Impersonate-Uid"),
            ("as-groups", "Impersonate-Group"),
        ] {
            let values = self.user.child(key).into_iter().flat_map(Node::items);
            let values = values.filter_map(Node::text).filter(|it| !it.is_empty());
            headers.extend(values.map(|value| (header, value.to_owned())));
        }
        Ok(headers)
    }

    fn refuse(&self, keys: &[&str]) -> Result<(), ApiError> {
        let is_given = |node: &Node| match &node.value {
            Value::Table(table) => !table.is_empty(),
            _ => node.text().is_some_and(|text| !text.is_empty()),
        };
        match (keys.iter()).find(|key| self.user.child(key).is_some_and(is_given)) {
            Some(key) => Err(ApiError::Unsupported(format!("{key} in {}", self.path))),
            None => Ok(()),
        }
    }

    /// What a credential plugin may ask to be told.
    fn cluster_info(&self, settings: &ClientSettings) -> Json {
        let extensions = self.cluster.child("extensions").map(Node::items);
        let config = (extensions.into_iter().flatten())
            .find(|it| text(it, "name") == Some("client.authentication.k8s.io/exec"))
            .and_then(|it| <Json as serde::Deserialize>::deserialize(it.child("extension")?).ok());
        json!({
            "server": text(&self.cluster, "server"),
            "tls-server-name": settings.server_name,
            "insecure-skip-tls-verify": settings.skips_verification,
            "certificate-authority-data": settings.authority.as_ref().map(|it| STANDARD.encode(it)),
            "proxy-url": text(&self.cluster, "proxy-url"),
            "config": config,
        })
    }

    /// PEM that is given in place under `KEY-data`, or in a file named by `KEY`.
    fn material(&self, entry: &Node, key: &str) -> Result<Option<Vec<u8>>> {
        if let Some(data) = text(entry, &format!("{key}-data")) {
            let decoded = STANDARD.decode(data.replace(['\r', '\n'], "").trim()).ok();
            return decoded
                .map(Some)
                .with_context(|| format!("{key}-data is not base64"));
        }
        let Some(path) = self.file(entry, key) else {
            return Ok(None);
        };
        files::read(&self.host.path(&path))?
            .map(Some)
            .with_context(|| format!("there is no {}", path.display()))
    }

    fn file(&self, entry: &Node, key: &str) -> Option<PathBuf> {
        text(entry, key).map(|path| self.beside(path))
    }

    /// A relative path starts at the kubeconfig's folder.
    fn beside(&self, path: &str) -> PathBuf {
        Path::new(self.path).with_file_name("").join(path)
    }
}

/// An empty value is no value.
fn text<'a>(entry: &'a Node, key: &str) -> Option<&'a str> {
    entry.child(key)?.text().filter(|text| !text.is_empty())
}

fn is_set(entry: &Node, key: &str) -> bool {
    entry.child(key).and_then(Node::boolean) == Some(true)
}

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
