//! What else on a node could change a program's settings, and so make a bad one good.

use crate::plan::inputs::Inputs;
use crate::plan::service::{Service, files_in};
use crate::spec::{Spec, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mending {
    Nothing,
    /// Something may add settings.
    Additions,
    /// Something may change or replace those that were given.
    Edits,
}

impl Mending {
    /// By what the configuration shows. `parts` are cloud-init's. A script is taken to leave the
    /// files of a program alone unless it names that program.
    pub fn foreseen(spec: &Spec, program: &str, parts: &[&[u8]]) -> Self {
        let scripts = scripts(spec)
            .map(str::as_bytes)
            .chain(parts.iter().copied());
        let by_script = scripts.map(|text| {
            let text = String::from_utf8_lossy(text);
            if text.contains(program) || text.contains("nodeadm") {
                Self::Edits
            } else {
                Self::Additions
            }
        });
        let paths = spec.files.iter().map(|it| it.path.as_str());
        let written = spec.cloud_init.writes.iter().map(|it| it.as_str());
        let mut names = (paths.chain(written)).chain(spec.units.iter().map(|it| it.name.as_str()));
        let by_file = names.any(|it| it.contains(program)).then_some(Self::Edits);
        by_script.chain(by_file).max().unwrap_or(Self::Nothing)
    }

    /// On a node, where a wrong refusal costs a boot, any script is taken to edit anything.
    pub fn on_node(inputs: &Inputs, program: &str) -> Self {
        let situation = inputs.situation;
        let is_open = situation.awaits_cloud_init
            || situation.may_gain_source
            || scripts(inputs.spec).next().is_some();
        // The last good configuration has booted.
        if is_open || situation.is_fallback || !inputs.lost_settings.borrow().is_empty() {
            return Self::Edits;
        }
        Self::foreseen(inputs.spec, program, &[]).max(Self::by_image(inputs, program))
    }

    /// The image's own drop-ins, and the flags in its unit, beat what nodeboot gives.
    fn by_image(inputs: &Inputs, program: &str) -> Self {
        let none = Default::default;
        let service = Service::read(inputs.host, &format!("{program}.service"), none(), none());
        let folders = ["/etc/kubernetes/kubelet/config.json.d"];
        let has_drop_in = program == "kubelet"
            && (folders.iter()).any(|it| !files_in(inputs.host, it, &[".conf"]).is_empty());
        if service.command_file.starts_with("/etc/") && service.command_file.ends_with(".conf") {
            Self::Edits
        } else if has_drop_in || service.arguments().len() > 1 {
            Self::Additions
        } else {
            Self::Nothing
        }
    }
}

/// Those that run before the node must be Ready.
fn scripts(spec: &Spec) -> impl Iterator<Item = &str> {
    let early = spec.scripts.iter().filter(|it| it.stage < Stage::PostReady);
    early.map(|it| it.run.reveal())
}
