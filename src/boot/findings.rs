//! Finding what metadata does not say. It is kept with the facts, and so survives a reboot.

use anyhow::Result;

use super::last_good::LastGood;
use crate::host::progress;
use crate::platform::{Facts, Platform};
use crate::spec::cluster::ServiceCidr;
use crate::spec::fact::Finding;
use crate::spec::kubelet::PodNetwork;
use crate::spec::{Fact, MaxPods, Spec};

pub struct Search<'a> {
    pub platform: &'a dyn Platform,
    pub spec: &'a Spec,
    pub last_good: Option<&'a LastGood>,
}

impl Search<'_> {
    /// All of `needs` that this machine has.
    pub async fn facts(&self, needs: &[Fact]) -> Result<Facts> {
        let is_read = |fact: &&Fact| !matches!(fact, Fact::Found(_));
        let read = Vec::from_iter(needs.iter().filter(is_read).cloned());
        let facts = self.platform.facts(&read).await?;
        let wants = |finding: Finding| needs.contains(&finding.into());
        let name = async {
            if !wants(Finding::PrivateDnsName) {
                return Ok(None);
            }
            let name = self.platform.private_dns_name(&facts).await?;
            anyhow::Ok(Some((Finding::PrivateDnsName.into(), name)))
        };
        let rest = async {
            let mut found = facts.clone();
            let name = (self.spec.cluster.as_ref()).and_then(|cluster| cluster.name.as_ref());
            if let Some(name) = name.filter(|_| wants(Finding::ClusterEndpoint)) {
                found.extend(
                    self.platform
                        .describe_cluster(name.as_str(), &facts)
                        .await?,
                );
            }
            if wants(Finding::MaxPods) {
                found.extend([(Finding::MaxPods.into(), self.max_pods(&found).await?)]);
            }
            Ok(found)
        };
        let (name, mut found) = tokio::try_join!(name, rest)?;
        found.extend(name);
        Ok(found)
    }

    async fn max_pods(&self, facts: &Facts) -> Result<String> {
        let network = pod_network(self.spec, facts);
        let capacity = self.platform.pod_capacity(&network, facts).await?;
        let is_alike = |saved: &&LastGood| {
            saved.facts.get(&Fact::Type) == facts.get(&Fact::Type)
                && pod_network(&saved.spec, &saved.facts) == network
        };
        let saved = self.last_good.filter(is_alike);
        let earlier = saved.and_then(|saved| saved.facts.found(Finding::MaxPods));
        if let Some(pods) = earlier.filter(|_| capacity.is_guess) {
            progress::warn(format!("keeping max-pods at {pods}, as on the last boot"));
            return Ok(pods.to_owned());
        }
        for line in &capacity.working {
            tracing::info!("max-pods: {line}");
        }
        Ok(capacity.pods.to_string())
    }
}

/// Unless it is said, an explicit "auto" takes the pods' address family from the services'.
fn pod_network(spec: &Spec, facts: &Facts) -> PodNetwork {
    let kubelet = spec.node().unwrap_or_default();
    let given = spec
        .cluster
        .as_ref()
        .and_then(|cluster| cluster.service_cidr);
    let range = given.or_else(|| facts.found(Finding::ClusterServiceCidr)?.parse().ok());
    let is_ipv6 =
        kubelet.max_pods == Some(MaxPods::Auto) && range.is_some_and(ServiceCidr::is_ipv6);
    PodNetwork {
        ipv6: kubelet.pod_network.ipv6.or(Some(is_ipv6)),
        ..kubelet.pod_network
    }
}
