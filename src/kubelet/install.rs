//! Writing the kubelet's files and starting its units, restarting only what they changed under.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::setup::{Content, File, Setup};
use super::system::{MANAGER, RESOLVER_UNIT};
use super::{Registration, gate};
use crate::host::process::Program;
use crate::host::state::{BOOT_FOLDER, INSTANCE_FOLDER, Record, State};
use crate::host::systemd::systemctl;
use crate::host::{Host, belongings, files, progress};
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

/// The files as nodeboot last wrote them, kept where others go on to edit them.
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
    let is_ours =
        |file: &&File| file.content.mode() == files::PRIVATE || !host.path(&file.path).exists();
    let ours = setup.files.iter().filter(is_ours).map(|file| &file.path);
    let ours = ours.chain(&setup.credential_files).map(String::as_str);
    belongings::note(host, state, ours)?;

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
    if keep_edits {
        let whole = |file: &File| Some((file.path.clone(), file.content.whole()?.to_owned()));
        state.save(&Written(setup.files.iter().filter_map(whole).collect()))?;
    }
    tell_the_system(host, state, setup).await
}

/// The environment and the resolver take effect at once, since cloud-init's parts rely on them.
async fn tell_the_system(host: &Host, state: &State, setup: &Setup) -> Result<()> {
    let (owed, units): (Owed, _) = (state.load()?, setup.units());
    if owed.restarts.iter().all(|unit| units.contains(unit)) {
        return Ok(());
    }
    systemctl(host, &["daemon-reload"]).await?;
    if owed.restarts.contains(RESOLVER_UNIT) {
        systemctl(host, &["try-restart", RESOLVER_UNIT]).await?;
    }
    let is_owed = |unit: &String| owed.restarts.contains(unit) || owed.restarts.contains(MANAGER);
    state.save(&Owed {
        reload: false,
        restarts: units.into_iter().filter(is_owed).collect(),
    })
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
    let writes = (changed.iter())
        .map(|(file, text)| (host.path(&file.path), text.as_bytes(), file.content.mode()));
    files::replace_all(&Vec::from_iter(writes))
}

/// `None` leaves the file as it is: a node that has joined does not fetch a token again.
async fn text_of(host: &Host, setup: &Setup, file: &File) -> Result<Option<String>> {
    let (before, token, after) = match &file.content {
        Content::Text(text) | Content::Private(text) => return Ok(Some(text.clone())),
        Content::Lines(lines) => return with_lines(host, &file.path, lines),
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

fn with_lines(host: &Host, path: &str, lines: &[String]) -> Result<Option<String>> {
    let bytes = files::read(&host.path(path))?.unwrap_or_default();
    let text = String::from_utf8(bytes).with_context(|| format!("cannot add to {path}"))?;
    let is_new = |line: &&str| !text.lines().any(|present| present == *line);
    let mut added = lines.iter().map(String::as_str).filter(is_new).peekable();
    let has_any = added.peek().is_some();
    Ok(has_any.then(|| {
        (text.lines().chain(added))
            .flat_map(|line| [line, "\n"])
            .collect()
    }))
}

pub async fn start(host: &Host, state: &State, setup: &Setup) -> Result<()> {
    if let Some(marker) = &setup.marker {
        files::write(&host.path(marker), b"", files::PUBLIC)?;
    }
    let owed: Owed = state.load()?;
    if owed.reload {
        systemctl(host, &["daemon-reload"]).await?;
        state.update(|owed: &mut Owed| owed.reload = false)?;
    }
    for unit in setup.units() {
        if unit == setup.unit {
            if let Some([name, arguments @ ..]) = setup.before_kubelet.as_deref()
                && (!gate::is_open(host) || owed.restarts.contains(&unit))
            {
                host.run(Program::new(name).args(arguments)).await?;
            }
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
