//! `run` and `watch`: the two commands that change the machine.

use anyhow::Result;
use clap::Args;

use super::arguments::Sources;
use crate::boot::{self, Options, Skip, cloud_init, units};
use crate::host::lock::Lock;
use crate::spec::word;
use crate::watch::Watcher;

#[derive(Args)]
pub struct Run {
    /// Leave these parts out
    #[arg(long, value_delimiter = ',', value_name = "PART")]
    skip: Vec<Skip>,
    #[command(flatten)]
    pub sources: Sources,
}

impl Run {
    pub async fn execute(self) -> Result<String> {
        let host = self.sources.machine.root.host();
        let hold = units::report_started(&host).await?;
        let options = Options {
            skip: self.skip,
            ..self.sources.options()?
        };
        let _lock = match Lock::try_take(&host)? {
            Some(lock) => lock,
            // The other run may be waiting for cloud-init, which is waiting for this one.
            None if cloud_init::is_our_caller(&host) => {
                tracing::info!("nodeboot is already running, and goes on once cloud-init is done");
                return Ok(String::new());
            }
            None => {
                hold.release();
                Lock::take(&host).await?
            }
        };
        let ending = boot::run_holding(&options, &hold).await?;
        tracing::info!("result: {}", word(&ending));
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
        match watcher.run().await {}
    }
}
