//! A scaling group with this server in it, among other groups and servers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use super::stamp;
use crate::rehearsal::clock::instant;
use crate::rehearsal::server::{Reply, Request};
use crate::spec::Transition;

pub const GROUP_ID: &str = "9b2f6c1e-3d8a-4f57-b0c4-6a1e5d7f2083";

pub struct Group {
    pub id: String,
    pub name: String,
    pub hooks: Vec<(String, Transition)>,
    /// A hook that is neither completed nor extended within this gets its default result.
    pub hook_timeout: Duration,
    pub default_result: &'static str,
    /// How many other groups, and other servers in this one, are listed first.
    pub strangers: usize,
    /// `None` is a server in no group.
    pub state: Option<&'static str>,
    /// The callbacks that were accepted, as `hook RESULT`.
    pub callbacks: Vec<String>,
    /// The status and the deadline of each hook that the server has met.
    suspensions: BTreeMap<String, (String, Instant)>,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            id: GROUP_ID.to_owned(),
            name: "workers".to_owned(),
            hooks: Vec::new(),
            hook_timeout: Duration::from_secs(3600),
            default_result: "ABANDON",
            strangers: 0,
            state: None,
            callbacks: Vec::new(),
            suspensions: BTreeMap::new(),
        }
    }
}

impl Group {
    /// Opens the hooks that guard a launch or a scale-in.
    pub fn begin(&mut self, transition: Transition) {
        let hanging = ("HANGING".to_owned(), instant() + self.hook_timeout);
        let guarding = self.hooks.iter().filter(|(_, on)| *on == transition);
        self.suspensions = guarding
            .map(|(name, _)| (name.clone(), hanging.clone()))
            .collect();
        self.state = Some(match transition {
            Transition::Launch => "PENDING_WAIT",
            Transition::Terminate => "REMOVING_WAIT",
        });
        self.go_on();
    }

    pub fn is_waiting(&mut self) -> bool {
        self.go_on();
        self.state.is_some_and(|state| state.ends_with("_WAIT"))
    }

    fn go_on(&mut self) {
        for (status, deadline) in self.suspensions.values_mut() {
            if status == "HANGING" && *deadline < instant() {
                *status = self.default_result.to_owned();
            }
        }
        let any = |wanted| {
            self.suspensions
                .values()
                .any(|(status, _)| status == wanted)
        };
        self.state = match self.state {
            Some(_) if any("ABANDON") => Some("REMOVING"),
            Some("PENDING_WAIT") if !any("HANGING") => Some("INSERVICE"),
            Some("REMOVING_WAIT") if !any("HANGING") => Some("REMOVING"),
            unchanged => unchanged,
        };
    }

    pub(super) fn answer(
        &mut self,
        request: &Request,
        path: &[&str],
        server: &str,
        now: SystemTime,
    ) -> Reply {
        self.go_on();
        let strangers = || (0..self.strangers).map(|index| format!("stranger-{index}"));
        let group =
            |id: &str, name: &str| json!({ "scaling_group_id": id, "scaling_group_name": name });
        let member =
            |id: &str, state: &str| json!({ "instance_id": id, "life_cycle_state": state });
        match (request.method.as_str(), path) {
            ("GET", ["scaling_group"]) => {
                let others = strangers().map(|id| group(&id, &id));
                page(
                    request,
                    "scaling_groups",
                    others.chain([group(&self.id, &self.name)]),
                )
            }
            ("GET", ["scaling_group_instance", id, "list"]) if id.starts_with("stranger-") => {
                page(request, "scaling_group_instances", std::iter::empty())
            }
            (_, [_, id, ..]) if *id != self.id => {
                api_error(400, "AS.2007", "The AS group does not exist")
            }
            ("GET", ["scaling_group_instance", _, "list"]) => {
                let others = strangers().map(|id| member(&id, "INSERVICE"));
                let own = self.state.map(|state| member(server, state));
                page(request, "scaling_group_instances", others.chain(own))
            }
            ("GET", ["scaling_lifecycle_hook", _, "list"]) => {
                let hooks = self
                    .hooks
                    .iter()
                    .map(|(name, _)| json!({ "lifecycle_hook_name": name }));
                Reply::json(200, &json!({ "lifecycle_hooks": Vec::from_iter(hooks) }))
            }
            ("GET", ["scaling_instance_hook", _, "list"]) => {
                let entries = self.suspensions.iter().map(|(name, (status, deadline))| {
                    json!({
                        "instance_id": server,
                        "lifecycle_hook_name": name,
                        "lifecycle_hook_status": status,
                        "timeout": stamp(now + deadline.saturating_duration_since(instant())),
                    })
                });
                Reply::json(
                    200,
                    &json!({ "instance_hanging_info": Vec::from_iter(entries) }),
                )
            }
            ("PUT", ["scaling_instance_hook", _, "callback"]) => {
                self.call_back(&request.body, server)
            }
            _ => api_error(404, "AS.0007", "The requested resources are not found"),
        }
    }

    fn call_back(&mut self, body: &[u8], server: &str) -> Reply {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let text = |key: &str| body[key].as_str().unwrap_or_default();
        let (hook, result) = (text("lifecycle_hook_name"), text("lifecycle_action_result"));
        let waiting = self.suspensions.get_mut(hook);
        let waiting =
            waiting.filter(|(status, _)| status == "HANGING" && text("instance_id") == server);
        match (waiting, result) {
            (None, _) => return api_error(400, "AS.7042", "The callback object does not exist"),
            (Some((_, deadline)), "EXTEND") => *deadline += Duration::from_secs(3600),
            (Some((status, _)), "CONTINUE" | "ABANDON") => *status = result.to_owned(),
            _ => return api_error(400, "AS.7034", "The callback action is invalid"),
        }
        self.callbacks.push(format!("{hook} {result}"));
        self.go_on();
        Reply::new(204, "")
    }
}

fn page(request: &Request, key: &str, all: impl Iterator<Item = Value>) -> Reply {
    let number = |name| request.parameter(name).and_then(|text| text.parse().ok());
    let (all, start) = (Vec::from_iter(all), number("start_number").unwrap_or(0));
    let shown = all
        .iter()
        .skip(start)
        .take(number("limit").unwrap_or(20).min(100));
    Reply::json(
        200,
        &json!({ "total_number": all.len(), key: Vec::from_iter(shown) }),
    )
}

pub fn api_error(status: u16, code: &str, message: &str) -> Reply {
    Reply::json(
        status,
        &json!({ "error": { "code": code, "message": message } }),
    )
}
