//! `[expect]`: the machine that was asked for, against the one that came.

use serde::{Deserialize, Serialize};

use crate::spec::expect::Expected;
use crate::spec::volume::Size;
use crate::spec::{Expect, Fact, Facts, Spec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub what: String,
    pub expected: String,
    pub found: String,
    pub met: bool,
}

impl std::fmt::Display for Comparison {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}: expected {}, found {}",
            self.what, self.expected, self.found
        )
    }
}

/// One expectation about one fact.
struct Expectation<'a> {
    what: &'static str,
    fact: Fact,
    values: &'a [Expected],
}

fn expectations(expect: &Expect) -> impl Iterator<Item = Expectation<'_>> {
    let all = [
        ("region", Fact::Region, expect.region.as_slice()),
        ("zone", Fact::Zone, &expect.zones),
        ("instance type", Fact::Type, &expect.types),
        ("image", Fact::Image, expect.image.as_slice()),
        (
            "security groups",
            Fact::SecurityGroups,
            &expect.security_groups,
        ),
        ("role", Fact::Role, expect.role.as_slice()),
        ("instance profile", Fact::Profile, expect.profile.as_slice()),
        (
            "placement group",
            Fact::PlacementGroup,
            expect.placement_group.as_slice(),
        ),
    ];
    (all.into_iter())
        .filter(|(_, _, values)| !values.is_empty())
        .map(|(what, fact, values)| Expectation { what, fact, values })
}

impl Expectation<'_> {
    fn joined(&self, separator: &str) -> String {
        let values: Vec<&str> = self.values.iter().map(Expected::as_str).collect();
        values.join(separator)
    }

    fn is_met(&self, found: &str, facts: &Facts) -> bool {
        let mut values = self.values.iter().map(Expected::as_str);
        match self.fact {
            Fact::SecurityGroups => values.all(|id| found.split(',').any(|own| own.trim() == id)),
            Fact::Zone => {
                values.any(|zone| zone == found || facts.get(&Fact::ZoneId) == Some(zone))
            }
            Fact::Role | Fact::Profile => {
                values.any(|name| iam_name(name).eq_ignore_ascii_case(iam_name(found)))
            }
            Fact::PlacementGroup => values.any(|name| name == found),
            _ => values.any(|value| value.eq_ignore_ascii_case(found)),
        }
    }

    fn compare(&self, facts: &Facts) -> Comparison {
        let found = facts.get(&self.fact);
        let needs_all = self.fact == Fact::SecurityGroups;
        Comparison {
            what: self.what.to_owned(),
            expected: self.joined(if needs_all { " and " } else { " or " }),
            found: found.unwrap_or(NOTHING).escape_debug().to_string(),
            met: found.is_some_and(|found| self.is_met(found, facts)),
        }
    }
}

const NOTHING: &str = "none";

/// The name at the end of an ARN.
fn iam_name(text: &str) -> &str {
    text.rsplit('/').next().unwrap_or(text)
}

/// Such as `use1-az4`.
fn is_zone_id(zone: &Expected) -> bool {
    zone.as_str().contains("-az")
}

/// The facts that [`compare`] will want.
pub fn needs(spec: &Spec) -> Vec<Fact> {
    let expect = &spec.expect;
    (expectations(expect).map(|expectation| expectation.fact))
        .chain(expect.zones.iter().any(is_zone_id).then_some(Fact::ZoneId))
        .chain(expect.partitions.map(|_| Fact::PlacementPartition))
        .collect()
}

