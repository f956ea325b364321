//! The steps of a boot, in their order, each with whose fault its failure is.

mod images;
mod settings;

use super::file::{Content, File};
use super::flavor::eks::{NODEADM_RUN_UNIT, STAND_INS};
use super::flavor::{Installer, Setup, gated_units};
use super::inputs::{BootMode, Inputs, Situation, Skip};
use super::resource::{
    Blame, Cleanup, CloudInitStage, EksImageWait, Node, Phase, Pull, Resource, ShellParts, Step,
    Unit, Volumes,
};
use super::systemd::{RUN_UNIT, WATCH_EXITED, WATCH_UNIT};
use super::{End, Plan, declared, expect, gate};
use crate::spec::expect::OnMismatch;
use crate::spec::script::OnFailure;
use crate::spec::volume::Selector;
use crate::spec::{Script, Stage, word};

struct Builder<'a> {
    inputs: &'a Inputs<'a>,
    situation: &'a Situation,
    /// `None` on a plain VM, and under `--skip kubelet`.
    node: Option<&'a Node>,
    installer: Option<Installer>,
    steps: Vec<Step>,
    /// Those that must wait for their owners.
    late_files: Vec<File>,
}

pub(super) fn plan(inputs: &Inputs, node: Option<Node>, setup: Setup, declared: Vec<File>) -> Plan {
    let (spec, situation) = (inputs.spec, inputs.situation);
    let mut builder = Builder {
        inputs,
        situation,
        node: node.as_ref().filter(|_| !situation.skips(Skip::Kubelet)),
        installer: setup.installer,
        steps: Vec::new(),
        late_files: Vec::new(),
    };
    // A flavor may read such a file, and can do so only once it has been written.
    let has_unread_files = declared.iter().any(|file| file.content.text().is_none());
    // Finding the root disk reads every block device's attributes, so it is done only if asked.
    let root_bytes = (spec.expect.root_size).and_then(|_| inputs.host.root_disk_bytes());
    let expectations = expect::compare(spec, inputs.facts, root_bytes);
    let unmet = Vec::from_iter(
        expectations
            .iter()
            .filter(|it| !it.met)
            .map(ToString::to_string),
    );
    // By provisioning, or by the removal of what a used image's join left.
    let may_be_renamed = setup.takes_host_name || setup.join.is_some();
    let end = if situation.mode == BootMode::Leave {
        End::Failed("this instance is being terminated, so its kubelet is not started".to_owned())
    } else if situation.mode == BootMode::Return {
        End::Prepared
    } else if spec.expect.on_mismatch == OnMismatch::Fail && !unmet.is_empty() {
        End::Failed(format!(
            "this is not the machine that was expected: {}",
            unmet.join("; ")
        ))
    } else {
        unmet.iter().for_each(|comparison| inputs.warn(comparison));
        builder.prepare(node.as_ref(), &setup, declared);
        builder.start(setup)
    };
    let has_volumes = !spec.volumes.is_empty();
    let replans = [
        (
            Phase::PreBootstrap,
            builder.has_scripts(Stage::PreBootstrap),
        ),
        (Phase::CloudInit, may_be_renamed),
        (
            Phase::PreKubelet,
            builder.may_files_be_edited()
                || has_volumes
                || has_unread_files
                || builder.awaits_image_units(),
        ),
    ];
    let caller = builder.calling_installer();
    Plan {
        withdraws_pulls: builder.withdraws_pulls(),
        steps: builder.steps,
        replan_after: Vec::from_iter(replans.iter().filter(|it| it.1).map(|it| it.0)),
        end,
        time_limit: caller.map(|installer| installer.time_limit),
        reboot_refusal: caller.map(|installer| installer.reboot_advice),
        expectations,
        warnings: inputs.warnings.take(),
        node,
    }
}

/// The scripts of a stage that comes on the way out of service, where a failure stops nothing.
pub fn parting_scripts(scripts: &[Script], stage: Stage) -> impl Iterator<Item = Step> {
    let due = scripts.iter().filter(move |script| script.stage == stage);
    due.map(|script| Step {
        phase: Phase::PostReady,
        name: Some(script.title()),
        blame: Blame::Nobody,
        resources: vec![Resource::Script(script.clone())],
    })
}

