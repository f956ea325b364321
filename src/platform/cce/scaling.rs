//! This server's scaling group: finding it, its hooks, and learning of a scale-in.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::anyhow;
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::api::{Api, Call};
use crate::host::retry::Failure::{self, Permanent};
use crate::platform::hooks::{Answer, HookResult, HookState, Hooks};
use crate::platform::metadata::{shaped, word};
use crate::platform::notice::Target;
use crate::spec::{Fact, Lifecycle, Transition};

/// The most that one page may hold.
const PAGE: usize = 100;
/// Far more than any quota allows, so a list that goes on is a broken one.
const LONGEST_LIST: usize = 10_000;
/// A scale-in shows only in the API, whose allowance a fleet shares: it gets one poll in five.
const POLLS_A_CALL: u32 = 5;
/// Searching every group for this server is dearer still.
const POLLS_A_SEARCH: u32 = 30;

pub struct Scaling {
    pub api: Api,
    group: OnceCell<String>,
    /// The last answer about a scale-in, and until when it will do.
    last_look: RefCell<Option<(Result<bool, String>, Instant)>>,
}

impl Scaling {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            group: OnceCell::new(),
            last_look: RefCell::new(None),
        }
    }

    /// Whether a termination hook of ours has been opened.
    pub async fn is_terminating(self: &Rc<Self>, lifecycle: &Lifecycle) -> Result<bool, String> {
        let ours = || lifecycle.hooks_on(Transition::Terminate);
        match self.last_look.borrow().clone() {
            _ if ours().next().is_none() => return Ok(false),
            Some((answer, until)) if Instant::now() < until => return answer,
            _ => {}
        }
        let hooks = GroupHooks {
            scaling: self.clone(),
            lifecycle: lifecycle.clone(),
        };
        let is_ours = |entry: &Value| {
            is_hanging(entry)
                && ours().any(|hook| entry["lifecycle_hook_name"] == hook.name.as_str())
        };
        let answer = (hooks.suspensions().await)
            .map(|entries| entries.iter().any(is_ours))
            .map_err(|failure| format!("{:#}", failure.into_error()));
        // A search that failed stopped there, and a scale-in may be waiting behind it.
        let polls = if self.group.initialized() || answer.is_err() {
            POLLS_A_CALL
        } else {
            POLLS_A_SEARCH
        };
        let until = Instant::now() + lifecycle.poll_interval.duration() * polls;
        self.last_look.replace(Some((answer.clone(), until)));
        answer
    }
}

pub struct GroupHooks {
    pub scaling: Rc<Scaling>,
    pub lifecycle: Lifecycle,
}

fn is_hanging(entry: &Value) -> bool {
    entry["lifecycle_hook_status"] == "HANGING"
}

impl GroupHooks {
    async fn instance(&self) -> Result<&str, Failure> {
        self.scaling.api.fact(Fact::Id).await
    }

    /// The list under `key` in the reply to one GET, and the length of the whole if it says.
    async fn list(&self, call: Call<'_>, key: &str) -> Result<(Vec<Value>, Option<u64>), Failure> {
        let Some(reply) = self.scaling.api.call(&self.lifecycle, call).await? else {
            return Ok((Vec::new(), None));
        };
        let items = shaped(reply[key].as_array().cloned())?;
        Ok((items, reply["total_number"].as_u64()))
    }

    async fn paged(&self, action: &str, path: &[&str], key: &str) -> Result<Vec<Value>, Failure> {
        let mut all = Vec::new();
        while all.len() < LONGEST_LIST {
            let (start, limit) = (all.len().to_string(), PAGE.to_string());
            let call = Call {
                action,
                path,
                query: &[("start_number", &start), ("limit", &limit)],
                body: None,
            };
            let (page, total) = self.list(call, key).await?;
            let count = page.len();
            all.extend(page);
            if count == 0 || total.map_or(count < PAGE, |total| all.len() as u64 >= total) {
                return Ok(all);
            }
        }
        Err(Permanent(anyhow!("{action}: the list has no end")))
    }

    /// This server's `life_cycle_state` in a group, if it is listed there.
    async fn state_in(&self, group: &str) -> Result<Option<String>, Failure> {
        let (path, instance) = (
            ["scaling_group_instance", group, "list"],
            self.instance().await?,
        );
        let listed = self
            .paged("as:instances:list", &path, "scaling_group_instances")
            .await?;
        let own = listed.iter().find(|one| one["instance_id"] == instance);
        own.map(|own| shaped(own["life_cycle_state"].as_str().map(str::to_owned)))
            .transpose()
    }

