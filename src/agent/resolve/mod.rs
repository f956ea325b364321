//! From sources and metadata to an Instance, and then to its Plan. The last good configuration
//! stands in when either fails. Nothing here changes the machine.

mod expansion;
mod patience;
mod reading;

use std::collections::BTreeSet;
use std::future::pending;
use std::rc::Rc;

use anyhow::Result;
use futures_util::FutureExt;

use super::derived_facts::Search;
use super::failure::BootFailure;
use super::instance::Instance;
use super::last_good::LastGood;
use super::options::Options;
use super::sources;
use crate::apply::cloud_init;
use crate::apply::inventory::Inventory;
use crate::apply::node::registration;
use crate::host::progress::{self, tolerate};
use crate::host::state::State;
use crate::host::systemd;
use crate::input::{BadConfiguration, Loaded, Source};
use crate::lifecycle::state::LifecycleState;
use crate::plan::flavor::eks::NODEADM_RUN_UNIT;
use crate::plan::inputs::{Inputs, Situation};
use crate::plan::inventory::HostInventory;
use crate::plan::systemd::{RUN_UNIT, WATCH_EXITED, WATCH_UNIT};
use crate::plan::{self, End, Plan, flavor, gate};
use crate::platform::{self, Platform, Settings};
use crate::spec::system::System;
use crate::spec::{Environment, Fact, Facts, Fetched, KeyProblem, Secret, Spec};
use patience::Patience;
use reading::OwnSources;

/// Told of the instance each time that more is known of it.
pub type Listener<'a> = &'a dyn Fn(&Instance);

pub struct Planned {
    pub instance: Instance,
    /// The state with which the boot begins.
    pub life: LifecycleState,
    pub situation: Situation,
    pub plan: Plan,
    /// The URLs of the includes, and the places of the overrides that apply.
    pub includes: Vec<String>,
    pub overrides: Vec<String>,
}

pub struct Resolver {
    options: Options,
    platform: Rc<dyn Platform>,
    last_good: Option<LastGood>,
    /// Applies until the facts are known.
    patience: Patience,
    is_unattended: bool,
    own: OwnSources,
    has_work_for_cloud_init: bool,
    /// Each is known once the metadata service has given it.
    identity: Option<Facts>,
    user_data: Option<Option<Source>>,
    /// The facts that overrides test: those that have been asked for, and those that it has.
    asked: BTreeSet<Fact>,
    tested: Facts,
    fetched: Fetched,
    loaded: Loaded,
}

impl Resolver {
    /// Reads only the machine's own files.
    pub fn new(options: &Options) -> Result<Self> {
        Self::read(options, options.is_by_unit)
    }

    /// The same for a command that nobody waits for, however it was started.
    pub fn unattended(options: &Options) -> Result<Self> {
        Self::read(options, true)
    }

    fn read(options: &Options, is_unattended: bool) -> Result<Self> {
        let own = OwnSources::read(options);
        let last_good = tolerate(LastGood::of_this_machine(&options.host)).flatten();
        let loaded = plan::load(&own.files);
        if loaded.has_cloud_init_parts && !sources::include_user_data(&options.host, &own.files) {
            progress::warn(
                "a configuration file has parts for cloud-init, which reads only user data",
            );
        }
        let patience = match &last_good {
            Some(_) => Patience::LastGood,
            None if loaded.is_beyond_mending() => Patience::BadFiles,
            None => Patience::Full,
        };
        if is_unattended && patience == Patience::BadFiles {
            // The error itself may be minutes away, behind a late network.
            let bad = BadConfiguration::of(&loaded.problems);
            tracing::warn!(
                "the configuration is bad, so metadata is read only to answer hooks: {bad}"
            );
        }
        let settings = patience.settings(&loaded.spec.metadata, is_unattended);
        Ok(Self {
            platform: platform::connect(
                &options.host,
                options.cloud,
                &options.endpoints,
                settings,
            )?,
            options: options.clone(),
            last_good,
            patience,
            is_unattended,
            own,
            // Under nodeadm the kubelet follows all that cloud-init does.
            has_work_for_cloud_init: Inventory::as_it_is(&options.host).has_unit(NODEADM_RUN_UNIT)
                && cloud_init::is_running(&options.host)
                && cloud_init::has_work_from_image(&options.host),
            identity: None,
            user_data: None,
            asked: BTreeSet::new(),
            tested: Facts::default(),
            fetched: options.given.clone(),
            loaded,
        })
    }

