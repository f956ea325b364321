//! Writing the kubelet's files and starting its units, restarting only what they changed under.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::setup::{Content, File, Setup};
use super::{Registration, gate};
use crate::host::state::{BOOT_FOLDER, Record, State};
use crate::host::systemd::systemctl;
use crate::host::{Host, files, progress};
use crate::spec::Secret;
use crate::spec::cluster::check_bootstrap_token;

/// Noted before a file changes and cleared after the restart, so a kill between loses neither.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Owed {
    reload: bool,
    restarts: BTreeSet<String>,
}

impl Record for Owed {
    const FOLDER: &'static str = BOOT_FOLDER;
    const NAME: &'static str = "restarts";
}

pub async fn write_files(host: &Host, state: &State, setup: &Setup) -> Result<()> {
    if state.inherited::<Registration>()? {
        progress::warn("this image came from a used machine; dropping that node's credentials");
        for path in &setup.credential_files {
            files::remove(&host.path(path))?;
        }
    }
    state.update::<Registration>(|_| ())?;

    let mut changed = Vec::new();
    for file in &setup.files {
        if let Some(text) = text_of(host, setup, file).await?
            && !files::holds(&host.path(&file.path), text.as_bytes(), file.content.mode())
        {
            changed.push((file, text));
        }
    }
    if changed.is_empty() {
        progress::skipped("already right");
        return Ok(());
    }
    state.update(|owed: &mut Owed| {
        owed.reload |= changed
            .iter()
            .any(|(file, _)| file.path.contains("/systemd/"));
        owed.restarts
            .extend(changed.iter().map(|(file, _)| file.read_by.clone()));
    })?;
    for (file, text) in &changed {
        files::write(&host.path(&file.path), text.as_bytes(), file.content.mode())?;
    }
    progress::note(format!("wrote {} of {}", changed.len(), setup.files.len()));
    Ok(())
}

/// `None` leaves the file as it is: a node that has joined does not fetch a token again.
async fn text_of(host: &Host, setup: &Setup, file: &File) -> Result<Option<String>> {
    let (before, token, after) = match &file.content {
        Content::Text(text) => return Ok(Some(text.clone())),
        Content::AroundToken {
            before,
            token,
            after,
        } => (before, token, after),
    };
    let has_joined = host.path(&setup.kubeconfig).exists() && host.path(&file.path).exists();
    if has_joined && !matches!(token, Secret::Inline(_)) {
        return Ok(None);
    }
    let token = token.read(host).await.context("cluster.bootstrap-token")?;
    check_bootstrap_token(token.reveal()).context("cluster.bootstrap-token")?;
    Ok(Some(format!("{before}{}{after}", token.reveal())))
}

pub async fn start(host: &Host, state: &State, setup: &Setup) -> Result<()> {
    let owed: Owed = state.load()?;
    if owed.reload {
        systemctl(host, &["daemon-reload"]).await?;
        state.update(|owed: &mut Owed| owed.reload = false)?;
    }
    for unit in setup.units() {
        if unit == setup.unit {
            gate::open(host)?;
        }
        let verb = if owed.restarts.contains(&unit) {
            "restart"
        } else {
            "start"
        };
        systemctl(host, &[verb, &unit]).await?;
        state.update(|owed: &mut Owed| owed.restarts.retain(|other| *other != unit))?;
    }
    progress::note(setup.units().join(", "));
    Ok(())
}
