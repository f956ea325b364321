//! Registries for containerd 1.7 and 2: a `hosts.toml` for each, and credentials in its configuration.

use std::fmt::Write;

use serde_json::{Value, json};

use super::logins::{Logins, places};
use super::{Files, authority_files, authority_path, refusal};
use crate::document::json::merge_patch;
use crate::document::toml;
use crate::plan::file::{Content, File};
use crate::plan::inventory::Version;
use crate::plan::runtime::{CONFIG, CRI, HOSTS_FOLDER, IMAGES, UNIT, as_toml, has_inline_hosts};
use crate::spec::registry::{Mirror, Registries, Registry, RegistryHost};
use crate::spec::{AbsolutePath, KeyProblem};

/// `text` is containerd's configuration as it would otherwise be.
pub fn files(
    registries: &Registries,
    runtime: Option<&str>,
    text: &str,
) -> Result<Files, KeyProblem> {
    if let Some(other) = runtime.filter(|unit| *unit != UNIT) {
        let message = format!("nodeboot writes these for containerd, and the runtime is {other}");
        return Err(refusal(message, "give its registries.conf in [[files]]"));
    }
    let original = toml::to_json(text.trim_start_matches('\u{feff}'));
    let original = original.ok_or_else(|| refusal(format!("{CONFIG} is not TOML"), "mend it"))?;
    let mut config = original.clone();
    if config == json!({}) {
        config["version"] = 2.into();
    }
    let plugin = match config["version"].as_u64() {
        Some(3..) => IMAGES,
        Some(2) => CRI,
        _ => "cri",
    };
    let theirs = &config["plugins"][plugin]["registry"];
    // The image's containerd may be of either line, and 1.7 is the stricter.
    if has_inline_hosts(theirs, Version(1, 7)) {
        let message = format!(
            "{CONFIG} has registry.mirrors or a registry's tls, and containerd will not run pods \
             with those and these"
        );
        return Err(refusal(message, "move those settings to [registries]"));
    }
    let folders = theirs["config_path"].as_str().filter(|it| !it.is_empty());
    let folders = folders.unwrap_or(HOSTS_FOLDER).to_owned();
    let folder = folders.split(':').next().unwrap_or_default();
    if folder.parse::<AbsolutePath>().is_err() {
        let message = format!("config_path in {CONFIG} is not an absolute path");
        return Err(refusal(message, "mend it"));
    }
    let mut logins = Logins::default();
    let configs = logins.configs(registries, RegistryHost::server);
    let places = places(&format!("/plugins/{plugin}/registry/configs"), &configs);
    let mut ours = json!({ "config_path": folders });
    if configs != json!({}) {
        ours["configs"] = configs;
    }
    merge_patch(
        &mut config,
        &json!({ "plugins": { plugin: { "registry": ours } } }),
    );
    let amended = (config != original).then(|| logins.content(&config, as_toml));
    Ok(Files {
        own: host_files(registries, folder.trim_end_matches('/')),
        amended: amended.transpose()?,
        logins: places,
        unit: UNIT.to_owned(),
    })
}

pub fn host_files(registries: &Registries, folder: &str) -> Vec<File> {
    let mut files = authority_files(registries, folder);
    for (host, own) in &registries.0 {
        let route = registries.route(host, own);
        // A host with no folder is sent to the mirrors of `*`.
        if own.mirrors.is_empty() && own.ca.is_none() {
            continue;
        }
        let name = if host.is_wildcard() {
            "_default"
        } else {
            host.as_str()
        };
        let text = Content::Text(hosts_toml(registries, folder, host, route));
        let path = format!("{folder}/{name}/hosts.toml");
        files.push(File::declared(&path, text, Vec::new()));
    }
    files
}

/// It is written as text, since containerd tries the hosts in the order of their lines. `server`
/// is tried last, and by default is the registry itself.
fn hosts_toml(
    registries: &Registries,
    folder: &str,
    host: &RegistryHost,
    route: &Registry,
) -> String {
    let quoted = |text: &str| Value::from(text).to_string();
    let authority = |host: &str| {
        let path = authority_path(registries, folder, host);
        path.map_or(String::new(), |path| format!("ca = {}\n", quoted(&path)))
    };
    let settings = |mirror: &Mirror| {
        let own_path = mirror.has_own_path().then_some("override_path = true\n");
        let rest = authority(mirror.host()) + own_path.unwrap_or_default();
        format!("capabilities = [\"pull\", \"resolve\"]\n{rest}")
    };
    let (mirrors, server) = match route.mirrors.split_last().filter(|_| !route.fallback) {
        Some((last, rest)) => (
            rest,
            format!("server = {}\n{}", quoted(last.as_str()), settings(last)),
        ),
        None => (&*route.mirrors, authority(host.as_str())),
    };
    // Some versions of containerd ignore a file that lacks the table `host`.
    let mut text = format!("# Written by nodeboot, from [registries].\n{server}\n[host]\n");
    for (index, mirror) in mirrors.iter().enumerate() {
        if !mirrors.iter().take(index).any(|earlier| earlier == mirror) {
            let _ = write!(
                text,
                "\n[host.{}]\n{}",
                quoted(mirror.as_str()),
                settings(mirror)
            );
        }
    }
    text
}
