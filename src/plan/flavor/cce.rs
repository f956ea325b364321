//! The `cce` flavor: our settings added to a kubelet that CCE's installer sets up.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::additions::unit_files;
use super::existing::{ExistingKubelet, documents};
use super::{Flavor, Installer, KUBELET_UNIT, Setup};
use crate::document::json::merge_patch;
use crate::plan::file::{Content, File};
use crate::plan::identity::{self, Identity};
use crate::plan::inputs::Inputs;
use crate::spec::{Fact, KeyProblem, Kubelet, ValueProblem};

/// Where the installer keeps the kubelet's files, newer place first.
const FOLDERS: [&str; 2] = [
    "/opt/cloud/cce/kubernetes/kubelet",
    "/var/paas/kubernetes/kubelet",
];
const CONFIG: &str = "kubelet_config.yaml";

pub struct Cce;

impl Flavor for Cce {
    /// The installer is itself one of cloud-init's parts, and cannot finish without the kubelet.
    fn can_await_cloud_init(&self) -> bool {
        false
    }

    fn setup(
        &self,
        inputs: &Inputs,
        kubelet: &Kubelet,
    ) -> Result<(Identity, Setup), Vec<KeyProblem>> {
        let existing = ExistingKubelet::of_unit(inputs, kubelet);
        let has_installed_kubelet = existing.command.is_some();
        // Flags added after a shell or a start-up script would never reach the kubelet.
        let takes_flags = (existing.arguments.first())
            .is_some_and(|program| Path::new(program).ends_with("kubelet"));
        // Where the unit does not show the Node's name, it is CCE's default: the private address.
        let name = if takes_flags {
            existing.node_name.as_deref()
        } else {
            inputs.facts.get(&Fact::Ipv4)
        };
        let identity = identity::fill(inputs, kubelet, self.default_name(), name)?;
        let theirs = FOLDERS.into_iter().find_map(|folder| {
            let mut document = documents(inputs.host, &format!("{folder}/{CONFIG}"))
                .into_iter()
                .next()?;
            document.resolve_booleans();
            Some((folder, Value::deserialize(&document).ok()?))
        });
        let folder = theirs.as_ref().map_or(FOLDERS[0], |(folder, _)| folder);
        let files = if takes_flags || !has_installed_kubelet {
            unit_files(inputs, kubelet, &identity, &existing)
        } else {
            Vec::from_iter(amended(kubelet, &identity, theirs).map_err(|problem| vec![problem])?)
        };
        // A minute less than CCE gives a script before it reclaims the machine without a word.
        let minutes = if has_installed_kubelet { 29 } else { 14 };
        let kubeconfig = kubelet.flag("kubeconfig").or(existing.flag("kubeconfig"));
        let setup = Setup {
            files,
            kubeconfig: kubeconfig.map_or_else(|| format!("{folder}/kubeconfig"), str::to_owned),
            installer: Some(Installer {
                has_installed_kubelet,
                time_limit: Duration::from_secs(minutes * 60),
                volume_group: "vgpaas",
                reboot_advice: "a script asked for a reboot, which would undo the installation; \
                                end the post-install script with `shutdown -r 1` instead",
            }),
            ..Setup::default()
        };
        Ok((identity, setup))
    }
}

/// The installer's KubeletConfiguration with ours merged in. Labels then go through the API.
fn amended(
    kubelet: &Kubelet,
    identity: &Identity,
    theirs: Option<(&str, Value)>,
) -> Result<Option<File>, KeyProblem> {
    if !kubelet.flags.is_empty() {
        let why =
            "kubelet.service starts the kubelet through another program, so it takes no flags";
        return Err(ValueProblem::new(why, "use [kubelet.config]").at(&["kubelet", "flags"]));
    }
    if identity.max_pods.is_none() && identity.taints.is_empty() && kubelet.config.is_empty() {
        return Ok(None);
    }
    let Some((folder, mut fields)) = theirs else {
        let why = format!("there is no readable {}/{CONFIG}", FOLDERS[0]);
        let fix = "use the cce flavor only on a node that CCE installs";
        return Err(ValueProblem::new(why, fix).at(&["kubelet", "flavor"]));
    };
    let mut taints = (fields["registerWithTaints"].as_array().cloned()).unwrap_or_default();
    for ours in identity.taint_objects() {
        let is_same = |one: &Value| one["key"] == ours["key"] && one["effect"] == ours["effect"];
        if !taints.iter().any(is_same) {
            taints.push(ours);
        }
    }
    let own = [
        identity.max_pods.map(|count| json!({ "maxPods": count })),
        (!taints.is_empty()).then(|| json!({ "registerWithTaints": taints })),
        Some(Value::Object(kubelet.config.clone())),
    ];
    (own.iter().flatten()).for_each(|patch| merge_patch(&mut fields, patch));
    let (path, text) = (format!("{folder}/{CONFIG}"), format!("{fields:#}\n"));
    Ok(Some(File::new(
        path,
        Content::Amended(text),
        Some(KUBELET_UNIT.name()),
    )))
}