    /// Where the node is already up, a bad edit is an error for its author to see. Otherwise the
    /// last good configuration stands in for it, as it always does when a look-up fails.
    pub async fn resolve(&mut self, listener: Listener<'_>) -> Result<Planned, BootFailure> {
        let platform = self.platform.clone();
        let prefetch = platform.prefetch().then(|()| pending());
        let today = async {
            let mut instance = self.configure(listener).await?;
            self.validate()?;
            if self.is_partial() || instance.spec.references().any(Secret::is_remote) {
                instance = Box::pin(self.complete(instance, listener)).await?;
            }
            self.plan(self.look_up(instance, listener).await?)
        };
        let today = tokio::select! {
            biased;
            today = today => today,
            never = prefetch => never,
        };
        match today {
            Err(failure @ BootFailure::Refused(_))
                if self.options.host.path(gate::KEY).exists() =>
            {
                Err(failure)
            }
            Err(failure) => {
                let instance = self.fall_back(failure).await?;
                listener(&instance);
                self.plan(instance)
            }
            planned => planned,
        }
    }

    /// The first stage: who this instance is, and as much of its configuration as is sound.
    pub async fn configure(&mut self, listener: Listener<'_>) -> Result<Instance, BootFailure> {
        let reading = async {
            let identity = self.read_metadata(listener).await?;
            // These may give `[lifecycle]`, and so belong to this stage.
            let wanted = self.unasked(false);
            if !wanted.is_empty() && self.is_partial() {
                let instance = self.instance(identity.clone());
                listener(&instance);
                self.test(&instance, wanted).await?;
            }
            let sources = self.sources();
            let names = sources
                .iter()
                .filter_map(|source| source.name.rsplit('/').next());
            match self.validate_sources() {
                Ok(()) => progress::note(Vec::from_iter(names).join(", ")),
                Err(_) if self.awaits_source() && self.is_cloud_init_busy() => {
                    progress::skipped("not whole until cloud-init's parts have run")
                }
                Err(_) => progress::failed("not fit to boot from"),
            }
            Ok(identity)
        };
        let identity = match progress::step("configuration", reading).await {
            Ok(identity) => identity,
            Err(error) if !self.loaded.is_beyond_mending() => {
                return Err(BootFailure::of_look_up(error));
            }
            Err(_) => {
                return Err(BootFailure::Refused(
                    BadConfiguration::of(&self.loaded.problems).into(),
                ));
            }
        };
        self.loaded.warnings.iter().for_each(progress::warn);
        let instance = self.instance(identity);
        listener(&instance);
        Ok(instance)
    }

    /// Whether a node may boot from what [`Self::configure`] read.
    pub fn validate(&self) -> Result<(), BootFailure> {
        (self.validate_sources()).map_err(|bad| BootFailure::Refused(bad.into()))?;
        (self.platform.configure(self.settings())).map_err(BootFailure::Node)
    }

    fn settings(&self) -> Settings {
        (self.patience).settings(&self.loaded.spec.metadata, self.is_unattended)
    }

    /// What an include or an override may yet mend is not held against it.
    fn validate_sources(&self) -> Result<(), BadConfiguration> {
        if self.is_partial() {
            return Ok(());
        }
        self.loaded.validate()
    }

