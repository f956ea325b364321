//! From sources and metadata to a Context, or else from the last good configuration.

use std::rc::Rc;

use anyhow::{Error, Result};

use super::derived_facts::Search;
use super::last_good::LastGood;
use super::{Context, Options, cloud_init, tolerate};
use crate::host::{environment, progress};
use crate::input::{self, BadConfiguration, Loaded, Source, source};
use crate::kubelet::setup::Image;
use crate::plan::{self, Plan};
use crate::platform::{self, Facts, Platform};
use crate::spec::{Environment, Flavor, Metadata, Span, Spec};

/// How long metadata may keep a node waiting that could come back without it.
const PATIENCE_WITH_LAST_GOOD: Span = Span::seconds(20);
/// The same for a node whose own files are already known to be wrong.
const PATIENCE_WITH_BAD_FILES: Span = Span::seconds(3);

pub struct Unresolved {
    pub error: Error,
    /// The machine with only its `[lifecycle]`, where that much was sound: enough for hooks.
    pub salvage: Option<Box<Context>>,
    /// Nothing is wrong but what is missing, and cloud-init has parts that may supply it.
    pub awaits_cloud_init: bool,
}

impl From<Error> for Unresolved {
    fn from(error: Error) -> Self {
        Self {
            error,
            salvage: None,
            awaits_cloud_init: false,
        }
    }
}

/// Changes nothing. `forgiving` lets the last good configuration stand in for an invalid one;
/// it always stands in when metadata cannot be read.
pub async fn resolve(options: &Options, forgiving: bool) -> Result<Context, Unresolved> {
    let files = source::files(&options.host, &options.config);
    let last_good = tolerate(LastGood::of_this_machine(&options.host)).flatten();
    let local = input::load(&files);
    let files_read = snapshot(&files);
    if local.has_cloud_init_parts && !options.is_rehearsal() {
        progress::warn("a configuration file has parts for cloud-init, which reads only user data");
    }
    let timeout = match &last_good {
        Some(_) => Some(PATIENCE_WITH_LAST_GOOD),
        None => (!local.problems.is_empty()).then_some(PATIENCE_WITH_BAD_FILES),
    };
    let settings = hurried(&local.spec.metadata, timeout);
    let platform = platform::connect(options.cloud, &options.endpoints, &settings)?;
    let mut reading = Reading {
        options,
        platform: platform.clone(),
        timeout,
        last_good: last_good.as_ref(),
        instance: None,
    };
    let unresolved = match reading.context(files, local).await {
        Ok(context) => {
            return Ok(Context {
                files_read,
                ..context
            });
        }
        Err(unresolved) => unresolved,
    };

    let is_bad = unresolved.error.is::<BadConfiguration>();
    let instance = reading.instance;
    let is_ours = |saved: &LastGood| {
        instance
            .as_deref()
            .is_none_or(|id| id == saved.facts.instance_id())
    };
    let Some(saved) = last_good.filter(|saved| is_ours(saved) && (forgiving || !is_bad)) else {
        return Err(unresolved);
    };
    let why = format!("{:#}", unresolved.error);
    progress::warn(format!("using the last good configuration, because {why}"));
    let mut context = Context {
        files_read,
        ..from_saved(options, platform, saved)?
    };
    if let Some(lifecycle) = context
        .spec
        .lifecycle
        .as_ref()
        .filter(|_| instance.is_some())
    {
        context.target = context.platform.notices(lifecycle).await.target;
    }
    context.recalled_because = Some(why);
    context.is_cut_off = context.target.is_none();
    Ok(context)
}

/// What the last boot that joined was made from, with no request to anyone.
pub fn recall(options: &Options, platform: Rc<dyn Platform>) -> Result<Option<Context>> {
    let saved = LastGood::of_this_machine(&options.host)?;
    saved
        .map(|saved| from_saved(options, platform, saved))
        .transpose()
}

fn from_saved(options: &Options, platform: Rc<dyn Platform>, saved: LastGood) -> Result<Context> {
    // Nothing that was read without a token is used, so that is no longer a fault.
    let _ = platform.adopt(&saved.spec.metadata);
    environment::adopt(saved.spec.environment.of(Environment::DEFAULT));
    let plan = plan::make(
        &saved.spec,
        &saved.facts,
        &Image::observe(&options.host, &saved.spec),
    )
    .map_err(|problems| {
        let problems: Vec<String> = problems
            .iter()
            .map(|problem| problem.invalid.to_string())
            .collect();
        BadConfiguration::new(problems.join("\n"))
    })?;
    let context = Context::new(options, platform, saved.spec, saved.facts, plan);
    Ok(Context {
        has_cloud_init_parts: saved.has_cloud_init_parts,
        ..context
    })
}

/// Whether the machine's own files, or the image, have changed since `context` was made.
pub fn is_outdated(context: &Context) -> bool {
    let (host, spec) = (context.host(), &context.spec);
    // A file that was named may be a pipe, which can be read only once.
    let is_edited = context.options.config.is_empty()
        && snapshot(&source::files(host, &[])) != context.files_read;
    is_edited
        || plan::make(spec, &context.facts, &Image::observe(host, spec)).as_ref()
            != Ok(&context.plan)
}

fn snapshot(files: &[Source]) -> Vec<Vec<u8>> {
    files
        .iter()
        .map(|file| file.bytes.as_ref().cloned().unwrap_or_default())
        .collect()
}

