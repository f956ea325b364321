//! How a run or a watch was started.

use super::sources::NamedFile;
use crate::apply::images::Pulls;
use crate::host::Host;
use crate::plan::inputs::Skip;
use crate::platform::Endpoints;
use crate::spec::{Cloud, Fetched};

#[derive(Clone)]
pub struct Options {
    pub host: Host,
    pub cloud: Cloud,
    pub endpoints: Endpoints,
    /// In place of the machine's own files, if any are named.
    pub config: Vec<NamedFile>,
    pub reads_user_data: bool,
    pub skip: Vec<Skip>,
    pub wipe_if_refused: Vec<String>,
    /// Includes and references that are not to be read, because this is what they give.
    pub given: Fetched,
    /// nodeboot's own unit started it, so nobody is waiting for it to return.
    pub is_by_unit: bool,
    /// Where a boot leaves the images to pull. `images::beside` makes these, and pulls them.
    pub pulls: Pulls,
}

impl Options {
    pub fn has_usual_sources(&self) -> bool {
        self.config.is_empty() && self.reads_user_data
    }

    /// Whether it reads what a reboot would, which a drop-in for the unit may have changed.
    pub fn is_like_a_reboot(&self) -> bool {
        self.has_usual_sources() || self.is_by_unit
    }
}
