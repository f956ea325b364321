//! `rehearse`: a scenario played in a scratch folder, on one machine or on each of several.

mod account;
mod screen;

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail};
use clap::{Args, ValueHint};
use tracing::Level;

use super::arguments::{Includes, Output, SimulatedMachine, one_word};
use super::{json, print};
use crate::agent::preview::Preview;
use crate::agent::sources::NamedFile;
use crate::host::log;
use crate::input::BadConfiguration;
use crate::rehearsal::clouds::Scenario;
use crate::rehearsal::fault::named::NamedFault;
use crate::rehearsal::fitting;
use crate::rehearsal::scenario::{self, Observer};
use crate::rehearsal::shape::Request;
use crate::spec::Fact;
use account::{Account, paragraph};
use screen::{CONSOLE, Screen};

#[derive(Args)]
pub struct Rehearse {
    /// Configuration, layered in the order given; - is stdin
    #[arg(required = true, value_hint = ValueHint::AnyPath)]
    files: Vec<NamedFile>,
    /// The simulated machine's type; repeat it for a line on each of a mixed group
    #[arg(long = "instance-type", value_name = "TYPE", value_delimiter = ',', value_parser = one_word)]
    instance_types: Vec<String>,
    #[command(flatten)]
    machine: SimulatedMachine,
    #[command(flatten)]
    includes: Includes,
    /// What happens to the machine. With the fault blocking-budget the default is terminate
    #[arg(
        long,
        default_value = "boot",
        default_value_if("faults", "blocking-budget", "terminate")
    )]
    scenario: Scenario,
    /// Have this go wrong, and skip every wait; repeat it to mix several
    #[arg(long = "fault", value_name = "NAME", value_delimiter = ',')]
    faults: Vec<NamedFault>,
    /// Really run your scripts, as you, on this machine
    #[arg(long)]
    run_scripts: bool,
    /// Use this new or empty folder, and keep it afterwards
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// Show what is in each file, as is done anyway when stdout is not a terminal
    #[arg(long, conflicts_with_all = ["json", "quiet"])]
    contents: bool,
    #[command(flatten)]
    output: Output,
}

impl Rehearse {
    /// The waterfall says all that the log would, except what scripts print.
    pub fn log_level(&self) -> Level {
        if self.run_scripts {
            Level::INFO
        } else {
            Level::ERROR
        }
    }

    pub async fn execute(self) -> Result<String> {
        let mut types = Vec::from_iter(self.instance_types.iter().map(Some));
        types.extend(types.is_empty().then_some(None));
        let (mut accounts, mut failure) = (Vec::new(), None);
        for (index, instance_type) in types.into_iter().enumerate() {
            let mut account = Account {
                instance_type: instance_type.cloned().unwrap_or_default(),
                ..Account::default()
            };
            if let Err(error) = Box::pin(self.play(index, instance_type, &mut account)).await {
                let reported = account
                    .runs
                    .last()
                    .and_then(|it| it.report.as_ref()?.error.clone());
                account.error = reported.or(Some(format!("{error:#}")));
                failure.get_or_insert(error);
            }
            accounts.push(account);
        }
        let warnings = accounts.iter().map(|it| it.warnings.len()).sum();
        let outcome =
            failure.map_or_else(|| Ok(self.output.strict.judge(warnings)?), Err::<_, Error>);
        if self.output.json {
            let all = serde_json::json!({ "passed": outcome.is_ok(), "rehearsals": accounts });
            print(&json(&all)?);
        } else if let [only] = accounts.as_slice() {
            self.conclude(only);
        } else {
            self.compare(&accounts);
        }
        outcome.map(|()| String::new())
    }

    fn is_group(&self) -> bool {
        self.instance_types.len() > 1
    }