    /// An id is taken as it is. Otherwise the groups, or those of the name given, are searched.
    async fn search(&self) -> Result<Option<String>, Failure> {
        let given = self.lifecycle.group.as_ref().map(|group| group.as_str());
        if let Some(id) = given.filter(|group| uuid::Uuid::try_parse(group).is_ok()) {
            return Ok(Some(id.to_owned()));
        }
        let groups = self
            .paged("as:groups:list", &["scaling_group"], "scaling_groups")
            .await?;
        let candidates: Vec<String> = (groups.iter())
            .filter(|group| given.is_none_or(|name| group["scaling_group_name"] == name))
            .filter_map(|group| word(group["scaling_group_id"].as_str()?.as_bytes()))
            .collect();
        match (given, candidates.as_slice()) {
            (Some(name), []) => {
                return Err(Permanent(anyhow!("there is no scaling group named {name}")));
            }
            (Some(_), [only]) => return Ok(Some(only.clone())),
            _ => {}
        }
        for id in candidates {
            if self.state_in(&id).await?.is_some() {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    async fn group(&self) -> Result<Option<&str>, Failure> {
        let search = async || self.search().await.map_err(Some)?.ok_or(None);
        match self.scaling.group.get_or_try_init(search).await {
            Ok(group) => Ok(Some(group)),
            Err(failure) => failure.map_or(Ok(None), Err),
        }
    }

    /// The hooks at which this server has been held.
    async fn suspensions(&self) -> Result<Vec<Value>, Failure> {
        let (Some(group), instance) = (self.group().await?, self.instance().await?) else {
            return Ok(Vec::new());
        };
        let call = Call {
            action: "as:instanceHooks:list",
            path: &["scaling_instance_hook", group, "list"],
            query: &[("instance_id", instance)],
            body: None,
        };
        let (mut entries, _) = self.list(call, "instance_hanging_info").await?;
        entries.retain(|entry| entry["instance_id"] == instance);
        Ok(entries)
    }

    async fn suspension(&self, hook: &str) -> Result<Option<Value>, Failure> {
        let entries = self.suspensions().await?.into_iter();
        let named = entries.filter(|entry| entry["lifecycle_hook_name"] == hook);
        Ok(named.max_by_key(is_hanging))
    }

    async fn call_back(&self, hook: &str, result: &str) -> Result<Answer, Failure> {
        let Some(group) = self.group().await? else {
            return Ok(Answer::NotOpen);
        };
        let call = Call {
            action: "as:instanceHooks:action",
            path: &["scaling_instance_hook", group, "callback"],
            query: &[],
            body: Some(json!({
                "instance_id": self.instance().await?,
                "lifecycle_hook_name": hook,
                "lifecycle_action_result": result,
            })),
        };
        let reply = self.scaling.api.call(&self.lifecycle, call).await?;
        Ok(reply.map_or(Answer::NotOpen, |_| Answer::Accepted))
    }

    /// `None` where the agency may not ask, which the least policy allows.
    async fn has_hook(&self, group: &str, hook: &str) -> Option<bool> {
        let call = Call {
            action: "as:lifecycleHooks:list",
            path: &["scaling_lifecycle_hook", group, "list"],
            query: &[],
            body: None,
        };
        let (hooks, _) = self.list(call, "lifecycle_hooks").await.ok()?;
        Some(hooks.iter().any(|one| one["lifecycle_hook_name"] == hook))
    }
}

#[async_trait(?Send)]
impl Hooks for GroupHooks {
    /// EXTEND adds an hour each time, so one at every beat would keep a lost node for days.
    /// It is sent only when the hook would end soon after the next beat.
    async fn heartbeat(&self, hook: &str) -> Result<Answer, Failure> {
        let Some(entry) = self.suspension(hook).await?.filter(is_hanging) else {
            return Ok(Answer::NotOpen);
        };
        let declared = self
            .lifecycle
            .hooks
            .iter()
            .find(|one| one.name.as_str() == hook);
        let margin = declared.map_or(Duration::ZERO, |one| {
            one.heartbeat_timeout.duration() / 4 * 3
        });
        let end = entry["timeout"]
            .as_str()
            .and_then(|end| humantime::parse_rfc3339_weak(end).ok());
        match end.and_then(|end| end.duration_since(self.scaling.api.now()).ok()) {
            Some(left) if left > margin => Ok(Answer::Accepted),
            _ => self.call_back(hook, "EXTEND").await,
        }
    }

    async fn complete(&self, hook: &str, result: HookResult) -> Result<Answer, Failure> {
        self.call_back(hook, result.word()).await
    }

    async fn state(&self, hook: &str, target: Target) -> Result<HookState, Failure> {
        let Some(group) = self.group().await? else {
            return Ok(HookState::NotInGroup);
        };
        let is_leaving = target == Target::Terminated;
        let entry = self.suspension(hook).await?.unwrap_or_default();
        let state = match entry["lifecycle_hook_status"].as_str() {
            Some("HANGING") => return Ok(HookState::Early),
            Some("ABANDON") if !is_leaving => return Ok(HookState::Leaving),
            Some(_) => return Ok(HookState::Over),
            None => self.state_in(group).await?,
        };
        Ok(match (state.as_deref(), is_leaving) {
            (None, _) => HookState::NotInGroup,
            _ if self.has_hook(group, hook).await == Some(false) => HookState::NoSuchHook,
            (Some("PENDING_WAIT"), false) | (Some("REMOVING_WAIT"), true) => HookState::Waiting,
            (Some("REMOVING" | "REMOVING_WAIT"), false) => HookState::Leaving,
            (Some("REMOVING"), true) => HookState::Over,
            (Some("PENDING"), _) | (_, true) => HookState::Early,
            _ => HookState::Over,
        })
    }
}
