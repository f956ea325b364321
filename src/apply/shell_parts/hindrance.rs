//! What would be lost, repeated or overtaken if cloud-init's scripts were taken from it.

use std::path::Path;

use crate::apply::cloud_init;
use crate::document::tree::{Node, Origin};
use crate::document::yaml;
use crate::host::{Host, files};

/// Why cloud-init must keep them, going by its own files.
pub fn of(host: &Host) -> Option<String> {
    let read = |path: &Path| files::read(path).map(Option::unwrap_or_default);
    let is_blank = |name: &str| {
        let bytes = read(&host.path(cloud_init::INSTANCE).join(name));
        bytes.is_ok_and(|it| String::from_utf8_lossy(&it).lines().all(says_nothing))
    };
    let why = if cloud_init::has_errors(host) {
        "it has reported an error"
    } else if !is_blank("cloud-config.txt") {
        "it was given a cloud-config"
    } else if !is_blank("vendor-cloud-config.txt") || !is_blank("vendor2-cloud-config.txt") {
        "the vendor data has a cloud-config"
    } else if !files::list(&host.path(cloud_init::INSTANCE).join("scripts/vendor")).is_empty() {
        "the vendor data has scripts"
    } else if cloud_init::has_work_from_image(host) {
        "the image gives it scripts or files"
    } else {
        return cloud_init::settings_files(host).find_map(|path| {
            let why = read(&path).map_or(Some("cannot be read"), |it| in_settings(&it))?;
            Some(format!("{} {why}", path.display()))
        });
    };
    Some(why.to_owned())
}

/// Of the cloud-config that it has merged from all the parts.
fn says_nothing(line: &str) -> bool {
    line.starts_with('#') || ["", "---", "...", "{}", "--- {}"].contains(&line.trim())
}

fn in_settings(bytes: &[u8]) -> Option<&'static str> {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let Ok(documents) = yaml::documents(&text, &Origin::default()) else {
        return Some("is not plain YAML");
    };
    let settings = documents.first()?;
    let modules = |key| settings.child(key).into_iter().flat_map(Node::items);
    let mut earlier = modules("cloud_init_modules").chain(modules("cloud_config_modules"));
    let is_tuned = |module: &Node| module.text().is_none() && runs_scripts(module);
    if settings.child("runcmd").is_some() {
        // It becomes one more of those scripts, after nodeboot has read them.
        Some("has a runcmd")
    } else if earlier.any(runs_scripts) || modules("cloud_final_modules").any(is_tuned) {
        // It would then heed another semaphore or none, or run them before its last stage.
        Some("changes when scripts_user runs")
    } else {
        None
    }
}

/// A module is a name, a list that starts with one, or a table.
fn runs_scripts(module: &Node) -> bool {
    let name = (module.items().first().or(module.child("name"))).unwrap_or(module);
    (name.text()).is_some_and(|it| it.replace('-', "_").to_lowercase().contains("scripts_user"))
}
