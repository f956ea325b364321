//! This instance and its place in its group: all that it takes to answer a hook, with no Plan.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;

use super::life;
use super::options::Options;
use crate::apply::Executor;
use crate::host::progress;
use crate::host::state::State;
use crate::lifecycle::hooks::PendingHooks;
use crate::lifecycle::state::LifecycleState;
use crate::plan::inputs::{BootMode, Skip};
use crate::plan::resource::Kubelet;
use crate::platform::Platform;
use crate::platform::hooks::{HookResult, Hooks};
use crate::platform::notice::Target;
use crate::spec::{Facts, Fetched, Lifecycle, Spec, Transition, word};

#[derive(Clone)]
pub struct Instance {
    pub options: Options,
    pub platform: Rc<dyn Platform>,
    pub state: State,
    /// Of a bad configuration, only `[metadata]` and a sound `[lifecycle]`.
    pub spec: Spec,
    /// Those that have been looked up so far.
    pub facts: Facts,
    /// What the Spec's references have given.
    pub fetched: Fetched,
    /// Where its group is taking it, if that is known.
    pub target: Option<Target>,
    /// As it is planned, or else as an earlier run set it up.
    pub kubelet: Option<Kubelet>,
    /// Why the Spec is the last good one, if it is.
    pub fallback_reason: Option<String>,
    /// The user data has parts that cloud-init must run before the kubelet starts.
    pub awaits_cloud_init: bool,
}

impl Instance {
    pub fn lifecycle(&self) -> Lifecycle {
        self.spec.lifecycle.clone().unwrap_or_default()
    }

    /// `None` on a cloud that has no hooks.
    pub fn hooks(&self) -> Option<Rc<dyn Hooks>> {
        self.platform.hooks(&self.lifecycle(), &self.facts)
    }

    /// Asks where the group is taking it, and retries until the cloud answers.
    pub async fn read_target(&self) -> Result<Option<Target>> {
        match self.hooks().filter(|_| self.spec.lifecycle.is_some()) {
            Some(hooks) => hooks.target().await,
            None => Ok(None),
        }
    }

    /// Asks the same once, where there is no time to retry.
    pub async fn glance_at_target(&mut self) {
        if let Some(lifecycle) = &self.spec.lifecycle {
            self.target = self.platform.notices(lifecycle).await.target;
        }
    }

    /// It has the last good configuration, and no target state is known.
    pub fn is_cut_off(&self) -> bool {
        self.fallback_reason.is_some() && self.target.is_none()
    }

    /// What a boot would be for, and the state with which it would begin.
    pub fn next_boot(&self) -> (BootMode, LifecycleState) {
        let mut life = life::load(&self.state);
        let mode = life.begin(self.target);
        if life.owes_launch() && self.options.is_like_a_reboot() {
            life.launch_hooks = self.launch_hooks();
        }
        (mode, life)
    }

    pub fn launch_hooks(&self) -> BTreeSet<String> {
        let lifecycle = self.lifecycle();
        let hooks = lifecycle.hooks_on(Transition::Launch);
        hooks.map(|hook| hook.name.to_string()).collect()
    }

    /// Jittered, so that a fleet launched together does not poll together.
    pub fn poll_interval(&self) -> Duration {
        (self.lifecycle().poll_interval.duration()).mul_f64(0.9 + fastrand::f64() / 5.0)
    }

    pub fn executor(&self, life: &LifecycleState) -> Executor {
        let name = self
            .kubelet
            .as_ref()
            .map(|kubelet| kubelet.node_name.as_str());
        let mut executor = Executor::new(&self.state, self.platform.clone(), life, &self.facts);
        executor.fetched = self.fetched.clone();
        executor.pulls = self.options.pulls.clone();
        executor
            .with("NODEBOOT_NODE_NAME", name.unwrap_or_default())
            .with("NODEBOOT_PLATFORM", &word(&self.options.cloud))
            .with("NODEBOOT_PHASE", &word(&life.phase))
            .with(
                "NODEBOOT_ROOT",
                &self.options.host.path("/").to_string_lossy(),
            )
    }

    /// The hooks of this kind that the present transition still owes.
    pub fn pending(&self, kind: Transition, life: &LifecycleState) -> PendingHooks {
        let skip = &self.options.skip;
        let is_skipped = skip.contains(&Skip::Hooks) || skip.contains(&Skip::Start);
        // Without its metadata an instance has no credentials, and must not launch.
        let is_owed = kind == Transition::Terminate || (life.owes_launch() && !self.is_cut_off());
        let Some(cloud) = self.hooks().filter(|_| is_owed && !is_skipped) else {
            return PendingHooks::default();
        };
        let lifecycle = self.lifecycle();
        let owed = lifecycle
            .hooks_on(kind)
            .filter(|hook| !life.completed.contains(hook.name.as_str()));
        PendingHooks::new(&cloud, owed.cloned())
    }

    /// Sends CONTINUE for each hook, all at once.
    pub async fn continue_hooks(&self, pending: &PendingHooks, target: Target) -> Result<()> {
        let completions = pending.iter().map(async |owed| {
            let name = owed.hook.name.to_string();
            progress::step(
                &format!("hook {name}"),
                owed.complete(HookResult::Continue, target),
            )
            .await?;
            life::update(&self.state, |life| life.completed.extend([name])).await;
            Ok(())
        });
        join_all(completions).await.into_iter().collect()
    }
}
