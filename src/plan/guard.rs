//! Guards: drop-ins that keep a service from starting before the volumes that it uses.
//!
//! A guard is a start condition rather than a requirement. A condition works for mounts that
//! systemd has no unit for, and a start that it turns down neither fails nor waits.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use super::file::{Content, File};
use super::inventory::HostInventory;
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
pub fn files(
    host: &dyn HostInventory,
    places: &BTreeSet<String>,
    consumers: &[String],
) -> Vec<File> {
    let mut wanted = BTreeMap::<String, Vec<&str>>::new();
    for place in places {
        for unit in users_of(Path::new(place), consumers) {
            wanted
                .entry(format!("{FOLDER}/{unit}.d/{NAME}"))
                .or_default()
                .push(place);
        }
    }
    let present = host
        .list(FOLDER)
        .into_iter()
        .map(|folder| format!("{folder}/{NAME}"));
    let stale = present.filter(|path| !wanted.contains_key(path) && host.exists(path));
    let mut files = Vec::from_iter(stale.map(|path| File::untracked(path, Content::Absent)));
    files.extend(
        (wanted.iter())
            .map(|(path, places)| File::untracked(path, Content::Text(guard_text(places)))),
    );
    files
}

fn guard_text(places: &[&str]) -> String {
    let mut text =
        "# Written by nodeboot, format 1. No start ahead of the volumes.\n[Unit]\n".to_owned();
    for place in places {
        let unit = unit_name(place, "mount");
        if unit.len() < 256 {
            let _ = writeln!(text, "After={unit}");
        }
        // The slash keeps a final space or backslash from being read as syntax.
        let _ = writeln!(
            text,
            "ConditionPathIsMountPoint={}/",
            place.replace('%', "%%")
        );
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_stays_text_in_a_guard() {
        let text = super::guard_text(&["/.a-b/é %h\\"]);
        let unit = r"After=\x2ea\x2db-\xc3\xa9\x20\x25h\x5c.mount";
        let condition = r"ConditionPathIsMountPoint=/.a-b/é %%h\/";
        assert!(text.ends_with(&format!("{unit}\n{condition}\n")), "{text}");
    }
}
