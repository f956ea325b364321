//! What a Plan may know of the machine's image and hardware.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::systemd::unit_paths;
use crate::spec::{DerivedFact, Facts};

/// A view of the machine that can only be read. Files appear as they were before nodeboot wrote
/// them, so that a Plan does not depend on the last one.
pub trait HostInventory {
    /// `None` if it cannot be read. That is for the file's own reader to report.
    fn read(&self, path: &str) -> Option<String>;

    /// The same, even if nodeboot wrote it.
    fn read_current(&self, path: &str) -> Option<String>;

    /// The same as `read` for a program, unless it is too large to be a script.
    fn read_script(&self, path: &str) -> Option<String>;

    /// Whether a kubeconfig has a node's certificate, and that is whole and current.
    fn has_certificate(&self, kubeconfig: &str) -> bool;

    fn exists(&self, path: &str) -> bool;

    /// The paths in a folder, in order.
    fn list(&self, folder: &str) -> Vec<String>;

    fn link_target(&self, path: &str) -> Option<PathBuf>;

    /// Whether the unit starts on an ordinary boot.
    fn is_enabled(&self, unit: &str) -> bool;

    /// One of nodeboot's environment variables.
    fn variable(&self, name: &str) -> Option<String>;

    /// Where other programs can find nodeboot.
    fn own_program(&self) -> String;

    fn root_disk_bytes(&self) -> Option<u64>;

    fn has_unit(&self, name: &str) -> bool {
        unit_paths(name).any(|path| self.exists(&path))
    }

    fn contains(&self, path: &str, words: &str) -> bool {
        self.read(path).is_some_and(|text| text.contains(words))
    }

    /// The kernel lists them as `0-3,8`.
    fn cpus(&self) -> Option<u32> {
        let count = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(u32::from(last.parse::<u16>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
        };
        let list = self.read("/sys/devices/system/cpu/online")?;
        list.trim().split(',').map(count).sum()
    }

    fn memory_mib(&self) -> Option<u64> {
        let summary = self.read("/proc/meminfo")?;
        let kib = summary
            .strip_prefix("MemTotal:")?
            .split_whitespace()
            .next()?;
        Some(kib.parse::<u64>().ok()? / 1024)
    }
}

/// A program's major and minor version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    pub fn of(facts: &Facts, program: DerivedFact) -> Self {
        let version = facts.derived(program).and_then(Self::find_in);
        version.map_or(Self::default(), |[major, minor, _]| Self(major, minor))
    }

    pub fn find_in(text: &str) -> Option<[u32; 3]> {
        (text.split(|c: char| !c.is_ascii_digit() && c != '.')).find_map(|word| {
            let mut numbers = word.split('.').map(|number| number.parse().ok());
            Some([numbers.next()??, numbers.next()??, numbers.next()??])
        })
    }
}

impl FromStr for Version {
    type Err = &'static str;

    /// Takes `1.34`, and `v1.34.3-eks-1` too.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text
            .trim_start_matches('v')
            .split('.')
            .map(|it| it.parse().ok());
        let both = numbers.next().flatten().zip(numbers.next().flatten());
        (both.map(|(major, minor)| Self(major, minor)))
            .ok_or("write two or three numbers, as in 1.34 or 2.1.4")
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
