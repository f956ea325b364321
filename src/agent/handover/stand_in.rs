//! What the stand-ins for `nodeadm init`, `bootstrap.sh` and `nodeadm-run.service` do.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::Instant;

use super::requests::{INTERVAL, Request};
use crate::agent::report::{BOOT, Report};
use crate::agent::sources;
use crate::agent::units::Hold;
use crate::apply::cloud_init::TIMEOUT;
use crate::apply::eks_image::RUN_UNIT_REACHED;
use crate::host::lock::{self, Lock};
use crate::host::process::caller;
use crate::host::state::State;
use crate::host::systemd::systemctl;
use crate::host::{Host, files, progress, retry};
use crate::input::call::{Call, CopiedFile, Tool, nodeadm};
use crate::input::source::{SIZE_LIMIT, Source};
use crate::input::{BadConfiguration, Handover};
use crate::plan::systemd::RUN_UNIT;
use crate::plan::{self, gate};

/// How long the lock must be free before it is believed that no run is about to take it.
const IDLE: Duration = Duration::from_millis(300);
/// The same once a run has been asked for.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Adds the files that the call names, as they are now.
pub fn copy_files(host: &Host, mut call: Call) -> Result<Call> {
    let mut size = 0;
    for path in call.paths() {
        let real = if Path::new(&path).is_absolute() {
            host.path(&path)
        } else {
            path.clone().into()
        };
        let named = if real.is_dir() && call.tool == Tool::Nodeadm {
            let inside = files::list(&real).into_iter().filter(|it| !it.is_dir());
            let names = inside.filter_map(|it| Some(it.file_name()?.to_str()?.to_owned()));
            let names = names.filter(|name| nodeadm::is_config_name(name));
            let folder = path.trim_end_matches('/');
            Vec::from_iter(names.map(|name| (format!("{folder}/{name}"), real.join(name))))
        } else {
            vec![(path, real)]
        };
        for (path, real) in named {
            let read = sources::named(&[real.into_os_string().into()]).pop();
            let Some(Source { bytes, .. }) = read else {
                continue;
            };
            size += bytes.as_ref().map_or(0, Vec::len);
            let as_text = |bytes| String::from_utf8(bytes).map_err(|_| "not UTF-8 text".to_owned());
            let text = if size > SIZE_LIMIT {
                Err("the files come to more than 4 MiB".to_owned())
            } else {
                bytes.and_then(as_text)
            };
            call.files.push(CopiedFile { path, text });
        }
    }
    Ok(call)
}

/// The instance as this boot's run found it. `None` if no run has, and none is trying to.
pub async fn instance_of_this_boot(host: &Host) -> Result<Option<String>> {
    let check = async || {
        let is_idle = !is_run_under_way(host)?;
        let instance = Report::read(host, BOOT)?.and_then(|report| report.instance);
        Ok((instance.is_some() || is_idle).then_some(instance))
    };
    let found = retry::poll(INTERVAL, TIMEOUT, check);
    Ok(progress::waiting_for("nodeboot to read metadata", found)
        .await?
        .flatten())
}

/// Saves the call, and returns once `have_applied` has.
///
/// A call that is refused stays, so that a node cannot join without it even if its script goes
/// on. A node that is up keeps the earlier one.
pub async fn hand_over(
    state: &State,
    call: &Call,
    have_applied: impl Future<Output = Result<()>>,
) -> Result<()> {
    let host = &state.host;
    let alone = plan::load_with(&[], Handover::Saved(Some(call)));
    for warning in &alone.warnings {
        tracing::warn!("{warning}");
    }
    for flag in &alone.unused {
        tracing::info!("{} has no effect", flag.key);
    }
    let check_alone = || {
        ensure!(
            alone.problems.is_empty(),
            "{}",
            BadConfiguration::of(&alone.problems)
        );
        Ok(())
    };
    let is_up = || host.path(gate::KEY).exists();
    if is_up() {
        check_alone()?;
    }
    let new = Some(call).filter(|it| it.has_settings());
    // Its run is waiting for it, and plans again when it ends. Another call may be waiting for that.
    if caller::is_own_script(host) {
        if new.is_some() {
            super::save(state, new).await?;
        }
        tracing::info!("this takes effect once the scripts of this stage have ended");
        return check_alone();
    }
    let _turn = (Lock::named(host, "handover.lock")?.take("another call", TIMEOUT)).await?;
    if new.is_none() {
        return have_applied.await;
    }
    let (was_up, earlier) = (is_up(), super::saved(host).ok().flatten());
    let earlier = earlier.filter(|(instance, _)| *instance == state.instance);
    super::save(state, new).await?;
    let outcome = have_applied.await;
    if outcome.is_err() && was_up {
        super::save(state, earlier.as_ref().map(|(_, call)| call)).await?;
    }
    outcome
}

