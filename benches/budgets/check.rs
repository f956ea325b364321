//! `check` against the earlier build that `NODEBOOT_EARLIER` names.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use tempfile::NamedTempFile;

use crate::measure::{Figure, medians, run};

const ROUNDS: usize = 101;

const NODE_CONFIG: &str = "\
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster: {name: prod, cidr: 10.100.0.0/16}
  kubelet:
    config:
      maxPods: 58
      clusterDNS: [10.100.0.10]
      systemReserved: {cpu: 100m, memory: 100Mi}
      evictionHard: {memory.available: 200Mi}
    flags: [--node-labels=team=search, --v=2]
";

const WITH_A_SCRIPT: &str = r#"
cluster.name = "prod"
kubelet = { flavor = "eks", labels.team = "search", taints = ["team=search:NoSchedule"] }
volumes = [{ device = "/dev/xvdb", mount = "/var/lib/containerd" }]
scripts = [{ name = "tune", stage = "pre-kubelet", run = "sysctl -w vm.max_map_count=262144" }]
lifecycle.hooks = [{ name = "ready", on = "launch" }]
"#;

pub fn figures(binary: &Path) -> Result<Vec<Figure>> {
    let Some(earlier) = crate::eks::peer("NODEBOOT_EARLIER") else {
        return Ok(Vec::new());
    };
    let mut figures = Vec::new();
    for (what, text) in [
        ("a NodeConfig", NODE_CONFIG),
        ("TOML with a script", WITH_A_SCRIPT),
    ] {
        let file = NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        let check = |program: &Path| {
            let began = Instant::now();
            run(Command::new(program).arg("check").arg(file.path()))?;
            Ok(began.elapsed())
        };
        let [nodeboot, baseline] = medians(ROUNDS, [&|| check(binary), &|| check(&earlier)])?;
        figures.push(Figure {
            what: format!("check of {what}, against the earlier build"),
            unit: "ms",
            nodeboot,
            baseline,
            budget: Some(2.0),
        });
    }
    Ok(figures)
}
