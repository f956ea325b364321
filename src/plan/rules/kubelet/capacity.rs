//! Whether what the kubelet keeps back fits the machine. Source in kubernetes/kubernetes:
//! `validateNodeAllocatable` in `pkg/kubelet/cm`, and `getReservedCPUs` in `cmd/kubelet/app`.

use serde_json::Value;

use super::resources::{amount, reserved};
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
        let fields = [
            "kubeReserved/memory",
            "systemReserved/memory",
            "evictionHard/memory.available",
        ];
        let threshold = settings.text(fields[2]).unwrap_or_default();
        let unit = match threshold.as_str() {
            // That turns the threshold off.
            "100%" => 0.0,
            share if share.ends_with('%') => total as f64 * MIB,
            _ => 1.0,
        };
        let threshold = amount(&threshold).unwrap_or_default() * unit;
        let mib = ((kept_back(settings, "memory", self.reserved_bytes) + threshold) / MIB) as u64;
        if mib >= total {
            let message = format!("{mib} MiB is kept back, and the machine has {total}");
            settings.report(Weight::Likely, &fields, &message, FIX);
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
                let millicores = (kept_back(settings, "cpu", self.reserved_cpus) * 1000.0).round();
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

/// Both reservations together, with nodeboot's `own` where the user has not replaced it.
fn kept_back(settings: &Settings, name: &str, own: f64) -> f64 {
    let given = |table| reserved(settings, table, name);
    given("kubeReserved").unwrap_or(own) + given("systemReserved").unwrap_or_default()
}
