//! The defaults for containerd that give way where they would clash with the user's settings.

use serde_json::{Value, json};

use super::{CNI_FOLDER, CRI, HOSTS_FOLDER, IMAGES, RUNTIME, schema};
use crate::plan::inventory::Version;
use crate::spec::Spec;

/// It brought `bin_dirs`, and pulls by the transfer service.
const TWO_ONE: Version = Version(2, 1);

/// The user's setting at `path` of a plugin in schema 3, or at `older` in schema 2's.
fn own<'a>(spec: &'a Spec, version: Version, plugin: &str, [path, older]: [&str; 2]) -> &'a Value {
    let config = &spec.containerd.config;
    let given = config.get("version").and_then(Value::as_u64);
    let pointer = match given.or(schema(config, version).ok().map(u64::from)) {
        Some(3..) => format!("/{plugin}/{path}"),
        _ => format!("/{CRI}/{older}"),
    };
    (config.get("plugins").and_then(|it| it.pointer(&pointer))).unwrap_or(&Value::Null)
}

pub(super) fn cni(spec: &Spec, version: Version) -> Value {
    let folders = own(spec, version, RUNTIME, ["cni/bin_dirs"; 2]);
    let mut cni = json!({ "conf_dir": "/etc/cni/net.d" });
    if version < TWO_ONE || folders.get(0).is_none() || *folders == json!([CNI_FOLDER]) {
        cni["bin_dir"] = CNI_FOLDER.into();
    }
    cni
}

/// It is empty, and not left out, because containerd 2.2 has a default of its own.
pub(super) fn hosts_folders(spec: &Spec, version: Version, uses_soci: bool) -> String {
    if has_inline_hosts(own(spec, version, IMAGES, ["registry"; 2]), version) {
        String::new()
    } else if pulls_by_transfer(spec, version) && !uses_soci {
        HOSTS_FOLDER.to_owned()
    } else {
        format!("{HOSTS_FOLDER}:/etc/docker/certs.d")
    }
}

/// Whether a table `registry` has settings that cannot stand beside `config_path`.
pub fn has_inline_hosts(registry: &Value, version: Version) -> bool {
    let entries = |key: &str| registry[key].as_object().into_iter().flatten();
    let has_tls = entries("configs").any(|(_, it)| it["tls"].is_object());
    entries("mirrors").next().is_some() || (has_tls && version.0 < 2)
}

/// The transfer service takes a list of folders for the name of one. containerd uses it unless a
/// setting needs the older way, as nodeboot's `discard_unpacked_layers` does.
pub fn pulls_by_transfer(spec: &Spec, version: Version) -> bool {
    let own = |paths| own(spec, version, IMAGES, paths);
    let discards = own([
        "discard_unpacked_layers",
        "containerd/discard_unpacked_layers",
    ]);
    let annotates = own([
        "disable_snapshot_annotations",
        "containerd/disable_snapshot_annotations",
    ]);
    let registry = own(["registry"; 2]);
    let has_logins = ["configs", "auths"]
        .iter()
        .any(|it| registry[it].as_object().is_some_and(|all| !all.is_empty()));
    let downloads = own(["max_concurrent_downloads"; 2]);
    let needs_older_way = *discards != false
        || *annotates == false
        || has_logins
        || !(downloads.is_null() || *downloads == 3)
        || *own(["image_pull_with_sync_fs"; 2]) == true
        || *own(["use_local_image_pull", "-"]) == true;
    version >= TWO_ONE && !needs_older_way
}
