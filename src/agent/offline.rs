//! Reading a configuration before launch, with files in place of what it would fetch.

use super::script_syntax;
use crate::input::{BadConfiguration, Branches, Context, Handover, Loaded, Problem, Source};
use crate::plan;
use crate::plan::rules::{self, Installed, Verdict};
use crate::spec::{Fetched, Spec};

/// A configuration that is valid as far as it goes, with and without each of its overrides.
pub struct Checked {
    /// With none of them.
    pub loaded: Loaded,
    /// With each alone.
    pub branches: Vec<Spec>,
    /// Of what the kubelet or containerd would make of it.
    program_warnings: Vec<String>,
}

impl Checked {
    pub fn warnings(&self) -> Vec<String> {
        let Loaded {
            warnings, doubts, ..
        } = &self.loaded;
        let all = warnings.iter().chain(&self.program_warnings).chain(doubts);
        all.cloned().chain(unread_includes(&self.loaded)).collect()
    }
}

pub fn load(sources: &[Source], branches: Branches, given: &Fetched) -> Loaded {
    let context = Context {
        handover: Handover::Foreseen,
        branches,
        fetched: Some(given),
    };
    plan::load_with(sources, context)
}

/// The problems and warnings of every branch are added to those of the whole, each once. With no
/// `versions` the files are only read, and not judged as the node's programs would judge them.
pub fn check(sources: &[Source], given: &Fetched, versions: Option<Installed>) -> Checked {
    let (mut program_warnings, mut scripts) = (Vec::new(), Vec::new());
    let mut judged = |branches| {
        let mut loaded = load(sources, branches, given);
        if let Some(versions) = versions.filter(|_| !loaded.has_unreadable_source) {
            add_new(
                &mut program_warnings,
                judge(&mut loaded, versions, &mut scripts),
            );
        }
        loaded
    };
    let (mut loaded, mut branches) = (judged(Branches::None), Vec::new());
    let count = loaded.choices.override_count * usize::from(!loaded.has_unreadable_source);
    for place in 0..count {
        let branch = judged(Branches::Only(place));
        add_new(&mut loaded.problems, branch.problems);
        add_new(&mut loaded.warnings, branch.warnings);
        add_new(&mut loaded.doubts, branch.doubts);
        add_new(&mut loaded.gaps, branch.gaps);
        branches.push(branch.spec);
    }
    Checked {
        loaded,
        branches,
        program_warnings,
    }
}

/// Adds problems and doubts, and returns the warnings that a node gives for itself.
fn judge(loaded: &mut Loaded, versions: Installed, seen_scripts: &mut Vec<Vec<u8>>) -> Vec<String> {
    let shown = |problems| Vec::from_iter(loaded.located(problems).iter().map(Problem::to_string));
    let Verdict {
        problems, warnings, ..
    } = rules::before_launch(loaded, versions);
    let (problems, warnings) = (loaded.located(problems), shown(warnings));
    let mut doubts = shown(rules::doubts::before_launch(&loaded.spec));
    doubts.extend(script_syntax::warnings(loaded, seen_scripts));
    loaded.problems.extend(problems);
    loaded.doubts.extend(doubts);
    (loaded.remarks).extend(rules::doubts::remark_on_service_range(&loaded.spec));
    warnings
}

fn add_new<T: PartialEq>(all: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        all.extend((!all.contains(&item)).then_some(item));
    }
}

/// A line for each include that has no file in its place.
fn unread_includes(loaded: &Loaded) -> impl Iterator<Item = String> {
    loaded.choices.missing.iter().map(|(origin, include)| {
        let url = include.url.shown();
        format!("{origin}: {url} was not read; give a file in its place with --include URL=FILE")
    })
}

/// For a command that would mislead without them.
pub fn require_includes(loaded: &Loaded) -> Result<(), BadConfiguration> {
    let lines = Vec::from_iter(unread_includes(loaded));
    (lines.is_empty().then_some(())).ok_or_else(|| BadConfiguration::new(lines.join("\n")))
}
