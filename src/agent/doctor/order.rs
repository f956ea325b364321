//! Ordering cycles among the units of a boot, and through the waits that systemd cannot see.

use std::collections::{BTreeMap, VecDeque};

use super::finding::Finding;
use super::image::file_name;
use super::units::{Unit, Units};
use super::{first_boot, needs};
use crate::apply::eks_image;
use crate::plan::Plan;
use crate::plan::resource::{CloudInitStage, EksImageWait, Resource};
use crate::plan::systemd::RUN_UNIT;

pub const BOOT_TARGET: &str = "multi-user.target";
pub const CLOUD_INIT_UNIT: &str = "cloud-final.service";
/// nodeboot's work, which goes on long after its unit counts as started.
const BOOT: &str = "nodeboot's run";
/// An instance of a template can ask for further instances without end.
const MOST_UNITS: usize = 3000;
const LONGEST_NAME: usize = 255;
const MOST_CYCLES: usize = 5;

/// The units that start in one boot, by name.
pub type Started = BTreeMap<String, Unit>;

/// These units, and all that they pull in.
pub fn started_by<'n>(units: &Units, first: impl IntoIterator<Item = &'n str>) -> Started {
    let mut left = VecDeque::from_iter(first.into_iter().map(str::to_owned));
    let mut started = Started::new();
    while let Some(name) = left.pop_front().filter(|_| started.len() < MOST_UNITS) {
        if name.len() > LONGEST_NAME || started.contains_key(units.true_name(&name)) {
            continue;
        }
        if let Some(unit) = units.load(&name).filter(|unit| !unit.is_masked) {
            left.extend(pulled_in(&unit).map(str::to_owned));
            if unit.name.ends_with(".service") && unit.has_default_dependencies() {
                left.push_back("sysinit.target".to_owned());
            }
            started.insert(unit.name.clone(), unit);
        }
    }
    started
}

fn pulled_in(unit: &Unit) -> impl Iterator<Item = &str> {
    let keys = ["Wants", "Requires", "BindsTo", "Upholds"].into_iter();
    keys.flat_map(|key| unit.listed(key)).map(|(name, _)| name)
}

pub fn check(units: &Units, started: &Started, plan: Option<&Plan>) -> Vec<Finding> {
    let mut waits = Waits {
        units,
        started,
        reasons: BTreeMap::new(),
    };
    started.values().for_each(|unit| waits.add_written(unit));
    plan.iter().for_each(|plan| waits.add_planned(plan));
    started.values().for_each(|unit| waits.add_call(unit));
    started.values().for_each(|unit| waits.add_implied(unit));
    started.values().for_each(|unit| waits.add_members(unit));
    let cycles = std::iter::from_fn(|| waits.take_cycle());
    let mut findings = Vec::from_iter(cycles.take(MOST_CYCLES));
    if findings.is_empty() {
        let detail = format!("no cycle among the {} units of a boot", started.len());
        findings.push(Finding::passed("ordering", detail));
    }
    findings
}

struct Waits<'a> {
    units: &'a Units<'a>,
    started: &'a Started,
    /// Who waits, for whom, and why.
    reasons: BTreeMap<String, BTreeMap<String, String>>,
}

