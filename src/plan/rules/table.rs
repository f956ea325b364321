//! What each version of a program has, from a table that was made from that program.

use std::ops::RangeInclusive;

use crate::document::sorted::lines_starting;
use crate::plan::inventory::Version;

/// Sorted rows of a kind, a name, a type, and the first and last version that have it.
pub struct Table {
    text: &'static str,
}

pub struct Row {
    /// A field's is its path, with `*` for any key or item.
    pub name: &'static str,
    pub kind: &'static str,
    pub versions: RangeInclusive<Version>,
}

impl Table {
    pub const fn new(text: &'static str) -> Self {
        Self { text }
    }

    /// The rows that begin so, such as `flag max-`.
    pub fn rows(&self, start: &str) -> impl Iterator<Item = Row> + use<'_> {
        lines_starting(self.text, start.to_owned()).filter_map(|line| {
            let mut columns = line.split(' ').skip(1);
            let (name, kind) = (columns.next()?, columns.next()?);
            let versions = columns.next()?.parse().ok()?..=columns.next()?.parse().ok()?;
            Some(Row {
                name,
                kind,
                versions,
            })
        })
    }

    pub fn named(&self, group: &str, name: &str) -> impl Iterator<Item = Row> {
        let rows = self.rows(&format!("{group} {name} "));
        rows.filter(move |row| row.name == name)
    }

    /// The type that `name` has in that version, if it is there.
    pub fn get(&self, group: &str, name: &str, version: Version) -> Option<&'static str> {
        let mut rows = self.named(group, name);
        Some(rows.find(|row| row.versions.contains(&version))?.kind)
    }

    /// The fields directly within the one at `path`, which is empty for the top.
    pub fn fields_in(&self, path: &str) -> impl Iterator<Item = Row> {
        let start = if path.is_empty() {
            String::new()
        } else {
            format!("{path}/")
        };
        self.rows(&format!("field {start}")).filter_map(move |row| {
            let name = row
                .name
                .strip_prefix(&start)
                .filter(|it| !it.contains('/'))?;
            Some(Row { name, ..row })
        })
    }
}
