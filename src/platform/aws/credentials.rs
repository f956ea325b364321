//! Where AWS credentials come from: the environment, or else the instance role.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_sdk_autoscaling::config::Credentials;
use serde::Deserialize;

use super::imds::{Imds, scalar};
use crate::host::progress;
use crate::host::variables::Variables;
use crate::platform::signing::RENEWAL_LEAD;

/// How long credentials that are overdue for renewal are used before metadata is asked again.
const EXTENSION: Duration = Duration::from_secs(10 * 60);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Document {
    /// Emulators leave it out.
    code: Option<String>,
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
    (imds.required(&path(&role), |body| parse(body, imds.host.now()))).await
}

fn parse(body: &[u8], now: SystemTime) -> Option<(Credentials, SystemTime)> {
    let document: Document = serde_json::from_slice(body).ok()?;
    if document.code.is_some_and(|code| code != "Success") {
        return None;
    }
    let part = |text: String| scalar(text.as_bytes());
    let expiry = humantime::parse_rfc3339_weak(&document.expiration).ok()?;
    let expiry = extended(expiry, now);
    let credentials = Credentials::new(
        part(document.access_key_id)?,
        part(document.secret_access_key)?,
        Some(part(document.token)?),
        Some(expiry),
        "instance role",
    );
    Some((credentials, expiry))
}

/// While AWS cannot renew credentials, metadata goes on serving the old ones, and the services
/// go on taking them. The SDKs then put their expiry off, at random so that a fleet spreads out.
fn extended(expiry: SystemTime, now: SystemTime) -> SystemTime {
    if expiry <= now {
        progress::warn(
            "the role's credentials have expired; using them until metadata has new ones",
        );
    }
    if expiry > now + RENEWAL_LEAD {
        return expiry;
    }
    now + EXTENSION.mul_f64(1.0 + fastrand::f64() / 2.0)
}
