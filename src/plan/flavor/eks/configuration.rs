//! The KubeletConfiguration: EKS's defaults in one file, and the user's own in a drop-in.

use serde_json::{Value, json};

use super::EksNode;
use super::defaults::{self, API_VERSION, EVICTION_MIB};
use crate::document::json::merge_patch;
use crate::plan::runtime;
use crate::spec::eks::ReserveFor;
use crate::spec::{KeyProblem, MaxPods, ValueProblem};

const MIB_FOR_A_POD: u64 = 11;

pub fn base(node: &EksNode) -> Result<Value, KeyProblem> {
    let (in_force, calculated) = (node.identity.max_pods, node.inputs.facts.max_pods());
    let max_pods = match node.kubelet.max_pods {
        Some(MaxPods::Count(count)) => Some(count),
        _ => calculated.or(in_force),
    };
    let reserved_for = match node.inputs.spec.eks.reserve_for {
        ReserveFor::MaxPods => in_force,
        ReserveFor::InstanceType => calculated,
    };
    let reserved_mib = reserved_memory(node, reserved_for.unwrap_or_default())?;
    let mut config = defaults::of(node.kubelet, node.version);
    let soci = format!("unix://{}", runtime::SOCI_SOCKET);
    let where_due = json!({
        "clusterDNS": node.cluster.services.dns.map(|address| [address]),
        "failSwapOn": node.inputs.spec.has_swap().then_some(false),
        "imageServiceEndpoint": node.containerd.uses_soci.then_some(soci),
        "kubeReserved": {
            "cpu": format!("{}m", reserved_millicores(node.inputs.host.cpus().unwrap_or(1))),
            "ephemeral-storage": "1Gi",
            "memory": format!("{reserved_mib}Mi"),
        },
        "maxPods": max_pods,
        "providerID": node.identity.provider_id,
    });
    merge_patch(&mut config, &where_due);
    Ok(config)
}

/// The user's settings, for the kubelet to merge. The taints go with them where they can.
pub fn drop_in(node: &EksNode) -> Option<Value> {
    let mut config = Some(node.kubelet.config.clone()).filter(|config| !config.is_empty())?;
    config.insert("apiVersion".to_owned(), API_VERSION.into());
    config.insert("kind".to_owned(), "KubeletConfiguration".into());
    let taints = node.identity.taints.iter().map(|taint| {
        let mut entry = json!({ "key": taint.key, "effect": taint.effect });
        let value = Some(taint.value.as_str()).filter(|value| !value.is_empty());
        merge_patch(&mut entry, &json!({ "value": value }));
        entry
    });
    if taints.len() > 0 && node.kubelet.flag("config-dir").is_none() {
        config.insert("registerWithTaints".to_owned(), taints.collect());
    }
    Some(config.into())
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_millicores(cpus: u32) -> u32 {
    let band = |first: u32, width: u32| cpus.saturating_sub(first).min(width);
    band(0, 1) * 60 + band(1, 1) * 10 + band(2, 2) * 5 + band(4, 1 << 16) * 5 / 2
}

fn reserved_memory(node: &EksNode, pods: u32) -> Result<u64, KeyProblem> {
    let reserved = 255 + MIB_FOR_A_POD * u64::from(pods);
    let is_overridden = node.kubelet.sets_reserved_memory();
    let Some(total) = node.inputs.host.memory_mib().filter(|_| !is_overridden) else {
        return Ok(reserved);
    };
    // The kubelet's rules count a threshold of the user's.
    let thresholds = node.kubelet.config.get("evictionHard");
    let has_threshold = thresholds.is_some_and(|it| it.get("memory.available").is_some())
        || node.kubelet.flag("eviction-hard").is_some();
    let left = total.saturating_sub(reserved + if has_threshold { 0 } else { EVICTION_MIB });
    let message =
        format!("{reserved} MiB reserved for {pods} pods leaves them {left} MiB of {total}");
    let fix = "lower max-pods, set kubeReserved.memory, or use a larger instance type";
    if left == 0 {
        return Err(ValueProblem::new(message, fix).at(&["kubelet", "max-pods"]));
    }
    if left < total / 4 {
        node.inputs.warn(format!("{message}; {fix}"));
    } else if let Some(limit) = node.identity.max_pods
        && let unused = MIB_FOR_A_POD * u64::from(pods.saturating_sub(limit))
        && unused > total / 8
    {
        node.inputs.warn(format!(
            "{unused} MiB of {total} is kept back for pods that the limit of {limit} forbids; set \
             kubeReserved.memory, or reserve-for = \"max-pods\" under [eks]"
        ));
    }
    Ok(reserved)
}

#[cfg(test)]
mod tests {
    #[test]
    fn reserved_cpu_is_the_eks_images() {
        let reserved = [1, 2, 4, 8, 16, 32, 48, 64, 96].map(super::reserved_millicores);
        assert_eq!(reserved, [60, 70, 80, 90, 110, 150, 190, 230, 310]);
    }
}
