//! The node's name, labels and the rest, with facts filled in and checked again.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Serialize;
use serde_json::{Value, json};

use super::inputs::Inputs;
use crate::spec::{
    AnnotationKey, DerivedFact, Fact, Facts, KeyProblem, Kubelet, LabelKey, LabelValue, MaxPods,
    NodeName, Taint, Template, ValueProblem,
};

/// How the node presents itself, with every fact filled in and checked.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Identity {
    pub name: NodeName,
    pub provider_id: Option<String>,
    pub labels: BTreeMap<LabelKey, LabelValue>,
    pub taints: Vec<Taint>,
    pub annotations: BTreeMap<AnnotationKey, String>,
    pub max_pods: Option<u32>,
}

impl Identity {
    /// As `key=value`.
    pub fn label_pairs(&self) -> Vec<String> {
        self.labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect()
    }

    /// As KubeletConfiguration's `registerWithTaints` lists them.
    pub fn taint_objects(&self) -> impl Iterator<Item = Value> {
        (self.taints.iter())
            .map(|taint| json!({ "key": taint.key, "value": taint.value, "effect": taint.effect }))
    }

    pub fn labels_flag(&self) -> Option<String> {
        (!self.labels.is_empty()).then(|| format!("--node-labels={}", self.label_pairs().join(",")))
    }
}

/// Added unasked, where the fact is known.
const AUTOMATIC_LABELS: [(&str, Fact); 3] = [
    ("nodeboot/capacity-type", Fact::CapacityType),
    ("nodeboot/placement-group", Fact::PlacementGroup),
    ("nodeboot/placement-partition", Fact::PlacementPartition),
];

fn name_template(kubelet: &Kubelet, default: Fact) -> Template {
    kubelet.node_name.clone().unwrap_or(default.into())
}

fn provider_id_template(kubelet: &Kubelet) -> Template {
    kubelet
        .provider_id
        .clone()
        .unwrap_or(Fact::ProviderId.into())
}

pub(super) fn needs(kubelet: &Kubelet, default_name: Fact) -> Vec<Fact> {
    let name =
        (kubelet.flag("hostname-override").is_none()).then(|| name_template(kubelet, default_name));
    let own = Vec::from_iter(name.into_iter().chain([provider_id_template(kubelet)]));
    let named = own
        .iter()
        .chain(kubelet.labels.values())
        .flat_map(Template::facts);
    let mut needs = Vec::from_iter(named.cloned());
    needs.extend(AUTOMATIC_LABELS.map(|(_, fact)| fact));
    if needs.contains(&DerivedFact::PrivateDnsName.into()) {
        needs.push(Fact::Hostname);
    }
    // The kubelet's own settings would win, so they leave nothing to work out.
    if kubelet.max_pods == Some(MaxPods::Auto) && kubelet.raw_max_pods().is_none() {
        needs.push(DerivedFact::MaxPods.into());
    }
    needs
}

