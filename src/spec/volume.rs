//! `[[volumes]]`: which disks to use, and for what.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Flaw, Spec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Volume {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct VolumeGroup {}

/// The keys that choose a disk. A later source that gives one replaces them all.
pub const SELECTOR_KEYS: [&str; 6] = [
    "device",
    "volume-id",
    "lun",
    "serial",
    "size",
    "instance-store",
];

pub fn flaws(_spec: &Spec) -> Vec<Flaw> {
    Vec::new()
}
