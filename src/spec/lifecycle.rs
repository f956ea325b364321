//! `[lifecycle]`: the hooks that are ours, and what to do when the cloud gives notice.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::{checked_text, repeats};
use super::{KeyProblem, Span, ValueProblem};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Lifecycle {
    /// The scaling group. Found out if absent.
    pub group: Option<GroupName>,
    /// Wait for a target state, instead of reading its absence as "no pool".
    pub warm_pool: bool,
    pub hooks: Vec<Hook>,
    /// The longest that a drain may take.
    pub drain_timeout: Span,
    /// How often `watch` looks for notices.
    pub poll_interval: Span,
    pub spot: Response,
    pub rebalance: Response,
    pub maintenance: Response,
    /// How long before scheduled maintenance the response to it begins.
    pub maintenance_lead: Span,
    /// On Azure, lets a restart or redeployment that a user asked for begin without waiting out
    /// its notice, even where the node is not drained for it.
    pub approve_user_events: bool,
    /// The loopback port on which `watch` answers health probes. On Azure the default is 10280.
    pub health_port: Option<std::num::NonZeroU16>,
    /// Huawei's Auto Scaling API, where the region does not tell.
    pub endpoint: Option<ApiEndpoint>,
}

impl Default for Lifecycle {
    fn default() -> Self {
        Self {
            group: None,
            warm_pool: false,
            hooks: Vec::new(),
            drain_timeout: Span::seconds(600),
            poll_interval: Span::seconds(2),
            spot: Response::Drain,
            rebalance: Response::Ignore,
            maintenance: Response::Drain,
            maintenance_lead: Span::seconds(900),
            approve_user_events: false,
            health_port: None,
            endpoint: None,
        }
    }
}

impl Lifecycle {
    pub fn hooks_on(&self, transition: Transition) -> impl Iterator<Item = &Hook> {
        self.hooks.iter().filter(move |hook| hook.on == transition)
    }

    pub fn problems(&self) -> Vec<KeyProblem> {
        let names = self.hooks.iter().map(|hook| &hook.name);
        let mut problems = repeats(&["lifecycle", "hooks"], names);
        for (index, hook) in self.hooks.iter().enumerate() {
            if hook.heartbeat_timeout < Span::seconds(1) {
                let problem =
                    ValueProblem::new("this is under a second", "use the value set on the hook");
                let index = index.to_string();
                problems.push(problem.at(&["lifecycle", "hooks", &index, "heartbeat-timeout"]));
            }
        }
        problems
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Hook {
    pub name: HookName,
    pub on: Transition,
    /// As set on the hook. Heartbeats come at half of it.
    #[serde(default = "five_minutes")]
    pub heartbeat_timeout: Span,
    /// What a failed launch does with this hook.
    #[serde(default)]
    pub on_failure: OnLaunchFailure,
    /// What a launch does if the machine is not allowed to answer this hook.
    #[serde(default)]
    pub on_denial: OnDenial,
}

fn five_minutes() -> Span {
    Span::seconds(300)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Transition {
    Launch,
    Terminate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnLaunchFailure {
    /// Have the instance replaced.
    #[default]
    Abandon,
    /// Keep the instance for inspection.
    Hold,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnDenial {
    /// Fail the boot.
    #[default]
    Fail,
    /// Warn, and leave the hook to another system or to its timeout.
    Warn,
}

/// What to do about a notice, mildest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Response {
    Ignore,
    Cordon,
    Drain,
}

checked_text!(HookName, |name| {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_/".contains(c);
    if (1..=255).contains(&name.len()) && name.chars().all(is_plain) {
        return Ok(());
    }
    let fix = "use 1 to 255 letters, digits, -, _ and /";
    Err(ValueProblem::new("no hook can have this name", fix))
});

checked_text!(GroupName, |name| {
    if (1..=255).contains(&name.chars().count()) {
        return Ok(());
    }
    let fix = "use 1 to 255 characters, or leave it out to have it found";
    Err(ValueProblem::new("no group can have this name", fix))
});

checked_text!(ApiEndpoint, |text| {
    let is_plain = |url: url::Url| {
        let has_more = url.query().is_some() || url.authority().contains('@');
        matches!(url.scheme(), "http" | "https") && !has_more
    };
    if text.parse().is_ok_and(is_plain) {
        return Ok(());
    }
    let fix = "write it as https://host or https://host:port";
    Err(ValueProblem::new("this is not the address of an API", fix))
});
