//! Which scripts have finished, and so which are due.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::host::process::script::ProcessId;
use crate::host::state::{BOOT_FOLDER, INSTANCE_FOLDER, Record};
use crate::lifecycle::state::Generation;
use crate::spec::script::When;
use crate::spec::{Script, Stage};

/// A script is due again when this number has moved on.
fn turn_of(script: &Script, generation: Generation) -> u32 {
    match (script.stage, script.when) {
        (Stage::PreTerminate, _) => generation.departure,
        (_, When::EveryLaunch) => generation.launch,
        (_, When::Once | When::EveryBoot) => 0,
    }
}

#[derive(Default)]
pub struct Ledger {
    pub instance: ThisInstance,
    pub boot: ThisBoot,
}

/// Scripts that have succeeded, each with its turn.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ThisInstance {
    finished: BTreeMap<String, u32>,
    pub rebooted_for: BTreeSet<String>,
    /// The record was damaged after the node had joined, so every `once` script counts as done.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    was_lost: bool,
}

/// Scripts that have succeeded, or failed without failing the boot.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ThisBoot {
    finished: BTreeMap<String, u32>,
    pub reboot_due: bool,
    /// The script that is running.
    pub running: Option<ProcessId>,
}

impl Record for ThisInstance {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "scripts";
}

impl Record for ThisBoot {
    const FOLDER: &'static str = BOOT_FOLDER;
    const NAME: &'static str = "scripts";
}

impl ThisInstance {
    /// What stands in for a damaged record.
    pub fn lost(has_joined: bool) -> Self {
        Self {
            was_lost: has_joined,
            ..Self::default()
        }
    }

    pub fn finish(&mut self, script: &Script, generation: Generation) {
        self.finished
            .insert(script.name.to_string(), turn_of(script, generation));
    }
}

impl ThisBoot {
    pub fn finish(&mut self, script: &Script, generation: Generation) {
        self.finished
            .insert(script.name.to_string(), turn_of(script, generation));
    }
}

impl Ledger {
    /// Why the script is not to run now, if it is not.
    pub fn not_due(&self, script: &Script, generation: Generation) -> Option<&'static str> {
        let Self { instance, boot } = self;
        let turn = turn_of(script, generation);
        let is_in =
            |finished: &BTreeMap<String, u32>| finished.get(script.name.as_str()) == Some(&turn);
        match (script.stage, script.when) {
            (Stage::Failed, _) => None,
            _ if is_in(&boot.finished) => Some("already ran in this boot"),
            (stage, When::Once) if instance.was_lost && stage != Stage::PreTerminate => {
                Some("counted as done, since the record of scripts was lost")
            }
            (Stage::PreTerminate, _) | (_, When::Once | When::EveryLaunch) => {
                is_in(&instance.finished).then_some("already ran on this instance")
            }
            (_, When::EveryBoot) => None,
        }
    }
}
