//! `kubelet.flags` against the kubelet's own, and the fields that they set.

use std::net::IpAddr;

use serde_json::{Map, Value};

use super::settings::Settings;
use super::{LAST_MEASURED, TABLE};
use crate::document::problem::MOST_PROBLEMS;
use crate::input::call::bootstrap;
use crate::plan::flavor::Flavor;
use crate::plan::go;
use crate::plan::rules::finding::{Finding, Weight};
use crate::plan::rules::types::{holds, wrong_type};
use crate::spec::{Kubelet, ValueProblem};

/// The flags whose fields are not simply the same words in camel case.
const RENAMED: [(&str, &str); 23] = [
    ("authorization-mode", "authorization/mode"),
    ("contention-profiling", "enableContentionProfiling"),
    ("event-qps", "eventRecordQPS"),
    ("image-gc-high-threshold", "imageGCHighThresholdPercent"),
    ("image-gc-low-threshold", "imageGCLowThresholdPercent"),
    ("kube-api-content-type", "contentType"),
    ("log-flush-frequency", "logging/flushFrequency"),
    ("logging-format", "logging/format"),
    ("manifest-url", "staticPodURL"),
    ("manifest-url-header", "staticPodURLHeader"),
    ("minimum-image-ttl-duration", "imageMinimumGCAge"),
    ("pod-manifest-path", "staticPodPath"),
    ("pod-max-pids", "podPidsLimit"),
    ("registry-qps", "registryPullQPS"),
    ("reserved-cpus", "reservedSystemCPUs"),
    ("rotate-server-certificates", "serverTLSBootstrap"),
    ("v", "logging/verbosity"),
    ("vmodule", "logging/vmodule"),
    ("anonymous-auth", "authentication/anonymous/enabled"),
    (
        "authentication-token-webhook",
        "authentication/webhook/enabled",
    ),
    ("client-ca-file", "authentication/x509/clientCAFile"),
    ("log-json-split-stream", "logging/options/json/splitStream"),
    ("log-text-split-stream", "logging/options/text/splitStream"),
];

type Refusal = (Weight, ValueProblem);

pub fn field_of(flag: &str) -> Option<&'static str> {
    let renamed = RENAMED.iter().find(|it| it.0 == flag).map(|it| it.1);
    renamed.or_else(|| {
        let (word, start) = (flag.replace('-', ""), flag.get(..2)?);
        let mut fields = TABLE.rows(&format!("field {start}")).map(|it| it.name);
        fields.find(|it| it.eq_ignore_ascii_case(&word))
    })
}

pub fn apply(settings: &mut Settings, kubelet: &Kubelet, flavor: &dyn Flavor) {
    for (place, flag) in kubelet.flags.iter().enumerate() {
        let (word, value) = match flag.as_str().split_once('=') {
            Some((word, value)) => (word, Some(value)),
            None => (flag.as_str(), None),
        };
        let name = flag.name();
        let outcome = if flavor.leaves_out(&name, settings.version) {
            let message = format!("--{name} is left out: this kubelet lacks it");
            Err((Weight::Doubt, ValueProblem::new(message, "remove it")))
        } else if flavor.has_plain_kubelet() && word.len() != name.len() + 2 {
            short_flag(word, value)
        } else {
            take(settings, &name, value, place).and_then(|()| beyond_type(kubelet, &name, value))
        };
        if let Some((weight, mut problem)) = outcome
            .err()
            .filter(|_| settings.findings.len() < MOST_PROBLEMS)
        {
            if !problem.message.contains(word) {
                problem.message = format!("{word:.64}: {}", problem.message);
            }
            let keys = ["kubelet", "flags", &place.to_string()];
            settings.findings.push(Finding::new(weight, problem, &keys));
        }
    }
}

