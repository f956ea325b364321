//! `[registries]`, in the form that the flavor's runtime reads.

mod containerd;
pub mod edited;
mod logins;
mod rancher;

use std::collections::BTreeSet;

use super::file::{Content, File};
use super::flavor::{Setup, configured_runtime};
use super::inputs::Inputs;
use crate::spec::registry::Registries;
use crate::spec::{FlavorName, KeyProblem, Spec, ValueProblem, word};

/// Adds their files to `setup`. The runtime's own configuration is amended, wherever it comes
/// from, and so leaves `declared` if it was there.
pub(super) fn add(
    inputs: &Inputs,
    setup: &mut Setup,
    declared: &mut Vec<File>,
) -> Result<(), KeyProblem> {
    // An installer may not expect to find the runtime's files.
    let is_early = setup.installer.is_some_and(|it| !it.has_installed_kubelet);
    if inputs.spec.registries.0.is_empty() || is_early {
        return Ok(());
    }
    let form = setup.registries.clone();
    let path = (form.as_ref()).map_or(super::runtime::CONFIG, |it| &it.path);
    let in_setup = setup.files.iter().position(|it| it.path == path);
    let in_declared = declared.iter().position(|it| it.path == path);
    let planned = (in_setup.and_then(|at| setup.files.get(at)))
        .or(in_declared.and_then(|at| declared.get(at)));
    let text = match planned {
        Some(file) => (file
            .content
            .text()
            .ok_or_else(|| given_by_reference(path))?)
        .to_owned(),
        None => inputs.host.read(path).unwrap_or_default(),
    };
    let Files {
        own,
        amended,
        logins,
        unit,
    } = match &form {
        Some(form) => rancher::files(inputs, form, &text)?,
        None => containerd::files(&inputs.spec.registries, setup.runtime_unit, &text)?,
    };
    if let Some(content) = amended {
        let planned = (in_setup.map(|at| setup.files.remove(at)))
            .or(in_declared.map(|at| declared.remove(at)));
        let mut file = planned.unwrap_or(File {
            is_amended: true,
            logins,
            ..File::declared(path, Content::Absent, Vec::new())
        });
        file.mode.take_if(|_| content.is_private());
        file.restarts.push(unit);
        setup.files.push(File { content, ..file });
    }
    setup.files.extend(own);
    Ok(())
}

struct Files {
    own: Vec<File>,
    /// What the runtime's configuration becomes, if it changes.
    amended: Option<Content>,
    /// Where that has their credentials.
    logins: BTreeSet<String>,
    /// The unit that reads it.
    unit: String,
}

/// Those that show on a usual image.
pub(super) fn problems(spec: &Spec) -> Option<KeyProblem> {
    if spec.registries.0.is_empty() {
        return None;
    }
    let flavor = spec.kubelet.as_ref().map(|it| it.flavor);
    let is_rancher = matches!(flavor, Some(FlavorName::K3s | FlavorName::Rke2));
    let path = match flavor.filter(|_| is_rancher) {
        Some(flavor) => format!("/etc/rancher/{}/registries.yaml", word(&flavor)),
        None => super::runtime::CONFIG.to_owned(),
    };
    let declared = spec.files.iter().find(|it| it.path.as_str() == path);
    let Some(text) = declared.map_or(Some(""), |it| it.content.inline()) else {
        return Some(given_by_reference(&path));
    };
    if !is_rancher {
        return containerd::files(&spec.registries, configured_runtime(spec), text).err();
    }
    if let Err(problem) = rancher::read(&path, text) {
        return Some(problem);
    }
    let may_fall_back = spec.registries.get("*")?.fallback;
    (may_fall_back && spec.registries.forbid_fallback()).then(|| {
        let message = "k3s and RKE2 cannot fall back for \"*\" while another registry may not";
        ValueProblem::new(message, "set fallback = false here too").at(&["registries", "*"])
    })
}

fn given_by_reference(path: &str) -> KeyProblem {
    let message = format!("these go into {path}, which [[files]] gives by reference");
    refusal(
        message,
        "give that file in place, or put them in it yourself",
    )
}

/// Where their own files go, on an image that does not say otherwise.
pub(super) fn usual_paths(spec: &Spec) -> Vec<String> {
    let mut files = containerd::host_files(&spec.registries, super::runtime::HOSTS_FOLDER);
    files.extend(authority_files(&spec.registries, rancher::AUTHORITY_FOLDER));
    files.into_iter().map(|file| file.path).collect()
}

fn refusal(message: String, fix: &str) -> KeyProblem {
    ValueProblem::new(message, fix).at(&["registries"])
}

/// Where the certificate that is trusted for a host goes.
fn authority_path(registries: &Registries, folder: &str, host: &str) -> Option<String> {
    (registries.get(host)?.ca.as_ref()).map(|_| format!("{folder}/{host}/ca.crt"))
}

fn authority_files(registries: &Registries, folder: &str) -> Vec<File> {
    let files = registries.0.iter().filter_map(|(host, registry)| {
        let path = authority_path(registries, folder, host.as_str())?;
        Some(File::certificate(&path, registry.ca.as_ref()?))
    });
    files.collect()
}
