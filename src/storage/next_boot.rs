//! What must hold at the next boot, once every volume has had its turn.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use uuid::Uuid;

use super::fstab::{Fstab, Line};
use super::ledger::{Entry, VolumeState};
use super::run::Run;
use crate::host::block::mounts::Mounts;
use crate::host::progress;
use crate::spec::volume::{InstanceStore, Volume};

/// Settles the ledger and the guarded places, in memory. A volume that failed keeps what it had.
pub fn settle(run: &Run<'_>, failed: &[&Volume]) -> Result<()> {
    let entries = run.ledger.read(|it| it.entries.clone());
    let (placed, unplaced): (Vec<_>, Vec<_>) =
        (entries.iter()).partition(|(title, _)| run.placed.borrow().contains(*title));
    let placed = Vec::from_iter(placed.into_iter().map(|(_, entry)| entry));
    for (title, entry) in unplaced {
        if failed.iter().any(|volume| has_entry(volume, title)) {
            continue;
        }
        let is_listed = (run.spec.volumes.iter()).any(|volume| has_entry(volume, title));
        let left = if is_listed || run.spec.is_complete {
            entry.without_places()
        } else {
            left_by_partial_run(run, entry, &placed)?
        };
        run.ledger.edit(title, |entry| *entry = left);
    }
    let unplaced = failed.iter().filter(|volume| {
        let is_new = run.ledger.entry(&volume.title()).places.is_empty();
        is_new && volume.instance_store != Some(InstanceStore::Each)
    });
    let points = unplaced.flat_map(|volume| volume.mount_points());
    (run.awaited).replace(points.map(ToString::to_string).collect());
    Ok(())
}

/// Whether the ledger's entry of this title is the volume's, or one of them.
fn has_entry(volume: &Volume, title: &str) -> bool {
    let is_part = volume.instance_store == Some(InstanceStore::Each)
        && Path::new(title).parent() == Some(Path::new(&volume.title()));
    volume.title() == title || is_part
}

/// A volume that a partial run does not know of stays, unless nothing would mount it in this
/// boot: its guards would then keep this run's kubelet down.
fn left_by_partial_run(run: &Run<'_>, entry: &Entry, placed: &[&Entry]) -> Result<Entry> {
    let left = not_taken_over(entry, placed);
    let Some(top) = left.places.first() else {
        return Ok(left);
    };
    let real = run.host.path(top).canonicalize().unwrap_or_default();
    if Mounts::read(run.host)?.at(&real).is_some() {
        return Ok(left);
    }
    if left.lines.is_empty() {
        return Ok(entry.without_places());
    }
    warn_of_unmounted(top);
    Ok(left)
}

pub fn warn_of_unmounted(place: &str) {
    progress::warn(format!(
        "{place} is not mounted, and is not in this run's configuration; the services that use it \
         wait for it until a whole run takes it out"
    ));
}

/// The entry without what the `placed` volumes now have: a bind's place, or else everything if
/// they have its disk or its mount point.
fn not_taken_over(entry: &Entry, placed: &[&Entry]) -> Entry {
    let is_taken = |place: &String| placed.iter().any(|other| other.places.contains(place));
    if entry.places.first().is_some_and(is_taken)
        || placed.iter().any(|other| other.shares_a_disk_with(entry))
    {
        return entry.without_places();
    }
    let mut left = entry.clone();
    left.places.retain(|place| !is_taken(place));
    left.lines.retain(|line| !is_taken(&line.target));
    left
}

/// Has the guards and fstab say what was settled.
pub async fn persist(run: &Run<'_>) -> Result<()> {
    run.system.guard(&run.guarded_places()).await?;
    (run.system.edit_fstab(&|fstab| with_own_lines(run, fstab))).await
}

fn with_own_lines(run: &Run<'_>, fstab: &Fstab) -> Option<Vec<u8>> {
    let mut lines = run.ledger.read(lines_for_boot);
    for line in lines.extract_if(.., |line| fstab.has_conflict(line)) {
        let place = if line.kind == "swap" {
            line.source
        } else {
            line.target
        };
        progress::warn(format!(
            "/etc/fstab has another line for {place}; it is kept"
        ));
    }
    fstab.with(&lines)
}

/// The lines that systemd can act on without nodeboot, parents first.
fn lines_for_boot(state: &VolumeState) -> Vec<Line> {
    let current = || state.entries.values().filter(|e| !e.places.is_empty());
    let mut counts = BTreeMap::<Uuid, usize>::new();
    for settled in current().filter_map(|entry| entry.settled.as_ref()) {
        *counts.entry(settled.uuid).or_default() += 1;
    }
    let is_shared = |uuid| counts.get(&uuid).is_some_and(|count| *count > 1);
    let mut lines: Vec<Line> = (state.entries.values())
        .filter(|entry| !entry.settled.iter().any(|settled| is_shared(settled.uuid)))
        .flat_map(|entry| entry.lines.clone())
        .collect();
    lines.sort_by(|a, b| (a.is_bind(), &a.target).cmp(&(b.is_bind(), &b.target)));

    // What systemd mounted beneath a place with no line would be hidden when nodeboot covers it.
    let has_line = |place: &&String| lines.iter().any(|line| line.target == **place);
    let places = current().flat_map(|entry| &entry.places);
    let unlisted: Vec<&String> = places.filter(|place| !has_line(place)).collect();
    lines.retain(|line| {
        let paths = [&line.source, &line.target].map(Path::new);
        !(unlisted.iter()).any(|place| paths.iter().any(|path| path.starts_with(place)))
    });
    lines
}

#[cfg(test)]
mod tests {
    use super::super::ledger::Settled;
    use super::*;

    #[test]
    fn systemd_is_given_no_line_that_could_go_wrong_without_nodeboot() {
        let entry = |(place, uuid, persists): (&str, u128, bool)| {
            let line = Line {
                target: place.to_owned(),
                ..Line::default()
            };
            let entry = Entry {
                settled: Some(Settled {
                    uuid: Uuid::from_u128(uuid),
                    ..Settled::default()
                }),
                places: vec![place.to_owned()],
                lines: Vec::from_iter(persists.then_some(line)),
                ..Entry::default()
            };
            (place.to_owned(), entry)
        };
        let entries = [
            ("/data/a", 1, true),
            ("/data", 2, true),
            ("/local", 3, false),
            ("/local/child", 4, true),
            ("/twin1", 5, true),
            ("/twin2", 5, true),
        ];
        let state = VolumeState {
            entries: entries.map(entry).into(),
            ..VolumeState::default()
        };
        let targets: Vec<String> = lines_for_boot(&state)
            .into_iter()
            .map(|l| l.target)
            .collect();
        assert_eq!(targets, ["/data", "/data/a"]);
    }
}
