//! The ways to choose a disk.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU8;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::spec::ValueProblem;
use crate::spec::text::{checked_text, written_as_text};

/// The keys that choose a disk. A later source that gives one replaces them all.
pub const SELECTOR_KEYS: [&str; 7] = [
    "device",
    "volume-id",
    "lun",
    "serial",
    "size",
    "instance-store",
    "group",
];

/// A table with one selector key, as in `fallback` and a group's `disks`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct DiskChoice {
    pub device: Option<DeviceName>,
    pub volume_id: Option<Serial>,
    pub lun: Option<u16>,
    pub serial: Option<Serial>,
    pub size: Option<Size>,
    pub instance_store: Option<InstanceStore>,
    /// With `size`, in a group: how many disks of that size there are.
    pub count: Option<NonZeroU8>,
}

impl DiskChoice {
    /// Valid configuration has exactly one.
    pub fn selectors(&self) -> Vec<Selector> {
        let count = self.count.map_or(1, |count| count.get().into());
        let layout = self.instance_store.filter(|way| *way != InstanceStore::No);
        let given = [
            self.device.clone().map(Selector::Device),
            self.volume_id.clone().map(Selector::VolumeId),
            self.lun.map(Selector::Lun),
            self.serial.clone().map(Selector::Serial),
            self.size.map(|size| Selector::Size(size, count)),
            layout.map(Selector::InstanceStore),
        ];
        given.into_iter().flatten().collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Device(DeviceName),
    VolumeId(Serial),
    Lun(u16),
    Serial(Serial),
    /// With the number of such disks.
    Size(Size, usize),
    InstanceStore(InstanceStore),
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(name) => write!(f, "device {name}"),
            Self::VolumeId(id) => write!(f, "volume-id {id}"),
            Self::Lun(lun) => write!(f, "lun {lun}"),
            Self::Serial(serial) => write!(f, "serial {serial}"),
            Self::Size(size, 1) => write!(f, "size {size}"),
            Self::Size(size, count) => write!(f, "size {size}, count {count}"),
            Self::InstanceStore(_) => f.write_str("instance-store"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstanceStore {
    /// One disk.
    Single,
    /// All disks, striped if there are several. Also written `true`.
    Raid0,
    Raid10,
    /// A filesystem on each disk, mounted on `1`, `2` and so on beneath the mount point.
    Each,
    /// Written `false`: the same as leaving the key out.
    No,
}

impl<'de> Deserialize<'de> for InstanceStore {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(from)?;
        match (value.as_bool(), value.as_str()) {
            (Some(true), _) | (_, Some("raid0")) => Ok(Self::Raid0),
            (Some(false), _) | (_, Some("no")) => Ok(Self::No),
            (_, Some("single")) => Ok(Self::Single),
            (_, Some("raid10")) => Ok(Self::Raid10),
            (_, Some("each")) => Ok(Self::Each),
            _ => Err(de::Error::custom(ValueProblem::new(
                "this is not a layout for instance store",
                r#"write true, "single", "raid0", "raid10" or "each""#,
            ))),
        }
    }
}

impl JsonSchema for InstanceStore {
    fn schema_name() -> Cow<'static, str> {
        "InstanceStore".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "enum": [true, false, "single", "raid0", "raid10", "each", "no"] })
    }
}

checked_text!(
    /// A name declared to the cloud, such as /dev/xvdb or sdf, or the path of a device.
    DeviceName,
    |text| {
        let is_word = text.chars().all(|c| c.is_ascii_alphanumeric());
        let is_path = text.starts_with('/') && !text.ends_with('/');
        let is_plain = !text.contains(char::is_control) && !text.split('/').any(|p| p == "..");
        if (1..=255).contains(&text.len()) && (is_word || is_path) && is_plain {
            return Ok(());
        }
        Err(ValueProblem::new(
            "this cannot name a device",
            r#"write a name such as "/dev/xvdb" or "/dev/disk/by-id/...""#,
        ))
    }
);

checked_text!(
    /// A volume id or a serial number.
    Serial,
    |text| {
        let has_substance = text.contains(|c: char| c.is_ascii_alphanumeric());
        if has_substance && text.len() <= 255 && !text.contains(char::is_control) {
            return Ok(());
        }
        Err(ValueProblem::new(
            "this cannot identify a disk",
            "copy the id from the cloud, or from `nodeboot facts`",
        ))
    }
);

/// A disk's size in bytes, written as `100GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

const BINARY_UNITS: [(&str, u64); 4] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
];

impl Size {
    pub const fn gib(count: u32) -> Self {
        Self((count as u64) << 30)
    }
}

impl std::str::FromStr for Size {
    type Err = ValueProblem;

    /// Clouds write GB and mean GiB, so `G`, `Gi`, `GB` and `GiB` are all the same.
    fn from_str(text: &str) -> Result<Self, ValueProblem> {
        let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit = text.strip_prefix(digits).unwrap_or_default().to_lowercase();
        let factor = BINARY_UNITS.iter().find_map(|(name, factor)| {
            let rest = unit.strip_prefix(&name[..1].to_lowercase())?;
            matches!(rest, "" | "i" | "b" | "ib").then_some(*factor)
        });
        let factor = factor.or((unit == "b").then_some(1));
        let count = digits.trim().parse::<u64>().ok().filter(|count| *count > 0);
        let bytes = count.zip(factor).and_then(|(n, unit)| n.checked_mul(unit));
        bytes.map(Self).ok_or_else(|| {
            ValueProblem::new(
                "this is not a disk size",
                r#"write a whole number and a unit, such as "100GiB""#,
            )
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fits = |(_, factor): &&(&str, u64)| self.0 > 0 && self.0.is_multiple_of(*factor);
        let (unit, factor) = BINARY_UNITS.iter().find(fits).unwrap_or(&("B", 1));
        write!(f, "{}{unit}", self.0 / factor)
    }
}

written_as_text!(Size, "A disk's size, such as 100GiB");

#[cfg(test)]
mod tests {
    use super::Size;

    #[test]
    fn sizes_are_binary_however_they_are_spelt() {
        for text in ["100GiB", "100G", "100 Gi", "100gb", "102400MiB"] {
            assert_eq!(text.parse(), Ok(Size::gib(100)), "{text}");
        }
        for text in ["100", "GiB", "0G", "1.5T", "-1G", "99999999999T", "1Gé"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        for size in [Size(512), Size(3 << 20), Size::gib(2048)] {
            assert_eq!(size.to_string().parse(), Ok(size));
        }
    }
}
