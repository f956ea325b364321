//! The mount and swap units that systemd makes from fstab, which nodeboot must not race.

use std::time::Duration;

use crate::host::Host;
use crate::host::process::Program;
use crate::host::systemd::systemctl;

pub fn was_generated(host: &Host, unit: &str) -> bool {
    host.path("/run/systemd/generator").join(unit).exists()
}

/// Lets systemd finish a mount that it is making.
pub async fn await_job(host: &Host, unit: &str) {
    if !was_generated(host, unit) {
        return;
    }
    // `--value` needs systemd 230.
    let job = systemctl(host, &["show", "--property=Job", "--", unit]).await;
    if job.is_ok_and(|job| !["", "0"].contains(&job.trim().trim_start_matches("Job="))) {
        let start = Program::new("systemctl").args(["start", "--", unit]);
        // Its fsck may be long. If it fails, nodeboot's own attempt will say why.
        let _ = host.output(start.timeout(Duration::from_secs(3600))).await;
    }
}
