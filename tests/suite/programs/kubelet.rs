//! The kubelet has taken a configuration once it logs "Started kubelet". By then it has read its
//! flags and files, reached containerd, and built its managers of eviction, CPUs and memory.

use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};

use super::recipe::{self, Recipe, Setting, merge, misspelt, pick};
use super::trial::{Case, Files, Program, assert_agreement, opinion, try_all, version_of};
use super::{containerds, count};
use crate::support::{CLUSTER, Machine, Ran};
use crate::testbed::provided;

const CONFIG: &str = "/etc/kubernetes/kubelet/config.json";
const FOLDER: &str = "/etc/kubernetes/kubelet/config.json.d";

/// Fields that the oldest kubelet lacks, and the version that brought each.
const LATER_FIELDS: [(&str, &str); 8] = [
    ("podLogsDir", "1.30"),
    ("containerLogMaxWorkers", "1.30"),
    ("containerLogMonitorInterval", "1.30"),
    ("crashLoopBackOff", "1.32"),
    ("mergeDefaultEvictionSettings", "1.33"),
    ("imagePullCredentialsVerificationPolicy", "1.33"),
    ("preloadedImagesVerificationAllowlist", "1.33"),
    ("userNamespaces", "1.33"),
];

fn oldest() -> PathBuf {
    provided("NODEBOOT_OLDEST_KUBERNETES").join("kubelet")
}

fn newest() -> PathBuf {
    provided("NODEBOOT_NEWEST_KUBERNETES").join("kubelet")
}

/// What the two kubelets' help lists.
struct Help {
    gates: Vec<String>,
    /// Those that take only some values.
    typed_flags: Vec<String>,
}

impl Help {
    fn read() -> Self {
        let texts = [oldest(), newest()].map(|it| Ran::of(Command::new(it).arg("--help")).stdout);
        let lines = || texts.iter().flat_map(|it| it.lines()).map(str::trim);
        let gates = lines().filter_map(|it| Some(it.split_once("=true|false")?.0));
        let flags = lines().filter_map(|line| {
            let (name, rest) = line.strip_prefix("--")?.split_once(' ')?;
            let kinds = [" ", "int", "duration", "ip ", "map"];
            kinds
                .iter()
                .any(|it| rest.starts_with(it))
                .then(|| format!("--{name}"))
        });
        Self {
            gates: gates
                .filter(|it| !it.starts_with("All"))
                .map(str::to_owned)
                .collect(),
            typed_flags: flags.collect(),
        }
    }

    fn set_gate(&self, recipe: &mut Recipe, is_misspelt: bool, rng: &mut Rng) {
        let mut name = pick(rng, &self.gates, |_| true).clone();
        if is_misspelt {
            name = misspelt(&name, rng);
        }
        if rng.bool() {
            recipe.set(&format!("featureGates/{name}"), &rng.bool().into());
        } else {
            recipe
                .flags
                .push(format!("--feature-gates={name}={}", rng.bool()));
        }
    }
}

fn generate(settings: &[Setting], help: &Help, rng: &mut Rng) -> Recipe {
    let mut recipe = Recipe::new(settings, rng);
    let flag = pick(rng, &help.typed_flags, |_| true);
    match rng.u8(..100) {
        0..10 => help.set_gate(&mut recipe, false, rng),
        10..12 => help.set_gate(&mut recipe, true, rng),
        12..15 => recipe.flags.push(format!("{flag}=plenty")),
        15..17 => recipe.flags.push(format!("{}=1", misspelt(flag, rng))),
        17..55 => recipe.spoil(settings, rng),
        _ => {}
    }
    recipe
}

struct Node {
    machine: Machine,
    kubelet: Program,
    version: String,
}

impl Node {
    fn new(kubelet: &Path) -> Self {
        let (machine, version) = (Machine::eks("version = 1"), version_of(kubelet));
        machine.set_versions(&version, "2.1.0");
        let kubelet = Program::start("kubelet", &[kubelet, &containerds()[1]]);
        Self {
            machine,
            kubelet,
            version,
        }
    }

