//! What reading a source yields besides its layers.

use std::collections::{BTreeMap, BTreeSet};

use super::merge::merge;
use crate::document::problem::Problem;
use crate::document::tree::{Budget, Node, Origin, Value, boolean_word};
use crate::spec::volume::{DiskChoice, Selector};
use crate::spec::{FlavorName, Spec};

/// A field that was understood, and has no effect on a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unused {
    pub origin: Origin,
    pub key: String,
}

/// A hook that is another system's, unless a native source names it too.
pub struct UnclaimedHook {
    /// In the native shape.
    pub hook: Node,
    /// The fields that then have an effect after all.
    pub fields: Vec<Unused>,
}

#[derive(Default)]
pub struct Notes {
    pub problems: Vec<Problem>,
    /// Problems with which nodes have booted, so that a node only warns of them.
    pub mistakes: Vec<Problem>,
    pub warnings: Vec<String>,
    pub unused: Vec<Unused>,
    pub unclaimed_hooks: Vec<UnclaimedHook>,
    /// By name, how often a format has claimed a hook that nobody said was nodeboot's.
    pub implied_hooks: BTreeMap<String, usize>,
    /// By name, how many layers have each hook.
    pub named_hooks: BTreeMap<String, usize>,
    /// What `check` says of a configuration that is neither wrong nor doubtful.
    pub remarks: Vec<String>,
    /// A volume group that is to be made of local disks, on a cloud where none can be found.
    pub unfindable_disks: Vec<(String, Problem)>,
    /// The localStorage of the NodeConfigs so far, which makes one volume only as a whole.
    pub local_storage: Option<Node>,
    /// Shared by all the parts of one source.
    pub budget: Budget,
}

/// The controller's own role for a group has none of these.
const HOOK_RIGHTS: &str = "autoscaling:CompleteLifecycleAction, \
    autoscaling:RecordLifecycleActionHeartbeat and autoscaling:DescribeAutoScalingInstances";

fn name(hook: &Node) -> Option<String> {
    hook.child("name")?.text().map(str::to_owned)
}

impl Notes {
    pub fn count_hooks(&mut self, layer: &Node) {
        let hooks = (layer.child("lifecycle")).and_then(|section| section.child("hooks"));
        if let Some(Value::List(hooks)) = hooks.map(|hooks| &hooks.value) {
            for name in hooks.iter().filter_map(name) {
                *self.named_hooks.entry(name).or_default() += 1;
            }
        }
    }

    /// Fills in what the merged layers leave unsaid about the hooks that they claim.
    pub fn settle_hooks(&mut self, tree: &mut Node) {
        let hooks = (tree.child_mut("lifecycle")).and_then(|section| section.child_mut("hooks"));
        let Some(Value::List(hooks)) = hooks.map(|hooks| &mut hooks.value) else {
            return;
        };
        let mut unclaimed: BTreeMap<_, _> = (self.unclaimed_hooks.drain(..))
            .map(|unclaimed| (name(&unclaimed.hook), unclaimed))
            .collect();
        let mut used = BTreeSet::new();
        for claim in hooks {
            if let Some(UnclaimedHook { hook, fields }) = unclaimed.remove(&name(claim)) {
                let claimed = std::mem::replace(claim, hook);
                merge(claim, claimed);
                used.extend(fields);
            }
            let name = name(claim).unwrap_or_default();
            let implied = self.implied_hooks.get(&name);
            if implied.is_some() && implied == self.named_hooks.get(&name) {
                let origin = claim.origin.clone();
                claim.put(&["on-denial"], Node::string("warn", &origin));
                self.remarks.push(format!(
                    "{origin}: nodeboot answers the hook {name} only if the node's role has \
                     {HOOK_RIGHTS}"
                ));
            }
        }
        self.unused.retain(|field| !used.contains(field));
    }

    /// CCE's installer finds such disks itself, so a node that it sets up does boot.
    pub fn settle_disks(&mut self, spec: &Spec) -> Vec<Problem> {
        let is_local = |choice: &DiskChoice| {
            (choice.selectors().iter()).any(|it| matches!(it, Selector::InstanceStore(_)))
        };
        let stands = |name: &String| {
            (spec.volume_groups.iter())
                .any(|group| group.name.as_str() == name && group.disks.iter().any(is_local))
        };
        let found = std::mem::take(&mut self.unfindable_disks).into_iter();
        let problems = found.filter_map(|(name, problem)| stands(&name).then_some(problem));
        if (spec.kubelet.iter()).all(|kubelet| kubelet.flavor != FlavorName::Cce) {
            return problems.collect();
        }
        (self.warnings).extend(problems.map(|problem| problem.to_string()));
        Vec::new()
    }

    pub fn refuse(&mut self, origin: &Origin, message: impl Into<String>, fix: impl Into<String>) {
        self.problems.push(Problem::new(origin, message, fix));
    }

    pub fn warn(&mut self, origin: &Origin, message: impl std::fmt::Display) {
        self.warnings.push(format!("{origin}: {message}"));
    }

    /// The value of a switch in another tool's format. That tool would refuse a quoted `"yes"`,
    /// but nodes already boot from such documents, so it only gets a warning.
    pub fn boolean(&mut self, node: &Node) -> Option<bool> {
        node.boolean().or_else(|| {
            let value = boolean_word(node.text()?)?;
            self.warn(
                &node.origin,
                format!("a word in quotes is text; write {value}"),
            );
            Some(value)
        })
    }

    /// The value, or else `None` with the problem noted.
    pub fn accept<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.problems.push(problem)).ok()
    }
}
