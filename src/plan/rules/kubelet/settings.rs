//! The settings that a kubelet ends up with, and which of them the user gave.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{LAST_MEASURED, TABLE};
use crate::document::json::merge_patch;
use crate::document::problem::{MOST_PROBLEMS, nearest};
use crate::plan::flavor::Flavor;
use crate::plan::go;
use crate::plan::inventory::Version;
use crate::plan::rules::finding::{Finding, Weight};
use crate::spec::{Kubelet, ValueProblem};

/// Fields are named by their paths, such as `authorization/mode`.
pub struct Settings {
    pub version: Version,
    pub findings: Vec<Finding>,
    /// nodeboot works `kubeReserved` out from the machine.
    pub reserves_by_size: bool,
    /// The user's configuration reaches the kubelet in a file of its own.
    pub has_drop_in: bool,
    merged: Value,
    configured: Value,
    /// The fields that flags set, and the place of the flag.
    flagged: BTreeMap<String, usize>,
    /// What the user leaves out is not set by a distribution either.
    pub is_base_known: bool,
}

/// A key of a map may hold slashes of its own, so a path has two steps at most.
fn at<'a>(document: &'a Value, field: &str) -> &'a Value {
    field.splitn(2, '/').fold(document, |it, key| &it[key])
}

impl Settings {
    pub fn new(flavor: &dyn Flavor, kubelet: &Kubelet, version: Version) -> Self {
        let defaults = flavor.kubelet_defaults(kubelet, version);
        Self {
            has_drop_in: flavor.drop_in_reader().is_some(),
            version,
            findings: Vec::new(),
            reserves_by_size: defaults.as_ref().is_some_and(|it| it.reserves_by_size),
            is_base_known: defaults.is_some(),
            merged: defaults.map_or(json!({}), |it| it.config),
            configured: Value::Null,
            flagged: BTreeMap::new(),
        }
    }

    pub fn configure(&mut self, config: Value) {
        merge_patch(&mut self.merged, &config);
        self.configured = config;
    }

    /// A flag replaces the field, and adds to what the same flag gave earlier.
    pub fn set_by_flag(&mut self, field: &str, value: Value, place: usize) {
        let is_repeat = self.flagged.insert(field.to_owned(), place).is_some();
        let slot = field.splitn(2, '/').fold(&mut self.merged, |table, key| {
            if !table.is_object() {
                *table = json!({});
            }
            &mut table[key]
        });
        match (slot, value) {
            (Value::Array(items), Value::Array(more)) if is_repeat => items.extend(more),
            (Value::Object(pairs), Value::Object(more)) if is_repeat => pairs.extend(more),
            (slot, value) => *slot = value,
        }
    }

    pub fn since(&self, minor: u32) -> bool {
        self.version >= Version(1, minor)
    }

