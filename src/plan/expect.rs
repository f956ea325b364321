//! `[expect]`: the machine that was asked for, against the one that came.

use serde::{Deserialize, Serialize};

use crate::platform::Facts;
use crate::spec::{Fact, Spec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub what: String,
    pub expected: String,
    pub found: String,
    pub met: bool,
}

impl std::fmt::Display for Comparison {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}: expected {}, found {}",
            self.what, self.expected, self.found
        )
    }
}

/// The facts that [`compare`] will want.
pub fn needs(_spec: &Spec) -> Vec<Fact> {
    Vec::new()
}

pub fn compare(_spec: &Spec, _facts: &Facts, _root_disk_bytes: Option<u64>) -> Vec<Comparison> {
    Vec::new()
}

/// Whether an expectation that is not met fails the boot, instead of warning.
pub fn is_strict(_spec: &Spec) -> bool {
    false
}

/// Facts that meet the expectations, for a rehearsal's machine to have.
pub fn wished_facts(_spec: &Spec) -> Facts {
    Facts::default()
}
