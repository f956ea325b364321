//! The kubelet's validation of its fields, alone and together. Sources in kubernetes/kubernetes:
//! `pkg/kubelet/apis/config/validation`, and the defaults in `config/v1beta1` beside it.

use super::TABLE;
use super::settings::Settings;
use crate::plan::go;
use crate::plan::inventory::Version;
use crate::plan::rules::finding::Weight;

const NO_LIMIT: f64 = f64::MAX;

/// The least and the most that each may be. A duration is in seconds.
const RANGES: [(&str, f64, f64); 25] = [
    ("containerLogMaxFiles", 2.0, NO_LIMIT),
    ("containerLogMaxWorkers", 1.0, NO_LIMIT),
    ("containerLogMonitorInterval", 3.0, NO_LIMIT),
    ("cpuCFSQuotaPeriod", 0.001, 1.0),
    ("crashLoopBackOff/maxContainerRestartPeriod", 1.0, 300.0),
    ("eventBurst", 0.0, NO_LIMIT),
    ("eventRecordQPS", 0.0, NO_LIMIT),
    ("healthzPort", 0.0, 65_535.0),
    ("imageGCHighThresholdPercent", 0.0, 100.0),
    ("imageGCLowThresholdPercent", 0.0, 100.0),
    ("imageMaximumGCAge", 0.0, NO_LIMIT),
    ("iptablesDropBit", 0.0, 31.0),
    ("iptablesMasqueradeBit", 0.0, 31.0),
    ("kubeAPIBurst", 0.0, NO_LIMIT),
    ("kubeAPIQPS", 0.0, NO_LIMIT),
    ("maxOpenFiles", 0.0, NO_LIMIT),
    ("maxParallelImagePulls", 1.0, NO_LIMIT),
    ("maxPods", 0.0, NO_LIMIT),
    ("nodeStatusMaxImages", -1.0, NO_LIMIT),
    ("oomScoreAdj", -1000.0, 1000.0),
    ("podsPerCore", 0.0, NO_LIMIT),
    ("readOnlyPort", 0.0, 65_535.0),
    ("registryBurst", 0.0, NO_LIMIT),
    ("registryPullQPS", 0.0, NO_LIMIT),
    ("tracing/samplingRatePerMillion", 0.0, 1e6),
];

/// The same, of fields whose zero asks for the default.
const NONZERO_RANGES: [(&str, f64, f64); 3] = [
    ("nodeLeaseDurationSeconds", 1.0, NO_LIMIT),
    ("port", 1.0, 65_535.0),
    ("syncFrequency", 1e-9, NO_LIMIT),
];

const WORDS: [(&str, &[&str]); 10] = [
    ("authorization/mode", &["Webhook", "AlwaysAllow"]),
    (
        "configMapAndSecretChangeDetectionStrategy",
        &["Watch", "Cache", "Get"],
    ),
    ("cpuManagerPolicy", &["none", "static"]),
    (
        "hairpinMode",
        &["hairpin-veth", "promiscuous-bridge", "none"],
    ),
    (
        VERIFICATION,
        &[
            "NeverVerify",
            "NeverVerifyPreloadedImages",
            BY_ALLOWLIST,
            "AlwaysVerify",
        ],
    ),
    ("logging/format", &["text", "json"]),
    ("memoryManagerPolicy", &["None", "Static"]),
    (
        "tlsMinVersion",
        &[
            "VersionTLS10",
            "VersionTLS11",
            "VersionTLS12",
            "VersionTLS13",
        ],
    ),
    (
        "topologyManagerPolicy",
        &["none", "best-effort", "restricted", "single-numa-node"],
    ),
    ("topologyManagerScope", &["container", "pod"]),
];

/// Fields that may be set only while a feature gate is on.
const GATED: [(&str, &str); 11] = [
    (
        "crashLoopBackOff/maxContainerRestartPeriod",
        "KubeletCrashLoopBackOffMax",
    ),
    ("enableSystemLogQuery", "NodeLogQuery"),
    ("imageMaximumGCAge", "ImageMaximumGCAge"),
    (VERIFICATION, "KubeletEnsureSecretPulledImages"),
    (SWAP, "NodeSwap"),
    (ALLOWLIST, "KubeletEnsureSecretPulledImages"),
    ("serverTLSBootstrap", "RotateKubeletServerCertificate"),
    (GRACE, "GracefulNodeShutdown"),
    (BY_PRIORITY, "GracefulNodeShutdownBasedOnPodPriority"),
    (CRITICAL, "GracefulNodeShutdown"),
    (
        "topologyManagerPolicyOptions",
        "TopologyManagerPolicyOptions",
    ),
];

