//! The machine that a rehearsal is asked for, and what of it has to be made up.

use super::clouds::{Scenario, ec2, usual_type};
use crate::plan::resource::Volumes;
use crate::plan::{self, expect};
use crate::platform::aws::capacity::{Equipment, InstanceType};
use crate::spec::volume::{InstanceStore, Selector, Volume};
use crate::spec::{Cloud, DerivedFact, Fact, Facts, FlavorName, Spec};

const KUBELET_VERSION: &str = "1.35.0";
const CONTAINERD_VERSION: &str = "2.1.0";

/// For a configuration that uses local disks and names no type. They have one, two and four.
const WITH_LOCAL_DISKS: [&str; 3] = ["m5d.large", "m5d.4xlarge", "m5d.16xlarge"];

/// AKS's default, which holds the simulated machine's usual address, and one from AKS's network.
const AKS_SERVICE_RANGE: &str = "10.0.0.0/16";
const AKS_ADDRESS: &str = "10.224.0.4";

pub struct Request {
    pub cloud: Cloud,
    /// Those that were asked for, the type and the programs' versions among them.
    pub facts: Facts,
    pub scenario: Scenario,
    pub runs_scripts: bool,
}

impl Request {
    /// A boot of whichever machine suits the configuration.
    pub fn on(cloud: Cloud) -> Self {
        Self {
            cloud,
            facts: Facts::default(),
            scenario: Scenario::Boot,
            runs_scripts: false,
        }
    }

    /// An EC2 type whose size neither the table nor a flag gives. It is most likely mistyped.
    pub fn unknown_type(&self) -> Option<&str> {
        let lacks_size = self.cloud == Cloud::Aws && self.facts.get(&Fact::MemoryMib).is_none();
        (self.facts.get(&Fact::Type))
            .filter(|it| lacks_size && InstanceType::built_in(it).is_none())
    }
}

#[derive(Clone)]
pub struct Shape {
    /// Any others are the simulated cloud's own.
    pub facts: Facts,
    pub local_disks: usize,
    /// Of each, if it is known.
    pub local_bytes: Option<u64>,
    pub made_up: Vec<String>,
}

impl Shape {
    /// The first of `specs` has the last word.
    pub fn of(specs: &[&Spec], request: &Request) -> Self {
        let mut facts = Facts::from_iter(specs.iter().rev().flat_map(|it| facts_for(it)));
        facts.extend(
            (request.scenario == Scenario::Spot).then(|| (Fact::CapacityType, "spot".into())),
        );
        facts.extend(request.facts.clone());
        let wanted = specs
            .iter()
            .map(|it| local_disks_for(it))
            .max()
            .unwrap_or_default();
        let mut shape = Self {
            facts,
            local_disks: if request.cloud == Cloud::Cce {
                0
            } else {
                wanted
            },
            local_bytes: None,
            made_up: Vec::new(),
        };
        let mut ranges = specs
            .iter()
            .filter_map(|it| it.cluster.as_ref()?.service_cidr);
        match request.cloud {
            Cloud::Aws => shape.place(&request.facts),
            Cloud::Azure if ranges.any(|it| it.to_string() == AKS_SERVICE_RANGE) => {
                shape.suppose(Fact::Ipv4, AKS_ADDRESS);
            }
            _ => {}
        }
        shape.equip(request);
        shape.install(specs);
        shape.list_facts(specs, request);
        shape
    }

    pub fn get(&self, fact: impl Into<Fact>) -> &str {
        self.facts.get(&fact.into()).unwrap_or_default()
    }

    fn suppose(&mut self, fact: Fact, value: &str) {
        if self.facts.get(&fact).is_none() {
            self.facts.extend([(fact, value.to_owned())]);
        }
    }