impl Builder<'_> {
    /// The steps that are taken with the kubelet down, and so also in a warm pool.
    fn prepare(&mut self, node: Option<&Node>, setup: &Setup, declared: Vec<File>) {
        let situation = self.situation;
        if !situation.skips(Skip::Start) && !situation.is_unit_enabled {
            self.enable_own_units();
        }
        self.revive_watch();
        self.scripts(Phase::PreBootstrap, Stage::PreBootstrap);
        if !situation.skips(Skip::Volumes) {
            self.volumes(Volumes::of(
                self.inputs.spec,
                node.map(|node| &node.kubelet),
            ));
        }
        let files = self.files(setup, declared);
        if setup.takes_host_name && self.node.is_some() && !situation.skips(Skip::Start) {
            let wait = Resource::CloudInit(CloudInitStage::Provisioned);
            self.add(Phase::CloudInit, Some("host name"), Blame::Node, [wait]);
        }
        if !situation.skips(Skip::Start) {
            self.await_others();
        }
        self.scripts(Phase::PreKubelet, Stage::PreKubelet);
        self.write_late_files();
        if self.is_complete() {
            let cleanup = Cleanup {
                files,
                started_units: declared::started(self.inputs.spec)
                    .map(|it| it.name.to_string())
                    .collect(),
                adopted_paths: setup.adopted_paths.clone(),
                kubelet_unit: node.map(|node| node.kubelet.unit.clone()),
            };
            let store = Resource::TrustStore(self.trust_store(setup));
            let cleanup = [Resource::Cleanup(cleanup), store, self.apply_settings()];
            self.add(Phase::Cleanup, None, Blame::Node, cleanup);
        }
    }

    fn await_others(&mut self) {
        let situation = self.situation;
        // They read the same metadata and user data, so they fail when those do.
        let blame = if situation.is_fallback {
            Blame::Nobody
        } else {
            Blame::Node
        };
        let on_failure = self.inputs.spec.cloud_init.on_failure;
        let runs_parts = situation.awaits_cloud_init && !situation.skips(Skip::Scripts);
        if runs_parts && situation.has_early_scripts {
            let [take, settle] =
                [ShellParts::Take, ShellParts::Settle(on_failure)].map(Resource::ShellParts);
            self.add(Phase::CloudInit, Some("provisioning"), blame, [take]);
            self.add(Phase::CloudInit, None, blame, [settle]);
        } else if situation.awaits_cloud_init {
            let wait = Resource::CloudInit(CloudInitStage::Finished(on_failure));
            self.add(Phase::CloudInit, Some("cloud-init"), blame, [wait]);
        } else if self.node.is_some() && self.installer.is_none() {
            let wait = Resource::CloudInit(CloudInitStage::RootGrown);
            self.add(Phase::CloudInit, None, Blame::Nobody, [wait]);
        }
        if self.awaits_image_units() {
            let wait = Resource::EksImage(EksImageWait::Units);
            self.add(Phase::CloudInit, Some("image's units"), blame, [wait]);
        }
        // Even if the setting has gone since they were taken over, for cloud-init will not run them.
        let parts = runs_parts.then_some(Resource::ShellParts(ShellParts::Run(on_failure)));
        self.add(Phase::PreKubelet, None, Blame::Node, parts);
    }

    /// The steps from the kubelet's start on.
    fn start(&mut self, setup: Setup) -> End {
        let (host, is_node) = (self.inputs.host, self.inputs.spec.node().is_some());
        if self.situation.skips(Skip::Start) {
            return End::Prepared;
        }
        if self.awaits_installer() {
            self.add(
                Phase::Start,
                None,
                Blame::Node,
                gate::release(host, &gated_units()),
            );
            return End::Prepared;
        }
        if let Some(why) = self.reason_not_to_join() {
            return End::Failed(why);
        }
        let pull = self.pull(&setup);
        if let BootMode::Warm { hibernated } = self.situation.mode {
            pull.into_iter().for_each(|it| self.pull_while_warming(it));
            return End::Park { hibernated };
        }
        if !is_node && self.expects_call() {
            let why = "no script has called nodeadm init or bootstrap.sh, and no other source \
                       gives a kubelet; a plain VM needs an image without nodeadm's stand-ins";
            return End::Failed(why.to_owned());
        }
        self.start_early_units();
        if let Some(node) = self.node {
            self.start_kubelet(node, setup, pull.clone());
        } else if !is_node {
            self.add(
                Phase::Start,
                None,
                Blame::Node,
                gate::release(host, &gated_units()),
            );
            pull.iter().for_each(|it| self.pull_on_plain_vm(it));
        }
        self.start_other_units();
        self.scripts(Phase::PostBootstrap, Stage::PostBootstrap);
        if self.calling_installer().is_some() {
            self.hand_over();
            return End::Prepared;
        }
        let ready = self
            .node
            .map(|node| Resource::Ready(Box::new(node.clone())));
        self.add(Phase::Ready, None, Blame::Outside, ready);
        if let Some(pull) = pull.filter(|it| it.is_required) {
            self.await_images(&pull);
        }
        self.scripts(Phase::PostReady, Stage::PostReady);
        if is_node && self.node.is_none() {
            End::Prepared
        } else {
            End::InService
        }
    }

    /// It exits where the configuration is bad or has no `[lifecycle]`, and that may have changed.
    fn revive_watch(&mut self) {
        if self.situation.has_watch_exited && self.situation.is_repeatable() {
            let resources = [
                Resource::Files(vec![File::untracked(WATCH_EXITED, Content::Absent)]),
                Resource::Unit(Unit::Call(vec!["start", "--no-block", WATCH_UNIT])),
            ];
            self.add(Phase::Enable, None, Blame::Nobody, resources);
        }
    }

    /// For a run that no enabled unit came before: makes later boots safe, and this one too.
    fn enable_own_units(&mut self) {
        let (host, situation, mut resources) = (self.inputs.host, self.situation, Vec::new());
        let call = |words: &[&'static str]| Resource::Unit(Unit::Call(words.into()));
        if self.enables_own_units() {
            // Where DMI does not tell, the units would fail on every later boot.
            if situation.must_name_cloud {
                let text = format!(
                    "[Service]\nEnvironment=NODEBOOT_PLATFORM={}\n",
                    word(&situation.cloud)
                );
                let drop_ins = [RUN_UNIT, WATCH_UNIT].map(|unit| {
                    let path = format!("/etc/systemd/system/{unit}.d/10-platform.conf");
                    File::untracked(path, Content::Text(text.clone()))
                });
                resources.push(Resource::Files(drop_ins.into()));
            }
            resources.push(call(&["enable", RUN_UNIT]));
            resources.extend(
                host.has_unit(WATCH_UNIT)
                    .then(|| call(&["start", "--no-block", WATCH_UNIT])),
            );
        }
        if let Some(Node { kubelet, .. }) = self.node.filter(|_| !situation.is_gate_open) {
            // A kubelet that systemd keeps restarting would join as soon as its files were
            // written. One that has a credential is already serving, and is left running.
            let is_warming = matches!(situation.mode, BootMode::Warm { .. });
            let unless = (!is_warming).then(|| kubelet.kubeconfig.clone());
            if !(self.inputs.spec.kubelet.iter()).any(|it| it.outlasts_failure()) {
                let name = kubelet.unit.clone();
                resources.push(Resource::Unit(Unit::Stop { name, unless }));
            } else if self.enables_own_units() {
                // CCE's is never stopped, and not even a kill of this run may leave it gated.
                resources.insert(0, gate::open());
            }
            if self.enables_own_units() {
                resources.extend(gate::install(host, &gated_units()));
            }
        }
        self.add(Phase::Enable, None, Blame::Node, resources);
    }

    fn scripts(&mut self, phase: Phase, stage: Stage) {
        let all = &self.inputs.spec.scripts;
        let is_skipped = self.situation.skips(Skip::Scripts);
        let has_installer = self.installer.is_some();
        let ours = all
            .iter()
            .filter(|it| !(has_installer && it.installer_runs));
        for script in ours.filter(|script| script.stage == stage && !is_skipped) {
            let blame = match script.on_failure {
                OnFailure::Fail => Blame::Node,
                OnFailure::Continue => Blame::Nobody,
            };
            self.add(
                phase,
                Some(&script.title()),
                blame,
                [Resource::Script(script.clone())],
            );
        }
    }

    fn volumes(&mut self, mut wanted: Volumes) {
        wanted.is_complete = self.is_complete();
        wanted.wipe_if_refused = self.situation.wipe_if_refused.clone();
        if let Some(installer) = self.installer.filter(|it| !it.has_installed_kubelet) {
            let theirs = installer.volume_group;
            (wanted.volume_groups).retain(|group| group.name.as_str() != theirs);
            (wanted.volumes)
                .retain(|volume| volume.group.iter().all(|name| name.as_str() != theirs));
        }
        let uses_instance_store = (wanted.selectors().iter())
            .any(|selector| matches!(selector, Selector::InstanceStore(_)));
        if self.situation.needs_provisioning && uses_instance_store {
            let wait = Resource::CloudInit(CloudInitStage::Provisioned);
            self.add(Phase::Volumes, Some("provisioning"), Blame::Node, [wait]);
        }
        self.add(
            Phase::Volumes,
            None,
            Blame::Node,
            [Resource::Volumes(wanted)],
        );
    }

    fn start_kubelet(&mut self, Node { kubelet, .. }: &Node, setup: Setup, pull: Option<Pull>) {
        let start = |name: &String| {
            let (name, waits) = (name.clone(), !setup.start_awaits_cluster);
            Resource::Unit(Unit::Start { name, waits })
        };
        let mut resources = setup.before_runtime;
        resources.push(Resource::Unit(Unit::Reload));
        resources.extend(kubelet.runtime_unit.as_ref().map(start));
        resources.extend(pull.map(|it| Resource::Pull(Box::new(it))));
        resources.extend(setup.before_kubelet);
        resources.extend([gate::open(), start(&kubelet.unit)]);
        self.add(Phase::Start, Some("start"), Blame::Node, resources);
        self.add(
            Phase::Start,
            Some("join"),
            Blame::Outside,
            setup.join.map(Resource::Command),
        );
    }

    /// The installer cannot finish before this run does, and the Node may not be Ready until
    /// then. So the rest of the launch is left to nodeboot's unit.
    fn hand_over(&mut self) {
        if self.situation.is_unit_enabled || self.enables_own_units() {
            let restart = Resource::Unit(Unit::Call(vec!["restart", "--no-block", RUN_UNIT]));
            self.add(Phase::Ready, Some("hand over"), Blame::Node, [restart]);
        } else {
            self.inputs.warn(format!(
                "{RUN_UNIT} is not enabled, so nothing will wait for Ready, annotate the Node or \
                 complete a hook"
            ));
        }
    }

    /// A step with no resources is left out.
    fn add(
        &mut self,
        phase: Phase,
        name: Option<&str>,
        blame: Blame,
        resources: impl IntoIterator<Item = Resource>,
    ) {
        let (name, resources) = (name.map(str::to_owned), Vec::from_iter(resources));
        if !resources.is_empty() {
            self.steps.push(Step {
                phase,
                name,
                blame,
                resources,
            });
        }
    }

    fn has_scripts(&self, stage: Stage) -> bool {
        (self.inputs.spec.scripts.iter()).any(|script| script.stage == stage)
    }

    /// A node that has joined comes back as it was, and CCE's has joined without nodeboot.
    fn reason_not_to_join(&self) -> Option<String> {
        let (lost, node) = (self.inputs.lost_settings.borrow(), self.node?);
        if lost.is_empty() || self.installer.is_some() || !self.situation.owes_launch {
            return None;
        }
        let has_joined = self.situation.joined_as.is_some()
            || (!self.situation.is_image_used
                && self.inputs.host.has_certificate(&node.kubelet.kubeconfig));
        let why = lost.join("; and ");
        (!has_joined).then(|| format!("the kubelet is not started, because {why}"))
    }

    /// On the EKS image, user data with scripts and no kubelet is not a plain VM's.
    fn expects_call(&self) -> bool {
        let unit = format!("/etc/systemd/system/{NODEADM_RUN_UNIT}");
        let is_stand_in = || {
            self.inputs
                .host
                .link_target(&unit)
                .is_some_and(|it| it.starts_with(STAND_INS))
        };
        self.situation.awaits_cloud_init && self.situation.owes_launch && is_stand_in()
    }

    fn awaits_image_units(&self) -> bool {
        !self.situation.is_gate_open && self.inputs.host.has_unit(NODEADM_RUN_UNIT)
    }

    fn may_files_be_edited(&self) -> bool {
        self.situation.awaits_cloud_init || self.has_scripts(Stage::PreKubelet)
    }

    /// Whether what this Plan lacks has left the configuration.
    fn is_complete(&self) -> bool {
        let situation = self.situation;
        situation.is_repeatable()
            && !(situation.is_fallback || situation.may_gain_source || self.awaits_installer())
    }

    fn enables_own_units(&self) -> bool {
        self.situation.is_repeatable() && self.inputs.host.has_unit(RUN_UNIT)
    }

    fn awaits_installer(&self) -> bool {
        self.installer.is_some_and(|it| !it.has_installed_kubelet)
    }

    /// The installer, if one of its scripts may be waiting for this run.
    fn calling_installer(&self) -> Option<Installer> {
        (self.installer).filter(|_| !self.situation.is_by_unit && self.situation.owes_launch)
    }
}
