//! `[expect]`: the machine that was asked for.

use std::num::NonZeroU8;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ValueProblem;
use super::text::checked_text;
use super::volume::Size;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Expect {
    pub region: Option<Expected>,
    /// The machine is in one of these, by name or id.
    pub zones: Vec<Expected>,
    /// The machine is of one of these.
    pub types: Vec<Expected>,
    pub image: Option<Expected>,
    /// The machine is in all of these, by id or name, and may be in others.
    pub security_groups: Vec<Expected>,
    /// The name or ARN of its IAM role.
    pub role: Option<Expected>,
    /// The name or ARN of its instance profile.
    pub profile: Option<Expected>,
    pub placement_group: Option<Expected>,
    /// The machine is in a partition numbered from 1 to this.
    pub partitions: Option<NonZeroU8>,
    /// The size of its root disk, to the nearest GiB.
    pub root_size: Option<Size>,
    pub on_mismatch: OnMismatch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnMismatch {
    /// Say so, and go on.
    #[default]
    Warn,
    /// Fail the boot.
    Fail,
}

checked_text!(
    /// A name or id, as the cloud writes it.
    Expected,
    |text| {
        if (1..=2048).contains(&text.len()) && !text.contains(char::is_control) {
            return Ok(());
        }
        let fix = "write a name or id on one line, or leave it out";
        Err(ValueProblem::new("no machine could match this", fix))
    }
);
