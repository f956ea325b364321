//! Whether an image has what a configuration needs. It reads files and asks programs for their
//! versions, and neither changes the machine nor uses the network.
//!
//! What is needed comes from the Plan of a first boot, and from the units as that leaves them.

mod finding;
mod first_boot;
mod gate;
mod guess;
mod image;
mod needs;
mod nodeadm;
mod order;
mod programs;
mod units;

use std::collections::BTreeMap;

use serde::Serialize;

pub use finding::{Finding, Outcome};

use crate::host::{Host, systemd};
use crate::input::Loaded;
use crate::plan::environment::RESOLVER_UNIT;
use crate::plan::systemd::{FILES_UNIT, RUN_UNIT, WATCH_UNIT};
use crate::plan::{self, End, Plan, flavor};
use crate::spec::{DerivedFact, FlavorName, Secret, Spec, Stage};
use image::Image;
use order::{CLOUD_INIT_UNIT, Started};
use programs::{Need, Programs};
use units::Units;

#[derive(Serialize)]
pub struct Diagnosis {
    /// `Passed` or `Failed`. Warnings fail nothing.
    pub result: Outcome,
    /// `None` for a plain VM.
    pub flavor: Option<FlavorName>,
    /// No configuration named the flavor, so the image's units were taken to show it.
    pub flavor_is_guessed: bool,
    pub checks: Vec<Finding>,
}

/// If user data is still to come, what it is likely to need is checked too, and only warned of.
/// So are `branches`, which the overrides give, since this image may never take them.
pub async fn examine(
    host: &Host,
    loaded: &Loaded,
    branches: &[Spec],
    awaits_user_data: bool,
) -> Diagnosis {
    let image = Image::new(host, BTreeMap::new());
    let doctor = Doctor {
        host,
        loaded,
        image: &image,
        programs: Programs::new(host, &image),
    };
    let mut checks = Vec::new();
    for finding in (doctor.findings(&loaded.spec, loaded.has_cloud_init_parts)).await {
        add(&mut checks, finding);
    }
    for branch in branches {
        for finding in doctor.findings(branch, loaded.has_cloud_init_parts).await {
            add(&mut checks, finding.softened());
        }
    }
    let mut node = loaded.spec.node();
    if awaits_user_data {
        let likely = guess::completed(&loaded.spec, &image);
        let has_cloud_init = Units::of(&image).load(CLOUD_INIT_UNIT).is_some();
        for finding in (doctor.findings(&likely, has_cloud_init && doctor.runs_cloud_init())).await
        {
            add(&mut checks, finding.softened());
        }
        node = likely.node();
    }
    let has_failed = checks.iter().any(|it| it.outcome == Outcome::Failed);
    Diagnosis {
        result: if has_failed {
            Outcome::Failed
        } else {
            Outcome::Passed
        },
        flavor_is_guessed: node.is_some() && loaded.spec.node().is_none(),
        flavor: node.map(|kubelet| kubelet.flavor),
        checks,
    }
}

/// Each fault is listed once, and a subject that has one is not also listed as sound.
fn add(checks: &mut Vec<Finding>, new: Finding) {
    let is_passed = |finding: &Finding| finding.outcome == Outcome::Passed;
    let is_repeat =
        |old: &Finding| old.subject == new.subject && (is_passed(&new) || old.detail == new.detail);
    if !checks.iter().any(is_repeat) {
        checks.retain(|old| old.subject != new.subject || !is_passed(old));
        checks.push(new);
    }
}

struct Doctor<'a> {
    host: &'a Host,
    loaded: &'a Loaded,
    /// As it is before any boot.
    image: &'a Image<'a>,
    programs: Programs<'a>,
}

