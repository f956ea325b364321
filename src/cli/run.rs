//! `run` and `watch`: the two commands that change the machine.

use anyhow::Result;
use clap::Args;

use super::arguments::Sources;
use crate::boot::{self, Options, Skip, units};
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
        units::report_started(&self.sources.machine.root.host()).await?;
        let options = Options {
            skip: self.skip,
            ..self.sources.options()?
        };
        let _lock = Lock::take(&options.host).await?;
        let ending = boot::run(&options).await?;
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
