//! How long a boot waits for metadata, where it has less to gain than a first boot.

use std::time::Duration;

use crate::platform::Settings;
use crate::spec::Metadata;

const TIMEOUT_WITH_LAST_GOOD: Duration = Duration::from_secs(20);
const TIMEOUT_WITH_BAD_FILES: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    Full,
    /// The node could come back without metadata.
    LastGood,
    /// The machine's own files are wrong, and metadata is needed only to answer hooks.
    BadFiles,
}

impl Patience {
    /// nodeboot's units start before the network does. That is no outage of metadata, so they
    /// wait for a route as on a first boot. Someone at a terminal is spared that.
    pub fn settings(self, given: &Metadata, is_unattended: bool) -> Settings {
        let mut settings = Settings::from(given);
        settings.timeout = match self {
            Self::Full => settings.timeout,
            Self::LastGood => settings.timeout.min(TIMEOUT_WITH_LAST_GOOD),
            Self::BadFiles => settings.timeout.min(TIMEOUT_WITH_BAD_FILES),
        };
        if !is_unattended {
            settings.offline_timeout = settings.timeout;
        }
        settings
    }
}