    /// The second stage: the facts that the configuration uses, and the group's target state.
    pub async fn look_up(
        &self,
        instance: Instance,
        listener: Listener<'_>,
    ) -> Result<Instance, BootFailure> {
        let search = Search {
            instance: &instance,
            last_good: self.last_good.as_ref(),
        };
        let target = async {
            let target = instance.read_target().await?;
            listener(&Instance {
                target,
                ..instance.clone()
            });
            Ok(target)
        };
        let found = progress::step("facts", async {
            let (facts, target) = tokio::try_join!(search.facts(), target)?;
            progress::note(facts.summary());
            self.platform.configure((&instance.spec.metadata).into())?;
            Ok((facts, target))
        });
        let (facts, target) = found.await.map_err(BootFailure::of_look_up)?;
        Ok(Instance {
            facts,
            target,
            ..instance
        })
    }

    pub fn plan(&self, mut instance: Instance) -> Result<Planned, BootFailure> {
        let (options, host) = (&self.options, &self.options.host);
        let (mode, life) = instance.next_boot();
        let has_unawaited_parts = self.loaded.has_cloud_init_parts && !instance.awaits_cloud_init;
        let is_unit_enabled = systemd::is_enabled(host, RUN_UNIT);
        let situation = Situation {
            cloud: options.cloud,
            must_name_cloud: !is_unit_enabled
                && options.skip.is_empty()
                && platform::detect(host).ok() != Some(options.cloud),
            needs_provisioning: self.platform.provisioning().is_some(),
            mode,
            owes_launch: life.owes_launch(),
            joined_as: registration::joined_as(&instance.state),
            is_image_used: registration::is_inherited(&instance.state),
            skip: options.skip.clone(),
            wipe_if_refused: options.wipe_if_refused.clone(),
            has_usual_sources: options.has_usual_sources(),
            is_fallback: instance.fallback_reason.is_some(),
            awaits_cloud_init: instance.awaits_cloud_init,
            has_early_scripts: self.loaded.has_early_scripts()
                && instance.fallback_reason.is_none(),
            may_gain_source: cloud_init::is_our_caller(host)
                || (has_unawaited_parts && self.is_cloud_init_busy()),
            is_by_unit: options.is_by_unit,
            is_unit_enabled,
            is_gate_open: host.path(gate::KEY).exists(),
            has_watch_exited: instance.spec.lifecycle.is_some()
                && host.path(WATCH_EXITED).exists()
                && systemd::is_enabled(host, WATCH_UNIT),
        };
        let plan = make(&instance, &situation).map_err(|problems| {
            let bad = if situation.is_fallback {
                let lines = problems.iter().map(|problem| problem.invalid.to_string());
                BadConfiguration::new(Vec::from_iter(lines).join("\n"))
            } else {
                BadConfiguration::of(&self.loaded.located(problems))
            };
            BootFailure::Refused(bad.into())
        })?;
        instance.kubelet = plan.node.as_ref().map(|node| node.kubelet.clone());
        let choices = Some(&self.loaded.choices).filter(|_| !situation.is_fallback);
        let (included, taken) = choices.map_or((&[][..], &[][..]), |it| (&it.included, &it.taken));
        Ok(Planned {
            includes: included
                .iter()
                .map(|it| it.url.shown().to_owned())
                .collect(),
            overrides: taken.iter().map(ToString::to_string).collect(),
            instance,
            life,
            situation,
            plan,
        })
    }

    /// The instance with its last good configuration, or else `failure`.
    pub async fn fall_back(&self, failure: BootFailure) -> Result<Instance, BootFailure> {
        let Some(mut instance) = self.last_good.clone().and_then(|saved| self.restore(saved))
        else {
            return Err(failure);
        };
        let why = format!("{:#}", failure.error());
        progress::warn(format!("using the last good configuration, because {why}"));
        instance.fallback_reason = Some(why);
        if self.identity.is_some() {
            instance.glance_at_target().await;
        }
        Ok(instance)
    }

    /// The instance as `saved` has it, unless that is another instance's.
    pub fn restore(&self, saved: LastGood) -> Option<Instance> {
        let is_ours = (self.identity.iter())
            .all(|identity| identity.instance_id() == saved.facts.instance_id());
        is_ours.then(|| {
            // Nothing that was read without a token is used, so that is no longer an error.
            let _ = self.platform.configure((&saved.spec.metadata).into());
            self.assemble(
                saved.spec,
                saved.facts,
                saved.fetched,
                saved.has_cloud_init_parts,
            )
        })
    }

