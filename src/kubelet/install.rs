//! Writing the kubelet's files and starting its units, restarting only what they changed under.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::setup::{Content, File, Setup};
use super::{Registration, gate};
use crate::host::process::Program;
use crate::host::state::{BOOT_FOLDER, INSTANCE_FOLDER, Record, State};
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

/// The public files as nodeboot last wrote them, kept where others go on to edit them.
#[derive(Default, Serialize, Deserialize)]
struct Written(BTreeMap<String, String>);

impl Record for Written {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "kubelet-files";
}

/// With `keep_edits`, a file is rewritten only if its plan has changed: the scripts that edit
/// it may run only once, and a repeat or a reboot must still give the same node.
pub async fn write_files(
    host: &Host,
    state: &State,
    setup: &Setup,
    keep_edits: bool,
) -> Result<()> {
    if state.inherited::<Registration>()? {
        progress::warn("this image came from a used machine; dropping that node's credentials");
        for path in &setup.credential_files {
            files::remove(&host.path(path))?;
        }
    }
    state.update::<Registration>(|_| ())?;

    let written: Written = if keep_edits {
        state.load()?
    } else {
        Written::default()
    };
    let mut changed = Vec::new();
    for file in &setup.files {
        let path = host.path(&file.path);
        if let Some(text) = text_of(host, setup, file).await?
            && !files::holds(&path, text.as_bytes(), file.content.mode())
            && !(written.0.get(&file.path) == Some(&text)
                && path.metadata().is_ok_and(|found| found.len() > 0))
        {
            changed.push((file, text));
        }
    }
    replace(host, state, &changed)?;
    match changed.len() {
        0 => progress::skipped("already right"),
        count => progress::note(format!("wrote {count} of {}", setup.files.len())),
    }
    if !keep_edits {
        return Ok(());
    }
    let public = setup
        .files
        .iter()
        .filter(|file| file.content.mode() == files::PUBLIC);
    state.save(&Written(
        public
            .map(|file| (file.path.clone(), file.content.redacted()))
            .collect(),
    ))
}

fn replace(host: &Host, state: &State, changed: &[(&File, String)]) -> Result<()> {
    if changed.is_empty() {
        return Ok(());
    }
    state.update(|owed: &mut Owed| {
        owed.reload |= changed
            .iter()
            .any(|(file, _)| file.path.contains("/systemd/"));
        owed.restarts
            .extend(changed.iter().map(|(file, _)| file.read_by.clone()));
    })?;
    for (file, text) in changed {
        files::write(&host.path(&file.path), text.as_bytes(), file.content.mode())?;
    }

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
        let arguments = ["--no-block", verb, &unit];
        let skipped = usize::from(!setup.start_awaits_cluster);
        systemctl(host, arguments.get(skipped..).unwrap_or_default()).await?;
        state.update(|owed: &mut Owed| owed.restarts.retain(|other| *other != unit))?;
    }
    progress::note(setup.units().join(", "));
    Ok(())
}

/// Runs the flavor's join command, unless the kubelet already has its credential.
pub async fn join(host: &Host, setup: &Setup) -> Result<()> {
    match setup.join.as_deref() {
        Some([name, arguments @ ..]) if !host.path(&setup.kubeconfig).exists() => {
            let program = Program::new(name)
                .args(arguments)
                .timeout(Duration::from_secs(900));
            // The arguments are left out of the error, since the user's own may hold a token.
            host.output(program).await?.success(name)?;
            progress::note(name);
        }
        _ => progress::skipped("already joined"),
    }
    Ok(())
}
