//! Settings that every program takes, and that are seldom what was meant.

use std::time::Duration;

use crate::plan::inputs::Inputs;
use crate::spec::eks::ReserveFor;
use crate::spec::{Environment, Fact, FlavorName, KeyProblem, Spec, ValueProblem};

/// Each poll makes several requests, and EC2's metadata service takes 1,024 packets a second.
const SHORTEST_POLL: Duration = Duration::from_millis(100);

/// What AWS's console gives a new VPC, and what every default VPC has.
const USUAL_VPC_RANGES: [&str; 2] = ["10.0.0.0/16", "172.31.0.0/16"];

pub fn before_launch(spec: &Spec) -> Vec<KeyProblem> {
    let mut doubts = Vec::from_iter(proxies_without_exceptions(spec));
    if (spec.lifecycle.iter()).any(|it| it.poll_interval.duration() < SHORTEST_POLL) {
        let message = "polling this often takes a processor, and the cloud will throttle it";
        let doubt = ValueProblem::new(message, "use 1s or more");
        doubts.push(doubt.at(&["lifecycle", "poll-interval"]));
    }
    if let Some(kubelet) = &spec.kubelet
        && let Some(limit) = kubelet.raw_max_pods()
        && kubelet.pod_network.expression.is_some()
        && spec.eks.reserve_for == ReserveFor::InstanceType
        && !kubelet.sets_reserved_memory()
    {
        let message = format!(
            "maxPods holds the node to {limit} pods, so this only sets for how many pods memory \
             is kept back"
        );
        let doubt = ValueProblem::new(message, "remove one of them, or set kubeReserved.memory");
        doubts.push(doubt.at(&["kubelet", "pod-network", "expression"]));
    }
    doubts
}

/// Only a node knows its address, and a cluster may well have such a range, so this is no warning.
pub fn remark_on_service_range(spec: &Spec) -> Option<String> {
    let range = spec.cluster.as_ref()?.service_cidr?.to_string();
    let is_eks = spec.kubelet.as_ref()?.flavor == FlavorName::Eks;
    (is_eks && USUAL_VPC_RANGES.contains(&range.as_str())).then(|| {
        format!("{range} is a usual range for a VPC; make sure that it is the cluster's range for services")
    })
}

pub(super) fn on_node(inputs: &Inputs) {
    let range = inputs.spec.cluster.as_ref().and_then(|it| it.service_cidr);
    for address in [Fact::Ipv4, Fact::Ipv6]
        .iter()
        .filter_map(|it| inputs.facts.get(it))
    {
        if let Some(range) = range.filter(|it| address.parse().is_ok_and(|own| it.contains(own))) {
            inputs.warn(format!(
                "the service range {range} holds this node's own address, {address}, so pods will \
                 not find DNS; give the cluster's range for services, and not the network's"
            ));
        }
    }
}

fn proxies_without_exceptions(spec: &Spec) -> impl Iterator<Item = KeyProblem> {
    let all = &spec.environment.0;
    let find = |service: &str, names: &'static [&str]| {
        let own = all.iter().filter(|it| it.0.as_str() == service);
        let mut given = own
            .flat_map(|it| it.1)
            .filter(|it| it.1.inline() != Some(""));
        given.find(|it| names.contains(&it.0.as_str().to_ascii_uppercase().as_str()))
    };
    let services = [
        Environment::DEFAULT,
        "kubelet",
        "containerd",
        "crio",
        "k3s-agent",
        "rke2-agent",
    ];
    services.into_iter().filter_map(move |service| {
        let (name, _) = find(service, &["HTTP_PROXY", "HTTPS_PROXY"])?;
        let has_exceptions = [service, Environment::DEFAULT].map(|it| find(it, &["NO_PROXY"]));
        let message = "there is no NO_PROXY, so requests to the metadata service and within the \
                       cluster go to the proxy too";
        let fix = "set NO_PROXY to the metadata address, the cluster's ranges and its own names";
        let doubt = ValueProblem::new(message, fix).at(&["environment", service, name.as_str()]);
        has_exceptions.iter().all(Option::is_none).then_some(doubt)
    })
}
