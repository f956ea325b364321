//! `token`: an EKS credential, as a kubeconfig's exec plugin must print it.

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};

use super::arguments::Machine;
use crate::host::variables::Variables;
use crate::spec::Name;

#[derive(Args)]
pub struct Token {
    /// The cluster's name, or on an outpost its id
    #[arg(long, value_name = "NAME")]
    cluster_name: Name,
    /// The cluster's region [default: AWS_REGION, AWS_DEFAULT_REGION, or the instance's own]
    #[arg(long)]
    region: Option<String>,
    #[command(flatten)]
    machine: Machine,
}

impl Token {
    pub async fn execute(self) -> Result<String> {
        let variables = self.machine.root.host().variables;
        let region = (self.region)
            .or_else(|| variables.get("AWS_REGION"))
            .or_else(|| variables.get("AWS_DEFAULT_REGION"));
        let platform = self.machine.connect()?;
        let managed = platform
            .managed_cluster()
            .context("only EC2 gives tokens for a cluster")?;
        let minted = managed
            .token(self.cluster_name.as_str(), region.as_deref())
            .await?;
        let expires = humantime::format_rfc3339_seconds(minted.expires).to_string();
        super::json(&json!({
            "kind": "ExecCredential",
            "apiVersion": version_asked_for(&variables),
            "spec": {},
            "status": { "expirationTimestamp": expires, "token": minted.token },
        }))
    }
}

/// A client refuses an answer in any version but its own.
fn version_asked_for(variables: &Variables) -> &'static str {
    const STABLE: &str = "client.authentication.k8s.io/v1";
    let request = variables.get("KUBERNETES_EXEC_INFO").unwrap_or_default();
    match serde_json::from_str::<Value>(&request) {
        Ok(request) if request["apiVersion"] == STABLE => STABLE,
        _ => "client.authentication.k8s.io/v1beta1",
    }
}
