//! nodeboot's own units: reporting to the one that started it, or enabling them if none did.

use anyhow::Result;
use sd_notify::NotifyState;

use super::Context;
use super::cloud_init::{self, PartsHold};
use crate::host::systemd::{self, systemctl};
use crate::host::{Host, files, progress};
use crate::kubelet::gate;
use crate::lifecycle::state::BootMode;
use crate::plan::NodePlan;
use crate::platform;
use crate::spec::word;

const RUN_UNIT: &str = "nodeboot.service";
const WATCH_UNIT: &str = "nodeboot-watch.service";

/// Later versions of cloud-init have a notify socket of their own, which its scripts inherit.
pub fn is_by_unit(host: &Host) -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some() && !cloud_init::is_our_caller(host)
}

/// Lets the units ordered after ours go ahead, as soon as the gate is there to stop the kubelet.
/// From then on nothing in systemd waits for nodeboot, so no script can deadlock with it.
pub async fn report_started(host: &Host) -> Result<PartsHold> {
    if !is_by_unit(host) {
        return Ok(PartsHold::default());
    }
    gate::erect(host).await?;
    let hold = PartsHold::take(host)?;
    sd_notify::notify(&[NotifyState::Ready])?;
    Ok(hold)
}

/// For a run that no enabled unit came before: makes later boots safe, and this one too.
pub async fn take_over(context: &Context, node: Option<&NodePlan>, course: BootMode) -> Result<()> {
    let (host, options) = (context.host(), &context.options);
    let is_enabled = systemd::is_enabled(host, RUN_UNIT);
    // The units run with no flags, so they could not repeat a run that had these.
    let is_repeatable = options.config.is_empty() && options.user_data && options.skip.is_empty();
    if !is_enabled && is_repeatable && systemd::is_installed(host, RUN_UNIT) {
        name_platform(context)?;
        systemctl(host, &["enable", RUN_UNIT]).await?;
        if systemd::is_installed(host, WATCH_UNIT) {
            systemctl(host, &["start", "--no-block", WATCH_UNIT]).await?;
        }
    }
    let Some(node) = node.filter(|_| !is_enabled && !gate::is_open(host)) else {
        return Ok(());
    };
    if systemd::is_enabled(host, RUN_UNIT) {
        gate::erect(host).await?;
    }
    // A kubelet that systemd keeps restarting would join as soon as its files were written.
    // One that has a credential is already serving, and is not taken down for a first run.
    if matches!(course, BootMode::Warm { .. }) || !host.path(&node.setup.kubeconfig).exists() {
        gate::shut(host, &node.setup.unit).await?;
    }
    Ok(())
}

/// Where DMI does not tell, the units would fail on every later boot with the gate shut.
fn name_platform(context: &Context) -> Result<()> {
    let (host, cloud) = (context.host(), context.options.cloud);
    if platform::detect(host).ok() == Some(cloud) {
        return Ok(());
    }
    let text = format!(
        "[Service]\nEnvironment=NODEBOOT_PLATFORM={}\n",
        word(&cloud)
    );
    for unit in [RUN_UNIT, WATCH_UNIT] {
        let path = host.path(format!("/etc/systemd/system/{unit}.d/10-platform.conf"));
        files::write(&path, text.as_bytes(), files::PUBLIC)?;
    }
    Ok(())
}

/// Ends the units' work for this boot. They stay enabled.
pub async fn stop(host: &Host) -> Result<()> {
    for unit in [WATCH_UNIT, RUN_UNIT] {
        if systemd::is_installed(host, unit) {
            systemctl(host, &["stop", unit]).await?;
        }
    }
    Ok(())
}

/// Leaves the rest of the launch to the unit, which begins once this run has ended.
pub async fn hand_over(host: &Host) -> Result<()> {
    if systemd::is_enabled(host, RUN_UNIT) {
        systemctl(host, &["restart", "--no-block", RUN_UNIT]).await?;
        progress::note(format!("{RUN_UNIT} waits for Ready"));
    } else {
        progress::warn(format!(
            "{RUN_UNIT} is not enabled, so nothing will wait for Ready, annotate the Node or \
             complete a hook"
        ));
    }
    Ok(())
}