    fn judge(&mut self, flavor: &str, recipe: &Recipe) -> Case {
        let mut config: Value = toml::from_str(CLUSTER).unwrap();
        config["cluster"]["name"] = "prod".into();
        let flag = format!("--kubelet-version={}", self.version);
        let mut ask = |settings: &Value, flags: &[String]| {
            config["kubelet"] = json!({ "flavor": flavor, "config": settings, "flags": flags });
            opinion(&self.machine, &config, &flag)
        };
        let opinion = ask(&recipe.config, &recipe.flags);
        let verdict = match &opinion.files {
            Some(files) => self.kubelet.takes(files, &arguments(files)),
            // The refusal is right only if it fails over nodeboot's defaults, and without them.
            None => {
                let usual = ask(&json!({ "kind": "KubeletConfiguration" }), &[])
                    .files
                    .unwrap();
                (self.try_over(usual.clone(), recipe, false))
                    .or_else(|why| self.try_over(usual, recipe, true).map_err(|_| why))
            }
        };
        let is_later = |(field, first): &(&str, &str)| {
            recipe.config.get(field).is_some() && *self.version < **first
        };
        Case {
            name: format!("{flavor} {} {:?}", recipe.config, recipe.flags),
            has_stray_key: recipe.has_stray_key || LATER_FIELDS.iter().any(is_later),
            opinion,
            verdict,
        }
    }

    fn try_over(&mut self, mut files: Files, recipe: &Recipe, is_bare: bool) -> Result<(), String> {
        let words = [arguments(&files), recipe.flags.clone()].concat();
        let header = json!({ "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration" });
        if is_bare {
            files.insert(CONFIG.to_owned(), header.to_string());
        }
        let path = files
            .keys()
            .find(|it| it.starts_with(FOLDER))
            .map_or(CONFIG, |it| it)
            .to_owned();
        let mut config = serde_json::from_str(&files[&path]).unwrap();
        merge(&mut config, &recipe.config);
        files.insert(path, config.to_string());
        self.kubelet.takes(&files, &words)
    }
}

/// Less the one that would have it ask an API server for its credential.
fn arguments(files: &Files) -> Vec<String> {
    let line = match files.get("/etc/eks/kubelet/environment") {
        Some(text) => text
            .split_once("NODEADM_KUBELET_ARGS=")
            .unwrap()
            .1
            .to_owned(),
        None => {
            let unit = &files["/etc/systemd/system/kubelet.service.d/90-nodeboot.conf"];
            let command = unit
                .rsplit_once("ExecStart=")
                .unwrap()
                .1
                .replace("\\\n", "");
            command.lines().next().unwrap().replace("%%", "%")
        }
    };
    let words = shlex::split(&line).unwrap().into_iter();
    words
        .filter(|it| it.starts_with('-') && !it.starts_with("--bootstrap-kubeconfig"))
        .collect()
}

fn agrees_with(kubelet: &Path) {
    let mut control = Node::new(kubelet);
    for (pods, is_good) in [(20, true), (-20, false)] {
        let config = json!({ "maxPods": pods });
        let verdict = control
            .judge(
                "eks",
                &Recipe {
                    config,
                    ..Recipe::default()
                },
            )
            .verdict;
        assert_eq!(verdict.is_ok(), is_good, "{verdict:?}");
        assert!(verdict.is_ok() || verdict.is_err_and(|it| it.contains("maxPods")));
    }
    let (settings, help) = (
        &recipe::settings(include_str!("kubelet.txt")),
        &Help::read(),
    );
    let flavor = |rng: &mut Rng| if rng.u8(..3) == 0 { "generic" } else { "eks" };
    let seeded = (0..count(100, 1000)).map(Rng::with_seed);
    let mut recipes = Vec::from_iter(
        seeded.map(|mut rng| (flavor(&mut rng), generate(settings, help, &mut rng))),
    );
    let (alone, mut rng) = (Recipe::of_each_bad(settings), Rng::with_seed(0));
    recipes.extend(alone.into_iter().map(|it| (flavor(&mut rng), it)));
    let cases = try_all(recipes, || {
        let mut node = Node::new(kubelet);
        move |(flavor, recipe)| node.judge(flavor, &recipe)
    });
    assert_agreement(&format!("kubelet {}", control.version), &cases);
}

#[test]
#[ignore = "needs real kubelets; run tests/run"]
fn check_agrees_with_the_oldest_kubelet() {
    agrees_with(&oldest());
}

/// `NODEBOOT_KUBELET` names another in its place.
#[test]
#[ignore = "needs real kubelets; run tests/run"]
fn check_agrees_with_the_newest_kubelet() {
    agrees_with(&std::env::var_os("NODEBOOT_KUBELET").map_or_else(newest, PathBuf::from));
}