/// Has a run read the sources again, and waits until it has written the kubelet's files.
pub async fn request_files(host: &Host) -> Result<()> {
    let request = Request::make(host)?;
    let (mut last_busy, mut has_started_one) = (Instant::now(), false);
    let check = async || {
        if request.is_answered()? {
            return Ok(Some(()));
        }
        if is_run_under_way(host)? {
            last_busy = Instant::now();
        } else if !has_started_one && last_busy.elapsed() >= IDLE {
            systemctl(host, &["restart", "--no-block", RUN_UNIT]).await?;
            (last_busy, has_started_one) = (Instant::now(), true);
        } else if last_busy.elapsed() >= START_TIMEOUT {
            bail!("{RUN_UNIT} did not take the call; see `journalctl -u {RUN_UNIT}`");
        }
        Ok(None)
    };
    let what = "nodeboot to write the kubelet's files";
    let answered = progress::waiting_for(what, retry::poll(INTERVAL, TIMEOUT, check)).await?;
    answered.with_context(|| format!("gave up waiting for {what}"))
}

pub fn is_run_under_way(host: &Host) -> Result<bool> {
    Ok(Lock::named(host, lock::MACHINE)?.holder().is_some())
}

/// At boot it tells nodeboot that all which comes before it has ended, and then lasts until the
/// kubelet has started, for the sake of the units that come after it. Started again, it has the
/// sources read again.
pub async fn run_unit(host: &Host) -> Result<()> {
    let reached = host.path(RUN_UNIT_REACHED);
    let (is_repeat, caller) = (reached.exists(), Caller::find(host));
    files::write(&reached, b"", files::PUBLIC)?;
    if caller == Some(Caller::OwnScript) {
        return Ok(());
    } else if is_repeat || caller.is_some() {
        request_files(host).await?;
    }
    let check = async || match Caller::find(host) {
        // The kubelet may be waiting for whoever that is.
        Some(Caller::Other) if caller.is_none() => request_files(host).await.map(Some),
        Some(_) => Ok(Some(())),
        None => Ok((!Hold::Start.is_held(host)?).then_some(())),
    };
    retry::poll(INTERVAL * 4, TIMEOUT * 2, check)
        .await
        .map(drop)
}

/// Who is running a `systemctl` that waits for the unit. A start that joins the boot's own job
/// shows in no other way.
#[derive(Clone, Copy, PartialEq)]
enum Caller {
    OwnScript,
    Other,
}

impl Caller {
    fn find(host: &Host) -> Option<Self> {
        files::list(&host.kernel_path("/proc"))
            .iter()
            .find_map(|process| {
                let read = |name| std::fs::read(process.join(name)).ok();
                read("comm").filter(|name| name == b"systemctl\n")?;
                let line = read("cmdline")?;
                let words = Vec::from_iter(line.split(|byte| *byte == 0).flat_map(str::from_utf8));
                let has = |any: &[&str]| words.iter().any(|word| any.contains(word));
                let waits = has(&["nodeadm-run", "nodeadm-run.service"])
                    && has(&[
                        "start",
                        "restart",
                        "try-restart",
                        "reload-or-restart",
                        "--now",
                    ])
                    && !has(&["--no-block"]);
                waits.then(|| {
                    if caller::is_of_own_script(host, process) {
                        Self::OwnScript
                    } else {
                        Self::Other
                    }
                })
            })
    }
}
