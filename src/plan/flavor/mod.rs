//! Flavors: the ways in which a kubelet is set up, each behind the same trait.

mod additions;
mod cce;
mod cce_config;
pub mod eks;
mod existing;
mod generic;
mod kubeadm;
mod rancher;

use std::time::Duration;

use clap::ValueEnum;

use super::file::File;
use super::gate::GatedUnit;
use super::identity::Identity;
use super::inputs::Inputs;
use super::inventory::{HostInventory, Version};
use super::resource::{Command, Resource};
use super::runtime;
use super::service::Service;
use crate::spec::{
    Cloud, DerivedFact, Fact, FlavorName, KeyProblem, Kubelet, Secret, Spec, ValueProblem, word,
};

pub(super) use existing::flag_values;

const KUBELET_UNIT: GatedUnit = GatedUnit::new("kubelet.service");

pub trait Flavor {
    /// The unit that runs the kubelet.
    fn unit(&self) -> GatedUnit {
        KUBELET_UNIT
    }

    /// The keys under `[cluster]` that a node cannot join without, and that `spec` lacks.
    fn missing_keys(&self, _spec: &Spec, _kubelet: &Kubelet) -> Vec<&'static str> {
        Vec::new()
    }

    /// Whether it writes containerd's configuration, and so takes `[containerd]`.
    fn configures_containerd(&self) -> bool {
        false
    }

    /// Whether the kubelet's start can wait for cloud-init to finish.
    fn can_await_cloud_init(&self) -> bool {
        true
    }

    /// The program that is given `kubelet.config` in a drop-in, and its first version to merge one.
    fn drop_in_reader(&self) -> Option<(&'static str, Version)> {
        Some(("kubelet", Version(1, 29)))
    }

    /// Whether its kubelet is Kubernetes' own program, and so has the rules that nodeboot knows.
    fn has_plain_kubelet(&self) -> bool {
        true
    }

    /// `None` where a distribution gives the kubelet the rest of its settings.
    fn kubelet_defaults(&self, _kubelet: &Kubelet, _version: Version) -> Option<KubeletDefaults> {
        None
    }

    /// Whether it keeps this flag of the user's from a kubelet that would exit on it.
    fn leaves_out(&self, _flag: &str, _version: Version) -> bool {
        false
    }

    /// What names the node if nothing else does.
    fn default_name(&self) -> Fact {
        Fact::Hostname
    }

    /// The facts that it uses, beyond those of the node's identity.
    fn needs(&self, _spec: &Spec, _kubelet: &Kubelet) -> Vec<Fact> {
        Vec::new()
    }

    /// Where it writes on a usual image, so that `check` can keep `[[files]]` away. Drop-ins that
    /// bear nodeboot's name need not be listed.
    fn paths(&self, _spec: &Spec) -> Vec<String> {
        Vec::new()
    }

    /// Looks at what the image has, and says what to add to it.
    fn setup(
        &self,
        inputs: &Inputs,
        kubelet: &Kubelet,
    ) -> Result<(Identity, Setup), Vec<KeyProblem>>;
}

/// What nodeboot gives the kubelet on any machine, beneath the user's own settings.
pub struct KubeletDefaults {
    pub config: serde_json::Value,
    /// It adds a `kubeReserved` that follows the machine.
    pub reserves_by_size: bool,
}

pub fn named(name: FlavorName) -> &'static dyn Flavor {
    match name {
        FlavorName::Generic => &generic::Generic,
        FlavorName::Eks => &eks::Eks,
        FlavorName::Kubeadm => &kubeadm::Kubeadm,
        FlavorName::K3s => &rancher::K3S,
        FlavorName::Rke2 => &rancher::RKE2,
        FlavorName::Cce => &cce::Cce,
    }
}

/// Every unit that runs a kubelet. The gate must be up before the flavor is known.
pub fn gated_units() -> Vec<&'static str> {
    let mut units = Vec::new();
    for name in FlavorName::value_variants() {
        let unit = named(*name).unit().name();
        units.extend((!units.contains(&unit)).then_some(unit));
    }
    units
}

#[derive(Default)]
pub struct Setup {
    pub files: Vec<File>,
    /// The container runtime's unit, where nodeboot is to start it.
    pub runtime_unit: Option<&'static str>,
    pub kubeconfig: String,
    pub bootstrap_kubeconfig: Option<String>,
    pub credential_files: Vec<String>,
    /// Files that its own programs write, and that are not removed as an earlier flavor's.
    pub adopted_paths: Vec<String>,
    /// Applied first when the node starts.
    pub before_runtime: Vec<Resource>,
    /// Applied when the runtime is up and the kubelet is not yet.
    pub before_kubelet: Vec<Resource>,
    /// The unit counts as started only once it has reached the cluster, so is not waited for.
    pub start_awaits_cluster: bool,
    /// The node is to be named after the host name, which provisioning may not have set yet.
    pub takes_host_name: bool,
    /// Gets the kubelet its credential, where it does not get one itself.
    pub join: Option<Command>,
    pub installer: Option<Installer>,
    /// Where it takes registries, if it runs a containerd of its own.
    pub registries: Option<RancherForm>,
    /// The `kubeReserved` that it worked out from the machine, beneath the user's own.
    pub kube_reserved: serde_json::Value,
    pub given: Given,
}

/// What the flavor and the image tell the kubelet about images, beneath the user's own settings.
#[derive(Default)]
pub struct Given {
    pub flags: Vec<String>,
    /// These two are from a configuration file, or are a distribution's own.
    pub runtime_socket: Option<String>,
    pub image_socket: Option<String>,
}

