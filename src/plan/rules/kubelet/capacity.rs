//! Whether what the kubelet keeps back fits the machine. Source in kubernetes/kubernetes:
//! `validateNodeAllocatable` in `pkg/kubelet/cm`, and `getReservedCPUs` in `cmd/kubelet/app`.

use super::settings::Settings;
use crate::plan::go;
use crate::plan::inventory::HostInventory;
use crate::plan::rules::finding::Weight;

/// Only a node, or a rehearsal of one, knows it.
#[derive(Clone, Copy, Default)]
pub struct Capacity {
    cpus: Option<u32>,
    memory_mib: Option<u64>,
}

impl Capacity {
    pub fn of(host: &dyn HostInventory) -> Self {
        Self {
            cpus: host.cpus(),
            memory_mib: host.memory_mib(),
        }
    }

    /// These only warn, since the kubelet counts the machine in its own way.
    pub(super) fn check(self, settings: &mut Settings) {
        let fix = "keep back less, or use a larger machine";
        let sum = |settings: &Settings, fields: &[&str]| -> f64 {
            let amounts = fields.iter().filter_map(|it| settings.text(it));
            amounts.filter_map(|it| go::quantity(&it)).sum()
        };
        let fields = [
            "kubeReserved/memory",
            "systemReserved/memory",
            "evictionHard/memory.available",
        ];
        let mib = (sum(settings, &fields) / f64::from(1 << 20)) as u64;
        if let Some(total) = self.memory_mib.filter(|it| mib >= *it) {
            let message = format!("{mib} MiB is kept back, and the machine has {total}");
            settings.report(Weight::Likely, &fields, &message, fix);
        }
        let Some(total) = self.cpus else {
            return;
        };
        let (fields, cpus) = match settings.text("reservedSystemCPUs") {
            Some(list) => {
                let last = list.split([',', '-']).filter_map(|it| it.parse().ok());
                let reach = last.max().map_or(0.0, |it: u32| f64::from(it) + 1.0);
                (&["reservedSystemCPUs"][..], reach)
            }
            None => {
                let fields = &["kubeReserved/cpu", "systemReserved/cpu"][..];
                (fields, sum(settings, fields))
            }
        };
        if cpus > total.into() {
            let message = format!("this needs {cpus} processors, and the machine has {total}");
            settings.report(Weight::Likely, fields, &message, fix);
        }
    }
}
