//! The manual's recipe for an EC2NodeClass, with the real yq.

use std::process::Command;

use crate::support::Ran;

const NODE_CLASS: &str = "\
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
spec:
  kubelet:
    imageGCLowThresholdPercent: 65
  userData: |
    apiVersion: node.eks.aws/v1alpha1
    kind: NodeConfig
    spec:
      kubelet:
        config:
          imageGCHighThresholdPercent: PERCENT
";

#[test]
#[ignore = "needs yq; run tests/run"]
fn the_recipe_for_karpenter_passes_good_user_data_and_stops_bad() {
    let page = include_str!("../../../docs/checking.md");
    let mut blocks = page
        .split("```sh\n")
        .skip(1)
        .filter_map(|it| it.split("```").next());
    let recipe = blocks.find(|it| it.contains("yq")).unwrap();
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_nodeboot")).with_file_name("");
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    for (percent, code) in [("70", 0), ("60", 2)] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(
            folder.path().join("nodeclass.yaml"),
            NODE_CLASS.replace("PERCENT", percent),
        )
        .unwrap();
        let mut shell = Command::new("bash");
        Ran::of(
            shell
                .args(["-ec", recipe])
                .current_dir(&folder)
                .env("PATH", &path),
        )
        .exits(code);
    }
}
