//! The token of a kubeconfig's user, or what its plugin gives. It is had anew for each request,
//! since a drain can outlast it.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use crate::document::tree::Node;
use crate::host::process::Program;
use crate::host::variables::Map;
use crate::host::{Host, files};
use crate::plan::flavor::eks::token_arguments;
use crate::spec::{ClusterToken, Hidden};

/// For a plugin's answer that does not say when it ends.
const ASSUMED_LIFE: Duration = Duration::from_secs(600);

/// Makes what `nodeboot token` would print, which saves starting it.
#[async_trait(?Send)]
pub trait TokenSource {
    async fn token(&self, cluster: &str, region: &str) -> Result<ClusterToken>;
}

pub(super) enum Credential {
    Fixed(Hidden),
    File {
        path: PathBuf,
        /// It serves while the file cannot be read.
        fallback: Option<Hidden>,
    },
    Own {
        source: Rc<dyn TokenSource>,
        cluster: String,
        region: String,
    },
    Plugin(Box<Plugin>),
}

/// What a request shows of who makes it.
#[derive(Clone)]
pub(super) struct Proof {
    pub token: Option<Hidden>,
    /// A client certificate and its key, in PEM.
    pub identity: Option<Vec<u8>>,
}

pub(super) struct Plugin {
    host: Host,
    command: String,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    latest: RefCell<Option<(Proof, SystemTime)>>,
}

impl Credential {
    /// For a plugin that is `nodeboot token`.
    pub fn own(exec: &Node, source: &Rc<dyn TokenSource>) -> Option<Self> {
        let arguments = Vec::from_iter(items(exec, "args").filter_map(Node::text));
        let [_, _, cluster, _, region, ..] = *arguments else {
            return None;
        };
        (arguments == token_arguments(cluster, region)).then(|| Self::Own {
            source: source.clone(),
            cluster: cluster.to_owned(),
            region: region.to_owned(),
        })
    }

    pub async fn proof(&self) -> Result<Proof> {
        let token = match self {
            Self::Fixed(token) => token.clone(),
            Self::File { path, fallback } => {
                let bytes = files::read(path).ok().flatten().unwrap_or_default();
                let text = String::from_utf8_lossy(&bytes);
                let text = text.trim_start_matches('\u{feff}').trim();
                let token = (!text.is_empty()).then(|| Hidden::new(text));
                (token.or(fallback.clone()))
                    .with_context(|| format!("the tokenFile {} gives none", path.display()))?
            }
            Self::Own {
                source,
                cluster,
                region,
            } => source.token(cluster, region).await?.token,
            Self::Plugin(plugin) => return plugin.proof().await,
        };
        Ok(Proof {
            token: Some(token),
            identity: None,
        })
    }

    /// The server has rejected it, so a plugin is to be asked again.
    pub fn forget(&self) {
        if let Self::Plugin(plugin) = self {
            plugin.latest.take();
        }
    }
}

impl Plugin {
    /// It runs under the kubelet's `variables`, and is told of `cluster` if it asks to be.
    pub fn new(
        host: &Host,
        command: String,
        exec: &Node,
        mut variables: Map,
        cluster: Option<Value>,
    ) -> Self {
        let mut request = json!({
            "apiVersion": exec.child("apiVersion").and_then(Node::text),
            "kind": "ExecCredential",
            "spec": { "interactive": false },
        });
        if let Some(cluster) = cluster {
            request["spec"]["cluster"] = cluster;
        }
        variables.extend(items(exec, "env").filter_map(|variable| {
            let part = |key| variable.child(key).and_then(Node::text);
            Some((part("name")?.to_owned(), part("value")?.to_owned()))
        }));
        variables.insert("KUBERNETES_EXEC_INFO".to_owned(), request.to_string());
        let arguments = items(exec, "args").filter_map(Node::text);
        Self {
            host: host.clone(),
            command,
            arguments: arguments.map(str::to_owned).collect(),
            variables: variables.into_iter().collect(),
            latest: RefCell::new(None),
        }
    }

    async fn proof(&self) -> Result<Proof> {
        let latest = self.latest.borrow().clone();
        if let Some((proof, _)) = latest.filter(|(_, expires)| self.host.now() < *expires) {
            return Ok(proof);
        }
        let mut program = Program::new(&self.command).args(&self.arguments);
        program.variables.clone_from(&self.variables);
        let output = self.host.output(program.timeout(Duration::from_secs(30)));
        let printed = output.await?.success(&self.command)?;
        let status = &serde_json::from_str::<Value>(&printed).unwrap_or_default()["status"];
        let text = |key: &str| status[key].as_str().filter(|text| !text.is_empty());
        let pair = text("clientCertificateData").zip(text("clientKeyData"));
        let proof = Proof {
            token: text("token").map(Hidden::new),
            identity: pair.map(|(certificate, key)| format!("{certificate}\n{key}").into()),
        };
        ensure!(
            proof.token.is_some() || proof.identity.is_some(),
            "{} printed no token, and no certificate with its key",
            self.command
        );
        let expires = text("expirationTimestamp")
            .and_then(|time| humantime::parse_rfc3339_weak(time).ok())
            .unwrap_or_else(|| self.host.now() + ASSUMED_LIFE);
        self.latest.replace(Some((proof.clone(), expires)));
        Ok(proof)
    }
}

fn items<'a>(exec: &'a Node, key: &str) -> impl Iterator<Item = &'a Node> + use<'a> {
    exec.child(key).into_iter().flat_map(Node::items)
}
