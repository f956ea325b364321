//! The `eks` flavor: the files that nodeadm writes, with the same values.

mod access;
mod command;
mod configuration;
mod defaults;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::{Flavor, Given, KUBELET_UNIT, KubeletDefaults, Setup, generic, missing};
use crate::document::json::pretty;
use crate::plan::file::{Content, File};
use crate::plan::identity::{self, Identity};
use crate::plan::inputs::Inputs;
use crate::plan::inventory::Version;
use crate::plan::resource::{EksImageWait, Resource};
use crate::plan::runtime::{self, Containerd};
use crate::spec::cluster::{Authority, Endpoint, ServiceCidr};
use crate::spec::eks::{EncodedText, IpFamily, ReserveFor, SANDBOX_IMAGE};
use crate::spec::{DerivedFact, Fact, Facts, KeyProblem, Kubelet, MaxPods, Spec, ValueProblem};

pub use access::token_arguments;

pub const CREDENTIAL_PROVIDER: &str = "/etc/eks/image-credential-provider/ecr-credential-provider";
const UNIT: &str = KUBELET_UNIT.name();
const AUTHORITY: &str = "/etc/kubernetes/pki/ca.crt";
const CONFIG: &str = "/etc/kubernetes/kubelet/config.json";
const CONFIG_FOLDER: &str = "/etc/kubernetes/kubelet/config.json.d";
const CONFIG_DROP_IN: &str = "/etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf";
const KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
const BOOTSTRAP_KUBECONFIG: &str = "/var/lib/kubelet/bootstrap-kubeconfig";
const PROVIDER_CONFIG: &str = "/etc/eks/image-credential-provider/config.json";
/// Once this exists, the image's network helper leaves new interfaces to the network plugin.
pub const MARKER: &str = "/run/nodeadm/init";
const NETWORK_HELPER: &str = "udev-net-manager@.service";
pub const NODEADM_CONFIG_UNIT: &str = "nodeadm-config.service";
/// nodeadm's second unit, or the stand-in for it.
pub const NODEADM_RUN_UNIT: &str = "nodeadm-run.service";
pub const STAND_INS: &str = "/usr/lib/nodeboot/stand-ins/";

/// What the EKS image has for containerd.
const RUNTIME_IMAGE: runtime::Image = runtime::Image {
    runc: "/usr/sbin/runc",
    sandbox_image: SANDBOX_IMAGE,
    sandbox_archive: "/etc/eks/pause.tar",
};

/// Everything that the files are made from.
struct EksNode<'a> {
    inputs: &'a Inputs<'a>,
    kubelet: &'a Kubelet,
    identity: &'a Identity,
    containerd: Containerd<'a>,
    credential_provider: PathBuf,
    cluster: Cluster,
    version: Version,
}

/// The cluster as it was given, completed by what was looked up.
struct Cluster {
    /// Its name, or on an outpost its id.
    token_name: String,
    is_outpost: bool,
    endpoint: String,
    authority: String,
    services: Services,
}

/// What a node needs to know of the cluster's service addresses.
#[derive(Clone, Copy)]
struct Services {
    is_ipv6: bool,
    /// `None` where the kubelet's own settings give it.
    dns: Option<IpAddr>,
}

impl From<ServiceCidr> for Services {
    fn from(range: ServiceCidr) -> Self {
        let (is_ipv6, dns) = (range.is_ipv6(), Some(range.dns()));
        Self { is_ipv6, dns }
    }
}

pub struct Eks;