    /// On EC2 a zone tells its region, and the host name has both that and the address.
    fn place(&mut self, asked: &Facts) {
        let of_zone = || {
            Some(
                asked
                    .get(&Fact::Zone)?
                    .trim_end_matches(|c: char| c.is_ascii_lowercase()),
            )
        };
        let region = asked.get(&Fact::Region).or_else(of_zone);
        if let Some(region) = region {
            self.suppose(Fact::Region, region);
            self.suppose(Fact::Zone, &format!("{region}b"));
        }
        if region.or(asked.get(&Fact::Ipv4)).is_some() {
            let address = asked
                .get(&Fact::Ipv4)
                .unwrap_or(ec2::ADDRESS)
                .replace('.', "-");
            let name = match self.facts.get(&Fact::Region).unwrap_or(ec2::REGION) {
                "us-east-1" => format!("ip-{address}.ec2.internal"),
                region => format!("ip-{address}.{region}.compute.internal"),
            };
            self.suppose(Fact::Hostname, &name);
            self.suppose(DerivedFact::PrivateDnsName.into(), &name);
        }
    }

    fn equip(&mut self, request: &Request) {
        let is_named = self.facts.get(&Fact::Type).is_some();
        let has_enough =
            |it: &&str| Equipment::of(it).is_some_and(|it| it.local_disks >= self.local_disks);
        let with_disks = WITH_LOCAL_DISKS.into_iter().find(has_enough);
        let fitting = with_disks.filter(|_| request.cloud == Cloud::Aws && self.local_disks > 0);
        self.suppose(Fact::Type, fitting.unwrap_or(usual_type(request.cloud)));
        let name = self.get(Fact::Type).to_owned();
        if !is_named {
            self.made_up
                .push(format!("the type {name} (--instance-type)"));
        }
        let is_ec2 = request.cloud == Cloud::Aws;
        if let Some(known) = InstanceType::built_in(&name).filter(|it| is_ec2 && it.vcpus > 0) {
            self.suppose(Fact::Vcpus, &known.vcpus.to_string());
            self.suppose(Fact::MemoryMib, &known.memory_mib.to_string());
        }
        let Some(equipment) = Equipment::of(&name).filter(|_| is_ec2) else {
            self.suppose(Fact::Architecture, architecture_of(&name, request.cloud));
            if name.starts_with("Standard_N") {
                self.suppose(Fact::Accelerator, "nvidia");
            }
            let what = "processors, memory, local disks and accelerator";
            return self.made_up.push(format!(
                "the {what} of {name}, which nodeboot has no table for"
            ));
        };
        (self.facts).extend([(Fact::Architecture, equipment.architecture.to_owned())]);
        if let Some(maker) = equipment.accelerator {
            self.suppose(Fact::Accelerator, maker);
        }
        if !is_named {
            self.local_disks = self.local_disks.max(equipment.local_disks);
            return;
        }
        self.local_disks = equipment.local_disks;
        self.local_bytes = Some((equipment.local_gb * 1_000_000_000) & !4095);
    }

    fn install(&mut self, specs: &[&Spec]) {
        let flavors = Vec::from_iter(specs.iter().filter_map(|it| Some(it.node()?.flavor)));
        for (fact, usual, words, is_used) in [
            (
                DerivedFact::KubeletVersion,
                KUBELET_VERSION,
                ["kubelet", "--kubelet-version"],
                !flavors.is_empty(),
            ),
            (
                DerivedFact::ContainerdVersion,
                CONTAINERD_VERSION,
                ["containerd", "--containerd-version"],
                flavors.contains(&FlavorName::Eks),
            ),
        ] {
            if is_used && self.facts.derived(fact).is_none() {
                self.made_up
                    .push(format!("{} {usual} ({})", words[0], words[1]));
            }
            self.suppose(fact.into(), usual);
        }
        if flavors.contains(&FlavorName::Eks) && self.get(Fact::Accelerator) == "nvidia" {
            self.made_up
                .push("an image with NVIDIA's container runtime".to_owned());
        }
    }

    /// Those that the configuration uses, and that neither it nor the type nor a flag gave.
    fn list_facts(&mut self, specs: &[&Spec], request: &Request) {
        let mut used = Vec::new();
        for spec in specs {
            let expected = expect::expected_facts(spec);
            let address = spec.node().map(|_| Fact::Ipv4);
            let needs = plan::needs(spec).into_iter().chain(address);
            used.extend(needs.filter(|it| expected.get(it).is_none()));
        }
        self.list(used, request);
    }

