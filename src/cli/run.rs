//! `run` and `watch`: the two commands that change the machine.

use anyhow::Result;
use clap::Args;
use futures_util::FutureExt;

use super::arguments::{Sources, Wipe};
use crate::agent::options::Options;
use crate::agent::supervisor::cce_kubelet;
use crate::agent::supervisor::signals::until_stopped;
use crate::agent::units::{self, Holds};
use crate::agent::{boot, images, watch};
use crate::host::Host;
use crate::host::lock::{self, Lock};
use crate::host::process::caller;
use crate::plan::inputs::Skip;
use crate::spec::word;

#[derive(Args)]
pub struct Run {
    /// Leave these parts out
    #[arg(long, value_delimiter = ',', value_name = "PART")]
    skip: Vec<Skip>,
    #[command(flatten)]
    wipe: Wipe,
    #[command(flatten)]
    pub sources: Sources,
}

impl Run {
    pub async fn execute(self) -> Result<String> {
        let host = self.sources.machine.root.host();
        if is_within_a_run(&host)? {
            tracing::info!("nodeboot started this script, and goes on once it has ended");
            return Ok(String::new());
        }
        let holds = units::report_started(&host).await;
        let (holds, options) = match holds.and_then(|holds| Ok((holds, self.sources.options()?))) {
            Ok(ready) => ready,
            Err(error) => {
                let cloud = self.sources.machine.cloud().ok();
                cce_kubelet::release_if_gated(&host, cloud, &self.sources.config).await;
                return Err(error);
            }
        };
        let options = Options {
            skip: self.skip,
            wipe_if_refused: self.wipe.wipe_if_refused,
            ..options
        };
        images::beside(&options, async |options| {
            boot_and_pull(options, holds).await
        })
        .await?;
        Ok(String::new())
    }
}

async fn boot_and_pull(options: &Options, holds: Holds) -> Result<()> {
    match boot::run_in_turn(options, &holds).await? {
        Some(result) => tracing::info!("result: {}", word(&result)),
        None => tracing::info!("nodeboot is already running, and goes on once cloud-init is done"),
    }
    drop(holds);
    if options.pulls.under_way().is_some() {
        // The boot has succeeded, and being told to stop does not change that.
        let _ = until_stopped(images::finish(options).map(Ok)).await;
    }
    Ok(())
}

/// Whether one of nodeboot's own scripts called us. Its run has the lock until we return.
fn is_within_a_run(host: &Host) -> Result<bool> {
    Ok(caller::is_own_script(host) && Lock::named(host, lock::MACHINE)?.try_take()?.is_none())
}

#[derive(Args)]
pub struct Watch {
    #[command(flatten)]
    pub sources: Sources,
}

impl Watch {
    pub async fn execute(self) -> Result<String> {
        watch::run(&self.sources.options()?).await?;
        Ok(String::new())
    }
}
