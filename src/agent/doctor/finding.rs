//! What one check has found.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Passed,
    Warning,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// A program, a unit, or a word such as `gate`.
    pub subject: String,
    pub outcome: Outcome,
    pub detail: String,
    pub fix: Option<String>,
}

impl Finding {
    pub(super) fn passed(subject: &str, detail: impl Into<String>) -> Self {
        Self {
            subject: subject.to_owned(),
            outcome: Outcome::Passed,
            detail: detail.into(),
            fix: None,
        }
    }

    pub(super) fn failed(subject: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            outcome: Outcome::Failed,
            fix: Some(fix.into()),
            ..Self::passed(subject, detail)
        }
    }

    /// The same, but no worse than a warning.
    pub(super) fn softened(mut self) -> Self {
        self.outcome = self.outcome.min(Outcome::Warning);
        self
    }
}
