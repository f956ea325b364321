//! What the platform has said about this machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::fact::{DerivedFact, Fact};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts(BTreeMap<Fact, String>);

impl Facts {
    pub fn get(&self, fact: &Fact) -> Option<&str> {
        self.0.get(fact).map(String::as_str)
    }

    /// Every platform gives this one.
    pub fn instance_id(&self) -> &str {
        self.get(&Fact::Id).unwrap_or_default()
    }

    pub fn derived(&self, derived: DerivedFact) -> Option<&str> {
        self.get(&derived.into())
    }

    /// What `max-pods = "auto"` came to, if it was needed.
    pub fn max_pods(&self) -> Option<u32> {
        self.derived(DerivedFact::MaxPods)?.parse().ok()
    }

    /// The machine in a few words.
    pub fn summary(&self) -> String {
        let known = [Fact::Id, Fact::Type, Fact::Zone].map(|fact| self.get(&fact));
        Vec::from_iter(known.into_iter().flatten()).join(", ")
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Fact, &str)> {
        self.0.iter().map(|(fact, value)| (fact, value.as_str()))
    }
}

impl IntoIterator for Facts {
    type Item = (Fact, String);
    type IntoIter = std::collections::btree_map::IntoIter<Fact, String>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Extend<(Fact, String)> for Facts {
    fn extend<I: IntoIterator<Item = (Fact, String)>>(&mut self, facts: I) {
        self.0.extend(facts);
    }
}

impl FromIterator<(Fact, String)> for Facts {
    fn from_iter<I: IntoIterator<Item = (Fact, String)>>(facts: I) -> Self {
        // `collect` would put a sort of 4 kB into the binary for each caller.
        let mut all = Self::default();
        all.extend(facts);
        all
    }
}
