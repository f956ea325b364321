//! The steps that put files, the kernel's settings and the user's units in place.

use std::path::Path;

use super::Builder;
use crate::plan::file::{File, Tracking};
use crate::plan::flavor::Setup;
use crate::plan::inputs::Skip;
use crate::plan::resource::{Blame, CloudInitStage, Phase, Resource, TrustStore, Unit};
use crate::plan::restarts::Restarts;
use crate::plan::{azure, declared, environment, runtime, system};
use crate::spec::Spec;

impl Builder<'_> {
    /// Adds the steps that write the managed files, and returns those files.
    pub(super) fn files(&mut self, setup: &Setup, mut declared: Vec<File>) -> Vec<File> {
        let (inputs, store) = (self.inputs, self.trust_store(setup));
        let system = &inputs.spec.system;
        declared.extend(system::files(system, &store));
        if self.situation.skips(Skip::Volumes) {
            declared.retain(|file| !is_on_volume(inputs.spec, file));
        }
        self.allow_edits(&mut declared);
        let is_whole = self.situation.is_repeatable();
        (declared.iter_mut()).for_each(|file| file.may_displace = is_whole);
        let early = self.put_off_unowned(&declared);
        self.write(Phase::Files, "files", early);
        let kubelet_unit = self.node.map(|node| &node.kubelet.unit);
        let kernel = system::kernel(system, kubelet_unit);
        self.add(Phase::Files, Some("kernel"), Blame::Node, kernel);
        let store = (!system.ca_certificates.is_empty()).then_some(Resource::TrustStore(store));
        self.add(Phase::Files, None, Blame::Node, store);

        let steps = self.steps.len();
        let has_settings = !declared.is_empty();
        if !self.situation.skips(Skip::Kubelet) {
            declared.extend(self.flavor_files(setup));
        }
        let applies = |it: &Resource| matches!(it, Resource::Unit(Unit::ApplySettings(_)));
        if has_settings
            && !(self.steps.iter().skip(steps)).any(|it| it.resources.iter().any(applies))
        {
            self.add(Phase::Files, None, Blame::Node, [self.apply_settings()]);
        }
        if !self.late_files.is_empty() && !self.situation.skips(Skip::Start) {
            let wait = Resource::CloudInit(CloudInitStage::Provisioned);
            self.add(Phase::CloudInit, Some("users"), Blame::Node, [wait]);
        }
        declared
    }

    /// Returns the files to write now. One that a reference reads is root's until its owner exists.
    fn put_off_unowned(&mut self, declared: &[File]) -> Vec<File> {
        let mut early = Vec::new();
        for mut file in declared.iter().cloned() {
            if declared::lacks_owner(self.inputs, &file) {
                self.late_files.push(file.clone());
                if !declared::copies::is_read(self.inputs.spec, &file.path) {
                    continue;
                }
                (file.owner, file.restarts) = (None, Vec::new());
            }
            early.push(file);
        }
        early
    }

    fn flavor_files(&mut self, setup: &Setup) -> Vec<File> {
        let cloud_file = azure::cloud_config(self.inputs);
        self.write(
            Phase::Files,
            "cloud file",
            Vec::from_iter(cloud_file.clone()),
        );
        if self.inputs.spec.resolver != Default::default() {
            let required = Resource::Unit(Unit::Require {
                name: environment::RESOLVER_UNIT.to_owned(),
                why: environment::NO_RESOLVER.to_owned(),
            });
            self.add(Phase::Files, None, Blame::Node, [required]);
        }
        let mut files = setup.files.clone();
        files.extend(environment::files(self.inputs));
        self.allow_edits(&mut files);
        let (name, write) = match self.node {
            Some(node) => (
                "kubelet files",
                Resource::Kubelet(Box::new(node.clone()), files.clone()),
            ),
            None => ("system files", Resource::Files(files.clone())),
        };
        if self.node.is_some() || !files.is_empty() {
            let resources = [write, self.apply_settings()];
            self.add(Phase::Files, Some(name), Blame::Node, resources);
        }
        files.extend(cloud_file);
        files
    }

    /// Those whose owners cloud-init or a script has had to make.
    pub(super) fn write_late_files(&mut self) {
        let files = std::mem::take(&mut self.late_files);
        let settings = (!files.is_empty()).then(|| self.apply_settings());
        self.write(Phase::Cleanup, "files of new users", files);
        self.add(Phase::Cleanup, None, Blame::Node, settings);
    }

    fn write(&mut self, phase: Phase, name: &str, files: Vec<File>) {
        let files = (!files.is_empty()).then_some(Resource::Files(files));
        self.add(phase, Some(name), Blame::Node, files);
    }

    fn allow_edits(&self, files: &mut [File]) {
        if self.may_files_be_edited() {
            (files.iter_mut()).for_each(|file| file.tracking = Tracking::Editable);
        }
    }

    pub(super) fn trust_store(&self, setup: &Setup) -> TrustStore {
        let agent = setup.registries.as_ref().map(|it| it.unit);
        let reader = agent.or(setup.runtime_unit).unwrap_or(runtime::UNIT);
        system::trust_store(self.inputs.host, reader)
    }

    pub(super) fn apply_settings(&self) -> Resource {
        let mut started = self.node.map(|it| it.kubelet.units()).unwrap_or_default();
        started.extend(declared::started(self.inputs.spec).map(|it| it.name.to_string()));
        let is_node = self.node.is_some();
        Resource::Unit(Unit::ApplySettings(Restarts { started, is_node }))
    }

    /// A unit that is missing is found before any starts, and so before the kubelet does.
    pub(super) fn start_early_units(&mut self) {
        let required = declared::started(self.inputs.spec).map(|unit| {
            let name = unit.name.to_string();
            let why = format!("there is no unit {name} to start; give it `content`, or install it");
            Resource::Unit(Unit::Require { name, why })
        });
        let mut checks = Vec::from_iter(required);
        checks.extend((!checks.is_empty()).then_some(Resource::Unit(Unit::Reload)));
        self.add(Phase::Start, None, Blame::Node, checks);
        let starts = declared::starts(self.inputs, true);
        self.add(Phase::Start, Some("early units"), Blame::Node, starts);
    }

    pub(super) fn start_other_units(&mut self) {
        let starts = declared::starts(self.inputs, false);
        self.add(Phase::Start, Some("units"), Blame::Node, starts);
    }
}

fn is_on_volume(spec: &Spec, file: &File) -> bool {
    let mut mounts = (spec.volumes.iter()).flat_map(|it| it.mount.iter().chain(&it.bind));
    mounts.any(|it| Path::new(&file.path).starts_with(it.path()))
}
