//! `stand-in`: what runs in the place of `nodeadm`, `bootstrap.sh` and `nodeadm-run.service`.

use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};

use super::arguments::Sources;
use crate::agent::boot;
use crate::agent::handover::stand_in;
use crate::agent::options::Options;
use crate::agent::units::Holds;
use crate::apply::cloud_init;
use crate::host::Host;
use crate::host::state::State;
use crate::input::BadConfiguration;
use crate::input::call::{Call, Tool, nodeadm};
use crate::plan::gate;
use crate::plan::inputs::Skip;

const ORIGINAL_NODEADM: &str = "/usr/bin/nodeadm.replaced-by-nodeboot";

#[derive(Args)]
pub struct StandIn {
    /// What was called
    program: Replaced,
    #[command(flatten)]
    sources: Sources,
    /// Its own arguments
    #[arg(last = true)]
    arguments: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Replaced {
    Nodeadm,
    #[value(name = "bootstrap.sh")]
    Bootstrap,
    NodeadmRun,
}

impl StandIn {
    pub async fn execute(self) -> Result<String> {
        let host = self.sources.machine.root.host();
        let asks_for_help = self.arguments.iter().any(|it| it == "-h" || it == "--help");
        match self.program {
            Replaced::NodeadmRun => stand_in::run_unit(&host).await?,
            Replaced::Nodeadm if !nodeadm::is_init(&self.arguments) => {
                let mut original = std::process::Command::new(host.path(ORIGINAL_NODEADM));
                let error = original.arg0("nodeadm").args(&self.arguments).exec();
                bail!("cannot run {ORIGINAL_NODEADM}: {error}");
            }
            Replaced::Bootstrap if asks_for_help => bail!(BadConfiguration::new(
                "usage: bootstrap.sh [FLAG VALUE]... CLUSTER, with the flags that it had on Amazon \
                 Linux 2. nodeboot stands in for it; `nodeboot check` says what a call would do"
            )),
            Replaced::Nodeadm => self.hand_over(&host, Tool::Nodeadm).await?,
            Replaced::Bootstrap => self.hand_over(&host, Tool::Bootstrap).await?,
        }
        Ok(String::new())
    }

    async fn hand_over(&self, host: &Host, tool: Tool) -> Result<()> {
        let call = Call::new(tool, self.arguments.clone(), |it| host.variables.get(it));
        let call = stand_in::copy_files(host, call)?;
        let instance = match stand_in::instance_of_this_boot(host).await? {
            Some(instance) => instance,
            None => (self
                .sources
                .machine
                .connect()?
                .facts(&[])
                .await?
                .instance_id())
            .to_owned(),
        };
        let applied = async {
            if !call.skips_start() || stand_in::is_run_under_way(host)? {
                return stand_in::request_files(host).await;
            }
            let options = Options {
                skip: vec![Skip::Start],
                ..self.sources.options()?
            };
            boot::run_in_turn(&options, &Holds::default())
                .await
                .map(drop)
        };
        let state = State::new(host, &instance);
        (stand_in::hand_over(&state, &call, Box::pin(applied)).await)
            .with_context(|| format!("{tool} failed"))?;
        tracing::info!("nodeboot has taken this call of {tool}");
        if cloud_init::has_failed(&state) && !host.path(gate::KEY).exists() {
            tracing::warn!(
                "cloud-init has failed here, which keeps the kubelet down; to start it anyway, put \
                 cloud-init.on-failure = \"continue\" in /etc/nodeboot/conf.d, and run nodeboot"
            );
        }
        Ok(())
    }
}