impl Flavor for Eks {
    fn missing_keys(&self, spec: &Spec, _: &Kubelet) -> Vec<&'static str> {
        missing([(
            "name",
            spec.cluster.iter().any(|cluster| cluster.name.is_some()),
        )])
    }

    fn configures_containerd(&self) -> bool {
        true
    }

    fn paths(&self, spec: &Spec) -> Vec<String> {
        let own = [
            AUTHORITY,
            CONFIG,
            CONFIG_DROP_IN,
            KUBECONFIG,
            BOOTSTRAP_KUBECONFIG,
            PROVIDER_CONFIG,
            MARKER,
            command::ENVIRONMENT,
            generic::UNIT_FILE,
        ];
        let paths = own.into_iter().chain(runtime::paths(spec.containerd.soci));
        let hosts = spec.eks.outpost.then_some("/etc/hosts");
        paths.chain(hosts).map(str::to_owned).collect()
    }

    fn kubelet_defaults(&self, kubelet: &Kubelet, version: Version) -> Option<KubeletDefaults> {
        Some(KubeletDefaults {
            config: defaults::of(kubelet, version),
            reserves_by_size: true,
        })
    }

    fn leaves_out(&self, flag: &str, version: Version) -> bool {
        command::has_departed(flag, version)
    }

    fn default_name(&self) -> Fact {
        DerivedFact::PrivateDnsName.into()
    }

    fn needs(&self, spec: &Spec, kubelet: &Kubelet) -> Vec<Fact> {
        let range = services(spec);
        let is_whole = endpoint(spec).is_some() && authority(spec).is_some() && range.is_some();
        let has_limit =
            kubelet.raw_max_pods().is_some() || matches!(kubelet.max_pods, Some(MaxPods::Count(_)));
        let needs_capacity = !has_limit || spec.eks.reserve_for == ReserveFor::InstanceType;
        [
            (DerivedFact::KubeletVersion.into(), true),
            (DerivedFact::ContainerdVersion.into(), true),
            (DerivedFact::ClusterEndpoint.into(), !is_whole),
            (DerivedFact::OutpostAddresses.into(), true),
            (DerivedFact::MaxPods.into(), needs_capacity),
            (Fact::Ipv6, range.is_none_or(|range| range.is_ipv6)),
        ]
        .into_iter()
        .filter_map(|(fact, is_needed)| is_needed.then_some(fact))
        .collect()
    }

    fn setup(
        &self,
        inputs: &Inputs,
        kubelet: &Kubelet,
    ) -> Result<(Identity, Setup), Vec<KeyProblem>> {
        let mut identity = identity::fill(inputs, kubelet, self.default_name(), None)?;
        identity.max_pods = kubelet.raw_max_pods().or(identity.max_pods);
        let setup = setup(inputs, kubelet, &identity).map_err(|problem| vec![problem])?;
        Ok((identity, setup))
    }
}

fn setup(inputs: &Inputs, kubelet: &Kubelet, identity: &Identity) -> Result<Setup, KeyProblem> {
    let provider = inputs.host.variable("ECR_CREDENTIAL_PROVIDER_BIN_PATH");
    let node = EksNode {
        inputs,
        kubelet,
        identity,
        containerd: Containerd::new(inputs, RUNTIME_IMAGE),
        credential_provider: provider.as_deref().unwrap_or(CREDENTIAL_PROVIDER).into(),
        cluster: Cluster::of(inputs.spec, inputs.facts)?,
        version: Version::of(inputs.facts, DerivedFact::KubeletVersion),
    };
    let is_outpost = node.cluster.is_outpost;
    let kubeconfig = if is_outpost {
        BOOTSTRAP_KUBECONFIG
    } else {
        KUBECONFIG
    };
    let drop_in = configuration::drop_in(&node);
    let base = configuration::base(&node)?;
    let flags = command::own_flags(&node, drop_in.is_some())?;
    let texts = [
        (AUTHORITY, node.cluster.authority.clone()),
        (CONFIG, pretty(&base)),
        (kubeconfig, access::kubeconfig(&node)),
        (PROVIDER_CONFIG, pretty(&access::credential_provider(&node))),
        (
            command::ENVIRONMENT,
            command::environment(&node, &flags, drop_in.as_ref())?,
        ),
    ];
    let mut files = Vec::from(texts.map(|(path, text)| File::text(path, text, UNIT)));
    files.extend(drop_in.map(|config| File::text(CONFIG_DROP_IN, pretty(&config), UNIT)));
    files.extend(generic::bare_unit(inputs.host));
    files.extend(command::unit_drop_in(&node));
    files.extend(access::outpost_hosts(&node));
    files.extend(node.containerd.files()?);
    let adopted_paths = leave_to_cloud_init(inputs, &mut files);

    let kubeconfig = kubelet.flag("kubeconfig").unwrap_or(KUBECONFIG);
    let mut credential_files = generic::key_files(kubelet);
    credential_files.extend(is_outpost.then(|| kubeconfig.to_owned()));
    let has_helper = inputs.host.has_unit(NETWORK_HELPER);
    let interfaces = has_helper.then_some(Resource::EksImage(EksImageWait::Interfaces));
    let marker = File::untracked(MARKER, Content::Text(String::new()));
    Ok(Setup {
        files,
        runtime_unit: Some(runtime::UNIT),
        kubeconfig: kubeconfig.to_owned(),
        bootstrap_kubeconfig: is_outpost.then(|| BOOTSTRAP_KUBECONFIG.to_owned()),
        credential_files,
        adopted_paths,
        kube_reserved: base["kubeReserved"].clone(),
        before_runtime: Vec::from_iter(
            interfaces
                .into_iter()
                .chain([Resource::Files(vec![marker])]),
        ),
        before_kubelet: Vec::from_iter(node.containerd.sandbox_import(UNIT).map(Resource::Command)),
        given: Given {
            flags,
            runtime_socket: None,
            image_socket: base["imageServiceEndpoint"].as_str().map(str::to_owned),
        },
        ..Setup::default()
    })
}

