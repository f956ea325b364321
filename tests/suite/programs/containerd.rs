//! containerd has taken a configuration once it logs "successfully booted", and its CRI plugin
//! "Start streaming server".

use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use super::recipe::{self, Recipe, merge};
use super::trial::{Case, Files, Program, assert_agreement, opinion, try_all, version_of};
use super::{containerds, count};
use crate::support::Machine;
use crate::support::eks::whole_node_config;

const CONFIG: &str = "/etc/containerd/config.toml";
const CRI: &str = "plugins/io.containerd.grpc.v1.cri";

/// With the names that this schema has for the parts of the CRI plugin.
fn settings(schema: u8, is_two: bool) -> Vec<recipe::Setting> {
    let (images, runtime) = (
        "plugins/io.containerd.cri.v1.images",
        "plugins/io.containerd.cri.v1.runtime",
    );
    let unpacking = format!("{CRI}/containerd");
    let names = match schema {
        2 => [CRI, CRI, CRI, &unpacking],
        _ => [CRI, images, runtime, images],
    };
    let own_line = if is_two { "2 " } else { "1.7 " };
    let lines = include_str!("containerd.txt")
        .lines()
        .map(|it| it.trim_start_matches(own_line));
    let text = Vec::from_iter(lines.filter(|it| !it.starts_with(['1', '2']))).join("\n");
    let marks = ["SERVER", "IMAGES", "RUNTIME", "UNPACKING"]
        .into_iter()
        .zip(names);
    recipe::settings(&marks.fold(text, |text, (mark, name)| text.replace(mark, name)))
}

struct Node {
    machine: Machine,
    containerd: Program,
    version: String,
}

impl Node {
    fn new(containerd: &Path) -> Self {
        let (machine, version) = (Machine::eks(&whole_node_config("")), version_of(containerd));
        machine.set_versions("1.34.0", &version);
        let containerd = Program::start("containerd", &[containerd]);
        Self {
            machine,
            containerd,
            version,
        }
    }

    fn judge(&mut self, schema: u8, recipe: &Recipe) -> Case {
        let flag = format!("--containerd-version={}", self.version);
        let ask = |settings: &Value| {
            let mut config = json!({ "version": schema });
            merge(&mut config, settings);
            let config =
                json!({ "kubelet": { "flavor": "eks" }, "containerd": { "config": config } });
            opinion(&self.machine, &config, &flag)
        };
        let opinion = ask(&recipe.config);
        let verdict = match &opinion.files {
            Some(files) => self
                .containerd
                .takes(&unmasked(files.clone(), &recipe.config), &[]),
            // The refusal is right only if it fails over nodeboot's defaults, and without them.
            None => {
                let mut files = ask(&json!({})).files.unwrap();
                let bases = [toml::from_str(&files[CONFIG]).unwrap(), bare(schema)];
                let [usual, bare] = bases.map(|mut config: Value| {
                    merge(&mut config, &recipe.config);
                    files.insert(CONFIG.to_owned(), toml::to_string(&config).unwrap());
                    self.containerd.takes(&files, &[])
                });
                bare.or(usual)
            }
        };
        Case {
            name: format!("schema {schema} {}", recipe.config),
            has_stray_key: recipe.has_stray_key,
            opinion,
            verdict,
        }
    }
}

/// With no runtime in it, containerd 2 drops the rest of schema 2's table `containerd`.
fn bare(schema: u8) -> Value {
    let mut recipe = Recipe {
        config: json!({ "version": schema }),
        ..Recipe::default()
    };
    if schema == 2 {
        recipe.set(
            &format!("{CRI}/containerd/runtimes/runc/runtime_type"),
            &"io.containerd.runc.v2".into(),
        );
    }
    recipe.config
}

/// `plan` hides logins and headers, so the user's own are laid over it again.
fn unmasked(mut files: Files, settings: &Value) -> Files {
    let mut config = toml::from_str(&files[CONFIG]).unwrap();
    merge(&mut config, settings);
    files.insert(CONFIG.to_owned(), toml::to_string(&config).unwrap());
    files
}

fn agrees_with(containerd: &Path, schemas: &[u8]) {
    let mut control = Node::new(containerd);
    for (name, is_good) in [("runc", true), ("none", false)] {
        let mut recipe = Recipe::empty();
        recipe.set(
            &format!("{CRI}/containerd/default_runtime_name"),
            &name.into(),
        );
        let verdict = control.judge(2, &recipe).verdict;
        assert_eq!(verdict.is_ok(), is_good, "{verdict:?}");
        assert!(verdict.is_ok() || verdict.is_err_and(|it| it.contains("default_runtime_name")));
    }
    let settings = |schema| settings(schema, schemas.len() > 1);
    let mut recipes = Vec::new();
    for mut rng in (0..count(60, 300)).map(Rng::with_seed) {
        let schema = *rng.choice(schemas).unwrap();
        let mut recipe = Recipe::new(&settings(schema), &mut rng);
        if rng.u8(..10) < 6 {
            recipe.spoil(&settings(schema), &mut rng);
        }
        recipes.push((schema, recipe));
    }
    for &schema in schemas {
        let alone = Recipe::of_each_bad(&settings(schema));
        recipes.extend(alone.into_iter().map(|it| (schema, it)));
    }
    let cases = try_all(recipes, || {
        let mut node = Node::new(containerd);
        move |(schema, recipe)| node.judge(schema, &recipe)
    });
    assert_agreement(&format!("containerd {}", control.version), &cases);
}

#[test]
#[ignore = "needs real containerds; run tests/run"]
fn check_agrees_with_containerd_1_7() {
    agrees_with(&containerds()[0], &[2]);
}

#[test]
#[ignore = "needs real containerds; run tests/run"]
fn check_agrees_with_containerd_2() {
    agrees_with(&containerds()[1], &[2, 3]);
}
