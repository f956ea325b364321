//! Spec and Facts in, Plan out. No I/O.
//!
//! Volumes and scripts need no facts, so their intents are the Spec's own entries: each disk
//! is judged under its lock, and each script against the ledger, just before acting.

pub mod expect;
mod identity;

use std::collections::BTreeSet;

use crate::kubelet::cce::{self, Installer};
use crate::kubelet::distribution::{kubeadm, rancher};
use crate::kubelet::setup::{Identity, Image, Setup};
use crate::kubelet::{eks, generic, system};
use crate::platform::Facts;
use crate::spec::{Fact, Flavor, KeyProblem, Kubelet, Spec};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// `None` on a plain VM.
    pub node: Option<NodePlan>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodePlan {
    pub settings: Kubelet,
    pub identity: Identity,
    pub setup: Setup,
    /// Where the kubelet is installed by a program that also calls nodeboot.
    pub installer: Option<Installer>,
}

/// The facts that scripts get beyond those that cost no request of their own.
const SCRIPT_FACTS: [Fact; 6] = [
    Fact::Hostname,
    Fact::ZoneId,
    Fact::Ipv6,
    Fact::CapacityType,
    Fact::PlacementGroup,
    Fact::PlacementPartition,
];

/// The facts that this Spec uses, so that no others are read.
pub fn needs(spec: &Spec) -> Vec<Fact> {
    let mut needs = BTreeSet::from_iter(expect::needs(spec));
    needs.extend(spec.node().iter().flat_map(identity::needs));
    let on_eks = spec.kubelet.iter().filter(|it| it.flavor == Flavor::Eks);
    needs.extend(on_eks.flat_map(|kubelet| eks::needs(spec, kubelet)));
    if !spec.scripts.is_empty() {
        needs.extend(SCRIPT_FACTS);
    }
    needs.into_iter().collect()
}

pub fn make(spec: &Spec, facts: &Facts, image: &Image) -> Result<Plan, Vec<KeyProblem>> {
    let Some(settings) = spec.node() else {
        return Ok(Plan::default());
    };
    let existing = image.existing.clone().unwrap_or_default();
    let installer = (settings.flavor == Flavor::Cce).then(|| Installer::of(&existing));
    let given_name = match installer {
        Some(_) => cce::node_name(&existing, facts),
        None => existing.node_name.as_deref(),
    };
    let identity = identity::fill(&settings, facts, given_name)?;
    let mut setup = match settings.flavor {
        Flavor::Generic => generic::setup(spec, &settings, &identity, image),
        Flavor::Kubeadm => kubeadm::setup(spec, &settings, &identity, &existing)
            .map_err(|problem| vec![problem.at(&["cluster"])])?,
        Flavor::Cce => cce::setup(&settings, &identity, &existing, image.cce.as_ref())
            .map_err(|problem| vec![problem])?,
        Flavor::K3s | Flavor::Rke2 => rancher::setup(&settings, &identity, &existing),
        Flavor::Eks => {
            eks::setup(spec, &settings, &identity, facts, image).map_err(|problem| vec![problem])?
        }
    };
    setup.files.extend(system::files(spec));
    Ok(Plan {
        node: Some(NodePlan {
            settings,
            identity,
            setup,
            installer,
        }),
    })
}
