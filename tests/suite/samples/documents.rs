//! Every published InstanceGroup and CCE Node: accepted, or refused for a stated reason.

use std::fs;

use super::sample;
use crate::formats::{load, problems};

/// By the end of the file's path. The first that fits decides.
const REFUSED: [(&str, &str); 7] = [
    ("bdd-filled/instance-group-fargate.yaml", "there is no node"),
    ("examples-fargate-L018-ig.yaml", "there is no node"),
    // The controller's own definition has `nodeLabels`, so there these labels are lost.
    ("examples-managed-L006-ig.yaml", "write `nodeLabels`"),
    (
        "examples-eks-L106-ig.yaml",
        "strategy.provisioner: unknown key",
    ),
    ("examples-eks-L145-ig.yaml", "write `availabilityZone`"),
    (
        "examples-eks-L016-ig.yaml",
        "bootstrapArguments: a word here belongs to no flag",
    ),
    (
        "crossplane-node-generated.yaml",
        "variable that was never filled in",
    ),
];

fn expected_refusal(path: &str, text: &str) -> Option<&'static str> {
    let named = REFUSED.iter().find(|(end, _)| path.ends_with(end));
    let template = text
        .contains("{{ .ClusterName }}")
        .then_some("render it first");
    let elided = text
        .contains("<...>")
        .then_some("a string does not belong here");
    named.map(|(_, reason)| *reason).or(template).or(elided)
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn every_instance_group_and_node_is_accepted_or_rightly_refused() {
    let (mut accepted, mut refused) = (0, 0);
    for entry in walkdir::WalkDir::new(sample("data")).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        let text = fs::read_to_string(&path).unwrap_or_default();
        if !(text.lines()).any(|line| matches!(line, "kind: InstanceGroup" | "kind: Node")) {
            continue;
        }
        let found = problems(&load(&[&text])).join("\n");
        println!("{}: {found}", path.display());
        match expected_refusal(path.to_str().unwrap(), &text) {
            Some(reason) => assert!(found.contains(reason), "wanted {reason}"),
            None => assert_eq!(found, ""),
        }
        *(if found.is_empty() {
            &mut accepted
        } else {
            &mut refused
        }) += 1;
    }
    assert_eq!((accepted, refused), (17, 22));
}
