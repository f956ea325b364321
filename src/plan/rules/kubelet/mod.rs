//! What a kubelet would make of its configuration and its flags, taken together.

mod capacity;
mod fields;
mod flags;
mod limits;
mod resources;
pub mod schema;
mod settings;

pub(super) use capacity::Capacity;

use super::finding::{Finding, Program};
use super::table::Table;
use crate::plan::flavor::Flavor;
use crate::plan::inventory::Version;
use crate::spec::Kubelet;
use settings::Settings;

static TABLE: Table = Table::new(include_str!("table.txt"));

/// The last version for which the table has flags, ciphers and feature gates.
const LAST_MEASURED: Version = Version(1, 34);

pub(super) const PROGRAM: Program = Program {
    name: "the kubelet",
    measured: &[
        Version(1, 29),
        Version(1, 30),
        Version(1, 31),
        Version(1, 32),
        Version(1, 33),
        LAST_MEASURED,
    ],
    published: &[Version(1, 35), Version(1, 36)],
};

pub(super) fn findings(
    kubelet: &Kubelet,
    flavor: &dyn Flavor,
    version: Version,
    capacity: Capacity,
) -> Vec<Finding> {
    let mut settings = Settings::new(flavor, kubelet, version);
    fields::apply(&mut settings, &kubelet.config);
    flags::apply(&mut settings, kubelet, flavor);
    limits::check(&mut settings);
    resources::check(&mut settings);
    capacity.check(&mut settings);
    settings.findings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_sorted_and_has_the_versions_that_are_claimed() {
        let rows = include_str!("table.txt").lines();
        let rows = rows.filter(|it| !it.starts_with('#'));
        assert!(rows.is_sorted_by_key(|it| Vec::from_iter(it.split(' ').take(2))));
        let last = |group| TABLE.rows(group).map(|it| *it.versions.end()).max();
        assert_eq!(last("field "), PROGRAM.published.last().copied());
        for group in ["flag ", "gate ", "cipher "] {
            assert_eq!(last(group), Some(LAST_MEASURED));
        }
    }
}
