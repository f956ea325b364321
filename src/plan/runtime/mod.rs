//! containerd's configuration, in the schema that its version and the user's own keys call for.

mod base_spec;
mod yielding;

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::file::{Content, File};
use super::inputs::Inputs;
use super::inventory::Version;
use super::masking::mask_document;
use super::resource::{Command, Condition};
use crate::document::json::{merge_patch, pretty};
use crate::document::toml;
use crate::spec::{DerivedFact, KeyProblem, ValueProblem};

pub(super) use yielding::{has_inline_hosts, pulls_by_transfer};

pub const UNIT: &str = "containerd.service";
pub const SOCKET: &str = "/run/containerd/containerd.sock";
pub const SOCI_SOCKET: &str = "/run/soci-snapshotter-grpc/soci-snapshotter-grpc.sock";
pub const CONFIG: &str = "/etc/containerd/config.toml";
pub const ROOT: &str = "/var/lib/containerd";
pub(super) const STATE: &str = "/run/containerd";
pub(super) const CNI_FOLDER: &str = "/opt/cni/bin";
pub(super) const HOSTS_FOLDER: &str = "/etc/containerd/certs.d";
const BASE_SPEC: &str = "/etc/containerd/base-runtime-spec.json";
const SOCI_DROP_IN: &str = "/etc/systemd/system/containerd.service.d/10-soci-snapshotter.conf";
const SOCI_CONFIG: &str = "/etc/soci-snapshotter-grpc/config.toml";
const SOCI_UNIT: &str = "soci-snapshotter.service";
pub const NVIDIA_RUNTIME: &str = "/usr/bin/nvidia-container-runtime";

/// Schema 3 divides schema 2's one plugin in two.
pub(super) const CRI: &str = "io.containerd.grpc.v1.cri";
pub(super) const IMAGES: &str = "io.containerd.cri.v1.images";
pub(super) const RUNTIME: &str = "io.containerd.cri.v1.runtime";

/// Where a flavor's image keeps what containerd needs.
pub struct Image {
    pub runc: &'static str,
    pub sandbox_image: &'static str,
    pub sandbox_archive: &'static str,
}

pub struct Containerd<'a> {
    inputs: &'a Inputs<'a>,
    image: Image,
    pub uses_soci: bool,
}

impl<'a> Containerd<'a> {
    pub fn new(inputs: &'a Inputs<'a>, image: Image) -> Self {
        let host = inputs.host;
        let uses_soci = inputs.spec.containerd.soci
            && host.cpus() >= Some(4)
            && host.memory_mib() >= Some(7 << 10);
        Self {
            inputs,
            image,
            uses_soci,
        }
    }

    pub fn files(&self) -> Result<Vec<File>, KeyProblem> {
        let own = &self.inputs.spec.containerd;
        let schema = schema(&own.config, self.version())?;
        let (config, base_spec) = (self.defaults(schema), base_spec::stock());
        let as_json = |spec: &Value| Ok(pretty(spec));
        let mut files = vec![
            file(CONFIG, config, &own.config, as_toml)?,
            file(BASE_SPEC, base_spec, &own.base_runtime_spec, as_json)?,
        ];
        if self.uses_soci {
            let ordering = format!("[Unit]\nRequires={SOCI_UNIT}\nAfter={SOCI_UNIT}\n");
            files.push(File::text(SOCI_DROP_IN, ordering, UNIT));
            files.push(File::text(SOCI_CONFIG, as_toml(&soci_settings())?, UNIT));
        }
        Ok(files)
    }

    /// The image's copy of the sandbox image is unpacked only for the default snapshotter.
    pub fn sandbox_import(&self, kubelet_unit: &str) -> Option<Command> {
        let archive = Some(self.image.sandbox_archive).filter(|_| self.uses_soci)?;
        if !self.inputs.host.exists(archive) {
            (self.inputs).warn(format!("there is no {archive} to import for SOCI"));
            return None;
        }
        let words = "--namespace k8s.io images import --snapshotter soci \
                     --discard-unpacked-layers=false --local";
        Some(Command {
            summary: "ctr images import",
            program: "ctr",
            arguments: words
                .split(' ')
                .chain([archive])
                .map(str::to_owned)
                .collect(),
            timeout: Duration::from_secs(120),
            condition: Condition::BeforeStartOf(kubelet_unit.to_owned()),
        })
    }

    fn version(&self) -> Version {
        Version::of(self.inputs.facts, DerivedFact::ContainerdVersion)
    }

