//! What a program would make of a setting, and whether that is sure enough to refuse it.

use super::mending::Mending;
use crate::plan::inventory::Version;
use crate::spec::{KeyProblem, ValueProblem};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// A key that is ignored. Another version may know it.
    Stray,
    /// The program starts, but hardly as was meant.
    Doubt,
    /// It stops, unless something that nodeboot cannot see makes the setting good.
    Likely,
    /// It stops on a name that it does not know. A later version may.
    Unknown,
    /// It stops, unless another setting is added.
    Clash,
    /// It stops, unless this value is changed.
    Value,
    /// The same, and the published types say so too.
    Type,
}

impl Weight {
    fn may_be_mended(self, by: Mending) -> bool {
        by == Mending::Edits || (by == Mending::Additions && self == Self::Clash)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub weight: Weight,
    pub problem: KeyProblem,
}

impl Finding {
    pub fn new(weight: Weight, problem: ValueProblem, keys: &[&str]) -> Self {
        let problem = problem.at(keys);
        Self { weight, problem }
    }
}

#[derive(Default)]
pub struct Verdict {
    /// Each is certain to stop its program.
    pub problems: Vec<KeyProblem>,
    pub warnings: Vec<KeyProblem>,
    /// Whether any of them would stop some version.
    pub may_stop: bool,
}

pub struct Program {
    pub name: &'static str,
    /// The versions whose rules have been taken from the real program.
    pub measured: &'static [Version],
    /// Later ones, of which only the fields and their types are known.
    pub published: &'static [Version],
}

impl Program {
    /// `judge` gives the findings for one version that is known. With no `version`, a problem is
    /// what stops them all.
    pub fn verdict(
        &self,
        version: Option<Version>,
        mending: Mending,
        judge: &dyn Fn(Version) -> Vec<Finding>,
        verdict: &mut Verdict,
    ) {
        let all = [self.measured, self.published].concat();
        let judged = match version {
            Some(version) => {
                let closest = all.iter().rev().find(|it| **it <= version).or(all.first());
                Vec::from_iter(closest.copied())
            }
            None => all,
        };
        let mut found: Vec<(Finding, Vec<Version>)> = Vec::new();
        for each in &judged {
            for finding in judge(*each) {
                match found.iter_mut().find(|it| it.0 == finding) {
                    Some((_, versions)) => versions.push(*each),
                    None => found.push((finding, vec![*each])),
                }
            }
        }
        for (
            Finding {
                weight,
                mut problem,
            },
            versions,
        ) in found
        {
            let is_in_all = judged.iter().all(|it| versions.contains(it));
            let is_known = version.map_or(is_in_all && weight != Weight::Unknown, |it| {
                self.measured.contains(&it)
                    || (weight == Weight::Type && self.published.contains(&it))
            });
            let is_certain = is_known && weight > Weight::Likely && !weight.may_be_mended(mending);
            if weight >= Weight::Likely {
                verdict.may_stop = true;
                let which =
                    version.map_or_else(|| range(&versions, is_in_all), |it| format!(" {it}"));
                let mood = if is_certain || !is_in_all {
                    "would"
                } else {
                    "may"
                };
                problem.invalid.message += &format!(", so {}{which} {mood} not start", self.name);
            }
            if is_certain {
                verdict.problems.push(problem);
            } else if is_in_all || weight != Weight::Stray {
                verdict.warnings.push(problem);
            }
        }
    }
}

fn range(versions: &[Version], is_all: bool) -> String {
    match versions {
        [only] if !is_all => format!(" {only}"),
        [first, .., last] if !is_all => format!(" {first} to {last}"),
        _ => String::new(),
    }
}
