//! The `eks` flavor: the files that nodeadm writes, with the same values.

mod access;
mod command;
mod configuration;
mod containerd;
pub mod image;
mod runtime_spec;

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::generic;
use super::setup::{Content, File, Identity, Image, Setup};
use crate::platform::Facts;
use crate::spec::cluster::{Authority, Endpoint, ServiceCidr};
use crate::spec::eks::{EncodedText, ReserveFor};
use crate::spec::fact::DerivedFact;
use crate::spec::{Fact, KeyProblem, Kubelet, MaxPods, Spec, ValueProblem};
use image::{EksImage, Version};

const UNIT: &str = "kubelet.service";
const RUNTIME_UNIT: &str = "containerd.service";
const AUTHORITY: &str = "/etc/kubernetes/pki/ca.crt";
const CONFIG: &str = "/etc/kubernetes/kubelet/config.json";
const CONFIG_FOLDER: &str = "/etc/kubernetes/kubelet/config.json.d";
const KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
const BOOTSTRAP_KUBECONFIG: &str = "/var/lib/kubelet/bootstrap-kubeconfig";
const PROVIDER_CONFIG: &str = "/etc/eks/image-credential-provider/config.json";
/// Once this exists, the image's network helper leaves new interfaces to the network plugin.
const MARKER: &str = "/run/nodeadm/init";

/// Everything that the files are made from.
struct Node<'a> {
    spec: &'a Spec,
    kubelet: &'a Kubelet,
    identity: &'a Identity,
    facts: &'a Facts,
    image: &'a EksImage,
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
    services: ServiceCidr,
}

/// The facts that this flavor uses, beyond those of the node's identity.
pub fn needs(spec: &Spec, kubelet: &Kubelet) -> Vec<Fact> {
    let range = spec
        .cluster
        .as_ref()
        .and_then(|cluster| cluster.service_cidr);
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
        (Fact::Ipv6, range.is_none_or(ServiceCidr::is_ipv6)),
    ]
    .into_iter()
    .filter_map(|(fact, is_needed)| is_needed.then_some(fact))
    .collect()
}

/// The name of the API server, if the cluster is on an outpost and that is not an address.
pub fn outpost_host(spec: &Spec, facts: &Facts) -> Option<String> {
    let cluster = Cluster::of(spec, facts).ok().filter(|it| it.is_outpost)?;
    let endpoint = url::Url::parse(&cluster.endpoint).ok()?;
    endpoint.domain().map(str::to_owned)
}

pub fn setup(
    spec: &Spec,
    kubelet: &Kubelet,
    identity: &Identity,
    facts: &Facts,
    image: &Image,
) -> Result<Setup, KeyProblem> {
    let node = Node {
        spec,
        kubelet,
        identity,
        facts,
        image: &image.eks,
        cluster: Cluster::of(spec, facts)?,
        version: Version::found(facts, DerivedFact::KubeletVersion),
    };
    let is_outpost = node.cluster.is_outpost;
    let kubeconfig = if is_outpost {
        BOOTSTRAP_KUBECONFIG
    } else {
        KUBECONFIG
    };
    let drop_in = configuration::drop_in(&node);
    let texts = [
        (AUTHORITY, node.cluster.authority.clone()),
        (CONFIG, pretty(&configuration::base(&node)?)),
        (kubeconfig, access::kubeconfig(&node)),
        (PROVIDER_CONFIG, pretty(&access::credential_provider(&node))),
        (
            command::ENVIRONMENT,
            command::environment(&node, drop_in.as_ref())?,
        ),
    ];
    let mut files = Vec::from(texts.map(|(path, text)| file(path, text, UNIT)));
    let drop_in_path = format!("{CONFIG_FOLDER}/40-nodeadm.conf");
    files.extend(drop_in.map(|config| file(&drop_in_path, pretty(&config), UNIT)));
    files.extend(generic::bare_unit(image));
    files.extend(command::unit_drop_in(&node));
    files.extend(access::outpost_hosts(&node));
    files.extend(containerd::files(&node)?);

    let kubeconfig = kubelet.flag("kubeconfig").unwrap_or(KUBECONFIG);
    let mut credential_files = generic::key_files(kubelet);
    credential_files.extend(is_outpost.then(|| kubeconfig.to_owned()));
    Ok(Setup {
        files,
        runtime_unit: Some(RUNTIME_UNIT.to_owned()),
        unit: UNIT.to_owned(),
        kubeconfig: kubeconfig.to_owned(),
        bootstrap_kubeconfig: is_outpost.then(|| BOOTSTRAP_KUBECONFIG.to_owned()),
        credential_files,
        marker: Some(MARKER.to_owned()),
        before_kubelet: containerd::pause_import(&node),
        ..Setup::default()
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
        let outpost_id = match spec.eks.outpost {
            true => spec.eks.cluster_id.clone(),
            false => found(facts, DerivedFact::OutpostClusterId),
        };
        let found_endpoint =
            || Some(found::<Endpoint>(facts, DerivedFact::ClusterEndpoint)?.to_string());
        let found_authority =
            || Some(found::<Authority>(facts, DerivedFact::ClusterCa)?.to_string());
        Ok(Self {
            is_outpost: outpost_id.is_some(),
            token_name: (outpost_id.or(given.name).ok_or_else(|| lacks("name"))?).to_string(),
            endpoint: (endpoint(spec).or_else(found_endpoint)).ok_or_else(|| lacks("endpoint"))?,
            authority: (authority(spec).or_else(found_authority)).ok_or_else(|| lacks("ca"))?,
            services: (given
                .service_cidr
                .or_else(|| found(facts, DerivedFact::ClusterServiceCidr)))
            .ok_or_else(|| lacks("service-cidr"))?,
        })
    }
}

fn file(path: &str, text: String, read_by: &str) -> File {
    File {
        path: path.to_owned(),
        content: Content::Text(text),
        read_by: read_by.to_owned(),
    }
}

/// Indented by four, as the scripts that edit these files with sed expect.
fn pretty(value: &Value) -> String {
    let mut writer = Serializer::with_formatter(Vec::new(), PrettyFormatter::with_indent(b"    "));
    // Writing a JSON value to memory cannot fail.
    let _ = value.serialize(&mut writer);
    String::from_utf8_lossy(&writer.into_inner()).into_owned() + "\n"
}