    /// The type of a flag, cipher or gate. A later kubelet is taken to have the last one's.
    pub fn offered(&self, group: &str, name: &str) -> Option<&'static str> {
        TABLE.get(group, name, self.version.min(LAST_MEASURED))
    }

    pub fn get(&self, field: &str) -> &Value {
        at(&self.merged, field)
    }

    /// `None` if it is empty, which in a file asks for the default.
    pub fn text(&self, field: &str) -> Option<String> {
        let text = self.get(field).as_str();
        Some(text.filter(|it| !it.is_empty())?.to_owned())
    }

    pub fn texts(&self, field: &str) -> Vec<String> {
        let items = self.get(field).as_array().into_iter().flatten();
        items
            .filter_map(|it| Some(it.as_str()?.to_owned()))
            .collect()
    }

    pub fn pairs(&self, field: &str) -> Vec<(String, String)> {
        let pairs = self.get(field).as_object().into_iter().flatten();
        let pairs = pairs.filter_map(|(key, it)| Some((key.clone(), it.as_str()?.to_owned())));
        pairs.collect()
    }

    /// A number, or a duration in seconds.
    pub fn number(&self, field: &str) -> Option<f64> {
        let value = self.get(field);
        value.as_f64().or_else(|| go::duration(value.as_str()?))
    }

    /// For a field whose zero in a file asks for the default. It does not in a flag, nor in a
    /// drop-in before kubelet 1.32.
    pub fn nonzero(&self, field: &str) -> Option<f64> {
        let is_literal = self.is_flagged(field) || (self.has_drop_in && !self.since(32));
        self.number(field).filter(|it| *it != 0.0 || is_literal)
    }

    pub fn is_on(&self, field: &str, usual: bool) -> bool {
        self.get(field).as_bool().unwrap_or(usual)
    }

    /// Whether it has anything but Go's zero value.
    pub fn is_set(&self, field: &str) -> bool {
        match self.get(field) {
            Value::Array(items) => !items.is_empty(),
            Value::Object(pairs) => !pairs.is_empty(),
            Value::String(text) => !text.is_empty() && go::duration(text) != Some(0.0),
            Value::Bool(is_on) => *is_on,
            other => other.as_f64().is_some_and(|it| it != 0.0),
        }
    }

    /// A gate that has gone guards nothing. Each that the rules ask for was on by then.
    pub fn has_gate(&self, name: &str) -> bool {
        let Some(state) = self.offered("gate", name) else {
            return true;
        };
        let gates = self.get("featureGates");
        // The table has no stages, but a gate that is off is alpha far more often than not.
        let all = if state == "off" {
            "AllAlpha"
        } else {
            "AllBeta"
        };
        let of_all = gates[all]
            .as_bool()
            .filter(|_| !state.starts_with("always"));
        (gates[name].as_bool().or(of_all)).unwrap_or(state.ends_with("on"))
    }

    /// The keys under which the user gave this field, if that was done.
    fn keys(&self, field: &str) -> Option<Vec<String>> {
        let top = field.split('/').next().unwrap_or_default();
        let keys = match self.flagged.get(field).or(self.flagged.get(top)) {
            Some(place) => vec!["flags".to_owned(), place.to_string()],
            None if at(&self.configured, field).is_null() => return None,
            None => ["config"]
                .into_iter()
                .chain(field.splitn(2, '/'))
                .map(str::to_owned)
                .collect(),
        };
        Some([vec!["kubelet".to_owned()], keys].concat())
    }

    /// The search for the word that was meant is slow, and whoever has many wrong needs none.
    pub fn nearest<'a>(
        &self,
        typed: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Option<&'a str> {
        (self.findings.len() < 5).then(|| nearest(typed, known))?
    }

    pub fn is_flagged(&self, field: &str) -> bool {
        self.flagged.contains_key(field)
    }

    pub fn is_given(&self, field: &str) -> bool {
        self.keys(field).is_some()
    }

    /// Blames the first of `fields` that the user gave.
    pub fn report(&mut self, mut weight: Weight, fields: &[&str], message: &str, fix: &str) {
        let Some(keys) = fields.iter().find_map(|it| self.keys(it)) else {
            return;
        };
        let has_group = ["AllAlpha", "AllBeta"]
            .iter()
            .any(|it| !self.get("featureGates")[it].is_null());
        let is_open = |field: &&str| {
            !self.is_given(field)
                && (!self.is_base_known || (has_group && field.starts_with("featureGates")))
        };
        if fields.iter().any(is_open) {
            weight = weight.min(Weight::Likely);
        }
        if self.findings.len() < MOST_PROBLEMS {
            let keys = Vec::from_iter(keys.iter().map(String::as_str));
            let problem = ValueProblem::new(message, fix);
            self.findings.push(Finding::new(weight, problem, &keys));
        }
    }

    /// The kubelet stops if `is_wrong`, because of these fields together.
    pub fn refuse_if(&mut self, is_wrong: bool, fields: &[&str], message: &str, fix: &str) {
        let weight = if fields.len() > 1 {
            Weight::Clash
        } else {
            Weight::Value
        };
        if is_wrong {
            self.report(weight, fields, message, fix);
        }
    }

    pub fn need_gate(&mut self, is_used: bool, field: &str, gate: &str) {
        if is_used && !self.has_gate(gate) {
            let message = format!("{} needs the feature gate {gate}", field.replace('/', "."));
            let fields = [field, &format!("featureGates/{gate}")];
            self.report(
                Weight::Clash,
                &fields,
                &message,
                "turn that on, or remove this",
            );
        }
    }

    /// Returns whether `word`, which is from `field`, is one of `known`.
    pub fn one_of(&mut self, weight: Weight, field: &str, word: &str, known: &[&str]) -> bool {
        if known.contains(&word) {
            return true;
        }
        let fix = match self.nearest(word, known.iter().copied()) {
            Some(meant) => format!("write {meant}"),
            None => format!("use one of {}", known.join(", ")),
        };
        let top = field.split('/').next().unwrap_or_default();
        let message = format!("{top} has no \"{:.64}\"", word.escape_debug().to_string());
        self.report(weight, &[field], &message, &fix);
        false
    }
}