/// nodeadm writes before cloud-init does, and so loses to it. Writing none of the same files
/// gives that result whichever comes first. Returns their paths.
fn leave_to_cloud_init(inputs: &Inputs, files: &mut Vec<File>) -> Vec<String> {
    let writes = &inputs.spec.cloud_init.writes;
    let signs = ["/run/cloud-init/enabled", "/var/lib/cloud/instance"];
    if writes.is_empty() || !signs.iter().any(|path| inputs.host.exists(path)) {
        return Vec::new();
    }
    let is_left = |file: &mut File| {
        !matches!(file.content, Content::Lines(_))
            && (writes.iter()).any(|path| Path::new(path.as_str()) == Path::new(&file.path))
    };
    let left = Vec::from_iter(files.extract_if(.., is_left).map(|file| file.path));
    if left.iter().any(|it| it == runtime::CONFIG) && !inputs.spec.containerd.config.is_empty() {
        let path = runtime::CONFIG;
        inputs.warn(format!(
            "containerd.config has no effect, because cloud-init writes {path}"
        ));
    }
    left
}

/// The name of the API server, if the cluster is on an outpost and that is not an address.
pub fn outpost_host(spec: &Spec, facts: &Facts) -> Option<String> {
    let cluster = Cluster::of(spec, facts).ok().filter(|it| it.is_outpost)?;
    let endpoint = url::Url::parse(&cluster.endpoint).ok()?;
    endpoint.domain().map(str::to_owned)
}

fn services(spec: &Spec) -> Option<Services> {
    let range = spec
        .cluster
        .as_ref()
        .and_then(|cluster| cluster.service_cidr);
    range.map(Services::from).or_else(|| {
        spec.kubelet.as_ref()?.config.get("clusterDNS")?;
        let is_ipv6 = spec.eks.ip_family? == IpFamily::Ipv6;
        Some(Services { is_ipv6, dns: None })
    })
}

fn endpoint(spec: &Spec) -> Option<String> {
    let checked = spec
        .cluster
        .as_ref()
        .and_then(|cluster| cluster.endpoint.as_ref());
    checked
        .map(Endpoint::to_string)
        .or(spec.eks.unchecked_endpoint.clone())
}

fn authority(spec: &Spec) -> Option<String> {
    let checked = spec
        .cluster
        .as_ref()
        .and_then(|cluster| cluster.ca.as_ref());
    let unchecked = || spec.eks.unchecked_ca.as_ref().map(EncodedText::decoded);
    checked.map(Authority::to_string).or_else(unchecked)
}

impl Cluster {
    fn of(spec: &Spec, facts: &Facts) -> Result<Self, KeyProblem> {
        fn found<T: std::str::FromStr>(facts: &Facts, derived: DerivedFact) -> Option<T> {
            facts.derived(derived)?.parse().ok()
        }
        let lacks = |key| {
            let problem = ValueProblem::new(
                "the cluster was looked up, but EKS did not give this",
                "set it",
            );
            problem.at(&["cluster", key])
        };
        let given = spec.cluster.clone().unwrap_or_default();
        let outpost_id = if spec.eks.outpost {
            spec.eks.cluster_id.clone()
        } else {
            found(facts, DerivedFact::OutpostClusterId)
        };
        let found_endpoint =
            || Some(found::<Endpoint>(facts, DerivedFact::ClusterEndpoint)?.to_string());
        let found_authority =
            || Some(found::<Authority>(facts, DerivedFact::ClusterCa)?.to_string());
        let found_services =
            || found::<ServiceCidr>(facts, DerivedFact::ClusterServiceCidr).map(Services::from);
        Ok(Self {
            is_outpost: outpost_id.is_some(),
            token_name: (outpost_id.or(given.name).ok_or_else(|| lacks("name"))?).to_string(),
            endpoint: (endpoint(spec).or_else(found_endpoint)).ok_or_else(|| lacks("endpoint"))?,
            authority: (authority(spec).or_else(found_authority)).ok_or_else(|| lacks("ca"))?,
            services: (services(spec).or_else(found_services))
                .ok_or_else(|| lacks("service-cidr"))?,
        })
    }
}