const VERIFICATION: &str = "imagePullCredentialsVerificationPolicy";
const BY_ALLOWLIST: &str = "NeverVerifyAllowlistedImages";
const ALLOWLIST: &str = "preloadedImagesVerificationAllowlist";
const SWAP: &str = "memorySwap/swapBehavior";
const GRACE: &str = "shutdownGracePeriod";
const CRITICAL: &str = "shutdownGracePeriodCriticalPods";
const BY_PRIORITY: &str = "shutdownGracePeriodByPodPriority";

pub fn check(settings: &mut Settings) {
    gates(settings);
    for (field, least, most) in RANGES {
        within(settings, field, settings.number(field), least, most);
    }
    for (field, least, most) in NONZERO_RANGES {
        within(settings, field, settings.nonzero(field), least, most);
    }
    for (field, words) in WORDS {
        if let Some(word) = settings.text(field) {
            settings.one_of(Weight::Value, field, &word, words);
        }
    }
    for (field, gate) in GATED {
        settings.need_gate(settings.is_set(field), field, gate);
    }
    let period = settings.number("cpuCFSQuotaPeriod");
    let is_unusual = period.is_some_and(|it| (it - 0.1).abs() > 1e-10);
    settings.need_gate(is_unusual, "cpuCFSQuotaPeriod", "CustomCPUCFSQuotaPeriod");
    images(settings);
    shutdown(settings);
    logs(settings);
    security(settings);
    the_rest(settings);
}

fn gates(settings: &mut Settings) {
    let given = settings.get("featureGates").as_object().cloned();
    for (name, value) in given.into_iter().flatten() {
        let (weight, message, fix) = match settings.offered("gate", &name) {
            Some(state) if state.starts_with("always") && value != state.ends_with("on") => (
                Weight::Value,
                format!("is {}", state.replace('-', " ")),
                None,
            ),
            Some(_) => continue,
            None => absent_gate(settings, &name),
        };
        let message = format!(
            "the feature gate {:.64} {message}",
            name.escape_debug().to_string()
        );
        let fix = fix.map_or("remove it".to_owned(), |it| format!("write {it}"));
        settings.report(weight, &[&format!("featureGates/{name}")], &message, &fix);
    }
}

fn absent_gate(settings: &Settings, name: &str) -> (Weight, String, Option<&'static str>) {
    let spans = Vec::from_iter(TABLE.named("gate", name).map(|it| it.versions));
    match spans.first().zip(spans.last()) {
        Some((first, _)) if settings.version < *first.start() => {
            (Weight::Value, format!("came in {}", first.start()), None)
        }
        Some((_, last)) => (Weight::Value, format!("went after {}", last.end()), None),
        None => (
            Weight::Unknown,
            "is in no kubelet that nodeboot knows".to_owned(),
            settings.nearest(name, TABLE.rows("gate ").map(|it| it.name)),
        ),
    }
}

fn within(settings: &mut Settings, field: &str, number: Option<f64>, least: f64, most: f64) {
    if number.is_none_or(|it| (least..=most).contains(&it)) {
        return;
    }
    let unit = if settings.get(field).is_string() {
        "s"
    } else {
        ""
    };
    let fix = match (least, most) {
        (0.0..0.001, NO_LIMIT) if least > 0.0 => "write more than 0s".to_owned(),
        (_, NO_LIMIT) => format!("write {least}{unit} or more"),
        _ => format!("write from {least}{unit} to {most}{unit}"),
    };
    let message = format!("{} is out of range", field.replace('/', "."));
    settings.report(Weight::Value, &[field], &message, &fix);
}

