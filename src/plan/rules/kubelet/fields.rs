//! `kubelet.config` against the fields of KubeletConfiguration.

use serde_json::{Map, Value};

use super::settings::Settings;
use super::{TABLE, flags};
use crate::document::problem::nearest;
use crate::plan::inventory::Version;
use crate::plan::rules::types::{self, Fields};
use crate::spec::ValueProblem;

/// What people put in `kubelet.config`, and the key that nodeboot has for it.
const OWN_KEYS: [(&str, &str); 6] = [
    ("taints", "taints"),
    ("nodeTaints", "taints"),
    ("labels", "labels"),
    ("nodeLabels", "labels"),
    ("annotations", "annotations"),
    ("flags", "flags"),
];

pub fn apply(settings: &mut Settings, config: &Map<String, Value>) {
    let (fields, place) = (Configuration(settings.version), ["kubelet", "config"]);
    let sound = types::check_table(config, (&place, ""), &fields, &mut settings.findings);
    settings.configure(sound);
}

struct Configuration(Version);

impl Fields for Configuration {
    fn kind(&self, path: &str) -> Option<&'static str> {
        TABLE.get("field", path, self.0)
    }

    fn stray(&self, parent: &str, name: &str) -> ValueProblem {
        let known = Vec::from_iter(TABLE.fields_in(parent));
        if let Some(later) = known.iter().find(|it| it.name == name) {
            let message = format!("the kubelet ignores this before {}", later.versions.start());
            return ValueProblem::new(message, "remove it, or use a later kubelet");
        }
        let is_same = |known: &str| {
            let plain = |it: &str| it.to_ascii_lowercase().replace(['-', '_'], "");
            plain(known) == plain(name)
        };
        let own = || {
            let (_, key) = OWN_KEYS.iter().find(|it| is_same(it.0))?;
            Some(format!(
                "move it to kubelet.{key}, or in a NodeConfig to the kubelet's flags"
            ))
        };
        let of_flag = || {
            let flag = TABLE.rows("flag ").find(|it| is_same(it.name))?.name;
            Some(match flags::field_of(flag) {
                Some(field) => format!("write {}", field.replace('/', ".")),
                None => format!("give it in kubelet.flags, as --{flag}"),
            })
        };
        let elsewhere = || {
            let mut all = TABLE.rows("field ");
            let path = all
                .find(|it| it.name.rsplit('/').next() == Some(name))?
                .name;
            Some(format!(
                "move it to kubelet.config.{}",
                path.replace('/', ".")
            ))
        };
        let respelt = || {
            Some(format!(
                "write {}",
                nearest(name, known.iter().map(|it| it.name))?
            ))
        };
        let fix = own().or_else(of_flag).or_else(elsewhere).or_else(respelt);
        ValueProblem::new(
            "the kubelet has no such field, and would ignore it",
            fix.unwrap_or("remove it".to_owned()),
        )
    }

    fn advice_on_references(&self) -> &'static str {
        "write the value itself, or give a drop-in in [[files]]"
    }
}
