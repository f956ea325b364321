//! What the image and the hardware have, as far as it changes the `eks` flavor's files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::host::environment::variable;
use crate::host::process::Program;
use crate::host::systemd::UNIT_FOLDERS;
use crate::host::{Host, files};
use crate::platform::Facts;
use crate::spec::fact::DerivedFact;

pub(super) const NVIDIA_RUNTIME: &str = "/usr/bin/nvidia-container-runtime";
pub(super) const PAUSE_ARCHIVE: &str = "/etc/eks/pause.tar";
pub(super) const OWN_DROP_IN: &str = "90-nodeboot.conf";
pub const CREDENTIAL_PROVIDER: &str = "/etc/eks/image-credential-provider/ecr-credential-provider";
const INSTALLED_PROGRAM: &str = "/usr/bin/nodeboot";
const NVIDIA_VENDOR: &str = "0x10de";

#[derive(Clone, Debug, Default)]
pub struct EksImage {
    pub cpus: u32,
    pub memory_mib: Option<u64>,
    pub has_nvidia_device: bool,
    pub has_nvidia_runtime: bool,
    pub has_pause_archive: bool,
    pub credential_provider: PathBuf,
    pub has_credential_provider: bool,
    /// The kubelet's unit is the EKS image's, or like it.
    pub unit_reads_arguments: bool,
    /// What the kubelet is to run for its tokens.
    pub nodeboot: PathBuf,
}

impl EksImage {
    pub fn observe(host: &Host) -> Self {
        let provider = variable("ECR_CREDENTIAL_PROVIDER_BIN_PATH");
        let credential_provider = PathBuf::from(provider.as_deref().unwrap_or(CREDENTIAL_PROVIDER));
        let is_installed =
            host.path(INSTALLED_PROGRAM).exists() || host.path("/") != Path::new("/");
        let running = std::env::current_exe().ok().filter(|_| !is_installed);
        Self {
            cpus: online_cpus(host).unwrap_or(1),
            memory_mib: memory_mib(host),
            has_nvidia_device: entries(&host.kernel_path("/sys/bus/pci/devices"))
                .any(|device| holds(&device.join("vendor"), NVIDIA_VENDOR)),
            has_nvidia_runtime: host.path(NVIDIA_RUNTIME).exists(),
            has_pause_archive: host.path(PAUSE_ARCHIVE).exists(),
            has_credential_provider: host.path(&credential_provider).exists(),
            credential_provider,
            unit_reads_arguments: unit_reads_arguments(host),
            nodeboot: running.unwrap_or_else(|| INSTALLED_PROGRAM.into()),
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn holds(path: &Path, words: &str) -> bool {
    fs::read_to_string(path).is_ok_and(|text| text.contains(words))
}

fn unit_reads_arguments(host: &Host) -> bool {
    UNIT_FOLDERS.iter().any(|folder| {
        let folder = host.path(folder);
        let drop_ins = entries(&folder.join("kubelet.service.d"));
        (drop_ins.filter(|path| !path.ends_with(OWN_DROP_IN)))
            .chain([folder.join("kubelet.service")])
            .any(|path| holds(&path, super::command::VARIABLE))
    })
}

/// The kernel lists them as `0-3,8`.
fn online_cpus(host: &Host) -> Option<u32> {
    let list = host.attribute("/sys/devices/system/cpu/online")?;
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(u32::from(last.parse::<u16>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
    };
    list.split(',').map(count).sum()
}

fn memory_mib(host: &Host) -> Option<u64> {
    let summary = host.attribute("/proc/meminfo")?;
    let kib = summary
        .strip_prefix("MemTotal:")?
        .split_whitespace()
        .next()?;
    Some(kib.parse::<u64>().ok()? / 1024)
}

/// Major and minor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    pub(super) fn found(facts: &Facts, derived: DerivedFact) -> Self {
        let version = facts.derived(derived).and_then(first_version);
        version.map_or(Self::default(), |[major, minor, _]| Self(major, minor))
    }
}

fn first_version(text: &str) -> Option<[u32; 3]> {
    (text.split(|c: char| !c.is_ascii_digit() && c != '.')).find_map(|word| {
        let mut numbers = word.split('.').map(|number| number.parse().ok());
        Some([numbers.next()??, numbers.next()??, numbers.next()??])
    })
}

/// From the image's note of it, since starting a large program off a cold disk takes seconds.
pub async fn version_of(host: &Host, name: &str, program: &str) -> Result<String> {
    let note = format!("/etc/eks/{name}-version.txt");
    let text = match files::read(&host.path(&note))? {
        Some(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        None => (host.run(Program::new(program).arg("--version")).await)
            .with_context(|| format!("there is no {note}, so {name} was asked for its version"))?,
    };
    let version = first_version(&text);
    let [major, minor, patch] =
        version.with_context(|| format!("{name}'s version is unreadable"))?;
    Ok(format!("{major}.{minor}.{patch}"))
}
