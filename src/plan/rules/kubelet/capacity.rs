//! Whether what the kubelet keeps back fits the machine. Source in kubernetes/kubernetes:
//! `validateNodeAllocatable` in `pkg/kubelet/cm`, and `getReservedCPUs` in `cmd/kubelet/app`.

use serde_json::Value;

use super::resources::{amount, memory_threshold, reserved};
use super::settings::Settings;
use crate::plan::go;
use crate::plan::inventory::HostInventory;
use crate::plan::rules::finding::Weight;

const MIB: f64 = 1024.0 * 1024.0;
const FIX: &str = "keep back less, or use a larger machine";

/// Only a node, or a rehearsal of one, knows it.
#[derive(Clone, Copy, Default)]
pub struct Capacity {
    cpus: Option<u32>,
    memory_mib: Option<u64>,
    /// nodeboot's own `kubeReserved`.
    reserved_cpus: f64,
    reserved_bytes: f64,
}

impl Capacity {
    pub fn of(host: &dyn HostInventory, kube_reserved: &Value) -> Self {
        let own = |name| kube_reserved[name].as_str().and_then(go::quantity);
        Self {
            cpus: host.cpus(),
            memory_mib: host.memory_mib(),
            reserved_cpus: own("cpu").unwrap_or_default(),
            reserved_bytes: own("memory").unwrap_or_default(),
        }
    }

    /// These only warn, since the kubelet counts the machine in its own way.
    pub(super) fn check(self, settings: &mut Settings) {
        if let Some(total) = self.memory_mib {
            self.check_memory(settings, total);
        }
        if let Some(total) = self.cpus {
            self.check_cpus(settings, total);
        }
    }

    fn check_memory(self, settings: &mut Settings, total: u64) {
        let threshold = memory_threshold(settings).unwrap_or_default();
        let unit = match threshold {
            // That turns the threshold off.
            "100%" => 0.0,
            share if share.ends_with('%') => total as f64 * MIB,
            _ => 1.0,
        };
        let [kube, system] = reservations(settings, "memory", self.reserved_bytes);
        let mut parts = [
            ("kubeReserved/memory", kube),
            ("systemReserved/memory", system),
            (
                "evictionHard/memory.available",
                amount(threshold).unwrap_or_default() * unit,
            ),
        ];
        // The largest that the user gave is blamed.
        parts.sort_by(|one, other| other.1.total_cmp(&one.1));
        let mib = (parts.iter().map(|it| it.1).sum::<f64>() / MIB) as u64;
        // A kernel has several percent less than the nominal size that a rehearsal goes by.
        if mib > total - total / 10 {
            let weight = if mib >= total {
                Weight::Likely
            } else {
                Weight::Doubt
            };
            let message = format!("{mib} MiB is kept back, and the machine has {total}");
            settings.report(weight, &parts.map(|it| it.0), &message, FIX);
        }
    }

    fn check_cpus(self, settings: &mut Settings, total: u32) {
        let (fields, cpus) = match settings.text("reservedSystemCPUs") {
            Some(list) => {
                let last = list.split([',', '-']).filter_map(|it| it.parse().ok());
                let reach = last.max().map_or(0.0, |it: u32| f64::from(it) + 1.0);
                (&["reservedSystemCPUs"][..], reach)
            }
            None => {
                let [kube, system] = reservations(settings, "cpu", self.reserved_cpus);
                let millicores = ((kube + system) * 1000.0).round();
                (
                    &["kubeReserved/cpu", "systemReserved/cpu"][..],
                    millicores / 1000.0,
                )
            }
        };
        if cpus > total.into() {
            let message = format!("this needs {cpus} processors, and the machine has {total}");
            settings.report(Weight::Likely, fields, &message, FIX);
        }
    }
}

/// `kubeReserved`, which is nodeboot's `own` unless the user has replaced it, and `systemReserved`.
fn reservations(settings: &Settings, name: &str, own: f64) -> [f64; 2] {
    let given = |table| reserved(settings, table, name);
    [
        given("kubeReserved").unwrap_or(own),
        given("systemReserved").unwrap_or_default(),
    ]
}
