//! `[cloud-init]`: how a boot is shared with the user data's other parts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AbsolutePath;
use super::script::OnFailure;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct CloudInit {
    /// Whether the kubelet starts although one of cloud-init's parts has failed.
    pub on_failure: OnFailure,
    /// Whether nodeboot runs the user data's shell parts itself, if it has no other kind of part.
    pub early_scripts: bool,
    /// Files that the `eks` flavor leaves to cloud-init, beside those in `write_files`.
    pub writes: Vec<AbsolutePath>,
}
