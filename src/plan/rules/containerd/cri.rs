//! The rules of the CRI plugin, which schema 3 has in three tables.

use super::{Settings, TWO};
use crate::plan::rules::finding::Weight;
use crate::plan::runtime::{self, CRI, IMAGES, RUNTIME};

const BUILT_IN_SNAPSHOTTERS: [&str; 8] = [
    "overlayfs",
    "native",
    "btrfs",
    "zfs",
    "devmapper",
    "aufs",
    "blockfile",
    "erofs",
];

pub fn check(settings: &mut Settings) {
    let [images, runtime] = match settings.schema {
        3.. => [IMAGES, RUNTIME],
        _ => [CRI, CRI],
    };
    for (plugin, key) in [
        (CRI, "stream_idle_timeout"),
        (images, "image_pull_progress_timeout"),
        (runtime, "drain_exec_sync_io_timeout"),
    ] {
        settings.duration(&["plugins", plugin, key]);
    }
    registry(settings, images);
    snapshotter(settings, images);
    runtimes(settings, runtime);
    let [one, many] = ["bin_dir", "bin_dirs"].map(|it| ["plugins", runtime, "cni", it]);
    let has_both = settings.get(&one).as_str().is_some_and(|it| !it.is_empty())
        && (settings.get(&many).as_array())
            .is_some_and(|it| !it.is_empty() && *it != [runtime::CNI_FOLDER]);
    // Migrating schema 2 makes the one a list.
    let is_refused = has_both && settings.schema >= 3 && settings.version >= TWO;
    settings.refuse_if(
        is_refused,
        &many,
        "this cannot be set beside bin_dir",
        "remove that",
    );
}

fn registry(settings: &mut Settings, plugin: &str) {
    let (keys, version) = (["plugins", plugin, "registry"], settings.version);
    let folders = settings.get(&keys)["config_path"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    if runtime::has_inline_hosts(settings.get(&keys), version) {
        let message = "mirrors and tls cannot be set here beside config_path";
        let fix = "give them under [registries], or remove config_path";
        settings.refuse_if(!folders.is_empty(), &keys, message, fix);
        let message = "mirrors and tls cannot be set here beside [registries]";
        let has_registries = !settings.spec.registries.0.is_empty();
        settings.refuse_if(
            has_registries && folders.is_empty(),
            &keys,
            message,
            "move them there",
        );
    }
    if folders.contains(':') && runtime::pulls_by_transfer(settings.spec, version) {
        let message =
            format!("from {TWO}, containerd reads neither folder while it keeps unpacked layers");
        let keys = [&keys[..], &["config_path"]].concat();
        settings.report(Weight::Doubt, &keys, &message, "name one folder");
    }
}

fn snapshotter(settings: &mut Settings, plugin: &str) {
    let keys: &[&str] = match plugin {
        CRI => &["plugins", CRI, "containerd", "snapshotter"],
        _ => &["plugins", plugin, "snapshotter"],
    };
    // To 1.7, none is the default one.
    let is_named = |name: &&str| !name.is_empty() || settings.version.0 > 1;
    let Some(name) = settings
        .get(keys)
        .as_str()
        .filter(is_named)
        .map(str::to_owned)
    else {
        return;
    };
    let (name, own) = (
        name.as_str(),
        format!("io.containerd.snapshotter.v1.{name}"),
    );
    let is_unset =
        ["devmapper", "blockfile"].contains(&name) && settings.get(&["plugins", &own]).is_null();
    let fix = format!("give it a table, plugins.{own:?}");
    settings.refuse_if(is_unset, keys, "this snapshotter is not set up", &fix);
    let is_proxied = !settings.get(&["proxy_plugins", name]).is_null()
        || (name == "soci" && settings.spec.containerd.soci);
    let message = "there is no such snapshotter";
    let fix = "use overlayfs, or give it a table in proxy_plugins";
    settings.refuse_if(
        !is_proxied && !BUILT_IN_SNAPSHOTTERS.contains(&name),
        keys,
        message,
        fix,
    );
}

fn runtimes(settings: &mut Settings, plugin: &str) {
    let table = ["plugins", plugin, "containerd", "runtimes"];
    let default = ["plugins", plugin, "containerd", "default_runtime_name"];
    let names = settings.names_in(&table);
    let (message, fix) = ("there is no such runtime", "give it a table in runtimes");
    let name = settings.get(&default).as_str();
    let undefined = name.filter(|name| *name != "runc" && !names.iter().any(|it| it == name));
    match (undefined, settings.has_nvidia_runtime) {
        (None, _) | (Some("nvidia"), Some(true)) => {}
        (Some("nvidia"), None) => {
            let message = "only an image with NVIDIA's runtime has this";
            settings.report(
                Weight::Likely,
                &default,
                message,
                "remove it; there it is the default",
            );
        }
        (Some(_), _) => settings.report(Weight::Value, &default, message, fix),
    }
    let old = "only the runtime io.containerd.runtime.v1.linux has this";
    for keys in [
        &["plugins", CRI, "systemd_cgroup"][..],
        &["plugins", CRI, "containerd", "no_pivot"],
    ] {
        let has_old = names
            .iter()
            .any(|it| is_old_runtime(&settings.get(&table)[it]));
        let fix = "remove it; nodeboot sets SystemdCgroup in the runtime's options";
        settings.refuse_if(*settings.get(keys) == true && !has_old, keys, old, fix);
    }
    for name in &names {
        let own = settings.get(&table)[name].clone();
        let at = |key| [&table[..], &[name, key]].concat();
        for key in ["runtime_engine", "runtime_root"] {
            let is_set = own[key].as_str().is_some_and(|it| !it.is_empty());
            settings.refuse_if(
                is_set && !is_old_runtime(&own),
                &at(key),
                old,
                "use its options",
            );
        }
        let (all, plain) = (
            "privileged_without_host_devices_all_devices_allowed",
            "privileged_without_host_devices",
        );
        let message = format!("this needs {plain}");
        settings.refuse_if(
            own[all] == true && own[plain] != true,
            &at(all),
            &message,
            "set that too",
        );
        settings.one_of(&at("io_type"), &["fifo", "streaming"]);
    }
}

fn is_old_runtime(runtime: &serde_json::Value) -> bool {
    runtime["runtime_type"] == "io.containerd.runtime.v1.linux"
}
