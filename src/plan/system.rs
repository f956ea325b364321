//! `[environment]` and `[resolver]`, under every flavor and on a plain VM: the files that they come
//! to, and when their readers restart.

use std::collections::BTreeSet;

use super::file::{Content, File, HIDDEN};
use super::inputs::Inputs;
use super::inventory::HostInventory;
use super::systemd::{RUN_UNIT, quote_argument};
use super::systemd_version::has_default_specifiers;
use crate::spec::system::ResolverWord;
use crate::spec::{Environment, Hidden, Resolver};

/// As a file's reader: systemd itself, and so every unit that it starts.
pub const MANAGER: &str = "init.scope";
pub const RESOLVER_UNIT: &str = "systemd-resolved.service";
pub(super) const NO_RESOLVER: &str = "[resolver] needs systemd-resolved, which this image lacks; \
    install it, or remove [resolver], which is instance.network in a NodeConfig";
const RESOLVER_FILE: &str = "/run/systemd/resolved.conf.d/40-eks.conf";

/// When each unit restarts if a file that it reads has changed.
#[derive(Clone, Debug, PartialEq)]
pub enum Restarts {
    /// These are the units that the boot goes on to start.
    OnNode(Vec<String>),
    OnPlainVm,
}

#[derive(PartialEq)]
pub enum Restart {
    Now,
    InBackground,
    AtItsStart,
    Never,
}

impl Restarts {
    pub fn of(&self, unit: &String) -> Restart {
        match self {
            // cloud-init's parts rely on it.
            _ if unit == RESOLVER_UNIT => Restart::Now,
            Self::OnNode(started) if started.contains(unit) => Restart::AtItsStart,
            Self::OnNode(_) => Restart::Never,
            // That would end this run, or repeat the user data.
            Self::OnPlainVm if unit == RUN_UNIT || unit.starts_with("cloud-") => Restart::Never,
            // Nothing holds a service back, so it may have started already.
            Self::OnPlainVm => Restart::InBackground,
        }
    }

    /// Those that must restart at their start, if the files of `changed` have changed.
    pub fn still_owed(&self, changed: &BTreeSet<String>) -> BTreeSet<String> {
        let Self::OnNode(started) = self else {
            return BTreeSet::new();
        };
        let is_owed = |unit: &&String| changed.contains(*unit) || changed.contains(MANAGER);
        started.iter().filter(is_owed).cloned().collect()
    }
}

pub(super) fn files(Inputs { spec, host, .. }: &Inputs) -> impl Iterator<Item = File> {
    environment(*host, &spec.environment).chain(resolver(&spec.resolver))
}

/// These are private, since a proxy's address may hold a password.
fn environment(host: &dyn HostInventory, environment: &Environment) -> impl Iterator<Item = File> {
    let services = environment.0.iter().filter(|(_, all)| !all.is_empty());
    services.map(move |(service, variables)| {
        let unit = format!("{service}.service");
        let (folder, section, key, read_by) = match service.as_str() {
            Environment::DEFAULT => ("system.conf".to_owned(), "Manager", "Default", MANAGER),
            _ => (format!("system/{unit}"), "Service", "", unit.as_str()),
        };
        let text = |show: fn(&Hidden) -> &str| {
            let lines = variables.iter().map(|(name, value)| {
                // Only in a command line does `$` need doubling.
                let mut quoted =
                    quote_argument(&format!("{name}={}", show(value))).replace("$$", "$");
                if read_by == MANAGER && quoted.contains('%') && !has_default_specifiers(host) {
                    quoted = quoted.replace("%%", "%");
                }
                format!("{key}Environment={quoted}\n")
            });
            format!("[{section}]\n{}", String::from_iter(lines))
        };
        let (text, masked) = (text(Hidden::reveal), text(|_| HIDDEN));
        let path = format!("/etc/systemd/{folder}.d/environment.conf");
        File::new(path, Content::Private { text, masked }, Some(read_by))
    })
}

fn resolver(resolver: &Resolver) -> Option<File> {
    let line = |key: &str, words: &[ResolverWord]| {
        let words = Vec::from_iter(words.iter().map(ResolverWord::as_str));
        (!words.is_empty()).then(|| format!("{key}={}\n", words.join(" ")))
    };
    let lines = [
        line("DNS", &resolver.nameservers),
        line("Domains", &resolver.domains),
    ];
    let lines = String::from_iter(lines.into_iter().flatten());
    (!lines.is_empty())
        .then(|| File::text(RESOLVER_FILE, format!("[Resolve]\n{lines}"), RESOLVER_UNIT))
}
