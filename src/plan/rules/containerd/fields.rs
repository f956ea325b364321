//! The fields of containerd's configuration, in each version and schema.

use super::{ONE, TABLE, TWO};
use crate::document::problem::nearest;
use crate::plan::inventory::Version;
use crate::plan::rules::types::Fields;
use crate::plan::runtime::{CRI, IMAGES, RUNTIME};
use crate::spec::{Spec, ValueProblem};

/// The keys that containerd 2 moves from schema 2's plugin to the one for images.
const OF_IMAGES: [&str; 9] = [
    "registry",
    "image_decryption",
    "max_concurrent_downloads",
    "image_pull_progress_timeout",
    "image_pull_with_sync_fs",
    "stats_collect_period",
    "containerd/snapshotter",
    "containerd/disable_snapshot_annotations",
    "containerd/discard_unpacked_layers",
];

pub struct Configuration {
    pub version: Version,
    pub schema: u64,
}

pub fn plugin_names(spec: &Spec) -> impl Iterator<Item = &str> {
    let plugins = spec.containerd.config.get("plugins");
    let plugins = plugins.and_then(|it| it.as_object()).into_iter();
    plugins.flat_map(|it| it.keys().map(String::as_str))
}

/// Where schema 3 has what schema 2 has at `path` in its one CRI plugin.
fn migrated(path: &str) -> String {
    let top = path.split('/').next().unwrap_or_default();
    if path == "sandbox_image" {
        format!("plugins/{IMAGES}/pinned_images/*")
    } else if OF_IMAGES.contains(&top) || OF_IMAGES.contains(&path) {
        format!(
            "plugins/{IMAGES}/{}",
            path.trim_start_matches("containerd/")
        )
    } else {
        format!("plugins/{RUNTIME}/{path}")
    }
}

fn in_cri(path: &str) -> Option<&str> {
    path.strip_prefix("plugins/")?
        .strip_prefix(CRI)?
        .strip_prefix('/')
}

impl Fields for Configuration {
    fn kind(&self, path: &str) -> Option<&'static str> {
        let get = |path: &str, version| TABLE.get("field", path, version);
        if self.version.0 < 2 {
            return get(path, ONE).or_else(|| unlisted(path));
        }
        let moved = in_cri(path).filter(|_| self.schema < 3).map(migrated);
        (get(path, TWO).or_else(|| get(&moved?, TWO))).or_else(|| unlisted(path))
    }

    fn stray(&self, parent: &str, name: &str) -> ValueProblem {
        let path = format!("{parent}/{name}");
        let moved = in_cri(&path).map(migrated).filter(|_| self.schema >= 3);
        let known = TABLE.fields_in(parent).map(|it| it.name);
        let fix = match (moved, nearest(name, known)) {
            (Some(moved), _) if TABLE.get("field", &moved, TWO).is_some() => {
                let steps = moved.replace('*', "sandbox");
                let steps = steps.split('/').map(|it| {
                    if it.contains('.') {
                        format!("{it:?}")
                    } else {
                        it.to_owned()
                    }
                });
                format!(
                    "this file is in schema 3, so move it to {}",
                    Vec::from_iter(steps).join(".")
                )
            }
            (_, Some(meant)) if meant != name => format!("write {meant}"),
            _ => "remove it, unless your containerd has it".to_owned(),
        };
        let was_known = TABLE
            .get("field", path.trim_start_matches('/'), ONE)
            .is_some();
        let which = if was_known { " 2" } else { "" };
        let message = format!("containerd{which} has no such key here, and would ignore it");
        ValueProblem::new(message, fix)
    }

    fn advice_on_references(&self) -> &'static str {
        "give a registry's credentials under [registries], or else write the value itself"
    }
}

/// What `config dump` does not show: lists of tables, and plugins that not every build has.
fn unlisted(path: &str) -> Option<&'static str> {
    let plugin = path.strip_prefix("plugins/io.containerd.")?;
    let is_open = matches!(
        plugin,
        "transfer.v1.local/unpack_config" | "nri.v1.nri/default_validator" | "snapshotter.v1.zfs"
    ) || plugin.starts_with("internal.v1.tracing/")
        || plugin.starts_with("tracing.processor.v1.otlp/");
    is_open.then_some("any")
}
