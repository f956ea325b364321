//! What would stop containerd or its CRI plugin in `containerd.config`. Sources in
//! containerd/containerd: the server's `config.go`, and the CRI plugin's.

mod cri;
mod fields;

use serde_json::Value;

use super::finding::{Finding, Program, Verdict, Weight};
use super::mending::Mending;
use super::table::Table;
use super::{Installed, types};
use crate::plan::go;
use crate::plan::inventory::Version;
use crate::plan::runtime::{self, CRI, IMAGES, RUNTIME};
use crate::spec::{Spec, ValueProblem};
use fields::Configuration;

static TABLE: Table = Table::new(include_str!("table.txt"));

const ONE: Version = Version(1, 7);
const TWO: Version = Version(2, 1);

/// Those of other plugins than CRI. `config dump` shows them as text.
const DURATIONS: [(&str, &str); 7] = [
    ("gc.v1.scheduler", "schedule_delay"),
    ("gc.v1.scheduler", "startup_delay"),
    ("image-verifier.v1.bindir", "per_verifier_timeout"),
    ("internal.v1.restart", "interval"),
    ("monitor.container.v1.restart", "interval"),
    ("nri.v1.nri", "plugin_registration_timeout"),
    ("nri.v1.nri", "plugin_request_timeout"),
];

pub fn judge(spec: &Spec, installed: Installed, mending: Mending, verdict: &mut Verdict) {
    let (own, version) = (&spec.containerd.config, installed.containerd);
    let program = Program {
        name: "containerd",
        // Whoever writes schema 3 has containerd 2.
        measured: if version.is_none() && runtime::schema(own, ONE).is_err() {
            &[TWO]
        } else {
            &[ONE, TWO]
        },
        published: &[Version(2, 2), Version(2, 3)],
    };
    let mending = if own.contains_key("imports") {
        Mending::Edits
    } else {
        mending
    };
    let judge = |known| findings(spec, version.unwrap_or(known), installed.has_nvidia_runtime);
    program.verdict(version, mending, &judge, verdict);
}

/// The user's settings, less those of a wrong type.
struct Settings<'a> {
    spec: &'a Spec,
    config: Value,
    version: Version,
    schema: u64,
    has_nvidia_runtime: Option<bool>,
    findings: Vec<Finding>,
}

impl Settings<'_> {
    fn get(&self, keys: &[&str]) -> &Value {
        keys.iter().fold(&self.config, |it, key| &it[key])
    }

    fn report(&mut self, weight: Weight, keys: &[&str], message: &str, fix: &str) {
        let keys = [&["containerd", "config"], keys].concat();
        let problem = ValueProblem::new(message, fix);
        self.findings.push(Finding::new(weight, problem, &keys));
    }

    fn refuse_if(&mut self, is_wrong: bool, keys: &[&str], message: &str, fix: &str) {
        if is_wrong {
            self.report(Weight::Value, keys, message, fix);
        }
    }

    fn one_of(&mut self, keys: &[&str], words: &[&str]) {
        let word = self.get(keys).as_str().filter(|it| !it.is_empty());
        let fix = format!("use one of {}", words.join(", "));
        self.refuse_if(
            word.is_some_and(|it| !words.contains(&it)),
            keys,
            "this is unknown",
            &fix,
        );
    }

    fn duration(&mut self, keys: &[&str]) {
        let text = self.get(keys).as_str().filter(|it| !it.is_empty());
        let problem = types::wrong_type("duration");
        let is_wrong = text.is_some_and(|it| go::duration(it).is_none());
        self.refuse_if(is_wrong, keys, &problem.message, &problem.fix);
    }

    fn names_in(&self, keys: &[&str]) -> Vec<String> {
        let table = self.get(keys).as_object().into_iter();
        table.flat_map(|it| it.keys().cloned()).collect()
    }
}

fn findings(spec: &Spec, version: Version, has_nvidia_runtime: Option<bool>) -> Vec<Finding> {
    let (own, mut findings) = (&spec.containerd.config, Vec::new());
    let chosen = match runtime::schema(own, version) {
        Ok(schema) => schema.into(),
        Err(problem) => {
            let weight = Weight::Value;
            return vec![Finding { weight, problem }];
        }
    };
    let schema = own.get("version").and_then(Value::as_u64).unwrap_or(chosen);
    let fields = Configuration { version, schema };
    let config = types::check_table(own, (&["containerd", "config"], ""), &fields, &mut findings);
    // Migrating schema 2 puts `bin_dir` in the place of a `bin_dirs` that is no list.
    let is_replaced = |it: &&mut Finding| it.problem.path.last().is_some_and(|it| it == "bin_dirs");
    for finding in findings
        .iter_mut()
        .filter(is_replaced)
        .filter(|_| schema < 3)
    {
        finding.weight = finding.weight.min(Weight::Doubt);
    }
    let mut settings = Settings {
        spec,
        config,
        version,
        schema,
        has_nvidia_runtime,
        findings,
    };
    server(&mut settings);
    plugins(&mut settings);
    cri::check(&mut settings);
    settings.findings
}