/// Where k3s or RKE2 reads its registries.
#[derive(Clone)]
pub struct RancherForm {
    pub path: String,
    pub unit: &'static str,
}

/// Another program that installs the kubelet, and calls nodeboot from its own scripts.
#[derive(Clone, Copy)]
pub struct Installer {
    pub has_installed_kubelet: bool,
    /// How long it lets such a script run.
    pub time_limit: Duration,
    /// The volume group that it makes, whose disks it needs blank until then.
    pub volume_group: &'static str,
    /// What to tell a script that asks for a reboot.
    pub reboot_advice: &'static str,
}

/// The runtime's unit, where the configuration alone says which it is.
pub(super) fn configured_runtime(spec: &Spec) -> Option<&'static str> {
    let kubelet = spec.node()?;
    let configured = kubelet.config.get("containerRuntimeEndpoint");
    let socket =
        (kubelet.flag("container-runtime-endpoint")).or(configured.and_then(|it| it.as_str()));
    match kubelet.flavor {
        FlavorName::Eks => Some(runtime::UNIT),
        FlavorName::Generic => generic::runtime_at(socket.unwrap_or(runtime::SOCKET)),
        FlavorName::Kubeadm => generic::runtime_at(socket?),
        FlavorName::K3s | FlavorName::Rke2 | FlavorName::Cce => None,
    }
}

/// A reference that the flavor's own cloud cannot read.
pub(super) fn foreign_reference(spec: &Spec) -> Option<KeyProblem> {
    let own = match spec.kubelet.as_ref()?.flavor {
        FlavorName::Eks => Cloud::Aws,
        FlavorName::Cce => Cloud::Cce,
        _ => return None,
    };
    spec.references().find_map(|reference| {
        let Secret::Remote(remote) = reference else {
            return None;
        };
        let cloud = word(&remote.location.cloud().filter(|it| *it != own)?);
        let message = format!(
            "{} can be read only on {cloud}, where this flavor does not run",
            remote.location
        );
        Some(ValueProblem::new(message, "use another kind of reference").at(&["kubelet", "flavor"]))
    })
}

/// The path of the program that reads `kubelet.config`, where the operator's unit shows it.
pub fn reader_in_unit(host: &dyn HostInventory, flavor: FlavorName) -> Option<String> {
    // Its unit is the image's own, and the version is in a file.
    if flavor == FlavorName::Eks {
        return None;
    }
    let (flavor, none) = (named(flavor), Default::default);
    let (name, _) = flavor.drop_in_reader()?;
    let service = Service::read(host, flavor.unit().name(), none(), none());
    service.invocation(host, name).program(host, name)
}

/// Kubelet 1.28 resets whatever a drop-in leaves out. Earlier ones, and older agents, take none.
pub(super) fn warn_of_old_reader(inputs: &Inputs, flavor: &dyn Flavor, setup: &Setup) {
    let Some((program, least @ Version(major, minor))) = flavor.drop_in_reader() else {
        return;
    };
    let version = inputs.facts.derived(DerivedFact::KubeletVersion);
    let is_old = |_: &&str| Version::of(inputs.facts, DerivedFact::KubeletVersion) < least;
    let is_drop_in = |file: &&File| {
        file.path.ends_with(".conf") && file.content.masked().contains("\"KubeletConfiguration\"")
    };
    if let Some(version) = version.filter(is_old)
        && let Some(File { path, .. }) = setup.files.iter().find(is_drop_in)
    {
        let why = format!(
            "{program} {version} does not merge drop-ins by key, so {path} will be ignored or will \
             undo other settings; use {major}.{minor} or later, or give kubelet.flags instead"
        );
        // An older agent only passes over the file.
        if program == "kubelet" {
            inputs.warn_of_lost_settings(why);
        } else {
            inputs.warn(why);
        }
    }
}

/// What a boot needs that no source has given yet.
pub(super) fn gaps(spec: &Spec) -> Vec<KeyProblem> {
    let node = spec.node().map(|kubelet| (named(kubelet.flavor), kubelet));
    let missing = (node.iter()).flat_map(|(flavor, kubelet)| flavor.missing_keys(spec, kubelet));
    let mut gaps = Vec::from_iter(missing.map(|key| {
        let fix = format!("set {key} under [cluster], here or in another source");
        ValueProblem::new("the node cannot join without this", fix).at(&["cluster", key])
    }));
    if spec.eks.outpost && spec.eks.cluster_id.is_none() {
        let fix = "set cluster-id under [eks], or cluster.id in a NodeConfig";
        let problem = ValueProblem::new("an outpost's cluster goes by its id", fix);
        gaps.push(problem.at(&["eks", "cluster-id"]));
    }
    let takes_containerd = (node.iter()).any(|(flavor, _)| flavor.configures_containerd());
    if !takes_containerd && spec.containerd != Default::default() {
        let message = "only the eks flavor writes containerd's configuration";
        let problem = ValueProblem::new(message, r#"set flavor = "eks", or remove [containerd]"#);
        gaps.push(problem.at(&["kubelet", "flavor"]));
    }
    if node.is_none() && spec.resolver != Default::default() {
        let message = "the resolver is set up only on a Kubernetes node";
        gaps.push(
            ValueProblem::new(message, "add [kubelet], or remove [resolver]").at(&["kubelet"]),
        );
    }
    gaps
}

/// The keys that are not given.
fn missing<const N: usize>(keys: [(&'static str, bool); N]) -> Vec<&'static str> {
    Vec::from_iter(
        keys.into_iter()
            .filter(|(_, is_given)| !is_given)
            .map(|(key, _)| key),
    )
}
