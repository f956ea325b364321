//! systemd, driven through `systemctl`, and the quoting that keeps text text in its units.

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;

use super::Host;
use super::process::Program;

/// Where units are looked for, strongest first.
pub const UNIT_FOLDERS: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// Runs `systemctl`. A job that hangs is reported with whatever it was queued behind.
pub async fn systemctl(host: &Host, args: &[&str]) -> Result<String> {
    let program = Program::new("systemctl").args(args);
    let shown = program.to_string();
    match host.output(program.timeout(Duration::from_secs(300))).await {
        Ok(output) => output.success(&shown),
        Err(error) => Err(error.context(format!("`{shown}`{}", pending_jobs(host).await))),
    }
}

/// `active`, `activating`, `inactive`, `failed` and so on.
pub async fn active_state(host: &Host, unit: &str) -> Result<String> {
    let asked = Program::new("systemctl").args(["is-active", unit]);
    Ok(host.output(asked).await?.stdout.trim().to_owned())
}

/// Whether a unit, or a drop-in given as `unit.d/name`, is installed anywhere.
pub fn is_installed(host: &Host, name: &str) -> bool {
    (UNIT_FOLDERS.iter()).any(|folder| host.path(folder).join(name).exists())
}

/// Whether the unit starts on an ordinary boot.
pub fn is_enabled(host: &Host, unit: &str) -> bool {
    let link = host.path("/etc/systemd/system/multi-user.target.wants");
    link.join(unit).is_symlink()
}

/// A clause that lists systemd's queued jobs, or nothing. They explain most hangs at boot.
pub async fn pending_jobs(host: &Host) -> String {
    let listing = Program::new("systemctl").args(["list-jobs", "--no-legend", "--no-pager"]);
    let listing = host.run(listing.timeout(Duration::from_secs(10))).await;
    let listing = listing.unwrap_or_default();
    let jobs: Vec<String> = (listing.lines())
        .filter(|line| line.trim_start().starts_with(|c: char| c.is_ascii_digit()))
        .map(|line| {
            line.split_whitespace()
                .skip(1)
                .collect::<Vec<_>>()
                .join(" ")
        })
        .take(12)
        .collect();
    if jobs.is_empty() {
        return String::new();
    }
    format!(" (pending systemd jobs: {})", jobs.join(", "))
}

/// One word of an `ExecStart=` line, safe from splitting, `%` specifiers and `$` variables.
pub fn quote_argument(word: &str) -> String {
    let mut quoted = String::from('"');
    for character in word.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '%' | '$' => quoted.extend([character, character]),
            control if control.is_ascii_control() => {
                let _ = write!(quoted, "\\x{:02x}", u32::from(control));
            }
            other => quoted.push(other),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_argument_cannot_escape_its_quotes() {
        let quoted = super::quote_argument("a b\"\\ %h $HOME\nExecStart=/bin/evil");
        assert_eq!(quoted, r#""a b\"\\ %%h $$HOME\x0aExecStart=/bin/evil""#);
    }
}
