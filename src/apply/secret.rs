//! Secrets that are given by reference, read only when their file is inspected.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use tokio::time::timeout;

use super::inspection::Inspection;
use crate::host::process::{self, Program};
use crate::host::{Host, progress};
use crate::plan::file::{JsonSecret, SecretKind};
use crate::spec::cluster::check_bootstrap_token;
use crate::spec::{Hidden, Secret};

const TIMEOUT: Duration = Duration::from_secs(60);
const FILE_LIMIT: u64 = 1 << 20;

pub enum Filled {
    Text(String),
    /// The file is to stay as it is.
    AsItIs,
    /// Only a run can tell.
    Unknown,
}

/// The text of the file at `path`, with its secrets in their places.
pub async fn fill(
    found: &mut Inspection,
    path: &str,
    masked: &Value,
    secrets: &[JsonSecret],
) -> Result<Filled> {
    let mut document = masked.clone();
    for JsonSecret {
        pointer,
        secret,
        kind,
    } in secrets
    {
        let is_inline = matches!(secret, Secret::Inline(_));
        if let SecretKind::BootstrapToken { kubeconfig } = kind
            && !is_inline
            && found.has_joined(kubeconfig)
            && found.exists(path)
        {
            return Ok(Filled::AsItIs);
        }
        if found.is_preview && matches!(secret, Secret::Command { .. }) {
            return Ok(Filled::Unknown);
        }
        let value = read(&found.state.host, secret).await;
        let value = match kind {
            SecretKind::Credential => {
                value.with_context(|| pointer.trim_start_matches('/').to_owned())
            }
            SecretKind::BootstrapToken { .. } => {
                (value.and_then(checked_token)).context("cluster.bootstrap-token")
            }
        };
        // A kubelet that has been at work may still get a certificate with the token that it has.
        let may_stay = match kind {
            SecretKind::Credential => true,
            SecretKind::BootstrapToken { kubeconfig } => found.exists(kubeconfig),
        };
        match (value, document.pointer_mut(pointer)) {
            (Ok(value), Some(place)) => *place = value.reveal().into(),
            (Ok(_), None) => bail!("{path} has no place for {pointer}"),
            (Err(error), _) if may_stay && found.exists(path) => {
                found
                    .warnings
                    .push(format!("{path} is left as it was: {error:#}"));
                return Ok(Filled::AsItIs);
            }
            // A script or a volume may yet supply it.
            (Err(error), _) if found.is_preview => {
                found.warnings.push(format!(
                    "as things stand, {path} cannot be written: {error:#}"
                ));
                return Ok(Filled::Unknown);
            }
            (Err(error), _) => return Err(error),
        }
    }
    Ok(Filled::Text(format!("{document:#}\n")))
}

fn checked_token(token: Hidden) -> Result<Hidden> {
    check_bootstrap_token(token.reveal())?;
    Ok(token)
}

/// Space around a file's or a command's text is not part of the secret.
async fn read(host: &Host, secret: &Secret) -> Result<Hidden> {
    let text = match secret {
        Secret::Inline(text) => return Ok(text.clone()),
        Secret::File { file } => {
            // It may be a pipe, which some other program is to write to.
            let path = host.path(file.as_str());
            let reading = host
                .workers
                .run(|| Ok(io::read_to_string(File::open(path)?.take(FILE_LIMIT))?));
            let read = progress::waiting_for(file.as_str(), timeout(TIMEOUT, reading)).await;
            let text = read.unwrap_or_else(|_| Err(anyhow!("it gave nothing within a minute")));
            let text = text.with_context(|| format!("cannot read {file}"))?;
            ensure!(
                (text.len() as u64) < FILE_LIMIT,
                "{file} is too large for a secret"
            );
            text
        }
        Secret::Command { command } => {
            let mut words = command.iter().map(Hidden::reveal);
            let name = words.next().unwrap_or_default();
            let program = Program::new(name).args(words).timeout(TIMEOUT);
            let name = program.shown_name().to_owned();
            let output = host.output(program).await?;
            // Its arguments and its complaints may both hold the secret.
            if !output.status.success() {
                bail!("{name} {}", process::ending(output.status));
            }
            output.stdout
        }
    };
    Ok(Hidden::new(text.trim_start_matches('\u{feff}').trim()))
}