    async fn play(
        &self,
        index: usize,
        instance_type: Option<&String>,
        account: &mut Account,
    ) -> Result<()> {
        let temporary;
        let root = match &self.scratch {
            Some(folder) if self.is_group() => empty_folder(&folder.join((index + 1).to_string()))?,
            Some(folder) => empty_folder(folder)?,
            None => {
                temporary = tempfile::Builder::new().prefix("nodeboot-").tempdir()?;
                temporary.path().canonicalize()?
            }
        };
        let has_faults = !self.faults.is_empty();
        let _log = has_faults.then(|| log::redirect(self.log_level(), root.join(CONSOLE)));
        let is_shown = !(self.output.json || self.output.quiet || self.is_group());
        let is_live =
            is_shown && std::io::stdout().is_terminal() && !self.run_scripts && !has_faults;
        let screen = Screen::new(&root, is_shown, has_faults);
        let request = Request {
            scenario: self.scenario,
            runs_scripts: self.run_scripts,
            ..self.machine.request(instance_type)?
        };
        let configuration =
            fitting::configuration(self.files.clone(), self.includes.read()?, &request).await?;
        (configuration.loaded.doubts.iter()).for_each(|it| screen.warn(it));
        let played = tokio::select! {
            played = scenario::play(&request, &self.faults, &configuration, &root, &screen) => played?,
            never = screen.animate(), if is_live => match never {},
        };
        let shape = &played.simulation.machine.shape;
        *account = Account {
            instance_type: shape.get(Fact::Type).to_owned(),
            hardware: shape.summary(),
            warnings: screen.warnings.take(),
            made_up: played.made_up,
            overrides: configuration
                .loaded
                .choices
                .taken
                .iter()
                .map(ToString::to_string)
                .collect(),
            runs: screen.runs.take(),
            calls: played.calls,
            files: account::written_files(&root),
            ..Account::default()
        };
        if (self.output.json || self.is_group()) && played.outcome.is_ok() && !has_faults {
            let preview = Preview::of(&played.simulation.options).await;
            account.node = preview
                .ok()
                .and_then(|it| Some(it.planned.plan.node?.identity));
        }
        played.outcome
    }

    /// What follows the waterfalls.
    fn conclude(&self, account: &Account) {
        if self.output.quiet {
            return account
                .warnings
                .iter()
                .for_each(|it| complain("warning", it));
        }
        print(&paragraph("Made up:", &account.made_up, ";"));
        if account.error.is_some() || !(self.faults.is_empty() || self.contents) {
            return;
        }
        print(&if self.contents || !std::io::stdout().is_terminal() {
            account.file_contents()
        } else {
            account.file_names()
        });
    }

    fn compare(&self, accounts: &[Account]) {
        if !self.output.quiet {
            let width = accounts
                .iter()
                .map(|it| it.instance_type.chars().count())
                .max();
            print(&String::from_iter(
                accounts.iter().map(|it| it.line(width.unwrap_or_default())),
            ));
            let made_up = Vec::from_iter(
                shared(accounts, |it| &it.made_up)
                    .into_iter()
                    .map(|it| it.1),
            );
            print(&paragraph("Made up:", &made_up, ";"));
        }
        for it in accounts
            .iter()
            .filter(|it| self.contents && it.error.is_none())
        {
            print(&format!("\n{}:\n{}", it.instance_type, it.file_contents()));
        }
        for (types, warning) in shared(accounts, |it| &it.warnings) {
            complain("warning", &format!("{types}: {warning}"));
        }
        for (types, error) in shared(accounts, |it| it.error.as_slice()) {
            complain("error", &format!("{types}: {error}"));
        }
    }
}

/// Each text once, after the types that have it.
fn shared(accounts: &[Account], texts: fn(&Account) -> &[String]) -> Vec<(String, String)> {
    let mut all: Vec<(String, String)> = Vec::new();
    for account in accounts {
        for text in texts(account) {
            match all.iter_mut().find(|it| it.1 == *text) {
                Some((types, _)) => *types += &format!(", {}", account.instance_type),
                None => all.push((account.instance_type.clone(), text.clone())),
            }
        }
    }
    all
}

/// The log is held to errors here, so this goes past it.
fn complain(level: &str, text: &str) {
    let _ = writeln!(std::io::stderr(), "{level}: {text}");
}

fn empty_folder(folder: &Path) -> Result<PathBuf> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    if folder.read_dir()?.next().is_some() {
        bail!(BadConfiguration::new(format!(
            "{} is not empty",
            folder.display()
        )));
    }
    Ok(folder.canonicalize()?)
}