    fn defaults(&self, schema: u8) -> Value {
        let (name, program) = if self.inputs.host.exists(NVIDIA_RUNTIME) {
            ("nvidia", NVIDIA_RUNTIME)
        } else {
            ("runc", self.image.runc)
        };
        let kubelet = Version::of(self.inputs.facts, DerivedFact::KubeletVersion);
        let mut runtime = json!({
            "enable_cdi": kubelet >= Version(1, 32),
            "cni": yielding::cni(self.inputs.spec, self.version()),
            "containerd": {
                "default_runtime_name": name,
                "runtimes": { name: {
                    "runtime_type": "io.containerd.runc.v2",
                    "base_runtime_spec": BASE_SPEC,
                    "options": { "BinaryName": program, "SystemdCgroup": true },
                } },
            },
        });
        let (soci, sandbox) = (self.uses_soci, self.image.sandbox_image);
        let registry = json!({ "config_path": yielding::hosts_folders(self.inputs.spec, self.version(), soci) });
        let mut unpacking = json!({
            "discard_unpacked_layers": true,
            "snapshotter": soci.then_some("soci"),
            "disable_snapshot_annotations": soci.then_some(false),
        });
        let plugins = if schema == 2 {
            let rest =
                json!({ "containerd": unpacking, "registry": registry, "sandbox_image": sandbox });
            merge_patch(&mut runtime, &rest);
            json!({ CRI: runtime })
        } else {
            let rest = json!({ "registry": registry, "pinned_images": { "sandbox": sandbox } });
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
            "root": ROOT,
            "state": STATE,
            "grpc": { "address": SOCKET },
        });
        let where_due = json!({ "plugins": plugins, "proxy_plugins": soci.then_some(proxy) });
        merge_patch(&mut config, &where_due);
        config
    }
}

/// containerd 2 migrates schema 2 as it loads it, so nothing needs converting here.
pub(super) fn schema(own: &Map<String, Value>, version: Version) -> Result<u8, KeyProblem> {
    let has = |plugin| {
        own.get("plugins")
            .is_some_and(|all| all.get(plugin).is_some())
    };
    let wants_3 = has(IMAGES) || has(RUNTIME) || own.get("version") == Some(&3.into());
    match version {
        Version(2.., _) if wants_3 || own.is_empty() => Ok(3),
        _ if wants_3 => {
            let message = format!("this is schema 3, which containerd {version} cannot read");
            let fix = format!("write version = 2 and plugins.\"{CRI}\", or use a newer image");
            Err(ValueProblem::new(message, fix).at(&["containerd", "config"]))
        }
        _ => Ok(2),
    }
}

/// The files that it may write.
pub fn paths(has_soci: bool) -> Vec<&'static str> {
    let of_soci = has_soci.then_some([SOCI_DROP_IN, SOCI_CONFIG]);
    Vec::from_iter(
        [CONFIG, BASE_SPEC]
            .into_iter()
            .chain(of_soci.into_iter().flatten()),
    )
}

/// The programs that containerd is told to run containers with, if `files` configure it.
pub fn programs_in(files: &[File]) -> Vec<String> {
    let config = files.iter().filter(|file| file.path == CONFIG);
    let text = String::from_iter(config.map(|file| file.content.masked()));
    let values = text
        .lines()
        .filter_map(|it| it.strip_prefix("BinaryName = "));
    let names = values.map(|value| value.trim_matches(['"', '\'']).to_owned());
    names.filter(|name| !name.is_empty()).collect()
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

/// The user's `settings` over nodeboot's `document`. It is private if it may hold a secret.
fn file(
    path: &str,
    mut document: Value,
    settings: &Map<String, Value>,
    render: fn(&Value) -> Result<String, KeyProblem>,
) -> Result<File, KeyProblem> {
    let settings = Value::from(settings.clone());
    merge_patch(&mut document, &settings);
    let text = render(&document)?;
    // The defaults have no secret, and searching them would be a sixth of a boot's instructions.
    let masked = (mask_document(&settings) != settings).then(|| mask_document(&document));
    let content = match masked.filter(|masked| *masked != document) {
        Some(masked) => {
            let masked = render(&masked)?;
            Content::Private { text, masked }
        }
        None => Content::Text(text),
    };
    Ok(File::new(path, content, Some(UNIT)))
}

pub(super) fn as_toml(config: &Value) -> Result<String, KeyProblem> {
    toml::from_json(config).map_err(|error| {
        let problem = ValueProblem::new(
            format!("TOML cannot hold this: {error}"),
            "remove the value",
        );
        problem.at(&["containerd", "config"])
    })
}
