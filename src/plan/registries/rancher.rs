//! Registries for k3s and RKE2, which write containerd's files from their `registries.yaml`.

use serde::Deserialize;
use serde_json::{Value, json};

use super::logins::{Logins, places};
use super::{Files, authority_files, authority_path, refusal};
use crate::document::json::merge_patch;
use crate::document::tree::Origin;
use crate::document::yaml;
use crate::plan::flavor::RancherForm;
use crate::plan::inputs::Inputs;
use crate::spec::KeyProblem;
use crate::spec::registry::RegistryHost;

pub const AUTHORITY_FOLDER: &str = "/etc/rancher/nodeboot-certs.d";

/// `text` is the operator's own file, if there is one.
pub fn files(inputs: &Inputs, form: &RancherForm, text: &str) -> Result<Files, KeyProblem> {
    let (registries, mut logins) = (&inputs.spec.registries, Logins::default());
    let mut ours = json!({ "configs": logins.configs(registries, RegistryHost::as_str) });
    for (host, own) in &registries.0 {
        let route = registries.route(host, own);
        let mut endpoints = Vec::from_iter(route.mirrors.iter().map(ToString::to_string));
        if !endpoints.is_empty() {
            // The agents have one switch for all fallback.
            let lists_origin = route.fallback && registries.forbid_fallback();
            endpoints.extend(lists_origin.then(|| format!("https://{}", host.server())));
            ours["mirrors"][host.as_str()] = json!({ "endpoint": endpoints });
        }
        if let Some(path) = authority_path(registries, AUTHORITY_FOLDER, host.as_str()) {
            ours["configs"][host.as_str()]["tls"] = json!({ "ca_file": path });
        }
        if !route.fallback && ours["configs"].get(host.as_str()).is_some() {
            inputs.warn(format!(
                "{} falls back to {host} all the same, since that host has a ca or credentials",
                form.unit
            ));
        }
    }
    let mut document = read(&form.path, text)?;
    let theirs = document["mirrors"].as_object().into_iter().flatten();
    for (host, _) in
        theirs.filter(|it| registries.forbid_fallback() && ours["mirrors"].get(it.0).is_none())
    {
        inputs.warn(format!(
            "fallback = false also ends it for {host} in {}; list its mirrors in [registries] to keep it",
            form.path
        ));
    }
    merge_patch(&mut document, &ours);
    let content = logins.content(&document, |it| Ok(format!("{it:#}\n")))?;
    let mut files = authority_files(registries, AUTHORITY_FOLDER);
    (files.iter_mut()).for_each(|file| file.restarts.push(form.unit.to_owned()));
    Ok(Files {
        own: files,
        amended: Some(content),
        logins: places("/configs", &ours["configs"]),
        unit: form.unit.to_owned(),
    })
}

pub fn read(path: &str, text: &str) -> Result<Value, KeyProblem> {
    let text = text.replace("\r\n", "\n");
    let unreadable = || refusal(format!("{path} is not YAML"), "mend it");
    let mut documents = yaml::documents(&text, &Origin::default()).map_err(|_| unreadable())?;
    let Some(first) = documents.first_mut() else {
        return Ok(json!({}));
    };
    first.resolve_booleans();
    Value::deserialize(&*first).map_err(|_| unreadable())
}
