//! `[[files]]` and `[[units]]`, as the files that they come to.

pub mod clash;
pub mod copies;
pub mod overlay;

use super::file::{Content, Encoding, File, HIDDEN, Piece};
use super::inputs::Inputs;
use super::resource::{Resource, Unit as UnitResource};
use super::service::Service;
use super::systemd::OWN_FOLDER;
use crate::spec::file::template;
use crate::spec::unit::{Unit, UnitState};
use crate::spec::{Fact, Facts, KeyProblem, Secret, Spec, ValueProblem};

/// One file that the user has asked for, before its content is worked out.
struct Entry<'a> {
    /// Where it is in the configuration.
    key: [String; 3],
    /// `None` masks a unit.
    content: Option<&'a Secret>,
    has_facts: bool,
    /// All but its content.
    file: File,
}

impl Entry<'_> {
    fn problem(&self, problem: ValueProblem) -> KeyProblem {
        problem.at(&self.key.each_ref().map(String::as_str))
    }
}

fn entries(spec: &Spec) -> Vec<Entry<'_>> {
    let key = |list: &str, index: usize, key: &str| [list.into(), index.to_string(), key.into()];
    let mut entries = Vec::new();
    for (index, file) in spec.files.iter().enumerate() {
        let restarts = file.restart.iter().map(ToString::to_string);
        entries.push(Entry {
            key: key("files", index, "path"),
            content: Some(&file.content),
            has_facts: file.facts,
            file: File {
                mode: file.mode.map(|it| it.bits()),
                owner: file.owner.clone(),
                ..File::declared(file.path.as_str(), Content::Absent, restarts.collect())
            },
        });
    }
    for (index, unit) in spec.units.iter().enumerate() {
        let (path, restarts) = (format!("{OWN_FOLDER}/{}", unit.name), readers(spec, unit));
        let mut add = |name, path: &str, content| {
            entries.push(Entry {
                key: key("units", index, name),
                content,
                has_facts: unit.facts,
                file: File::declared(path, Content::Absent, restarts.clone()),
            });
        };
        if unit.state == UnitState::Masked {
            add("state", &path, None);
        } else if unit.content.is_some() {
            add("content", &path, unit.content.as_ref());
        }
        for (name, content) in &unit.drop_ins {
            add("drop-ins", &format!("{path}.d/{name}"), Some(content));
        }
    }
    entries
}

/// The units that a unit's files are for. A template's are its instances in the configuration.
fn readers(spec: &Spec, unit: &Unit) -> Vec<String> {
    let Some((stem, kind)) = unit.name.as_str().split_once("@.") else {
        return Vec::from_iter((!unit.name.is_unsafe_to_restart()).then(|| unit.name.to_string()));
    };
    let names = spec.units.iter().filter(|it| !it.name.is_template());
    (names.map(|it| it.name.to_string()))
        .filter(|name| name.starts_with(&format!("{stem}@")) && name.ends_with(kind))
        .collect()
}

pub(super) fn needs(spec: &Spec) -> Vec<Fact> {
    let asking = entries(spec).into_iter().filter(|it| it.has_facts);
    let templates = Vec::from_iter(asking.filter_map(|it| template(it.content?).ok()));
    templates
        .iter()
        .flat_map(|it| it.facts())
        .cloned()
        .collect()
}

pub(super) fn files(spec: &Spec, facts: &Facts) -> Result<Vec<File>, Vec<KeyProblem>> {
    let (mut files, mut problems) = (Vec::new(), Vec::new());
    for entry in copies::in_order(entries(spec)) {
        match content(&entry, facts) {
            Ok(content) => files.push(File {
                content,
                ..entry.file
            }),
            Err(problem) => problems.push(entry.problem(problem)),
        }
    }
    problems.is_empty().then_some(files).ok_or(problems)
}

fn content(entry: &Entry, facts: &Facts) -> Result<Content, ValueProblem> {
    let text = match entry.content {
        // systemd takes an empty file for a mask.
        None => String::new(),
        Some(content) if entry.has_facts => filled(content, facts)?,
        Some(Secret::Inline(text)) => text.reveal().to_owned(),
        Some(reference) => {
            return Ok(Content::Template {
                pieces: vec![Piece::Secret(reference.clone(), Encoding::Bytes)],
                masked: HIDDEN.to_owned(),
            });
        }
    };
    if entry.file.mode.is_some_and(|mode| mode & 0o004 == 0) {
        let masked = HIDDEN.to_owned();
        return Ok(Content::Private { text, masked });
    }
    Ok(Content::Text(text))
}

/// Nothing says how the file's reader quotes, so a value must need no quoting.
fn filled(content: &Secret, facts: &Facts) -> Result<String, ValueProblem> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._:/,@=+-".contains(c);
    let plain = |fact: &Fact| facts.get(fact).filter(|it| it.chars().all(is_plain));
    template(content)?.fill(plain).map_err(|fact| {
        let message = match facts.get(fact) {
            Some(_) => format!("this machine's {{{fact}}} has characters that could be misread"),
            None => format!("this machine has no {{{fact}}}"),
        };
        ValueProblem::new(message, "write the value itself, or use [[overrides]]")
    })
}

/// What starts the units that come before the kubelet, or else the others.
pub(super) fn starts<'a>(
    inputs: &'a Inputs,
    are_early: bool,
) -> impl Iterator<Item = Resource> + 'a {
    let due = started(inputs.spec).filter(move |unit| unit.before_kubelet == are_early);
    due.map(move |unit| {
        let (name, none) = (unit.name.to_string(), Default::default);
        Resource::Unit(UnitResource::StartDeclared {
            is_oneshot: Service::read(inputs.host, &name, none(), none()).is_oneshot,
            wait: are_early.then(|| unit.timeout.duration()),
            name,
        })
    })
}

pub(super) fn started(spec: &Spec) -> impl Iterator<Item = &Unit> {
    spec.units.iter().filter(|unit| unit.is_started())
}

/// Whether the image has yet to be given a user or a group that the file's owner names.
pub(super) fn lacks_owner(inputs: &Inputs, file: &File) -> bool {
    let table = |path: &str| inputs.host.read(path).unwrap_or_default();
    (file.owner.iter()).any(|owner| {
        owner
            .ids(&table("/etc/passwd"), &table("/etc/group"))
            .is_err()
    })
}
