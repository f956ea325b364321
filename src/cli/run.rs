//! `run` and `watch`: the two commands that change the machine.

use anyhow::Result;
use clap::Args;

use super::arguments::{Sources, Wipe};
use crate::agent::options::Options;
use crate::agent::{boot, units, watch};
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
        let holds = units::report_started(&host).await?;
        let options = Options {
            skip: self.skip,
            wipe_if_refused: self.wipe.wipe_if_refused,
            ..self.sources.options()?
        };
        match boot::run_in_turn(&options, &holds).await? {
            Some(result) => tracing::info!("result: {}", word(&result)),
            None => {
                tracing::info!("nodeboot is already running, and goes on once cloud-init is done")
            }
        }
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
        watch::run(&self.sources.options()?).await?;
        Ok(String::new())
    }
}
