//! The bearer token of a kubeconfig's user. It is had anew for each request, since a drain
//! can outlast it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::{Value, json};

use crate::document::tree::Node;
use crate::host::Host;
use crate::host::process::Program;
use crate::plan::flavor::eks::token_arguments;
use crate::spec::{ClusterToken, Hidden};

/// For a plugin's token that does not say when it ends.
const ASSUMED_LIFE: Duration = Duration::from_secs(600);

/// Makes what `nodeboot token` would print, which saves starting it.
#[async_trait(?Send)]
pub trait TokenSource {
    async fn token(&self, cluster: &str, region: &str) -> Result<ClusterToken>;
}

pub enum Credential {
    Fixed(Hidden),
    Own {
        source: Rc<dyn TokenSource>,
        cluster: String,
        region: String,
    },
    Plugin(Plugin),
}

pub struct Plugin {
    host: Host,
    command: String,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    latest: RefCell<Option<ClusterToken>>,
}

impl Credential {
    pub fn of(user: &Node, host: &Host, source: &Rc<dyn TokenSource>) -> Option<Self> {
        if let Some(token) = user.child("token").and_then(Node::text) {
            return Some(Self::Fixed(Hidden::new(token)));
        }
        let exec = user.child("exec")?;
        let items = |key| exec.child(key).into_iter().flat_map(Node::items);
        let arguments = Vec::from_iter(items("args").filter_map(Node::text));
        if let [_, _, cluster, _, region, ..] = *arguments
            && arguments == token_arguments(cluster, region)
        {
            return Some(Self::Own {
                source: source.clone(),
                cluster: cluster.to_owned(),
                region: region.to_owned(),
            });
        }
        let command = exec.child("command")?.text()?;
        let request = json!({
            "apiVersion": exec.child("apiVersion").and_then(Node::text),
            "kind": "ExecCredential",
            "spec": { "interactive": false },
        });
        let variables = items("env").filter_map(|variable| {
            let part = |key| variable.child(key).and_then(Node::text);
            Some((part("name")?.to_owned(), part("value")?.to_owned()))
        });
        let request = ("KUBERNETES_EXEC_INFO".to_owned(), request.to_string());
        Some(Self::Plugin(Plugin {
            host: host.clone(),
            command: command.to_owned(),
            arguments: arguments.into_iter().map(str::to_owned).collect(),
            variables: variables.chain([request]).collect(),
            latest: RefCell::new(None),
        }))
    }

    pub async fn token(&self) -> Result<Hidden> {
        Ok(match self {
            Self::Fixed(token) => token.clone(),
            Self::Own {
                source,
                cluster,
                region,
            } => source.token(cluster, region).await?.token,
            Self::Plugin(plugin) => plugin.token().await?,
        })
    }
}

impl Plugin {
    async fn token(&self) -> Result<Hidden> {
        let latest = self.latest.borrow().clone();
        if let Some(latest) = latest.filter(|latest| self.host.now() < latest.expires) {
            return Ok(latest.token);
        }
        let mut program = Program::new(&self.command).args(&self.arguments);
        program.variables.clone_from(&self.variables);
        let output = self.host.output(program.timeout(Duration::from_secs(30)));
        let printed = output.await?.success(&self.command)?;
        let status = &serde_json::from_str::<Value>(&printed).unwrap_or_default()["status"];
        let token = status["token"].as_str().map(Hidden::new);
        let token = token.with_context(|| format!("{} printed no token", self.command))?;
        let expires = (status["expirationTimestamp"].as_str())
            .and_then(|time| humantime::parse_rfc3339_weak(time).ok())
            .unwrap_or_else(|| self.host.now() + ASSUMED_LIFE);
        let latest = ClusterToken {
            token: token.clone(),
            expires,
        };
        self.latest.replace(Some(latest));
        Ok(token)
    }
}
