//! Lifecycle hooks through the Auto Scaling API.

use std::rc::Rc;

use anyhow::anyhow;
use async_trait::async_trait;
use aws_sdk_autoscaling::config::retry::RetryConfig;
use aws_sdk_autoscaling::config::timeout::TimeoutConfig;
use aws_sdk_autoscaling::config::{
    BehaviorVersion, IdentityCache, Region, StalledStreamProtectionConfig,
};
use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_autoscaling::{Client, Config};
use aws_smithy_async::time::StaticTimeSource;
use tokio::sync::OnceCell;

use super::caller::{Caller, ErrorResponse};
use super::imds::{Imds, scalar};
use super::notices::Targets;
use crate::host::retry::Failure::{self, Permanent, Transient};
use crate::platform::hooks::{Answer, HookResult, HookState, Hooks};
use crate::platform::notice::Target;
use crate::spec::{Fact, Facts, Lifecycle};

pub struct AutoScaling {
    imds: Rc<Imds>,
    caller: Rc<Caller>,
    targets: Rc<Targets>,
    region: String,
    instance: String,
    group: OnceCell<String>,
    has_warm_pool: bool,
}

impl AutoScaling {
    pub fn new(
        imds: Rc<Imds>,
        caller: Rc<Caller>,
        targets: Rc<Targets>,
        lifecycle: &Lifecycle,
        facts: &Facts,
    ) -> Self {
        Self {
            imds,
            caller,
            targets,
            region: facts.get(&Fact::Region).unwrap_or_default().to_owned(),
            instance: facts.instance_id().to_owned(),
            group: OnceCell::new_with(lifecycle.group.as_ref().map(ToString::to_string)),
            has_warm_pool: lifecycle.warm_pool,
        }
    }

    /// A client for one call. Retries, deadlines and the clock are ours, not the SDK's.
    async fn client(&self) -> Result<Client, Failure> {
        let credentials = self.caller.credentials().await.map_err(Permanent)?;
        let mut config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(self.region.clone()))
            .credentials_provider(credentials)
            .identity_cache(IdentityCache::no_cache())
            .http_client(self.caller.transport.clone())
            .time_source(StaticTimeSource::new(self.caller.now()))
            .disable_clock_skew_correction(true)
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        config = match self.caller.endpoint_override("AUTO_SCALING") {
            Some(endpoint) => config.endpoint_url(endpoint),
            None => config
                .use_fips(self.caller.variables.is_true("AWS_USE_FIPS_ENDPOINT"))
                .use_dual_stack(self.caller.variables.is_true("AWS_USE_DUALSTACK_ENDPOINT")),
        };
        Ok(Client::from_conf(config.build()))
    }

    /// One call. `None` is the service saying that no lifecycle action is active.
    async fn call<T, E>(
        &self,
        action: &str,
        send: impl AsyncFnOnce(Client) -> Result<T, SdkError<E>>,
    ) -> Result<Option<T>, Failure>
    where
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let error = match Box::pin(send(self.client().await?)).await {
            Ok(output) => return Ok(Some(output)),
            Err(error) => error,
        };
        let Some(response) = error.raw_response() else {
            return Err(Transient(anyhow!(
                "{action}: {}",
                anyhow!(error).root_cause()
            )));
        };
        let response = ErrorResponse {
            status: response.status().as_u16(),
            code: error.code().unwrap_or_default().to_owned(),
            message: error.message().unwrap_or_default().to_owned(),
            date: response.headers().get("date"),
        };
        if response.code == "ValidationError"
            && response.message.contains("No active Lifecycle Action")
        {
            return Ok(None);
        }
        Err((self.caller.handle_error("autoscaling", action, &response)).await)
    }

    /// The group's name and the instance's state in it, if it is listed.
    async fn describe(&self) -> Result<Option<(String, String)>, Failure> {
        let send = async |client: Client| {
            client
                .describe_auto_scaling_instances()
                .instance_ids(&self.instance)
                .send()
                .await
        };
        let output = self.call("DescribeAutoScalingInstances", send).await?;
        Ok(output.and_then(|output| {
            let listed = output.auto_scaling_instances?.into_iter().next()?;
            Some((listed.auto_scaling_group_name?, listed.lifecycle_state?))
        }))
    }

    /// From the configuration, else from a metadata tag where those are on, else from the API.
    async fn group(&self) -> Result<Option<&String>, Failure> {
        let find = || async {
            let tag = ["meta-data", "tags", "instance", "aws:autoscaling:groupName"];
            if let Ok(Some(group)) = self.imds.once(&tag, scalar).await {
                return Ok(group);
            }
            let listed = self.describe().await.map_err(Some)?;
            listed.map(|(group, _)| group).ok_or(None)
        };
        match self.group.get_or_try_init(find).await {
            Ok(group) => Ok(Some(group)),
            Err(failure) => failure.map_or(Ok(None), Err),
        }
    }

    /// `None` where the role may not ask, which the least policy allows.
    async fn has_hook(&self, group: &str, hook: &str) -> Option<bool> {
        let send = async |client: Client| {
            client
                .describe_lifecycle_hooks()
                .auto_scaling_group_name(group)
                .send()
                .await
        };
        let listed = self.call("DescribeLifecycleHooks", send).await.ok()??;
        Some(
            (listed.lifecycle_hooks().iter())
                .any(|listed| listed.lifecycle_hook_name() == Some(hook)),
        )
    }
}

