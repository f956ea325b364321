//! The facts that the machine itself shows, or that follow from its type's name.

use anyhow::Result;

use crate::apply::inventory::Inventory;
use crate::host::Host;
use crate::plan::inventory::HostInventory;
use crate::platform::Platform;
use crate::platform::aws::capacity::InstanceType;
use crate::spec::{Fact, Facts};

/// The platform's facts, and those of `wanted` that need no request.
pub async fn with_facts_of(platform: &dyn Platform, host: &Host, wanted: &[Fact]) -> Result<Facts> {
    let (mut facts, machine) = (platform.facts(wanted).await?, Inventory::as_it_is(host));
    let kind = facts.get(&Fact::Type).map(str::to_owned);
    let nominal = || InstanceType::built_in(kind.as_ref()?).filter(|it| it.memory_mib > 0);
    let lacks_architecture = facts.get(&Fact::Architecture).is_none();
    let value = |fact: &Fact| match fact {
        Fact::Architecture => lacks_architecture.then(|| host.architecture.clone()),
        Fact::Family => kind.as_deref().map(family),
        Fact::Vcpus => machine.cpus().map(|it| it.to_string()),
        Fact::MemoryMib => (nominal()
            .map(|it| it.memory_mib.into())
            .or_else(|| machine.memory_mib()))
        .map(|it| it.to_string()),
        Fact::Accelerator => accelerator(&machine).map(str::to_owned),
        _ => None,
    };
    facts.extend(
        wanted
            .iter()
            .filter_map(|it| Some((it.clone(), value(it)?))),
    );
    Ok(facts)
}

/// Azure names a series as it does a size, less the count of processors and any accelerator's.
fn family(kind: &str) -> String {
    let Some((_tier, size)) = kind.split_once('_') else {
        return kind.split('.').next().unwrap_or_default().to_owned();
    };
    let (first, rest) = size.split_once('_').unwrap_or((size, ""));
    let letters = first.chars().filter(char::is_ascii_alphabetic);
    letters.chain(rest.chars().filter(|c| *c != '_')).collect()
}

fn accelerator(machine: &Inventory) -> Option<&'static str> {
    let devices = machine.list("/sys/bus/pci/devices");
    devices.iter().find_map(|device| {
        let read = |name: &str| (machine.read(&format!("{device}/{name}"))).unwrap_or_default();
        // These makers have other devices too. Class 03 is for displays and 12 for accelerators.
        // Amazon's disks and interfaces have ids outside 7xxx.
        let (maker, attribute, starts): (_, _, &[_]) = match read("vendor").trim() {
            "0x10de" => ("nvidia", "class", &["0x03", "0x12"]),
            "0x1002" => ("amd", "class", &["0x03", "0x12"]),
            "0x19e5" => ("ascend", "class", &["0x12"]),
            "0x1d0f" => ("neuron", "device", &["0x7"]),
            "0x1da3" => return Some("habana"),
            _ => return None,
        };
        let value = read(attribute);
        (starts.iter().any(|it| value.starts_with(it))).then_some(maker)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_family_is_a_type_less_its_size() {
        for (kind, family) in [
            ("m7i-flex.large", "m7i-flex"),
            ("s6.xlarge.2", "s6"),
            ("Standard_D4ds_v5", "Ddsv5"),
            ("Standard_E8-2s_v3", "Esv3"),
            ("Standard_NC24ads_A100_v4", "NCadsA100v4"),
        ] {
            assert_eq!(super::family(kind), family);
        }
    }
}
