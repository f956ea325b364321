//! EKS's defaults for the kubelet. Each gives way where it would clash with the user's settings.

use serde_json::{Value, json};

use super::AUTHORITY;
use crate::document::json::merge_patch;
use crate::plan::inventory::Version;
use crate::plan::{go, runtime};
use crate::spec::Kubelet;

pub const API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";
pub const EVICTION_MIB: u64 = 100;

/// A shutdown gives ordinary pods the first, and then critical pods the second.
const ORDINARY_SECONDS: f64 = 120.0;
const CRITICAL_SECONDS: f64 = 30.0;

const CIPHER_SUITES: [&str; 8] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
];

pub fn of(kubelet: &Kubelet, version: Version) -> Value {
    let mut config = json!({
        "apiVersion": API_VERSION,
        "kind": "KubeletConfiguration",
        "address": "0.0.0.0",
        "authentication": {
            "anonymous": { "enabled": false },
            "webhook": { "enabled": true, "cacheTTL": "2m0s" },
            "x509": { "clientCAFile": AUTHORITY },
        },
        "authorization": {
            "mode": "Webhook",
            "webhook": { "cacheAuthorizedTTL": "5m0s", "cacheUnauthorizedTTL": "30s" },
        },
        "cgroupDriver": "systemd",
        "cgroupRoot": "/",
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": format!("unix://{}", runtime::SOCKET),
        "evictionHard": {
            "memory.available": format!("{EVICTION_MIB}Mi"),
            "nodefs.available": "10%",
            "nodefs.inodesFree": "5%",
        },
        "hairpinMode": "hairpin-veth",
        "logging": { "verbosity": 2 },
        "protectKernelDefaults": true,
        "readOnlyPort": 0,
        "serializeImagePulls": false,
        "tlsCipherSuites": CIPHER_SUITES,
    });
    let since = |minor| version >= Version(1, minor);
    let configured = || kubelet.config.get("reservedSystemCPUs")?.as_str();
    let has_cgroups = (kubelet.flag("reserved-cpus").or_else(configured)).is_none_or(str::is_empty);
    let rotates = gate(kubelet, "RotateKubeletServerCertificate") != Some(false);
    let [total, critical] = if since(34) {
        grace_periods(kubelet)
    } else {
        [None, None]
    };
    let where_due = json!({
        "featureGates": {
            "RotateKubeletServerCertificate": true,
            "DynamicResourceAllocation": since(33).then_some(true),
            "MutableCSINodeAllocatableCount": since(34).then_some(true),
        },
        "kubeReservedCgroup": has_cgroups.then_some("/runtime"),
        "serverTLSBootstrap": rotates.then_some(true),
        "shutdownGracePeriod": total,
        "shutdownGracePeriodCriticalPods": critical,
        "systemReservedCgroup": has_cgroups.then_some("/system"),
    });
    merge_patch(&mut config, &where_due);
    config
}

/// The whole period, and the part of it that is for critical pods.
fn grace_periods(kubelet: &Kubelet) -> [Option<String>; 2] {
    let by_priority = kubelet.config.get("shutdownGracePeriodByPodPriority");
    let has_priorities = by_priority.is_some_and(|it| it.get(0).is_some());
    let is_on = gate(kubelet, "GracefulNodeShutdown").or_else(|| gate(kubelet, "AllBeta"));
    if has_priorities || is_on == Some(false) {
        return [None, None];
    }
    let given = |key: &str| {
        let value = kubelet.config.get(key)?;
        Some(value.as_str().and_then(go::duration).unwrap_or_default())
    };
    let text = |seconds: f64| (seconds >= 1.0).then(|| format!("{seconds}s"));
    let usual = ORDINARY_SECONDS + CRITICAL_SECONDS;
    match ["shutdownGracePeriod", "shutdownGracePeriodCriticalPods"].map(given) {
        [Some(total), _] if total < CRITICAL_SECONDS => {
            [None, text((total * CRITICAL_SECONDS / usual).floor())]
        }
        [None, Some(critical)] if critical > usual => {
            [text(critical.ceil() + ORDINARY_SECONDS), None]
        }
        _ => [Some("2m30s".to_owned()), text(CRITICAL_SECONDS)],
    }
}

fn gate(kubelet: &Kubelet, gate: &str) -> Option<bool> {
    let lists = kubelet
        .flags
        .iter()
        .filter_map(|it| it.value_of("feature-gates"));
    let mut pairs = lists
        .flat_map(|it| it.split(','))
        .filter_map(|it| it.split_once('='));
    let flagged = pairs
        .rfind(|it| it.0.trim() == gate)
        .and_then(|it| go::boolean(it.1.trim()));
    let configured = || kubelet.config.get("featureGates")?.get(gate)?.as_bool();
    flagged.or_else(configured)
}
