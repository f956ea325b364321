//! What an InstanceGroup says of the kubelet: automatic labels, pod capacity and flags.

use super::annotation;
use crate::document::tree::{Node, Value};
use crate::input::flags::is_value_of;
use crate::input::formats::field::Field;
use crate::input::formats::{copy, kubernetes};
use crate::spec::Fact;
use crate::spec::kubelet::Flag;

const ROLE_LABEL: &str = "node.kubernetes.io/role";
const LIFECYCLE_LABEL: &str = "instancemgr.keikoproj.io/lifecycle";
const IMAGE_LABEL: &str = "instancemgr.keikoproj.io/image";

const LONGEST_LIST: usize = 64 << 10;

/// The most pods that the controller's own calculation gives.
const CALCULATED_CAP: i64 = 110;

/// The controller's manual offers `bootstrapArguments` for these, yet hands it to the kubelet.
const BOOTSTRAP_SH_FLAGS: [&str; 10] = [
    "apiserver-endpoint",
    "aws-api-retry-attempts",
    "b64-cluster-ca",
    "dns-cluster-ip",
    "docker-config-json",
    "enable-docker-bridge",
    "ip-family",
    "kubelet-extra-args",
    "local-disks",
    "use-max-pods",
];

pub fn fill(root: &Field<'_>, configuration: &Field<'_>, layer: &mut Node) {
    kubernetes::labels(&configuration.at("labels"), layer);
    automatic_labels(root, configuration, layer);
    kubernetes::taints(&configuration.at("taints"), layer);
    let has_max_pods = max_pods(root, &configuration.at("bootstrapOptions.maxPods"), layer);
    flags(&configuration.at("bootstrapArguments"), has_max_pods, layer);
    let runtime = configuration.at("bootstrapOptions.containerRuntime");
    let message = "no supported kubelet can use Docker as its runtime";
    runtime.refuse_if(runtime.is("dockerd"), message, "write containerd");
}

/// Uses a text that will be split into many values.
fn list_text<'a>(field: &Field<'a>) -> Option<&'a str> {
    let text = field.touch().present_text()?;
    let is_long = text.len() > LONGEST_LIST;
    field.refuse_if(is_long, "this is longer than 64 KiB", "shorten it");
    Some(if is_long { "" } else { text })
}

/// They are added last, as they replace the user's own of the same key.
fn automatic_labels(root: &Field<'_>, configuration: &Field<'_>, layer: &mut Node) {
    let (name, chosen) = (root.at("metadata.name"), annotation(root, "default-labels"));
    if let Some(list) = list_text(&chosen) {
        for item in list.split(',').filter(|item| !item.trim().is_empty()) {
            let (key, value) = item.split_once('=').unwrap_or((item, ""));
            kubernetes::label(&chosen, key.trim(), value.trim(), layer);
        }
    } else if let Some(role) = name.text() {
        kubernetes::label(&name, ROLE_LABEL, role, layer);
    } else if !root.at("metadata").is_missing() {
        let message = "the group has no name for its role label";
        name.refuse_if(name.is_missing(), message, "add metadata.name");
    }

    let price = configuration.at("spotPrice");
    let ratio = configuration.at("mixedInstancesPolicy.spotRatio");
    let lifecycle = match (price.is_set(), spot_percent(&ratio)) {
        (true, _) => price.gives("spot"),
        (false, 1..) => ratio.gives("mixed"),
        (false, _) => ratio.gives("normal"),
    };
    // The controller labels by the status, which also knows of a spot price that it chose itself.
    let status = root.at("status.lifecycle");
    let observed = (status.text()).filter(|word| ["normal", "spot", "mixed"].contains(word));
    let lifecycle = observed.map_or(lifecycle, |word| status.gives(word));
    layer.put(&["kubelet", "labels", LIFECYCLE_LABEL], lifecycle);

    let image = configuration.at("image");
    match image.text().filter(|id| id.starts_with("ami-")) {
        Some(id) => kubernetes::label(&image, IMAGE_LABEL, id, layer),
        // `latest` or an SSM parameter: the machine knows what it came to.
        None => {
            let resolved = image.gives(format!("{{{}}}", Fact::Image));
            layer.put(&["kubelet", "labels", IMAGE_LABEL], resolved);
        }
    }
}