fn hurried(settings: &Metadata, timeout: Option<Span>) -> Metadata {
    let timeout = timeout.map_or(settings.timeout, |timeout| timeout.min(settings.timeout));
    Metadata {
        timeout,
        ..settings.clone()
    }
}

struct Reading<'a> {
    options: &'a Options,
    platform: Rc<dyn Platform>,
    timeout: Option<Span>,
    last_good: Option<&'a LastGood>,
    /// Known once the metadata service has answered.
    instance: Option<String>,
}

impl Reading<'_> {
    /// Two rounds of requests after the token: what every boot needs, then what this one does.
    async fn context(&mut self, files: Vec<Source>, local: Loaded) -> Result<Context, Unresolved> {
        let (loaded, identity) = progress::step("configuration", self.load(files, local))
            .await
            .map_err(unwrap_bad)?;
        self.instance = Some(identity.instance_id().to_owned());
        loaded.warnings.iter().for_each(progress::warn);
        // Before any call to an API, an ABANDON included: it may have to go through a proxy.
        environment::adopt(loaded.spec.environment.of(Environment::DEFAULT));
        if let Err(bad) = loaded.verdict() {
            return Err(self.salvage(bad, &loaded, identity));
        }
        let spec = &loaded.spec;
        self.platform
            .adopt(&hurried(&spec.metadata, self.timeout))?;
        let target = async {
            match &spec.lifecycle {
                Some(lifecycle) => self.platform.target(lifecycle).await,
                None => Ok(None),
            }
        };
        let needs = plan::needs(spec);
        let search = Search {
            options: self.options,
            platform: &*self.platform,
            spec,
            last_good: self.last_good,
        };
        let (facts, target) = progress::step("facts", async {
            let (facts, target) = tokio::try_join!(search.facts(&needs), target)?;
            progress::note(facts.summary());
            Ok((facts, target))
        })
        .await?;
        self.platform.adopt(&spec.metadata)?;
        let plan = match plan::make(spec, &facts, &Image::observe(&self.options.host, spec)) {
            Ok(plan) => plan,
            Err(problems) => {
                return Err(self.salvage(
                    BadConfiguration::of(&loaded.located(problems)),
                    &loaded,
                    facts,
                ));
            }
        };
        let has_cloud_init_parts = has_parts_to_await(&loaded);
        let mut context = Context::new(
            self.options,
            self.platform.clone(),
            loaded.spec,
            facts,
            plan,
        );
        context.target = target;
        context.has_cloud_init_parts = has_cloud_init_parts;
        Ok(context)
    }

    async fn load(&self, mut sources: Vec<Source>, local: Loaded) -> Result<(Loaded, Facts)> {
        let user_data = async {
            match self.options.user_data {
                true => self.user_data().await,
                false => Ok(None),
            }
        };
        let (user_data, identity) = match tokio::try_join!(user_data, self.platform.facts(&[])) {
            Ok(read) => read,
            Err(_) if !local.problems.is_empty() => {
                return Err(BadConfiguration::of(&local.problems).into());
            }
            Err(error) => return Err(error),
        };
        let loaded = match user_data {
            Some(bytes) => {
                source::add_user_data(&mut sources, bytes);
                input::load(&sources)
            }
            None => local,
        };
        let names = sources
            .iter()
            .filter_map(|source| source.name.rsplit('/').next());
        let names: Vec<&str> = names.collect();
        match loaded.verdict() {
            Ok(()) => progress::note(names.join(", ")),
            Err(_) => progress::failed("not fit to boot from"),
        }
        Ok((loaded, identity))
    }

    async fn user_data(&self) -> Result<Option<Vec<u8>>> {
        let (given, host) = (self.platform.user_data().await?, &self.options.host);
        if given.is_some() || !self.platform.needs_provisioning() {
            return Ok(given);
        }
        cloud_init::provisioned(host).await?;
        self.platform.provisioned_data(host).await
    }

    fn salvage(&self, bad: BadConfiguration, loaded: &Loaded, facts: Facts) -> Unresolved {
        let spec = Spec {
            metadata: loaded.spec.metadata.clone(),
            lifecycle: loaded.spec.lifecycle.clone(),
            ..Spec::default()
        };
        let is_usable = loaded.is_sound("lifecycle") && self.platform.adopt(&spec.metadata).is_ok();
        let context = Context::new(
            self.options,
            self.platform.clone(),
            spec,
            facts,
            Plan::default(),
        );
        Unresolved {
            error: bad.into(),
            salvage: is_usable.then(|| Box::new(context)),
            awaits_cloud_init: has_parts_to_await(loaded)
                && loaded.problems.is_empty()
                && cloud_init::is_at_work(&self.options.host),
        }
    }
}

/// CCE's installer is itself one of cloud-init's parts, and cannot finish without the kubelet.
fn has_parts_to_await(loaded: &Loaded) -> bool {
    let flavor = loaded.spec.kubelet.as_ref().map(|kubelet| kubelet.flavor);
    loaded.has_cloud_init_parts && flavor != Some(Flavor::Cce)
}

/// A list of problems speaks for itself, without the name of the step that found it.
fn unwrap_bad(error: Error) -> Error {
    error
        .downcast::<BadConfiguration>()
        .map_or_else(|other| other, Error::from)
}
