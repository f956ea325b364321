//! The steps that begin the pulls of `[images]`, and that wait for them.

use super::Builder;
use crate::plan::flavor::Setup;
use crate::plan::images;
use crate::plan::inputs::BootMode;
use crate::plan::resource::{Blame, Phase, Pull, Resource, Unit};
use crate::plan::runtime;

impl Builder<'_> {
    /// `None` if there are none, or if the runtime is skipped along with its kubelet.
    pub(super) fn pull(&self, setup: &Setup) -> Option<Pull> {
        let unit = match self.node {
            Some(node) => &node.kubelet.unit,
            None if self.inputs.spec.node().is_none() => "kubelet.service",
            None => return None,
        };
        // The installer is not kept waiting. The run that it hands over to pulls them.
        images::pull(self.inputs, setup, unit).filter(|_| self.calling_installer().is_none())
    }

    /// An instance that is on its way out of service is left as it is.
    pub(super) fn withdraws_pulls(&self) -> bool {
        self.is_complete()
            && self.inputs.spec.images.pull.is_empty()
            && !matches!(self.situation.mode, BootMode::Leave | BootMode::Return)
    }

    /// With the kubelet down. A pool may stop the machine once the hook is answered, so this waits.
    pub(super) fn pull_while_warming(&mut self, pull: Pull) {
        let runtime = match self.node {
            Some(node) => node.kubelet.runtime_unit.clone(),
            None => self.runtime_of_plain_vm(),
        };
        let Some(name) = runtime else {
            let why = "nodeboot does not start this container runtime, so no image is pulled \
                       until the instance leaves its warm pool";
            return self.inputs.warn(why);
        };
        let start = Unit::Start {
            name: name.clone(),
            waits: true,
        };
        let start = [Unit::Reload, start].map(Resource::Unit);
        self.add(Phase::Start, Some("runtime"), Blame::Node, start);
        let begin = Resource::Pull(Box::new(pull.clone()));
        self.add(Phase::Start, None, Blame::Nobody, [begin]);
        self.await_images(&pull);
        // Those are promised to start before the runtime does.
        if self.inputs.spec.units.iter().any(|it| it.before_kubelet) {
            let stop = Resource::Unit(Unit::Stop { name, unless: None });
            self.add(Phase::Images, None, Blame::Node, [stop]);
        }
    }

    pub(super) fn pull_on_plain_vm(&mut self, pull: &Pull) {
        let start = self.runtime_of_plain_vm();
        let start = start.map(|name| Unit::Start { name, waits: false });
        let start = start.into_iter().flat_map(|it| [Unit::Reload, it]);
        self.add(Phase::Start, None, Blame::Nobody, start.map(Resource::Unit));
        let begin = Resource::Pull(Box::new(pull.clone()));
        self.add(Phase::Start, None, Blame::Nobody, [begin]);
    }

    /// A registry's failure is not the node's, so it never abandons a launch.
    pub(super) fn await_images(&mut self, pull: &Pull) {
        let blame = if pull.is_required {
            Blame::Outside
        } else {
            Blame::Nobody
        };
        let wait = Resource::Pulled(pull.timeout);
        self.add(Phase::Images, Some("images"), blame, [wait]);
    }

    fn runtime_of_plain_vm(&self) -> Option<String> {
        let is_installed = self.inputs.host.has_unit(runtime::UNIT);
        if !is_installed {
            let (unit, socket) = (runtime::UNIT, runtime::SOCKET);
            self.inputs.warn(format!(
                "there is no {unit}, so images are pulled only if something else serves {socket}"
            ));
        }
        is_installed.then(|| runtime::UNIT.to_owned())
    }
}
