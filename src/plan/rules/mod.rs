//! The rules of the kubelet and of containerd, applied before either is started.
//!
//! Only what is certain to stop the program is a problem. All else is a warning.

mod containerd;
pub mod doubts;
mod finding;
pub mod kubelet;
mod mending;
mod table;
mod types;

pub use finding::Verdict;

use super::flavor;
use super::inputs::Inputs;
use super::inventory::Version;
use super::runtime::NVIDIA_RUNTIME;
use crate::input::Loaded;
use crate::spec::{DerivedFact, Facts, KeyProblem, Spec};
use kubelet::Capacity;
use mending::Mending;

/// What the machine and its image have. Where a version is not known, every one is judged.
#[derive(Clone, Copy, Default)]
pub struct Installed {
    pub kubelet: Option<Version>,
    pub containerd: Option<Version>,
    has_nvidia_runtime: Option<bool>,
    capacity: Capacity,
}

impl Installed {
    pub fn of(facts: &Facts) -> Self {
        let of = |program| facts.derived(program)?.parse().ok();
        Self {
            kubelet: of(DerivedFact::KubeletVersion),
            containerd: of(DerivedFact::ContainerdVersion),
            ..Self::default()
        }
    }
}

pub fn before_launch(loaded: &Loaded, installed: Installed) -> Verdict {
    let parts = Vec::from_iter(loaded.others_parts.iter().map(|it| it.body.as_slice()));
    // Overrides are judged one at a time, and another may be what makes this one good.
    let choices = &loaded.choices;
    let least = if choices.override_count > 1 || !choices.missing.is_empty() {
        Mending::Additions
    } else {
        Mending::Nothing
    };
    let mending = |program: &str| Mending::foreseen(&loaded.spec, program, &parts).max(least);
    judge(&loaded.spec, installed, &mending)
}

/// Adds the warnings to the Plan's, and returns the problems.
pub(super) fn on_node(inputs: &Inputs, kube_reserved: &serde_json::Value) -> Vec<KeyProblem> {
    let has_settings = !inputs.spec.containerd.config.is_empty();
    let mut kubelet = inputs.spec.kubelet.iter();
    let may_reserve = kubelet.any(|it| !it.config.is_empty() || !it.flags.is_empty());
    let installed = Installed {
        capacity: if may_reserve {
            Capacity::of(inputs.host, kube_reserved)
        } else {
            Capacity::default()
        },
        has_nvidia_runtime: has_settings.then(|| inputs.host.exists(NVIDIA_RUNTIME)),
        ..Installed::of(inputs.facts)
    };
    let mut verdict = judge(inputs.spec, installed, &|_| Mending::Nothing);
    if verdict.may_stop {
        // A kubelet that will not say which it is may be older or newer than all that are known.
        let mending = |program: &str| match installed.kubelet {
            Some(_) => Mending::on_node(inputs, program),
            None => Mending::Edits,
        };
        verdict = judge(inputs.spec, installed, &mending);
    }
    for warning in verdict.warnings {
        let (key, invalid) = (warning.key(), warning.invalid);
        inputs.warn(format!("{key}: {}; {}", invalid.message, invalid.fix));
    }
    doubts::on_node(inputs);
    verdict.problems
}

/// Asking the kubelet starts a large program, which is worth it only if some version would stop.
pub(super) fn need_kubelet_version(spec: &Spec) -> bool {
    judge(spec, Installed::default(), &|_| Mending::Edits).may_stop
}

fn judge(spec: &Spec, installed: Installed, mending: &dyn Fn(&str) -> Mending) -> Verdict {
    let mut verdict = Verdict::default();
    let Some(node) = &spec.kubelet else {
        return verdict;
    };
    let flavor = flavor::named(node.flavor);
    if !node.config.is_empty() || !node.flags.is_empty() {
        let has_own_files = node.flag("config").or(node.flag("config-dir")).is_some();
        let mending = if has_own_files || !flavor.has_plain_kubelet() {
            Mending::Edits
        } else {
            mending("kubelet")
        };
        let judge = |version| kubelet::findings(node, flavor, version, installed.capacity);
        kubelet::PROGRAM.verdict(installed.kubelet, mending, &judge, &mut verdict);
    }
    if flavor.configures_containerd() && !spec.containerd.config.is_empty() {
        containerd::judge(spec, installed, mending("containerd"), &mut verdict);
    }
    verdict
}
