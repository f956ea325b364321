//! containerd's configuration, in the schema that its version and the user's own keys call for.

use serde_json::{Value, json};

use super::image::{NVIDIA_RUNTIME, PAUSE_ARCHIVE, Version};
use super::{Node, RUNTIME_UNIT, file, pretty, runtime_spec};
use crate::host::progress;
use crate::kubelet::setup::{Content, File, merge_patch};
use crate::spec::fact::DerivedFact;
use crate::spec::{KeyProblem, ValueProblem};

pub const SOCKET: &str = "/run/containerd/containerd.sock";
pub const SOCI_SOCKET: &str = "/run/soci-snapshotter-grpc/soci-snapshotter-grpc.sock";
const BASE_SPEC: &str = "/etc/containerd/base-runtime-spec.json";
const SOCI_UNIT: &str = "soci-snapshotter.service";
const SANDBOX_IMAGE: &str = "localhost/kubernetes/pause:latest";

/// Schema 3 divides schema 2's one plugin in two.
const CRI: &str = "io.containerd.grpc.v1.cri";
const IMAGES: &str = "io.containerd.cri.v1.images";
const RUNTIME: &str = "io.containerd.cri.v1.runtime";

/// Keys under which a registry's credentials are given.
const SECRET_KEYS: [&str; 4] = ["auth", "auths", "header", "headers"];

pub fn uses_soci(node: &Node) -> bool {
    let is_large = node.image.cpus >= 4 && node.image.memory_mib >= Some(7 << 10);
    node.spec.containerd.soci && is_large
}

pub fn files(node: &Node) -> Result<Vec<File>, KeyProblem> {
    let own = &node.spec.containerd;
    let mut config = defaults(node, schema(node)?);
    merge_patch(&mut config, &own.config.clone().into());
    let mut config_file = file(
        "/etc/containerd/config.toml",
        as_toml(&config)?,
        RUNTIME_UNIT,
    );
    if let Content::Text(text) = &config_file.content
        && holds_secret(&config)
    {
        config_file.content = Content::Private(text.clone());
    }
    let mut base_spec = runtime_spec::stock();
    merge_patch(&mut base_spec, &own.base_runtime_spec.clone().into());
    let mut files = vec![
        config_file,
        file(BASE_SPEC, pretty(&base_spec), RUNTIME_UNIT),
    ];
    if uses_soci(node) {
        let ordering = format!("[Unit]\nRequires={SOCI_UNIT}\nAfter={SOCI_UNIT}\n");
        let drop_in = format!("/etc/systemd/system/{RUNTIME_UNIT}.d/10-soci-snapshotter.conf");
        files.push(file(&drop_in, ordering, RUNTIME_UNIT));
        let path = "/etc/soci-snapshotter-grpc/config.toml";
        files.push(file(path, as_toml(&soci_settings())?, RUNTIME_UNIT));
    }
    Ok(files)
}

/// The image's copy of the sandbox image is unpacked only for the default snapshotter.
pub fn pause_import(node: &Node) -> Option<Vec<String>> {
    if uses_soci(node) && !node.image.has_pause_archive {
        progress::warn(format!("there is no {PAUSE_ARCHIVE} to import for SOCI"));
    }
    let command = "ctr --namespace k8s.io images import --snapshotter soci \
                   --discard-unpacked-layers=false --local";
    let words = command.split(' ').chain([PAUSE_ARCHIVE]).map(str::to_owned);
    (uses_soci(node) && node.image.has_pause_archive).then(|| words.collect())
}

