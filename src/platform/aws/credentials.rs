//! Where AWS credentials come from: the environment, or else the instance role.

use std::time::SystemTime;

use anyhow::{Context, Result};
use aws_sdk_autoscaling::config::Credentials;
use serde::Deserialize;

use super::imds::{Imds, scalar};
use crate::host::variables::Variables;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Document {
    code: String,
    access_key_id: String,
    secret_access_key: String,
    token: String,
    expiration: String,
}

pub fn from_environment(variables: &Variables) -> Option<Credentials> {
    Some(Credentials::new(
        variables.get("AWS_ACCESS_KEY_ID")?,
        variables.get("AWS_SECRET_ACCESS_KEY")?,
        variables.get("AWS_SESSION_TOKEN"),
        None,
        "environment",
    ))
}

/// With their expiry.
pub async fn of_role(imds: &Imds) -> Result<(Credentials, SystemTime)> {
    let path = |role| ["meta-data", "iam", "security-credentials", role];
    let role = imds.required(&path(""), scalar).await;
    let role = role.context("no role credentials; has the instance a profile?")?;
    imds.required(&path(&role), parse).await
}

fn parse(body: &[u8]) -> Option<(Credentials, SystemTime)> {
    let document: Document = serde_json::from_slice(body).ok()?;
    let part = |text: String| scalar(text.as_bytes());
    let expiry = humantime::parse_rfc3339_weak(&document.expiration).ok()?;
    let credentials = Credentials::new(
        part(document.access_key_id)?,
        part(document.secret_access_key)?,
        Some(part(document.token)?),
        Some(expiry),
        "instance role",
    );
    (document.code == "Success").then_some((credentials, expiry))
}
