//! The `cce` flavor: our settings added to a kubelet that CCE's installer sets up.

use std::time::Duration;

use super::additions::unit_files;
use super::cce_config::{TheirConfig, amended};
use super::existing::ExistingKubelet;
use super::{Flavor, Installer, Setup};
use crate::plan::gate::CCE_FOLDERS;
use crate::plan::identity::{self, Identity};
use crate::plan::inputs::Inputs;
use crate::spec::{Fact, KeyProblem, Kubelet};

pub struct Cce;

impl Flavor for Cce {
    /// The installer is itself one of cloud-init's parts, and cannot finish without the kubelet.
    fn can_await_cloud_init(&self) -> bool {
        false
    }

    fn has_plain_kubelet(&self) -> bool {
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
        let takes_flags = existing.is_direct;
        // Where the unit does not show the Node's name, it is CCE's default: the private address.
        let name = if takes_flags {
            existing.node_name.as_deref()
        } else {
            inputs.facts.get(&Fact::Ipv4)
        };
        let identity = identity::fill(inputs, kubelet, self.default_name(), name)?;
        let theirs = TheirConfig::find(inputs.host);
        let folder = theirs.as_ref().map_or(CCE_FOLDERS[0], |it| it.folder);
        let files = if takes_flags || !has_installed_kubelet {
            unit_files(inputs, kubelet, &identity, &existing)
        } else {
            Vec::from_iter(
                amended(inputs, kubelet, &identity, theirs).map_err(|problem| vec![problem])?,
            )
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
            given: existing.given(),
            ..Setup::default()
        };
        Ok((identity, setup))
    }
}