#[async_trait(?Send)]
impl Hooks for AutoScaling {
    async fn target(&self) -> anyhow::Result<Option<Target>> {
        self.targets.read(self.has_warm_pool).await
    }

    async fn heartbeat(&self, hook: &str) -> Result<Answer, Failure> {
        let Some(group) = self.group().await? else {
            return Ok(Answer::NotOpen);
        };
        let send = async |client: Client| {
            let request = client.record_lifecycle_action_heartbeat();
            let request = request
                .auto_scaling_group_name(group)
                .lifecycle_hook_name(hook);
            request.instance_id(&self.instance).send().await
        };
        let output = self.call("RecordLifecycleActionHeartbeat", send).await?;
        Ok(output.map_or(Answer::NotOpen, |_| Answer::Accepted))
    }

    async fn complete(&self, hook: &str, result: HookResult) -> Result<Answer, Failure> {
        let Some(group) = self.group().await? else {
            return Ok(Answer::NotOpen);
        };
        let send = async |client: Client| {
            let request = client
                .complete_lifecycle_action()
                .lifecycle_action_result(result.word());
            let request = request
                .auto_scaling_group_name(group)
                .lifecycle_hook_name(hook);
            request.instance_id(&self.instance).send().await
        };
        let output = self.call("CompleteLifecycleAction", send).await?;
        Ok(output.map_or(Answer::NotOpen, |_| Answer::Accepted))
    }

    async fn state(&self, hook: &str, target: Target) -> Result<HookState, Failure> {
        let Some((group, state)) = self.describe().await? else {
            return Ok(HookState::NotInGroup);
        };
        Ok(match hook_state(&state, target) {
            HookState::Waiting if self.has_hook(&group, hook).await == Some(false) => {
                HookState::NoSuchHook
            }
            expected => expected,
        })
    }
}

/// How far an instance in `state` is on its way to `target`.
fn hook_state(state: &str, target: Target) -> HookState {
    let (warmed, plain) = match state.strip_prefix("Warmed:") {
        Some(plain) => (true, plain),
        None => (false, state),
    };
    let terminating = plain.starts_with("Terminat");
    match (target, warmed, plain) {
        (Target::Terminated, _, "Terminating:Wait")
        | (Target::InService, false, "Pending:Wait")
        | (Target::Pool { .. }, true, "Pending:Wait") => HookState::Waiting,
        (Target::Terminated, _, "Terminating") => HookState::Early,
        (Target::Terminated, ..) if terminating => HookState::Over,
        _ if terminating => HookState::Leaving,
        (Target::Terminated, ..)
        | (Target::InService, true, _)
        | (Target::InService, false, "Pending")
        | (Target::Pool { .. }, true, "Pending")
        | (Target::Pool { .. }, false, "InService") => HookState::Early,
        _ => HookState::Over,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_real_state_tells_the_meanings_of_no_active_action_apart() {
        let pool = Target::Pool { hibernated: false };
        for (state, target, expected) in [
            ("Pending", Target::InService, HookState::Early),
            ("Warmed:Stopped", Target::InService, HookState::Early),
            ("Warmed:Pending:Wait", Target::InService, HookState::Early),
            ("Pending:Wait", Target::InService, HookState::Waiting),
            ("Pending:Proceed", Target::InService, HookState::Over),
            ("InService", Target::InService, HookState::Over),
            ("Terminating:Wait", Target::InService, HookState::Leaving),
            ("InService", pool, HookState::Early),
            ("Warmed:Pending:Wait", pool, HookState::Waiting),
            ("Warmed:Running", pool, HookState::Over),
            ("InService", Target::Terminated, HookState::Early),
            (
                "Warmed:Terminating:Wait",
                Target::Terminated,
                HookState::Waiting,
            ),
            ("Terminating:Proceed", Target::Terminated, HookState::Over),
        ] {
            assert_eq!(hook_state(state, target), expected, "{state}");
        }
    }
}
