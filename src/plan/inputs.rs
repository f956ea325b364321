//! Everything that a Plan is made from.

use std::cell::RefCell;

use super::inventory::HostInventory;
use crate::spec::{Cloud, Facts, Spec};

pub struct Inputs<'a> {
    pub spec: &'a Spec,
    pub facts: &'a Facts,
    pub host: &'a dyn HostInventory,
    pub situation: &'a Situation,
    pub(super) warnings: RefCell<Vec<String>>,
    /// The warnings that say why the kubelet would start without some of its settings.
    pub(super) lost_settings: RefCell<Vec<String>>,
}

impl<'a> Inputs<'a> {
    pub fn new(
        spec: &'a Spec,
        facts: &'a Facts,
        host: &'a dyn HostInventory,
        situation: &'a Situation,
    ) -> Self {
        Self {
            spec,
            facts,
            host,
            situation,
            warnings: RefCell::default(),
            lost_settings: RefCell::default(),
        }
    }

    pub(super) fn warn(&self, message: impl Into<String>) {
        self.warnings.borrow_mut().push(message.into());
    }

    /// A warning that also keeps a new node from joining, unless a script mends its cause.
    pub(super) fn warn_of_lost_settings(&self, message: String) {
        self.warn(&message);
        self.lost_settings.borrow_mut().push(message);
    }
}

/// How this run was started, and the state in which it found the machine.
#[derive(Clone)]
pub struct Situation {
    pub cloud: Cloud,
    /// nodeboot's units are yet to be enabled, and DMI would not tell them this cloud.
    pub must_name_cloud: bool,
    pub needs_provisioning: bool,
    pub mode: BootMode,
    pub owes_launch: bool,
    /// The name in the kubelet's certificate, if its Node has been Ready.
    pub joined_as: Option<String>,
    /// Any credential here is another instance's, and is about to be dropped.
    pub is_image_used: bool,
    pub skip: Vec<Skip>,
    pub wipe_if_refused: Vec<String>,
    /// Neither `--config` nor `--no-user-data` was given.
    pub has_usual_sources: bool,
    /// The Spec is the last good one.
    pub is_fallback: bool,
    /// The user data has parts that cloud-init must run before the kubelet starts.
    pub awaits_cloud_init: bool,
    /// Those are all plain shell parts, and nodeboot has been asked to run such parts itself.
    pub has_early_scripts: bool,
    /// cloud-init may yet add a source, and this run cannot wait for it.
    pub may_gain_source: bool,
    /// nodeboot's own unit started this run, so nobody is waiting for it to return.
    pub is_by_unit: bool,
    pub is_unit_enabled: bool,
    pub is_gate_open: bool,
    /// There is a `[lifecycle]`, and the enabled unit that should watch over it has exited.
    pub has_watch_exited: bool,
}

impl Situation {
    pub fn skips(&self, part: Skip) -> bool {
        self.skip.contains(&part)
    }

    /// Whether nodeboot's units, which run with no flags, would do the same.
    pub(super) fn is_repeatable(&self) -> bool {
        self.has_usual_sources && self.skip.is_empty()
    }
}

/// What a boot is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootMode {
    /// Join, then complete the launch hooks.
    Launch,
    /// Prepare, keep the kubelet down, and complete the launch hooks that are left.
    Warm { hibernated: bool },
    /// Come back into service. No hook is open.
    Rejoin,
    /// Do nothing: `watch` is taking the instance back to its pool.
    Return,
    /// Do nothing: the instance is to be terminated.
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Skip {
    Scripts,
    Volumes,
    /// Its files, its start and the wait for Ready, and so the launch hook too
    Kubelet,
    /// End once the node is prepared
    Start,
    Hooks,
}
