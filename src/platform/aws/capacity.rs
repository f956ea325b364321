//! How many pods the VPC's network plugin can give addresses to on an instance type.

use anyhow::Result;

use crate::document::sorted::lines_starting;
use crate::host::progress;
use crate::platform::PodCapacity;
use crate::spec::kubelet::PodNetwork;

const TYPES: &str = include_str!("capacity/types.txt");

/// The kubelet's own default, and what AWS advises for up to 30 vCPUs.
const USUAL_LIMIT: u32 = 110;
const LARGE_MACHINE_LIMIT: u32 = 250;
const ADDRESSES_IN_A_PREFIX: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InstanceType {
    /// On the default network card, which is the only one that carries pods.
    pub enis: u16,
    pub addresses_per_eni: u16,
    pub vcpus: u16,
    pub memory_mib: u32,
    /// Xen cannot hold prefixes. Nitro and bare metal can.
    pub is_xen: bool,
}

/// What else a type has, which a node sees for itself and a rehearsal must be told.
pub struct Equipment {
    pub architecture: &'static str,
    pub local_disks: usize,
    /// Of each.
    pub local_gb: u64,
    /// Its maker.
    pub accelerator: Option<&'static str>,
}

impl Equipment {
    pub fn of(name: &str) -> Option<Self> {
        let mut columns = columns(name)?.skip(5);
        let (architecture, (count, size)) = (columns.next()?, columns.next()?.split_once('x')?);
        Some(Self {
            architecture,
            local_disks: count.parse().ok()?,
            local_gb: size.parse().ok()?,
            accelerator: columns.next().filter(|it| *it != "-"),
        })
    }
}

fn columns(name: &str) -> Option<impl Iterator<Item = &'static str>> {
    let mut columns = lines_starting(TYPES, format!("{name} ")).next()?.split(' ');
    (columns.next()? == name).then_some(columns)
}

impl InstanceType {
    pub fn built_in(name: &str) -> Option<Self> {
        let mut columns = columns(name)?;
        Some(Self {
            enis: columns.next()?.parse().ok()?,
            addresses_per_eni: columns.next()?.parse().ok()?,
            vcpus: columns.next()?.parse().ok()?,
            memory_mib: columns.next()?.parse().ok()?,
            is_xen: columns.next()? == "xen",
        })
    }
}

/// `described` is the type, or why it is not known.
pub fn work_out(name: &str, described: Result<InstanceType>, network: &PodNetwork) -> PodCapacity {
    let mut working = Vec::new();
    let mut pods = match &described {
        Ok(machine) => by_addresses(name, machine, network, &mut working),
        Err(error) => {
            progress::warn(format!(
                "the pod capacity of {name} is unknown, so set max-pods yourself: {error:#}"
            ));
            working.push(format!("{name} is unknown: assuming {USUAL_LIMIT}"));
            USUAL_LIMIT
        }
    };
    if let (Ok(machine), Some(expression)) = (&described, &network.expression) {
        match expression.evaluate(machine.enis.into(), machine.addresses_per_eni.into(), pods) {
            Ok(result) => {
                working.push(format!("{expression} = {result}"));
                pods = result;
            }
            Err(why) => progress::warn(format!("the max-pods expression is not used: {why}")),
        }
    }
    if let Some(cap) = network.cap.filter(|cap| u32::from(cap.get()) < pods) {
        working.push(format!("capped at {cap}"));
        pods = cap.get().into();
    }
    PodCapacity {
        // To the kubelet, 0 would mean its default.
        pods: pods.max(1),
        working,
        is_guess: described.is_err(),
    }
}

fn by_addresses(
    name: &str,
    machine: &InstanceType,
    network: &PodNetwork,
    working: &mut Vec<String>,
) -> u32 {
    let (enis, addresses) = (machine.enis, machine.addresses_per_eni);
    let (reserved, host_pods) = (network.reserved_enis, network.host_pods);
    working.push(format!(
        "{name}: {enis} interfaces on the default network card, {addresses} addresses on each"
    ));
    let is_ipv6 = network.ipv6 == Some(true);
    let wants_prefixes = network.prefix_delegation || is_ipv6;
    if wants_prefixes && machine.is_xen {
        progress::warn(format!(
            "{name} runs on Xen, which cannot hold prefixes; counting single IPv4 addresses"
        ));
    }
    let has_prefixes = wants_prefixes && !machine.is_xen;
    let pods = if has_prefixes && is_ipv6 {
        working.push("an IPv6 prefix has an address for every pod".to_owned());
        u32::MAX
    } else {
        let (each, prefixes) = if has_prefixes {
            (ADDRESSES_IN_A_PREFIX, " x 16 in a prefix")
        } else {
            (1, "")
        };
        let slots = u32::from(enis.saturating_sub(reserved)) * u32::from(addresses.max(1) - 1);
        let pods = slots.saturating_mul(each).saturating_add(host_pods.into());
        working.push(format!(
            "({enis} - {reserved} reserved) x ({addresses} - 1){prefixes} \
             + {host_pods} on the host's network = {pods}"
        ));
        if slots == 0 {
            progress::warn(format!("{name} has no interface left for pods"));
        }
        pods
    };
    // With prefixes it is no longer addresses that run out first.
    let advised = match machine.vcpus {
        ..=30 => USUAL_LIMIT,
        _ => LARGE_MACHINE_LIMIT,
    };
    if has_prefixes && network.cap.is_none() && pods > advised {
        working.push(format!("{advised} is advised for {} vCPUs", machine.vcpus));
        return advised;
    }
    pods
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_in_the_table_is_found_by_its_whole_name_alone() {
        for row in TYPES.lines().filter(|it| !it.starts_with('#')) {
            let (name, rest) = row.split_once(' ').unwrap();
            assert!(columns(name).unwrap().eq(rest.split(' ')), "{name}");
        }
        for name in ["", "m5", "m5.larg", "m5.large 3"] {
            assert!(columns(name).is_none(), "{name}");
        }
    }
}
