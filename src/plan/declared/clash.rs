//! The user's files and units that would fight with nodeboot's own, or with each other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Entry, copies, entries};
use crate::plan::file::File;
use crate::plan::flavor::eks::{NODEADM_CONFIG_UNIT, NODEADM_RUN_UNIT};
use crate::plan::service::{OWN_NAMES, file_name};
use crate::plan::systemd::{FILES_UNIT, RUN_UNIT, WATCH_UNIT};
use crate::plan::{azure, environment, flavor, registries, system};
use crate::spec::file::template;
use crate::spec::unit::UnitState;
use crate::spec::{KeyProblem, Spec, ValueProblem};

const OWN_UNITS: [&str; 5] = [
    RUN_UNIT,
    WATCH_UNIT,
    FILES_UNIT,
    NODEADM_CONFIG_UNIT,
    NODEADM_RUN_UNIT,
];

/// Those that show on any image.
pub fn problems(spec: &Spec) -> Vec<KeyProblem> {
    let mut problems = Vec::new();
    for (index, unit) in spec.units.iter().enumerate() {
        let (name, index) = (unit.name.as_str(), index.to_string());
        let mut refuse = |key, it: ValueProblem| problems.push(it.at(&["units", &index, key]));
        let is_ours = flavor::gated_units().contains(&name) || OWN_UNITS.contains(&name);
        if is_ours
            && (unit.content.is_some() || unit.is_started() || unit.state == UnitState::Masked)
        {
            let message = "nodeboot decides what this unit is, and when it runs";
            refuse(
                "name",
                ValueProblem::new(message, "give it only `drop-ins`"),
            );
        } else if unit.state == UnitState::Masked && flavor::configured_runtime(spec) == Some(name)
        {
            let problem = ValueProblem::new("the kubelet needs this runtime", "remove `state`");
            refuse("state", problem);
        } else if unit.is_started() && unit.name.is_unsafe_to_restart() {
            let fix = "name one instance of a template, and none of cloud-init's units";
            refuse("name", ValueProblem::new("nodeboot cannot start this", fix));
        }
        if unit.facts
            && let Some(problem) = unit.contents().find_map(|it| template(it).err())
        {
            refuse("facts", problem);
        }
    }
    for (index, file) in spec.files.iter().enumerate() {
        if (spec.cloud_init.writes.iter())
            .any(|it| Path::new(it.as_str()) == Path::new(file.path.as_str()))
        {
            let problem = ValueProblem::new("cloud-init writes this file too", "remove one");
            problems.push(problem.at(&["files", &index.to_string(), "path"]));
        }
    }
    if !spec.files.is_empty() || !spec.units.is_empty() {
        let entries = entries(spec);
        problems.extend(among(&entries, &managed_paths(spec)));
        problems.extend(copies::problem(&entries));
    }
    problems
}

/// Those with `files`, whose paths may depend on the image.
pub fn with_planned<'a>(spec: &Spec, files: impl Iterator<Item = &'a File>) -> Vec<KeyProblem> {
    let entries = entries(spec);
    if entries.is_empty() {
        return Vec::new();
    }
    among(&entries, &Vec::from_iter(files.map(|it| it.path.clone())))
}

fn managed_paths(spec: &Spec) -> Vec<String> {
    let mut paths = environment::paths(spec);
    paths.extend(system::paths(spec));
    paths.extend(registries::usual_paths(spec));
    paths.extend(
        spec.node()
            .iter()
            .flat_map(|it| flavor::named(it.flavor).paths(spec)),
    );
    paths.extend(spec.metrics.file.iter().map(ToString::to_string));
    paths.extend(
        spec.azure
            .cloud_config
            .iter()
            .map(|_| azure::PATH.to_owned()),
    );
    paths.extend((!spec.volumes.is_empty()).then(|| "/etc/fstab".to_owned()));
    paths
}

fn among(entries: &[Entry], managed: &[String]) -> Vec<KeyProblem> {
    let managed = BTreeSet::from_iter(managed.iter().map(Path::new));
    let folders = BTreeSet::from_iter(managed.iter().flat_map(|path| path.ancestors()));
    let mut last = BTreeMap::new();
    last.extend(entries.iter().map(|it| (Path::new(&it.file.path), it)));
    let problem = |entry: &Entry| {
        let (text, path) = (&entry.file.path, Path::new(&entry.file.path));
        let is_file = |it: &&Path| last.contains_key(it) || managed.contains(it);
        let problem = if folders.contains(path) || OWN_NAMES.contains(&file_name(text)) {
            let message = format!("nodeboot itself writes {text}, or a file beneath it");
            ValueProblem::new(
                message,
                "use the setting that it comes from, or another path",
            )
        } else if let Some(file) = path.ancestors().skip(1).find(is_file) {
            let message = format!("{} is a file, and so cannot hold {text}", file.display());
            ValueProblem::new(message, "change one of the two")
        } else {
            // Two of one list are reported as a repeat.
            last.get(path).filter(|it| it.key[0] != entry.key[0])?;
            ValueProblem::new(format!("[[units]] writes {text} too"), "remove one")
        };
        Some(entry.problem(problem))
    };
    entries.iter().filter_map(problem).collect()
}
