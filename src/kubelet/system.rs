//! The files that `[environment]` and `[resolver]` come to, under every flavor.

use super::setup::{Content, File};
use crate::host::systemd::quote_argument;
use crate::spec::system::ResolverWord;
use crate::spec::{Environment, Resolver, Spec};

/// As a file's reader: systemd itself, and so every unit that it starts.
pub const MANAGER: &str = "init.scope";
pub const RESOLVER_UNIT: &str = "systemd-resolved.service";

pub fn files(spec: &Spec) -> impl Iterator<Item = File> {
    environment(&spec.environment).chain(resolver(&spec.resolver))
}

/// These are private, since a proxy's address may hold a password.
fn environment(environment: &Environment) -> impl Iterator<Item = File> {
    let services = environment.0.iter().filter(|(_, all)| !all.is_empty());
    services.map(|(service, variables)| {
        let unit = format!("{service}.service");
        let (folder, section, key, read_by) = match service.as_str() {
            Environment::DEFAULT => ("system.conf".to_owned(), "Manager", "Default", MANAGER),
            _ => (format!("system/{unit}"), "Service", "", unit.as_str()),
        };
        let lines = variables.iter().map(|(name, value)| {
            // Only in a command line does `$` need doubling.
            let quoted = quote_argument(&format!("{name}={}", value.reveal())).replace("$$", "$");
            format!("{key}Environment={quoted}\n")
        });
        File {
            path: format!("/etc/systemd/{folder}.d/environment.conf"),
            content: Content::Private(format!("[{section}]\n{}", String::from_iter(lines))),
            read_by: read_by.to_owned(),
        }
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
    (!lines.is_empty()).then(|| File {
        path: "/run/systemd/resolved.conf.d/40-eks.conf".to_owned(),
        content: Content::Text(format!("[Resolve]\n{lines}")),
        read_by: RESOLVER_UNIT.to_owned(),
    })
}
