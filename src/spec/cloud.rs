//! The clouds that nodeboot runs on.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Cloud {
    Aws,
    Azure,
    Cce,
}

impl Cloud {
    /// The name of its service, and the KiB of user data that it takes before any base64.
    pub fn user_data_limit(self) -> (&'static str, usize) {
        match self {
            Self::Aws => ("EC2", 16),
            Self::Azure => ("Azure", 64),
            Self::Cce => ("CCE", 32),
        }
    }
}
