//! An Auto Scaling group with one instance in it, and its lifecycle hooks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::rehearsal::clock::instant;
use crate::rehearsal::server::{Reply, Request};
use crate::spec::Transition;

pub struct Group {
    pub name: String,
    pub hooks: Vec<(String, Transition)>,
    /// A hook that hears nothing for this long gets its default result.
    pub heartbeat_timeout: Duration,
    pub default_result: &'static str,
    /// What instance metadata says.
    pub target: Option<String>,
    /// What the API says. `None` is an instance in no group.
    pub state: Option<String>,
    pub calls: Vec<Call>,
    /// The hooks that wait, and when each was last heard from.
    open: BTreeMap<String, Instant>,
}

/// One call to the API that had good credentials.
#[derive(Clone, Debug)]
pub struct Call {
    pub action: String,
    pub hook: String,
    pub result: String,
    pub accepted: bool,
    pub at: Instant,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            name: "workers".to_owned(),
            hooks: Vec::new(),
            heartbeat_timeout: Duration::from_secs(3600),
            default_result: "ABANDON",
            target: None,
            state: None,
            calls: Vec::new(),
            open: BTreeMap::new(),
        }
    }
}

impl Group {
    /// Sends the instance towards `InService`, `Warmed:Stopped`, `Terminated` or the like,
    /// opening the hooks that guard the way.
    pub fn move_to(&mut self, target: &str) {
        let is_serving = self.target.as_deref() == Some("InService");
        let (state, kind) = match target {
            "InService" => ("Pending:Wait", Transition::Launch),
            "Terminated" => ("Terminating:Wait", Transition::Terminate),
            "Warmed:Terminated" => ("Warmed:Terminating:Wait", Transition::Terminate),
            _ if is_serving => ("Warmed:Pending:Wait", Transition::Terminate),
            _ => ("Warmed:Pending:Wait", Transition::Launch),
        };
        let guarding = self.hooks.iter().filter(|(_, on)| *on == kind);
        self.open = guarding
            .map(|(name, _)| (name.clone(), instant()))
            .collect();
        self.target = Some(target.to_owned());
        self.state = Some(if self.open.is_empty() { target } else { state }.to_owned());
    }

    fn expire(&mut self) {
        let is_late =
            |(_, heard): &(&String, &Instant)| instant() - **heard > self.heartbeat_timeout;
        let late = self
            .open
            .iter()
            .filter(is_late)
            .map(|(name, _)| name.clone());
        for hook in Vec::from_iter(late) {
            self.hear(&hook, self.default_result);
        }
    }

    pub fn is_waiting(&mut self) -> bool {
        self.expire();
        !self.open.is_empty()
    }

    /// The completions that were accepted, as `hook RESULT`.
    pub fn completions(&self) -> Vec<String> {
        let accepted = self
            .calls
            .iter()
            .filter(|call| call.accepted && !call.result.is_empty());
        accepted
            .map(|call| format!("{} {}", call.hook, call.result))
            .collect()
    }

    pub(super) fn answer(&mut self, request: &Request, instance: &str) -> Reply {
        self.expire();
        let parameter = |name| request.parameter(name).unwrap_or_default();
        let (action, hook, result) = (
            parameter("Action"),
            parameter("LifecycleHookName"),
            parameter("LifecycleActionResult"),
        );
        let is_ours = parameter("AutoScalingGroupName") == self.name;
        let is_open =
            is_ours && parameter("InstanceId") == instance && self.open.contains_key(&hook);
        let outcome = match action.as_str() {
            "DescribeAutoScalingInstances" => Ok(self.describe_instance(instance)),
            _ if !is_ours => Err("AutoScalingGroup name not found".to_owned()),
            "DescribeLifecycleHooks" => Ok(self.describe_hooks()),
            "RecordLifecycleActionHeartbeat" | "CompleteLifecycleAction" if is_open => {
                self.hear(&hook, &result);
                Ok(String::new())
            }
            _ => Err(format!(
                "No active Lifecycle Action found with instance ID {instance}"
            )),
        };
        let reply = match &outcome {
            Ok(body) => Reply::new(
                200,
                format!(
                    "<{action}Response><{action}Result>{body}</{action}Result></{action}Response>"
                ),
            ),
            Err(message) => api_error(400, "ValidationError", message),
        };
        self.calls.push(Call {
            action,
            hook,
            result,
            accepted: outcome.is_ok(),
            at: instant(),
        });
        reply
    }

    fn hear(&mut self, hook: &str, result: &str) {
        match result {
            "ABANDON" => self.abandon(),
            "CONTINUE" => {
                if self.open.remove(hook).is_some() && self.open.is_empty() {
                    self.state.clone_from(&self.target);
                }
            }
            _ => drop(self.open.insert(hook.to_owned(), instant())),
        }
    }

    fn abandon(&mut self) {
        self.open.clear();
        self.state = Some("Terminating".to_owned());
    }

    fn describe_instance(&self, instance: &str) -> String {
        let group = self.name.replace('&', "&amp;").replace('<', "&lt;");
        let member = self.state.as_ref().map(|state| {
            format!(
                "<member><InstanceId>{instance}</InstanceId><AutoScalingGroupName>{group}\
                 </AutoScalingGroupName><LifecycleState>{state}</LifecycleState></member>"
            )
        });
        format!(
            "<AutoScalingInstances>{}</AutoScalingInstances>",
            member.unwrap_or_default()
        )
    }

    fn describe_hooks(&self) -> String {
        let members = (self.hooks.iter()).map(|(name, _)| {
            format!("<member><LifecycleHookName>{name}</LifecycleHookName></member>")
        });
        format!(
            "<LifecycleHooks>{}</LifecycleHooks>",
            String::from_iter(members)
        )
    }
}

pub fn api_error(status: u16, code: &str, message: &str) -> Reply {
    let error = format!("<Type>Sender</Type><Code>{code}</Code><Message>{message}</Message>");
    Reply::new(
        status,
        format!("<ErrorResponse><Error>{error}</Error></ErrorResponse>"),
    )
}
