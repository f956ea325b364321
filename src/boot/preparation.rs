//! The steps that are taken with the kubelet down, and so also in a warm pool.

use anyhow::{Result, bail};

use super::report::RunResult;
use super::steps::Boot;
use super::{Pass, Skip, cloud_init, resolve, tolerate, units};
use crate::host::belongings;
use crate::host::progress::{self, step};
use crate::host::systemd::systemctl;
use crate::kubelet::install;
use crate::plan::expect;
use crate::scripts::Then;
use crate::scripts::ledger::ThisBoot;
use crate::spec::volume::{DiskChoice, Selector, Volume};
use crate::spec::{Spec, Stage};

impl Boot<'_> {
    /// `None` means that the boot goes on.
    pub(super) async fn prepare(&self) -> Result<Option<Pass>> {
        let (context, spec) = (self.context, &self.context.spec);
        let (host, state) = (context.host(), &context.state);
        let has_scripts = |stage| spec.scripts.iter().any(|script| script.stage == stage);
        self.check_expectations()?;
        if !context.skips(Skip::Start) {
            units::take_over(context, self.node(), self.course).await?;
        }
        if self.scripts(Stage::PreBootstrap).await? == Then::Reboot {
            return self.reboot().await.map(Some);
        }
        if has_scripts(Stage::PreBootstrap) && resolve::is_outdated(context) {
            return Ok(Some(Pass::Outdated));
        }
        if !context.skips(Skip::Volumes) {
            // cloud-init may be about to take a local disk for itself.
            if context.platform.needs_provisioning() && selects_instance_store(spec) {
                step("provisioning", cloud_init::provisioned(host)).await?;
            }
            context.storage().prepare().await?;
        }
        if let Some(file) = context.platform.file(spec, &context.facts)
            && !context.skips(Skip::Kubelet)
        {
            belongings::note(host, state, [file.path])?;
            step("cloud file", file.write(host)).await?;
        }
        let others_follow = context.has_cloud_init_parts || has_scripts(Stage::PreKubelet);
        if let Some(node) = self.node() {
            step(
                "kubelet files",
                install::write_files(host, state, &node.setup, others_follow),
            )
            .await?;
        }
        if context.has_cloud_init_parts && !context.skips(Skip::Start) {
            step("cloud-init", self.await_cloud_init()).await?;
        }
        if self.scripts(Stage::PreKubelet).await? == Then::Reboot {
            return self.reboot().await.map(Some);
        }
        let may_differ = others_follow || !spec.volumes.is_empty();
        Ok((may_differ && resolve::is_outdated(context)).then_some(Pass::Outdated))
    }

    async fn await_cloud_init(&self) -> Result<()> {
        let context = self.context;
        if context.options.is_rehearsal() {
            progress::simulated();
            progress::skipped("its parts are not run");
            return Ok(());
        }
        let awaited = cloud_init::await_parts(context.host(), &context.state, self.hold).await;
        // cloud-init reads the same metadata and user data, and fails on them too.
        if context.recalled_because.is_some() {
            tolerate(awaited);
            return Ok(());
        }
        awaited
    }

    fn check_expectations(&self) -> Result<()> {
        let comparisons = self.context.expectations();
        let unmet: Vec<String> = comparisons
            .iter()
            .filter(|one| !one.met)
            .map(ToString::to_string)
            .collect();
        if expect::is_strict(&self.context.spec) && !unmet.is_empty() {
            bail!(
                "this is not the machine that was expected: {}",
                unmet.join("; ")
            );
        }
        unmet.iter().for_each(progress::warn);
        Ok(())
    }

    async fn reboot(&self) -> Result<Pass> {
        if self.context.skips(Skip::Start) {
            progress::warn("a script asked for a reboot, which is left to you");
            return Ok(Pass::Ended(RunResult::Rebooting));
        }
        if self.is_inside_installer() {
            progress::warn(
                "a script asked for a reboot, which would undo the installation; \
                 end the post-install script with `shutdown -r 1` instead",
            );
            (self.context.state).update(|boot: &mut ThisBoot| boot.reboot_due = false)?;
            return Ok(Pass::Outdated);
        }
        // No heartbeat can be sent while the machine is down, so the timer starts from here.
        tolerate(self.pending.probe().await);
        step(
            "reboot",
            systemctl(self.context.host(), &["reboot", "--no-block"]),
        )
        .await?;
        Ok(Pass::Ended(RunResult::Rebooting))
    }
}

fn selects_instance_store(spec: &Spec) -> bool {
    let of_groups = spec
        .volume_groups
        .iter()
        .flat_map(|group| group.disks.clone());
    let choices: Vec<DiskChoice> = spec
        .volumes
        .iter()
        .map(Volume::choice)
        .chain(of_groups)
        .collect();
    (choices.iter().flat_map(DiskChoice::selectors))
        .any(|selector| matches!(selector, Selector::InstanceStore(_)))
}
