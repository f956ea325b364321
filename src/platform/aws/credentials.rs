//! The instance role's credentials, fetched only when a call is due.
//!
//! As in the SDKs, credentials in the environment come first.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_sdk_autoscaling::config::Credentials;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::imds::{Imds, scalar};
use super::variable;

/// New credentials are published at least this long before the old ones end.
const RENEWAL_LEAD: Duration = Duration::from_secs(300);

pub struct RoleCredentials {
    imds: Rc<Imds>,
    /// Off in a rehearsal, which has no business with its user's own credentials.
    reads_environment: bool,
    cached: Mutex<Option<Credentials>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Document {
    code: String,
    access_key_id: String,
    secret_access_key: String,
    token: String,
    expiration: String,
}

impl RoleCredentials {
    pub fn new(imds: Rc<Imds>, reads_environment: bool) -> Self {
        let cached = Mutex::new(None);
        Self {
            imds,
            reads_environment,
            cached,
        }
    }

    pub async fn get(&self, now: SystemTime) -> Result<Credentials> {
        if let Some(credentials) = from_environment().filter(|_| self.reads_environment) {
            return Ok(credentials);
        }
        let mut cached = self.cached.lock().await;
        let is_fresh =
            |held: &&Credentials| held.expiry().is_some_and(|end| now + RENEWAL_LEAD < end);
        if let Some(credentials) = cached.as_ref().filter(is_fresh) {
            return Ok(credentials.clone());
        }
        let path = |role| ["meta-data", "iam", "security-credentials", role];
        let role = self.imds.required(&path(""), scalar).await;
        let role = role.context("no role credentials; has the instance a profile?")?;
        let credentials = self.imds.required(&path(&role), parse).await?;
        Ok(cached.insert(credentials).clone())
    }

    pub async fn discard(&self) {
        self.cached.lock().await.take();
    }
}

fn from_environment() -> Option<Credentials> {
    Some(Credentials::new(
        variable("AWS_ACCESS_KEY_ID")?,
        variable("AWS_SECRET_ACCESS_KEY")?,
        variable("AWS_SESSION_TOKEN"),
        None,
        "environment",
    ))
}

fn parse(body: &[u8]) -> Option<Credentials> {
    let document: Document = serde_json::from_slice(body).ok()?;
    let part = |text: String| scalar(text.as_bytes());
    (document.code == "Success").then_some(Credentials::new(
        part(document.access_key_id)?,
        part(document.secret_access_key)?,
        Some(part(document.token)?),
        Some(humantime::parse_rfc3339_weak(&document.expiration).ok()?),
        "instance role",
    ))
}
