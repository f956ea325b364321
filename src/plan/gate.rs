//! The gate that keeps the kubelet down until the node is prepared.
//!
//! It is a start condition, not a dependency: whoever starts the kubelet early neither hangs
//! nor fails, and restarting nodeboot restarts nothing. Its key is in `/run`, so every boot
//! begins with it shut.

use super::file::{Content, File};
use super::inventory::HostInventory;
use super::resource::{Resource, Unit};
use super::systemd::{RUNTIME_FOLDER, UNIT_FOLDERS};

pub const KEY: &str = "/run/nodeboot/gate-open";
const DROP_IN: &str = include_str!("../../systemd/kubelet.service.d/10-nodeboot-gate.conf");

/// Where CCE's installer keeps its kubelet's files, newer place first.
pub const CCE_FOLDERS: [&str; 2] = [
    "/opt/cloud/cce/kubernetes/kubelet",
    "/var/paas/kubernetes/kubelet",
];

/// A kubelet's unit that nodeboot.service is ordered before, as the gate needs.
#[derive(Clone, Copy)]
pub struct GatedUnit(&'static str);

impl GatedUnit {
    /// Call it for a constant, so that a unit which is not listed stops the build.
    pub const fn new(name: &'static str) -> Self {
        let service = include_bytes!("../../systemd/nodeboot.service");
        let (mut at, mut matched) = (0, 0);
        while matched < name.len() {
            assert!(
                at + matched < service.len(),
                "add the unit to Before= in systemd/nodeboot.service"
            );
            if service[at + matched] == name.as_bytes()[matched] {
                matched += 1;
            } else {
                (at, matched) = (at + 1, 0);
            }
        }
        Self(name)
    }

    pub const fn name(self) -> &'static str {
        self.0
    }
}

/// Gates, for this boot, those of `units` for which the image lacks the drop-in.
pub fn install(host: &dyn HostInventory, units: &[&str]) -> Vec<Resource> {
    let drop_in = |folder: &str, unit: &str| format!("{folder}/{unit}.d/10-nodeboot-gate.conf");
    let lasting = || {
        UNIT_FOLDERS
            .iter()
            .filter(|folder| **folder != RUNTIME_FOLDER)
    };
    let files = (units.iter())
        .filter(|unit| host.has_unit(unit) && !lasting().any(|it| host.exists(&drop_in(it, unit))))
        .map(|unit| {
            File::untracked(
                drop_in(RUNTIME_FOLDER, unit),
                Content::Text(DROP_IN.to_owned()),
            )
        });
    vec![
        Resource::Files(files.collect()),
        Resource::Unit(Unit::Reload),
    ]
}

/// The path and text of a drop-in that, for this boot, lets `unit` through once CCE has installed
/// it. It repeats the gate's own conditions, since alone it would hold back any other kubelet.
pub fn exemption_for_cce(unit: &str) -> (String, String) {
    let conditions = CCE_FOLDERS.map(|folder| format!("ConditionPathExists=|{folder}\n"));
    let path = format!("{RUNTIME_FOLDER}/{unit}.d/11-nodeboot-cce.conf");
    (path, DROP_IN.to_owned() + &conditions.concat())
}

pub fn open() -> Resource {
    Resource::Files(vec![File::untracked(KEY, Content::Text(String::new()))])
}

/// Shuts the gate and stops the kubelet. Its containers keep running.
pub fn shut(unit: &str) -> Vec<Resource> {
    let (name, unless) = (unit.to_owned(), None);
    let key = File::untracked(KEY, Content::Absent);
    vec![
        Resource::Files(vec![key]),
        Resource::Unit(Unit::Stop { name, unless }),
    ]
}

/// Where the kubelet is someone else's: starts whichever of `units` the gate turned away.
pub(super) fn release(host: &dyn HostInventory, units: &[&'static str]) -> Vec<Resource> {
    let starts = (units.iter())
        .filter(|unit| host.is_enabled(unit) && host.has_unit(unit))
        .map(|unit| Resource::Unit(Unit::Call(vec!["start", "--no-block", unit])));
    [Resource::Unit(Unit::Reload), open()]
        .into_iter()
        .chain(starts)
        .collect()
}
