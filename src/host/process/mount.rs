//! Mounting a filesystem, by the program or by the system call.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};

use super::Program;

/// A mount may have a long log to replay, and an unmount much to write.
pub const TIMEOUT: Duration = Duration::from_secs(600);

pub fn program(kind: &str, options: &[String], device: &Path, target: &Path) -> Program {
    let given = (!options.is_empty()).then(|| ["-o".to_owned(), options.join(",")]);
    let program = Program::new("mount").timeout(TIMEOUT).args(["-t", kind]);
    (program.args(given.into_iter().flatten())).args([device, target])
}

/// A mount with no options, for which the system call does all that the program would.
pub struct PlainMount {
    pub kind: &'static str,
    pub device: PathBuf,
    pub target: PathBuf,
    /// Held until the mount has ended, even if nodeboot is killed meanwhile.
    pub lock: File,
}

impl PlainMount {
    pub(super) fn into_program(self) -> Program {
        program(self.kind, &[], &self.device, &self.target).stdin(self.lock)
    }

    /// This blocks.
    pub(super) fn call(self) -> Result<()> {
        // The table of mounts keeps the name that it is given, and the program follows links.
        let device = self.device.canonicalize().unwrap_or(self.device);
        let (kind, flags, options) = (self.kind, MsFlags::empty(), None::<&str>);
        let why = match mount(Some(&device), &self.target, Some(kind), flags, options) {
            Ok(()) => return Ok(()),
            Err(Errno::ENODEV) => "the kernel has no driver for it",
            Err(Errno::EINVAL) => "the kernel has refused it; see dmesg",
            Err(other) => other.desc(),
        };
        let (device, target) = (device.display(), self.target.display());
        bail!("cannot mount the {kind} of {device} on {target}: {why}")
    }
}
