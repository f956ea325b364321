//! The Plan of a first boot from this image, on an instance that is made up.

use std::collections::BTreeMap;

use super::image::Image;
use super::programs::{Programs, version_in};
use crate::apply::inventory::Inventory;
use crate::host::Host;
use crate::plan::file::{Content, File};
use crate::plan::flavor::{self, gated_units};
use crate::plan::inputs::{BootMode, Inputs, Situation};
use crate::plan::resource::Resource;
use crate::plan::systemd::{RUNTIME_FOLDER, UNIT_FOLDERS};
use crate::plan::{self, Plan, gate};
use crate::spec::{Cloud, DerivedFact, Fact, Facts, KeyProblem, Spec};

/// The machine that builds an image says nothing of the size of those that will boot it.
const LARGE_INSTANCE: [(&str, &str); 2] = [
    ("/sys/devices/system/cpu/online", "0-63"),
    ("/proc/meminfo", "MemTotal: 268435456 kB"),
];

/// The versions of the image's programs, where the Plan depends on them.
pub async fn versions(
    host: &Host,
    image: &Image<'_>,
    programs: &Programs<'_>,
    spec: &Spec,
) -> Facts {
    let kubelet = spec.node().and_then(|it| {
        let given = it.program.map(|path| path.to_string());
        given.or_else(|| flavor::reader_in_unit(&Inventory::of_image(host), it.flavor))
    });
    let reader = (spec.node()).and_then(|it| flavor::named(it.flavor).drop_in_reader());
    let kubelets = reader.map_or("kubelet", |(name, _)| name);
    let mut versions = Facts::default();
    for (fact, name, program) in [
        (DerivedFact::KubeletVersion, kubelets, kubelet),
        (DerivedFact::ContainerdVersion, "containerd", None),
    ] {
        if plan::needs(spec).contains(&fact.into()) {
            let version = match image.read(&format!("/etc/eks/{name}-version.txt")) {
                Some(note) => version_in(&note),
                None => (programs.version(name, program.as_deref().unwrap_or(name))).await,
            };
            versions.extend(version.map(|version| (fact.into(), version)));
        }
    }
    versions
}

pub fn plan(
    host: &Host,
    spec: &Spec,
    versions: Facts,
    awaits_cloud_init: bool,
) -> Result<Plan, Vec<KeyProblem>> {
    let spec = without_instance(spec);
    let looked_up = [DerivedFact::ClusterCa, DerivedFact::ClusterServiceCidr].map(Fact::from);
    let facts = Fact::all().chain(plan::needs(&spec)).chain(looked_up);
    let mut facts = Facts::from_iter(facts.map(|fact| (fact.clone(), made_up(&fact).to_owned())));
    facts.extend(versions);
    let situation = Situation {
        cloud: Cloud::Aws,
        must_name_cloud: false,
        needs_provisioning: false,
        mode: BootMode::Launch,
        owes_launch: true,
        joined_as: None,
        is_image_used: true,
        skip: Vec::new(),
        wipe_if_refused: Vec::new(),
        has_usual_sources: true,
        is_fallback: false,
        awaits_cloud_init,
        // Only a boot can tell whether cloud-init gives them up, so it is taken to keep them.
        has_early_scripts: false,
        may_gain_source: false,
        is_by_unit: true,
        is_unit_enabled: true,
        is_gate_open: false,
        has_watch_exited: false,
    };
    let image = Inventory::of_image(host).assuming(&LARGE_INSTANCE);
    plan::make(Inputs::new(&spec, &facts, &image, &situation))
}

pub fn resources(plan: &Plan) -> impl Iterator<Item = &Resource> {
    plan.steps.iter().flat_map(|step| &step.resources)
}

/// What the boot writes, by path. The gate is among it, where the image lacks that.
pub fn files(host: &Host, plan: Option<&Plan>) -> BTreeMap<String, String> {
    let gate = gate::install(&Inventory::of_image(host), &gated_units());
    let mut written = BTreeMap::new();
    for resource in gate.iter().chain(plan.into_iter().flat_map(resources)) {
        let (Resource::Files(files) | Resource::Kubelet(_, files)) = resource else {
            continue;
        };
        for File { path, content, .. } in files {
            if !matches!(content, Content::Absent | Content::Lines(_)) {
                // Units in /run are otherwise not read, as leftovers of this boot.
                let path = path.replacen(RUNTIME_FOLDER, UNIT_FOLDERS[0], 1);
                written.insert(path, content.masked());
            }
        }
    }
    written
}

/// Leaves out what is judged by the instance's facts, and asks nothing of an image.
fn without_instance(spec: &Spec) -> Spec {
    let mut spec = Spec {
        expect: Default::default(),
        azure: Default::default(),
        kubelet: spec.node(),
        ..spec.clone()
    };
    if let Some(kubelet) = &mut spec.kubelet {
        kubelet.node_name = Some(Fact::Id.into());
        kubelet.labels.clear();
        let cluster = spec.cluster.get_or_insert_default();
        cluster.name = cluster.name.take().or("example".parse().ok());
        spec.eks.cluster_id = spec.eks.cluster_id.take().or("example".parse().ok());
    }
    spec
}

fn made_up(fact: &Fact) -> &'static str {
    match fact {
        Fact::Ipv4 | Fact::Derived(DerivedFact::OutpostAddresses) => "192.0.2.1",
        Fact::Ipv6 => "2001:db8::1",
        Fact::Derived(DerivedFact::MaxPods) => "110",
        Fact::Derived(DerivedFact::ClusterEndpoint) => "https://cluster.invalid",
        Fact::Derived(DerivedFact::ClusterServiceCidr) => "198.51.100.0/24",
        Fact::Derived(DerivedFact::ClusterCa) => {
            "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"
        }
        // A program that is missing is reported as that, and not as too old for some setting.
        Fact::Derived(DerivedFact::KubeletVersion) => "1.34.0",
        Fact::Derived(DerivedFact::ContainerdVersion) => "2.1.0",
        _ => "example",
    }
}