/// Only `-v` has one dash, and its value needs no `=`.
fn short_flag(word: &str, value: Option<&str>) -> Result<(), Refusal> {
    let level = word
        .strip_prefix("-v")
        .map(|rest| value.filter(|_| rest.is_empty()).unwrap_or(rest));
    if level.is_some_and(|it| it.parse::<u32>().is_ok()) {
        return Ok(());
    }
    let problem = ValueProblem::new("a flag starts with two dashes", "write it as --name=value");
    Err((Weight::Value, problem))
}

fn take(
    settings: &mut Settings,
    name: &str,
    text: Option<&str>,
    place: usize,
) -> Result<(), Refusal> {
    let kind = (settings.offered("flag", name)).ok_or_else(|| unknown(settings, name))?;
    // The kubelet's help does not give the type of a flag that it hides.
    let of_field = || TABLE.get("field", field_of(name)?, settings.version);
    let kind = (kind == "any").then(of_field).flatten().unwrap_or(kind);
    let text = match (text, kind) {
        (Some(text), _) => text,
        (None, "bool" | "any") => "true",
        (None, _) => {
            let message = "this has no value, and would take the next flag for one";
            let problem = ValueProblem::new(message, format!("write --{name}=VALUE"));
            return Err((Weight::Likely, problem));
        }
    };
    let value = parse(kind, name, text).ok_or_else(|| {
        let mut problem = wrong_type(kind);
        problem.fix = problem.fix.replace('"', "").replace("quotes or ", "");
        (Weight::Value, problem)
    })?;
    match (field_of(name), value) {
        // Those of flags and of the file are merged.
        (Some("featureGates"), Value::Object(gates)) => {
            for (gate, value) in gates {
                settings.set_by_flag(&format!("featureGates/{gate}"), value, place);
            }
        }
        (Some(field), value) => settings.set_by_flag(field, value, place),
        (None, _) => {}
    }
    Ok(())
}

fn parse(kind: &str, name: &str, text: &str) -> Option<Value> {
    let items = || text.split(',').filter(|it| !it.is_empty());
    let pairs = |read: &dyn Fn(&str) -> Option<Value>| {
        let is_threshold = matches!(name, "eviction-hard" | "eviction-soft");
        let mut pairs = Map::new();
        for item in items() {
            let (key, value) = item.split_once(if is_threshold { '<' } else { '=' })?;
            pairs.insert(key.trim().to_owned(), read(value.trim())?);
        }
        Some(pairs.into())
    };
    match kind {
        "bool" => go::boolean(text).map(Value::from),
        "int32" | "int64" | "uint32" => go::integer(text)
            .filter(|it| holds(kind, *it))
            .map(Value::from),
        "float64" => text.parse::<f64>().ok().map(Value::from),
        "duration" => go::duration(text).map(|_| text.into()),
        "quantity" => go::quantity(text).map(|_| text.into()),
        "ip" => (text.is_empty() || text.parse::<IpAddr>().is_ok()).then(|| text.into()),
        "strings" => Some(items().map(|it| it.trim_matches('"')).collect()),
        "mapStringString" => pairs(&|it| Some(it.into())),
        "mapStringBool" => pairs(&|it| go::boolean(it).map(Value::from)),
        _ => Some(text.into()),
    }
}

fn unknown(settings: &Settings, name: &str) -> Refusal {
    let refusal = |weight, message: &str, fix: &str| (weight, ValueProblem::new(message, fix));
    if let Some(row) = TABLE.named("flag", name).next() {
        let (first, last) = row.versions.into_inner();
        return if settings.version < first {
            refusal(
                Weight::Value,
                &format!("this flag came in {first}"),
                "remove it",
            )
        } else {
            refusal(
                Weight::Value,
                &format!("this flag went after {last}"),
                "remove it",
            )
        };
    }
    if bootstrap::has_flag(name) {
        let message = "this is a flag of bootstrap.sh, and not of the kubelet";
        let fix = "remove it; `nodeboot convert` translates a whole call of that script";
        return refusal(Weight::Value, message, fix);
    }
    let word = name.replace('-', "");
    let field = TABLE
        .fields_in("")
        .find(|it| it.name.eq_ignore_ascii_case(&word));
    let flags = TABLE
        .rows("flag ")
        .filter(|it| it.versions.contains(&LAST_MEASURED));
    let fix = match (settings.nearest(name, flags.map(|it| it.name)), field) {
        (Some(meant), _) => format!("write --{meant}"),
        (None, Some(field)) => format!("set {} in kubelet.config", field.name),
        (None, None) => "remove it".to_owned(),
    };
    refusal(
        Weight::Unknown,
        "no kubelet that nodeboot knows has this flag",
        &fix,
    )
}