/// `given_name` is what a distribution calls the node, which stands unless ours is set.
pub(super) fn fill(
    inputs: &Inputs,
    kubelet: &Kubelet,
    default_name: Fact,
    given_name: Option<&str>,
) -> Result<Identity, Vec<KeyProblem>> {
    let (facts, mut problems) = (inputs.facts, Vec::new());
    let mut labels = BTreeMap::new();
    for (key, fact) in AUTOMATIC_LABELS {
        match (key.parse(), facts.get(&fact).map(str::parse)) {
            (Ok(key), Some(Ok(value))) => drop(labels.insert(key, value)),
            (_, Some(Err(ValueProblem { message, .. }))) => {
                inputs.warn(format!("the label {key} is left out: {message}"))
            }
            _ => {}
        }
    }
    for (key, template) in &kubelet.labels {
        let value = filled(template, facts).and_then(|text| text.parse());
        let value = or_note(value, &["kubelet", "labels", key.as_str()], &mut problems);
        labels.extend(value.map(|value| (key.clone(), value)));
    }
    // The kubelet's own flag has the last word on its name, and it lower-cases what it gets.
    let name = match (kubelet.flag("hostname-override"), &kubelet.node_name) {
        (Some(name), _) => or_note(node_name(name), &["kubelet", "flags"], &mut problems),
        (None, Some(template)) => {
            let name = filled(template, facts).and_then(|name| node_name(&name));
            or_note(name, &["kubelet", "node-name"], &mut problems)
        }
        (None, None) => {
            let name = given_name.map_or_else(|| named_after(&default_name, facts), node_name);
            or_note(name, &["kubelet"], &mut problems)
        }
    };
    if let Some(name) = &name {
        let is_ours = kubelet.node_name.is_some() || given_name.is_none();
        warn_of_name(inputs, name.as_str(), is_ours);
    }
    let provider_id = filled(&provider_id_template(kubelet), facts);
    let provider_id = or_note(provider_id, &["kubelet", "provider-id"], &mut problems);
    let max_pods = match kubelet.max_pods {
        Some(MaxPods::Count(count)) => Some(count),
        Some(MaxPods::Auto) | None => facts.max_pods(),
    };
    match name {
        Some(name) if problems.is_empty() => Ok(Identity {
            name,
            provider_id: provider_id.filter(|id| !id.is_empty()),
            labels,
            taints: kubelet.taints.clone(),
            annotations: kubelet.annotations.clone(),
            max_pods,
        }),
        _ => Err(problems),
    }
}

/// Whether it is what a machine calls itself before it has been given a name.
pub(super) fn is_placeholder(name: &str) -> bool {
    let first = name.split('.').next().unwrap_or_default();
    ["localhost", "localhost4", "localhost6", "(none)"].contains(&first)
}

/// k3s and RKE2 may add an id to the name that they are given.
pub(super) fn is_same_node(given: &str, certified: &str) -> bool {
    (certified.strip_prefix(given)).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

fn warn_of_name(inputs: &Inputs, name: &str, is_ours: bool) {
    match &inputs.situation.joined_as {
        Some(joined) if is_ours && !is_same_node(name, joined) => inputs.warn(format!(
            "this machine has joined as {joined}, and that certificate is no good for {name}; set \
             kubelet.node-name back, or replace the instance"
        )),
        _ if is_placeholder(name) => inputs.warn(format!(
            "the node is to be called {name}, as any other could be; set kubelet.node-name"
        )),
        _ => {}
    }
}

fn node_name(name: &str) -> Result<NodeName, ValueProblem> {
    NodeName::from_str(&name.to_lowercase())
}

/// Nobody chose this name, so a problem with it says where it came from.
fn named_after(fact: &Fact, facts: &Facts) -> Result<NodeName, ValueProblem> {
    let problem = |why: &str| {
        let message = format!("the node is named after this machine's {{{fact}}}, and {why}");
        let fix = "set kubelet.node-name, or name the machine with only letters, digits, - and .";
        ValueProblem::new(message, fix)
    };
    let name = facts.get(fact).ok_or_else(|| problem("it has none"))?;
    node_name(name).map_err(|invalid| problem(&invalid.message))
}

fn or_note<T>(
    result: Result<T, ValueProblem>,
    path: &[&str],
    problems: &mut Vec<KeyProblem>,
) -> Option<T> {
    result
        .map_err(|problem| problems.push(problem.at(path)))
        .ok()
}

fn filled(template: &Template, facts: &Facts) -> Result<String, ValueProblem> {
    template.fill(|fact| facts.get(fact)).map_err(|fact| {
        let fix = match fact {
            Fact::Tag(_) => {
                "set the tag and allow tags in instance metadata, or write the value itself"
            }
            _ => "name a fact that `nodeboot facts` shows",
        };
        ValueProblem::new(format!("this machine has no {{{fact}}}"), fix)
    })
}
