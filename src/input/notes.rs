//! What reading a source yields besides its layers.

use super::problem::Problem;
use super::tree::{Budget, Node, Origin};

/// A field that was understood, and has no effect on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Unused {
    pub origin: Origin,
    pub key: String,
}

#[derive(Default)]
pub struct Notes {
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
    pub unused: Vec<Unused>,
    /// Hooks that are another system's, in the native shape, should a native source claim one.
    pub unclaimed_hooks: Vec<Node>,
    /// Shared by all the parts of one source.
    pub budget: Budget,
}

impl Notes {
    pub fn refuse(&mut self, origin: &Origin, message: impl Into<String>, fix: impl Into<String>) {
        self.problems.push(Problem::new(origin, message, fix));
    }

    pub fn warn(&mut self, origin: &Origin, message: impl std::fmt::Display) {
        self.warnings.push(format!("{origin}: {message}"));
    }

    /// The value, or else `None` with the problem noted.
    pub fn accept<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.problems.push(problem)).ok()
    }
}
