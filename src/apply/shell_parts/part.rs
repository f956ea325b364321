//! One shell part: the file that cloud-init has made of it, and the mark of its success.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::apply::{Executor, manifest, script};
use crate::host::{Host, files, progress};
use crate::spec::script::{OnFailure, When};
use crate::spec::{Hidden, Script, Span, Stage};

/// For each part. It is what cloud-init gets for them all.
const TIMEOUT: Span = Span::seconds(30 * 60);

/// A part outlives a nodeboot that is killed, so the shell that starts it leaves the mark, empty.
const LAUNCHER: &str = r#"#!/bin/sh
set -- "$NODEBOOT_PART" "$NODEBOOT_MARK"
unset NODEBOOT_PART NODEBOOT_MARK
"$1" || exit
touch "$2" || true
"#;

pub struct Part {
    path: PathBuf,
    is_empty: bool,
    /// Named for its text, since a part's number changes if the user data is edited.
    mark: PathBuf,
    script: Script,
}

impl Part {
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let (mut parts, mut digests) = (Vec::new(), Vec::new());
        for path in programs_in(folder) {
            let bytes = files::read(&path)?.unwrap_or_default();
            let digest = manifest::digest(&bytes);
            let twins = digests.iter().filter(|it| **it == digest).count();
            let name = format!(
                "user-data/{}",
                path.file_name().unwrap_or_default().display()
            );
            parts.push(Self {
                path,
                is_empty: bytes.is_empty(),
                mark: folder.join(format!("sem/nodeboot_ran_{digest}_{twins}")),
                script: Script {
                    name: name.parse().ok().context("the name of one is too long")?,
                    stage: Stage::PreKubelet,
                    run: Hidden::new(LAUNCHER),
                    // From one boot to the next, only the mark counts.
                    when: When::EveryBoot,
                    timeout: TIMEOUT,
                    on_failure: OnFailure::Fail,
                    error_lines: None,
                    installer_runs: false,
                },
            });
            digests.push(digest);
        }
        Ok(parts)
    }

    pub fn name(&self) -> &str {
        self.script.name.as_str()
    }

    pub fn has_run(&self) -> bool {
        self.mark.exists()
    }

    /// Runs it unless it has run, and marks it for good unless that fails the boot.
    pub async fn see_through(&self, executor: &Executor, on_failure: OnFailure) -> Result<()> {
        match progress::step(&self.script.title(), self.run(executor)).await {
            // cloud-init would not try it again on a later boot, when the node is in service.
            Err(error) if on_failure == OnFailure::Continue => {
                progress::warn(format!("{error:#}; going on"));
            }
            other => other?,
        }
        set_mark(&executor.state.host, self.mark.clone()).await
    }

    async fn run(&self, executor: &Executor) -> Result<()> {
        if let Some(mark) = files::read(&self.mark)? {
            progress::skipped("already ran on this instance");
            if mark.is_empty() {
                script::heed_reboot_request(executor).await?;
            }
            return Ok(());
        }
        // A power cut can leave that, since cloud-init does not sync them.
        ensure!(!self.is_empty, "{} is empty", self.path.display());
        let executor = (executor.clone())
            .with("NODEBOOT_PART", &self.path.to_string_lossy())
            .with("NODEBOOT_MARK", &self.mark.to_string_lossy());
        script::apply(&executor, &self.script).await
    }
}

/// What cloud-init would run: the executable files of one folder, in order of name.
///
/// It saves the user data and then the parts on each boot, but leaves the file of a part that has
/// been taken out. So once it has saved any, those that are older than the user data are no more.
fn programs_in(folder: &Path) -> Vec<PathBuf> {
    let written = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    let saved = written(&folder.join("user-data.txt"));
    let mut programs = files::list(&folder.join("scripts"));
    programs.retain(|path| {
        (path.metadata()).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    });
    let is_current = |path: &PathBuf| written(path) >= saved;
    if programs.iter().any(is_current) {
        programs.retain(is_current);
    }
    programs
}

pub async fn set_mark(host: &Host, path: PathBuf) -> Result<()> {
    let write = move || files::write(&path, b"done\n", files::PUBLIC);
    host.writer().await?.run(write).await
}
