//! The clouds that nodeboot runs on.

use std::time::Duration;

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

    /// The time that a spot notice can be counted on to give.
    pub fn spot_notice(self) -> Duration {
        Duration::from_secs(match self {
            Self::Aws | Self::Cce => 120,
            Self::Azure => 30,
        })
    }
}