impl Waits<'_> {
    /// An order counts only between two that both start.
    fn add(&mut self, later: &str, earlier: &str, why: &str) {
        let [later, earlier] = [later, earlier].map(|name| self.units.true_name(name));
        let starts = |name| name == BOOT || self.started.contains_key(name);
        if later != earlier && starts(later) && starts(earlier) {
            let awaited = self.reasons.entry(later.to_owned()).or_default();
            (awaited.entry(earlier.to_owned())).or_insert_with(|| why.to_owned());
        }
    }

    fn awaited_by(&self, name: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.reasons.get(name).into_iter().flat_map(BTreeMap::keys)
    }

    fn add_written(&mut self, unit: &Unit) {
        for (other, path) in unit.listed("After") {
            self.add(&unit.name, other, &format!("After= in {path}"));
        }
        for (other, path) in unit.listed("Before") {
            self.add(other, &unit.name, &format!("Before= in {path}"));
        }
    }

    /// What nodeboot's run waits for.
    fn add_planned(&mut self, plan: &Plan) {
        self.add(BOOT, RUN_UNIT, "that unit starts it");
        for unit in needs::units_started(plan) {
            self.add(BOOT, unit, "nodeboot starts it");
        }
        for resource in first_boot::resources(plan) {
            match resource {
                Resource::CloudInit(CloudInitStage::Finished(_)) => {
                    self.add(
                        BOOT,
                        CLOUD_INIT_UNIT,
                        "the user data has parts for cloud-init",
                    );
                }
                Resource::EksImage(EksImageWait::Units) => self.add_eks_order(),
                _ => {}
            }
        }
    }

    fn add_eks_order(&mut self) {
        for leader in eks_image::LEADERS {
            let earlier = Vec::from_iter(self.awaited_by(leader).cloned());
            for unit in earlier.iter().filter(|unit| eks_image::is_awaited(unit)) {
                self.add(BOOT, unit, &format!("it is ordered before {leader}"));
            }
        }
        for unit in eks_image::UNORDERED {
            self.add(BOOT, unit, "the EKS image's kubelet relies on it");
        }
    }

    fn add_call(&mut self, unit: &Unit) {
        if let Some(path) = wait_for_boot(unit).filter(|_| unit.name != RUN_UNIT) {
            self.add(&unit.name, BOOT, &format!("a call of nodeboot in {path}"));
        }
    }

    /// What systemd adds for each kind of unit.
    fn add_implied(&mut self, unit: &Unit) {
        let (stem, kind) = unit.name.rsplit_once('.').unwrap_or_default();
        if matches!(kind, "socket" | "timer" | "path") {
            let named = unit.last("Service").or(unit.last("Unit"));
            let service = named.map_or_else(|| format!("{stem}.service"), str::to_owned);
            self.add(&service, &unit.name, "that unit activates it");
        }
        if !unit.has_default_dependencies() {
            return;
        }
        let has_option = |option| (unit.last("Options")).is_some_and(|it| it.contains(option));
        let is_remote = has_option("_netdev")
            || (unit.last("Type")).is_some_and(|it| it.starts_with("nfs") || it == "cifs");
        let (after, before): (&[&str], _) = match kind {
            "service" => (&["basic.target", "sysinit.target"], ""),
            "socket" => (&["sysinit.target"], "sockets.target"),
            "timer" => (&["sysinit.target"], "timers.target"),
            "path" => (&["sysinit.target"], "paths.target"),
            "mount" if is_remote => (&["network-online.target"], "remote-fs.target"),
            "mount" => (&["local-fs-pre.target"], "local-fs.target"),
            _ => return,
        };
        let why = format!("the default dependencies of {}", unit.name);
        after.iter().for_each(|it| self.add(&unit.name, it, &why));
        if !has_option("nofail") {
            self.add(before, &unit.name, &why);
        }
    }

    /// A target waits for what it pulls in, unless that is ordered after it.
    fn add_members(&mut self, target: &Unit) {
        if !target.name.ends_with(".target") || !target.has_default_dependencies() {
            return;
        }
        for name in pulled_in(target) {
            let name = self.units.true_name(name);
            if (self.started.get(name)).is_some_and(Unit::has_default_dependencies)
                && !self.awaited_by(name).any(|it| *it == target.name)
            {
                self.add(&target.name, name, "a target waits for what it pulls in");
            }
        }
    }

    /// Takes the shortest cycle out, so that one wrong line is reported once.
    fn take_cycle(&mut self) -> Option<Finding> {
        let cycles = self.reasons.keys().filter_map(|name| self.cycle_from(name));
        let cycle = cycles.min_by_key(Vec::len)?;
        let mut links = Vec::new();
        for (later, earlier) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
            let why = self.reasons.get_mut(later)?.remove(earlier)?;
            links.push(format!("waits for {earlier} ({why})"));
        }
        let fix = if cycle.iter().any(|name| name == BOOT) {
            "remove one of these waits; the boot would stall until one of them timed out"
        } else {
            "remove one of these orderings; systemd would leave one of the units unstarted"
        };
        let detail = format!(
            "there is an ordering cycle: {} {}",
            cycle.first()?,
            links.join(", which ")
        );
        Some(Finding::failed("ordering", detail, fix))
    }

    fn cycle_from(&self, first: &str) -> Option<Vec<String>> {
        let (mut reached_from, mut left) = (BTreeMap::new(), VecDeque::from([first]));
        while !reached_from.contains_key(first) {
            let name = left.pop_front()?;
            for next in self.awaited_by(name) {
                reached_from.entry(next.as_str()).or_insert_with(|| {
                    left.push_back(next);
                    name
                });
            }
        }
        let (mut cycle, mut name) = (Vec::new(), first);
        while cycle.is_empty() || name != first {
            name = reached_from.get(name)?;
            cycle.insert(0, name.to_owned());
        }
        Some(cycle)
    }
}

/// The file whose command keeps this unit starting until nodeboot's run has ended.
fn wait_for_boot(unit: &Unit) -> Option<&str> {
    let start_is_awaited = matches!(unit.last("Type"), Some("oneshot" | "forking"));
    let keys = ["ExecCondition", "ExecStartPre", "ExecStartPost"].into_iter();
    let keys = keys.chain(start_is_awaited.then_some("ExecStart"));
    let waiting = keys.flat_map(|key| unit.commands(key)).find(|command| {
        command.calls().any(|(program, words)| {
            file_name(program) == "nodeboot" && (words.contains("run") || words.contains("--wait"))
        })
    });
    Some(&waiting?.path)
}
