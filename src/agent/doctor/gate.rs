//! nodeboot's own units, and whether the gate will hold the kubelet.

use super::finding::Finding;
use super::order::Started;
use super::units::{Unit, Units};
use crate::plan::gate::KEY;
use crate::plan::systemd::RUN_UNIT;

const DROP_IN: &str = "10-nodeboot-gate.conf";

/// `is_enabled` is as the gate's own condition sees it.
pub fn run_unit(units: &Units, is_enabled: bool) -> Finding {
    let enable = format!("run `systemctl enable {RUN_UNIT}`");
    let finding = match units.load(RUN_UNIT) {
        Some(unit) if unit.is_masked => {
            let fix = format!("run `systemctl unmask {RUN_UNIT}`");
            Finding::failed(RUN_UNIT, "it is masked", fix)
        }
        Some(_) if is_enabled => return Finding::passed(RUN_UNIT, "enabled"),
        Some(_) => {
            let detail = "it is not enabled, so user data must call `nodeboot run`, and until \
                          then no gate holds the kubelet";
            Finding::failed(RUN_UNIT, detail, enable)
        }
        None => {
            let detail = "it is not installed, so nothing prepares the node after a reboot";
            let fix = format!("install nodeboot's package, and {enable}");
            Finding::failed(RUN_UNIT, detail, fix)
        }
    };
    // A link to a unit that cannot run shuts the gate for good.
    if is_enabled {
        finding
    } else {
        finding.softened()
    }
}

/// A unit that enabling nodeboot.service enables too.
pub fn companion(started: &Started, name: &str, loss: &str) -> Finding {
    if started.contains_key(name) {
        return Finding::passed(name, "enabled");
    }
    let fix = format!("run `systemctl unmask {name}` and `systemctl enable {name}`");
    Finding::failed(name, format!("it does not start at boot, so {loss}"), fix)
}

pub fn check(units: &Units, kubelet: &Unit) -> Finding {
    let name = &kubelet.name;
    let open = |why: String, fix: String| {
        let detail = format!("{name} can start before the node is prepared: {why}");
        Finding::failed("gate", detail, fix)
    };
    let is_first = |run: Unit| run.listed("Before").any(|(unit, _)| unit == name);
    if !units.load(RUN_UNIT).is_none_or(is_first) {
        let why = format!("{RUN_UNIT} is not ordered before it");
        return open(why, format!("add Before={name} to {RUN_UNIT}"));
    }
    let all = (kubelet.settings.iter()).filter(|it| it.key.starts_with("Condition"));
    let mut conditions = Vec::from_iter(all);
    let clearing = conditions.iter().rposition(|it| it.value.is_empty());
    let in_force = conditions.split_off(clearing.map_or(0, |at| at + 1));
    if !in_force.iter().any(|it| it.value.ends_with(KEY)) {
        let clearing = conditions.last();
        return match clearing.filter(|_| conditions.iter().any(|it| it.value.ends_with(KEY))) {
            Some(line) => open(
                format!("an empty {}= in {} clears the gate", line.key, line.path),
                "remove that line".to_owned(),
            ),
            None => open(
                format!("its {DROP_IN} is masked or has been changed"),
                format!("remove /etc/systemd/system/{name}.d/{DROP_IN}"),
            ),
        };
    }
    let mut alternatives = in_force.iter().filter(|it| it.value.starts_with('|'));
    match alternatives.find(|it| !it.path.ends_with(DROP_IN) && !it.value.ends_with(KEY)) {
        Some(line) => open(
            format!(
                "{}=| in {} is enough to let it through",
                line.key, line.path
            ),
            "remove the | from that line".to_owned(),
        ),
        None => Finding::passed("gate", format!("holds {name}")),
    }
}