/// containerd 2 migrates schema 2 as it loads it, so nothing needs converting here.
fn schema(node: &Node) -> Result<u8, KeyProblem> {
    let own = &node.spec.containerd.config;
    let has = |plugin| {
        own.get("plugins")
            .is_some_and(|all| all.get(plugin).is_some())
    };
    let wants_3 = has(IMAGES) || has(RUNTIME) || own.get("version") == Some(&3.into());
    match Version::found(node.facts, DerivedFact::ContainerdVersion) {
        Version(2.., _) if wants_3 || own.is_empty() => Ok(3),
        Version(major, minor) if wants_3 => {
            let message = format!("this is schema 3, which containerd {major}.{minor} cannot read");
            let fix = format!("write version = 2 and plugins.\"{CRI}\", or use a newer image");
            Err(ValueProblem::new(message, fix).at(&["containerd", "config"]))
        }
        _ => Ok(2),
    }
}

fn defaults(node: &Node, schema: u8) -> Value {
    let (name, program) = match node.image.has_nvidia_runtime {
        true => ("nvidia", NVIDIA_RUNTIME),
        false => ("runc", "/usr/sbin/runc"),
    };
    let mut runtime = json!({
        "enable_cdi": node.version >= Version(1, 32),
        "cni": { "bin_dir": "/opt/cni/bin", "conf_dir": "/etc/cni/net.d" },
        "containerd": {
            "default_runtime_name": name,
            "runtimes": { name: {
                "runtime_type": "io.containerd.runc.v2",
                "base_runtime_spec": BASE_SPEC,
                "options": { "BinaryName": program, "SystemdCgroup": true },
            } },
        },
    });
    let soci = uses_soci(node);
    let registry = json!({ "config_path": "/etc/containerd/certs.d:/etc/docker/certs.d" });
    let mut unpacking = json!({
        "discard_unpacked_layers": true,
        "snapshotter": soci.then_some("soci"),
        "disable_snapshot_annotations": soci.then_some(false),
    });
    let plugins = if schema == 2 {
        let rest = json!({ "containerd": unpacking, "registry": registry, "sandbox_image": SANDBOX_IMAGE });
        merge_patch(&mut runtime, &rest);
        json!({ CRI: runtime })
    } else {
        let rest = json!({ "registry": registry, "pinned_images": { "sandbox": SANDBOX_IMAGE } });
        merge_patch(&mut unpacking, &rest);
        json!({ IMAGES: unpacking, RUNTIME: runtime })
    };
    let proxy = json!({ "soci": {
        "type": "snapshot",
        "address": SOCI_SOCKET,
        "exports": { "root": "/var/lib/soci-snapshotter-grpc" },
    } });
    let mut config = json!({
        "version": schema,
        "root": "/var/lib/containerd",
        "state": "/run/containerd",
        "grpc": { "address": SOCKET },
    });
    let where_due = json!({ "plugins": plugins, "proxy_plugins": soci.then_some(proxy) });
    merge_patch(&mut config, &where_due);
    config
}

fn soci_settings() -> Value {
    json!({
        "debug": false,
        "content_store": { "type": "containerd" },
        "cri_keychain": { "enable_keychain": true, "image_service_path": SOCKET },
        "pull_modes": { "parallel_pull_unpack": {
            "enable": true,
            "concurrent_download_chunk_size": "16mb",
            "discard_unpacked_layers": true,
            "max_concurrent_downloads": -1,
            "max_concurrent_downloads_per_image": 20,
            "max_concurrent_unpacks": -1,
            "max_concurrent_unpacks_per_image": 12,
            "decompress_streams": { "gzip": { "path": "/usr/bin/unpigz", "args": ["-d", "-c"] } },
        } },
    })
}

fn holds_secret(config: &Value) -> bool {
    let mut entries = config.as_object().into_iter().flatten();
    entries.any(|(key, value)| SECRET_KEYS.contains(&key.as_str()) || holds_secret(value))
}

fn as_toml(config: &Value) -> Result<String, KeyProblem> {
    let text = toml::Table::try_from(config).and_then(|table| toml::to_string_pretty(&table));
    text.map_err(|error| {
        let problem = ValueProblem::new(
            format!("TOML cannot hold this: {error}"),
            "remove the value",
        );
        problem.at(&["containerd", "config"])
    })
}