/// What the platform does not say cannot meet an expectation.
pub fn compare(spec: &Spec, facts: &Facts, root_disk_bytes: Option<u64>) -> Vec<Comparison> {
    let partition = spec.expect.partitions.map(|count| {
        let found = (facts.get(&Fact::PlacementPartition)).and_then(|text| text.parse::<u8>().ok());
        Comparison {
            what: "placement partition".to_owned(),
            expected: format!("1 to {count}"),
            found: found.map_or(NOTHING.to_owned(), |number| number.to_string()),
            met: found.is_some_and(|number| (1..=count.get()).contains(&number)),
        }
    });
    let root_size = spec.expect.root_size.map(|size| {
        let nearest_gib = |bytes: u64| bytes.saturating_add(1 << 29) >> 30;
        Comparison {
            what: "root disk size".to_owned(),
            expected: size.to_string(),
            found: root_disk_bytes.map_or(NOTHING.to_owned(), |bytes| Size(bytes).to_string()),
            met: root_disk_bytes.map(nearest_gib) == Some(nearest_gib(size.0)),
        }
    });
    let comparisons = expectations(&spec.expect).map(|expectation| expectation.compare(facts));
    comparisons.chain(partition).chain(root_size).collect()
}

/// Facts that meet the expectations, for a rehearsal's machine to have.
pub fn expected_facts(spec: &Spec) -> Facts {
    let facts = expectations(&spec.expect).filter_map(|expectation| {
        let first = expectation.values.first()?;
        Some(match expectation.fact {
            Fact::SecurityGroups => (Fact::SecurityGroups, expectation.joined(",")),
            Fact::Zone if is_zone_id(first) => (Fact::ZoneId, first.to_string()),
            fact @ (Fact::Role | Fact::Profile) => (fact, iam_name(first.as_str()).to_owned()),
            fact => (fact, first.to_string()),
        })
    });
    let partition = (spec.expect.partitions).map(|_| (Fact::PlacementPartition, "1".to_owned()));
    facts.chain(partition).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVERYTHING: &str = r#"
        [expect]
        region = "eu-west-1"
        zones = ["eu-west-1a", "euw1-az2"]
        types = ["m5.large", "m6i.large"]
        image = "ami-1"
        security-groups = ["sg-1", "sg-2"]
        role = "arn:aws:iam::1:role/path/nodes"
        profile = "nodes"
        placement-group = "racks"
        partitions = 3
        root-size = "120GiB"
    "#;

    fn unmet(changes: &[(Fact, &str)], root_gib: u64) -> Vec<String> {
        let spec: Spec = toml::from_str(EVERYTHING).unwrap();
        let mut facts = expected_facts(&spec);
        facts.extend(
            changes
                .iter()
                .map(|(fact, value)| (fact.clone(), value.to_string())),
        );
        let all = compare(&spec, &facts, Some(root_gib << 30));
        assert_eq!(all.len(), 10);
        all.iter()
            .filter(|one| !one.met)
            .map(Comparison::to_string)
            .collect()
    }

    #[test]
    fn any_listed_zone_or_type_will_do_and_so_will_further_groups() {
        let machine = [
            (Fact::Zone, "eu-west-1c"),
            (Fact::ZoneId, "euw1-az2"),
            (Fact::Type, "m6i.large"),
            (Fact::SecurityGroups, "sg-9,sg-2,sg-1,default"),
            (Fact::Profile, "arn:aws:iam::1:instance-profile/nodes"),
            (Fact::PlacementPartition, "3"),
        ];
        assert_eq!(unmet(&machine, 120), [""; 0]);
        assert_eq!(unmet(&[], 120), [""; 0]);
    }

    #[test]
    fn each_mismatch_says_what_was_expected_and_found() {
        let machine = [
            (Fact::Zone, "eu-west-1b"),
            (Fact::SecurityGroups, "sg-1,sg-22"),
            (Fact::PlacementPartition, "4"),
        ];
        let expected = [
            "zone: expected eu-west-1a or euw1-az2, found eu-west-1b",
            "security groups: expected sg-1 and sg-2, found sg-1,sg-22",
            "placement partition: expected 1 to 3, found 4",
            "root disk size: expected 120GiB, found 20GiB",
        ];
        assert_eq!(unmet(&machine, 20), expected);
    }

    #[test]
    fn a_fact_that_is_not_known_meets_nothing() {
        let spec: Spec = toml::from_str(EVERYTHING).unwrap();
        let all = compare(&spec, &Facts::default(), None);
        assert!(all.iter().all(|one| !one.met && one.found == "none"));
        assert_eq!(needs(&spec).len(), 10);
        assert_eq!(needs(&Spec::default()), []);
    }
}