fn images(settings: &mut Settings) {
    let fields = ["imageGCHighThresholdPercent", "imageGCLowThresholdPercent"];
    let high = settings.number(fields[0]).unwrap_or(85.0);
    let low = settings.number(fields[1]).unwrap_or(80.0);
    if low >= high && low <= 100.0 && high >= 0.0 {
        let message = format!(
            "{} is {low}, which is not below {} at {high}",
            fields[1], fields[0]
        );
        settings.refuse_if(true, &fields, &message, "set both");
    }
    let fields = ["imageMaximumGCAge", "imageMinimumGCAge"];
    let least = settings.nonzero(fields[1]).unwrap_or(120.0);
    if least < 0.0 {
        let message = "imageMinimumGCAge is negative, which a kubelet after 1.34 may refuse";
        settings.report(Weight::Doubt, &fields[1..], message, "write 0s or more");
    }
    settings.refuse_if(
        (settings.number(fields[0])).is_some_and(|most| most > 0.0 && most <= least),
        &fields,
        "imageMaximumGCAge is not above imageMinimumGCAge, which is 2m by default",
        "raise the one, or lower the other",
    );
    // nodeboot merges its own files, and only a distribution's has had this default filled in.
    let fields = ["maxParallelImagePulls", "serializeImagePulls"];
    let is_serial = settings.is_on(fields[1], !settings.is_base_known);
    settings.refuse_if(
        is_serial && settings.number(fields[0]) > Some(1.0),
        &fields,
        "maxParallelImagePulls is above 1, and serializeImagePulls is on",
        "set serializeImagePulls = false",
    );
    settings.refuse_if(
        settings.is_set(ALLOWLIST) && settings.get(VERIFICATION) != BY_ALLOWLIST,
        &[ALLOWLIST, VERIFICATION],
        "this list is only for the policy NeverVerifyAllowlistedImages",
        "set imagePullCredentialsVerificationPolicy to that",
    );
}

fn shutdown(settings: &mut Settings) {
    for field in [GRACE, CRITICAL] {
        let period = settings.number(field).filter(|it| *it != 0.0);
        within(settings, field, period, 1.0, NO_LIMIT);
    }
    let [total, critical] = [GRACE, CRITICAL].map(|it| settings.number(it).unwrap_or_default());
    settings.refuse_if(
        critical > total && total >= 0.0,
        &[CRITICAL, GRACE],
        "shutdownGracePeriodCriticalPods is longer than shutdownGracePeriod, which includes it",
        "set both",
    );
    settings.refuse_if(
        settings.is_set(BY_PRIORITY) && total > 0.0,
        &[BY_PRIORITY, GRACE],
        "shutdownGracePeriodByPodPriority cannot be set beside shutdownGracePeriod",
        "remove one of them",
    );
}

fn logs(settings: &mut Settings) {
    let field = "containerLogMaxSize";
    settings.refuse_if(
        (settings.text(field)).is_some_and(|it| go::quantity(&it).is_none()),
        &[field],
        "containerLogMaxSize is not a quantity",
        "write it as 10Mi",
    );
    let is_clean = |path: &str| {
        let steps = path.strip_prefix('/').map(|it| it.split('/'));
        path.is_ascii()
            && steps.is_some_and(|mut it| it.all(|step| !["", ".", ".."].contains(&step)))
    };
    settings.refuse_if(
        (settings.text("podLogsDir")).is_some_and(|it| it != "/" && !is_clean(&it)),
        &["podLogsDir"],
        "podLogsDir is not a plain absolute path",
        "write it in ASCII, from /, with no / at its end",
    );
    settings.refuse_if(
        settings.is_set("enableSystemLogQuery") && !settings.is_on("enableSystemLogHandler", true),
        &["enableSystemLogQuery", "enableSystemLogHandler"],
        "enableSystemLogQuery needs enableSystemLogHandler",
        "turn that on, or remove this",
    );
    settings.refuse_if(
        settings.is_set("logging/vmodule") && settings.get("logging/format") == "json",
        &["logging/vmodule", "logging/format"],
        "vmodule works only with logs as text",
        "remove one of them",
    );
    // Only as flags. In a file they are reset to the flags' defaults before they are judged.
    for format in ["json", "text"] {
        let field = format!("logging/options/{format}/splitStream");
        let is_split = settings.is_flagged(&field) && settings.is_set(&field);
        settings.need_gate(is_split, &field, "LoggingAlphaOptions");
    }
    let (field, Version(major, minor)) = ("showHiddenMetricsForVersion", settings.version);
    settings.refuse_if(
        (settings.text(field)).is_some_and(|it| it != format!("{major}.{}", minor - 1)),
        &[field],
        "showHiddenMetricsForVersion is not the minor version before the kubelet's own",
        "write that, or remove it",
    );
}