impl Doctor<'_> {
    async fn findings(&self, spec: &Spec, has_cloud_init_parts: bool) -> Vec<Finding> {
        let (plan, mut findings) = self.plan(spec, has_cloud_init_parts).await;
        let booted = Image::new(self.host, first_boot::files(self.host, plan.as_ref()));
        let units = Units::of(&booted);
        let to_start = Vec::from_iter(plan.iter().flat_map(needs::units_started));
        let at_boot = ["default.target", order::BOOT_TARGET].into_iter();
        let at_boot = at_boot.chain(self.runs_cloud_init().then_some("cloud-init.target"));
        let started = order::started_by(&units, at_boot.chain(to_start.iter().copied()));

        let mut needed = needs::of_spec(spec);
        needed.extend(plan.iter().flat_map(|it| needs::of_plan(it, spec)));
        let own = [RUN_UNIT, WATCH_UNIT, FILES_UNIT].map(|name| started.get(name));
        needed.extend((own.into_iter().flatten()).flat_map(|unit| needs::of_unit(unit, spec)));
        let mut required = Vec::from_iter(to_start.iter().map(|name| (*name, "to run the node")));
        if spec.resolver != Default::default() {
            required.push((RESOLVER_UNIT, "for [resolver]"));
        }
        for (name, purpose) in required {
            let (found, checks) = needs::unit(&units, name, purpose);
            needed.extend(found.iter().flat_map(|unit| needs::of_unit(unit, spec)));
            let package = name.trim_end_matches(".service");
            findings.extend(
                checks
                    .into_iter()
                    .map(|it| self.unless_installed(it, package)),
            );
        }
        if has_cloud_init_parts && started.contains_key(FILES_UNIT) {
            let flock = Need::new("/usr/bin/flock", format!("by {FILES_UNIT}"));
            needed.push(flock.in_package("util-linux"));
        }
        for need in &needed {
            findings.push(self.unless_installed(self.programs.check(need).await, &need.package));
        }
        let has_scripts = has_cloud_init_parts || !spec.scripts.is_empty();
        findings.extend(needs::of_kubeadm(
            self.image,
            spec,
            plan.as_ref(),
            has_scripts,
        ));
        let has_hooks = spec.lifecycle.iter().any(|it| !it.hooks.is_empty());
        let fetches = spec.references().any(Secret::is_remote);
        if has_hooks || fetches || plan::needs(spec).contains(&DerivedFact::ClusterEndpoint.into())
        {
            findings.push(needs::trust_roots(self.image));
        }
        findings.extend(self.own_units(&units, &started, spec, has_cloud_init_parts));
        let call = self.loaded.foreseen_call.as_ref();
        findings.extend(nodeadm::check(self.image, &started, call));
        findings.extend(order::check(&units, &started, plan.as_ref()));
        findings
    }

    /// The findings are what planning itself has to say of the image.
    async fn plan(&self, spec: &Spec, has_cloud_init_parts: bool) -> (Option<Plan>, Vec<Finding>) {
        let versions = first_boot::versions(self.host, self.image, &self.programs, spec).await;
        let awaits_cloud_init = has_cloud_init_parts
            && (spec.node()).is_none_or(|it| flavor::named(it.flavor).can_await_cloud_init());
        match first_boot::plan(self.host, spec, versions, awaits_cloud_init) {
            Ok(plan) => {
                let warnings = plan.warnings.iter().map(|warning| Finding {
                    outcome: match &plan.end {
                        End::Failed(why) if why.contains(warning) => Outcome::Failed,
                        _ => Outcome::Warning,
                    },
                    ..Finding::passed("configuration", warning)
                });
                let warnings = warnings.collect();
                (Some(plan), warnings)
            }
            Err(problems) => {
                let failures = problems.into_iter().map(|problem| {
                    let detail = format!("{}: {}", problem.path.join("."), problem.invalid.message);
                    Finding::failed("configuration", detail, problem.invalid.fix)
                });
                (None, failures.collect())
            }
        }
    }

    fn own_units(
        &self,
        units: &Units,
        started: &Started,
        spec: &Spec,
        has_cloud_init_parts: bool,
    ) -> Vec<Finding> {
        let is_enabled = systemd::is_enabled(self.host, RUN_UNIT);
        let mut findings = vec![gate::run_unit(units, is_enabled)];
        if is_enabled && spec.lifecycle.is_some() {
            let loss = "no notice is answered and no node drained";
            findings.push(gate::companion(started, WATCH_UNIT, loss));
        }
        if has_cloud_init_parts && !started.contains_key(CLOUD_INIT_UNIT) {
            let detail = "it does not run at boot, so user data's parts for it would be skipped";
            let finding = Finding::failed("cloud-init", detail, "install cloud-init and enable it");
            findings.push(finding.softened());
        } else if has_cloud_init_parts && is_enabled {
            let loss = "cloud-init's scripts can run before the kubelet's files are written";
            findings.push(gate::companion(started, FILES_UNIT, loss));
        }
        let kubelet = spec.node().map(|it| flavor::named(it.flavor).unit().name());
        let kubelet = kubelet.and_then(|name| self.gated(units, name));
        findings.extend(
            kubelet
                .filter(|_| is_enabled)
                .map(|it| gate::check(units, &it)),
        );
        findings
    }

    /// A unit that nodeboot writes itself is not enabled, so it needs no gate.
    fn gated(&self, units: &Units, name: &str) -> Option<units::Unit> {
        Units::of(self.image).load(name)?;
        units.load(name).filter(|unit| !unit.is_masked)
    }

    /// Its generator enables it at boot, where it is installed.
    fn runs_cloud_init(&self) -> bool {
        !self.image.exists("/etc/cloud/cloud-init.disabled")
    }

    /// Only a warning, if a script that runs before the kubelet seems to install the package.
    fn unless_installed(&self, mut finding: Finding, package: &str) -> Finding {
        let scripts = self.loaded.spec.scripts.iter();
        let early = scripts.filter(|script| script.stage <= Stage::PreKubelet);
        let parts = self.loaded.others_parts.iter();
        let mut texts = (early.map(|script| script.run.reveal().into()))
            .chain(parts.map(|part| String::from_utf8_lossy(&part.body)));
        let installs = |line: &str| line.contains("install") && line.contains(package);
        if finding.outcome == Outcome::Failed && texts.any(|text| text.lines().any(installs)) {
            finding.detail += "; a script seems to install it at boot";
            return finding.softened();
        }
        finding
    }
}
