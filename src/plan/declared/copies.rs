//! Files whose content is a `file` reference to another of the user's files.

use std::collections::BTreeMap;
use std::iter::successors;

use super::Entry;
use crate::spec::{KeyProblem, Secret, Spec, ValueProblem};

const LONGEST_CHAIN: usize = 8;

/// For each entry, how many others lie between it and its content. A loop is past the limit.
fn depths(entries: &[Entry]) -> Vec<usize> {
    let mut by_path = BTreeMap::new();
    by_path.extend(entries.iter().map(|it| (it.file.path.as_str(), it)));
    // One that names itself takes the text that is there.
    let source = |entry: &&Entry| match entry.content? {
        Secret::File { file } if file.as_str() != entry.file.path => {
            by_path.get(file.as_str()).copied()
        }
        _ => None,
    };
    let depth = |entry| {
        successors(Some(entry), source)
            .skip(1)
            .take(LONGEST_CHAIN + 1)
            .count()
    };
    entries.iter().map(depth).collect()
}

/// Each comes after the one that it copies.
pub(super) fn in_order(entries: Vec<Entry>) -> Vec<Entry> {
    let mut ranked = Vec::from_iter(depths(&entries).into_iter().zip(entries));
    ranked.sort_by_key(|(depth, _)| *depth);
    ranked.into_iter().map(|(_, entry)| entry).collect()
}

pub(super) fn problem(entries: &[Entry]) -> Option<KeyProblem> {
    let place = depths(entries).iter().position(|it| *it > LONGEST_CHAIN)?;
    let message =
        format!("its content leads round in a loop, or through more than {LONGEST_CHAIN} files");
    let problem = ValueProblem::new(message, "give one of them content of its own");
    Some(entries.get(place)?.problem(problem))
}

/// Whether any reference reads the file at `path`.
pub fn is_read(spec: &Spec, path: &str) -> bool {
    (spec.references()).any(|it| matches!(it, Secret::File { file } if file.as_str() == path))
}