fn spot_percent(ratio: &Field<'_>) -> i64 {
    let percent = match ratio.text() {
        Some(text) => text.trim_end_matches('%').parse().unwrap_or(-1),
        None => ratio.whole().unwrap_or_default(),
    };
    let is_share = (0..=100).contains(&percent);
    ratio.refuse_if(!is_share, "this is not a percentage", "write 0 to 100");
    percent
}

/// Says whether the group sets a limit.
fn max_pods(root: &Field<'_>, fixed: &Field<'_>, layer: &mut Node) -> bool {
    copy(fixed, layer, &["kubelet", "max-pods"]);
    let enabled = annotation(root, "custom-networking-enabled");
    if fixed.is_set() || !is_on(&enabled) {
        return fixed.is_set();
    }
    layer.put(&["kubelet", "max-pods"], enabled.gives("auto"));
    let mut network = |key, node| layer.put(&["kubelet", "pod-network", key], node);
    network("reserved-enis", enabled.gives_value(Value::Integer(1)));
    network("cap", enabled.gives_value(Value::Integer(CALCULATED_CAP)));
    let prefixes = annotation(root, "custom-networking-prefix-assignment-enabled");
    if is_on(&prefixes) {
        network("prefix-delegation", prefixes.gives_value(Value::Bool(true)));
    }
    let host_pods = annotation(root, "custom-networking-host-pods");
    match host_pods.text().map(str::parse::<u16>) {
        Some(Ok(count)) => network(
            "host-pods",
            host_pods.gives_value(Value::Integer(count.into())),
        ),
        Some(Err(_)) => {
            host_pods.refuse("this is not a number of pods", r#"write one such as "2""#)
        }
        None => {}
    }
    true
}

fn is_on(switch: &Field<'_>) -> bool {
    let is_clear = matches!(switch.touch().text(), None | Some("true" | "false"));
    switch.refuse_if(!is_clear, "unknown value", r#"write "true" or "false""#);
    switch.is("true")
}

fn flags(arguments: &Field<'_>, has_max_pods: bool, layer: &mut Node) {
    let Some(words) = shlex::split(list_text(arguments).unwrap_or_default()) else {
        return arguments.refuse("a quote is never closed", "close it");
    };
    let flags = join_values(words);
    if !flags.iter().all(|flag| flag.starts_with('-')) {
        let fix = "write kubelet flags as --name=value or --name value, with spaces between";
        return arguments.refuse("a word here belongs to no flag", fix);
    }
    for text in flags {
        let name = text
            .trim_start_matches('-')
            .split('=')
            .next()
            .unwrap_or_default();
        if BOOTSTRAP_SH_FLAGS.contains(&name) {
            let message =
                format!("--{name} is a flag of bootstrap.sh; the kubelet would not start");
            arguments.refuse(message, "give only the kubelet's own flags here");
        } else if let Some(flag) = arguments.parse::<Flag>(&text) {
            // The controller puts its own limit last, where it wins.
            if !has_max_pods || flag.value_of("max-pods").is_none() {
                layer.push(&["kubelet", "flags"], arguments.gives(text));
            }
        }
    }
}

/// Turns `--name value` into `--name=value`.
fn join_values(words: Vec<String>) -> Vec<String> {
    let mut flags: Vec<String> = Vec::new();
    for word in words {
        match flags.last_mut() {
            Some(last) if is_value_of(last, &word) => {
                last.extend(["=", &word]);
            }
            _ => flags.push(word),
        }
    }
    flags
}