    pub fn list(&mut self, mut facts: Vec<Fact>, request: &Request) {
        let is_told = |fact: &Fact| match fact {
            Fact::Derived(derived) => *derived != DerivedFact::PrivateDnsName,
            _ => [
                Fact::Type,
                Fact::Family,
                Fact::Vcpus,
                Fact::MemoryMib,
                Fact::Architecture,
                Fact::Accelerator,
            ]
            .contains(fact),
        };
        facts.retain(|it| !is_told(it) && request.facts.get(it).is_none());
        let names = std::collections::BTreeSet::from_iter(facts.iter().map(Fact::to_string));
        if !names.is_empty() {
            self.made_up
                .push(format!("{} (--fact)", Vec::from_iter(names).join(", ")));
        }
    }

    /// Whether the boot will wait in vain for local disks.
    pub fn lacks_disks_for(&self, spec: &Spec) -> bool {
        let volumes = Volumes::of(spec, None);
        let groups = volumes.volume_groups.iter().filter(|it| !it.optional);
        let own = volumes.volumes.iter().filter(|it| !it.optional);
        let choices = (own.map(Volume::choice)).chain(groups.flat_map(|it| it.disks.clone()));
        let fewest = choices.map(|it| match *it.selectors() {
            [Selector::InstanceStore(InstanceStore::Raid10)] => 2,
            [Selector::InstanceStore(_)] => 1,
            _ => 0,
        });
        self.local_disks < fewest.sum()
    }

    /// The hardware in a few words.
    pub fn summary(&self) -> String {
        let given = |fact, after: &str| Some(format!("{}{after}", self.facts.get(&fact)?));
        let memory = self.get(Fact::MemoryMib).parse::<f64>().ok();
        let words = [
            given(Fact::Architecture, ""),
            given(Fact::Vcpus, " vCPUs"),
            memory.map(|it| format!("{} GiB", (it / 102.4).round() / 10.0)),
            (self.local_disks > 0).then(|| format!("{} local disk(s)", self.local_disks)),
            given(Fact::Accelerator, ""),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(", ")
    }
}

/// By the type's name: Azure has a `p` after the count of processors, Huawei starts with Kunpeng's
/// `k`, and EC2 has Graviton's `g` after the generation.
fn architecture_of(kind: &str, cloud: Cloud) -> &'static str {
    let mut letters = kind.split(|c: char| c.is_ascii_digit()).skip(1);
    let features = letters.find(|it| !it.is_empty());
    let is_arm = match cloud {
        Cloud::Aws => features.is_some_and(|it| it.starts_with('g')),
        Cloud::Azure => features.is_some_and(|it| it.starts_with('p')),
        Cloud::Cce => kind.starts_with('k'),
    };
    if is_arm { "arm64" } else { "x86_64" }
}

fn local_disks_for(spec: &Spec) -> usize {
    let count = |selector: &Selector| match selector {
        Selector::InstanceStore(InstanceStore::Raid10) => 4,
        Selector::InstanceStore(InstanceStore::Raid0 | InstanceStore::Each) => 2,
        Selector::InstanceStore(_) => 1,
        _ => 0,
    };
    Volumes::of(spec, None).selectors().iter().map(count).sum()
}

/// What the machine must be for the configuration to fit it.
fn facts_for(spec: &Spec) -> Facts {
    let mut facts = Facts::default();
    let mut set = |fact, value: &str| facts.extend([(fact, value.to_owned())]);
    for tag in plan::needs(spec)
        .into_iter()
        .filter(|fact| matches!(fact, Fact::Tag(_)))
    {
        set(tag, "example");
    }
    // Only where a label names them, since they would otherwise add labels of their own.
    let templates = spec
        .kubelet
        .iter()
        .flat_map(|kubelet| kubelet.labels.values());
    for fact in templates.flat_map(|template| template.facts()) {
        match fact {
            Fact::PlacementGroup => set(fact.clone(), "example"),
            Fact::PlacementPartition => set(fact.clone(), "1"),
            _ => {}
        }
    }
    let range = spec
        .cluster
        .as_ref()
        .and_then(|cluster| cluster.service_cidr);
    if range.is_some_and(|range| range.is_ipv6()) {
        set(Fact::Ipv6, "2001:db8::5");
    }
    facts.extend(expect::expected_facts(spec));
    facts
}
