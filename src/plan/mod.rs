//! From a Spec, Facts and a view of the machine to a Plan: the whole boot, as data.
//!
//! Nothing here has an effect or writes to the log. Warnings are part of the Plan.

mod azure;
mod declared;
pub mod environment;
pub mod expect;
pub mod file;
pub mod flavor;
pub mod gate;
mod go;
pub mod guard;
pub mod identity;
mod images;
pub mod inputs;
pub mod inventory;
pub mod masking;
pub mod registries;
pub mod resource;
pub mod restarts;
pub mod rules;
pub mod runtime;
pub mod service;
pub mod steps;
mod system;
pub mod systemd;
pub mod systemd_version;

use std::collections::BTreeSet;
use std::time::Duration;

use crate::input::{self, Context, Handover, Loaded, Rules, Source};
use crate::spec::{DerivedFact, Fact, KeyProblem, Spec};
use declared::overlay::Overlay;
use expect::Comparison;
use inputs::Inputs;
use resource::{Node, Phase, Step};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// `None` on a plain VM.
    pub node: Option<Node>,
    /// In the order of their phases.
    pub steps: Vec<Step>,
    /// The phases whose steps may change what this Plan was made from.
    pub replan_after: Vec<Phase>,
    pub end: End,
    /// No image is listed any more, so the pulls of an earlier run are stopped before the steps.
    pub withdraws_pulls: bool,
    /// How long the steps may take, where an installer is waiting for this run.
    pub time_limit: Option<Duration>,
    /// Why a script's request for a reboot is to be turned down, if it is.
    pub reboot_refusal: Option<&'static str>,
    pub expectations: Vec<Comparison>,
    pub warnings: Vec<String>,
}

/// What follows the last step.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    /// The launch hooks are completed.
    InService,
    /// The launch hooks are completed, with the kubelet down.
    Park { hibernated: bool },
    /// The rest is left to a later run.
    Prepared,
    /// The boot fails for this reason.
    Failed(String),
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

/// Reads the sources, and checks the result against its flavor's rules too.
pub fn load(sources: &[Source]) -> Loaded {
    load_with(sources, Handover::Saved(None))
}

/// The same, with a script's call of `nodeadm init` or `bootstrap.sh` laid over them, or with
/// includes and overrides.
pub fn load_with<'a>(sources: &[Source], context: impl Into<Context<'a>>) -> Loaded {
    let rules = Rules {
        problems: |spec| {
            let mut problems = declared::clash::problems(spec);
            problems.extend(registries::problems(spec));
            problems.extend(flavor::foreign_reference(spec));
            problems
        },
        gaps: flavor::gaps,
    };
    input::load(sources, context.into(), &rules)
}

/// The facts that this Spec uses, so that no others are read.
pub fn needs(spec: &Spec) -> Vec<Fact> {
    let mut needs = BTreeSet::from_iter(expect::needs(spec));
    if let Some(kubelet) = spec.node() {
        let flavor = flavor::named(kubelet.flavor);
        needs.extend(identity::needs(&kubelet, flavor.default_name()));
        needs.extend(flavor.needs(spec, &kubelet));
        let version = DerivedFact::KubeletVersion.into();
        let has_drop_in = flavor.drop_in_reader().is_some() && !kubelet.config.is_empty();
        if !needs.contains(&version) && (has_drop_in || rules::need_kubelet_version(spec)) {
            needs.insert(version);
        }
    }
    needs.extend(declared::needs(spec));
    if !spec.scripts.is_empty() {
        needs.extend(SCRIPT_FACTS);
    }
    needs.into_iter().collect()
}

pub fn make(inputs: Inputs) -> Result<Plan, Vec<KeyProblem>> {
    let all_declared = declared::files(inputs.spec, inputs.facts)?;
    let host = &Overlay::new(inputs.host, &all_declared);
    let inputs = Inputs { host, ..inputs };
    let (node, mut setup) = node(&inputs)?;
    let mut clashes = declared::clash::with_planned(inputs.spec, setup.files.iter());
    let mut declared = all_declared.clone();
    clashes.extend(registries::add(&inputs, &mut setup, &mut declared).err());
    clashes.extend(rules::on_node(&inputs, &setup.kube_reserved));
    if !clashes.is_empty() {
        return Err(clashes);
    }
    Ok(steps::plan(&inputs, node, setup, declared))
}

/// There is no Node on a plain VM.
fn node(inputs: &Inputs) -> Result<(Option<Node>, flavor::Setup), Vec<KeyProblem>> {
    let Some(settings) = inputs.spec.node() else {
        return Ok(Default::default());
    };
    let flavor = flavor::named(settings.flavor);
    let (identity, setup) = flavor.setup(inputs, &settings)?;
    flavor::warn_of_old_reader(inputs, flavor, &setup);
    let joined_as = inputs.situation.joined_as.clone();
    let node = Node {
        kubelet: resource::Kubelet {
            node_name: joined_as.unwrap_or_else(|| identity.name.to_string()),
            unit: flavor.unit().name().to_owned(),
            runtime_unit: setup.runtime_unit.map(str::to_owned),
            kubeconfig: setup.kubeconfig.clone(),
            variables: inputs.spec.environment.of("kubelet"),
        },
        identity,
        bootstrap_kubeconfig: setup.bootstrap_kubeconfig.clone(),
        credential_files: setup.credential_files.clone(),
        ready_timeout: settings.ready_timeout,
        ready_without_taints: settings.ready_without_taints,
    };
    Ok((Some(node), setup))
}
