//! `DockerLVMConfigOverride`: how CCE divides a node's data disks.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::document::problem::nearest;
use crate::spec::ValueProblem;
use crate::spec::volume::{LvmName, MountPoint};

pub const DEFAULT: &str = "dockerThinpool=vgpaas/90%VG;kubernetesLV=vgpaas/10%VG";

const KEYS: [&str; 6] = [
    "dockerThinpool",
    "kubernetesLV",
    "userLV",
    "userPath",
    "diskType",
    "lvType",
];

pub struct Layout {
    pub group: LvmName,
    pub volumes: Vec<LogicalVolume>,
    /// Whether it is on the machine's own disks, and not on the data volumes.
    pub is_local: bool,
    pub is_striped: bool,
}

pub struct LogicalVolume {
    pub name: &'static str,
    pub percent: u8,
    pub mount: Option<String>,
}

impl FromStr for Layout {
    type Err = ValueProblem;

    fn from_str(text: &str) -> Result<Self, ValueProblem> {
        let settings = settings(text)?;
        let user_path = settings.get("userPath").copied();
        user_path.map(str::parse::<MountPoint>).transpose()?;
        let mut groups = Vec::new();
        let mut volumes = Vec::new();
        for (key, name, mount) in [
            ("dockerThinpool", "dockersys", Some("/var/lib/containerd")),
            (
                "kubernetesLV",
                "kubernetes",
                Some("/mnt/paas/kubernetes/kubelet"),
            ),
            ("userLV", "user", user_path),
        ] {
            if mount.is_none() && !settings.contains_key(key) {
                continue;
            }
            let (group, percent) = share(key, settings.get(key).unwrap_or(&""))?;
            groups.push(group);
            let mount = mount.map(str::to_owned);
            volumes.push(LogicalVolume {
                name,
                percent,
                mount,
            });
        }
        if volumes
            .iter()
            .map(|volume| u32::from(volume.percent))
            .sum::<u32>()
            > 100
        {
            return Err(ValueProblem::new("the shares pass 100%", "lower them"));
        }
        groups.dedup();
        let Ok([group]) = <[LvmName; 1]>::try_from(groups) else {
            return Err(ValueProblem::new(
                "the shares name different groups",
                "use vgpaas for all",
            ));
        };
        Ok(Self {
            group,
            volumes,
            is_local: differs_from_first(&settings, "diskType", &["evs", "hdd", "ssd"])?,
            is_striped: differs_from_first(&settings, "lvType", &["linear", "striped"])?,
        })
    }
}

fn settings(text: &str) -> Result<BTreeMap<&str, &str>, ValueProblem> {
    let mut settings = BTreeMap::new();
    for item in text.split(';').filter(|item| !item.trim().is_empty()) {
        let (key, value) = item.split_once('=').unwrap_or((item, ""));
        let key = key.trim();
        if !KEYS.contains(&key) {
            let meant = nearest(key, KEYS).map_or_else(|| KEYS.join(", "), str::to_owned);
            let fix = format!("write key=value, with ; between, using {meant}");
            return Err(ValueProblem::new("the layout has an unknown key", fix));
        }
        if settings.insert(key, value.trim()).is_some() {
            return Err(ValueProblem::new(
                format!("{key} is given twice"),
                "remove one",
            ));
        }
    }
    Ok(settings)
}

/// Reads `vgpaas/90%VG`.
fn share(key: &str, text: &str) -> Result<(LvmName, u8), ValueProblem> {
    let parts = text
        .strip_suffix("%VG")
        .and_then(|text| text.split_once('/'));
    match parts.map(|(group, percent)| (group, percent.parse())) {
        Some((group, Ok(percent @ 1..=100))) => Ok((group.parse()?, percent)),
        _ => Err(ValueProblem::new(
            format!("{key} is missing, or is not a share of a volume group"),
            format!("write it as {key}=vgpaas/10%VG"),
        )),
    }
}

fn differs_from_first(
    settings: &BTreeMap<&str, &str>,
    key: &str,
    words: &[&str],
) -> Result<bool, ValueProblem> {
    match settings.get(key) {
        Some(word) if !words.contains(word) => Err(ValueProblem::new(
            format!("{key} has an unknown value"),
            format!("write one of {}", words.join(", ")),
        )),
        word => Ok(word.is_some() && word != words.first()),
    }
}
