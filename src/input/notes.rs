//! What reading a source yields besides its layers.

use std::collections::{BTreeMap, BTreeSet};

use super::merge::merge;
use crate::document::problem::Problem;
use crate::document::tree::{Budget, Node, Origin, Value, boolean_word};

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
    pub warnings: Vec<String>,
    pub unused: Vec<Unused>,
    pub unclaimed_hooks: Vec<UnclaimedHook>,
    /// The localStorage of the NodeConfigs so far, which makes one volume only as a whole.
    pub local_storage: Option<Node>,
    /// Shared by all the parts of one source.
    pub budget: Budget,
}

impl Notes {
    /// Fills in what the merged layers leave unsaid about the hooks that they claim.
    pub fn settle_hooks(&mut self, tree: &mut Node) {
        let hooks = (tree.child_mut("lifecycle")).and_then(|section| section.child_mut("hooks"));
        let Some(Value::List(hooks)) = hooks.map(|hooks| &mut hooks.value) else {
            return;
        };
        let name = |hook: &Node| hook.child("name")?.text().map(str::to_owned);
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
        }
        self.unused.retain(|field| !used.contains(field));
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
