//! The clouds that nodeboot runs on.

use std::ops::RangeInclusive;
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

    /// Whether its scaling groups can wait for a machine to say that it is ready.
    pub fn has_hooks(self) -> bool {
        self != Self::Azure
    }

    /// From the time that a spot notice can be counted on to give, to the most that it does.
    pub fn spot_notice(self) -> RangeInclusive<Duration> {
        let (least, most) = match self {
            Self::Aws => (120, 120),
            // Azure promises only a least time. The most is that of its other events.
            Self::Azure => (30, 900),
            Self::Cce => (300, 300),
        };
        Duration::from_secs(least)..=Duration::from_secs(most)
    }
}
