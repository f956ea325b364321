//! The `cce` flavor: our settings added to a kubelet that CCE's installer sets up.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::distribution::existing::{self, ExistingKubelet};
use super::distribution::kubeadm::unit_files;
use super::setup::{Content, File, Identity, Setup, merge_patch};
use crate::host::Host;
use crate::platform::Facts;
use crate::spec::{Fact, KeyProblem, Kubelet, Spec, ValueProblem};

const UNIT: &str = "kubelet.service";
/// Where the installer keeps the kubelet's files, newer place first.
const FOLDERS: [&str; 2] = [
    "/opt/cloud/cce/kubernetes/kubelet",
    "/var/paas/kubernetes/kubelet",
];
const CONFIG: &str = "kubelet_config.yaml";
const VOLUME_GROUP: &str = "vgpaas";

/// How far the installer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Installer {
    /// There is no kubelet yet, as in a pre-install script.
    Pending,
    Done,
}

impl Installer {
    pub fn of(existing: &ExistingKubelet) -> Self {
        (existing.command.as_ref()).map_or(Self::Pending, |_| Self::Done)
    }
}

/// The installer's KubeletConfiguration.
#[derive(Clone, Debug)]
pub struct Configuration {
    folder: &'static str,
    fields: Value,
}

impl Configuration {
    pub fn observe(host: &Host) -> Option<Self> {
        FOLDERS.into_iter().find_map(|folder| {
            let documents = existing::documents(&host.path(folder).join(CONFIG));
            let fields = Value::deserialize(documents.first()?).ok()?;
            Some(Self { folder, fields })
        })
    }
}

/// Flags added after a shell or a start-up script would never reach the kubelet.
fn takes_flags(existing: &ExistingKubelet) -> bool {
    (existing.arguments.first()).is_some_and(|program| Path::new(program).ends_with("kubelet"))
}

/// Where the unit does not show the Node's name, it is CCE's default: the private address.
pub fn node_name<'a>(existing: &'a ExistingKubelet, facts: &'a Facts) -> Option<&'a str> {
    match takes_flags(existing) {
        true => existing.node_name.as_deref(),
        false => facts.get(&Fact::Ipv4),
    }
}

pub fn setup(
    kubelet: &Kubelet,
    identity: &Identity,
    existing: &ExistingKubelet,
    theirs: Option<&Configuration>,
) -> Result<Setup, KeyProblem> {
    let files = match Installer::of(existing) {
        Installer::Pending => Vec::new(),
        Installer::Done if takes_flags(existing) => unit_files(kubelet, identity, existing),
        Installer::Done => Vec::from_iter(amended(kubelet, identity, theirs)?),
    };
    let folder = theirs.map_or(FOLDERS[0], |theirs| theirs.folder);
    let kubeconfig = kubelet.flag("kubeconfig").or(existing.flag("kubeconfig"));
    Ok(Setup {
        files,
        unit: UNIT.to_owned(),
        kubeconfig: kubeconfig.map_or_else(|| format!("{folder}/kubeconfig"), str::to_owned),
        ..Setup::default()
    })
}

/// The installer's configuration with ours merged in. Labels then go through the API.
fn amended(
    kubelet: &Kubelet,
    identity: &Identity,
    theirs: Option<&Configuration>,
) -> Result<Option<File>, KeyProblem> {
    if !kubelet.flags.is_empty() {
        let why =
            "kubelet.service starts the kubelet through another program, so it takes no flags";
        return Err(ValueProblem::new(why, "use [kubelet.config]").at(&["kubelet", "flags"]));
    }
    if identity.max_pods.is_none() && identity.taints.is_empty() && kubelet.config.is_empty() {
        return Ok(None);
    }
    let Some(Configuration { folder, fields }) = theirs else {
        let why = format!("there is no readable {}/{CONFIG}", FOLDERS[0]);
        let fix = "use the cce flavor only on a node that CCE installs";
        return Err(ValueProblem::new(why, fix).at(&["kubelet", "flavor"]));
    };
    let mut taints = fields["registerWithTaints"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    for taint in &identity.taints {
        let ours = json!({ "key": taint.key, "value": taint.value, "effect": taint.effect });
        if !(taints.iter()).any(|one| one["key"] == ours["key"] && one["effect"] == ours["effect"])
        {
            taints.push(ours);
        }
    }
    let mut fields = fields.clone();
    let own = [
        identity.max_pods.map(|count| json!({ "maxPods": count })),
        (!taints.is_empty()).then(|| json!({ "registerWithTaints": taints })),
        Some(Value::Object(kubelet.config.clone())),
    ];
    (own.iter().flatten()).for_each(|patch| merge_patch(&mut fields, patch));
    Ok(Some(File {
        path: format!("{folder}/{CONFIG}"),
        content: Content::Text(format!("{fields:#}\n")),
        read_by: UNIT.to_owned(),
    }))
}

/// The installer makes its volume group next, and needs the disks for it blank.
pub fn leave_disks_to_installer(spec: &mut Spec) {
    (spec.volume_groups).retain(|group| group.name.as_str() != VOLUME_GROUP);
    (spec.volumes)
        .retain(|volume| (volume.group.as_ref()).is_none_or(|name| name.as_str() != VOLUME_GROUP));
}
