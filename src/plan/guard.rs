//! Guards: drop-ins that keep a service from starting before the volumes that it uses.
//!
//! A guard is a start condition rather than a requirement. A condition works for mounts that
//! systemd has no unit for, and a start that it turns down neither fails nor waits.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use super::file::{Content, File};
use super::inventory::HostInventory;
use super::resource::Volumes;
use super::systemd::unit_name;

const FOLDER: &str = "/etc/systemd/system";
const NAME: &str = "20-nodeboot-volumes.conf";

/// Who writes where, when installed with its defaults. Those that others rely on come first.
const OWNERS: [(&str, &str); 7] = [
    ("/var/lib/soci-snapshotter-grpc", "soci-snapshotter.service"),
    ("/var/lib/containerd", "containerd.service"),
    ("/run/containerd", "containerd.service"),
    ("/var/lib/docker", "docker.service"),
    ("/var/lib/containers", "crio.service"),
    ("/var/lib/kubelet", "kubelet.service"),
    ("/var/log/pods", "kubelet.service"),
];

pub fn owners_of(place: &Path) -> impl Iterator<Item = &'static str> {
    let overlaps =
        move |folder: &str| place.starts_with(folder) || Path::new(folder).starts_with(place);
    (OWNERS.into_iter()).filter_map(move |(folder, unit)| overlaps(folder).then_some(unit))
}

/// The units that use a place, those that others rely on first. `consumers` may be set to keep
/// their files anywhere, so they count for every place.
pub fn users_of<'a>(place: &Path, consumers: &'a [String]) -> Vec<&'a str> {
    let mut users =
        Vec::from_iter(owners_of(place).filter(|unit| consumers.iter().all(|it| it != unit)));
    users.dedup();
    users
        .into_iter()
        .chain(consumers.iter().map(String::as_str))
        .collect()
}

/// The guards for exactly these places. They follow the record of volumes, not the manifest,
/// since one that outlived its line in fstab would keep its service down for good.
pub fn files(host: &dyn HostInventory, places: &BTreeSet<String>, volumes: &Volumes) -> Vec<File> {
    let folders = host.list(FOLDER).into_iter();
    let paths = folders.map(|folder| format!("{folder}/{NAME}"));
    let present = Vec::from_iter(paths.filter(|path| host.exists(path)));
    let mut wanted = BTreeMap::<String, BTreeSet<&str>>::new();
    for place in places {
        let users = users_of(Path::new(place), &volumes.consumers).into_iter();
        // A partial run may not know of the kubelet that an earlier run guarded.
        let kept = (present.iter())
            .filter(|path| !volumes.is_complete && host.contains(path, &condition(place)));
        let paths = users.map(|unit| format!("{FOLDER}/{unit}.d/{NAME}"));
        for path in paths.chain(kept.cloned()) {
            wanted.entry(path).or_default().insert(place);
        }
    }
    if let Some(unit) = &volumes.unguarded {
        wanted.remove(&format!("{FOLDER}/{unit}.d/{NAME}"));
    }
    let stale = present.iter().filter(|path| !wanted.contains_key(*path));
    let mut files = Vec::from_iter(stale.map(|path| File::untracked(path, Content::Absent)));
    files.extend(
        (wanted.iter())
            .map(|(path, places)| File::untracked(path, Content::Text(guard_text(places)))),
    );
    files
}

fn guard_text(places: &BTreeSet<&str>) -> String {
    let mut text =
        "# Written by nodeboot, format 1. No start ahead of the volumes.\n[Unit]\n".to_owned();
    for place in places {
        let unit = unit_name(place, "mount");
        if unit.len() < 256 {
            let _ = writeln!(text, "After={unit}");
        }
        text += &condition(place);
    }
    text
}

/// The slash keeps a final space or backslash from being read as syntax.
fn condition(place: &str) -> String {
    format!("ConditionPathIsMountPoint={}/\n", place.replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_stays_text_in_a_guard() {
        let text = super::guard_text(&["/.a-b/é %h\\"].into());
        let unit = r"After=\x2ea\x2db-\xc3\xa9\x20\x25h\x5c.mount";
        let condition = r"ConditionPathIsMountPoint=/.a-b/é %%h\/";
        assert!(text.ends_with(&format!("{unit}\n{condition}\n")), "{text}");
    }
}
