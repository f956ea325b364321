//! Completing a configuration: the facts that its overrides test, its includes and its references.

use std::io::Read;

use anyhow::Result;

use super::{Listener, Resolver};
use crate::agent::derived_facts::Search;
use crate::agent::failure::BootFailure;
use crate::agent::fetch::Fetcher;
use crate::agent::instance::Instance;
use crate::apply::node::registration;
use crate::host::{Host, files, progress};
use crate::input::source::SIZE_LIMIT;
use crate::kube::kubeconfig::{Standing, standing};
use crate::plan::gate;
use crate::spec::system::certificates;
use crate::spec::{Environment, Fact, Facts, Fetched, Secret, Spec};

impl Resolver {
    /// Whether an include or an override may yet change what has been loaded.
    pub(super) fn is_partial(&self) -> bool {
        let is_open = !self.loaded.choices.missing.is_empty() || !self.unasked(true).is_empty();
        is_open && !self.loaded.has_unreadable_source
    }

    /// The facts that overrides test, and that have not been asked for.
    pub(super) fn unasked(&self, with_derived: bool) -> Vec<Fact> {
        let mut facts = self.loaded.choices.tested.clone();
        facts.retain(|it| {
            !self.asked.contains(it) && (with_derived || !matches!(it, Fact::Derived(_)))
        });
        facts
    }

    /// Looks them up, and loads the sources again.
    pub(super) async fn test(&mut self, instance: &Instance, wanted: Vec<Fact>) -> Result<()> {
        let search = Search {
            instance,
            last_good: self.last_good.as_ref(),
        };
        let found = Box::pin(search.any_of(&wanted)).await?;
        self.tested.extend(found);
        self.asked.extend(wanted);
        self.load();
        Ok(())
    }

    /// The facts by which overrides have been chosen.
    pub fn tested(&self) -> &Facts {
        &self.tested
    }

    /// The instance with all of its configuration, and with what its references give.
    pub(super) async fn complete(
        &mut self,
        mut instance: Instance,
        listener: Listener<'_>,
    ) -> Result<Instance, BootFailure> {
        // Out of a warm pool, only this tells that a hook is open and needs heartbeats meanwhile.
        instance.target = (instance.read_target().await).map_err(BootFailure::of_look_up)?;
        listener(&instance);
        let instance = self.expand(instance, listener).await?;
        self.validate()?;
        self.fetch_references(instance, listener).await
    }

    /// The same instance, as what is now known has it.
    fn renew(&self, Instance { facts, target, .. }: Instance, listener: Listener<'_>) -> Instance {
        let instance = Instance {
            target,
            ..self.instance(facts)
        };
        listener(&instance);
        instance
    }

    /// Takes in includes and overrides until there are no more, each of which may bring others.
    pub async fn expand(
        &mut self,
        mut instance: Instance,
        listener: Listener<'_>,
    ) -> Result<Instance, BootFailure> {
        while self.is_partial() {
            let missing = self.loaded.choices.missing.iter();
            let missing = Vec::from_iter(missing.map(|(_, it)| it.url.reference()));
            // A derived fact depends on the configuration, and so waits for the includes.
            let wanted = self.unasked(missing.is_empty());
            if wanted.is_empty() {
                self.fetch("includes", &Vec::from_iter(&missing)).await?;
                self.load();
            } else {
                let testing = progress::step("overrides", self.test(&instance, wanted));
                testing.await.map_err(BootFailure::of_look_up)?;
            }
            instance = self.renew(instance, listener);
        }
        self.loaded.warnings.iter().for_each(progress::warn);
        Ok(instance)
    }

    async fn fetch_references(
        &mut self,
        instance: Instance,
        listener: Listener<'_>,
    ) -> Result<Instance, BootFailure> {
        let token = (instance.spec.cluster.as_ref()).and_then(|it| it.bootstrap_token.as_ref());
        let is_due = |reference: &&Secret| {
            let is_token = token.is_some_and(|it| std::ptr::eq(it, *reference));
            reference.is_remote() && !(is_token && has_joined(&instance))
        };
        let due = Vec::from_iter(instance.spec.references().filter(is_due));
        if due.is_empty() {
            return Ok(instance);
        }
        self.fetch("references", &due).await?;
        Ok(self.renew(instance, listener))
    }

    async fn fetch(&mut self, step: &str, references: &[&Secret]) -> Result<(), BootFailure> {
        self.use_local_settings();
        let fetcher = Fetcher {
            options: &self.options,
            platform: &*self.platform,
            timeout: self.settings().timeout,
            has_fallback: self.last_good.is_some(),
        };
        let fetched = progress::step(step, fetcher.fetch(references, &mut self.fetched)).await;
        fetched.map_err(|error| match BootFailure::of_look_up(error) {
            // As with a bad edit, its author is there to see it.
            BootFailure::Node(error) if self.options.host.path(gate::KEY).exists() => {
                BootFailure::Refused(error)
            }
            other => other,
        })
    }

    /// What was fetched must not decide how the next thing is.
    fn use_local_settings(&self) {
        let (host, local) = (&self.options.host, self.read_sources(None).spec);
        let mut variables = local.environment.of(Environment::DEFAULT);
        let inherited = host.variables.with(Default::default());
        // systemd has given this process what an include set on an earlier boot.
        let earlier =
            (self.last_good.iter()).flat_map(|it| it.spec.environment.of(Environment::DEFAULT));
        for (name, value) in earlier {
            if inherited.get(&name) == Some(value) {
                variables.entry(name).or_default();
            }
        }
        *host.variables.configured() = variables;
        trust(host, &local, &Fetched::default());
    }
}

/// Its bootstrap token may have been deleted since, and is not needed.
fn has_joined(Instance { state, kubelet, .. }: &Instance) -> bool {
    let is_joined = |kubeconfig: &str| standing(&state.host, kubeconfig) == Standing::Joined;
    kubelet.iter().any(|it| is_joined(&it.kubeconfig)) && !registration::is_inherited(state)
}

/// Has nodeboot's own calls trust those of the certificates that can be had without a program.
/// One that is unsound is reported when its file is written.
pub(super) fn trust(host: &Host, spec: &Spec, fetched: &Fetched) {
    let bytes = |authority: &Secret| match authority {
        Secret::Inline(text) => Some(text.reveal().into()),
        Secret::File { file } => {
            let (file, mut bytes) = (files::open(&host.path(file.as_str())).ok()?, Vec::new());
            file.take(SIZE_LIMIT as u64)
                .read_to_end(&mut bytes)
                .ok()
                .map(|_| bytes)
        }
        other => fetched.get(other).map(Vec::from),
    };
    let all = spec
        .system
        .ca_certificates
        .iter()
        .map(|it| as_declared(spec, it))
        .filter_map(bytes);
    host.trusted
        .set(all.filter_map(|it| certificates(&it).ok()).collect());
}

/// A reference to one of `[[files]]` stands for that file's content, which is not yet written.
fn as_declared<'a>(spec: &'a Spec, reference: &'a Secret) -> &'a Secret {
    let Secret::File { file } = reference else {
        return reference;
    };
    let declared = spec
        .files
        .iter()
        .find(|it| it.path.as_str() == file.as_str());
    declared.map_or(reference, |it| &it.content)
}
