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
scripts = [{ name = "tune", stage = "pre-kubelet", run = "if [ -d /data ]; then chmod 700 /data; fi" }]
lifecycle.hooks = [{ name = "ready", on = "launch" }]
"#;

pub fn figures(binary: &Path) -> Result<Vec<Figure>> {
    let Some(earlier) = crate::eks::peer("NODEBOOT_EARLIER") else {
        return Ok(Vec::new());
    };
    let mut figures = Vec::new();
    let for_bash = WITH_A_SCRIPT.replace("[ -d /data ]", "[[ -d /data ]]");
    for (what, text, budget) in [
        ("a NodeConfig", NODE_CONFIG, Some(2.0)),
        ("TOML with a script", WITH_A_SCRIPT, Some(2.0)),
        ("the same with rarer shell", &for_bash, None),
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
            budget,
        });
    }
    Ok(figures)
}