fn security(settings: &mut Settings) {
    let field = "tlsCipherSuites";
    for suite in settings.texts(field) {
        if settings.offered("cipher", &suite).is_none() {
            let known = Vec::from_iter(TABLE.rows("cipher ").map(|it| it.name));
            let fix = settings
                .nearest(&suite, known)
                .map_or("use Go's name for it".to_owned(), |it| {
                    format!("write {it}")
                });
            let message = format!(
                "there is no cipher suite {:.64}",
                suite.escape_debug().to_string()
            );
            settings.report(Weight::Value, &[field], &message, &fix);
        }
    }
    let field = "allowedUnsafeSysctls";
    for name in settings.texts(field) {
        if !is_pods_sysctl(&name) {
            let message = format!(
                "the sysctl {:.64} is not the name of one that a pod has",
                name.escape_debug().to_string()
            );
            settings.report(
                Weight::Value,
                &[field],
                &message,
                "give one name to an item, and set the node's own in system.sysctls",
            );
        }
    }
    let field = "userNamespaces/idsPerPod";
    settings.refuse_if(
        (settings.number(field))
            .is_some_and(|it| it < 65_536.0 || it % 65_536.0 != 0.0 || it > u32::MAX.into()),
        &[field],
        "userNamespaces.idsPerPod is not a multiple of 65536",
        "write one",
    );
}

/// Whether it is the name of a sysctl that has a namespace, or the start of one before a `*`.
fn is_pods_sysctl(pattern: &str) -> bool {
    let name = pattern
        .strip_suffix('*')
        .unwrap_or(pattern)
        .replace('/', ".");
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.".contains(c);
    let of_ipc = [
        "sem",
        "shm",
        "shmall",
        "shmmax",
        "shmmni",
        "shm_rmid_forced",
        "msg",
        "msgmax",
        "msgmnb",
        "msgmni",
    ];
    let is_in_group = ["net.", "fs.mqueue."].iter().any(|it| name.starts_with(it));
    name.chars().all(is_plain)
        && (is_in_group
            || name
                .strip_prefix("kernel.")
                .is_some_and(|it| of_ipc.contains(&it)))
}

fn the_rest(settings: &mut Settings) {
    if let Some(behavior) = settings.text(SWAP) {
        let other = if settings.since(30) {
            "NoSwap"
        } else {
            "UnlimitedSwap"
        };
        settings.one_of(Weight::Value, SWAP, &behavior, &["LimitedSwap", other]);
    }
    if let Some(driver) = settings.text("cgroupDriver") {
        settings.one_of(
            Weight::Doubt,
            "cgroupDriver",
            &driver,
            &["systemd", "cgroupfs"],
        );
    }
    settings.refuse_if(
        (settings.number("memoryThrottlingFactor")).is_some_and(|it| it <= 0.0 || it > 1.0),
        &["memoryThrottlingFactor"],
        "memoryThrottlingFactor is out of range",
        "write more than 0, and 1 at most",
    );
    for field in ["containerRuntimeEndpoint", "imageServiceEndpoint"] {
        let endpoint = settings.text(field).unwrap_or_default();
        let is_other =
            endpoint.contains("://") && !endpoint.to_ascii_lowercase().starts_with("unix://");
        settings.refuse_if(
            is_other,
            &[field],
            &format!("{field} is not a socket"),
            "write it as unix:///PATH",
        );
    }
    let message = "runOnce makes no node";
    settings.refuse_if(
        settings.is_set("runOnce"),
        &["runOnce"],
        message,
        "remove it",
    );
    if !settings.is_on("registerNode", true) {
        let message = "with this off, something else must make the Node, or it is never Ready";
        settings.report(Weight::Doubt, &["registerNode"], message, "remove it");
    }
    if (settings.texts("clusterDNS").iter()).any(|it| it.parse::<std::net::IpAddr>().is_err()) {
        let message = "the kubelet ignores a name server that is not an address";
        settings.report(
            Weight::Doubt,
            &["clusterDNS"],
            message,
            "write addresses only",
        );
    }
}
