//! The number of pods that CCE allows a node by default, which goes by its memory.

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::platform::PodCapacity;
use crate::spec::kubelet::PodNetwork;

/// The least memory of each step in GiB, and its pods.
const STEPS: [(u64, u32); 5] = [(64, 110), (32, 80), (16, 60), (8, 40), (0, 20)];

pub fn of(flavor: &str, network: &PodNetwork) -> anyhow::Result<PodCapacity> {
    let (memory, whose) = match memory_of(flavor) {
        Some(memory) => (memory, flavor),
        None => {
            let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
            (
                nominal(System::new_with_specifics(ram)?.total_memory()),
                "this machine",
            )
        }
    };
    let usual = pods(memory);
    let cap = network
        .cap
        .map(|cap| u32::from(cap.get()))
        .filter(|cap| *cap < usual);
    let mut working = vec![format!(
        "{whose} has {memory} GiB, for which CCE allows {usual} pods"
    )];
    working.extend(cap.map(|cap| format!("capped at {cap}")));
    Ok(PodCapacity {
        pods: cap.unwrap_or(usual),
        working,
        is_guess: false,
    })
}

/// The machine's nominal memory in GiB, from what the kernel has left of it.
fn nominal(usable_bytes: u64) -> u64 {
    // The kernel, and a crash kernel, keep up to a seventh for themselves.
    let nominal = STEPS.map(|(least, _)| least).into_iter();
    let mut near =
        nominal.filter(|least| ((least << 30) / 7 * 6..least << 30).contains(&usable_bytes));
    near.next().unwrap_or(usable_bytes.div_ceil(1 << 30))
}

fn pods(gibibytes: u64) -> u32 {
    let step = STEPS.into_iter().find(|(least, _)| gibibytes >= *least);
    step.map_or(0, |(_, pods)| pods)
}

/// A flavor such as `s6.xlarge.2` names its vCPUs, and the GiB that each has.
fn memory_of(flavor: &str) -> Option<u64> {
    let mut parts = flavor.split('.').skip(1);
    let processors = match parts.next()? {
        "small" | "medium" => 1,
        "large" => 2,
        "xlarge" => 4,
        size => u64::from(size.strip_suffix("xlarge")?.parse::<u16>().ok()?) * 4,
    };
    Some(processors * u64::from(parts.next()?.parse::<u16>().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_kernel_keeps_does_not_cost_a_step() {
        for (mebibytes, expected) in [
            (1_800, 20),
            (3_600, 20),
            (7_300, 40),
            (11_700, 40),
            (15_400, 60),
            (31_100, 80),
            (47_000, 80),
            (62_500, 110),
            (250_000, 110),
        ] {
            assert_eq!(pods(nominal(mebibytes << 20)), expected, "{mebibytes} MiB");
        }
    }

    #[test]
    fn a_flavor_names_its_memory() {
        assert_eq!(memory_of("s3.medium.2"), Some(2));
        assert_eq!(memory_of("c7.large.2"), Some(4));
        assert_eq!(memory_of("m6.2xlarge.8"), Some(64));
        assert_eq!(memory_of("physical.s4.large"), None);
    }
}
