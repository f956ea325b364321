//! `run` and `watch`: the two commands that change the machine.

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::arguments::{Sources, Wipe};
use crate::agent::options::Options;
use crate::agent::watch::Watcher;
use crate::agent::{boot, units};
use crate::apply::cloud_init;
use crate::host::lock::{self, Lock};
use crate::plan::inputs::Skip;
use crate::spec::word;

/// The other run's steps all have deadlines, and this outlasts any likely sum of them.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2 * 3600);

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
        let hold = units::report_started(&host).await?;
        let options = Options {
            skip: self.skip,
            wipe_if_refused: self.wipe.wipe_if_refused,
            ..self.sources.options()?
        };
        let _lock = match Lock::named(&host, lock::MACHINE)?.try_take()? {
            Some(lock) => lock,
            // The other run may be waiting for cloud-init, which is waiting for this one.
            None if cloud_init::is_our_caller(&host) => {
                tracing::info!("nodeboot is already running, and goes on once cloud-init is done");
                return Ok(String::new());
            }
            None => {
                hold.release();
                Lock::named(&host, lock::MACHINE)?
                    .take("another nodeboot", LOCK_TIMEOUT)
                    .await?
            }
        };
        let result = boot::run(&options, &hold).await?;
        tracing::info!("result: {}", word(&result));
        Ok(String::new())
    }
}

#[derive(Args)]
pub struct Watch {
    #[command(flatten)]
    pub sources: Sources,
}

impl Watch {
    pub async fn execute(self) -> Result<String> {
        let Some(watcher) = Watcher::new(&self.sources.options()?).await? else {
            tracing::info!("there is no [lifecycle], and so nothing to watch for");
            return Ok(String::new());
        };
        tracing::info!("watching for notices");
        watcher.run().await;
        Ok(String::new())
    }
}
