//! Everything known about this machine and what it is to be, and the tools made from that.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;

use super::{Options, Skip};
use crate::host::state::State;
use crate::host::{Host, progress};
use crate::kube::kubeconfig::Access;
use crate::kube::node::{self, Severity};
use crate::kubelet::cce::{self, Installer};
use crate::lifecycle::hooks::PendingHooks;
use crate::lifecycle::state::LifecycleState;
use crate::plan::expect::{self, Comparison};
use crate::plan::{NodePlan, Plan};
use crate::platform::hooks::HookResult;
use crate::platform::notice::Target;
use crate::platform::{Facts, Platform};
use crate::scripts::{self, Scripts};
use crate::spec::{Spec, Transition};
use crate::storage::{self, Storage};

pub struct Context {
    pub options: Options,
    pub platform: Rc<dyn Platform>,
    pub spec: Spec,
    pub facts: Facts,
    pub plan: Plan,
    pub state: State,
    pub target: Option<Target>,
    /// Why the Spec is the last good one instead of today's, if it is.
    pub recalled_because: Option<String>,
    /// Recalled, and with no word from the group either.
    pub is_cut_off: bool,
    pub has_cloud_init_parts: bool,
    /// The configuration files as they were read.
    pub files_read: Vec<Vec<u8>>,
    /// The units that use the volumes.
    pub consumers: Vec<String>,
}

impl Context {
    pub fn new(
        options: &Options,
        platform: Rc<dyn Platform>,
        mut spec: Spec,
        facts: Facts,
        plan: Plan,
    ) -> Self {
        if plan.node.as_ref().and_then(|node| node.installer) == Some(Installer::Pending) {
            cce::leave_disks_to_installer(&mut spec);
        }
        let default_consumers = || {
            vec![
                "containerd.service".to_owned(),
                "kubelet.service".to_owned(),
            ]
        };
        Self {
            options: options.clone(),
            state: State::new(&options.host, facts.instance_id()),
            consumers: plan
                .node
                .as_ref()
                .map_or_else(default_consumers, |node| node.setup.units()),
            platform,
            spec,
            facts,
            plan,
            target: None,
            recalled_because: None,
            is_cut_off: false,
            has_cloud_init_parts: false,
            files_read: Vec::new(),
        }
    }

    pub fn host(&self) -> &Host {
        &self.options.host
    }

    pub fn skips(&self, part: Skip) -> bool {
        self.options.skip.contains(&part)
    }

    pub fn installer(&self) -> Option<Installer> {
        self.plan.node.as_ref()?.installer
    }

    pub fn has_hooks(&self) -> bool {
        let lifecycle = self.spec.lifecycle.clone().unwrap_or_default();
        self.platform.hooks(&lifecycle, &self.facts).exist()
    }

    /// A new instance's life is the default one, so a first launch need not wait for a disk.
    pub fn save_life(&self, life: &LifecycleState) -> Result<()> {
        if self.state.load::<LifecycleState>()? == *life {
            return Ok(());
        }
        self.state.save(life)
    }

    /// Jittered, so that a fleet launched together does not poll together.
    pub fn poll_interval(&self) -> Duration {
        let lifecycle = self.spec.lifecycle.clone().unwrap_or_default();
        lifecycle
            .poll_interval
            .duration()
            .mul_f64(0.9 + fastrand::f64() / 5.0)
    }

    pub fn expectations(&self) -> Vec<Comparison> {
        // Finding the root disk reads every block device's attributes.
        let root_size =
            (self.spec.expect.root_size).and_then(|_| storage::root_disk_size(self.host()));
        expect::compare(&self.spec, &self.facts, root_size)
    }

    pub fn storage(&self) -> Storage<'_> {
        Storage {
            host: self.host(),
            state: &self.state,
            namer: self.platform.disks(),
            spec: &self.spec,
            consumers: &self.consumers,
        }
    }

    pub fn scripts(&self, life: &LifecycleState) -> Scripts<'_> {
        let facts = self
            .facts
            .iter()
            .map(|(fact, value)| (scripts::variable_name(fact), value.to_owned()));
        let scripts = Scripts {
            host: self.host(),
            state: &self.state,
            scripts: if self.skips(Skip::Scripts) {
                &[]
            } else {
                &self.spec.scripts
            },
            variables: facts.collect(),
            generation: life.generation,
            pretend: self.options.pretend_scripts,
            deadline: None,
        };
        let name = self
            .plan
            .node
            .as_ref()
            .map(|node| node.identity.name.as_str());
        scripts
            .with("NODEBOOT_NODE_NAME", name.unwrap_or_default())
            .with(
                "NODEBOOT_PLATFORM",
                &crate::spec::word(&self.platform.cloud()),
            )
            .with("NODEBOOT_PHASE", &crate::spec::word(&life.phase))
            .with("NODEBOOT_ROOT", &self.host().path("/").to_string_lossy())
    }

    pub fn access(&self, node: &NodePlan) -> Access {
        Access {
            platform: self.platform.clone(),
            variables: self.spec.environment.of("kubelet"),
            host: self.host().clone(),
            kubeconfig: node.setup.kubeconfig.clone(),
            stand_in: self.options.cluster_stand_in.clone(),
        }
    }

    /// Leaves an Event on the Node, if there is one to be reached.
    pub async fn announce(&self, severity: Severity, reason: &str, message: &str) {
        if let Some(node) = &self.plan.node
            && let Ok(api) = self.access(node).open().await
        {
            node::announce(&api, node.identity.name.as_str(), severity, reason, message).await;
        }
    }

    /// The hooks of this kind that the present transition still owes.
    pub fn pending(&self, kind: Transition, life: &LifecycleState) -> PendingHooks {
        let lifecycle = self.spec.lifecycle.clone().unwrap_or_default();
        // Without its metadata an instance has no credentials, and no business launching.
        let can_launch = life.owes_launch() && !self.is_cut_off;
        let is_skipped = self.skips(Skip::Hooks) || self.skips(Skip::Start) || !self.has_hooks();
        let is_owed = !is_skipped && (kind == Transition::Terminate || can_launch);
        let owed = lifecycle
            .hooks_on(kind)
            .filter(|hook| is_owed && !life.completed.contains(hook.name.as_str()));
        PendingHooks::new(
            self.platform.hooks(&lifecycle, &self.facts),
            owed.cloned().collect(),
        )
    }

    /// Sends CONTINUE for each of the keeper's hooks, all at once.
    pub async fn continue_hooks(&self, pending: &PendingHooks, target: Target) -> Result<()> {
        let completions = pending.hooks().iter().map(async |hook| {
            let completion = pending.complete(hook, HookResult::Continue, target);
            progress::step(&format!("hook {}", hook.name), completion).await?;
            self.state
                .update(|life: &mut LifecycleState| life.completed.extend([hook.name.to_string()]))
        });
        join_all(completions).await.into_iter().collect()
    }
}