    /// Whether cloud-init has parts still to run, which may add a source.
    pub fn awaits_source(&self) -> bool {
        self.awaits_cloud_init()
            && (self.loaded.problems.is_empty() || self.is_partial())
            && cloud_init::is_running(&self.options.host)
    }

    /// Whether nothing is wrong but what is missing, which cloud-init may yet supply.
    pub fn lacks_source(&self) -> bool {
        self.validate().is_err() && self.awaits_source()
    }

    /// Whether files that were bad have been edited while a unit waited for the network.
    pub fn may_be_mended(&self) -> bool {
        self.is_unattended && self.patience == Patience::BadFiles && self.have_own_sources_changed()
    }

    /// Whether the sources or the image have changed since `planned` was made.
    pub async fn is_outdated(&self, planned: &Planned) -> bool {
        let search = Search {
            instance: &planned.instance,
            last_good: None,
        };
        // Asking for a version starts a program, which is worth it only to avert a failure.
        let is_doomed = matches!(planned.plan.end, End::Failed(_));
        self.have_own_sources_changed()
            || make(&planned.instance, &planned.situation).as_ref() != Ok(&planned.plan)
            || (is_doomed && Box::pin(search.has_other_versions()).await)
    }

    fn instance(&self, identity: Facts) -> Instance {
        let Loaded { spec, problems, .. } = &self.loaded;
        let mut sound = spec.clone();
        if !problems.is_empty() {
            sound = Spec {
                metadata: sound.metadata,
                environment: sound.environment,
                system: System {
                    ca_certificates: sound.system.ca_certificates,
                    ..System::default()
                },
                lifecycle: sound
                    .lifecycle
                    .filter(|_| self.loaded.is_sound("lifecycle")),
                ..Spec::default()
            };
        }
        // Credentials must not be read in a way that the configuration forbids.
        if self.platform.configure(self.settings()).is_err() {
            sound = Spec::default();
        }
        let fetched = self.fetched.of(sound.references());
        self.assemble(sound, identity, fetched, self.awaits_cloud_init())
    }

    fn assemble(
        &self,
        spec: Spec,
        facts: Facts,
        fetched: Fetched,
        awaits_cloud_init: bool,
    ) -> Instance {
        let host = &self.options.host;
        // Any call to an API, an ABANDON included, may have to go through a proxy.
        *host.variables.configured() = spec.environment.of(Environment::DEFAULT);
        expansion::trust(host, &spec, &fetched);
        let state = State::new(host, facts.instance_id());
        Instance {
            options: self.options.clone(),
            platform: self.platform.clone(),
            kubelet: registration::kubelet(&state),
            state,
            spec,
            facts,
            fetched,
            target: None,
            fallback_reason: None,
            awaits_cloud_init,
        }
    }

    fn awaits_cloud_init(&self) -> bool {
        let mut flavors = self
            .loaded
            .spec
            .kubelet
            .iter()
            .map(|kubelet| flavor::named(kubelet.flavor));
        (self.loaded.has_cloud_init_parts || self.has_work_for_cloud_init)
            && flavors.all(|flavor| flavor.can_await_cloud_init())
    }

    pub fn has_last_good(&self) -> bool {
        self.last_good.is_some()
    }

    pub fn has_read_user_data(&self) -> bool {
        self.user_data.is_some()
    }

    pub fn is_cloud_init_busy(&self) -> bool {
        cloud_init::is_running(&self.options.host) && !cloud_init::has_finished(&self.options.host)
    }
}

fn make(instance: &Instance, situation: &Situation) -> Result<Plan, Vec<KeyProblem>> {
    let image = Inventory::of_image(&instance.options.host);
    plan::make(Inputs::new(
        &instance.spec,
        &instance.facts,
        &image,
        situation,
    ))
}
