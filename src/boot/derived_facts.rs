//! Finding what metadata does not say. It is kept with the facts, and so survives a reboot.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use tokio::net::lookup_host;

use super::Options;
use super::last_good::LastGood;
use crate::host::progress;
use crate::host::retry::{Failure, Policy};
use crate::kubelet::eks::{self, image::version_of};
use crate::platform::{Facts, Platform};
use crate::spec::cluster::ServiceCidr;
use crate::spec::fact::DerivedFact;
use crate::spec::kubelet::PodNetwork;
use crate::spec::{Fact, MaxPods, Spec};

const DNS_RETRY: Policy = Policy {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(2),
    deadline: Duration::from_secs(20),
};

pub struct Search<'a> {
    pub options: &'a Options,
    pub platform: &'a dyn Platform,
    pub spec: &'a Spec,
    pub last_good: Option<&'a LastGood>,
}

impl Search<'_> {
    /// All of `needs` that this machine has.
    pub async fn facts(&self, needs: &[Fact]) -> Result<Facts> {
        let is_read = |fact: &&Fact| !matches!(fact, Fact::Derived(_));
        let read = Vec::from_iter(needs.iter().filter(is_read).cloned());
        let facts = self.platform.facts(&read).await?;
        let (mut found, name, versions) = tokio::try_join!(
            self.with_cluster(needs, facts.clone()),
            self.name(needs, &facts),
            self.versions(needs),
        )?;
        found.extend(name.into_iter().chain(versions));
        Ok(found)
    }

    async fn name(&self, needs: &[Fact], facts: &Facts) -> Result<Option<(Fact, String)>> {
        let fact = DerivedFact::PrivateDnsName.into();
        if !needs.contains(&fact) {
            return Ok(None);
        }
        Ok(Some((fact, self.platform.private_dns_name(facts).await?)))
    }

    async fn versions(&self, needs: &[Fact]) -> Result<Facts> {
        let kubelet = (self.spec.kubelet.as_ref()).and_then(|kubelet| kubelet.program.as_ref());
        let mut versions = Facts::default();
        for (derived, name, program) in [
            (DerivedFact::KubeletVersion, "kubelet", kubelet),
            (DerivedFact::ContainerdVersion, "containerd", None),
        ] {
            if needs.contains(&derived.into()) {
                let program = program.map_or(name, |path| path.as_str());
                let version = version_of(&self.options.host, name, program).await?;
                versions.extend([(derived.into(), version)]);
            }
        }
        Ok(versions)
    }

    /// Adds the cluster, and then what depends on it.
    async fn with_cluster(&self, needs: &[Fact], mut facts: Facts) -> Result<Facts> {
        let wants = |derived: DerivedFact| needs.contains(&derived.into());
        let name = (self.spec.cluster.as_ref()).and_then(|cluster| cluster.name.as_ref());
        if let Some(name) = name.filter(|_| wants(DerivedFact::ClusterEndpoint)) {
            facts.extend(
                self.platform
                    .describe_cluster(name.as_str(), &facts)
                    .await?,
            );
        }
        if wants(DerivedFact::OutpostAddresses)
            && let Some(host) = eks::outpost_host(self.spec, &facts)
        {
            facts.extend([(
                DerivedFact::OutpostAddresses.into(),
                self.addresses(&host).await?,
            )]);
        }
        if wants(DerivedFact::MaxPods) {
            facts.extend([(DerivedFact::MaxPods.into(), self.max_pods(&facts).await?)]);
        }
        Ok(facts)
    }

    async fn addresses(&self, host: &str) -> Result<String> {
        let stand_in = (self.options.cluster_stand_in.as_ref()).and_then(url::Url::host_str);
        let attempt = async || {
            let found = lookup_host((stand_in.unwrap_or(host), 443)).await;
            found.map_err(|error| Failure::Transient(error.into()))
        };
        let found = DNS_RETRY
            .run(&format!("the addresses of {host}"), attempt)
            .await?;
        let sorted = BTreeSet::from_iter(found.map(|address| address.ip().to_string()));
        Ok(Vec::from_iter(sorted).join(","))
    }

    async fn max_pods(&self, facts: &Facts) -> Result<String> {
        let network = pod_network(self.spec, facts);
        let capacity = self.platform.pod_capacity(&network, facts).await?;
        let is_alike = |saved: &&LastGood| {
            saved.facts.get(&Fact::Type) == facts.get(&Fact::Type)
                && pod_network(&saved.spec, &saved.facts) == network
        };
        let saved = self.last_good.filter(is_alike);
        let earlier = saved.and_then(|saved| saved.facts.derived(DerivedFact::MaxPods));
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
    let range = given.or_else(|| facts.derived(DerivedFact::ClusterServiceCidr)?.parse().ok());
    let is_ipv6 =
        kubelet.max_pods == Some(MaxPods::Auto) && range.is_some_and(ServiceCidr::is_ipv6);
    PodNetwork {
        ipv6: kubelet.pod_network.ipv6.or(Some(is_ipv6)),
        ..kubelet.pod_network
    }
}