/// The rules of flags that have no field.
fn beyond_type(kubelet: &Kubelet, name: &str, value: Option<&str>) -> Result<(), Refusal> {
    let (text, is_on) = (
        value.unwrap_or_default(),
        value.is_none_or(|it| go::boolean(it) == Some(true)),
    );
    let has_variable = (text.split('$').skip(1))
        .any(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic() || "{(_".contains(c)));
    let is_last = kubelet.flag(name) == value;
    let (weight, message, fix) = match name {
        _ if has_variable => (
            Weight::Doubt,
            "no shell reads this, so the kubelet gets the $ and its name as they are",
            "write the value itself; the node's address and name are set for you",
        ),
        "vmodule"
            if text
                .split(',')
                .any(|it| !it.is_empty() && !it.contains('=')) =>
        {
            (Weight::Value, "this must be pairs", "write FILE=LEVEL")
        }
        "help" | "version" if is_on => (Weight::Value, "this only prints", "remove it"),
        "node-ip"
            if !text.is_empty()
                && text
                    .split(',')
                    .any(|it| it.trim().parse::<IpAddr>().is_err()) =>
        {
            (
                Weight::Doubt,
                "this is not an address, so the kubelet ignores it",
                "write one address, or one of each family",
            )
        }
        "node-ip" if is_last && text.contains(',') && !is_dual_stack(text) => (
            Weight::Value,
            "these are not one address of each family",
            "write one, or an IPv4 and an IPv6 one",
        ),
        // Kubelets 1.29 and 1.30 still have three clouds' providers, behind two gates.
        "cloud-provider" if is_last && !["", "external"].contains(&text) => (
            if ["azure", "gce", "vsphere"].contains(&text) {
                Weight::Likely
            } else {
                Weight::Value
            },
            "the kubelet no longer has a provider for any cloud",
            "write external, or remove it",
        ),
        _ if is_last && text.is_empty() && is_half_of_providers(kubelet, name) => (
            Weight::Likely,
            "credential providers need both their folder and their file",
            "make both flags empty, or remove this",
        ),
        "exit-on-lock-contention" if is_on && kubelet.flag("lock-file").is_none() => (
            Weight::Likely,
            "this needs --lock-file",
            "add that, or remove this",
        ),
        _ => return Ok(()),
    };
    Err((weight, ValueProblem::new(message, fix)))
}

/// Whether it is one of the two flags for credential providers, and the other is not emptied.
fn is_half_of_providers(kubelet: &Kubelet, name: &str) -> bool {
    let both = [
        "image-credential-provider-bin-dir",
        "image-credential-provider-config",
    ];
    both.contains(&name) && both.iter().any(|it| kubelet.flag(it) != Some(""))
}

fn is_dual_stack(addresses: &str) -> bool {
    let families = Vec::from_iter(addresses.split(',').map(|it| it.contains(':')));
    matches!(*families, [one, other] if one != other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_renamed_flag_and_its_field_are_in_the_table() {
        for (flag, field) in RENAMED {
            let found =
                [("flag", flag), ("field", field)].map(|it| TABLE.get(it.0, it.1, LAST_MEASURED));
            assert!(found.iter().all(Option::is_some), "{flag}");
        }
        assert_eq!(field_of("kube-api-qps"), Some("kubeAPIQPS"));
    }
}
