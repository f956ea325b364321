//! Fitting a configuration to the machine that is asked for, by way of a trial of that machine.

use anyhow::{Result, bail};

use super::configuration::Configuration;
use super::shape::Request;
use super::simulation::Simulation;
use crate::agent::derived_facts::Search;
use crate::agent::failure::BootFailure;
use crate::agent::offline;
use crate::agent::resolve::Resolver;
use crate::agent::sources::NamedFile;
use crate::input::BadConfiguration;
use crate::plan::rules::Installed;
use crate::spec::{DerivedFact, Fact, Facts, Fetched, word};

/// With its overrides chosen, and nothing left to fetch.
pub async fn configuration(
    files: Vec<NamedFile>,
    given: Fetched,
    request: &Request,
) -> Result<Configuration> {
    let mut configuration = Configuration::read_with(files, given, Installed::of(&request.facts))?;
    offline::require_includes(&configuration.loaded)?;
    let needs_trial =
        configuration.loaded.choices.override_count > 0 || !doubtful(request).is_empty();
    let mut tested = None;
    if needs_trial {
        tested = Some(Box::pin(trial(&configuration, request)).await?);
    }
    configuration.settle(tested.as_ref())?;
    Ok(configuration)
}

/// The facts that were asked for, less those that every simulated machine takes.
fn doubtful(request: &Request) -> Vec<Fact> {
    let sure = [
        Fact::Type,
        DerivedFact::KubeletVersion.into(),
        DerivedFact::ContainerdVersion.into(),
    ];
    let asked = request.facts.iter().map(|it| it.0.clone());
    asked.filter(|it| !sure.contains(it)).collect()
}

/// Gives the facts that overrides test. The machine must suit the overrides that it takes, so
/// this is another.
async fn trial(configuration: &Configuration, request: &Request) -> Result<Facts> {
    let scratch = tempfile::Builder::new().prefix("nodeboot-").tempdir()?;
    let mut simulation =
        Simulation::new(request, &[configuration], &scratch.path().canonicalize()?)?;
    simulation.name_files(configuration)?;
    simulation.machine.power_on()?;
    let mut resolver = Resolver::new(&simulation.options)?;
    let instance = resolver.configure(&|_| ()).await;
    let expanded = resolver.expand(instance.map_err(BootFailure::into_error)?, &|_| ());
    let instance = &expanded.await.map_err(BootFailure::into_error)?;
    let (search, asked) = (
        Search {
            instance,
            last_good: None,
        },
        doubtful(request),
    );
    let found = search.any_of(&asked).await?;
    if let Some(fact) = asked
        .iter()
        .find(|it| found.get(it) != request.facts.get(it))
    {
        let cloud = word(&request.cloud);
        bail!(BadConfiguration::new(match found.get(fact) {
            Some(value) =>
                format!("{fact} cannot be that: on this machine of {cloud} it comes out as {value}"),
            None =>
                format!("{fact} cannot be that: this machine of {cloud} would give no such fact"),
        }));
    }
    Ok(resolver.tested().clone())
}
