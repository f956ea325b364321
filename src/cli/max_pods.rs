//! `max-pods`: what `max-pods = "auto"` comes to on an instance type, and how.

use std::io::Write;
use std::num::NonZeroU16;

use anyhow::{Context, Result};
use clap::Args;

use super::arguments::Machine;
use crate::platform::PodCapacity;
use crate::platform::aws::capacity::{self, InstanceType};
use crate::spec::Fact;
use crate::spec::kubelet::{Expression, PodNetwork};

#[derive(Args)]
pub struct MaxPods {
    /// The type to work it out for [default: this machine's]
    #[arg(long, value_name = "TYPE")]
    instance_type: Option<String>,
    /// The network plugin assigns prefixes, not single addresses
    #[arg(long)]
    prefix_delegation: bool,
    /// Pods have IPv6 addresses
    #[arg(long)]
    ipv6: bool,
    /// Interfaces that carry no pods: 1 with custom networking
    #[arg(long, value_name = "N", default_value_t = 0)]
    reserved_enis: u16,
    /// Pods that use the host's address
    #[arg(long, value_name = "N", default_value_t = PodNetwork::default().host_pods)]
    host_pods: u16,
    /// The most to give [default: none, or with prefixes 110, and 250 above 30 vCPUs]
    #[arg(long, value_name = "N")]
    cap: Option<NonZeroU16>,
    /// A CEL formula over default_enis, ips_per_eni and max_pods
    #[arg(long, value_name = "CEL")]
    expression: Option<Expression>,
    #[command(flatten)]
    machine: Machine,
}

impl MaxPods {
    pub async fn execute(self) -> Result<String> {
        let capacity = self.work_out().await?;
        for line in capacity.working {
            let _ = writeln!(std::io::stderr(), "{line}");
        }
        Ok(format!("{}\n", capacity.pods))
    }

    async fn work_out(self) -> Result<PodCapacity> {
        let network = PodNetwork {
            prefix_delegation: self.prefix_delegation,
            ipv6: Some(self.ipv6),
            reserved_enis: self.reserved_enis,
            host_pods: self.host_pods,
            cap: self.cap,
            expression: self.expression,
        };
        let name = self.instance_type.map(|name| name.trim().to_lowercase());
        // Off the cloud there is nobody to ask, and the network is never probed to find out.
        if let (Some(name), Err(_)) = (&name, self.machine.cloud()) {
            let known = InstanceType::built_in(name)
                .context("it is not in the built-in table; --platform aws would ask EC2");
            return Ok(capacity::work_out(name, known, &network));
        }
        let platform = self.machine.connect()?;
        let facts = match name {
            Some(name) => {
                let region = self
                    .machine
                    .root
                    .host()
                    .variables
                    .get("AWS_REGION")
                    .map(|region| (Fact::Region, region));
                region.into_iter().chain([(Fact::Type, name)]).collect()
            }
            None => platform.facts(&[]).await?,
        };
        platform.pod_capacity(&network, &facts).await
    }
}
