//! `[[scripts]]`: the user's own work, and when it runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Hidden, KeyProblem, Name, Span, ValueProblem};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Script {
    pub name: Name,
    pub stage: Stage,
    /// Run by bash, unless it starts with `#!`.
    pub run: Hidden,
    #[serde(default)]
    pub when: When,
    #[serde(default = "ten_minutes")]
    pub timeout: Span,
    #[serde(default)]
    pub on_failure: OnFailure,
    /// How many of its last lines of output its error quotes, up to 50.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_lines: Option<u8>,
    /// CCE's installer runs it, so under the `cce` flavor nodeboot does not.
    #[serde(default)]
    pub installer_runs: bool,
}

impl Script {
    /// As many as are kept of a script's output.
    const MOST_ERROR_LINES: u8 = 50;

    pub fn problem(&self, index: usize) -> Option<KeyProblem> {
        (self.error_lines > Some(Self::MOST_ERROR_LINES)).then(|| {
            let problem = ValueProblem::new("this is too many lines", "use 50 or fewer");
            problem.at(&["scripts", &index.to_string(), "error-lines"])
        })
    }

    /// Its row in the report.
    pub fn title(&self) -> String {
        format!("{} {}", super::word(&self.stage), self.name)
    }
}

fn ten_minutes() -> Span {
    Span::seconds(600)
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Before volumes and the kubelet's files.
    PreBootstrap,
    /// After them, with the kubelet still down.
    PreKubelet,
    /// Once the kubelet has been started.
    PostBootstrap,
    /// Once the Node is Ready, before the launch hook continues.
    PostReady,
    /// After the drain, each time the instance leaves service.
    PreTerminate,
    /// After each failed boot.
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    /// Once per instance.
    #[default]
    Once,
    /// Once on the way into a warm pool, and once each time into service.
    EveryLaunch,
    EveryBoot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnFailure {
    /// Fail the boot.
    #[default]
    Fail,
    /// Warn, and go on.
    Continue,
}
