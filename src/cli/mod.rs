//! Arguments, commands and terminal output. Results go to stdout, and all else to the log.

mod arguments;
mod changes;
mod clear;
mod diff;
mod doctor;
mod facts;
mod max_pods;
pub mod offline;
mod plan;
mod rehearse;
mod run;
mod stand_in;
mod status;
mod support_bundle;
mod token;
mod waterfall;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use futures_util::future::{FutureExt, LocalBoxFuture};
use tracing::Level;

use crate::agent::recorder::Reported;
use crate::agent::supervisor::signals::{Stopped, until_stopped};
use crate::host::log;
use crate::input::BadConfiguration;

/// Takes a fresh cloud virtual machine to a Ready Kubernetes node, and sees it out again.
#[derive(Parser)]
#[command(name = "nodeboot", version, after_help = EXIT_STATUS)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUS: &str = "Exit status: 0 done, 1 a step failed, 2 bad usage or bad configuration.";

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Do one boot: returns when the node is in service, or parked in a warm pool
    Run(run::Run),
    /// Stay resident for warm pools, termination, spot and maintenance notices
    Watch(run::Watch),
    /// Show what `run` would do on this machine, and why, changing nothing
    Plan(plan::Plan),
    /// Show what would change and restart on a node that went from one configuration to another
    Diff(diff::Diff),
    /// Boot against a simulated cloud and cluster, in a scratch folder, without root
    Rehearse(rehearse::Rehearse),
    /// Show the last boot as a waterfall of steps, with the cause of any failure
    Status(status::Status),
    /// Gather what a failed boot leaves into one archive, with no secret that nodeboot knows
    SupportBundle(support_bundle::SupportBundle),
    /// Show what the platform says about this machine and its disks
    Facts(facts::ShowFacts),
    /// Print how many pods an instance type can hold, and on stderr the working
    MaxPods(max_pods::MaxPods),
    /// Print an EKS credential, for a kubeconfig
    Token(token::Token),
    /// Say whether this image has what a configuration needs, offline
    Doctor(doctor::Doctor),
    /// Take this node's identity and secrets off the machine, before it is imaged
    Clear(clear::Clear),
    /// Take a script's call of nodeadm or bootstrap.sh; the EKS image's stand-ins run this
    StandIn(stand_in::StandIn),
    #[command(flatten)]
    Offline(offline::Command),
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    match &command {
        Command::Run(run) => log::start(Level::INFO, Some(run.sources.console())),
        Command::Watch(watch) => log::start(Level::INFO, Some(watch.sources.console())),
        Command::Rehearse(rehearse) => log::start(rehearse.log_level(), None),
        Command::Diff(_) => log::start(Level::ERROR, None),
        Command::Offline(_) | Command::StandIn(_) => log::start(Level::INFO, None),
        _ => log::start(Level::WARN, None),
    }
    let outcome = match command {
        Command::Run(run) => block_on(|| run.execute()),
        // Being told to stop is how a watch ends.
        Command::Watch(watch) => block_on(|| watch.execute())
            .or_else(|error| error.downcast::<Stopped>().map(|_| String::new())),
        Command::Plan(plan) => block_on(|| plan.execute()),
        Command::Diff(diff) => block_on(|| diff.execute()),
        Command::Rehearse(rehearse) => block_on(|| rehearse.execute()),
        Command::Facts(facts) => block_on(|| facts.execute()),
        Command::MaxPods(max_pods) => block_on(|| max_pods.execute()),
        Command::Token(token) => block_on(|| token.execute()),
        Command::Doctor(doctor) => block_on(|| doctor.execute()),
        Command::Clear(clear) => block_on(|| clear.execute()),
        Command::Status(status) => block_on(|| status.execute()),
        Command::SupportBundle(bundle) => block_on(|| bundle.execute()),
        Command::StandIn(stand_in) => block_on(|| stand_in.execute()),
        Command::Offline(offline) => offline.execute(),
    };
    match outcome {
        Ok(result) => {
            print(&result);
            ExitCode::SUCCESS
        }
        Err(error) => {
            if !error.is::<Reported>() {
                tracing::error!("{error:#}");
            }
            ExitCode::from(if error.is::<BadConfiguration>() { 2 } else { 1 })
        }
    }
}

/// Unlike `print!`, survives a reader that has gone away.
fn print(text: &str) {
    let mut stdout = std::io::stdout();
    let _ = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

/// Not inlined, so that no command pays for the stack that another's future takes.
#[inline(never)]
fn block_on<F: Future<Output = Result<String>>>(work: impl FnOnce() -> F) -> Result<String> {
    run_to_end(work().boxed_local())
}

/// One thread is enough for work that mostly waits.
fn run_to_end(work: LocalBoxFuture<'_, Result<String>>) -> Result<String> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(until_stopped(work));
    // A read from a dead disk may never return, and the exit closes everything anyway.
    std::mem::forget(runtime);
    outcome
}
