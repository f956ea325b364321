//! What systemd is owed. A debt is saved before the change that causes it and cleared after it is
//! paid, so a kill between the two loses nothing.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::host::state::{BOOT_FOLDER, Record, State};

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub reload: bool,
    /// Units whose files have changed.
    pub restarts: BTreeSet<String>,
    /// The same, where the configuration has asked for the restart.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub requested: BTreeSet<String>,
    /// Those of `[[units]]` that systemd has been asked to start in this boot.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub attempted: BTreeSet<String>,
    /// Those of them that it has started.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub started: BTreeSet<String>,
    /// Units that were stopped for a mount, in the order in which they are to start.
    pub starts: Vec<String>,
}

impl Record for Queue {
    const FOLDER: &'static str = BOOT_FOLDER;
    const NAME: &'static str = "restarts";
    const IS_SHARED: bool = true;
}

/// The second queue that release 0.1.0 kept, for volumes.
#[derive(Default, Serialize, Deserialize)]
struct VolumeQueue(Queue);

impl Record for VolumeQueue {
    const FOLDER: &'static str = BOOT_FOLDER;
    const NAME: &'static str = "volume-services";
    const IS_SHARED: bool = true;
}

impl Queue {
    pub fn load(state: &State) -> Result<Self> {
        let (mut queue, VolumeQueue(older)): (Self, _) = (state.load()?, state.load()?);
        queue.reload |= older.reload;
        queue.starts.extend(older.starts);
        Ok(queue)
    }

    pub async fn save(&self, state: &State) -> Result<()> {
        if Self::load(state)? != *self {
            state.save(self).await?;
            state.remove::<VolumeQueue>().await?;
        }
        Ok(())
    }
}
