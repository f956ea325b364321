//! The gate that keeps the kubelet down until the node is prepared.
//!
//! It is a start condition, not a dependency: whoever starts the kubelet early neither hangs
//! nor fails, and restarting nodeboot restarts nothing. Its key is in `/run`, so every boot
//! begins with it shut.

use std::path::PathBuf;

use anyhow::Result;

use crate::host::systemd::{self, systemctl};
use crate::host::{Host, files};

const DROP_IN: &str = include_str!("../../systemd/kubelet.service.d/10-nodeboot-gate.conf");
const DROP_IN_NAME: &str = "10-nodeboot-gate.conf";

/// Every unit that runs a kubelet. The gate must be up before the flavor is known.
const GATED_UNITS: [&str; 3] = ["kubelet.service", "k3s-agent.service", "rke2-agent.service"];

fn key(host: &Host) -> PathBuf {
    host.path("/run/nodeboot/gate-open")
}

fn installed_units(host: &Host) -> impl Iterator<Item = &'static str> {
    GATED_UNITS
        .into_iter()
        .filter(|unit| systemd::is_installed(host, unit))
}

/// Gates, for this boot, any kubelet unit for which the image lacks the drop-in.
pub async fn erect(host: &Host) -> Result<()> {
    let mut changed = false;
    for unit in installed_units(host) {
        let name = format!("{unit}.d/{DROP_IN_NAME}");
        if !systemd::is_installed(host, &name) {
            let path = host.path("/run/systemd/system").join(name);
            changed |= files::write(&path, DROP_IN.as_bytes(), files::PUBLIC)?;
        }
    }
    if changed {
        systemctl(host, &["daemon-reload"]).await?;
    }
    Ok(())
}

pub fn is_open(host: &Host) -> bool {
    key(host).exists()
}

pub fn open(host: &Host) -> Result<()> {
    files::write(&key(host), b"", files::PUBLIC).map(drop)
}

/// Shuts the gate and stops the kubelet. Its containers keep running.
pub async fn shut(host: &Host, unit: &str) -> Result<()> {
    files::remove(&key(host))?;
    if systemd::is_installed(host, unit) {
        systemctl(host, &["stop", unit]).await?;
    }
    Ok(())
}

/// The same, where the flavor is not known.
pub async fn shut_all(host: &Host) -> Result<()> {
    for unit in GATED_UNITS {
        shut(host, unit).await?;
    }
    Ok(())
}

/// On a plain VM a kubelet is someone else's: lets through whichever the gate turned away.
pub async fn release(host: &Host) -> Result<()> {
    open(host)?;
    for unit in installed_units(host).filter(|unit| systemd::is_enabled(host, unit)) {
        systemctl(host, &["start", "--no-block", unit]).await?;
    }
    Ok(())
}