fn server(settings: &mut Settings) {
    if !(2..=3).contains(&settings.schema) {
        let message = "nodeboot's own settings are for schemas 2 and 3";
        let weight = if settings.schema > 3 && settings.version.0 > 1 {
            Weight::Unknown
        } else {
            Weight::Doubt
        };
        settings.report(
            weight,
            &["version"],
            message,
            "write 2 or 3, or leave it out",
        );
    }
    let levels = [
        "trace", "debug", "info", "warn", "warning", "error", "fatal", "panic",
    ];
    if let Some(Value::String(level)) = settings.config.pointer_mut("/debug/level") {
        level.make_ascii_lowercase();
    }
    settings.one_of(&["debug", "level"], &levels);
    settings.one_of(&["debug", "format"], &["text", "json"]);
    let folder = |key, usual| {
        settings
            .get(&[key])
            .as_str()
            .filter(|it| !it.is_empty())
            .unwrap_or(usual)
    };
    let is_shared = folder("root", runtime::ROOT) == folder("state", runtime::STATE);
    let key = if settings.get(&["root"]).is_null() {
        "state"
    } else {
        "root"
    };
    settings.refuse_if(
        is_shared,
        &[key],
        "root and state are one folder",
        "give each its own",
    );
    for (plugin, key) in DURATIONS {
        settings.duration(&["plugins", &format!("io.containerd.{plugin}"), key]);
    }
    for name in settings.names_in(&["timeouts"]) {
        let keys = ["timeouts", &name];
        settings.duration(&keys);
        settings.refuse_if(
            *settings.get(&keys) == "",
            &keys,
            "this is empty",
            "remove it",
        );
    }
    let keys = ["metrics", "address"];
    let lacks_port =
        (settings.get(&keys).as_str()).is_some_and(|it| !it.is_empty() && !it.contains(':'));
    settings.refuse_if(
        lacks_port,
        &keys,
        "this has no port",
        "write it as 127.0.0.1:1338",
    );
    let keys = [
        "plugins",
        "io.containerd.gc.v1.scheduler",
        "pause_threshold",
    ];
    let is_whole = settings.get(&keys).is_i64() && settings.version.0 < 2;
    settings.refuse_if(
        is_whole,
        &keys,
        "this has no decimal point",
        "write it as 0.02",
    );
    for name in settings.names_in(&["proxy_plugins"]) {
        let keys = ["proxy_plugins", &name, "type"];
        let is_ours = name == "soci" && settings.spec.containerd.soci;
        let is_missing = settings.get(&keys).as_str().is_none_or(str::is_empty) && !is_ours;
        settings.refuse_if(
            is_missing,
            &keys[..2],
            "this has no type",
            "add type = \"snapshot\"",
        );
        settings.one_of(&keys, &["snapshot", "content", "diff", "sandbox"]);
    }
}

fn plugins(settings: &mut Settings) {
    let is_one = settings.version.0 < 2;
    for list in ["disabled_plugins", "required_plugins"] {
        let names = settings
            .get(&[list])
            .as_array()
            .cloned()
            .unwrap_or_default();
        for name in names.iter().filter_map(Value::as_str) {
            let message = "a plugin goes by its whole name";
            let fix = format!("write it as {CRI}");
            settings.refuse_if(is_short(name, is_one), &[list], message, &fix);
            let is_cri = name == CRI || (!is_one && [IMAGES, RUNTIME].contains(&name));
            let message =
                "the kubelet needs the CRI plugin, and without that it is as good as down";
            settings.refuse_if(
                is_cri && list == "disabled_plugins",
                &[list],
                message,
                "remove it",
            );
        }
    }
    for name in fields::plugin_names(settings.spec).filter(|it| is_one && is_short(it, is_one)) {
        let fix = format!("write it as plugins.\"{CRI}\", with the quotes");
        settings.report(
            Weight::Value,
            &["plugins", name],
            "a plugin goes by its whole name",
            &fix,
        );
    }
}

fn is_short(plugin: &str, is_one: bool) -> bool {
    if is_one {
        !plugin.starts_with("io.containerd.") || plugin.split('.').count() < 4
    } else {
        !plugin.contains('.')
    }
}
